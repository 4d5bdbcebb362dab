"""The options under `process_reward`."""

from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from reward_managers.config.settings import Settings
from reward_managers.errors import ConfigError

_Positive = Annotated[float, Field(gt=0)]
_NonNegative = Annotated[float, Field(ge=0)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Decay = Annotated[float, Field(ge=0, lt=1)]


class OptimizerOptions(Settings):
    """The reward model's AdamW. The names are those of verl's `optim` sections."""

    lr: _Positive = 1e-6
    """AdamW's learning rate for the reward model. It is constant."""
    betas: tuple[_Decay, _Decay] = (0.9, 0.999)
    """AdamW's betas."""
    weight_decay: _NonNegative = 0.0
    """AdamW's weight decay."""
    clip_grad: _Positive = 10.0
    """The largest gradient norm."""


class ProcessRewardOptions(Settings):
    """PRIME's implicit process rewards, under `reward_manager=prime`. The defaults are the published ones."""

    enable: bool = False
    """Turn process rewards on."""
    path: str | None = None
    """The reward model's first weights, by default the policy's. It must have the policy's vocabulary."""
    reference_path: str | None = None
    """The frozen reference, by default `path`. For a trained reward model, name the model that it started from."""
    beta: _Positive = 0.05
    """The factor on the log-ratio of the reward model and the reference."""
    optim: OptimizerOptions = OptimizerOptions()
    """The reward model's optimiser."""
    update: Literal["before", "after"] = "before"
    """Whether the reward model trains on a batch `before` or `after` it scores it. `after` saves a forward pass."""
    process_coef: _NonNegative = 5.0
    """The weight of the process term."""
    outcome_coef: _NonNegative = 5.0
    """The weight of the outcome term."""
    outcome: Literal["acc", "reward"] = "acc"
    """What the outcome term reads: `acc`, or the whole `reward` with its format, length, group and KL terms. The reward
    model learns from `acc` either way."""
    normalize: bool = True
    """Normalise the token rewards."""
    normalize_floor: _Positive = 1.0
    """The sum of log-ratios, in nats, below which token rewards are not scaled up further."""
    accuracy_range: tuple[_Share, _Share] = (0.2, 0.8)
    """Keep the groups whose mean label is in this range, bounds included. `[0, 1]` keeps all."""
    dump_dir: str | None = None
    """A folder for token rewards, with one file a step."""
    dump_groups: Annotated[int, Field(gt=0)] = 1
    """How many kept groups each of those files holds."""

    def refuse(self, caller: str) -> None:
        """Raise `ConfigError` if process rewards are on, for a `caller` that cannot apply them."""
        if self.enable:
            raise ConfigError(
                f"process_reward.enable is set, but {caller} cannot apply process rewards: they need verl's trainer "
                "(main_ppo) with reward_manager=prime. Set process_reward.enable=false for outcome rewards alone."
            )

    @field_validator("accuracy_range")
    @classmethod
    def _ascends(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] > bounds[1]:
            raise ValueError(f"write the lower bound first, as in [{bounds[1]:g}, {bounds[0]:g}].")
        return bounds

    @model_validator(mode="after")
    def _has_a_term(self) -> "ProcessRewardOptions":
        if not (self.process_coef or self.outcome_coef):
            raise ValueError("process_coef and outcome_coef are both 0, so every advantage would be 0.")
        return self
