"""The options of a manager or a scorer."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from reward_managers.config.process_reward import ProcessRewardOptions
from reward_managers.config.settings import Settings
from reward_managers.types import Isolation, Signature

_FLOAT32_MAX = 3.4e38
_MAX_LEDGER_TEXT_CHARS = 500_000
_Marker = Annotated[str, Field(min_length=1)]


class OverlongBuffer(Settings):
    """DAPO's overlong penalty, which grows over the last tokens before `max_resp_len`."""

    enable: bool = False
    """Apply the penalty. Only the `dapo` manager and a `Scorer` can."""
    len: int | None = None
    """The number of tokens over which the penalty grows. Required with `enable`."""
    penalty_factor: float = 1.0
    """The penalty at `max_resp_len`."""
    log: bool = False
    """Add `overlong_reward` and `overlong` to the extra info."""


class Options(Settings):
    """The options of a manager or a scorer."""

    num_examine: Annotated[int, Field(ge=0)] = 0
    """How many samples of each source to print, in each batch call or once in each reward worker."""
    reward_fn_key: str = "data_source"
    """The column that names a row's source."""
    max_resp_len: Annotated[int, Field(gt=0)] | None = None
    """The length limit in tokens, which the overlong penalty needs."""
    overlong_buffer_cfg: OverlongBuffer = OverlongBuffer()
    """DAPO's overlong penalty."""
    verifiers: Any = None
    """A verifier, or a mapping from sources to verifiers. By default each source has its built-in one."""
    compute_score_timeout: Annotated[float, Field(gt=0)] = 300.0
    """Seconds for one sample, from when it starts to run. Built-in verifiers also have shorter limits of their own."""
    isolation: Isolation = "auto"
    """`auto`, `process`, `thread` or `ray`. See docs/guides/writing-a-reward.md#where-a-function-runs."""
    concurrency: Annotated[int, Field(gt=0)] | None = None
    """How many functions and programs one manager runs at once. By default it follows the machine's cores."""
    failure_score: Annotated[float, Field(gt=-_FLOAT32_MAX, lt=_FLOAT32_MAX)] | None = None
    """The most that a failed sample scores. By default, the source's lowest score, or 0 for your function."""
    max_failure_rate: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of failures that stops the run. 1 never stops it."""
    skip_special_tokens: bool = True
    """Drop special tokens when decoding."""
    extra_keys: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """Keys that only some results have, each with its value for the other rows: `{pred: "", steps: 0}`."""
    ledger: str | None = None
    """A SQLite path or a daemon's URL. `null` or `false` records nothing, and turns the alarms off. By default a verl
    run has a file beside its checkpoints."""
    run: str | None = None
    """The run's name in the ledger. By default, verl's experiment name, or `default`."""
    ledger_text_chars: Annotated[int, Field(ge=0, le=_MAX_LEDGER_TEXT_CHARS)] | None = None
    """Keep this many characters of every prompt and response, from 0 to 500,000. By default the ledger keeps the text
    of a few groups of each step."""
    signature: Signature = "verl"
    """How your function is called: `verl`, `sample`, `verl_batch` or `trl`."""
    reasoning_markers: tuple[_Marker, _Marker] | None = None
    """`[opening, closing]` of the model's reasoning, if they are neither well known nor in its chat template."""
    tool_output_markers: tuple[tuple[_Marker, _Marker], ...] = ()
    """Further tags around a tool's output: one `[opening, closing]`, or several."""
    exclude_failed: bool | Literal["auto"] = "auto"
    """Which failures stay out of training: `auto` for outside failures, `true` for all, `false` for none. See
    docs/concepts.md#exclusion."""
    exclude_truncated: bool = False
    """Keep rollouts that were cut off out of training, as DAPO's overlong filtering does."""
    group_reward: Any = None
    """A reward that compares the rollouts of one prompt, or a list of them, applied in order."""
    process_reward: ProcessRewardOptions = ProcessRewardOptions()
    """PRIME's process rewards."""

    @field_validator("reasoning_markers")
    @classmethod
    def _differ(cls, markers: tuple[str, str]) -> tuple[str, str]:
        if markers[0] == markers[1]:
            raise ValueError("the opening and the closing marker must differ.")
        return markers

    @field_validator("tool_output_markers", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, list | tuple) and given and isinstance(given[0], str) else given or ()

    @field_validator("overlong_buffer_cfg", mode="before")
    @classmethod
    def _read_attributes(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return {name: value for name, value in given.items() if name != "_target_"}
        if hasattr(given, "enable"):
            return {name: getattr(given, name, None) for name in OverlongBuffer.model_fields}
        return given

    @field_validator("ledger", mode="before")
    @classmethod
    def _place_or_off(cls, given: Any) -> Any:
        if given is True:
            raise ValueError("takes a file's path, a daemon's URL, or false.")
        return "" if str(given).lower() in ("false", "null", "none", "off") else cls._as_text(given)

    @field_validator("run", mode="before")
    @classmethod
    def _as_text(cls, given: Any) -> Any:
        # YAML reads an experiment called 2024 as a number.
        return str(given) if isinstance(given, os.PathLike | int | float) else given
