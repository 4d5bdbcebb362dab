"""A `Request` goes to an `Engine`, whose `Completion`s come back as a `ScoredGroup`."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from reward_managers.errors import InputError
from reward_managers.types import Split, Verdict

_FINISH_REASONS = ("stop", "length", "repetition", "abort", "error")


@dataclass(frozen=True, slots=True)
class Request:
    """One prompt, and what is needed to grade its samples.

    `step`, `split` and `attempt` are for the ledger. A run that may resume asks the generator's `next_attempt()` once,
    at its start, and puts the answer in every request.
    """

    prompt_token_ids: Sequence[int]
    data_source: str
    ground_truth: Any
    extra_info: Any = None
    prompt: str | Sequence[Mapping[str, Any]] | None = None
    """The text or messages that a judge reads. Without them, the ids are decoded, chat template and all."""
    step: int = 0
    split: Split = "train"
    attempt: int = 0
    request_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        if self.split not in ("train", "val"):
            raise InputError(f"A request's split is 'train' or 'val', not {self.split!r}.")
        try:
            object.__setattr__(self, "prompt_token_ids", [token.__index__() for token in self.prompt_token_ids])
        except (AttributeError, TypeError):
            raise InputError("prompt_token_ids must be a flat list of token ids: tokenize the prompt first.") from None


@dataclass(frozen=True, slots=True)
class Completion:
    """One sample. `finish_reason` is vLLM's: stop, length, repetition, abort or error.

    After `length`, `repetition` or `abort` it is scored as cut off, unless it ends in EOS. After `error` it is not
    scored. Without tokens it is `empty`, except that after `stop` it gets its EOS.
    """

    token_ids: Sequence[int]
    finish_reason: str
    logprobs: Sequence[float] | None = None
    """One for each token."""
    response_mask: Sequence[int] | None = None
    """For a rollout with tools: 1 for each of the policy's tokens, and 0 for each of a tool's."""

    def __post_init__(self) -> None:
        # Another engine's word for "stop" would count as cut off, and be penalised.
        if self.finish_reason not in _FINISH_REASONS:
            raise InputError(f"finish_reason is one of {', '.join(_FINISH_REASONS)}, not {self.finish_reason!r}.")
        if self.response_mask is not None and len(self.response_mask) != len(self.token_ids):
            raise InputError(f"response_mask has {len(self.response_mask)} values for {len(self.token_ids)} tokens.")

    @property
    def aborted(self) -> bool:
        """Whether the engine gave it up, so its reward says little about the policy."""
        return self.finish_reason in ("abort", "error")


@dataclass(frozen=True, slots=True)
class ScoredGroup:
    """A request's samples. `completions`, `reward_scores` and `verdicts` are in the same order.

    An excluded sample's entry in `reward_scores` is the group's mean. `reward_metrics` has means over the group:
    `objective/NAME_reward` and `objective/NAME_correct_rate` for `verifiable`, the source and each part; `reward/mean`,
    `reward/COMPONENT` and `reward/status/STATUS`; `generation/stop_rate` and `generation/aborted_rate`.
    """

    request: Request
    completions: list[Completion]
    reward_scores: list[float]
    reward_metrics: dict[str, float]
    verdicts: list[Verdict]


class Engine(Protocol):
    """What a `ScoredGenerator` needs of an inference engine."""

    def n_samples(self, request: Request) -> int:
        """Return how many samples `generate` will give. They are announced to the ledger beforehand."""

    async def generate(self, request: Request) -> Sequence[Completion]:
        """Sample the request's completions. It is cancelled when its time is up, or nobody waits for it any more."""
