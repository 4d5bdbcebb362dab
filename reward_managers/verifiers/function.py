"""A user's `compute_score` as a verifier."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from reward_managers.errors import ConfigError
from reward_managers.types import Isolation, Sample, Score
from reward_managers.verifiers.base import Place, Runtime, Verifier
from reward_managers.verifiers.results import read_result

_ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")


class SourceName(str):
    """The text of a source that is not text, such as a task's number. A user's function is given the original."""

    original: Any


def source_name(source: Any) -> str:
    if isinstance(source, str):
        return str(source)
    name = SourceName(source)
    name.original = source
    return name


class FunctionVerifier(Verifier):
    """Calls `function(data_source, solution_str, ground_truth, extra_info, **kwargs)` where `isolation` says."""

    def __init__(
        self, function: Callable[..., Any], kwargs: Mapping[str, Any] | None = None, isolation: Isolation = "auto"
    ) -> None:
        function, bound = unwrap_verl_loader(function)
        self.call = FunctionCall(function, {**(kwargs or {}), **bound})
        self.place = _place(function, isolation)

    def for_source(self, data_source: str) -> Verifier:
        return _WithOriginalSource(self) if isinstance(data_source, SourceName) else self

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        arguments = (sample.data_source, sample.response, sample.ground_truth, sample.extra_info)
        score: Score = await runtime.call(self.call, *arguments, place=self.place)
        return score


class _WithOriginalSource(Verifier):
    def __init__(self, inner: FunctionVerifier) -> None:
        self._inner, self.lowest, self.blank = inner, inner.lowest, inner.blank

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        source: Any = getattr(sample.data_source, "original", sample.data_source)
        return await self._inner.verify(replace(sample, data_source=source), runtime)


class FunctionCall:
    """The part that travels to a worker. It reads the result there, so only plain values come back."""

    def __init__(self, function: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
        if not callable(function):
            raise ConfigError(f"compute_score must be callable, not {function!r}.")
        self.function = function
        self.kwargs = dict(kwargs)
        self.by_name, self.names = _calling_convention(function, self.kwargs)

    def __repr__(self) -> str:
        return getattr(self.function, "__qualname__", None) or type(self.function).__qualname__

    def __call__(self, data_source: str, response: str, ground_truth: Any, extra_info: Any) -> Score | Awaitable[Score]:
        # A copy, since a group's rows share one dict and functions write to it.
        info = {} if extra_info is None else dict(extra_info) if isinstance(extra_info, dict) else extra_info
        values = (data_source, response, ground_truth, info)
        if self.by_name:
            result = self.function(**dict(zip(self.names, values, strict=False)) | self.kwargs)
        else:
            result = self.function(*values[: len(self.names)], **self.kwargs)
        return _read_later(result) if hasattr(result, "__await__") else read_result(result)


async def _read_later(result: Awaitable[Any]) -> Score:
    return read_result(await result)


def unwrap_verl_loader(function: Callable[..., Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function and keyword arguments inside verl's wrapper, which would make a worker import torch and Ray."""
    if isinstance(function, partial) and len(function.args) == 2 and not function.keywords:
        wrapper = f"{getattr(function.func, '__module__', '')}.{getattr(function.func, '__name__', '')}"
        if wrapper.removesuffix("_async") == "verl.trainer.ppo.reward._call_with_kwargs":
            return function.args[0], dict(function.args[1])
    return function, {}


def is_verl_default(function: Any) -> bool:
    """Whether this is the function that verl passes when the user gave none, with or without SandboxFusion."""
    function = function.func if isinstance(function, partial) else function
    name = (getattr(function, "__module__", None), getattr(function, "__name__", None))
    return name == ("verl.utils.reward_score", "default_compute_score")


def calls_sandbox_fusion(function: Any) -> bool:
    return isinstance(function, partial) and bool(function.keywords.get("sandbox_fusion_url"))


def _place(function: Callable[..., Any], isolation: Isolation) -> Place:
    if isolation == "process" or isolation == "thread":
        return isolation
    if calls_sandbox_fusion(function):
        return "thread"
    inner = function
    while isinstance(inner, partial):
        inner = inner.func
    return (
        "loop" if inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__) else "process"
    )


def _calling_convention(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> tuple[bool, tuple[str, ...]]:
    """verl's naive and DAPO managers pass arguments by name, its PRIME manager by position."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        # A decorator that takes anything says nothing, so the function inside it decides.
        opaque = [part.kind.name for part in signature.parameters.values()] == ["VAR_POSITIONAL", "VAR_KEYWORD"]
        inner = inspect.signature(function) if opaque else signature
    except (TypeError, ValueError):  # written in C
        return True, _ARGUMENTS
    ways = [(by_name, names) for names in (_ARGUMENTS, _ARGUMENTS[:3]) for by_name in (True, False)]
    if _mismatch(inner, True, _ARGUMENTS, kwargs) and not _mismatch(inner, False, _ARGUMENTS, kwargs):
        return False, _ARGUMENTS
    for way in ways:
        if not _mismatch(signature, *way, kwargs):
            return way
    raise ConfigError(
        f"The reward function takes {signature}, but is called with ({', '.join([*_ARGUMENTS, *kwargs])}): "
        f"{_mismatch(signature, *ways[0], kwargs)}."
    )


def _mismatch(signature: inspect.Signature, by_name: bool, names: tuple[str, ...], kwargs: Mapping[str, Any]) -> str:
    """Why the function cannot be called in this way; empty if it can."""
    try:
        if by_name:
            bound = signature.bind(**{name: name for name in names} | dict(kwargs))
        else:
            bound = signature.bind(*names, **kwargs)
    except TypeError as error:
        return str(error)
    # By position, `f(solution_str, ground_truth, extra_info)` would grade the source's name, and give silent zeros.
    misplaced = [name for name in _ARGUMENTS if name not in kwargs and bound.arguments.get(name, name) != name]
    return f"{misplaced[0]} is in another place" if misplaced else ""
