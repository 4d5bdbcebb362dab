r"""When two values are the same answer. Every method takes the answer first and the ground truth second.

Beyond the examples of docs/verifiers.md, with the answer on the left:

- Numbers: `0.\overline{3}` = `1/3`; `3 million` = `3e6`; `1/3` ≠ `0.333`
- Floats: `0.6666666667` = `2/3`; `3.3` = `3.3000000000000003`; `0.666666667` ≠ `2/3`
- Units: `45^\circ` = `\pi/4`; `9 or more` ≠ `9`
- Expressions: `n2^n` = `2^n n`; `n\pi` = `k\pi`; `\sqrt{2R^2}` = `R\sqrt2`; `\max(n, 2)` ≠ `n`
- Equations: `f(x) = cx` = `f(x) = ax`; `2x = 9` ≠ `9`
- Lists and sets: `9 or -9` = `\pm 9`
- One value in two forms: `0.75` = `3/4 or 75\%`; `60^\circ or \pi/3` = `60`; `2` ≠ `2 or 3`
- Intervals: `x \ne 0` = `\mathbb{R} \setminus \{0\}`
- Matrices: `(4, 9)` = `\begin{pmatrix} 4 \\ 9 \end{pmatrix}`
- Ratios, times: `4:6` = `2:3`; `18:30` = `6:30 pm`; `2:30` ≠ `1:15`
- Choices, words: `B` = `\textbf{(B)} 9`; `\text{friday}` = `Friday`; `(A) or (B)` ≠ `B`
- Other languages: `x² − ½` = `x^2 - 0.5`; `১৮` = `18`; `0{,}125` = `1/8`; `7万` = `70000`; `7 Millionen` ≠ `7`;
  `6,25` ≠ `6.25`

A decimal of 10 to 17 significant digits counts as a calculator's output, and equals the value that prints so.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import TypeGuard

from reward_managers.verifiers.math.coercions import (
    as_list,
    as_minutes,
    as_relation,
    as_roots,
    as_rows,
    choice_label,
    fixed_order,
)
from reward_managers.verifiers.math.evaluation import Evaluator, pair_off
from reward_managers.verifiers.math.expressions import Expr, difference, number, quotient
from reward_managers.verifiers.math.intervals import FLIPPED, same_region
from reward_managers.verifiers.math.lexer import Word, same_words, shape, text_key
from reward_managers.verifiers.math.quantities import comparable
from reward_managers.verifiers.math.structure import is_system
from reward_managers.verifiers.math.values import (
    Bracketed,
    Choice,
    Matrix,
    Named,
    Quantity,
    Ratio,
    Relation,
    Several,
    Text,
    Value,
)
from reward_managers.verifiers.math.vocabulary import INEQUALITIES


class Comparison:
    """Compares the values of one answer and one ground truth, on one budget of work."""

    def __init__(self, evaluator: Evaluator, rounding_digits: int | None) -> None:
        self._evaluator = evaluator
        self._rounding_digits = rounding_digits

    def same(self, answer: Value, truth: Value) -> bool:
        """Tell whether `answer` is right, given `truth`. Raises `OverBudget`."""
        self._evaluator.spend(2)
        if isinstance(answer, Quantity) and isinstance(truth, Quantity):
            return any(self._same_number(*pair) for pair in comparable(answer, truth))
        if isinstance(answer, Choice) or isinstance(truth, Choice):
            return self._same_choice(answer, truth)
        return (
            self._same_kind(answer, truth)
            or self._same_list(answer, truth)
            or self._same_equation(answer, truth)
            or (_may_be_region(answer, truth) and same_region(answer, truth, self._evaluator))
            or self._same_without_wrapping(answer, truth)
        )

    def _same_number(self, answer: Expr, truth: Expr) -> bool:
        prints_as = self._evaluator.prints_as
        if self._evaluator.same(answer, truth) or prints_as(truth, answer) or prints_as(answer, truth):
            return True
        digits, rounds_to = self._rounding_digits, self._evaluator.rounds_to
        return digits is not None and (rounds_to(truth, answer, digits) or rounds_to(answer, truth, digits))

    def _in_order(self, answers: Sequence[Value], truths: Sequence[Value]) -> bool:
        return len(answers) == len(truths) and all(map(self.same, answers, truths))

    def _same_kind(self, answer: Value, truth: Value) -> bool:
        match answer, truth:
            case Text(first), Text(second):
                return text_key(first).lower() == text_key(second).lower() or same_words(first, second)
            case Bracketed() as one, Bracketed() as other:
                either_style = len(one.items) > 2 and {one.brackets, other.brackets} == {"()", "[]"}
                return (one.brackets == other.brackets or either_style) and self._in_order(one.items, other.items)
            case Matrix(), Matrix() | Bracketed():
                return self._same_rows(answer, truth)
            case Bracketed(), Matrix():
                return self._same_rows(answer, truth)
            case Ratio() as one, Ratio() as other:
                return self._same_ratio(one, other)
            case Named() as one, Named() as other:
                return _names_agree(one, other) and self.same(one.value, other.value)
            case Several("union" | "intersection" as joiner, items), Several() as other:
                return other.joiner == joiner and pair_off(items, other.items, self.same)
            case Several("without", items), Several("without", others):
                return self._in_order(items, others)
        return False

    def _same_rows(self, answer: Value, truth: Value) -> bool:
        first, second = as_rows(answer), as_rows(truth)
        if isinstance(answer, Bracketed) or isinstance(truth, Bracketed):
            # A tuple may stand for a row or a column.
            first, second = (
                [[row[0] for row in rows]] if all(len(row) == 1 for row in rows) else rows for rows in (first, second)
            )
        return len(first) == len(second) > 0 and all(map(self._in_order, first, second))

    def _same_ratio(self, answer: Ratio, truth: Ratio) -> bool:
        clocks = as_minutes(answer), as_minutes(truth)
        if clocks[0] and clocks[1]:
            return not clocks[0].isdisjoint(clocks[1])
        return len(answer.terms) == len(truth.terms) and all(
            self._evaluator.same(quotient(first, answer.terms[-1]), quotient(second, truth.terms[-1]))
            for first, second in zip(answer.terms, truth.terms, strict=True)
        )

    def _same_choice(self, answer: Value, truth: Value) -> bool:
        labels = choice_label(answer), choice_label(truth)
        given, wanted = (side.value if isinstance(side, Choice) else side for side in (answer, truth))
        if labels[0] and labels[1]:
            if not isinstance(answer, Choice) or not isinstance(truth, Choice) or given is None or wanted is None:
                return labels[0] == labels[1]
            return labels[0] == labels[1] and (_is_prose(given) or _is_prose(wanted) or self.same(given, wanted))
        return given is not None and wanted is not None and self.same(given, wanted)

    def _same_list(self, answer: Value, truth: Value) -> bool:
        given, wanted = as_list(answer), as_list(truth)
        if given and is_system(given) and isinstance(truth, Bracketed) and truth.brackets == "[]":
            wanted = Several("parts", truth.items)  # beside `a = 3, b = 4`, [3, 4] is no interval
        if given is None or wanted is None:
            return False
        ordered = [fixed_order(side) for side in (given, wanted)]
        if isinstance(answer, Bracketed) or isinstance(truth, Bracketed):
            listed = wanted if isinstance(answer, Bracketed) else given
            if listed.joiner in ("set", "or") or (isinstance(answer, Bracketed) and isinstance(truth, Bracketed)):
                return False
        if is_system(given) and is_system(wanted):
            return pair_off(as_roots(given), as_roots(wanted), self.same)
        if ordered[0] or ordered[1]:
            return self._in_order(ordered[0] or given.items, ordered[1] or wanted.items)
        if pair_off(given.items, wanted.items, self.same):
            return True
        return (
            ("set" in (given.joiner, wanted.joiner) or _are_solutions(given.items))
            and all(any(self.same(item, other) for other in wanted.items) for item in given.items)
            and all(any(self.same(item, other) for item in given.items) for other in wanted.items)
        )

    def _same_equation(self, answer: Value, truth: Value) -> bool:
        given, wanted = as_relation(answer), as_relation(truth)
        if isinstance(answer, Quantity) and isinstance(truth, Relation) and answer.expr.symbols == {"x"}:
            given = as_relation(Named(("y",), "y", answer))  # a curve, given as its y
        if given is None or wanted is None or given.signs != wanted.signs:
            return False
        if self._in_order(given.terms, wanted.terms):
            return True
        if len(given.signs) > 1:
            return False
        zeros = [difference(side.terms[0].expr, side.terms[1].expr) for side in (given, wanted)]
        if not zeros[0].symbols or not zeros[1].symbols:
            return False
        if self._evaluator.proportional(*zeros, positive=given.signs[0] in FLIPPED):
            return True
        return given.signs == ("=",) and any(
            name.expr.op == "symbol" and value.expr.symbols and self._evaluator.solves(name.expr.text, value.expr, zero)
            for (name, value), zero in ((given.terms, zeros[1]), (wanted.terms, zeros[0]))
        )

    def _same_without_wrapping(self, answer: Value, truth: Value) -> bool:
        """Compare where one side says more: a name, a line of working, or the same value in two forms."""
        if isinstance(truth, Several) and truth.joiner == "or" and self._is_one_value(truth):
            return any(self.same(answer, item) for item in truth.items)
        if isinstance(answer, Several) and answer.joiner == "or" and not isinstance(truth, Several):
            verdicts = [self.same(item, truth) for item in answer.items]
            pairs = zip(verdicts, answer.items, strict=True)
            return any(verdicts) and (
                all(right or self._restates(truth, item) for right, item in pairs) or self._is_one_value(answer)
            )
        if isinstance(truth, Quantity) and _is_polynomial_equation(answer):
            return self.same(answer.terms[0], truth)
        if isinstance(truth, Quantity) and _lists_different_forms(answer):
            return all(self.same(item, truth) for item in answer.items)
        if (isinstance(answer, Named) and isinstance(truth, Named)) or _name_the_same_unknowns(answer, truth):
            return False
        if isinstance(answer, Relation) and isinstance(truth, Relation):
            given, wanted = self._stated(answer, False), self._stated(truth, True)
            chained = len(answer.signs) > 1 or len(truth.signs) > 1 or r"\approx" in answer.signs + truth.signs
            return chained and any(self.same(first, second) for first in given for second in wanted)
        return any(self.same(inner, truth) for inner in self._inside(answer, truth, False)) or any(
            self.same(answer, inner) for inner in self._inside(truth, answer, True)
        )

    def _inside(self, value: Value, other: Value, is_truth: bool) -> Sequence[Value]:
        match value:
            case Named(_, _, inner):
                # y > 0 is not x in (0, inf), and y = 2x is not the equation 2x = 0.
                return [] if isinstance(other, Relation) and not self._stated(other, not is_truth) else [inner]
            case Several("set", (Several("set"),)):
                return []
            case Several("set" | ",", (only,)) if not isinstance(only, Bracketed) or not isinstance(other, Relation):
                return [only]
            case Ratio((top, bottom), unit) if isinstance(other, Quantity) and not unit.words:
                return [Quantity(quotient(top, bottom), unit)]
            case Relation() if not isinstance(other, Named) or not value.terms[0].expr.symbols:
                return self._stated(value, is_truth)
        return []

    def _stated(self, relation: Relation, is_truth: bool) -> Sequence[Quantity]:
        """Return the values in `a + b = 1/3 ≈ 0.33`, if it holds. An equation such as `2x = 10` states none."""
        terms = relation.terms
        if not INEQUALITIES.isdisjoint(relation.signs):
            return ()
        if terms[0].expr.symbols and not self._agree(terms[0], terms[1]):
            if not _is_label(terms[0].expr, is_truth) or terms[-1].expr.symbols & terms[0].expr.symbols:
                return ()
            if terms[-1].expr == Expr("number", text="0") or (len(terms) == 2 and terms[1].expr.symbols):
                return ()
            terms = terms[1:]
        # "1/3 = 0.33" is loose, but "7.4 = 7" is two answers.
        says_roughly = r"\approx" in relation.signs
        holds = all(self._agree(terms[0], term, rounded=says_roughly or _has_decimals(term)) for term in terms[1:])
        return terms if holds else ()

    def _agree(self, exact: Quantity, other: Quantity, *, rounded: bool = True, digits: int = 1) -> bool:
        return any(
            self._evaluator.same(*pair) or (rounded and self._evaluator.rounds_to(*pair, digits))
            for pair in comparable(exact, other)
        )

    def _is_one_value(self, forms: Several) -> bool:
        """Tell whether the items are one value in several forms, as in `3/4 or 75%` and `1/3 or 0.33`."""
        return all(
            self.same(first, second) or self._restates(first, second, 2) or self._restates(second, first, 2)
            for first, second in combinations(forms.items, 2)
        )

    def _restates(self, truth: Value, item: Value, digits: int = 1) -> bool:
        """Tell whether `item` is `truth` as a rounded decimal. `1/3 or 0.33` is one answer, and `2.4 or 2` is two."""
        if not isinstance(truth, Quantity) or not isinstance(item, Quantity) or not _has_decimals(item):
            return False
        converts = bool(truth.unit.factors and item.unit.factors) and truth.unit.factors != item.unit.factors
        return (converts or truth.expr.op != "number") and self._agree(truth, item, digits=digits)


def _lists_different_forms(value: Value) -> TypeGuard[Several]:
    """Tell whether a list may be one answer written twice, like `1/2, 0.5` and unlike `9, 9`."""
    if not isinstance(value, Several) or value.joiner != ",":
        return False
    return (
        len({item for item in value.items if isinstance(item, Quantity) and item == Quantity(item.expr)})
        == len(value.items)
        > 1
    )


def _are_solutions(items: Sequence[Value]) -> bool:
    """Tell whether the items are tuples. One that is listed twice is the same solution, unlike a double root."""
    return all(isinstance(item, Bracketed) for item in items)


def _is_polynomial_equation(value: Value) -> TypeGuard[Relation]:
    """Tell whether the value is like `x^4 - 10x^2 + 1 = 0`, which is how a polynomial with given roots is written."""
    if not isinstance(value, Relation) or value.signs != ("=",) or value.terms[1] != Quantity(number(0)):
        return False
    left = value.terms[0].expr
    ops = {node.op for node in left.walk()}
    return len(left.symbols) == 1 and {"add", "pow"} <= ops <= {"add", "pow", "mul", "neg", "number", "symbol"}


def _has_decimals(quantity: Quantity) -> bool:
    return any("." in node.text for node in quantity.expr.walk())


def _name_the_same_unknowns(answer: Value, truth: Value) -> bool:
    """Tell whether names pair the values off. Then `n = 2, m = 3` is not `(m, n) = (2, 3)`."""
    given, wanted = (
        {item.name for item in side.items if isinstance(item, Named)} if side and is_system(side) else set()
        for side in (as_list(answer), as_list(truth))
    )
    return bool(given) and given == wanted


def _may_be_region(answer: Value, truth: Value) -> bool:
    """Tell whether either side is certainly a set of reals. Two bare pairs are compared as tuples."""

    def certain(value: Value) -> bool:
        match value:
            case Several(joiner, items):
                return joiner in ("union", "without", "intersection") or any(map(certain, items))
            case Named(_, _, inner):
                return certain(inner)
        return isinstance(value, Relation) and not INEQUALITIES.isdisjoint(value.signs)

    return certain(answer) or certain(truth)


def _is_prose(value: Value) -> bool:
    return isinstance(value, Text) or (isinstance(value, Several) and any(map(_is_prose, value.items)))


def _is_label(expr: Expr, is_truth: bool) -> bool:
    """Tell whether the left of an equation names what was asked for, as `m + n` and `tan(t)` do."""
    if is_truth and len(expr.symbols) > 1 and not expr.symbols.isdisjoint("xyz"):
        return False  # a curve, and the whole equation is the answer
    return len(expr.symbols) > 1 or expr.op not in ("add", "mul", "pow", "neg")


def _names_agree(left: Named, right: Named) -> bool:
    """Tell whether two names may mean the same, as `f(x)` and `y` may. `x` is not `y`, nor `f(1)` `f(2)`."""
    if left.is_formula and right.is_formula:
        return text_key(left.name) == text_key(right.name)
    if left.symbol and right.symbol:
        return left.symbol == right.symbol or left.symbol == right.name[0] or right.symbol == left.name[0]
    if isinstance(left.name[0], Word) and isinstance(right.name[0], Word):
        return text_key(left.name)[:3] == text_key(right.name)[:3]
    if left.name[0] == right.name[0] and "(" in left.name[1:] and "(" in right.name[1:]:
        return left.name == right.name
    is_segment = shape(left.name) == "VV" and left.name == right.name[::-1]
    return shape(left.name) != shape(right.name) or left.name == right.name or is_segment
