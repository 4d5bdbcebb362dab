"""Builds the option `group_reward`: rewards that depend on all the rollouts of one prompt."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from reward_managers.config import Settings, plain, suggestion
from reward_managers.errors import ConfigError
from reward_managers.rewards.base import Group, GroupReward, Place, Runtime
from reward_managers.rewards.functions import FunctionOptions, place_of
from reward_managers.rewards.registry import declaration_of, registered_types
from reward_managers.rewards.signatures import FunctionCall, ListCall, read_results, when_done
from reward_managers.rewards.spec import Builder
from reward_managers.types import Sample, Score, Verdict

_OPTION = "reward.reward_kwargs.group_reward"


class _Scope(Settings):
    """The key that any group reward takes, beside its `type` and its own options."""

    sources: Annotated[list[str], Field(min_length=1)] = Field(default_factory=lambda: ["*"])
    """The sources, or patterns, to which it applies."""

    @field_validator("sources", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given


class _GroupFunctionOptions(FunctionOptions):
    """A group reward of your own also takes a function's `path`, `name`, `isolation` and `kwargs`."""

    signature: Literal["sample", "verl_batch", "trl"] = "sample"
    """`sample` calls it with `samples, verdicts`. `verl_batch` and `trl` give the group to a function of lists."""


class _GroupCall(FunctionCall):
    def __init__(self, function: Callable[..., Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__(function, kwargs)
        takes = inspect.signature(function)
        try:
            bound = takes.bind("samples", "verdicts", **kwargs)
            if bound.arguments.keys() & {"completions", "solution_strs"}:
                raise TypeError("it expects columns")
        except TypeError as error:
            raise ConfigError(
                f"The function takes {takes}, but is called with (samples, verdicts): {error}. "
                "For a function of lists, set signature=verl_batch or signature=trl beside its path."
            ) from None

    def __call__(self, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> Any:
        return when_done(self.function(samples, verdicts, **self.kwargs), lambda got: read_results(got, len(samples)))


class _GroupFunction(GroupReward):
    """Asks the user's function."""

    needs_prompt = True

    def __init__(self, call: _GroupCall | ListCall, place: Place) -> None:
        self.call, self.place = call, place

    async def rewards(self, group: Group, runtime: Runtime) -> Sequence[Score]:
        # Copies, since a function in this process could write to them.
        verdicts = [replace(verdict, extras=dict(verdict.extras)) for verdict in group.verdicts]
        scores: list[Score] = await runtime.call(self.call, list(map(copy, group.samples)), verdicts, place=self.place)
        return scores


def build_group_rewards(spec: Any, builder: Builder) -> list[GroupReward]:
    """Build the option `group_reward`: nothing, one, or a list that applies in order."""
    spec = plain(spec)
    if isinstance(spec, list | tuple):
        return [_build(plain(one), f"{_OPTION}.{at}", builder) for at, one in enumerate(spec)]
    return [] if spec is None else [_build(spec, _OPTION, builder)]


def _build(spec: Any, where: str, builder: Builder) -> GroupReward:
    given = dict(spec) if isinstance(spec, Mapping) else {"type": spec}
    kind = given.pop("type", None) or ("function" if "path" in given else None)
    scope = _Scope.parse({"sources": given.pop("sources", None)}, where)
    target = builder.find(kind, given, where, is_group=True)
    if target is None:
        names = registered_types(is_group=True)
        raise ConfigError(
            f"{where}: unknown group reward {kind or spec!r}.{suggestion(str(kind), names)} "
            f"Give one of {', '.join(names)} as its type, or a function's path and name."
        )
    reward: GroupReward
    if isinstance(target, type) and issubclass(target, GroupReward):
        reward = target.from_options(target.Options.parse(given, where), builder)
    else:
        function, options = _GroupFunctionOptions.bind(target, given, where)
        if options.isolation == "ray":
            raise ConfigError(f"{where}.isolation: a group reward cannot run on Ray. Use process or thread.")
        takes_samples = options.signature == "sample" or declaration_of(function)
        try:
            call = (
                _GroupCall(function, options.kwargs)
                if takes_samples
                else ListCall(function, options.kwargs, options.signature)
            )
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from error
        reward = _GroupFunction(call, place_of(function, options.isolation or builder.isolation))
    reward.sources = scope.sources
    return reward
