"""What the audit can make of a ground truth: accepted answers, tests of a program, or a fault."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from reward_managers.cli.reading.columns import number_text
from reward_managers.errors import SampleFailure
from reward_managers.types import Sample
from reward_managers.verifiers.base import Verifier
from reward_managers.verifiers.code import CodeVerifier
from reward_managers.verifiers.composite import Cascade, Cutoff, Sum
from reward_managers.verifiers.math import MathVerifier
from reward_managers.verifiers.math.extraction import final_answer
from reward_managers.verifiers.qa import QAVerifier

_FAMILIES = {MathVerifier: "math", CodeVerifier: "code", QAVerifier: "qa"}
_ASSERT_KEYS = ("assert_case", "test_list", "test")
_ANSWER_KEYS = ({"target"}, {"answer"})
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*["{])')
_WORKED_SOLUTION = re.compile(r"\\boxed|####.*\Z")
_ASSERTED_CALL = re.compile(
    r"^\s*assert\b[\s(]*(?:not\s+|(?:set|sorted|list|abs|len|math\.\w+)\()*([A-Za-z_]\w*)\(", re.M
)


@dataclass(frozen=True, slots=True)
class Answers:
    accepted: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Tests:
    functions: tuple[str, ...]
    """What the tests call; nothing where they use standard input."""


def is_missing(truth: Any) -> bool:
    if isinstance(truth, Mapping):
        return all(map(is_missing, truth.values()))
    if isinstance(truth, list):
        return all(map(is_missing, truth))
    return truth is None or truth != truth or (isinstance(truth, str) and not truth.strip())


def problem(verifier: Verifier, sample: Sample) -> str | None:
    """Why the ground truth cannot be used. Built-in verifiers say; of others, only broken JSON is known."""
    try:
        leaves = list(_leaves(verifier, sample, every_stage=False))
    except SampleFailure as failure:
        return failure.kind
    for leaf, truth in leaves:
        if family := _FAMILIES.get(type(leaf)):
            found: str | None = import_module(f"reward_managers.verifiers.{family}").ground_truth_problem(truth)
            if found:
                return found
        elif isinstance(truth, str) and truth.lstrip().startswith('{"') and _decoded(truth) is truth:
            return "it starts as JSON, but is not valid JSON"
    return None


def understand(verifier: Verifier, sample: Sample) -> Answers | Tests | None:
    """None where no right response can be told from the ground truth."""
    try:
        truths = [truth for _, truth in _leaves(verifier, sample, every_stage=True)]
    except SampleFailure:
        return None
    return next(filter(None, (_understand(_decoded(truth)) for truth in truths)), None)


def _leaves(verifier: Verifier, sample: Sample, every_stage: bool) -> Iterator[tuple[Verifier, Any]]:
    """The verifiers inside a composite, each with its own ground truth."""
    if isinstance(verifier, Cutoff):
        yield from _leaves(verifier.inner, sample, every_stage)
    elif isinstance(verifier, Sum | Cascade):
        # A cascade's later stages are there for what its first cannot read.
        for part in verifier.parts if every_stage or isinstance(verifier, Sum) else verifier.parts[-1:]:
            if view := part.view(sample):
                yield from _leaves(part.verifier, view, every_stage)
    else:
        yield verifier, sample.ground_truth


def _decoded(truth: Any) -> Any:
    try:
        return json.loads(truth) if isinstance(truth, str) and _JSON_START.match(truth) else truth
    except (ValueError, RecursionError):
        return truth


def _understand(truth: Any) -> Answers | Tests | None:
    if isinstance(truth, Mapping):
        # Parquet gives every row the fields of all.
        given = {key: value for key, value in truth.items() if value is not None}
        asserts = [given[key] for key in _ASSERT_KEYS if key in given]
        if asserts or "inputs" in given:
            name = given.get("fn_name") or given.get("entry_point")
            return Tests((str(name),) if name else _asserted(next(filter(None, asserts), None)))
        return _understand(*given.values()) if set(given) in _ANSWER_KEYS else None
    if functions := _asserted(truth):
        return Tests(functions)
    items = truth if isinstance(truth, list) else [truth]
    if len(items) > 1 and not any(isinstance(item, str) for item in items):
        return None  # [2, 3] is as likely to be the answer as two answers
    accepted = [_answer_text(item) for item in items if isinstance(item, str | int | float) and not is_missing(item)]
    return Answers(tuple(accepted)) if accepted else None


def _answer_text(item: str | float) -> str:
    text = str(item).strip() if isinstance(item, str | bool) else number_text(item)
    # A policy gives a solution's answer, and not its working word for word.
    return (final_answer(text) or text) if _WORKED_SOLUTION.search(text) else text


def _asserted(tests: Any) -> tuple[str, ...]:
    text = "\n".join(map(str, tests)) if isinstance(tests, list) else tests if isinstance(tests, str) else ""
    return tuple(dict.fromkeys(_ASSERTED_CALL.findall(text)))
