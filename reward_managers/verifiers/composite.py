"""Verifiers made of others. Each reports its parts in the extras, and fails if one of them fails."""

import asyncio
import json
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from reward_managers.errors import ConfigError, SampleFailure
from reward_managers.types import Extra, Sample, Score, Status
from reward_managers.verifiers.base import Runtime, Verifier
from reward_managers.verifiers.results import read_result

_HIGHEST = 1.0


def accuracy(score: Score) -> float:
    acc = score.extras.get("acc")
    return float(acc) if isinstance(acc, int | float) else score.value


def _wrong(verifier: Verifier) -> Score:
    return Score(verifier.lowest, verifier.blank)


@dataclass(frozen=True)
class Part:
    """A named verifier, and how its composite uses it."""

    name: str
    verifier: Verifier
    weight: float = 1.0
    gate: bool = False
    threshold: float = 1.0
    ground_truth: str | int | None = None
    optional: bool = False

    def passes(self, score: Score) -> bool:
        return accuracy(score) >= self.threshold

    def view(self, sample: Sample) -> Sample | None:
        """The sample with this part's own ground truth; None if the part sits it out."""
        if self.ground_truth is None:
            return sample
        truth = _pick(sample.ground_truth, self.ground_truth)
        if truth is None and not self.optional:
            kind = f"{self.name}: the ground truth has no {self.ground_truth!r}"
            raise SampleFailure(Status.ERROR, kind, reprlib.repr(sample.ground_truth))
        return None if truth is None else replace(sample, ground_truth=truth)

    def at_once(self, sample: Sample) -> Score | None:
        try:
            score = self.verifier.at_once(sample)
            return None if score is None else read_result(score)
        except Exception as error:
            raise self._named(error) from None

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        try:
            return read_result(await self.verifier.verify(sample, runtime))
        except (Exception, SystemExit) as error:
            raise self._named(error) from None

    def report(self, score: Score | None, skippable: bool) -> dict[str, Extra]:
        shown = _wrong(self.verifier) if score is None else score
        extras: dict[str, Extra] = {self.name: shown.value}
        extras.update((f"{self.name}/{key}", value) for key, value in shown.extras.items())
        if skippable:
            extras[f"{self.name}/used"] = score is not None
        return extras

    def _named(self, error: BaseException) -> Exception:
        if isinstance(error, ConfigError):
            return error
        failure = SampleFailure.from_exception(error)
        return SampleFailure(failure.status, f"{self.name}: {failure.kind}", failure.detail, failure.traceback)


def _pick(ground_truth: Any, key: str | int) -> Any:
    if isinstance(ground_truth, str):
        with suppress(ValueError):  # plain text has no entries
            ground_truth = json.loads(ground_truth)
    if isinstance(ground_truth, Mapping):
        return ground_truth.get(key)
    items = ground_truth.tolist() if hasattr(ground_truth, "tolist") else ground_truth
    return items[key] if isinstance(key, int) and isinstance(items, list | tuple) and key < len(items) else None


class _Composite(Verifier):
    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = tuple(parts)
        self.needs_prompt = any(part.verifier.needs_prompt for part in parts)

    def _parts_for(self, data_source: str) -> list[Part]:
        return [replace(part, verifier=part.verifier.for_source(data_source)) for part in self.parts]

    async def aclose(self) -> None:
        for part in self.parts:
            await part.verifier.aclose()


def _score(value: float, acc: float, components: dict[str, Extra], graded: Sequence[Score]) -> Score:
    # verl's majority vote reads `pred`.
    pred = next(({"pred": score.extras["pred"]} for score in graded if "pred" in score.extras), {})
    answer = next((score.answer for score in graded if score.answer is not None), None)
    return Score(value, {"acc": acc, **pred, **components}, answer)


class Sum(_Composite):
    """The weighted sum of its parts, or its lowest score if a gate stays shut. `acc` is the mean of `graders`'."""

    def __init__(self, parts: Sequence[Part], graders: Sequence[str]) -> None:
        super().__init__(parts)
        self.graders = tuple(graders)
        least = [min(part.weight * part.verifier.lowest, part.weight * _HIGHEST) for part in parts]
        self.lowest = sum(min(0.0, low) if part.optional else low for part, low in zip(parts, least, strict=True))
        unused = {f"{part.name}/used": False for part in parts if part.optional}
        self.blank = {**self._total([_wrong(part.verifier) for part in parts]).extras, **unused}

    def for_source(self, data_source: str) -> Verifier:
        return Sum(self._parts_for(data_source), self.graders)

    def at_once(self, sample: Sample) -> Score | None:
        scores = []
        for part, view in zip(self.parts, self._views(sample), strict=True):
            score = None if view is None else part.at_once(view)
            if view is not None and score is None:
                return None
            scores.append(score)
        return self._total(scores)

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        tasks = [
            None if view is None else asyncio.ensure_future(part.verify(view, runtime))
            for part, view in zip(self.parts, self._views(sample), strict=True)
        ]
        # All parts finish, so that the failure reported is the first part's and not the quickest's.
        await asyncio.gather(*filter(None, tasks), return_exceptions=True)
        return self._total([None if task is None else task.result() for task in tasks])

    def _views(self, sample: Sample) -> list[Sample | None]:
        views = [part.view(sample) for part in self.parts]
        if not any(view and part.name in self.graders for part, view in zip(self.parts, views, strict=True)):
            kind = f"the ground truth has nothing for {' or '.join(self.graders)}"
            raise SampleFailure(Status.ERROR, kind, reprlib.repr(sample.ground_truth))
        return views

    def _total(self, scores: Sequence[Score | None]) -> Score:
        components: dict[str, Extra] = {}
        total, shut, graded = 0.0, False, []
        for part, score in zip(self.parts, scores, strict=True):
            components |= part.report(score, part.optional)
            if score is not None:
                total += part.weight * score.value
                shut |= part.gate and not part.passes(score)
                if part.name in self.graders:
                    graded.append(score)
        acc = sum(map(accuracy, graded)) / len(graded)
        total = read_result(total).value  # a weight can take it out of float32's range
        return _score(min(self.lowest, total) if shut else total, acc, components, graded)


