"""Reads and checks verl's settings for GDPO."""

import math
from typing import Any

from reward_managers.config import plain
from reward_managers.config.verl_keys import GDPO_MANAGER, lookup
from reward_managers.errors import ConfigError

KEYS, _WEIGHTS = "algorithm.gdpo_reward_keys", "algorithm.gdpo_reward_weights"


def gdpo_keys(config: Any) -> dict[str, float | None] | None:
    """Return the components that a GDPO run names, each with its weight if it has one. Any other run gives None."""
    if lookup(config, "algorithm.adv_estimator") != "gdpo":
        return None
    if lookup(config, "algorithm.use_kl_in_reward"):
        raise ConfigError(
            "GDPO does not train on the KL penalty of algorithm.use_kl_in_reward. Turn that off, and set "
            "actor_rollout_ref.actor.use_kl_loss=true."
        )
    keys, weights = plain(lookup(config, KEYS)) or [], plain(lookup(config, _WEIGHTS))
    if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise ConfigError(f"{KEYS} must be a list of different names, not {keys!r}.")
    if weights is None:
        return dict.fromkeys(keys)
    are_numbers = isinstance(weights, list) and all(isinstance(w, int | float) and math.isfinite(w) for w in weights)
    if not are_numbers or len(weights) != len(keys):
        raise ConfigError(f"{_WEIGHTS} must have one number for each of {KEYS}, which are {keys}, and is {weights!r}.")
    return dict(zip(keys, weights, strict=True))


def experiment_for_function(config: Any) -> str | None:
    """Return the `experiment_name` that verl's `gdpo` manager puts in `extra_info`, in a run that may count on it."""
    is_wanted = (
        lookup(config, "algorithm.adv_estimator") == "gdpo"
        or lookup(config, "reward.reward_manager.name") == GDPO_MANAGER
        or str(lookup(config, "reward.custom_reward_function.path")).removesuffix(".py").endswith("rlla")
    )
    return lookup(config, "trainer.experiment_name") if is_wanted else None
