"""What a confined process does. Each task is named after its function here."""

import atexit
import builtins
import gc
import json
import marshal
import numbers
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any, NoReturn

from . import checker, remote
from .protocol import CHANNEL_FD, SYNTAX_ERROR_EXIT, TASK_FD

_FILE_NAME = "solution.py"
_CALL_RECURSION_LIMIT = 600_000

# Solutions to call tests come from sites that import these for them. A later module's names win.
_PROVIDED_MODULES = (
    "string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics",
    "itertools", "functools", "operator", "io", "sys", "json",
)  # fmt: skip


def _public_names(module: ModuleType) -> dict[str, Any]:
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    return {name: getattr(module, name) for name in names}


def _provided_names() -> dict[str, Any]:
    modules = {name: import_module(name) for name in _PROVIDED_MODULES}
    names = dict(_TYPING_NAMES)
    for module in modules.values():
        names |= _public_names(module)
    return {name: value for name, value in (names | modules).items() if not hasattr(builtins, name)}


_TYPING_NAMES = _public_names(import_module("typing"))
_PROVIDED_NAMES = _provided_names()


def run() -> NoReturn:
    with open(TASK_FD, "rb", closefd=False) as file:
        name, arguments = marshal.load(file)
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, TASK_FD)
    os.close(null)
    _open_streams()
    sys.argv[:] = [_FILE_NAME]
    # Below here are frames that `python solution.py` would not have.
    sys.setrecursionlimit(sys.getrecursionlimit() + 10)
    try:
        code = _TASKS[name](*arguments)
    except BaseException:  # a program's own failure, reported by the exit code
        code = 1
    os._exit(code)


def _open_streams() -> None:
    """The supervisor's stream objects remember what kind of file they were opened on."""
    streams: Any = sys
    for fd, (name, mode) in enumerate({"stdin": "r", "stdout": "w", "stderr": "w"}.items()):
        stream = open(fd, mode, encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115
        setattr(streams, name, stream)
        setattr(streams, f"__{name}__", stream)


def _compile(source: str) -> CodeType:
    try:
        return compile(source, _FILE_NAME, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        os._exit(SYNTAX_ERROR_EXIT)


def _load(source: str, name: str, provided: dict[str, Any]) -> dict[str, Any]:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(provided, __file__=_FILE_NAME, __builtins__=builtins)
    exec(_compile(source), vars(module))
    return vars(module)


def _script(source: str) -> int:
    os.close(CHANNEL_FD)
    code: object = 0
    try:
        _load(source, "__main__", {})
    except SystemExit as leaving:
        code = leaving.code
    _shut_down()
    return 0 if code is None or code == 0 else 1


def _shut_down() -> None:
    """The steps of the interpreter's exit that a program can notice. The rest would cost as much as the fork."""
    threading._shutdown()  # type: ignore[attr-defined]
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


def _call(source: str, function: str, arguments: list[Any]) -> int:
    sys.setrecursionlimit(_CALL_RECURSION_LIMIT)
    names = _load(source, "solution", _PROVIDED_NAMES)
    is_method = hasattr(names.get("Solution"), function)
    result = (getattr(names["Solution"](), function) if is_method else names[function])(*arguments)
    with open(CHANNEL_FD, "w") as channel:
        channel.write(json.dumps(result, default=_as_json))
    return 0


def _as_json(value: Any) -> Any:
    if isinstance(value, numbers.Real | Decimal):
        return int(value) if value == int(value) else float(value)
    return value.tolist()


def _serve(source: str) -> int:
    remote.serve(_load(source, "solution", _TYPING_NAMES))
    return 0


_TASKS: dict[str, Callable[..., int]] = {"script": _script, "call": _call, "serve": _serve, "check": checker.check}
