"""Notes, in an agent loop worker, why a rollout stopped. verl drops that before the rollout is scored."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from reward_managers.integrations.verl import private_names
from reward_managers.integrations.verl.managers.handoff import OUT_OF_BUDGET

# verl generates and scores each rollout in one task of its own.
_LAST_STOP: ContextVar[tuple[str | None, Sequence[int]]] = ContextVar("last_stop", default=(None, ()))


def stop_reason(response: Sequence[int]) -> str | None:
    """Return why this task's rollout stopped, if that is known."""
    reason, ids = _LAST_STOP.get()
    # A user's loop may ask the engine for other text too.
    return reason if reason and list(response[len(response) - len(ids) :]) == list(ids) else None


@contextmanager
def noting_stops(worker: Any) -> Iterator[None]:
    """Watch the worker's calls to the engine, and verl's tool loop, for the length of the block."""
    from verl.experimental.agent_loop.tool_agent_loop import ToolAgentLoop

    steps = {private_names.GENERATE_TURN: _generate_turn, private_names.RUN_TOOLS: _run_tools}
    private_names.require(ToolAgentLoop, *steps, needed_by="Telling which rollouts were cut off")
    with ExitStack() as stack:
        for name, wrapper in steps.items():
            stack.enter_context(private_names.around(ToolAgentLoop, name, wrapper))
        if engine := getattr(worker, "llm_client", None) or getattr(worker, "server_manager", None):  # verl 0.7.1
            stack.enter_context(private_names.around(engine, "generate", _generate))
        yield


async def _generate(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    output = await original(*args, **kwargs)
    asked, ids = kwargs.get("sampling_params", {}), getattr(output, "token_ids", ())
    limit = asked.get("max_tokens") or asked.get("max_new_tokens")
    _LAST_STOP.set(("length" if limit and len(ids) >= limit else getattr(output, "stop_reason", None), ids))
    return output


async def _generate_turn(original: Callable[..., Any], loop: Any, agent_data: Any, *args: Any, **kwargs: Any) -> Any:
    """`agent_data` has verl's name, by which a subclass may pass it."""
    earlier_calls = agent_data.tool_calls
    state = await original(loop, agent_data, *args, **kwargs)
    # At its limit of tokens or turns, verl ends without looking for a call. With one turn, a call is the answer.
    if state.name == "TERMINATED" and agent_data.tool_calls is earlier_calls and loop.max_assistant_turns != 1:
        schemas = [tool.tool_schema for tool in loop.tools.values()]
        _, calls = await loop.tool_parser.extract_tool_calls(agent_data.response_ids, schemas)
        if calls:
            _LAST_STOP.set((OUT_OF_BUDGET, ()))
    return state


async def _run_tools(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    state = await original(*args, **kwargs)
    if state.name == "TERMINATED":  # the tools' output did not fit
        _LAST_STOP.set((OUT_OF_BUDGET, ()))
    return state