class Cascade(_Composite):
    """Asks its parts in order until one says yes. Scores are on the first part's scale."""

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__(parts)
        self.lowest = parts[0].verifier.lowest
        self.blank = self._best([_wrong(parts[0].verifier)]).extras

    def for_source(self, data_source: str) -> Verifier:
        return Cascade(self._parts_for(data_source))

    def at_once(self, sample: Sample) -> Score | None:
        scores = []
        for part in self.parts:
            score = part.at_once(part.view(sample) or sample)
            if score is None:
                return None
            scores.append(score)
            if part.passes(score):
                break
        return self._best(scores)

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        scores = []
        for part in self.parts:
            scores.append(await part.verify(part.view(sample) or sample, runtime))
            if part.passes(scores[-1]):
                break
        return self._best(scores)

    def _best(self, scores: Sequence[Score]) -> Score:
        components: dict[str, Extra] = {}
        for at, part in enumerate(self.parts):
            components |= part.report(scores[at] if at < len(scores) else None, skippable=at > 0)
        asked = list(zip(self.parts, scores, strict=False))
        # Without a yes, the best partial credit stands.
        candidates = asked[-1:] if asked[-1][0].passes(scores[-1]) else asked
        part, score = max(candidates, key=lambda pair: self._rescaled(*pair))
        return _score(self._rescaled(part, score), accuracy(score), components, scores)

    def _rescaled(self, part: Part, score: Score) -> float:
        """Or a judge's 0 would pay better than a rule's -1."""
        no = _unpenalised_lowest(part.verifier)
        if part is self.parts[0] or no >= _HIGHEST:
            return score.value
        if no == self.lowest:
            return max(no, score.value)
        return self.lowest + (_HIGHEST - self.lowest) * max(0.0, score.value - no) / (_HIGHEST - no)


def _unpenalised_lowest(verifier: Verifier) -> float:
    """The score of a wrong answer that draws no penalty, and so is above `lowest` without being partly right."""
    if isinstance(verifier, Cutoff):
        return _unpenalised_lowest(verifier.inner)
    if isinstance(verifier, Cascade):
        return _unpenalised_lowest(verifier.parts[0].verifier)
    if isinstance(verifier, Sum):
        terms = [(part, part.weight * _unpenalised_lowest(part.verifier)) for part in verifier.parts if part.weight > 0]
        return sum(max(0.0, term) if part.optional else term for part, term in terms)
    return verifier.lowest


class Cutoff(Verifier):
    """For a response cut off at the length limit, replaces the score by `score`, or else subtracts `penalty`."""

    def __init__(self, inner: Verifier, score: float | None, penalty: float) -> None:
        self.inner, self.score, self.penalty = inner, score, penalty
        self.lowest = inner.lowest - penalty if score is None else min(inner.lowest, score)
        self.blank = self._apply(_wrong(inner), truncated=False).extras
        self.needs_prompt = inner.needs_prompt

    def for_source(self, data_source: str) -> Verifier:
        return Cutoff(self.inner.for_source(data_source), self.score, self.penalty)

    def at_once(self, sample: Sample) -> Score | None:
        score = self.inner.at_once(sample)
        return None if score is None else self._apply(read_result(score), sample.truncated)

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        return self._apply(read_result(await self.inner.verify(sample, runtime)), sample.truncated)

    async def aclose(self) -> None:
        await self.inner.aclose()

    def _apply(self, score: Score, truncated: bool) -> Score:
        value, change = score.value, 0.0
        if truncated and self.score is None:
            value, change = value - self.penalty, -self.penalty
        elif truncated and self.score is not None:
            value, change = self.score, self.score - value
        extras = {"acc": score.value, **score.extras, "cutoff": truncated, "cutoff_reward": change}
        return Score(value, extras, score.answer)
