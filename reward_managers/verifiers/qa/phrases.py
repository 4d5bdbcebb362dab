"""Reduces a short answer to the words that matter, and compares two of them.

Case, articles, punctuation, spacing, accents and thousands separators do not matter. Nor does the difference between
`seven` and `7`, up to twenty, or `March 4th` and `4 March`. Unlike in verl, `-40` and `40`, `3.5` and `35`, `C++` and
`C`, and `vitamin A` and `vitamin` differ. In a substring, the last word may differ by a plural, a possessive, `-n` or
`-ing`.
"""

import re
import unicodedata
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from reward_managers.rollouts.answers.words import LETTER, UNSPACED, with_ascii_digits

_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "\u2044": "/"}
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("‘’ʼʻ", "'")
)
_ACCENTS = re.compile("(?<=[a-zα-ω])[\u0300-\u036f]+")
_FRACTION_SIGN = re.compile("(?=[¼-¾⅐-⅞])")
_IN_NUMBERS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))|[$£€¥](?=\d)")
_INDEFINITE = frozenset({"a", "an", "a."})
_LETTER = rf"(?:(?![{UNSPACED}]){LETTER})"
_WORD = re.compile(
    rf"(?:(?<![\w-])-)?(?:(?<![\w.])\.)?\d+(?:[./]\d+)*"  # a number, with its sign, point and fraction bar
    rf"|[{UNSPACED}]"  # each character of these scripts counts as a word
    rf"|{_LETTER}+(?:'{_LETTER}+)*(?:(?:\+\+?|#)(?!\w))?"  # C, C++ and C# differ
)
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
)
_DIGITS = {word: f"{number};" for number, word in enumerate(_NUMBER_WORDS.split())}
# Plurals, possessives, demonyms and gerunds. Any ending would find Niger in Nigeria.
_ENDINGS = ("s", "es", "n", "ns", "ing")
_SHORTEST_STEM = 4
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = "|".join([*_MONTHS, *(rf"{month[:3]}\b\.?" for month in _MONTHS), r"sept\b\.?"])
_DAY = r"0?([1-9]|[12]\d|3[01])(?:st|nd|rd|th)?"
_DIGIT = re.compile(r"\d")
_DATE = re.compile(
    rf"\b(?:({_MONTH}) (?:the )?{_DAY}|{_DAY} (?:of )?({_MONTH})|(\d{{4}})-(0[1-9]|1[0-2])-{_DAY})"
    rf"(?!\w|[.,-]\d{{1,3}}\b)"
)


class Phrase(NamedTuple):
    """An answer in the form that is compared."""

    words: tuple[str, ...]
    """A number ends in `;`, so that `1 2` does not join to `12`."""
    joined: str


def phrase(text: str) -> Phrase:
    """Drop case, accents, articles and punctuation, unless nothing else would be left."""
    text = text.lower()
    if not text.isascii():
        text = unicodedata.normalize("NFKD", _FRACTION_SIGN.sub(" ", text)).casefold()
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", with_ascii_digits(text))).translate(_PLAIN)
    if _DIGIT.search(text):
        text = _DATE.sub(_day_first, text)
    chunks = text.replace("&", " and ").replace("`", "'").split()
    found: list[str] = []
    # A last "a" is a name, as in vitamin A.
    for chunk in [chunk for chunk in chunks[:-1] if chunk not in _INDEFINITE] + chunks[-1:]:
        if chunk.isascii() and chunk.isalpha():
            found.append(_DIGITS.get(chunk, chunk))
        else:
            found += _words(chunk)
    words = [word for word in found if word != "the"] or found or chunks
    return Phrase(tuple(words), "".join(words))


def _day_first(date: re.Match[str]) -> str:
    """Write `Mar. 4th` and `the 4th of March` as `4 march`, and `1921-03-04` as `4 march 1921`."""
    if date[5]:
        return f"{date[7]} {_MONTHS[int(date[6]) - 1]} {date[5]}"
    return f"{date[2] or date[3]} {next(month for month in _MONTHS if month[:3] == (date[1] or date[4])[:3])} "


def _words(chunk: str) -> list[str]:
    found = _WORD.findall(_IN_NUMBERS.sub("", chunk))
    return [f"{word};" if word[-1].isdigit() else _DIGITS.get(word, word).replace("'", "") for word in found]


def exact(answer: Phrase, target: Phrase) -> float:
    """Return 1 if the answer equals the target, and else 0."""
    return float(answer.joined == target.joined)


def substring(answer: Phrase, target: Phrase) -> float:
    """Return 1 if the target is a run of whole words of the answer, up to spacing and its last word's ending."""
    last, whole = target.words[-1], target.joined
    stem = whole.removesuffix("s") if len(last) > _SHORTEST_STEM else whole
    if stem not in answer.joined:
        return 0.0
    endings = _ENDINGS if len(last) >= _SHORTEST_STEM and last.isalpha() else ()
    forms = {whole, stem, *(form + ending for form in (whole, stem) for ending in endings)}
    edges = set(accumulate(map(len, answer.words), initial=0))
    starts = [at for at in edges if answer.joined.startswith(stem, at)]
    return float(any(at + len(form) in edges and answer.joined.startswith(form, at) for at in starts for form in forms))


def f1(answer: Phrase, target: Phrase) -> float:
    """Return the F1 of the answer's words against the target's."""
    shared = sum((Counter(answer.words) & Counter(target.words)).values())
    return exact(answer, target) or 2 * shared / (len(answer.words) + len(target.words))
