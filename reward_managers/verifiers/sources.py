"""The sources that have a built-in verifier."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Any

from reward_managers.config import suggestion
from reward_managers.errors import ConfigError
from reward_managers.types import Sample, Score
from reward_managers.verifiers.base import Runtime, Verifier

_NUMINA = ("aops_forum", "synthetic_math", "amc_aime", "synthetic_amc", "cn_k12", "olympiads")
_SEARCH_R1 = ("nq", "triviaqa", "popqa", "hotpotqa", "2wikimultihopqa", "musique", "bamboogle")

SIGNED_SOURCES = ("math_dapo", "math", "math_dapo_reasoning", "aime*")
VERL_SOURCES = (
    "openai/gsm8k",
    "lighteval/MATH",
    "DigitalLearningGmbH/MATH-lighteval",
    "HuggingFaceH4/MATH-500",
    "hiyouga/geometry3k",
    *SIGNED_SOURCES,
    *(f"numina_{name}" for name in _NUMINA),
    "apps",
    "taco",
    "codecontests",
    "codeforces",
    *(f"searchR1_{name}" for name in _SEARCH_R1),
)
BUILTIN_SOURCES = (*VERL_SOURCES, "humaneval", "mbpp")


def builtin_for(data_source: str, overrides: Mapping[str, Any] | None = None) -> Verifier | None:
    """The built-in verifier of this source, with verl's range and keys and with `overrides` as its options."""
    for family in ("qa", "math", "code"):
        module = import_module(f"reward_managers.verifiers.{family}")
        verifier: Verifier | None = module.for_source(data_source, overrides or {})
        if verifier is not None:
            return verifier
    return None


def matches(data_source: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(data_source, pattern) for pattern in patterns)


def similar_source(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Like `suggestion`, but case and a publisher's prefix do not count: `GSM8K` finds `openai/gsm8k`."""
    known = [source for source in known if source != "*"]
    stem = name.rpartition("/")[2].lower()
    for source in known:
        if stem == source.rpartition("/")[2].removeprefix("searchR1_").lower():
            return f" Did you mean {source!r}?"
    return suggestion(name, known, cutoff)


def unknown_source(data_source: str, known: Iterable[str], lacks: str = "verifier") -> ConfigError:
    hint = similar_source(data_source, known)
    return ConfigError(
        f"data_source {data_source!r} has no {lacks}.{hint} "
        f"{'Or map' if hint else 'Map'} it under reward.reward_kwargs.verifiers."
    )


class BySource(Verifier):
    """A verifier that stands for another one, which depends on the source."""

    def __init__(self) -> None:
        self._chosen: dict[str, Verifier] = {}

    def choose(self, data_source: str) -> Verifier:
        raise NotImplementedError

    def for_source(self, data_source: str) -> Verifier:
        chosen = self._chosen.get(data_source)
        return self._chosen.setdefault(data_source, self.choose(data_source)) if chosen is None else chosen

    def at_once(self, sample: Sample) -> Score | None:
        return self.for_source(sample.data_source).at_once(sample)

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        return await self.for_source(sample.data_source).verify(sample, runtime)

    async def aclose(self) -> None:
        for verifier in list(self._chosen.values()):
            await verifier.aclose()


class Builtin(BySource):
    """The type `builtin`: whichever verifier the sample's source has by default."""

    def __init__(self, overrides: Mapping[str, Any], where: str) -> None:
        super().__init__()
        self.overrides = dict(overrides)
        self.where = where

    def choose(self, data_source: str) -> Verifier:
        try:
            verifier = builtin_for(data_source, self.overrides)
        except ConfigError as error:
            raise ConfigError(f"data_source {data_source!r} cannot use {self.where}: {error}") from None
        if verifier is None:
            raise ConfigError(
                f"data_source {data_source!r} has no built-in verifier."
                f"{similar_source(data_source, BUILTIN_SOURCES)} Give {self.where} another type."
            )
        return verifier
