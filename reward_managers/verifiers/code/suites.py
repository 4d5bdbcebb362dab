"""Reads a ground truth as one of four kinds of test suite, with the row's own language and limits."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from reward_managers.verifiers.code.checkers import Checker, read_checker
from reward_managers.verifiers.code.python_tests import AssertSuite, FileSuite, read_python_tests
from reward_managers.verifiers.code.shapes import (
    function_name,
    is_exact,
    language_of,
    listed,
    loads,
    read_fields,
    sources,
    text,
    unusable,
)

_INTEGER_KEY = re.compile(r"0|-?[1-9]\d{0,17}")
_PYTHON_TESTS = ("pytest", "unittest", "functional", "test_code", "test", "test_list")
_AMOUNT = re.compile(r"(?:[\d.]+ ?- ?)?(\d+(?:\.\d*)?) ?([a-z]*)")
_SECONDS = {"s": 1, "sec": 1, "second": 1, "ms": 1e-3, "millisecond": 1e-3}
_BYTES = {"b": 1, "byte": 1, "kb": 1 << 10, "kilobyte": 1 << 10, "gb": 1 << 30, "gib": 1 << 30, "gigabyte": 1 << 30}
_BYTES |= {"m": 1 << 20, "mb": 1 << 20, "mib": 1 << 20, "megabyte": 1 << 20, "mebibyte": 1 << 20}


@dataclass(frozen=True, slots=True)
class StdioSuite:
    """Tests that give a script its standard input, and judge what it prints."""

    inputs: list[bytes]
    outputs: list[bytes]
    checker: Checker | None = None
    prelude: str = ""
    """What the data set runs before a program in Python."""

    @property
    def functions(self) -> list[str]:
        """The names that the tests take from the program: none."""
        return []

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True, slots=True)
class CallSuite:
    """Tests that call one function, and compare what it returns."""

    function: str
    arguments: list[list[Any]]
    accepted: list[list[Any]]
    """For each call, the results that pass."""
    prelude: str = ""
    """What the data set runs before the program."""

    @property
    def functions(self) -> list[str]:
        """The names that the tests take from the program."""
        return [self.function]

    def __len__(self) -> int:
        return len(self.arguments)


Suite = StdioSuite | CallSuite | AssertSuite | FileSuite


@dataclass(frozen=True, slots=True)
class Problem:
    """A ground truth's tests, and what it asks of a program. None leaves the choice open."""

    suite: Suite
    language: str | None
    cpu_seconds: float | None
    memory_bytes: float | None
    is_exact: bool = False
    """Floats have no tolerance."""


def read_problem(ground_truth: Any, columns: Mapping[str, Any] = {}, checker_protocol: str | None = None) -> Problem:
    """Read a ground truth in any of the forms that docs/guides/code.md lists, or raise `SampleFailure`."""
    fields = read_fields(ground_truth, columns)
    checker = read_checker(fields, checker_protocol)
    suite = _read_suite(fields, checker)
    language = language_of(fields.get("language"))
    if fields.get("language") and not language:
        raise unusable(f"only Python and C++ can be run, and its language is {reprlib.repr(fields['language'])}")
    if not isinstance(suite, StdioSuite):
        if checker or language == "cpp":
            raise unusable(f"{'a checker' if checker else 'C++'} needs tests of standard input and output")
        language = "python"
    elif suite.prelude and language == "cpp":
        raise unusable("its import_prefix cannot be put before a program in C++")
    return Problem(suite, language, _time_limit(fields), _memory_limit(fields), is_exact(fields))


def read_suite(ground_truth: Any) -> Suite:
    """Read only the tests of a ground truth, or raise `SampleFailure`."""
    return read_problem(ground_truth).suite


