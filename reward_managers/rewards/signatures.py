"""Calls a user's function in the shape that the option `signature` names."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import copy
from types import SimpleNamespace
from typing import Any

from reward_managers.errors import ConfigError, SampleFailure
from reward_managers.rewards.results import read_result
from reward_managers.types import Sample, Score, Signature, Status

_VERL = ("data_source", "solution_str", "ground_truth", "extra_info")
_VERL_BATCH = ("data_sources", "solution_strs", "ground_truths", "extra_infos")
_RESPONSE_NAMES = ("sample", "response", "completion", "solution", "prediction", "predict_str", "model_output", "text")
_TELLTALE_NAMES = {"verl_batch": _VERL_BATCH, "trl": ("completions",), "sample": ("sample",), "verl": ("solution_str",)}
_ADAPTER = "For another shape, write an adapter with signature=sample: see docs/guides/writing-a-reward.md."


class FunctionCall:
    """The part of a function that travels to a worker. It reads the result there, so only plain values come back."""

    def __init__(self, function: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
        if not callable(function):
            raise ConfigError(f"compute_score must be callable, not {function!r}.")
        self.function, self.kwargs = function, dict(kwargs)

    def __repr__(self) -> str:
        return getattr(self.function, "__qualname__", None) or type(self.function).__qualname__

    def _refuse(self, signature: Signature, called_with: Sequence[str], problem: str) -> ConfigError:
        takes = inspect.signature(self.function)
        likely = [name for name, names in _TELLTALE_NAMES.items() if takes.parameters.keys() & set(names)]
        advice = f"Set signature={likely[0]}." if likely and likely[0] != signature else _ADAPTER
        return ConfigError(
            f"The reward function takes {takes}, but with signature={signature} it is called with "
            f"({', '.join([*called_with, *self.kwargs])}): {problem}. {advice}"
        )


def when_done(result: Any, read: Callable[[Any], Any]) -> Any:
    """Return `read(result)`, or an awaitable of that if the result must be awaited first."""

    async def later() -> Any:
        return read(await result)

    return later() if hasattr(result, "__await__") else read(result)


class VerlCall(FunctionCall):
    """`function(data_source, solution_str, ground_truth, extra_info)`, by name or by position as it allows."""

    def __init__(self, function: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__(function, kwargs)
        self.by_name, self.names = self._convention()

    def __call__(self, data_source: str, response: str, ground_truth: Any, extra_info: Any) -> Score | Awaitable[Score]:
        values = (data_source, response, ground_truth, _own_copy(extra_info))
        if self.by_name:
            result = self.function(**dict(zip(self.names, values, strict=False)) | self.kwargs)
        else:
            result = self.function(*values[: len(self.names)], **self.kwargs)
        return when_done(result, read_result)  # type: ignore[no-any-return]

    def _convention(self) -> tuple[bool, tuple[str, ...]]:
        """verl's naive and DAPO managers pass arguments by name, its PRIME manager by position."""
        try:
            signature = inspect.signature(self.function, follow_wrapped=False)
            # A decorator that takes anything says nothing, so the function inside it decides.
            opaque = [part.kind.name for part in signature.parameters.values()] == ["VAR_POSITIONAL", "VAR_KEYWORD"]
            inner = inspect.signature(self.function) if opaque else signature
        except (TypeError, ValueError):  # written in C
            return True, _VERL
        required = {name for name, part in inner.parameters.items() if part.default is part.empty}
        if required & {*_VERL_BATCH, "completions", "reward_inputs"} or (
            "solution_strs" in inner.parameters and _VERL[1] not in inner.parameters
        ):
            raise self._refuse("verl", _VERL, "it expects lists")
        ways = [(by_name, names) for names in (_VERL, _VERL[:3]) for by_name in (True, False)]
        if _mismatch(inner, True, _VERL, self.kwargs) and not _mismatch(inner, False, _VERL, self.kwargs):
            return False, _VERL
        for way in ways:
            if not _mismatch(signature, *way, self.kwargs):
                return way
        raise self._refuse("verl", _VERL, _mismatch(signature, *ways[0], self.kwargs))


