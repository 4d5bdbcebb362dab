"""Decides whether expressions are equal by evaluating them at fixed points, on a budget of work.

`n`, `k`, `m` and `N` are integers. `x`, `y`, `z`, `t` and Greek letters take either sign. Other letters are positive,
unless the formula has an absolute value, a minimum or a maximum, or is not real there.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import TypeVar

from reward_managers.verifiers.math import arithmetic
from reward_managers.verifiers.math.arithmetic import Number, TooLarge, Undefined, add, divide, equal, multiply
from reward_managers.verifiers.math.expressions import Expr, apply, difference, number
from reward_managers.verifiers.math.plain import is_machine_decimal

T = TypeVar("T")

_BUDGET = 40_000  # about one unit for an operation on small fractions
_COSTS = {"neg": 1, "inv": 1, "abs": 1, "pow": 10, "factorial": 150, "factorial2": 150, "Gamma": 150, "binom": 300}
_MAGNITUDES = (1, 1, 4, 9, 300, 300, 2, 2, 5, 5)
# Formulas in these letters are about integers: ceil(n/2) is floor((n+1)/2). The values cover small residues.
_INTEGERS = {
    "n": (7, 12, 5, 14, 9, 4, 10, 23, 16, 61),
    "k": (2, 5, 3, 4, 7, -3, 1, 6, 12, 9),
    "m": (3, 7, 4, 9, 2, -5, 18, 13, 6, 11),
    "N": (11, 8, 25, 6, 15, 10, 3, 40, 13, 17),
}
_POINTS = range(len(_MAGNITUDES))
_POSITIVE_POINTS = 5
_STEPS = frozenset({"floor", "ceil", "mod", "gcd", "lcm", "min", "max"})
_MAX_EDGES = 6
_SMALL_BITS = 100  # below this size, the usual precision is enough
_FLOAT_NOISE = Fraction(1, 10**15)


class OverBudget(Exception):
    """The comparison has cost more than any honest answer does."""


def _sample(name: str, point: int) -> Fraction:
    if name in _INTEGERS:
        return Fraction(_INTEGERS[name][point])
    scatter = zlib.crc32(f"{zlib.crc32(name.encode(errors='replace')) ** 2} {point}".encode())
    value = Fraction(scatter % 2**20 | 1, 2**20) * _MAGNITUDES[point]
    # Five points are positive, one is negative, and four give neighbouring letters opposite signs.
    negative = point == 5 or (point > 5 and (ord(name[-1]) >> (point - 6) // 2) % 2 == point % 2)
    return -value if negative else value


def _edges(*formulas: Expr) -> list[int]:
    """Return small integers, and those near the formulas' own, where floor(n/11) and floor((n-1)/11) differ."""
    texts = {node.text for formula in formulas for node in formula.walk() if node.op == "number"}
    large = sorted(int(text) for text in texts if text.isdecimal() and len(text) < 10 and int(text) > 6)
    return [*range(1, 7), *(edge + step for edge in large[-_MAX_EDGES:] for step in (-1, 0, 1))]


