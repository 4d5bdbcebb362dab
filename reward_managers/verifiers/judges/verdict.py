"""Reads a judge's verdict by the user's pattern, in a way that a response cannot forge.

A verdict in the response gets a space inside, unless it is a bare word or number. Where the judge's last verdict may
quote the response, the one before it counts too, and the worse for the response stands.
"""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import regex
from pydantic import field_validator

from reward_managers.config import Settings
from reward_managers.errors import SampleFailure
from reward_managers.types import Status

_SEARCH_SECONDS = 1.0
# A match is a quotation if this many characters beside it are a response's too.
_QUOTED_CHARS = 12
_MAX_BREAKS_TRIED = 32
_JSON_STRING = regex.compile(r'"(?:[^"\\]++|\\.)*+"')
# YAML reads each of these words as a bool unless it is quoted.
_YAML_WORDS = {True: ("yes", "true"), False: ("no", "false")}


class Ruling(NamedTuple):
    """What a judge decided. Where its last verdict may be a quotation of the responses `quoted`, it is a range."""

    low: float
    high: float
    explanation: str
    quoted: frozenset[str] = frozenset()


class VerdictOptions(Settings):
    """How to read a judge's reply."""

    pattern: str
    """A regular expression, whose last match counts."""
    scores: dict[str, float] | None = None
    """The score for each text of the pattern's group. Without it, that text is a number from 0 to `scale`, or to 1."""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        if "\b" in pattern:
            raise ValueError(r"has a backspace where \b was meant. Put it in single quotes, or in a raw string.")
        try:
            regex.compile(pattern)
        except regex.error as error:
            raise ValueError(f"is not a regular expression: {error}.") from None
        return pattern

    @field_validator("scores", mode="before")
    @classmethod
    def _keys_as_text(cls, scores: Any) -> Any:
        if not isinstance(scores, Mapping):
            return scores
        words = {key: _YAML_WORDS[key] if isinstance(key, bool) else (str(key),) for key in scores}
        return {word: scores[key] for key in scores for word in words[key]}

    @field_validator("scores")
    @classmethod
    def _tell_apart(cls, scores: dict[str, float]) -> dict[str, float]:
        if len(set(scores.values())) < 2:
            raise ValueError('needs two verdicts with different scores, such as {"Yes": 1, "No": 0}.')
        return scores

    def require_shares(self, meaning: str) -> None:
        """Raise `ValueError` unless every score is from 0 to 1."""
        if not all(0 <= score <= 1 for score in (self.scores or {}).values()):
            raise ValueError(f"each of verdict.scores says {meaning}, from 0 to 1.")


class VerdictPattern:
    """Finds verdicts in text. Without `scores`, a verdict is a number from 0 to `scale`."""

    def __init__(self, options: VerdictOptions, scale: int | None) -> None:
        self._pattern = regex.compile(options.pattern)
        self._scores, self._scale = options.scores or {}, scale or 1
        self._any_case = {word.casefold(): score for word, score in self._scores.items()}

    def defuse(self, response: str) -> str:
        """Put a space inside each verdict in a response, so that a judge which repeats it gives none.

        Only the text around the verdict's value is touched. A bare "Yes" or "7" may be the response's answer.
        """

        @cache
        def broken(text: str, value_start: int, value_end: int) -> str:
            places = [*range(1, value_start + 1), *range(value_end, len(text))]
            spaced = (f"{text[:at]} {text[at:]}" for at in places[:_MAX_BREAKS_TRIED])
            return next((one for one in spaced if not self._pattern.search(one, timeout=_SEARCH_SECONDS)), text)

        def replace(match: regex.Match[str]) -> str:
            if self._value(match) is None or not _is_framed(match):
                return match[0]
            start, end = match.span(_group(match))
            return broken(match[0], start - match.start(), end - match.start())

        with _in_time("response"):
            return self._pattern.sub(replace, response, timeout=_SEARCH_SECONDS)

    def read(self, reasoning: str, reply: str, responses: Mapping[str, str]) -> Ruling | None:
        """Return the reply's last verdict, or None. If a response holds that one too, those before it also count."""
        with _in_time("judge's reply"):
            before, matches = (
                list(self._pattern.finditer(text, timeout=_SEARCH_SECONDS)) for text in (reasoning, reply)
            )
        texts = {name: _squeezed(text) for name, text in responses.items()}
        values: list[float] = []
        quoted: set[str] = set()
        has_own = False
        # The reasoning is searched too, since a quoted closing marker would make the judge's own verdict part of it.
        for match in reversed(before + matches if matches else []):
            copied = {name for name, text in texts.items() if _is_copied(match, text)}
            holders = {name for name, text in texts.items() if _is_framed(match) and _squeezed(match[0]) in text}
            is_quoted_word = values and copied and not holders  # such as a number in a quoted sentence
            if (value := self._value(match)) is not None and not is_quoted_word:
                values.append(value)
                has_own |= not copied or _is_json_field(match)
                quoted |= copied | holders
            if not copied and not holders:
                break
        return Ruling(min(values), max(values), reply, frozenset(quoted)) if has_own else None

    def _value(self, match: regex.Match[str]) -> float | None:
        word = match[_group(match)].strip()
        if self._scores:
            return self._scores.get(word, self._any_case.get(word.casefold()))
        try:
            number = float(word)
        except ValueError:
            number = math.nan
        return number / self._scale if 0 <= number <= self._scale else None


@contextmanager
def _in_time(what: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise SampleFailure(Status.INVALID, f"the verdict's pattern takes too long on the {what}") from None


def _group(match: regex.Match[str]) -> int:
    """Return the number of the first group that took part, or 0 for the whole match."""
    return next((at for at, text in enumerate(match.groups(), 1) if text is not None), 0)


def _is_framed(match: regex.Match[str]) -> bool:
    """Tell whether a match is more than its value, and so is not in a response by chance."""
    return len(_squeezed(match[0])) > len(_squeezed(match[_group(match)]))


def _is_copied(match: regex.Match[str], response: str) -> bool:
    """Tell whether a match stands in a response with the same text before it, or after it."""
    text, (start, end), near = match.string, match.span(), 8 * _QUOTED_CHARS
    before = _squeezed(text[max(0, start - near) : start])[-_QUOTED_CHARS:]
    own, after = _squeezed(match[0]), _squeezed(text[end : end + near])[:_QUOTED_CHARS]
    return any(len(side) == len(own) + _QUOTED_CHARS and side in response for side in (before + own, own + after))


def _is_json_field(match: regex.Match[str]) -> bool:
    """Tell whether a match is part of the structure of a reply in JSON, where a quotation lies inside one string."""
    text = match.string
    try:
        json.loads(text.removeprefix("```").removeprefix("json").removesuffix("```"), strict=False)
    except (ValueError, RecursionError):
        return False
    return not any(one.start() <= match.start() and match.end() <= one.end() for one in _JSON_STRING.finditer(text))


def _squeezed(text: str) -> str:
    """Drop what a quotation may change: spaces, emphasis and case."""
    return "".join(text.replace("*", "").split()).casefold()
