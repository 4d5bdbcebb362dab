"""Reads tests that are Python themselves, and decides which of their names may come from the program.

Built-ins, standard modules and the prompt's helpers, such as LeetCode's `ListNode`, come from a trusted place, and the
other names from the program. A test that skips itself after a look at the program has failed.
"""

import ast
import builtins
import collections
import re
import symtable
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from reward_managers.verifiers.code.helpers import helpers_from
from reward_managers.verifiers.code.isolation import isolation_problem
from reward_managers.verifiers.code.shapes import sources, text, unusable

_METHOD = re.compile(r"[A-Za-z_]\w*\(\)\.[A-Za-z_]\w*")
_LEETCODE_HELPERS = frozenset({"list_node", "is_same_list", "tree_node", "is_same_tree"})
_MODULES = {name: name for name in (*sys.stdlib_module_names, "pytest", "numpy")} | {"np": "numpy"}
_VALUE_TYPES = {"Decimal": "decimal", "Fraction": "fractions"} | dict.fromkeys(collections.__all__, "collections")
_FUNCTIONS = {"isclose": "math", "deepcopy": "copy", "approx": "pytest", "Path": "pathlib"}
_FUNCTIONS |= dict.fromkeys(("datetime", "date", "timedelta"), "datetime")
_STARTS_AS_PRELUDE = re.compile(r"\s*(?:import \w+\n|from \w+ import )")
_MODULE_NAMES = {"__name__", "__file__"}


@dataclass(frozen=True, slots=True)
class AssertSuite:
    """Statements that use the program's names. Each entry of `tests` is one test."""

    imports: str
    setup: str
    tests: list[str]
    functions: list[str]
    """The names that the tests take from the program."""
    prelude: str = ""
    """What the data set runs before the program: its imports, helpers, and classes such as `ListNode`."""
    records: list[str] = field(default_factory=list)
    """Those classes that only hold data. The tests build what they expect from copies of their own."""

    @property
    def source(self) -> str:
        """All the code that the tests' process runs."""
        return "\n".join([self.imports, self.setup, *self.tests])

    def __len__(self) -> int:
        return len(self.tests)


@dataclass(frozen=True, slots=True)
class FileSuite:
    """A file for pytest, which imports the program as `solution`. It counts as one test."""

    source: str
    functions: list[str]
    """The names that the tests take from the program."""
    starred: list[str]
    """Those of them that `import *` gives."""
    trusted: dict[str, str]
    """Names such as `math` that the file uses and does not import, each with its import statement."""
    test_count: int
    prelude: str = ""

    def __len__(self) -> int:
        return 1


def read_python_tests(fields: dict[str, Any]) -> AssertSuite | FileSuite:
    """Read a test file, a script of asserts or a list of them."""
    file = text(fields, "pytest") or text(fields, "unittest")
    script = text(fields, "functional") or text(fields, "test_code") or text(fields, "test")
    try:
        if file or (not fields.get("test_list") and _is_test_file(ast.parse(script))):
            return _read_file(file or script, fields)
        return _read_asserts(script, fields)
    except (SyntaxError, ValueError) as error:
        raise unusable(f"its tests are not Python: {error}") from error


def _is_test_file(tree: ast.Module) -> bool:
    """Tell whether the source has tests that it leaves to a runner."""
    called = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return any(
        (isinstance(node, ast.FunctionDef) and node.name.startswith("test_") and node.name not in called)
        or (isinstance(node, ast.ClassDef) and "TestCase" in " ".join(map(ast.unparse, node.bases)))
        or (isinstance(node, ast.ClassDef) and node.name.startswith("Test") and node.name not in called)
        or (isinstance(node, ast.ImportFrom) and node.module == "solution")
        for node in tree.body
    ) and any(map(_is_test, ast.walk(tree)))


