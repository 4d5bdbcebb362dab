"""Joins verl's fully-async rollouter. Its trainer is another Ray actor, which `async_trainer` joins.

Ray has bound the actor's `fit` before the manager is chosen, so this wraps methods that the actor calls itself.
"""

import asyncio
import functools
import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from typing import Any

import numpy as np

from reward_managers.integrations.verl import private_names
from reward_managers.integrations.verl.trainers.async_trainer import Invitation
from reward_managers.integrations.verl.trainers.joined_run import JoinedRun, selects_us

logger = logging.getLogger(__name__)


def wrap_rollouter(cls: Any) -> None:
    """Join each rollouter of this class as soon as it has its agent loop manager."""
    private_names.require(
        cls,
        private_names.START_AGENTS,
        private_names.GENERATE_FOR_EVER,
        private_names.VALIDATE,
        private_names.STATISTICS,
        needed_by="reward-managers",
    )
    start_agents = getattr(cls, private_names.START_AGENTS)
    if hasattr(start_agents, private_names.WRAPPED):
        return

    @functools.wraps(start_agents)
    async def start_and_join(rollouter: Any) -> None:
        await start_agents(rollouter)
        if not hasattr(rollouter, JoinedRun.MARK) and selects_us(rollouter):
            _join(rollouter)

    setattr(start_and_join, private_names.WRAPPED, True)
    setattr(cls, private_names.START_AGENTS, start_and_join)


def _join(rollouter: Any) -> None:
    run = JoinedRun(rollouter, rollouter.async_rollout_manager, updates=False)
    stack = ExitStack()
    stack.enter_context(run.scoring())
    steps = rollouter.reward_managers_steps = _Steps(rollouter, run)
    run.wrap_async(stack, "generate_sequences", lambda _: steps.validated)
    run.wrap_async(stack, "generate_sequences_single", steps.draw, steps.end_group)

    def generate_for_ever(original: Callable[[], Any]) -> Coroutine[Any, Any, None]:
        steps.catch_up()
        return _ending_fit_on_error(original(), asyncio.current_task(), run)

    stack.enter_context(private_names.around(rollouter, private_names.GENERATE_FOR_EVER, generate_for_ever))
    stack.enter_context(private_names.around(rollouter, private_names.VALIDATE, steps.validate))
    stack.enter_context(private_names.around(rollouter, private_names.STATISTICS, _with_invitation))
    # It stays open: the trainer asks for a last validation after `fit` has ended.
    rollouter.reward_managers_wraps = stack


class _Steps:
    """Counts the trainer's batches. The rollouter's own `global_steps` counts prompts, and runs far ahead."""

    def __init__(self, rollouter: Any, run: JoinedRun) -> None:
        self._rollouter, self.run = rollouter, run
        self._running: Counter[int] = Counter()
        self._lock = threading.Lock()
        self._counts: deque[dict[str, float]] = deque()
        self._before_start = self._drawn = 0
        self.validated = 0
        """The number of batches that the policy had trained on at its latest validation."""

    def catch_up(self) -> None:
        """Take over the count of a resumed run. It must be called before the first prompt is drawn."""
        self._before_start = self._rollouter.global_steps - 1
        self.validated = self._before_start // self._rollouter.required_samples

    def draw(self, prompts: Any) -> int:
        """Return the number of the batch that the next group falls in."""
        with self._lock:
            self._drawn += 1
            number = self._before_start + self._drawn
            step = int(-(-number // self._rollouter.required_samples))
            self._running[step] += 1
        # verl 0.8.0 names a group only after its generation.
        prompts.non_tensor_batch.setdefault("uid", np.full(len(prompts), f"uid_{number}", dtype=object))
        return step

    def end_group(self, step: int) -> None:
        """Mark a batch complete once all its groups have been drawn, and have ended."""
        with self._lock:
            self._running[step] -= 1
            if self._running[step] or self._before_start + self._drawn < step * self._rollouter.required_samples:
                return
            del self._running[step]
        self._counts.append(self.run.end_step(step, "train"))

    def take_counts(self) -> dict[str, float]:
        """Return the metrics of the oldest complete batch that the trainer has not logged."""
        return self._counts.popleft() if self._counts else {}

    def validate(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run a validation. verl makes one before training, and one at every `test_freq`-th sync of the weights."""
        if self._drawn:
            config = self._rollouter.config
            period = config.trainer.test_freq * config.async_training.trigger_parameter_sync_step
            self.validated += period - self.validated % period
        else:
            self.catch_up()
        return {**original(*args, **kwargs), **self.run.end_step(self.validated, "val")}


async def _with_invitation(original: Callable[[], Any]) -> Any:
    """Add to the statistics, which go to the trainer with each group."""
    return {**await original(), "reward_managers": Invitation()}


async def _ending_fit_on_error(generation: Any, fit: "asyncio.Task[Any] | None", run: JoinedRun) -> None:
    """Run the generation, and cancel `fit` if it or scoring broke. `fit` would swallow that and end as a success."""
    try:
        try:
            await generation
        finally:
            await asyncio.to_thread(run.end_of_generation)
    except Exception as error:
        logger.error("The run ends here. %s: %s", type(error).__name__, error)
        if fit is not None:
            fit.cancel(f"{type(error).__name__}: {error}")
        raise
