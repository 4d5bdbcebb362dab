"""What a reward function must agree on with the trainer's other processes."""

import logging
import os
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from reward_managers.errors import ConfigError, LedgerError
from reward_managers.ledger.client import Recorder
from reward_managers.types import Origin, Split

logger = logging.getLogger(__name__)

T = TypeVar("T")


def trainer_of(kwargs: Mapping[str, Any]) -> Any:
    """The trainer that called a reward function, or None. TRL passes only a method that is bound to it."""
    owner = getattr(kwargs.get("log_metric"), "__self__", None)
    return owner if hasattr(owner, "accelerator") else None


def launched() -> tuple[int, int]:
    """How many processes and nodes `torchrun` or `accelerate launch` started."""
    processes = int(os.environ.get("WORLD_SIZE", 1))
    return processes, max(1, processes // int(os.environ.get("LOCAL_WORLD_SIZE", processes)))


def gather(trainer: Any, value: T) -> list[T]:
    """Every process's value, by rank. All of them must call this at the same point."""
    if getattr(getattr(trainer, "accelerator", None), "num_processes", 1) == 1:
        return [value]
    from accelerate.utils import gather_object

    values: list[T] = gather_object([value])
    return values


class Numbering:
    """Names rollouts for the ledger. A prompt's group may be spread over several processes."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._target = (recorder.ledger, recorder.run)
        self._launch: tuple[str, int] | None = None
        self._batches = 0
        self._steps_done = 0

    def refuse_to_share(self, reward_funcs: Iterable[Any]) -> None:
        """Two rewards in one run would count each rollout twice, or one would hide the other as a new attempt."""
        for function in reward_funcs:
            other = getattr(getattr(function, "__self__", function), "_numbering", None)
            if isinstance(other, Numbering) and other is not self and other._target == self._target:
                raise ConfigError(
                    f"Two rewards of one trainer record to the run {self._recorder.run!r}. Give each a run of its own, "
                    "or only one of them the ledger."
                )

    def next_batch(self, trainer: Any, n_rows: int, state: Any = None) -> list[Origin]:
        steps_done = getattr(getattr(trainer, "state", state), "global_step", 0)
        if self._launch is None or steps_done < self._steps_done:  # the latter: training was started again
            self.refuse_to_share(getattr(trainer, "reward_funcs", ()))
            # The gathering also holds each process back until all have asked, so none sees another's records.
            self._launch = gather(trainer, (uuid.uuid4().hex[:8], self._next_attempt()))[0]
        launch, attempt = self._launch
        self._steps_done = steps_done
        self._batches += 1
        batch = f"{launch}-{self._batches}"

        training = getattr(getattr(trainer, "model", None), "training", True)
        split: Split = "train" if training else "val"
        # TRL logs a training batch under the step that it leads to.
        step = steps_done + int(training)
        group = getattr(trainer, "num_generations" if training else "num_generations_eval", None)
        first = getattr(getattr(trainer, "accelerator", None), "process_index", 0) * n_rows
        return [
            Origin(f"{batch}-{row}", step, split, f"{batch}-g{row // group}" if group else None, attempt)
            for row in range(first, first + n_rows)
        ]

    def _next_attempt(self) -> int:
        try:
            return self._recorder.next_attempt()
        except LedgerError as error:
            logger.warning("Recording as attempt 0, since the ledger cannot say whether this run resumes: %s", error)
            return 0
