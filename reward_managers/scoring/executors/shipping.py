"""Pickles a reward function so that another interpreter runs the same code on the same state.

cloudpickle alone falls short twice. It names a module that the other side may be unable to import, and it copies a
function that verl loaded by path piece by piece, without the rest of its file.
"""

import importlib
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib") + "/", f"{Path(__file__).parents[2]}/")
_ATOMS = (type(None), bool, int, float, str, bytes)
_MAX_PLAIN_DEPTH = 16


def dumps(value: Any, *, for_worker: bool = False) -> bytes:
    """`for_worker` refuses what pickles but cannot work in a forked worker: Ray handles and tensors on a GPU."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, for_worker)
    pickler.dump(_Shipment(value, pickler.from_main))
    return stream.getvalue()


loads = pickle.loads


@dataclass(frozen=True)
class _Shipment:
    value: Any
    from_main: list[Any]
    """Fills while `value` is pickled, and is pickled after it."""

    def __reduce__(self) -> Any:
        return _unpack, (self.value, self.from_main)


def _unpack(value: Any, from_main: list[Any]) -> Any:
    # A function that starts processes of its own pickles its helpers by name.
    for definition in from_main:
        vars(sys.modules["__main__"]).setdefault(definition.__name__, definition)
    return value


@dataclass(frozen=True)
class _UserModule:
    name: str
    file: str
    source: bytes

    def load(self) -> ModuleType:
        try:
            return importlib.import_module(self.name)
        except ModuleNotFoundError as error:
            if not f"{self.name}.".startswith(f"{error.name}."):
                raise
        module = sys.modules[self.name] = ModuleType(self.name)
        module.__file__ = self.file
        try:
            exec(compile(self.source, self.file, "exec"), vars(module))
        except BaseException:
            del sys.modules[self.name]
            raise
        return module


def _restore(module: _UserModule, name: str, plain: dict[str, Any], objects: list[str]) -> Any:
    """The definition `name`, with the globals that it reads as the sender had them."""
    namespace = vars(module.load())
    if unset := [key for key in objects if namespace.get(key) is None]:
        raise pickle.UnpicklingError(f"{module.file} sets {', '.join(unset)} only after it is imported")
    for key, value in plain.items():
        if key not in namespace or not _is_plain(namespace[key]) or namespace[key] != value:
            namespace[key] = value
    return namespace[name]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, for_worker: bool) -> None:
        super().__init__(stream)
        self.from_main: list[Any] = []
        self._for_worker = for_worker
        self._modules: dict[str, _UserModule] = {}

    def reducer_override(self, value: Any) -> Any:
        if self._for_worker:
            _refuse_if_tied_to_process(value)
        if isinstance(value, FunctionType | type) and value.__qualname__.isidentifier():
            if value.__module__ == "__main__":
                self.from_main.append(value)
            elif (namespace := _user_namespace(value)) is not None:
                return self._by_module(value, namespace)
        return super().reducer_override(value)

    def _by_module(self, definition: FunctionType | type, namespace: dict[str, Any]) -> Any:
        name, file = namespace["__name__"], namespace["__file__"]
        if name not in self._modules:
            self._modules[name] = _UserModule(name, file, Path(file).read_bytes())
        read = _globals_read(definition, namespace)
        if self._for_worker:
            for value in read.values():
                _refuse_if_tied_to_process(value)
        plain = {key: value for key, value in read.items() if _is_plain(value)}
        return _restore, (self._modules[name], definition.__name__, plain, [key for key in read if key not in plain])


def _refuse_if_tied_to_process(value: Any) -> None:
    module = value.__name__ if isinstance(value, ModuleType) else str(type(value).__module__)
    if module == "ray" or module.startswith(("ray.actor", "ray._raylet", "ray.remote_function")):
        raise pickle.PicklingError("it uses Ray, which is connected to this process only")
    if module.startswith("torch") and getattr(value, "is_cuda", False) is True:
        raise pickle.PicklingError("it holds a tensor on a GPU")


def _functions_of(definition: FunctionType | type) -> list[FunctionType]:
    if isinstance(definition, FunctionType):
        return [definition]
    members = (getattr(member, "__func__", member) for member in vars(definition).values())
    return [member for member in members if isinstance(member, FunctionType)]


def _user_namespace(definition: FunctionType | type) -> dict[str, Any] | None:
    """The globals of the user's file that defines this at its top level. verl's loader keeps no module object."""
    candidates = [function.__globals__ for function in _functions_of(definition)]
    candidates += [wrapped.__globals__ for wrapped in _wrapped(definition)]
    if definition.__module__ in sys.modules:
        candidates.append(vars(sys.modules[definition.__module__]))
    for namespace in candidates:
        if namespace.get("__name__") == definition.__module__ and namespace.get(definition.__name__) is definition:
            file = namespace.get("__file__") or ""
            is_library = _is_installed(file) and definition.__module__ in sys.modules
            return namespace if file.endswith(".py") and not is_library and Path(file).is_file() else None
    return None


def _is_installed(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS) or "/site-packages/" in file or "/dist-packages/" in file


def _wrapped(value: Any) -> list[FunctionType]:
    inner = getattr(value, "__dict__", {}).get("__wrapped__")
    return [inner] if isinstance(inner, FunctionType) else []


def _globals_read(definition: FunctionType | type, namespace: dict[str, Any]) -> dict[str, Any]:
    """The globals that this definition names, and those of the same file's functions that it names."""
    read: dict[str, Any] = {}
    waiting = _functions_of(definition) + _wrapped(definition)
    while waiting:
        function = waiting.pop()
        if function.__globals__ is not namespace:
            continue
        for name in _names(function.__code__):
            if name in namespace and name not in read and not name.startswith("__"):
                value = read[name] = namespace[name]
                waiting += _functions_of(value) if isinstance(value, FunctionType | type) else []
                waiting += _wrapped(value)
    return read


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_plain(value: Any, depth: int = 0) -> bool:
    if type(value) in _ATOMS:
        return True
    if type(value) not in (list, tuple, set, frozenset, dict) or depth > _MAX_PLAIN_DEPTH:
        return False
    return all(_is_plain(item, depth + 1) for item in (value.items() if type(value) is dict else value))
