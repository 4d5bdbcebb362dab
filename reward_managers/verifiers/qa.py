"""Short factual answers in `<answer>` tags, as Search-R1 writes them."""

import json
import numbers
import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from reward_managers.config import Settings
from reward_managers.errors import SampleFailure
from reward_managers.types import Sample, Score, Status
from reward_managers.verifiers import qa_text
from reward_managers.verifiers.base import Runtime, Verifier

_OPEN, _CLOSE = "<answer>", "</answer>"
_MATCHERS = {"exact": qa_text.exact, "substring": qa_text.substring, "f1": qa_text.f1}
_JSON_START = re.compile(r'\s*[\[{]\s*"')
# Not read, since NumPy's `['a' 'b']` is Python for one string.
_PRINTED_BY_PYTHON = re.compile(r"\s*(\['.*'\]|\{['\"]target['\"]:.*)\s*", re.DOTALL)
_MAX_ANSWER_CHARS = 20_000
_REMEMBERED_GROUPS = 1024
# verl's rule against a policy that repeats its tags.
_MAX_TAGS, _REPEATED_TAGS_FACTOR = 10, 0.25


class QAOptions(Settings):
    match: Literal["exact", "substring", "f1"] = "exact"


class QAVerifier(Verifier):
    """Compares the last tagged answer with each accepted one, and takes the best match."""

    def __init__(self, options: QAOptions) -> None:
        self.match = _MATCHERS[options.match]
        self._recent: dict[tuple[str, ...], set[qa_text.Phrase]] = {}

    def at_once(self, sample: Sample) -> Score:
        targets = self._phrases(_targets(sample.ground_truth))
        answer = _last_answer(sample.response)
        if not answer or len(answer) > _MAX_ANSWER_CHARS:
            return Score(0.0)
        given = qa_text.phrase(answer)
        value = max(self.match(given, target) for target in targets)
        if max(sample.response.count(_OPEN), sample.response.count(_CLOSE)) > _MAX_TAGS:
            return Score(value * _REPEATED_TAGS_FACTOR, {"acc": value}, answer)
        return Score(value, answer=answer)

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        return self.at_once(sample)

    def _phrases(self, targets: tuple[str, ...]) -> set[qa_text.Phrase]:
        """Remembered, since a group's samples share their targets, of which there may be dozens."""
        phrases = self._recent.get(targets)
        if phrases is None:
            if len(self._recent) >= _REMEMBERED_GROUPS:
                self._recent.clear()
            phrases = self._recent[targets] = set(map(qa_text.phrase, set(map(str.lower, targets))))
        return phrases


def for_source(data_source: str, overrides: Mapping[str, Any]) -> Verifier | None:
    return QAVerifier(QAOptions.parse(overrides)) if data_source.startswith("searchR1_") else None


def ground_truth_problem(ground_truth: Any) -> str | None:
    """Why no response could be graded against this, if so."""
    try:
        _targets(ground_truth)
    except SampleFailure as failure:
        return failure.kind
    return None


def _last_answer(response: str) -> str | None:
    """An answer inside a think block is a draft."""
    reply = response.rpartition("</think>")[2].partition("<think>")[0]
    start = reply.rfind(_OPEN, 0, max(0, reply.rfind(_CLOSE)))
    return None if start < 0 else reply[start + len(_OPEN) : reply.index(_CLOSE, start)].strip()


def _targets(ground_truth: Any) -> tuple[str, ...]:
    """The accepted answers in `{"target": ...}`, a list, a string or a number, or in the JSON text of the first two."""
    given = ground_truth
    if isinstance(given, str) and _JSON_START.match(given):
        with suppress(ValueError):  # then it is an answer that happens to start so
            given = json.loads(given)
    if isinstance(given, str) and _PRINTED_BY_PYTHON.fullmatch(given):
        raise SampleFailure(Status.ERROR, "the ground truth's list of answers is not JSON", reprlib.repr(given))
    if isinstance(given, Mapping):
        given = given.get("target")
    if hasattr(given, "tolist"):
        given = given.tolist()
    listed = given if isinstance(given, list | tuple) else [given]
    texts = (item if isinstance(item, str) else _number_text(item) for item in listed)
    targets = tuple(filter(str.strip, texts))
    if not targets:
        raise SampleFailure(Status.ERROR, "the ground truth has no target answer", reprlib.repr(ground_truth))
    return targets


def _number_text(item: Any) -> str:
    """Empty for anything but a number. A table reader may have made 1969 a float."""
    if not isinstance(item, numbers.Real) or item != item:
        return ""
    return str(item).removesuffix(".0")
