"""Typed options, validated once."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from reward_managers.errors import ConfigError
from reward_managers.types import Isolation

_FLOAT32_MAX = 3.4e38
SettingsT = TypeVar("SettingsT", bound="Settings")


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """` Did you mean 'x'?`, or nothing where no known name is close."""
    close = get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""


def plain(value: Any) -> Any:
    """An OmegaConf node as dicts and lists, with its interpolations resolved."""
    if not OmegaConf.is_config(value):
        return value
    try:
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise ConfigError(str(error)) from error


class Settings(BaseModel):
    """A frozen group of options. Null means the default, and an unknown name gets a suggestion."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True)

    @model_validator(mode="before")
    @classmethod
    def _known_and_set(cls, given: Any) -> Any:
        given = plain(given)
        if not isinstance(given, Mapping):
            return given
        for name in given:
            if name not in cls.model_fields:
                hint = suggestion(str(name), cls.model_fields) or f" The options are: {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown option {name!r}.{hint}")
        return {name: plain(value) for name, value in given.items() if value is not None}

    @classmethod
    def parse(cls: type[SettingsT], given: Any, where: str = "") -> SettingsT:
        """Validate `given`, which the user wrote at the config path `where`."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise ConfigError("\n".join(_describe(problem, where) for problem in error.errors())) from None


def _describe(problem: Mapping[str, Any], where: str) -> str:
    path = ".".join(str(part) for part in (where, *problem["loc"]) if part != "")
    if problem["type"] == "value_error":
        text = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        text = "is required"
    else:
        text = f"{problem['msg']}, not {problem['input']!r}"
    return f"{path}: {text}" if path else text


class OverlongBuffer(Settings):
    """verl's `overlong_buffer_cfg`."""

    enable: bool = False
    len: int | None = None
    penalty_factor: float = 1.0
    log: bool = False


class Options(Settings):
    """Everything under `reward.reward_kwargs`; docs/options.md describes each."""

    num_examine: Annotated[int, Field(ge=0)] = 0
    reward_fn_key: str = "data_source"
    max_resp_len: Annotated[int, Field(gt=0)] | None = None
    overlong_buffer_cfg: OverlongBuffer = OverlongBuffer()
    verifiers: Any = None
    compute_score_timeout: Annotated[float, Field(gt=0)] = 300.0
    isolation: Isolation = "auto"
    concurrency: Annotated[int, Field(gt=0)] | None = None
    failure_score: Annotated[float, Field(gt=-_FLOAT32_MAX, lt=_FLOAT32_MAX)] | None = None
    max_failure_rate: Annotated[float, Field(ge=0, le=1)] = 0.5
    skip_special_tokens: bool = True
    extra_keys: dict[str, bool | int | float | str] = Field(default_factory=dict)
    ledger: str | None = None
    run: str | None = None
    ledger_text_chars: Annotated[int, Field(ge=0)] = 0

    @field_validator("overlong_buffer_cfg", mode="before")
    @classmethod
    def _read_attributes(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return {name: value for name, value in given.items() if name != "_target_"}
        if hasattr(given, "enable"):
            return {name: getattr(given, name, None) for name in OverlongBuffer.model_fields}
        return given

    @field_validator("ledger", "run", mode="before")
    @classmethod
    def _as_text(cls, given: Any) -> Any:
        # YAML reads an experiment called 2024 as a number.
        return str(given) if isinstance(given, os.PathLike | int | float) else given
