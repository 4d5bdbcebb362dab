"""Checks an answer that a task's own scorer pays in full, for the tasks whose scorers pay wrong ones too.

These get 0:

- in any task, `nan`, or the right answer with more beside it, although `gsm_symbolic` allows a unit or the working;
- in `countdown` and `puzzle24`, other numbers, `**` or `//`, or a result that is only near the target;
- in `coin_flip`, `decimal_arithmetic`, `number_format`, `number_sorting`, `pool_matrix`, `rectangle_count` and
  `time_intervals`, a value that is only near;
- in `boxnet` and `rush_hour`, a move that is not allowed;
- in `game_of_life_halting`, any text but `True` or `False`.
"""

import ast
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from reward_managers.verifiers.math.matching import matches

Entry = dict[str, Any]

UNSOUND = {"propositional_logic": "any consequence of the premises is paid, such as two of them joined by an 'and'"}
"""The tasks that no check can mend, with the reason."""

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?"
_MOVES = r"(?:{move})(?:{between}(?:{move}))*"
# A task with many right answers gets those that have its form, and nothing beside it.
_FORMS = {
    task: re.compile(form)
    for task, form in {
        "kakurasu": r"[01\s,|\[\]]+",
        "polynomial_equations": rf'"?(?:{_NUMBER}(?:\s*,\s*{_NUMBER})*)?"?',
        "quantum_lock": _MOVES.format(move="[A-Ca-c]", between=r"\s*(?:(?:→|->|,)\s*)?"),
        "rubiks_cube": _MOVES.format(move=r"\d?[A-Za-z]w?['2]{0,2}", between=r"\s+"),
        "rush_hour": _MOVES.format(move=r"[A-Za-z][+-]\d+", between=r"[\s,;]+"),
        "sokoban": _MOVES.format(move="[UDLR]", between=r"[\s,]*"),
    }.items()
}
_FILLERS = frozenset({"a", "an", "and", "is", "frac", "dfrac", "tfrac"})
_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_ARITHMETIC = re.compile(r"(?!.*[*/]\s*[*/])[\d\s+*/()-]{1,500}", re.ASCII | re.DOTALL)
_NAN = re.compile(r"(?<![a-z])nan[ij]?(?![a-z])", re.IGNORECASE)


def has_the_form(task: str, answer: str) -> bool:
    """Tell whether an answer is written as the task asks, so that its scorer skips no part of it."""
    form = _ARITHMETIC if task in ("countdown", "puzzle24") else _FORMS.get(task)
    return form is None or form.fullmatch(answer) is not None


def states_the_number(answer: str, own: str) -> bool:
    """Tell whether an answer is this number, perhaps with its working, separators or a unit."""
    numbers = re.findall(r"\d[\d,]*(?:\.\d+)?", answer)
    is_written_out = bool(numbers) and Decimal(numbers[-1].replace(",", "")) == abs(Decimal(own))
    return is_written_out and bool(matches(answer.removesuffix("."), own))


def is_sound(task: str, answer: str, entry: Entry) -> bool:
    """Tell whether an answer with full marks from the task's scorer is right. May raise on one that is not."""
    # NaN passes every test of the form "is the error too large?".
    if _NAN.search(answer) and not _NAN.search(f"{entry['question']} {entry['answer']}"):
        return False
    return task not in _CHECKS or _CHECKS[task](answer, entry)


def _numbers(text: str) -> list[Decimal]:
    return list(map(Decimal, re.findall(_NUMBER, text)))


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]+", text.lower()) if word not in _FILLERS]


def _same_text(answer: str, entry: Entry) -> bool:
    return answer.lower().replace(",", " ").split() == str(entry["answer"]).lower().replace(",", " ").split()


def _same_words(answer: str, entry: Entry) -> bool:
    return sorted(_words(answer)) == sorted(_words(entry["answer"])) and _numbers(answer) == _numbers(entry["answer"])


def _same_numbers(answer: str, entry: Entry) -> bool:
    return _numbers(answer) == _numbers(entry["answer"]) and set(_words(answer)) <= set(_words(entry["answer"]))


def _as_many_numbers(answer: str, entry: Entry) -> bool:
    return len(_numbers(answer)) == len(_numbers(entry["answer"])) and not _words(answer)


def _same_candidate(answer: str, entry: Entry) -> bool:
    whole, point, decimals = answer.partition(".")
    given, own = float(whole.replace(",", "") + point + decimals), float(entry["answer"])
    return abs(given - own) <= 1e-14 * abs(own)


def _same_to_twelve_digits(answer: str, entry: Entry) -> bool:
    own = Decimal(entry["answer"])
    return abs(Decimal(answer) - own) <= abs(own) * Decimal("1e-10")


def _is_probability_rounded(answer: str, entry: Entry) -> bool:
    own = Fraction(entry["answer"])
    last_place = 0 if "/" in answer else Fraction(10) ** int(Decimal(answer).as_tuple().exponent)
    return abs(Fraction(answer) - own) <= min(
        max(last_place * Fraction(99, 100), own / 10**9), own / 100, Fraction("1e-4")
    )


def _same_to_two_places(answer: str, entry: Entry) -> bool:
    exact = _numbers(str(entry["metadata"].get("solution") or entry["answer"]))
    return all(abs(given - own) <= Decimal("0.00501") for given, own in zip(_numbers(answer), exact, strict=True))


def _makes_the_target(answer: str, entry: Entry) -> bool:
    """Evaluate exactly: the scorers round, so that 24.5 would be 24."""
    given = entry["metadata"].get("numbers")
    uses_them = given is None or sorted(map(int, re.findall(r"\d+", answer))) == sorted(given)
    return uses_them and _value(ast.parse(answer, mode="eval").body) == entry["metadata"].get("target", 24)


def _value(node: ast.expr) -> Fraction:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left), _value(node.right))
    if isinstance(node, ast.UnaryOp):
        return _value(node.operand) * (-1 if isinstance(node.op, ast.USub) else 1)
    return Fraction(ast.literal_eval(node))


_CHECKS: dict[str, Callable[[str, Entry], bool]] = {
    **dict.fromkeys(("game_of_life_halting", "letter_jumble", "spell_backward", "word_sorting"), _same_text),
    **dict.fromkeys(("fraction_simplification", "number_sorting", "survo", "time_intervals"), _same_numbers),
    **dict.fromkeys(("advanced_geometry", "polynomial_equations"), _as_many_numbers),
    **dict.fromkeys(("countdown", "puzzle24"), _makes_the_target),
    "coin_flip": _is_probability_rounded,
    "decimal_arithmetic": _same_to_twelve_digits,
    "knights_knaves": _same_words,
    "number_format": _same_candidate,
    "pool_matrix": _same_to_two_places,
}
