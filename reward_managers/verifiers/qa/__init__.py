"""Short factual answers, such as those that Search-R1 writes in `<answer>` tags."""

import json
import numbers
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from reward_managers.rewards.answers import text_answer, why_no_answer
from reward_managers.rewards.literals import problem_of, unusable
from reward_managers.rewards.registry import verifier
from reward_managers.rollouts.answers import Answer
from reward_managers.types import Sample, Score
from reward_managers.values import native
from reward_managers.verifiers.qa import phrases

_OPEN, _CLOSE = "<answer>", "</answer>"
_MATCHERS = {"exact": phrases.exact, "substring": phrases.substring, "f1": phrases.f1}
_JSON_START = re.compile(r'\s*[\[{]\s*"')
# Not read, since NumPy's `['a' 'b']` is Python for one string.
_PRINTED_BY_PYTHON = re.compile(r"\s*(\['.*'\]|\{['\"]target['\"]:.*)\s*", re.DOTALL)
_MARKUP = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:rm|bf))\b")
_SEARCH_R1 = "nq triviaqa popqa hotpotqa 2wikimultihopqa musique bamboogle"
SEARCH_R1_SOURCES = [f"searchR1_{name}" for name in _SEARCH_R1.split()]
_SOURCES = ["searchR1_*", *SEARCH_R1_SOURCES]
_MAX_ANSWER_CHARS = 20_000
_REMEMBERED_GROUPS = 1024
# verl's rule against a policy that repeats its tags.
_MAX_TAGS, _REPEATED_TAGS_FACTOR = 10, 0.25


def _check_ground_truth(sample: Sample) -> str | None:
    return problem_of(lambda sample: _targets(sample.ground_truth), sample)


def _vote(sample: Sample) -> str | None:
    answer = _text(text_answer(sample, short=True))
    return answer and " ".join(phrases.phrase(answer).words).replace(";", "")


@verifier("qa", sources=_SOURCES, check_ground_truth=_check_ground_truth, extract_answer=_vote)
def qa(sample: Sample, *, match: Literal["exact", "substring", "f1"] = "exact") -> Score:
    """Compare the last marked answer with each accepted one, and take the best match.

    Args:
        match: `exact`, `f1` or `substring`.
    """
    targets, found = _phrases(_targets(sample.ground_truth)), text_answer(sample, short=True)
    if (answer := _text(found)) is None:
        return Score(0.0, reason=why_no_answer(sample, found))
    given = phrases.phrase(answer)
    value = max(_MATCHERS[match](given, target) for target in targets)
    reason = None if value >= 1 else "partial_match" if value else "wrong_answer"
    said = "".join([turn.text for turn in sample.policy_turns])
    if max(said.count(_OPEN), said.count(_CLOSE)) > _MAX_TAGS:
        return Score(value * _REPEATED_TAGS_FACTOR, {"acc": value}, answer, reason or "repeated_tags")
    return Score(value, {}, answer, reason)


def _text(answer: Answer) -> str | None:
    text = answer.text if answer.marked else None
    if not text or len(text) > _MAX_ANSWER_CHARS:
        return None
    return _MARKUP.sub("", text).strip("{} ") or None if "\\" in text else text


@lru_cache(_REMEMBERED_GROUPS)  # a group's samples share their targets
def _phrases(targets: tuple[str, ...]) -> set[phrases.Phrase]:
    return set(map(phrases.phrase, set(map(str.lower, targets))))


def _targets(ground_truth: Any) -> tuple[str, ...]:
    """List the answers in `{"target": ...}`, a list, a string or a number, or in the JSON text of the first two."""
    given = ground_truth
    if isinstance(given, str) and _JSON_START.match(given):
        with suppress(ValueError):  # then it is an answer that happens to start so
            given = json.loads(given)
    if isinstance(given, str) and _PRINTED_BY_PYTHON.fullmatch(given):
        raise unusable("the ground truth's list of answers is not JSON", given)
    if isinstance(given, Mapping):
        given = given.get("target")
    given = native(given)
    listed = given if isinstance(given, list | tuple) else [given]
    texts = (item if isinstance(item, str) else _number_text(item) for item in listed)
    targets = tuple(filter(str.strip, texts))
    if not targets:
        raise unusable("the ground truth has no target answer", ground_truth)
    return targets


def _number_text(item: Any) -> str:
    """Write a number as text, and anything else as "". A table reader may have made 1969 a float."""
    if not isinstance(item, numbers.Real) or item != item:
        return ""
    return str(item).removesuffix(".0")