class Evaluator:
    """Evaluates expressions for one comparison. Its budget counts work, so a verdict is the same anywhere."""

    def __init__(self, inexact_cost: int = 1) -> None:
        self.size = 0
        """The bits of the largest or smallest constant that was evaluated."""
        self.rounded = False
        """Whether any value was inexact."""
        self._inexact_cost = inexact_cost
        self._left = _BUDGET
        self._known: dict[tuple[Expr, int], Number] = {}

    def spend(self, cost: int) -> None:
        """Take `cost` from the budget, and raise `OverBudget` once that is used up."""
        self._left -= cost
        if self._left < 0:
            raise OverBudget

    def value(self, expr: Expr, point: int = 0) -> Number:
        """Return the expression's value at one of the fixed points, or raise `Undefined`."""
        if (expr, point) not in self._known:
            self._known[expr, point] = self._evaluate(expr, point, {})
        return self._known[expr, point]

    def _evaluate(self, expr: Expr, point: int, fixed: Mapping[str, Number]) -> Number:
        value = self._compute(expr, point, fixed)
        if not isinstance(value, Fraction):
            self.rounded = True
            self.spend((self._inexact_cost**2 - 1) * (1 if expr.op in ("add", "mul", "neg") else 4))
        if (size := arithmetic.bits(value)) > max(self.size, _SMALL_BITS) and not expr.symbols:
            self.size = size
        return value

    def _compute(self, expr: Expr, point: int, fixed: Mapping[str, Number]) -> Number:
        self.spend(1)
        if expr.op == "number":
            return Fraction(expr.text)
        if expr.op == "symbol":
            return fixed[expr.text] if expr.text in fixed else _sample(expr.text, point)
        if expr.op == "constant":
            mp = arithmetic.context()
            return mp.j if expr.text == "i" else +getattr(mp, expr.text)
        args = [self._evaluate(arg, point, fixed) for arg in expr.args]
        if expr.op == "call":
            result = _sample(f"{expr.text}()", point)
            for arg in args:  # any irregular function will do for an unknown one
                self._charge(result, arg, arg)
                result = self._paid(divide(add(multiply(arg, arg), result), add(arg, _sample(expr.text + "+", point))))
            return result
        if expr.op in ("add", "mul"):
            result = args[0]
            for arg in args[1:]:
                self._charge(result, arg)
                result = self._paid(add(result, arg) if expr.op == "add" else multiply(result, arg))
            return result
        self.spend(_COSTS.get(expr.op, 40))
        self._charge(*args)
        return self._paid(arithmetic.call(expr.op, args))

    def _charge(self, *values: Number) -> None:
        """Pay for one operation on these values. Exact arithmetic takes time by the square of their size."""
        size = sum(arithmetic.bits(value) for value in values if isinstance(value, Fraction))
        self.spend((size >> 10) ** 2 // 4)

    def _paid(self, value: Number) -> Number:
        value = arithmetic.checked(value)
        self.spend(1 + (arithmetic.bits(value) >> 10) ** 2 // 2 if isinstance(value, Fraction) else 5)
        return value

    def order(self, left: Expr, right: Expr) -> int:
        """Return -1, 0 or 1 as the real number `left` is below, at or above `right`."""
        first, second = self.value(left), self.value(right)
        self.spend(5 if isinstance(first, Fraction) and isinstance(second, Fraction) else 20)
        self._charge(first, second)
        return arithmetic.less(second, first) - arithmetic.less(first, second)

    def _pairs(self, left: Expr, right: Expr, points: Sequence[int] = _POINTS) -> Iterator[tuple[Number, Number]]:
        for point in points:
            try:
                yield self.value(left, point), self.value(right, point)
            except Undefined:
                continue

    def _pair_at(self, left: Expr, right: Expr, point: int, fixed: Mapping[str, Number]) -> list[tuple[Number, Number]]:
        try:
            return [(self._evaluate(left, point, fixed), self._evaluate(right, point, fixed))]
        except Undefined:
            return []

    def _trials(self, left: Expr, right: Expr, ops: set[str]) -> Iterator[tuple[Number, Number]]:
        real = 0
        for pair in self._pairs(left, right, _POINTS[:_POSITIVE_POINTS]):
            real += all(map(arithmetic.is_real, pair))
            yield pair
        names = sorted(left.symbols | right.symbols)
        # Letters such as a, k and R are lengths and counts, so sqrt(2R^2) is R sqrt(2), unless a formula minds signs.
        minds_signs = real < _POSITIVE_POINTS or not ops.isdisjoint(("abs", "min", "max"))
        sizes = [] if minds_signs else [name for name in names if name[0] not in "xyzt\\"]
        for point in _POINTS[_POSITIVE_POINTS:]:
            yield from self._pair_at(left, right, point, {name: abs(_sample(name, point)) for name in sizes})
        edges = [] if ops.isdisjoint(_STEPS) else _edges(left, right)
        for index in range(len(edges)):
            fixed = {name: Fraction(edges[(index + 2 * at) % len(edges)]) for at, name in enumerate(names)}
            yield from self._pair_at(left, right, 0, fixed)

    def same(self, left: Expr, right: Expr) -> bool:
        """Tell whether two expressions are equal as numbers or, with variables, at every point tried."""
        self.spend(1)
        if not left.symbols and not right.symbols:
            try:
                return equal(self.value(left), self.value(right))
            except TooLarge:
                return self._same_form(left, right)
            except Undefined:
                return False
        ops = {node.text if node.op == "constant" else node.op for side in (left, right) for node in side.walk()}
        real, other = 0, []
        for first, second in self._trials(left, right, ops):
            # Off the real domain, ln(x^2) and 2 ln(x) part ways, and nobody means that.
            if "i" not in ops and not (arithmetic.is_real(first) and arithmetic.is_real(second)):
                other.append(equal(first, second))
            elif equal(first, second):
                real += 1
            else:
                return False
        if real + len(other) < 2:
            return self._same_form(left, right)
        return real > 1 or all(other)

    def _same_form(self, left: Expr, right: Expr) -> bool:
        """Compare values too large to compute: the same operation on equal parts, or equal logarithms."""
        if (left.op, left.text, len(left.args)) != (right.op, right.text, len(right.args)):
            return False
        if left.op in ("add", "mul"):
            return pair_off(left.args, right.args, self.same)
        if all(map(self.same, left.args, right.args)):
            return True
        return left.op == "pow" and self.same(
            *(apply("mul", side.args[1], apply("ln", side.args[0])) for side in (left, right))
        )

    def proportional(self, left: Expr, right: Expr, *, positive: bool) -> bool:
        """Tell whether `left` is a constant, non-zero multiple of `right`."""
        ratios: list[Number] = []
        for first, second in self._pairs(left, right):
            if bool(first) != bool(second):
                return False
            if first and arithmetic.is_real(first) == arithmetic.is_real(second):
                self._charge(first, second)
                ratios.append(divide(first, second))
                if not equal(ratios[0], ratios[-1]):
                    return False
        return len(ratios) > 2 and (not positive or (arithmetic.is_real(ratios[0]) and ratios[0] > 0))

    def solves(self, name: str, solution: Expr, zero: Expr) -> bool:
        """Tell whether `zero` is linear in the variable `name`, and vanishes just at `solution`."""
        confirmed = 0
        for point in _POINTS:
            try:
                root = self.value(solution, point)
                at = [self._evaluate(zero, point, {name: add(root, Fraction(step))}) for step in (0, 1, -3)]
            except Undefined:
                continue
            if at[0] or not at[1] or not equal(multiply(at[1], Fraction(-3)), at[2]):
                return False
            confirmed += 1
        return confirmed > 2

    def rounds_to(self, exact: Expr, rounded: Expr, digits: int) -> bool:
        """Tell whether `rounded` is a decimal of at least `digits` significant digits, and `exact` rounds to it."""
        literal, scale = _as_decimal(rounded)
        if len(literal.replace(".", "").lstrip("0")) < digits:
            return False
        return self._is_within(exact, rounded, scale, _last_place(literal) / 2, or_equal=True)

    def prints_as(self, exact: Expr, printed: Expr) -> bool:
        """Tell whether `printed` is `exact` as a calculator or a program prints it, with 10 to 17 digits."""
        literal, scale = _as_decimal(printed)
        if not is_machine_decimal(literal):
            return False
        return self._is_within(exact, printed, scale, max(_last_place(literal), Fraction(literal) * _FLOAT_NOISE))

    def _is_within(self, exact: Expr, near: Expr, scale: Expr, distance: Fraction, *, or_equal: bool = False) -> bool:
        if exact.symbols or near.symbols:
            return False
        error = apply("abs", difference(exact, near))
        try:
            return self.order(error, apply("mul", number(str(distance)), scale)) < or_equal
        except Undefined:
            return False


def _as_decimal(expr: Expr) -> tuple[str, Expr]:
    """Return the digits of a decimal such as `-1.5e3`, and its power of ten. Anything else has no digits."""
    scale = None
    while expr.op in ("neg", "mul"):
        if expr.op == "mul":
            if scale or len(expr.args) != 2 or expr.args[1].args[:1] != (number(10),):
                break
            scale = expr.args[1]
        expr = expr.args[0]
    return expr.text if expr.op == "number" else "", scale or number(1)


def _last_place(decimal: str) -> Fraction:
    return Fraction(1, 10 ** len(decimal.partition(".")[2]))


def pair_off(left: Sequence[T], right: Sequence[T], same: Callable[[T, T], bool]) -> bool:
    """Tell whether the two hold the same items, each as often, in any order."""
    if len(left) != len(right):
        return False
    unmatched = list(right)
    rest = []
    for item in left:  # identical items cost nothing
        if item in unmatched:
            unmatched.remove(item)
        else:
            rest.append(item)
    for item in rest:
        index = next((index for index, other in enumerate(unmatched) if same(item, other)), None)
        if index is None:
            return False
        del unmatched[index]
    return True
