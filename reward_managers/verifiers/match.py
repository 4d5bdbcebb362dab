"""An answer that must equal the ground truth: a text, a list, a grid or a JSON value.

Tags outrank a box that stands apart from them. After a label, the answer runs to the end of the reply, less a closing
remark after a blank line.

`["1"]` is not `[1]`, but a bare `1` is either. In JSON, 2 is 2.0, but 1 is not `true`. Parquet pads a mapping with the
fields of other rows, so an answer may leave out the null fields of a ground truth that is stored as a value.
"""

import json
import re
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from pydantic import model_validator

from reward_managers.config import Settings
from reward_managers.rewards.answers import text_answer, why_no_answer
from reward_managers.rewards.base import Examples, Verifier
from reward_managers.rewards.literals import parse_value, problem_of, to_builtin, unpacked, unusable
from reward_managers.rewards.registry import verifier
from reward_managers.types import Sample, Score

MAX_ANSWER_CHARS = 100_000
Kind = Literal["text", "list", "grid", "json"]
_BULLET = re.compile(r"(?:[-*•]|\d{1,4}[.)])[ \t]+")
_LITERAL = re.compile(r"""-?\d+\.\d+|True|False|None|"[^"]*"|'[^']*'|-?\d+|true|false|null""")
_BETWEEN_ROWS = re.compile(r"\] ?,? ?\[")
_PRINTED_BY_NUMPY = re.compile(r"\s*(?:\[+'[^']*'\s+'|\[\[[\d\s.-]+\]\s+\[|(?:\[|\{'\w+': )?array\()")
_SOURCES = {
    "simulation__arcagi*": {"kind": "grid"},
    "simulation__barc*": {"kind": "grid"},
    "logic__ordering_puzzle*": {"kind": "list", "ignore_case": True},
    "logic__zebra_puzzle*": {"kind": "json"},
    "logic__graph*": {"kind": "text", "ignore_case": True},
}


class MatchOptions(Settings):
    """The options of `match`."""

    kind: Kind | Literal["auto"] = "auto"
    """`text`, `list`, `grid` or `json`. `auto` goes by the ground truth: a string is a text, a list of lists a grid,
    another list a list, and anything else JSON."""
    ordered: bool = True
    """With false, a list's items or a grid's rows may come in any order. Repeats still count, and a string is read as a
    list."""
    ignore_case: bool = False
    """Ignore the case of texts, though not of JSON keys."""

    @model_validator(mode="after")
    def _order_has_an_effect(self) -> "MatchOptions":
        if not self.ordered and self.kind in ("text", "json"):
            raise ValueError("ordered=false is for a list or a grid.")
        return self


class _Value(NamedTuple):
    """A value, and whether its items were written with their types (`["1", 2]`) or as bare text (`1, 2`)."""

    content: Any
    typed: bool


@verifier("match", sources=_SOURCES)
class MatchVerifier(Verifier):
    """Scores 1 where the marked answer, or else the whole reply, equals the ground truth."""

    Options = MatchOptions
    checks_answer = True

    def __init__(self, options: MatchOptions) -> None:
        self.options = options

    def grade(self, sample: Sample) -> Score:
        """Compare the answer with the ground truth."""
        kind, expected = self._expected(sample)
        found = text_answer(sample)
        if (answer := found.text) is None:
            return Score(0.0, reason=why_no_answer(sample, found))
        if len(answer) > MAX_ANSWER_CHARS:
            return Score(0.0, reason="too_long")
        padded = not isinstance(sample.ground_truth, str)
        # A text or a JSON value can itself look like a wrapper around an answer.
        layers = [text for text in found.layers if kind == "text" or text.lstrip().startswith(("[", "{"))]
        given = [_read(text, kind) for text in dict.fromkeys([*layers, answer]) if len(text) <= MAX_ANSWER_CHARS]
        if any(value and self._equal(value, expected, kind, padded) for value in given):
            return Score(1.0, answer=answer)
        return Score(0.0, answer=answer, reason="wrong_answer" if any(given) else "unreadable_answer")

    def check_ground_truth(self, sample: Sample) -> str | None:
        """Say why the ground truth is not of the configured kind, if it is not."""
        return problem_of(self._expected, sample)

    def examples(self, sample: Sample) -> Examples:
        """Write the ground truth as the right answer, and near misses as wrong ones."""
        kind, (content, _) = self._expected(sample)
        if kind == "text":
            right, wrong = content, [f"{content}x", f"not {content}", f"{content} or something else"]
        else:
            misses = [[content, content]]
            if isinstance(content, list) and content:
                misses += [content[:-1], [*content, content[-1]]]
                if self.options.ordered and not self._equal(_Value(content[::-1], True), _Value(content, True), kind):
                    misses.append(content[::-1])
            right, *wrong = (json.dumps(value, ensure_ascii=False, default=str) for value in (content, *misses))
        return Examples([f"<answer>{right}</answer>"], [f"<answer>{text}</answer>" for text in wrong])

    def extract_answer(self, sample: Sample) -> str | None:
        """Return the answer without its wrappers."""
        answer = text_answer(sample).text or ""
        return answer if 0 < len(answer) <= MAX_ANSWER_CHARS else None

    def vote_key(self, answer: str) -> Hashable:
        """Return the answer's items as bare text, so that `1, 2` and `[1, 2]` are one vote."""
        kind = self._kind(unpacked(answer))
        if kind == "text" and self.options.kind == "auto":
            kind = "grid" if "\n" in answer else "list"
        value = _read(answer, kind)
        key = _key(value.content if value else answer, False, self.options.ignore_case)
        return key if self.options.ordered or not isinstance(key, tuple) else frozenset(Counter(key).items())

    def _kind(self, truth: Any) -> Kind:
        if self.options.kind != "auto":
            return self.options.kind
        if isinstance(truth, list):
            return "grid" if truth and all(isinstance(row, list) for row in truth) else "list"
        if isinstance(truth, str):
            return "text" if self.options.ordered else "list"
        return "json"

    def _expected(self, sample: Sample) -> tuple[Kind, _Value]:
        truth = to_builtin(sample.ground_truth)
        if truth is None or truth != truth or (isinstance(truth, str) and not truth.strip()):
            raise unusable("the ground truth is empty", truth)
        kind = self._kind(unpacked(truth))
        if isinstance(truth, str) and self.options.kind != "text" and _PRINTED_BY_NUMPY.match(truth):
            raise unusable("the ground truth is an array as NumPy prints it, not JSON", truth)
        if isinstance(truth, str) or (kind == "text" and isinstance(truth, int | float)):
            value = _read(_cell_text(truth), kind)
        else:
            value = _Value(truth, True) if _has_shape(truth, kind) else None
        if value is None:
            raise unusable(f"the ground truth is not of the kind {kind}", truth)
        return kind, value

    def _equal(self, given: _Value, expected: _Value, kind: Kind, padded: bool = False) -> bool:
        if expected.typed and not given.typed:
            literal = _Value(_as_literals(given.content), True)
            if self._equal(literal, expected, kind, padded):
                return True
        content = _with_padding(given.content, expected.content) if padded else given.content
        typed = given.typed and expected.typed
        one, other = (_key(value, typed, self.options.ignore_case) for value in (content, expected.content))
        if self.options.ordered or kind not in ("list", "grid"):
            return bool(one == other)
        return Counter(one) == Counter(other)