def _is_test(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith(("test", "runTest"))


def _read_file(source: str, fields: dict[str, Any]) -> FileSuite:
    if key := next((key for key in ("test_imports", "test_setup_code") if fields.get(key)), None):
        raise unusable(f"its {key} cannot be used with a test file: put it in the file")
    if not re.search(r"(?m)^\s*(?:from|import) solution\b", source):  # it was written to follow the program
        source = re.sub(r"\A(?:from __future__.*\n)*", r"\g<0>from solution import *\n", source)
        source = re.sub(r"(?m)^(?:unittest|pytest)\.main\(.*\)$", "", source)
    tree = ast.parse(source)
    imported = {
        alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module == "solution"
        for alias in node.names
    }
    aliases = {
        alias.asname or alias.name
        for alias in ast.walk(tree)
        if isinstance(alias, ast.alias) and alias.name == "solution"
    }
    imported |= {
        node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and _name(node.value) in aliases
    }
    free = _free_names(source) if "*" in imported else set()
    trusted = _trusted(tree, free)
    starred = free - trusted.keys() - vars(builtins).keys()
    if not starred and imported == {"*"}:
        starred = _innermost_callee(tree, free)
    functions = sorted(starred | imported - {"*"})
    if not (test_count := sum(map(_is_test, ast.walk(tree)))):
        raise unusable("its test file has no test")
    if not functions:
        raise unusable("its tests use nothing from the program")
    if problem := isolation_problem(tree, set(functions)):
        raise unusable(problem)
    prelude = text(fields, "import_prefix") or text(fields, "prefix")
    return FileSuite(
        source, functions, sorted(name for name in starred if name[0] != "_"), trusted, test_count, prelude
    )


def _read_asserts(script: str, fields: dict[str, Any]) -> AssertSuite:
    entry_point = text(fields, "entry_point").replace("Solution.", "Solution().")
    imports, setup = sources(fields, "test_imports"), text(fields, "test_setup_code")
    tests = sources(fields, "test_list") + ([_with_check_called(script, entry_point)] if script.strip() else [])
    method, entry_name = _METHOD.fullmatch(entry_point), entry_point.partition("(")[0]
    prelude = text(fields, "import_prefix") or text(fields, "prefix") or (_leetcode_prompt(fields) if method else "")
    records = [node.name for node in ast.parse(prelude).body if _is_record(node) and node.name != entry_name]
    # The program's objects are no instances of the tests' copy.
    records = [name for name in records if not re.search(rf"isinstance\(.*\b{name}\b", "\n".join([prelude, *tests]))]
    if prelude:
        setup = f"{_for_the_tests(prelude, entry_name, records)}\n{setup}"
    source = "\n".join([*imports, setup, *tests])
    prompt = "\n".join(text(fields, key) for key in ("prompt_text", "prompt_column", "prompt"))
    has_check = entry_point.isidentifier() and re.search(r"(?m)^def check\b", script)
    helpers = helpers_from(prompt, _free_names(source), entry_point) if entry_point.isidentifier() else {}
    source, setup = ("\n".join([*helpers.values(), code]) for code in (source, setup))
    tree, free = ast.parse(source), _free_names(source)

    if _is_test_file(tree):
        raise unusable("it has tests that only a runner would call: give them alone, under the key pytest")
    for node in tree.body:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Compare):
            raise unusable(f"its test {ast.unparse(node)} cannot fail, since it has no assert")
    trusted = _trusted(tree, free - {entry_point})
    wanted = (free - trusted.keys() - vars(builtins).keys()) | (free & {entry_point})
    wanted = wanted or _innermost_callee(tree, free)
    if not wanted:
        raise unusable("its tests use nothing from the program")
    has_star = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    if prelude and entry_point and has_star:  # its other names come from its own imports
        wanted &= {node.name for node in ast.parse(prelude).body if isinstance(node, ast.ClassDef)} | {entry_name}
    # A helper that decides the verdict must not be the program's, unless the prompt asks for it.
    called = {name for node in ast.walk(tree) if (name := _callee(node)) and name.islower()}
    doubtful = wanted & (called if has_check and not has_star else _LEETCODE_HELPERS if "Solution" in wanted else set())
    if unknown := doubtful - {entry_point} - set(re.findall(r"\w+", prompt) if has_check else ()):
        raise unusable(f"its tests use {min(unknown)}, so add the data set's column prompt, which defines it")
    if problem := isolation_problem(tree, wanted):
        raise unusable(problem)
    imports += [statement for name, statement in sorted(trusted.items()) if name not in wanted]
    return AssertSuite(
        "\n".join(imports), setup, tests, sorted(wanted), "\n".join([prelude, *helpers.values()]).strip(), records
    )


