"""Reads a rubric's criteria, in the shapes that data sets store them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from reward_managers.rewards.literals import unpacked, unusable, without_nulls
from reward_managers.types import Sample

MAX_CRITERIA = 128
_LIST_KEYS = ("rubrics", "rubric", "criteria")
_TEXT_KEYS = ("criterion", "description", "question", "title")
_POINTS_KEYS = ("points", "weight")
_MAX_POINTS = 1e9


class Criterion(NamedTuple):
    """One thing to ask the judge. With `met_by_no`, it is a question to which a good response gets "no"."""

    text: str
    points: float = 1
    tags: tuple[str, ...] = ()
    met_by_no: bool = False


def row_criteria(sample: Sample, has_others: bool) -> tuple[list[Criterion], bool]:
    """Return a row's own criteria, and whether they are its ground truth. Raise `SampleFailure` for unusable ones."""
    try:
        for listed, is_truth in _candidates(sample, has_others):
            if listed not in (None, "", []) and listed == listed:
                return read_criteria(listed), is_truth
    except ValueError as error:
        raise unusable(f"the rubric is unusable: {error}", sample.ground_truth) from None
    return [], False


def read_criteria(listed: Any) -> list[Criterion]:
    """Read a list of criteria, or raise `ValueError`. None is skipped, since it may be a penalty."""
    listed = unpacked(listed)
    if not isinstance(listed, list):
        raise ValueError("the criteria are not a list")
    return [_criterion(item) for item in listed]


def check_total(criteria: Sequence[Criterion]) -> str | None:
    """Say why all the criteria of a row cannot give a score, if that is so."""
    if not criteria:
        return f"there are no criteria under {' or '.join(_LIST_KEYS)} in the ground truth or extra_info"
    if len(criteria) > MAX_CRITERIA:
        return f"there are more than {MAX_CRITERIA} criteria"
    return None if any(one.points > 0 for one in criteria) else "no criterion has positive points"


def _candidates(sample: Sample, has_others: bool) -> Iterator[tuple[Any, bool]]:
    truth = unpacked(sample.ground_truth)
    if isinstance(truth, Mapping):
        yield from ((truth.get(key), True) for key in _LIST_KEYS)
    info = unpacked(sample.extra_info) if isinstance(sample.extra_info, str) else sample.extra_info
    if isinstance(info, Mapping):
        for holder in (info, unpacked(info.get("reward_model"))):
            if isinstance(holder, Mapping):
                yield from ((unpacked(holder.get(key)), False) for key in _LIST_KEYS)
    if isinstance(truth, list):
        # Beside other criteria, bare texts are accepted answers, unless each one asks something.
        if not has_others or any(isinstance(item, Mapping) for item in truth) or all(map(_is_question, truth)):
            yield truth, True
    elif isinstance(truth, str) and truth.lstrip().startswith(("[{", '{"rubric', '{"criteria')):
        raise ValueError("it is not valid JSON")


def _is_question(item: Any) -> bool:
    return isinstance(item, str) and item.rstrip().endswith(("?", "\N{FULLWIDTH QUESTION MARK}"))


def _criterion(item: Any) -> Criterion:
    fields = {"criterion": item} if isinstance(item, str) else item
    if not isinstance(fields, Mapping):
        raise ValueError("a criterion is neither text nor a mapping")
    text = next((text for key in _TEXT_KEYS if isinstance(text := fields.get(key), str) and text.strip()), None)
    if text is None:
        raise ValueError(f"a criterion has no text under {' or '.join(_TEXT_KEYS)}")
    expected = without_nulls(fields).get("pass_criteria", "")
    answer = str(expected).strip().lower()
    if answer not in ("", "yes", "no", "true", "false"):
        text = f"{text}\nIt is met if: {expected}"
    return Criterion(text, _points(fields), _tags(fields.get("tags")), answer in ("no", "false"))


def _points(fields: Mapping[str, Any]) -> float:
    given = next((fields[key] for key in _POINTS_KEYS if fields.get(key) is not None), None)
    if given is None:
        if any(type(value) in (int, float) and value < 0 for value in fields.values()):
            raise ValueError(f"a criterion has a negative number, but not under {' or '.join(_POINTS_KEYS)}")
        return 1
    try:
        points = math.nan if isinstance(given, bool) else float(given)
    except (TypeError, ValueError, OverflowError):
        points = math.nan
    if not abs(points) <= _MAX_POINTS:
        raise ValueError("a criterion's points are not a usable number")
    return int(points) if points.is_integer() else points


def _tags(tags: Any) -> tuple[str, ...]:
    tags = unpacked(tags)
    if isinstance(tags, Mapping):
        tags = [f"{key}:{value}" for key, value in without_nulls(tags).items()]
    return tuple(
        dict.fromkeys(tag for tag in (tags if isinstance(tags, list) else [tags]) if isinstance(tag, str) and tag)
    )
