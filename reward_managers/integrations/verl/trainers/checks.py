"""Says which options work in which of verl's trainers, and stops a run that asks for one that cannot."""

import logging
from collections.abc import Collection
from typing import Any

from reward_managers.config import Options
from reward_managers.config.verl_keys import lookup, manager_sees_rollouts
from reward_managers.errors import ConfigError

logger = logging.getLogger(__name__)

EXCLUSION = ("exclude_failed", "exclude_truncated")
_TURNED_OFF = {
    "exclude_failed": "=auto",
    "exclude_truncated": "=false",
    "group_reward": "=null",
    "process_reward": ".enable=false",
}
STAGE_OPTIONS = tuple(_TURNED_OFF)


def turned_on(options: Options, among: Collection[str] = STAGE_OPTIONS) -> list[str]:
    """Return the names of the options that need a stage in the trainer. `auto` can do without one."""
    values = {name: getattr(options, name) for name in among}
    return [name for name, value in values.items() if value != "auto" and getattr(value, "enable", value)]


def refuse(options: Options, among: Collection[str], why: str) -> None:
    """Raise a `ConfigError` that names those of these options that are on."""
    if names := turned_on(options, among):
        remedy = " ".join(f"reward.reward_kwargs.{name}{_TURNED_OFF[name]}" for name in names)
        raise ConfigError(f"{' and '.join(names)} cannot work {why}. To train without, set {remedy}")


def obstacle_to_exclusion(config: Any) -> str | None:
    """Say with which of its settings a run cannot leave a row out, if any."""
    if lookup(config, "trainer.use_legacy_worker_impl") not in (None, "disable"):
        return "with verl's old workers, whose loss is NaN on a masked row (set trainer.use_legacy_worker_impl=disable)"
    if lookup(config, "algorithm.use_pf_ppo"):
        return "with algorithm.use_pf_ppo, which resamples the rows"
    return None


def check_config(config: Any, options: Options, uses_queue: bool) -> None:
    """Refuse the options that cannot work under this config. `uses_queue` marks verl's v1 trainers."""
    if not manager_sees_rollouts(config):
        remedy = "a custom_reward_function and reward.reward_model.enable_resource_pool=true"
        refuse(options, STAGE_OPTIONS, f"with a reward model, unless there is {remedy}")
        logger.warning("Rollouts bypass the reward manager and its ledger: with a reward model, they need %s.", remedy)
    if not uses_queue:
        refuse(options, ["process_reward"], "outside verl's v1 trainers (trainer.use_v1=true, from verl 0.9.0 on)")
    if obstacle := obstacle_to_exclusion(config):
        refuse(options, EXCLUSION, obstacle)
    if lookup(config, "algorithm.adv_estimator") == "remax":
        refuse(options, ["group_reward"], "with remax, whose greedy baseline belongs to no group")
    if not uses_queue and lookup(config, "algorithm.filter_groups.enable") and (names := turned_on(options, EXCLUSION)):
        logger.warning(
            "Outside verl's v1 trainers, filter_groups still sees the rows that %s keeps out. A group that varies only "
            "by them is kept, and gets no advantage.",
            " and ".join(names),
        )