class SampleCall(FunctionCall):
    """`function(sample)`."""

    def __init__(self, function: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__(function, kwargs)
        if problem := _mismatch(inspect.signature(function), False, ("sample",), self.kwargs):
            raise self._refuse("sample", ["sample"], problem)

    def __call__(self, sample: Sample) -> Any:
        sample = copy(sample)
        sample.extra_info = _own_copy(sample.extra_info)
        return when_done(self.function(sample, **self.kwargs), read_result)


class ListCall(FunctionCall):
    """A function of lists, as verl's batch manager or TRL calls it. It returns one result for each sample."""

    def __init__(self, function: Callable[..., Any], kwargs: Mapping[str, Any], signature: Signature) -> None:
        super().__init__(function, kwargs)
        self.signature = signature
        takes = inspect.signature(function)
        open_ended = any(part.kind is part.VAR_KEYWORD for part in takes.parameters.values())
        self.accepted = None if open_ended else set(takes.parameters)
        if (
            signature == "trl"
            and "completions" not in takes.parameters
            and (not open_ended or len(takes.parameters) > 1)
        ):
            raise self._refuse(signature, ["prompts", "completions", "**columns"], "it has no `completions`")
        names = tuple(name for name in _VERL_BATCH if open_ended or name in takes.parameters)
        if signature == "verl_batch" and (problem := _mismatch(takes, True, names, self.kwargs)):
            raise self._refuse(signature, _VERL_BATCH, problem)

    def __call__(self, samples: Sequence[Sample], _verdicts: Any = None) -> Any:
        columns = _trl_columns(samples) if self.signature == "trl" else _verl_columns(samples)
        taken = {name: values for name, values in columns.items() if self.accepted is None or name in self.accepted}
        return when_done(self.function(**taken | self.kwargs), lambda results: read_results(results, len(samples)))


def read_results(results: Any, count: int) -> list[Score]:
    """Read a function's list of `count` results."""
    if (
        isinstance(results, str | bytes | Mapping)
        or not hasattr(results, "__len__")
        or getattr(results, "ndim", 1) == 0
    ):
        raise SampleFailure(Status.INVALID, f"returned a {type(results).__name__}, not a list")
    if len(results) != count:
        raise SampleFailure(Status.INVALID, "returned a list of the wrong length", f"{len(results)}, not {count}")
    return [read_result(result) for result in results]


def _own_copy(extra_info: Any) -> Any:
    # A group's rows share one dict, and functions write to it.
    return {} if extra_info is None else dict(extra_info) if isinstance(extra_info, dict) else extra_info


def _verl_columns(samples: Sequence[Sample]) -> dict[str, list[Any]]:
    rows = [(one.data_source, one.text, one.ground_truth, _own_copy(one.extra_info)) for one in samples]
    return {name: list(values) for name, values in zip(_VERL_BATCH, zip(*rows, strict=True), strict=True)}


def _trl_columns(samples: Sequence[Sample]) -> dict[str, Any]:
    infos = [sample.extra_info if isinstance(sample.extra_info, Mapping) else {} for sample in samples]
    return {
        "data_source": [sample.data_source for sample in samples],
        "ground_truth": [sample.ground_truth for sample in samples],
        "extra_info": [_own_copy(sample.extra_info) for sample in samples],
        **{str(key): [info.get(key) for info in infos] for keys in infos for key in keys},
        "trainer_state": SimpleNamespace(global_step=max(0, (samples[0].step or 1) - 1)),
        "prompts": [sample.prompt for sample in samples],
        "completions": [_completion(sample) for sample in samples],
    }


def _completion(sample: Sample) -> Any:
    """Return the response as TRL would, which answers a chat prompt with chat messages."""
    if sample.messages is not None:
        return sample.messages
    is_chat = sample.prompt is not None and not isinstance(sample.prompt, str)
    return (
        [{"role": "assistant", "content": sample.response}]
        if is_chat and isinstance(sample.response, str)
        else sample.response
    )


def _mismatch(signature: inspect.Signature, by_name: bool, names: tuple[str, ...], kwargs: Mapping[str, Any]) -> str:
    """Say why the function cannot be called in this way, or return "" if it can."""
    try:
        if by_name:
            bound = signature.bind(**{name: name for name in names} | dict(kwargs))
        else:
            bound = signature.bind(*names, **kwargs)
    except TypeError as error:
        return str(error)
    # By position, `f(solution_str, ground_truth, extra_info)` would grade the source's name, and give silent zeros.
    misplaced = [name for name in _VERL if name not in kwargs and bound.arguments.get(name, name) != name]
    misplaced += [name for name in _RESPONSE_NAMES if bound.arguments.get(name) == "data_source"]
    return f"{misplaced[0]} is in another place" if misplaced else ""
