"""Compares what a program produced with what was expected. Runs in the trainer, on untrusted bytes.

An integer must be exact, though `2.0` passes for `2`. Where every expected result of a call is a list of one item, as
in part of APPS, the item passes too.
"""

import json
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

# No leading zeros: 0101 is a string of bits.
_NUMBER = re.compile(rb"[-+]?(?:(?:0|[1-9]\d{0,400})(?:\.\d{0,400})?|\.\d{1,400})(?:[eE][-+]?\d{1,3})?")
_INTEGER = re.compile(rb"[-+]?\d+")
_SHORT_INTEGER_DIGITS = 600
_SHOWN_WORDS, _SHOWN_CHARS = 10, 60


def same_output(got: bytes, expected: bytes, tolerance: float) -> bool:
    """Compare word by word, as contest judges do. Spaces do not count, nor does the case of yes and no."""
    expected_words = expected.split()
    got_words = got.split(maxsplit=len(expected_words))
    return len(got_words) == len(expected_words) and all(
        a == b or _same_word(a, b, tolerance) for a, b in zip(got_words, expected_words, strict=True)
    )


def first_difference(got: bytes, expected: bytes, tolerance: float) -> str:
    """Say what was expected and what came, from a little before the first word that differs."""
    expected_words = expected.split()
    got_words = got.split(maxsplit=len(expected_words))
    pairs = enumerate(zip(got_words, expected_words, strict=False))
    shorter = min(len(got_words), len(expected_words))
    at = next((at for at, (a, b) in pairs if a != b and not _same_word(a, b, tolerance)), shorter)
    start = at - 1 if at >= _SHOWN_WORDS else 0

    def shown(words: list[bytes]) -> str:
        text = b" ".join(word[:_SHOWN_CHARS] for word in words[start : start + _SHOWN_WORDS]).decode(errors="replace")
        return repr(text.strip()) + "..." * (len(words) > start + _SHOWN_WORDS)

    return f"{f'from word {start + 1}, ' if start else ''}expected {shown(expected_words)}, got {shown(got_words)}"


def _same_word(got: bytes, expected: bytes, tolerance: float) -> bool:
    if expected.lower() in (b"yes", b"no"):
        return got.lower() == expected.lower()
    if not (_NUMBER.fullmatch(got) and _NUMBER.fullmatch(expected)):
        return False
    if not _INTEGER.fullmatch(expected):
        return math.isfinite(float(expected)) and _is_close(float(got), float(expected), tolerance)
    # A relative tolerance would accept 1000001.0 for 1000000.
    return not _INTEGER.fullmatch(got) and abs(Decimal(got.decode()) - Decimal(expected.decode())) <= tolerance


def _is_close(got: float, expected: float, tolerance: float) -> bool:
    return math.isclose(got, expected, rel_tol=tolerance, abs_tol=tolerance)


def same_result(got: bytes, accepted: Sequence[Any], tolerance: float) -> bool:
    """Tell whether a call's result, as JSON, is one of the `accepted` values."""
    try:
        value = json.loads(got, parse_int=_read_integer)
        return any(_same_value(value, expected, tolerance) for expected in accepted)
    except (ValueError, RecursionError, ArithmeticError):  # the program wrote something else to the channel
        return False


def _read_integer(digits: str) -> int | Decimal:
    # `int` takes quadratic time, and refuses long numbers for that reason.
    return int(digits) if len(digits) < _SHORT_INTEGER_DIGITS else Decimal(digits)


def _same_value(got: Any, expected: Any, tolerance: float) -> bool:
    if got == expected:
        return True
    if isinstance(expected, float):
        return type(got) in (int, float) and _is_close(got, expected, tolerance)
    if isinstance(got, float) and type(expected) is int:
        return abs(Decimal(got) - expected) <= tolerance
    if isinstance(expected, list) and isinstance(got, list) and len(got) == len(expected):
        return all(_same_value(a, b, tolerance) for a, b in zip(got, expected, strict=True))
    if isinstance(expected, dict) and isinstance(got, dict) and got.keys() == expected.keys():
        return all(_same_value(got[key], item, tolerance) for key, item in expected.items())
    return False