def _read_suite(fields: dict[str, Any], checker: Checker | None) -> Suite:
    # verl's SandboxFusion form. Its inputs and outputs are blanks, which any silent program would pass.
    if asserts := sources(fields, "assert_case"):
        has_outputs = any(str(output or "").strip() for output in listed(fields, "outputs"))
        fields = (
            fields | {"test_list": [*asserts, *sources(fields, "test_list")]} | ({} if has_outputs else {"inputs": []})
        )
    kinds = [key for key in (*_PYTHON_TESTS, "inputs") if fields.get(key)]
    if len(kinds) > 1 and kinds != ["test", "test_list"]:
        raise unusable(f"it has two kinds of test, {kinds[0]} and {kinds[-1]}: keep one")
    if "inputs" in fields and "outputs" in fields and kinds in ([], ["inputs"]):
        inputs, outputs = listed(fields, "inputs"), listed(fields, "outputs")
        if not inputs or len(inputs) != len(outputs):
            raise unusable(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
        prelude = text(fields, "import_prefix")
        if function := function_name(fields):
            return _read_calls(function, inputs, outputs, prelude)
        if fields.get("entry_point"):
            raise unusable("it has an entry_point and no fn_name, so its tests may call a function or run a script")
        return StdioSuite([_stream(item) for item in inputs], [_stream(item) for item in outputs], checker, prelude)
    if fields.keys() & _PYTHON_TESTS:
        return read_python_tests(fields)
    known = ", ".join(("inputs and outputs", "test_cases", *_PYTHON_TESTS))
    raise unusable(f"expected one of the keys {known}, not {reprlib.repr(list(fields))}")


def _time_limit(fields: dict[str, Any]) -> float | None:
    given = fields.get("time_limit")
    if isinstance(given, dict) and "seconds" in given:  # CodeContests' form
        return (given["seconds"] or 0) + (given.get("nanos") or 0) / 1e9 or None
    amount, unit = _amount(fields, "time_limit", _SECONDS)
    return amount * (unit or (1 if amount < 100 else 1e-3)) or None


def _memory_limit(fields: dict[str, Any]) -> float | None:
    amount, unit = _amount(fields, "memory_limit" if "memory_limit" in fields else "memory_limit_bytes", _BYTES)
    limit = amount * (unit or (1 << 20 if amount < 1 << 20 else 1))
    return limit if limit >= 1 << 20 else None  # TACO gives CodeChef's limit on the source's size here


def _amount(fields: dict[str, Any], key: str, units: Mapping[str, float]) -> tuple[float, float | None]:
    """Read `2`, `2 seconds` or, of `1 - 2 seconds`, the larger. Return the number and the size of its unit."""
    given = str(fields.get(key)).strip().lower()
    found = _AMOUNT.fullmatch("0" if given in ("", "none", "null", "nan") else given)
    unit = found and (units.get(found[2]) or units.get(found[2].removesuffix("s")))
    if not found or (found[2] and not unit):
        raise unusable(f"its {key} cannot be read: {reprlib.repr(fields[key])}")
    return float(found[1]), unit or None


def _stream(given: Any) -> bytes:
    """Encode text, or APPS's list of lines."""
    lines = given if isinstance(given, list) else [given]
    if not all(isinstance(line, str | int | float) for line in lines):
        raise unusable(f"without fn_name, a test must be text or a list of lines, not {reprlib.repr(given)}")
    return "\n".join(map(str, lines)).encode(errors="surrogatepass")


def _read_calls(function: str, inputs: list[Any], outputs: list[Any], prelude: str) -> CallSuite:
    arguments: list[list[Any]] = []
    results: list[Any] = []
    for given, result in zip(inputs, outputs, strict=True):
        if isinstance(given, str):  # verl's encoding: a line of JSON for each argument, and JSON for the result
            try:
                given = [loads(line) for line in given.split("\n") if line.strip()]
                result = loads(result) if isinstance(result, str) else result
            except ValueError as error:
                raise unusable(f"test {len(results)} of {function} is not JSON: {error}") from error
        elif not isinstance(given, list):
            raise unusable(f"the arguments of {function} must be a list or lines of JSON, not {reprlib.repr(given)}")
        arguments.append([_with_integer_keys(argument) for argument in given])
        results.append(result)
    # Some of APPS's problems wrap every result in a list, and nothing says which.
    maybe_wrapped = all(isinstance(result, list) and len(result) == 1 for result in results)
    return CallSuite(
        function, arguments, [[result, *result] if maybe_wrapped else [result] for result in results], prelude
    )


def _with_integer_keys(argument: Any) -> Any:
    """Restore a dict's integer keys, which JSON turned into strings."""
    if isinstance(argument, dict) and all(_INTEGER_KEY.fullmatch(key) for key in argument):
        return {int(key): value for key, value in argument.items()}
    return argument
