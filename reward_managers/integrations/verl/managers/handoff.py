"""What passes between `run_single` and the trainer's hook, in the columns and the extra info that verl carries."""

import json
import pickle
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reward_managers.scoring.scorer import Scorer
from reward_managers.types import Sample, Verdict

MASK_COLUMN = "reward_managers_mask"
HANDOFF_KEY = "reward_managers_handoff"
ONE_TURN_KEY = "reward_managers_one_turn"
"""True in the queue's extra fields of a rollout in which the policy wrote every token."""
STOP_COLUMN = "reward_managers_stop"
"""Holds the engine's stop reason, or `OUT_OF_BUDGET` if the tool loop left a call unanswered."""
OUT_OF_BUDGET = "out_of_budget"


class OurManager(ABC):
    """What the hook knows of a manager. The managers install the hook, so it cannot import them."""

    scorer: Scorer

    @abstractmethod
    def __call__(self, data: Any, return_dict: bool = False) -> Any: ...

    @abstractmethod
    def describe(self) -> str:
        """Return the line that a run prints at its start."""

    @abstractmethod
    def record_to(self, sink: Any, attempt: int, place: str) -> None:
        """Hand the records to the trainer's `Recorder`, or to a `Relay` that it fetches from."""


class Handoff(NamedTuple):
    """What the group stage needs of a rollout: the verdict for its turn rewards, the rest if its reward may change."""

    verdict: Verdict
    sample: Sample | None = None

    def pack(self) -> bytes:
        """Return bytes, which verl stores as they are. `pickle.loads` reads them."""
        return pickle.dumps(self)


def has_turns(columns: Mapping[str, Any], row: int) -> bool:
    """Tell whether verl counts more turns in a row than a prompt and one reply."""
    return "__num_turns__" in columns and int(columns["__num_turns__"][row] or 0) > 2


def mask_text(mask: Sequence[int]) -> str:
    """Write a response's mask as the positions at which its author changes. The policy comes first."""
    return json.dumps(np.flatnonzero(np.diff(np.asarray(mask) != 0, prepend=True)).tolist()) if 0 in mask else "[]"


def read_mask(text: str, length: int) -> NDArray[np.bool_] | None:
    """Return the mask that `mask_text` wrote, or None if the policy wrote every token."""
    changes = json.loads(text)
    return np.searchsorted(changes, np.arange(length), side="right") % 2 == 0 if changes else None
