"""A function as a verifier, whether it came by name, by path, as a callable or as `compute_score`."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import Field
from typing_extensions import Self

from reward_managers.config import Settings
from reward_managers.errors import ConfigError
from reward_managers.rewards.base import Examples, Grade, Place, Runtime, Verifier
from reward_managers.rewards.registry import declaration_of, is_built_in, options_of
from reward_managers.rewards.signatures import ListCall, SampleCall, VerlCall
from reward_managers.types import Isolation, Sample, Score, Signature


class FunctionOptions(Settings):
    """What a spec may say beside a function."""

    isolation: Isolation | None = None
    """`auto`, `process` or `thread`, by default the manager's. A function that keeps state needs `thread`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keywords for each call of a function, or for the constructor of a class."""

    @classmethod
    def bind(cls, target: Any, given: Mapping[str, Any], where: str) -> tuple[Callable[..., Any], Self]:
        """Return the function to call, and its options. A decorated function's own are validated, and are `kwargs`."""
        function, bound = unwrapped(target)
        own = options_of(function) if declaration_of(function) else None
        direct = {
            name: value
            for name, value in given.items()
            if own and (name in own.model_fields or name not in cls.model_fields)
        }
        options = cls.parse({name: value for name, value in given.items() if name not in direct}, where)
        kwargs = {**options.kwargs, **bound}
        if own:
            kwargs = dict(own.parse(kwargs | direct, where))
        elif isinstance(function, type):
            try:
                function, kwargs = function(**kwargs), {}
            except Exception as error:
                raise ConfigError(f"{where}: {target.__name__}() raised {type(error).__name__}: {error}") from error
        return function, options.model_copy(update={"kwargs": kwargs})


class FunctionVerifier(Verifier):
    """Calls a function in the shape that `signature` names, where `isolation` says.

    What `@verifier` put on the function applies. A built-in function takes bounded time, and is called directly.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        kwargs: Mapping[str, Any],
        isolation: Isolation = "auto",
        signature: Signature = "verl",
    ) -> None:
        self.declaration = declared = declaration_of(function)
        self.signature = "sample" if declared else signature
        self.call: VerlCall | SampleCall | ListCall
        if self.signature == "verl":
            self.call = VerlCall(function, kwargs)
        elif self.signature == "sample":
            self.call = SampleCall(function, kwargs)
        else:
            self.call = ListCall(function, kwargs, signature)
        self.place, self.is_built_in = place_of(function, isolation), bool(declared) and is_built_in(function)
        self.needs_prompt = self.signature in ("sample", "trl") and not self.is_built_in
        self.reads_answer = bool(declared and declared.extract_answer)
        if declared:
            self.min_score, self.checks_form_only = declared.min_score, declared.form_only
            self.checks_answer = bool(declared.check_ground_truth)

    def grade(self, sample: Sample) -> Grade:
        if self.is_built_in:
            return self.call.function(sample, **self.call.kwargs)  # type: ignore[no-any-return]
        return partial(self._ask, sample)

    def check_ground_truth(self, sample: Sample) -> str | None:
        check = self.declaration and self.declaration.check_ground_truth
        return check(sample) if check else None

    def examples(self, sample: Sample) -> Examples | None:
        write = self.declaration and self.declaration.examples
        match write(sample) if write else None:
            case None:
                return None
            case [[*right], [*wrong]]:
                return Examples(right, wrong)
            case other:
                raise TypeError(f"`examples` must return a list of right replies and one of wrong ones, not {other!r}")

    def extract_answer(self, sample: Sample) -> str | None:
        extract = self.declaration and self.declaration.extract_answer
        return extract(sample) if extract else None

    async def _ask(self, sample: Sample, runtime: Runtime) -> Score:
        if self.signature == "verl":
            source = getattr(sample.data_source, "original", sample.data_source)
            arguments = (source, sample.text, sample.ground_truth, sample.extra_info)
            score: Score = await runtime.call(self.call, *arguments, place=self.place)
        elif self.signature == "sample":
            score = await runtime.call(self.call, sample, place=self.place)
        else:
            (score,) = await runtime.call(self.call, [sample], place=self.place)
        return score


class SourceName(str):
    """The text of a source that is not text, such as a task's number. A user's function is given the original."""

    original: Any


def source_name(source: Any) -> str:
    """Return a data source as text."""
    if isinstance(source, str):
        return str(source)
    name = SourceName(source)
    name.original = source
    return name


def unwrapped(function: Any) -> tuple[Any, dict[str, Any]]:
    """Return the function and arguments inside verl's wrapper, or inside a partial of a decorated function.

    The first would make a worker import torch and Ray, and the second would hide the declaration.
    """
    if isinstance(function, partial):
        wrapper = f"{getattr(function.func, '__module__', '')}.{getattr(function.func, '__name__', '')}"
        if wrapper.removesuffix("_async") == "verl.trainer.ppo.reward._call_with_kwargs" and len(function.args) == 2:
            inner, bound = unwrapped(function.args[0])
            return inner, {**bound, **function.keywords, **function.args[1]}
        if declaration_of(function.func) and not function.args:
            return function.func, dict(function.keywords)
    return function, {}


def is_verl_default(function: Any) -> bool:
    """Tell whether this is the function that verl passes when the user gave none, with or without SandboxFusion."""
    function = function.func if isinstance(function, partial) else function
    name = (getattr(function, "__module__", None), getattr(function, "__name__", None))
    return name == ("verl.utils.reward_score", "default_compute_score")


def calls_sandbox_fusion(function: Any) -> bool:
    """Tell whether this is verl's default function with a SandboxFusion server."""
    return isinstance(function, partial) and bool(function.keywords.get("sandbox_fusion_url"))


def place_of(function: Callable[..., Any], isolation: Isolation) -> Place:
    """Decide where a function runs on its machine."""
    if isolation == "process" or isolation == "thread":
        return isolation
    if calls_sandbox_fusion(function):
        return "thread"
    inner = function
    while isinstance(inner, partial):
        inner = inner.func
    is_async = inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)
    return "loop" if is_async else "process"
