"""Turns what a user wrote for one source into a verifier."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, model_validator

from reward_managers.config import Settings, plain, suggestion
from reward_managers.errors import ConfigError
from reward_managers.rewards.base import Verifier
from reward_managers.rewards.compose import Cascade, Part, Sum
from reward_managers.rewards.functions import FunctionOptions, FunctionVerifier
from reward_managers.rewards.loader import load_object
from reward_managers.rewards.registry import STRUCTURES, declaration_of, options_of, registered_types
from reward_managers.rewards.shape import Amount, FieldName, Shaped, ShapeOptions
from reward_managers.rewards.sources import Builtin, builtin_sources, builtin_type, similar_source
from reward_managers.types import Isolation, Signature

# A part's name becomes a key of the extra info and a column of scored files.
_TAKEN_NAMES = (
    *("score", "reward", "acc", "status", "has_reward", "answer", "pred", "cause"),
    *("cutoff", "cutoff_reward", "overlong", "overlong_reward"),
    *("data_source", "prompt", "response", "ground_truth", "extra_info", "uid"),
)


class _StageOptions(Settings):
    threshold: float = 1.0
    """The `acc`, or else the score, from which a gate or a cascade's part passes."""
    ground_truth: FieldName | None = None
    """The key or index of this part's ground truth."""


class _TermOptions(_StageOptions):
    """The keys of each part. A cascade's parts take only `threshold` and `ground_truth`."""

    weight: Amount | None = None
    """The part's weight, negative for a penalty. By default 1, or 0 for a gate."""
    gate: bool = False
    """Give the sum its lowest score unless this part passes."""
    optional: bool = False
    """Skip the part where its ground truth is absent or null. Otherwise such a row is an `error`."""

    @model_validator(mode="after")
    def _all_have_an_effect(self) -> "_TermOptions":
        if self.optional and self.ground_truth is None:
            raise ValueError("optional needs ground_truth, the entry that a sample may lack.")
        if "threshold" in self.model_fields_set and not self.gate:
            raise ValueError("in a sum, threshold needs gate=true.")
        return self


class _CascadeOptions(Settings):
    parts: dict[str, Any]
    """A mapping from names of your choice to verifiers."""


class _SumOptions(_CascadeOptions):
    """The keys of `type: sum`, which `parts` implies. `type: cascade` takes only `parts`."""

    acc: Annotated[list[str], Field(min_length=1)] | str | None = None
    """The part, or the list of parts, that gives the sum's `acc`. By default, those that check the answer."""


class _PathOptions(Settings):
    """The keys of `type: function`, which `path` implies."""

    path: str
    """A Python file, or `pkg://MODULE`. A relative path is looked for beside the YAML file, then in the current
    folder."""
    name: str = "compute_score"
    """A function, or a class whose instances can be called."""


class _VerifierFunctionOptions(FunctionOptions):
    """How that function runs."""

    signature: Signature | None = None
    """How it is called. By default, as the manager's option says."""
    lowest: Amount | None = None
    """Its score for a wrong answer. By default, its `min_score`, or 0."""


