"""The options that any verifier takes: a field of the ground truth, a range, and rewards that depend on length."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, model_validator

from reward_managers.config import Settings
from reward_managers.errors import ConfigError, SampleFailure
from reward_managers.rewards.base import Grade, Verifier, Wrapper, accuracy, then
from reward_managers.rewards.literals import unusable
from reward_managers.types import Sample, Score
from reward_managers.values import native

# Rewards are float32, and these are multiplied and added.
_LARGEST = 1e6
Amount = Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]
FieldName = Annotated[int, Field(ge=0)] | str


class CosineOptions(Settings):
    """The cosine length reward, with open-r1's names and defaults."""

    max_len: Annotated[int, Field(gt=0)]
    """The length in tokens at which the curves end."""
    min_value_wrong: Amount = -1.0
    """The score of the shortest wrong answer."""
    max_value_wrong: Amount = -0.5
    """The score of a wrong answer at `max_len`."""
    min_value_correct: Amount = 0.5
    """The score of a right answer at `max_len`."""
    max_value_correct: Amount = 1.0
    """The score of the shortest right answer."""

    def reward(self, is_right: bool, n_tokens: int | None) -> float:
        """Pay a right answer more the shorter it is, and a wrong one more the longer it is."""
        if n_tokens is None:
            raise ConfigError("cosine_length needs each response's length in tokens, and so a tokenizer.")
        if is_right:
            at_start, at_limit = self.max_value_correct, self.min_value_correct
        else:
            at_start, at_limit = self.min_value_wrong, self.max_value_wrong
        shortness = (1 + math.cos(math.pi * min(1.0, n_tokens / self.max_len))) / 2
        return at_limit + shortness * (at_start - at_limit)


class ShapeOptions(Settings):
    """The keys that any verifier takes, beside its `type` and its own options."""

    ground_truth: FieldName | None = None
    """Grade against this key or index of a ground truth that is a mapping, a list or their JSON text."""
    range: tuple[Amount, Amount] | None = None
    """Map the verifier's scores onto `[lowest, highest]`."""
    cosine_length: CosineOptions | None = None
    """Replace the score by the cosine length reward."""
    cutoff_score: Amount | None = None
    """Replace the score of a response that was cut off."""
    cutoff_penalty: Annotated[float, Field(ge=0, le=_LARGEST)] | None = None
    """Subtract this from the score of a response that was cut off."""

    @model_validator(mode="after")
    def _all_have_an_effect(self) -> "ShapeOptions":
        if self.cutoff_score is not None and self.cutoff_penalty is not None:
            raise ValueError("set cutoff_score or cutoff_penalty, not both.")
        if self.range and self.cosine_length:
            raise ValueError("set range or cosine_length, not both.")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range is [lowest, highest].")
        return self


def with_field(sample: Sample, key: str | int) -> Sample | None:
    """Return the sample with one field of its ground truth as the whole, or None if it has no such field."""
    truth = sample.ground_truth
    if isinstance(truth, str):
        with suppress(ValueError):  # plain text has no fields
            truth = json.loads(truth)
    items: Any = native(truth)
    if isinstance(items, Mapping):
        picked = items.get(key)
    else:
        picked = items[key] if isinstance(key, int) and isinstance(items, list | tuple) and key < len(items) else None
    return None if picked is None else replace(sample, ground_truth=picked)


def lacks_field(sample: Sample, key: str | int, prefix: str = "") -> SampleFailure:
    """Make the failure of a sample whose ground truth lacks a field."""
    return unusable(f"{prefix}the ground truth has no {key!r}", sample.ground_truth)


class Shaped(Wrapper):
    """Grades against one field of the ground truth, rescales the score, and then charges for being cut off."""

    def __init__(self, inner: Verifier, options: ShapeOptions) -> None:
        super().__init__(inner)
        self.options = options
        self._cuts = options.cutoff_score is not None or options.cutoff_penalty is not None
        self._rescores = bool(self._cuts or options.range or options.cosine_length)
        if options.range:
            if inner.max_score <= inner.min_score:
                raise ConfigError("range needs a verifier whose lowest score is below its highest.")
            self.min_score, self.max_score = options.range
        elif options.cosine_length:
            values = [value for name, value in options.cosine_length if name != "max_len"]
            self.min_score, self.max_score = min(values), max(values)
        self.min_score = min(self.min_score, self._cut_off(self.min_score))
        if self._rescores:
            cutoff = {"cutoff": False, "cutoff_reward": 0.0} if self._cuts else {}
            self.default_extras = {"acc": inner.min_score, **inner.default_extras, **cutoff}

    @property
    def wrong_score(self) -> float:
        cosine = self.options.cosine_length
        return cosine.max_value_wrong if cosine else self._in_range(self.inner.wrong_score)

    def min_score_for(self, sample: Sample) -> float:
        if not self.calls_server or self.options.cosine_length:
            return self.min_score
        view = sample if self.options.ground_truth is None else with_field(sample, self.options.ground_truth)
        if view is None:
            return self.min_score
        lowest = self._in_range(self.inner.min_score_for(view))
        return min(lowest, self._cut_off(lowest))

    def around(self, inner: Verifier) -> Verifier:
        return Shaped(inner, self.options)

    def view(self, sample: Sample) -> Sample:
        if (key := self.options.ground_truth) is None:
            return sample
        if (view := with_field(sample, key)) is None:
            raise lacks_field(sample, key)
        return view

    def grade(self, sample: Sample) -> Grade:
        grade = self.inner.grade(self.view(sample))
        return then(grade, lambda score: self._shaped(score, sample)) if self._rescores else grade

    def _shaped(self, score: Score, sample: Sample) -> Score:
        value, reason, extras = self._in_range(score.value), score.reason, {"acc": score.value, **score.extras}
        if cosine := self.options.cosine_length:
            value, reason = cosine.reward(accuracy(score) >= 1, sample.n_tokens), reason or "length"
        if self._cuts:
            whole = value
            if sample.truncated:
                value, reason = self._cut_off(value), reason or "cut_off"
            extras |= {"cutoff": sample.truncated, "cutoff_reward": value - whole}
        return replace(score, value=value, extras=extras, reason=reason)

    def _in_range(self, value: float) -> float:
        if self.options.range is None:
            return value
        (low, high), inner = self.options.range, self.inner
        return low + (value - inner.min_score) / (inner.max_score - inner.min_score) * (high - low)

    def _cut_off(self, value: float) -> float:
        score, penalty = self.options.cutoff_score, self.options.cutoff_penalty
        return value - (penalty or 0.0) if score is None else score