def _has_shape(value: Any, kind: Kind) -> bool:
    if kind == "grid":
        return isinstance(value, list) and all(isinstance(row, list) for row in value)
    return kind == "json" or (kind == "list" and isinstance(value, list))


def _read(text: str, kind: Kind) -> _Value | None:
    """Read a text as a value of this kind, or return None."""
    text = text.strip().replace("\r\n", "\n")
    if kind == "text":
        return _Value(text, True)
    if kind == "json" or text.startswith(("[", "(")):
        with suppress(ValueError):
            if _has_shape(value := parse_value(text), kind):
                return _Value(value, True)
    if kind == "json":
        return None
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if kind == "grid":
        rows = [row.strip("[]|, ") for line in lines for row in _BETWEEN_ROWS.split(line)]
        return _Value([_cells(row, "," if "," in row else "|" if "|" in row else None) for row in rows if row], False)
    if text.startswith("[") and text.endswith("]"):
        return _Value(_cells(text[1:-1], ","), False)
    bulleted = all(_BULLET.match(line) for line in lines)
    if len(lines) == 1 and not bulleted:
        return _Value(_cells(text, ","), False)
    return _Value([line.split(None, 1)[1] if bulleted else line for line in lines], False)


def _cells(text: str, separator: str | None) -> list[str]:
    return [cell.strip() for cell in text.split(separator)]


def _as_literals(cells: Any) -> Any:
    """Read each bare cell that is written as a number, a truth value or a quoted string as that value."""
    if isinstance(cells, list):
        return list(map(_as_literals, cells))
    with suppress(ValueError):
        return parse_value(cells) if _LITERAL.fullmatch(cells) else cells
    return cells


def _cell_text(value: Any) -> str:
    """Write an item as bare text. A table reader may have made 3 a float."""
    if isinstance(value, str):
        return value
    return str(int(value)) if isinstance(value, float) and value.is_integer() else json.dumps(value, default=str)


def _key(value: Any, typed: bool, ignore_case: bool) -> Any:
    """Return a hashable form that is equal for equal values. In it `true` differs from 1, and 1.0 does not."""
    if isinstance(value, list):
        return tuple(_key(item, typed, ignore_case) for item in value)
    if isinstance(value, dict):
        return frozenset((_cell_text(name), _key(item, typed, ignore_case)) for name, item in value.items())
    text = _cell_text(value)
    return ("'" if typed and isinstance(value, str) else " ") + (text.casefold() if ignore_case else text)


def _with_padding(given: Any, expected: Any) -> Any:
    """Add to an answer the null fields of the ground truth that it lacks, since Parquet pads with such fields."""
    if isinstance(given, dict) and isinstance(expected, dict):
        nulls = {name: None for name, item in expected.items() if item is None}
        return nulls | {name: _with_padding(item, expected.get(name)) for name, item in given.items()}
    if isinstance(given, list) and isinstance(expected, list) and len(given) == len(expected):
        return list(map(_with_padding, given, expected))
    return given
