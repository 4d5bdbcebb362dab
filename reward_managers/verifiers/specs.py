"""Turns what a user wrote for one source into a verifier."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import Field, model_validator

from reward_managers.config import Settings, plain, suggestion
from reward_managers.errors import ConfigError
from reward_managers.types import Isolation
from reward_managers.verifiers.base import Verifier
from reward_managers.verifiers.composite import Cascade, Cutoff, Part, Sum
from reward_managers.verifiers.format import FormatOptions, FormatVerifier
from reward_managers.verifiers.function import FunctionVerifier
from reward_managers.verifiers.judges.llm import JudgeOptions, LLMJudge
from reward_managers.verifiers.judges.reward_model import RewardModel, RewardModelOptions
from reward_managers.verifiers.judges.service import Service, ServiceOptions
from reward_managers.verifiers.loading import load_object
from reward_managers.verifiers.qa import QAOptions, QAVerifier
from reward_managers.verifiers.sources import BUILTIN_SOURCES, Builtin, builtin_for, similar_source
from reward_managers.verifiers.verl_default import VerlVerifier, load_default

# A part's name becomes a key of the extra info and a column of scored files.
_TAKEN_NAMES = (
    *("score", "reward", "acc", "status", "has_reward", "answer", "pred", "cause"),
    *("cutoff", "cutoff_reward", "overlong", "overlong_reward"),
    *("data_source", "prompt", "response", "ground_truth", "extra_info", "uid"),
)
# Rewards are float32, and these are multiplied and added.
_LARGEST = 1e6
_Amount = Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]


class _CutoffOptions(Settings):
    cutoff_score: _Amount | None = None
    cutoff_penalty: Annotated[float, Field(ge=0, le=_LARGEST)] | None = None

    @model_validator(mode="after")
    def _only_one(self) -> "_CutoffOptions":
        if self.cutoff_score is not None and self.cutoff_penalty is not None:
            raise ValueError("set cutoff_score or cutoff_penalty, not both.")
        return self


class _StageOptions(Settings):
    threshold: float = 1.0
    ground_truth: Annotated[int, Field(ge=0)] | str | None = None


class _TermOptions(_StageOptions):
    weight: _Amount | None = None
    gate: bool = False
    optional: bool = False

    @model_validator(mode="after")
    def _all_have_an_effect(self) -> "_TermOptions":
        if self.optional and self.ground_truth is None:
            raise ValueError("optional needs ground_truth, the entry that a sample may lack.")
        if "threshold" in self.model_fields_set and not self.gate:
            raise ValueError("in a sum, threshold needs gate=true.")
        return self


class _CascadeOptions(Settings):
    parts: dict[str, Any]


class _SumOptions(_CascadeOptions):
    acc: Annotated[list[str], Field(min_length=1)] | str | None = None


class _VerlOptions(Settings):
    isolation: Isolation | None = None


class _CallableOptions(_VerlOptions):
    kwargs: dict[str, Any] = Field(default_factory=dict)
    lowest: _Amount | None = None


class _FunctionOptions(_CallableOptions):
    path: str
    name: str = "compute_score"


class Builder:
    """Builds the verifiers of one scorer. `where` is always the config path of what is being built."""

    def __init__(self, isolation: Isolation) -> None:
        self._isolation = isolation
        self._services: dict[tuple[Any, ...], Service] = {}
        self._types: dict[str, Callable[[dict[str, Any], str], Verifier]] = {
            "builtin": _builtin,
            "verl": self._verl,
            "math": _math,
            "code": _code,
            "qa": lambda given, where: QAVerifier(QAOptions.parse(given, where)),
            "format": lambda given, where: FormatVerifier(FormatOptions.parse(given, where)),
            "judge": self._judge,
            "reward_model": self._reward_model,
            "function": self._function,
            "sum": self._sum,
            "cascade": self._cascade,
        }

    def build(self, spec: Any, where: str) -> Verifier:
        given = _long_form(spec, where)
        kind = given.pop("type")
        _refuse_misplaced(given, where)
        cutoff = _CutoffOptions.parse(_take(given, _CutoffOptions), where)
        if not isinstance(kind, str):
            verifier = self._users(kind, _CallableOptions.parse(given, where), where)
        elif kind in self._types:
            verifier = self._types[kind](given, where)
        else:
            verifier = self._like_source(kind, given, where)
        if not cutoff.model_fields_set:
            return verifier
        return Cutoff(verifier, cutoff.cutoff_score, cutoff.cutoff_penalty or 0.0)

    def _like_source(self, source: str, given: dict[str, Any], where: str) -> Verifier:
        try:
            verifier = builtin_for(source, given)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        if verifier is None:
            raise ConfigError(
                f"{where}: unknown verifier {source!r}.{similar_source(source, [*self._types, *BUILTIN_SOURCES])} "
                f"Give a built-in source's name, or one of: {', '.join(self._types)}."
            )
        return verifier

    def _verl(self, given: dict[str, Any], where: str) -> Verifier:
        isolation = _VerlOptions.parse(given, where).isolation or self._isolation
        return VerlVerifier(load_default(), isolation=isolation)

    def _judge(self, given: dict[str, Any], where: str) -> Verifier:
        options = JudgeOptions.parse(given, where)
        return LLMJudge(options, self._service(options))

    def _reward_model(self, given: dict[str, Any], where: str) -> Verifier:
        options = RewardModelOptions.parse(given, where)
        return RewardModel(options, self._service(options))

    def _service(self, options: ServiceOptions) -> Service:
        """One per server and settings, so that a judge that several sources name has one quota."""
        settings = tuple(getattr(options, name) for name in ServiceOptions.model_fields)
        return self._services.setdefault(settings, Service(options))

    def _function(self, given: dict[str, Any], where: str) -> Verifier:
        options = _FunctionOptions.parse(given, where)
        try:
            loaded = load_object(options.path, options.name)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from error
        return self._users(loaded, options, where)

    def _users(self, target: Any, options: _CallableOptions, where: str) -> Verifier:
        kwargs = options.kwargs
        if isinstance(target, type):
            try:
                target, kwargs = target(**kwargs), {}
            except Exception as error:
                raise ConfigError(f"{where}: {target.__name__}() raised {type(error).__name__}: {error}") from error
        if isinstance(target, Verifier):
            if kwargs or options.isolation or options.lowest is not None:
                raise ConfigError(
                    f"{where}: a Verifier sets its own lowest and isolation, and only a class takes kwargs."
                )
            return target
        try:
            verifier = FunctionVerifier(target, kwargs, options.isolation or self._isolation)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        verifier.lowest = options.lowest or 0.0
        return verifier

    def _sum(self, given: dict[str, Any], where: str) -> Verifier:
        options = _SumOptions.parse(given, where)
        specs = _part_specs(options.parts, where)
        parts = []
        for name, spec in specs.items():
            term = _TermOptions.parse(_take(spec, _TermOptions), f"{where}.parts.{name}")
            weight = float(not term.gate) if term.weight is None else term.weight
            verifier = self.build(spec, f"{where}.parts.{name}")
            parts.append(Part(name, verifier, weight, term.gate, term.threshold, term.ground_truth, term.optional))
        graders = [options.acc] if isinstance(options.acc, str) else options.acc or _default_graders(parts, specs)
        for name in graders:
            if name not in specs:
                raise ConfigError(f"{where}.acc: there is no part {name!r}.{suggestion(name, specs)}")
        return Sum(parts, graders)

    def _cascade(self, given: dict[str, Any], where: str) -> Verifier:
        parts = []
        for name, spec in _part_specs(_CascadeOptions.parse(given, where).parts, where).items():
            stage = _StageOptions.parse(_take(spec, _StageOptions), f"{where}.parts.{name}")
            verifier = self.build(spec, f"{where}.parts.{name}")
            parts.append(Part(name, verifier, threshold=stage.threshold, ground_truth=stage.ground_truth))
        return Cascade(parts)


def _math(given: dict[str, Any], where: str) -> Verifier:
    from reward_managers.verifiers.math import MathOptions, MathVerifier

    return MathVerifier(MathOptions.parse(given, where))


def _code(given: dict[str, Any], where: str) -> Verifier:
    from reward_managers.verifiers.code import CodeOptions, CodeVerifier

    return CodeVerifier(CodeOptions.parse(given, where))


def _builtin(given: dict[str, Any], where: str) -> Verifier:
    if given:  # Under a pattern the source is not known yet, but a name that no family has is wrong for any.
        from reward_managers.verifiers.code import CodeOptions
        from reward_managers.verifiers.math import MathOptions

        known = [*MathOptions.model_fields, *CodeOptions.model_fields, *QAOptions.model_fields]
        for name in given.keys() - set(known):
            hint = suggestion(str(name), [*known, "parts", "path"]) or " Is its type missing?"
            raise ConfigError(f"{where}: unknown option {name!r} for a built-in verifier.{hint}")
    return Builtin(given, where)


def _long_form(spec: Any, where: str) -> dict[str, Any]:
    spec = plain(spec)
    given = (
        {key: value for key, value in spec.items() if value is not None}
        if isinstance(spec, Mapping)
        else {"type": spec}
    )
    kind = given.setdefault("type", "sum" if "parts" in given else "function" if "path" in given else "builtin")
    if not isinstance(kind, str | Verifier) and not callable(kind):
        raise ConfigError(
            f"{where}: a verifier is a name, a mapping, a callable or a Verifier, not a {type(kind).__name__}."
        )
    return given


def _take(given: dict[str, Any], options: type[Settings]) -> dict[str, Any]:
    return {name: given.pop(name) for name in options.model_fields if name in given}


def _refuse_misplaced(given: Mapping[str, Any], where: str) -> None:
    """The options that every type shares, where they do not belong or are misspelt. A type knows only its own."""
    for name in given:
        if name in _TermOptions.model_fields:
            owner = "a sum or a cascade" if name in _StageOptions.model_fields else "a sum"
            raise ConfigError(f"{where}: {name} is only for a part of {owner}.")
        shared = ["type", *_TermOptions.model_fields, *_CutoffOptions.model_fields]
        if name not in shared and (hint := suggestion(str(name), shared, cutoff=0.8)):
            raise ConfigError(f"{where}: unknown option {name!r}.{hint}")


def _part_specs(parts: Mapping[str, Any], where: str) -> dict[str, dict[str, Any]]:
    specs = {name: _long_form(spec, f"{where}.parts.{name}") for name, spec in parts.items() if spec is not None}
    if not specs:
        raise ConfigError(f"{where}.parts: give at least one part.")
    for name in specs:
        if name in _TAKEN_NAMES or not name or "/" in name:
            raise ConfigError(
                f"{where}.parts: rename {name!r}, which has a slash or is a column of the results already."
            )
    return specs


def _default_graders(parts: list[Part], specs: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The parts that check against a ground truth; failing those, the first that is more than format or a penalty."""
    rewarded = [part for part in parts if (part.weight > 0 or part.gate) and specs[part.name]["type"] != "format"]
    checking = [part.name for part in rewarded if part.ground_truth is not None or _has_rule(specs[part.name])]
    return checking or [([part for part in rewarded if part.weight > 0] or rewarded or parts)[0].name]


def _has_rule(spec: Mapping[str, Any]) -> bool:
    if "parts" in spec:
        return any(_has_rule(part) for part in _part_specs(plain(spec["parts"]), "").values())
    return isinstance(spec["type"], str) and spec["type"] not in ("format", "judge", "reward_model", "function")
