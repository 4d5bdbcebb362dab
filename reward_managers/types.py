"""The vocabulary: a `Sample` goes in, a verifier gives it a `Score`, and a `Verdict` comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

Extra = bool | int | float | str | None
"""A value in the extra info. Anything else is stored as its JSON text."""

Split = Literal["train", "val"]
Isolation = Literal["auto", "process", "thread", "ray"]


class Status(str, Enum):
    OK = "ok"
    EMPTY = "empty"
    TIMEOUT = "timeout"
    ERROR = "error"
    INVALID = "invalid"
    MISSING = "missing"


@dataclass(frozen=True, slots=True)
class Sample:
    """One decoded response and what is needed to grade it."""

    data_source: str
    response: str
    ground_truth: Any
    extra_info: Any = None
    n_tokens: int | None = None
    """None where there are only words: a file scored without a tokenizer."""
    truncated: bool = False
    """Generation stopped at the length limit."""
    prompt: str | None = None
    """Decoded only where `Scorer.needs_prompt`."""
    defect: str | None = None
    """Why the row could not be read. It then gets the status `error`, and no verifier sees it."""

    @property
    def is_empty(self) -> bool:
        return not self.response if self.n_tokens is None else self.n_tokens == 0


@dataclass(frozen=True, slots=True)
class Score:
    """What a verifier decided. `extras` holds `acc`, where it differs from `value`, and any components."""

    value: float
    extras: Mapping[str, Extra] = field(default_factory=dict)
    answer: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # One comes back from a worker for each sample, and a frozen dataclass's own pickling is slow.
        return Score, (self.value, self.extras, self.answer)


@dataclass(frozen=True, slots=True)
class Verdict:
    """What became of a sample. `score` is before shaping, `reward` after."""

    status: Status
    score: float
    reward: float
    extras: Mapping[str, Extra] = field(default_factory=dict)
    answer: str | None = None
    cause: str | None = None
    seconds: float = 0.0

    @property
    def has_reward(self) -> bool:
        return self.status is Status.OK


@dataclass(frozen=True, slots=True)
class Trace:
    """One model call."""

    prompt_tokens: int
    response_tokens: int
    truncated: bool = False


@dataclass(frozen=True, slots=True)
class Origin:
    """Where in a run a sample comes from. Only the ledger reads it."""

    rollout_id: str
    step: int
    split: Split = "train"
    group_id: str | None = None
    attempt: int = 0
    traces: tuple[Trace, ...] = ()
