"""Compares an answer with a ground truth, both as text, by the cheapest means that decides."""

import re
from dataclasses import dataclass
from functools import lru_cache

from reward_managers.verifiers.math.arithmetic import TooLarge, Undefined
from reward_managers.verifiers.math.equivalence import Comparison
from reward_managers.verifiers.math.evaluation import Evaluator, OverBudget
from reward_managers.verifiers.math.notation import spellings
from reward_managers.verifiers.math.structure import read
from reward_managers.verifiers.math.tokens import Tokens, Word, is_variable, shape, text_key, tokenize
from reward_managers.verifiers.math.values import Named, Quantity, Text, Value
from reward_managers.verifiers.math.vocabulary import (
    CALCULUS,
    DOMAIN_WORDS,
    INEQUALITIES,
    NOT_JUST_A_LABEL,
    NUMBER_SETS,
)

MAX_PARSED_CHARS = 2000
_MAX_SYMBOLIC_TOKENS = 200

_PLAIN = re.compile(r"([+-]?)(?:\\?\$)?([0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.([0-9]*))?")
_DOMAIN = re.compile(r"(?:,?w+|,|\(|\|)(?:w|[vV](?:,[vV])*(?:ES(?:[_^](?:[n+*]|\{[n+*]\}))?)?)+\)?")
_FUNCTION_OF = re.compile(r"[vV](?:\((v)\)|_(v)|_\{(v)\})=")
_SENTENCE_ABOUT = re.compile(r"([A-Z][a-z]{2,}) (?:will|can|has|is|wins|won|should|must|[a-z]{3,}ed)\b[a-z ]*\.?")
_STACKED = re.compile(r"n(?:\^[{(]*n){2}|![)}]*!|[({]{8}")
_PRONOUNS = frozenset({"there", "this", "that", "they", "she", "each", "one", "both", "all", "such", "the"})


@dataclass(frozen=True, slots=True)
class Reading:
    """One meaning of a text. `bound` holds the letters that it introduces itself, which are free to choose."""

    tokens: Tokens
    value: Value
    bound: frozenset[str]
    domains: frozenset[str]


def plain_number(text: str) -> str | None:
    """A plain number in one canonical spelling. It stays text, so that any size is exact and takes linear time."""
    match = _PLAIN.fullmatch(text)
    if not match:
        return None
    whole, decimals = match[2].replace(",", "").lstrip("0") or "0", (match[3] or "").rstrip("0")
    digits = f"{whole}.{decimals}" if decimals else whole
    return "-" + digits if match[1] == "-" and digits != "0" else digits


def matches(answer: str, truth: str, rounding_digits: int | None = None) -> bool | None:
    """Whether `answer` is right, or None where only SymPy can tell."""
    if answer == truth:
        return True
    given, wanted = plain_number(answer), plain_number(truth)
    if given is not None and wanted is not None and (given == wanted or rounding_digits is None):
        return given == wanted
    if max(len(answer), len(truth)) > MAX_PARSED_CHARS:
        return _squeezed(answer) == _squeezed(truth)
    comparison = Comparison(Evaluator(), rounding_digits)
    try:
        if any(_agree(first, second, comparison) for first in readings(answer) for second in readings(truth)):
            return True
    except (OverBudget, Undefined):
        return False
    if _is_subject(answer, truth):
        return True
    return None if needs_sympy(truth) and _worth_asking(readings(answer)[0]) else False


def _squeezed(text: str) -> str:
    return "".join(re.sub(r"(?<=\d)\s+(?=\d)", "~", text).split()).strip("$")


@lru_cache(maxsize=1024)
def readings(text: str) -> tuple[Reading, ...]:
    return tuple(_reading(tokenize(spelling)) for spelling in spellings(text))


def _reading(tokens: Tokens) -> Reading:
    """Sets aside clauses such as `for all integers k` and `, k ∈ Z`, which only introduce a letter."""
    form = shape(tokens)
    bound = {tokens[match.start(match.lastindex or 0)] for match in _FUNCTION_OF.finditer(form)}
    domains: set[str] = set()
    kept, at = list(tokens[:1]), 1
    while at < len(tokens):
        match = _DOMAIN.match(form, at, at + 30)
        clause = _domain_clause(tokens, at, match.end()) if match else ()
        bound.update(filter(is_variable, clause))
        domains.update(NUMBER_SETS.intersection(clause))
        if not clause:
            kept.append(tokens[at])
        at += len(clause) or 1
    return Reading(tuple(kept), read(tuple(kept)), frozenset(bound), frozenset(domains))