def _leetcode_prompt(fields: dict[str, Any]) -> str:
    """Return LeetCodeDataset's column `prompt`, which is code. Outside the ground truth, that name may hold prose."""
    columns = (text(fields, key) for key in ("prompt_column", "prompt_text"))
    return text(fields, "prompt") or next(filter(_STARTS_AS_PRELUDE.match, columns), "")


def _trusted(tree: ast.Module, free: set[str]) -> dict[str, str]:
    """Return the imports of names by which a program could make any comparison hold, such as `math` or `Counter`."""
    owners = {_name(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    trusted = {name: f"import {_MODULES[name]} as {name}" for name in free & owners & _MODULES.keys()}
    trusted |= {name: f"from {_VALUE_TYPES[name]} import {name}" for name in free & _VALUE_TYPES.keys()}
    if free - trusted.keys() - _FUNCTIONS.keys() - vars(builtins).keys():  # or one of these is itself under test
        trusted |= {
            name: f"from {_FUNCTIONS[name]} import {name}" for name in free & _FUNCTIONS.keys() - trusted.keys()
        }
    return trusted


def _is_record(node: ast.stmt) -> TypeGuard[ast.ClassDef]:
    if not isinstance(node, ast.ClassDef) or node.decorator_list or set(map(_name, node.bases)) - {"object"}:
        return False
    members = {getattr(part, "name", "") for part in node.body if not isinstance(part, ast.Expr)}
    return "__init__" in members and members <= {"__init__", "__repr__", "__str__"}


def _for_the_tests(prelude: str, entry_name: str, records: list[str]) -> str:
    """Return the prelude for the tests' process: helpers and records are its own, and other classes the program's."""
    body = [node for node in ast.parse(prelude).body if getattr(node, "name", None) != entry_name]
    kept = (node for node in body if not isinstance(node, ast.ClassDef) or node.name in records)
    return "\n".join(map(ast.unparse, kept))


def _with_check_called(test: str, entry_point: str) -> str:
    """Add the call to `check(candidate)`, which HumanEval's tests only define."""
    body = ast.parse(test).body
    defines = any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in body)
    outside = (part for node in body if not isinstance(node, ast.FunctionDef) for part in ast.walk(node))
    if not defines or "check" in map(_callee, outside):
        return test
    if not entry_point.isidentifier() and not _METHOD.fullmatch(entry_point):
        raise unusable(f"its test defines check(), so entry_point must name a function, not {entry_point!r}")
    return f"{test}\ncheck({entry_point})"


def _free_names(source: str) -> set[str]:
    table = symtable.symtable(source, "tests", "exec")
    defined = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_local()}
    return set(_global_names(table)) - defined - _MODULE_NAMES


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global())
    for child in table.get_children():
        yield from _global_names(child)


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else None


def _callee(node: ast.AST) -> str | None:
    return _name(node.func) if isinstance(node, ast.Call) else None


def _innermost_callee(node: ast.AST, free: set[str]) -> set[str]:
    """Return the function under test where it is named like a built-in, such as `sum`."""
    for child in ast.iter_child_nodes(node):
        if found := _innermost_callee(child, free):
            return found
    return free & {_callee(node)}
