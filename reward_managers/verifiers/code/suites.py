"""Reads a ground truth as one of three kinds of test suite."""

import ast
import builtins
import collections
import json
import re
import reprlib
import symtable
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from reward_managers.errors import SampleFailure
from reward_managers.types import Status

_INTEGER_KEY = re.compile(r"0|-?[1-9]\d{0,17}")
_VALUE_TYPES = {"Decimal": "decimal", "Fraction": "fractions"} | dict.fromkeys(collections.__all__, "collections")


@dataclass(frozen=True, slots=True)
class StdioSuite:
    inputs: list[bytes]
    outputs: list[bytes]

    @property
    def functions(self) -> list[str]:
        return []

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True, slots=True)
class CallSuite:
    function: str
    arguments: list[list[Any]]
    accepted: list[list[Any]]
    """For each call, the results that pass."""

    @property
    def functions(self) -> list[str]:
        return [self.function]

    def __len__(self) -> int:
        return len(self.arguments)


@dataclass(frozen=True, slots=True)
class AssertSuite:
    imports: str
    setup: str
    tests: list[str]
    functions: list[str]
    """The names that the tests take from the program."""

    def __len__(self) -> int:
        return len(self.tests)


Suite = StdioSuite | CallSuite | AssertSuite


def unusable(reason: str) -> SampleFailure:
    return SampleFailure(Status.ERROR, "unusable ground truth", reason)


def read_suite(ground_truth: Any) -> Suite:
    try:
        text = ground_truth if isinstance(ground_truth, str | bytes) else json.dumps(ground_truth, default=_as_json)
        given = _loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise unusable(f"{reprlib.repr(ground_truth)} is not JSON: {error}") from error
    if isinstance(given, list):
        given = {"test_list": given}
    # Parquet gives each row every key of its column, as null.
    fields = {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else {}
    # verl's SandboxFusion form. Its inputs and outputs are blanks, which any silent program would pass.
    if asserts := _sources(fields, "assert_case"):
        fields = {"test_list": asserts}
    if "inputs" in fields and "outputs" in fields:
        inputs, outputs = _list(fields, "inputs"), _list(fields, "outputs")
        if not inputs or len(inputs) != len(outputs):
            raise unusable(f"it has {len(inputs)} inputs and {len(outputs)} outputs")
        if fields.get("fn_name"):
            return _read_calls(_text(fields, "fn_name"), inputs, outputs)
        return StdioSuite([_stream(item) for item in inputs], [_stream(item) for item in outputs])
    if "test_list" in fields or "test" in fields:
        try:
            return _read_asserts(fields)
        except (SyntaxError, ValueError) as error:
            raise unusable(f"its tests are not Python: {error}") from error
    raise unusable(f"expected the keys inputs and outputs, test, or test_list, not {reprlib.repr(given)}")


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def _loads(text: str | bytes) -> Any:
    # `int` refuses more than 4,300 digits.
    return json.loads(text, parse_int=lambda digits: int(digits if len(digits) < 600 else Decimal(digits)))


def _list(fields: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(value := fields.get(key, []), list):
        raise unusable(f"{key} must be a list, not {reprlib.repr(value)}")
    return value


def _text(fields: dict[str, Any], key: str) -> str:
    if not isinstance(value := fields.get(key, ""), str):
        raise unusable(f"{key} must be a string, not {reprlib.repr(value)}")
    return value


def _sources(fields: dict[str, Any], key: str) -> list[str]:
    if not all(isinstance(source, str) for source in _list(fields, key)):
        raise unusable(f"{key} must hold strings, not {reprlib.repr(fields[key])}")
    return [source.strip() for source in _list(fields, key) if source.strip()]


def _stream(given: Any) -> bytes:
    """Text, or APPS's list of lines."""
    lines = given if isinstance(given, list) else [given]
    if not all(isinstance(line, str | int | float) for line in lines):
        raise unusable(f"without fn_name, a test must be text or a list of lines, not {reprlib.repr(given)}")
    return "\n".join(map(str, lines)).encode(errors="surrogatepass")


def _read_calls(function: str, inputs: list[Any], outputs: list[Any]) -> CallSuite:
    arguments: list[list[Any]] = []
    results: list[Any] = []
    for given, result in zip(inputs, outputs, strict=True):
        if isinstance(given, str):  # verl's encoding: a line of JSON for each argument, and JSON for the result
            try:
                given = [_loads(line) for line in given.split("\n") if line.strip()]
                result = _loads(result) if isinstance(result, str) else result
            except ValueError as error:
                raise unusable(f"test {len(results)} of {function} is not JSON: {error}") from error
        elif not isinstance(given, list):
            raise unusable(f"the arguments of {function} must be a list or lines of JSON, not {reprlib.repr(given)}")
        arguments.append([_with_integer_keys(argument) for argument in given])
        results.append(result)
    # Some of APPS's problems wrap every result in a list, and nothing says which.
    maybe_wrapped = all(isinstance(result, list) and len(result) == 1 for result in results)
    return CallSuite(function, arguments, [[result, *result] if maybe_wrapped else [result] for result in results])


def _with_integer_keys(argument: Any) -> Any:
    """JSON turned them into strings."""
    if isinstance(argument, dict) and all(_INTEGER_KEY.fullmatch(key) for key in argument):
        return {int(key): value for key, value in argument.items()}
    return argument


def _read_asserts(fields: dict[str, Any]) -> AssertSuite:
    entry_point = _text(fields, "entry_point")
    imports, setup = _sources(fields, "test_imports"), _text(fields, "test_setup_code")
    tests = _sources(fields, "test_list") or [_with_check_called(_text(fields, "test"), entry_point)]
    source = "\n".join([*imports, setup, *tests])
    tree = ast.parse(source)
    table = symtable.symtable(source, "tests", "exec")
    defined = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_local()}
    free = set(_global_names(table)) - defined - {"__name__"}

    # A program that supplied `abs`, `math` or `Counter` could make any comparison hold, so the checker does.
    dotted = [node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    owners = {node.id for node in dotted if isinstance(node, ast.Name)}
    supplied = {name: f"import {name}" for name in free & owners & sys.stdlib_module_names}
    supplied |= {name: f"from {_VALUE_TYPES[name]} import {name}" for name in free & _VALUE_TYPES.keys()}
    wanted = (free - supplied.keys() - vars(builtins).keys()) | (free & {entry_point})
    wanted = wanted or _innermost_callee(tree, free)
    if not wanted:
        raise unusable("its tests use nothing from the program")
    imports += [statement for name, statement in sorted(supplied.items()) if name not in wanted]
    return AssertSuite("\n".join(imports), setup, tests, sorted(wanted))


def _with_check_called(test: str, entry_point: str) -> str:
    """HumanEval's tests define `check(candidate)`, and leave calling it to the harness."""
    body = ast.parse(test).body
    defines = any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in body)
    calls = any(isinstance(node, ast.Expr) and _callee(node.value) == "check" for node in body)
    if not defines or calls:
        return test
    if not entry_point.isidentifier():
        raise unusable(f"its test defines check(), so entry_point must name a function, not {entry_point!r}")
    return f"{test}\ncheck({entry_point})"


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global())
    for child in table.get_children():
        yield from _global_names(child)


def _callee(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _innermost_callee(node: ast.AST, free: set[str]) -> set[str]:
    """The function under test where it is named like a built-in, such as `sum`."""
    for child in ast.iter_child_nodes(node):
        if found := _innermost_callee(child, free):
            return found
    return free & {_callee(node)}