def _domain_clause(tokens: Tokens, start: int, end: int) -> Tokens:
    clause = tokens[start:end]
    if "or" in clause or "and" in clause:  # the next solution may follow without a comma
        joint = next(at for at, token in enumerate(clause) if token in ("or", "and"))
        clause = clause if tokens[end : end + 1] in ((), (".",)) else clause[:joint]
    words = {token for token in clause if isinstance(token, Word)}
    complete = tokens[start + len(clause) : start + len(clause) + 1] in ((), (",",), (".",), (r"\}",), ("or",), ("and",))
    declares = r"\in" in clause or (words & {"for", "where", "with"} and any(map(is_variable, clause)))
    if not (complete and declares and words <= DOMAIN_WORDS and clause.count("(") == clause.count(")")):
        return ()
    # "0 < x < 5 for integer x" is not the interval.
    narrows = not INEQUALITIES.isdisjoint(tokens) and r"\RR" not in clause and "real" not in words
    return () if narrows and any(token in tokens[:start] for token in clause if token not in "kn" and is_variable(token)) else clause


def _agree(answer: Reading, truth: Reading, comparison: Comparison) -> bool:
    if not answer.tokens or (answer.domains and truth.domains and answer.domains != truth.domains):
        return False
    keys = text_key(answer.tokens), text_key(truth.tokens)
    if keys[0] == keys[1]:
        return bool(keys[0])
    if all(key.isalpha() for key in keys):
        # Capitals in a row are a word or an ordering, and no product: CAB is not ABC.
        if keys[0].lower() == keys[1].lower():
            return len(keys[1]) > 1 or keys[1] in "ABCDE"
        if keys[0].isupper() and keys[1].isupper():
            return False
    if re.fullmatch("[A-E](?:,|and)?(?:[A-E](?:,|and)?)+", keys[1]) and keys[0].isalpha() != keys[1].isalpha():
        given, wanted = (sorted(re.sub(",|and", "", key)) for key in keys)
        if given == wanted:
            return True
    if comparison.same(answer.value, truth.value):
        return True
    renamed = _renamed(answer, truth)
    return renamed is not None and comparison.same(read(renamed), truth.value)


def _renamed(answer: Reading, truth: Reading) -> Tokens | None:
    """The answer in the ground truth's letter, where that letter is arbitrary: f(t) for f(x), nπ for kπ, c for C."""
    given, wanted = (set(filter(is_variable, side.tokens)) - set(_name_of(side)) for side in (answer, truth))
    if len(given - wanted) != 1 or len(wanted - given) != 1:
        return None
    (old,), (new,) = given - wanted, wanted - given
    periodic = {old, new} <= set("kmn") and not {r"\pi", r"\degree"}.isdisjoint(truth.tokens)
    if old in answer.bound or (new in truth.bound and answer.bound) or periodic or {old, new} == {"c", "C"}:
        return tuple(new if token == old and not isinstance(token, Word) else token for token in answer.tokens)
    return None


def _name_of(reading: Reading) -> Tokens:
    """The letters that only name the result, as in `x = ...`, `f(x) = ...` and `(p, q) = ...`."""
    if "=" not in reading.tokens:
        return ()
    at = reading.tokens.index("=")
    return tuple(token for token in reading.tokens[:at] if token not in reading.tokens[at:])


def _is_subject(answer: str, truth: str) -> bool:
    """`Ann` for `Ann wins the game`: the ground truth answers "who?" with a sentence."""
    match = _SENTENCE_ABOUT.fullmatch(re.sub(r"\\text|[{}$]", "", truth).strip())
    if not match or match[1].lower() in _PRONOUNS or not NOT_JUST_A_LABEL.isdisjoint(match[0].lower().split()):
        return False
    return text_key(readings(answer)[0].tokens).lower() == match[1].lower()


def needs_sympy(truth: str) -> bool:
    """Only a ground truth can call for SymPy, so no response can send a whole batch to the slow path."""
    return _is_calculus(readings(truth)[0].tokens)


def _is_calculus(tokens: Tokens) -> bool:
    balanced = sum(map(tokens.count, "([{")) == sum(map(tokens.count, ")]}"))
    is_math = balanced and len(tokens) <= _MAX_SYMBOLIC_TOKENS and "w" not in shape(tokens)
    return is_math and not CALCULUS.isdisjoint(tokens)


def _worth_asking(answer: Reading) -> bool:
    """Whether the answer is one formula of sane size. Towers and lists get their verdict without a worker."""
    value = answer.value.value if isinstance(answer.value, Named) else answer.value
    if isinstance(value, Text):
        return _is_calculus(answer.tokens) and not _STACKED.search(shape(answer.tokens))
    if not isinstance(value, Quantity):
        return False
    try:
        Evaluator().value(value.expr)
    except (OverBudget, TooLarge):
        return False
    except Undefined:
        return bool(value.expr.symbols)
    return True


def as_latex(text: str) -> str:
    """What SymPy is given: rebuilt from tokens, so it holds nothing but math."""
    tokens = readings(text)[0].tokens
    spelt = {r"\begin": r"\begin{pmatrix}", r"\end": r"\end{pmatrix}", r"\degree": r"^\circ"}
    return "".join(spelt.get(token, token) + (" " if token[0] == "\\" or token[-1].isdigit() else "") for token in tokens)
