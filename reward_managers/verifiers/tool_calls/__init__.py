"""Tool calls, compared with plain calls, BFCL's accepted values or a reference response."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from reward_managers.config import Settings
from reward_managers.rewards.base import Examples, Verifier
from reward_managers.rewards.literals import problem_of, without_nulls
from reward_managers.rewards.registry import verifier
from reward_managers.types import Sample, Score
from reward_managers.verifiers.tool_calls.calls import MAX_CHARS, calls_of_turns
from reward_managers.verifiers.tool_calls.comparison import share_right
from reward_managers.verifiers.tool_calls.expected import ExpectedCall, as_offered, expected_calls, tool_schemas
from reward_managers.verifiers.tool_calls.forms import Call, MalformedCall

MAX_CALLS = 256


class ToolCallsOptions(Settings):
    """The options of `tool_calls`."""

    partial_credit: bool = False
    """Pay for the right names and arguments of calls that are not wholly right."""
    response_tags: bool = False
    """Where nothing is to be called, require the reply in `<response>` tags, as ToolRL does."""


@verifier(
    "tool_calls", sources={"bfcl": {}, "bfcl_*": {}, "toolrl": {"response_tags": True}, "rlla": {"response_tags": True}}
)
class ToolCallsVerifier(Verifier):
    """Scores 1 where the policy's turns together make the expected calls, in any order, and no other."""

    Options = ToolCallsOptions
    checks_answer = reads_calls = True

    def __init__(self, options: ToolCallsOptions) -> None:
        self.options = options

    def grade(self, sample: Sample) -> Score:
        """Compare the policy's calls with the ground truth's."""
        expected, schemas = expected_calls(sample), tool_schemas(sample)
        expected, calls = [as_offered(call, schemas) for call in expected], _calls(sample, schemas)
        if isinstance(calls, str):
            return Score(0.0, reason=calls)
        if not calls:
            reason = "no_call" if expected and sample.reply else self._reply_fault(sample)
            return Score(0.0, reason=reason) if reason else Score(1.0, answer="[]")
        answer = _as_json(calls)
        if not expected:
            return Score(0.0, answer=answer, reason="unwanted_call")
        share = share_right(calls, expected, schemas)
        if share == 1:
            return Score(1.0, answer=answer)
        value = share if self.options.partial_credit else 0.0
        return Score(value, answer=answer, reason=_reason(calls, expected))

    def check_ground_truth(self, sample: Sample) -> str | None:
        """Say why the ground truth or the schemas cannot be read, if they cannot."""
        return problem_of(expected_calls, sample) or problem_of(tool_schemas, sample)

    def examples(self, sample: Sample) -> Examples:
        """Write the expected calls, and then lists with a call missing, added, renamed or changed."""
        calls = right_calls(sample)
        prose, stray = "<response>None of the tools can do that.</response>", Call("another_tool", {"query": "x"})
        if not calls:
            return Examples([prose], [tagged([stray]), "[another_tool(query='x')]", '<tool_call>{"name": '])
        first, *rest = calls
        changed = first._replace(arguments={**first.arguments, next(iter(first.arguments), "query"): "another value"})
        misses = ([*calls, stray], [*calls, first], [changed, *rest], [first._replace(name=stray.name), *rest])
        return Examples([tagged(calls), tagged(calls[::-1])], [tagged(rest) or prose, *map(tagged, misses)])

    def extract_answer(self, sample: Sample) -> str | None:
        """Return the calls as JSON text that does not depend on their order."""
        calls = _calls(sample, tool_schemas(sample))
        return None if isinstance(calls, str) or (not calls and self._reply_fault(sample)) else _as_json(calls)

    def _reply_fault(self, sample: Sample) -> str | None:
        """Say why a rollout without calls is no answer to the user either."""
        reply = sample.reply
        if not reply or sample.no_answer_reason == "unfinished_reasoning":
            return sample.no_answer_reason
        if sample.truncated:  # a call may have been under way, or still to come
            return "cut_off"
        has_tags = reply.startswith("<response>") and reply.endswith("</response>")
        return "no_response_tags" if self.options.response_tags and not has_tags else None


def right_calls(sample: Sample) -> list[Call]:
    """Return calls that the sample's ground truth accepts."""
    return [_example(as_offered(call, tool_schemas(sample))) for call in expected_calls(sample)]


def _calls(sample: Sample, offered: Collection[str]) -> list[Call] | str:
    """Return the calls of all the policy's turns, or the reason why they cannot be graded."""
    turns = [turn for turn in sample.turns if turn.role == "policy" or turn.shown]
    in_tags = sum(len(call) for turn in turns for call in turn.tool_calls)
    if (in_tags or sum(len(turn.shown) for turn in turns)) > MAX_CHARS:
        return "too_long"
    try:
        calls = calls_of_turns(turns, offered)
    except MalformedCall:
        return "malformed_call"
    return calls if len(calls) <= MAX_CALLS else "too_long"


def _reason(calls: Sequence[Call], expected: Sequence[ExpectedCall]) -> str:
    if len(calls) != len(expected):
        return "missing_call" if len(calls) < len(expected) else "unwanted_call"
    same_tools = sorted(call.name for call in calls) == sorted(call.name for call in expected)
    return "wrong_arguments" if same_tools else "wrong_tool"


def _as_json(calls: Sequence[Call]) -> str:
    written = (json.dumps({"name": name, "arguments": _sorted(given)}, default=str) for name, given in calls)
    return f"[{', '.join(sorted(written))}]"


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _sorted(value[key]) for key in sorted(value, key=str)}
    return list(map(_sorted, value)) if isinstance(value, list) else value


def tagged(calls: Sequence[Call]) -> str:
    """Write each call as JSON in `<tool_call>` tags."""
    return "\n".join(f"<tool_call>{_as_json([call])[1:-1]}</tool_call>" for call in calls)


def _example(call: ExpectedCall) -> Call:
    return Call(call.name, _first_accepted(call.arguments) if call.lists_values else without_nulls(call.arguments))


def _first_accepted(value: Any) -> Any:
    """Replace each of BFCL's lists of accepted values by its first."""
    if isinstance(value, list):
        return list(map(_first_accepted, value))
    if not isinstance(value, dict):
        return value
    lists = {key: given if isinstance(given, list) else [given] for key, given in without_nulls(value).items()}
    real = {key: [item for item in accepted if item != ""] for key, accepted in lists.items()}
    return {key: _first_accepted(accepted[0]) for key, accepted in real.items() if accepted}
