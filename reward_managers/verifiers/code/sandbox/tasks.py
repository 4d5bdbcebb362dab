r"""What a confined process does. Each task is named after its function here.

A script behaves as under plain `python`, with allowances for the data sets: `\r\n` in text input is read as `\n`,
integers of any length convert to and from text, hashes are seeded alike on every run, and a script that compiles only
as a function's body is run as one, since APPS's solutions exit by `return`.
"""

import ast
import atexit
import builtins
import gc
import json
import marshal
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any, NoReturn

from .monitor import JobMonitor
from .protocol import CHANNEL_FD, CRASH_EXIT, MAX_REASON_BYTES, PROGRAM_FILE, SYNTAX_ERROR_EXIT, TASK_FD, describe

_CALL_RECURSION_LIMIT = 600_000
_REASON_FD = 63  # the highest, out of a program's way
_STACK_SHARE = 4

# A function is often written for a site or a prompt that imports these for it. A later module's names win.
_PROVIDED_MODULES = (
    "string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics",
    "itertools", "functools", "operator", "io", "sys", "json", "typing",
)  # fmt: skip


def _public_names(module: ModuleType) -> dict[str, Any]:
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    return {name: getattr(module, name) for name in names}


def _with_provided_names() -> dict[str, Any]:
    modules = {name: import_module(name) for name in _PROVIDED_MODULES}
    names: dict[str, Any] = {}
    for module in modules.values():
        names |= _public_names(module)
    return names | modules | vars(builtins)


# As built-ins they are not the program's own names, or an empty program would pass the tests of `gcd`.
_FUNCTION_BUILTINS = _with_provided_names()


def prepare(preload: str, serve: Callable[[], NoReturn]) -> None:
    """Set up the interpreter as a program expects it, once for all forks, and then call `serve`."""
    # Stream objects remember the kind of file that they were opened on: one that can seek, at its start.
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    sys.argv[:] = [PROGRAM_FILE]
    # Below a program are frames that `python solution.py` would not have.
    sys.setrecursionlimit(sys.getrecursionlimit() + 10)
    if preload == "pytest":
        from . import pytest_session

        _TASKS[preload] = pytest_session.run_file
        pytest_session.start(serve)
    elif preload == "asserts":
        from . import asserts

        _TASKS[preload] = asserts.run
    elif preload == "query":
        from . import query

        _TASKS[preload] = query.report
    serve()


def run(monitor: JobMonitor) -> NoReturn:
    """Read this process's task, do it, and exit."""
    name, arguments = marshal.loads(os.pread(TASK_FD, os.fstat(TASK_FD).st_size, 0))
    os.ftruncate(TASK_FD, 0)
    os.dup2(TASK_FD, _REASON_FD, inheritable=False)
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, TASK_FD)
    os.close(null)
    if name in ("asserts", "pytest"):
        arguments = (monitor, *arguments)
    try:
        code = _TASKS[name](*arguments)
    except BaseException as error:  # a program's own failure
        _fail(CRASH_EXIT, error)
    os._exit(code)


def _fail(code: int, error: BaseException) -> NoReturn:
    try:
        os.write(_REASON_FD, describe(error).encode(errors="replace")[:MAX_REASON_BYTES])
    finally:  # the program may have closed the file, or left no memory
        os._exit(code)


def _load(source: str, name: str, prelude: str = "", provided: bool = False) -> dict[str, Any]:
    try:
        code = _compile_script(source) if name == "__main__" else compile(source, PROGRAM_FILE, "exec")
    except (SyntaxError, ValueError) as error:
        _fail(SYNTAX_ERROR_EXIT, error)
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__file__=PROGRAM_FILE, __builtins__=_FUNCTION_BUILTINS if provided else builtins)
    if prelude:
        exec(prelude, vars(module))
    exec(code, vars(module))
    return vars(module)


def _compile_script(source: str) -> CodeType:
    try:
        return compile(source, PROGRAM_FILE, "exec")
    except SyntaxError:
        # APPS and verl run a script as a function's body, so their solutions use `return` and `nonlocal` outside one.
        statements = ast.parse(source, PROGRAM_FILE).body
        wrapper: Any = ast.parse("def _program(): pass\n_program()")
        wrapper.body[0].body += [node for node in statements if not _must_be_global(node)]
        wrapper.body[:0] = [node for node in statements if _must_be_global(node)]
        code: CodeType = compile(wrapper, PROGRAM_FILE, "exec")
        return code


def _must_be_global(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and (node.names[0].name == "*" or node.module == "__future__")


def _script(source: str, files: dict[str, bytes], prelude: str = "") -> int:
    os.close(CHANNEL_FD)
    sys.argv += _write(files)
    code: object = 0
    try:
        _load(source, "__main__", prelude)
    except SystemExit as leaving:
        code = leaving.code
    _shut_down()
    return 0 if code is None else code if isinstance(code, int) and 0 <= code < CRASH_EXIT else 1


def _write(files: dict[str, bytes]) -> list[str]:
    """Write the files whose names are a checker's arguments."""
    for name, content in files.items():
        with open(name, "wb") as file:
            file.write(content)
    return list(files)


def _execute(command: list[str], files: dict[str, bytes], keeps_errors: bool) -> int:
    if keeps_errors:
        os.dup2(_REASON_FD, TASK_FD)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    # A new process gives each of its threads a stack of this size.
    stack, ceiling = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(
        resource.RLIMIT_STACK, (min(stack, resource.getrlimit(resource.RLIMIT_AS)[0] // _STACK_SHARE), ceiling)
    )
    os.execv(command[0], [*command, *_write(files)])


def _shut_down() -> None:
    """Take the steps of the interpreter's exit that a program can notice. The rest would cost as much as the fork."""
    # Not imported here, since it makes every fork slower.
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    _flush()
    sys.stdout = sys.__stdout__
    sys.modules.pop("__main__", None)
    gc.collect()
    _flush()


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__):
        with suppress(ValueError, AttributeError):  # the program closed or replaced it
            stream.flush()  # type: ignore[union-attr]


def _call(source: str, function: str, arguments: list[Any], prelude: str) -> int:
    sys.setrecursionlimit(_CALL_RECURSION_LIMIT)
    names = _load(source, "solution", prelude, provided=True)
    is_method = hasattr(names.get("Solution"), function)
    result = (getattr(names["Solution"](), function) if is_method else names[function])(*arguments)
    with open(CHANNEL_FD, "w") as channel:
        channel.write(json.dumps(result, default=_as_json))
    return 0


def _as_json(value: Any) -> Any:
    if isinstance(value, Fraction | Decimal):
        return int(value) if value == int(value) else float(value)
    return value.tolist()


def _serve(source: str, prelude: str, provided: bool, shares_console: bool) -> int:
    from .proxy import Tests  # loaded already, with the task of the tests

    tests = Tests(shares_console)
    if shares_console:
        builtins.input = _FUNCTION_BUILTINS["input"] = tests.input
    tests.serve(_load(source, "solution", prelude, provided))
    return 0


_TASKS: dict[str, Callable[..., int]] = {"script": _script, "call": _call, "execute": _execute, "serve": _serve}