class Builder:
    """Builds the rewards of one scorer. `where` is always the config path of what is being built."""

    def __init__(self, isolation: Isolation = "auto", signature: Signature = "verl") -> None:
        self.isolation, self.signature = isolation, signature
        self.shared: dict[Any, Any] = {}
        """What several verifiers use together, such as a judge's quota, under a key of their choosing."""

    def build(self, spec: Any, where: str) -> Verifier:
        """Build a verifier from its name, its mapping of options, or the user's own callable."""
        given = _long_form(spec, where)
        kind = given.pop("type")
        target = None if kind in STRUCTURES and kind != "function" else self.find(kind, given, where)
        _refuse_misplaced(target, given, where)
        shape = _take(given, ShapeOptions)
        verifier = self.of_function(target, given, where) if target is not None else self._structure(kind, given, where)
        return Shaped(verifier, ShapeOptions.parse(shape, where)) if shape else verifier

    def find(self, kind: Any, given: dict[str, Any], where: str, is_group: bool = False) -> Any:
        """Return the function or class that a spec's `type` stands for, if any. A path is taken out of `given`."""
        if kind == "function":
            source = _PathOptions.parse(_take(given, _PathOptions), where)
            try:
                kind = load_object(source.path, source.name)
            except ConfigError as error:
                raise ConfigError(f"{where}: {error}") from error
            if not callable(kind):
                raise ConfigError(f"{where}: {source.name} in {source.path} is not callable.")
        return kind if callable(kind) else registered_types(is_group).get(str(kind))

    def of_function(self, target: Any, given: Mapping[str, Any], where: str) -> Verifier:
        """Build the verifier of a function or a class, whichever way it was named."""
        if isinstance(target, type) and issubclass(target, Verifier):
            return target.from_options(target.Options.parse(given, where), self)
        function, options = _VerifierFunctionOptions.bind(target, given, where)
        isolation = self.isolation_for(options.isolation, where)
        try:
            verifier = FunctionVerifier(function, options.kwargs, isolation, options.signature or self.signature)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from error
        verifier.min_score = verifier.min_score if options.lowest is None else options.lowest
        return verifier

    def default_of(
        self, data_source: str, overrides: Mapping[str, Any] | None = None, where: str = ""
    ) -> Verifier | None:
        """Build the verifier that a source has by default, with `overrides` on top of its options."""
        if (found := builtin_type(data_source)) is None:
            return None
        return self.of_function(found[0], {**found[1], **(overrides or {})}, where)

    def isolation_for(self, own: Isolation | None, where: str) -> Isolation:
        """Return where one part runs. Ray takes a sample with its whole reward, so a part cannot go there alone."""
        if own == "ray" and self.isolation != "ray":
            raise ConfigError(
                f"{where}.isolation: one verifier cannot run on Ray by itself. Set reward.reward_kwargs.isolation=ray."
            )
        return own or self.isolation

    def _structure(self, kind: str, given: dict[str, Any], where: str) -> Verifier:
        if kind == "builtin":
            return Builtin(given, where, self)
        if kind == "sum":
            return self._sum(_SumOptions.parse(given, where), where)
        if kind == "cascade":
            return self._cascade(_CascadeOptions.parse(given, where), where)
        if verifier := self.default_of(kind, given, where):
            return verifier
        names = sorted([*STRUCTURES, *registered_types()])
        raise ConfigError(
            f"{where}: unknown verifier {kind!r}.{similar_source(kind, [*names, *builtin_sources()])} "
            f"Give a built-in source's name, or one of: {', '.join(names)}."
        )

    def _sum(self, options: _SumOptions, where: str) -> Verifier:
        specs = _part_specs(options.parts, where)
        parts = []
        for name, spec in specs.items():
            term = _TermOptions.parse(_take(spec, _TermOptions), f"{where}.parts.{name}")
            weight = float(not term.gate) if term.weight is None else term.weight
            verifier = self.build(spec, f"{where}.parts.{name}")
            parts.append(Part(name, verifier, weight, term.gate, term.threshold, term.ground_truth, term.optional))
        graders = [options.acc] if isinstance(options.acc, str) else options.acc or _default_graders(parts)
        for name in graders:
            if name not in specs:
                raise ConfigError(f"{where}.acc: there is no part {name!r}.{suggestion(name, specs)}")
        return Sum(parts, graders)

    def _cascade(self, options: _CascadeOptions, where: str) -> Verifier:
        parts = []
        for name, spec in _part_specs(options.parts, where).items():
            stage = _StageOptions.parse(_take(spec, _StageOptions), f"{where}.parts.{name}")
            verifier = self.build(spec, f"{where}.parts.{name}")
            parts.append(Part(name, verifier, threshold=stage.threshold, ground_truth=stage.ground_truth))
        return Cascade(parts)


def _long_form(spec: Any, where: str) -> dict[str, Any]:
    spec = plain(spec)
    given = (
        {key: value for key, value in spec.items() if value is not None}
        if isinstance(spec, Mapping)
        else {"type": spec}
    )
    kind = given.setdefault("type", "sum" if "parts" in given else "function" if "path" in given else "builtin")
    if not isinstance(kind, str) and not callable(kind):
        raise ConfigError(f"{where}: a verifier is a name, a mapping or a callable, not a {type(kind).__name__}.")
    return given


def _take(given: dict[str, Any], options: type[Settings]) -> dict[str, Any]:
    return {name: given.pop(name) for name in options.model_fields if name in given}


def _refuse_misplaced(target: Any, given: Mapping[str, Any], where: str) -> None:
    """Refuse the options that every type shares where they do not belong or are misspelt."""
    own = options_of(target).model_fields if declaration_of(target) else {}
    shared = ["type", *_TermOptions.model_fields, *ShapeOptions.model_fields]
    for name in given.keys() - ShapeOptions.model_fields.keys() - own.keys():
        if name in _TermOptions.model_fields:
            owner = "a sum or a cascade" if name in _StageOptions.model_fields else "a sum"
            raise ConfigError(f"{where}: {name} is only for a part of {owner}.")
        if hint := suggestion(str(name), shared, cutoff=0.8):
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


def _default_graders(parts: list[Part]) -> list[str]:
    """Name the parts that check against a ground truth, or else the first that is more than format or a penalty."""
    rewarded = [part for part in parts if (part.weight > 0 or part.gate) and not part.verifier.checks_form_only]
    checking = [part.name for part in rewarded if part.ground_truth is not None or part.verifier.checks_answer]
    return checking or [([part for part in rewarded if part.weight > 0] or rewarded or parts)[0].name]
