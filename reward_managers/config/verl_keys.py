"""Reads our options from a config with verl's keys, with or without verl."""

import logging
from collections.abc import Mapping
from typing import Any

from omegaconf.errors import OmegaConfBaseException

from reward_managers.config import Options, plain, suggestion
from reward_managers.errors import ConfigError

logger = logging.getLogger(__name__)

MANAGER_NAMES = ("naive", "dapo", "prime")
# verl's manager of this name only adds a key to `extra_info`, which any of ours can do.
GDPO_MANAGER = "gdpo"
KWARGS = "reward.reward_kwargs"
# Where `+reward_manager=` leaves its choice in the config of an older verl.
SELECTED_KEY = "reward_managers"
_OLD_KWARGS = "reward_model.reward_kwargs"
# The keys of verl 0.7.0 and older. Later versions accept them, and some of their programs then ignore them.
_MOVED_KEYS = {_OLD_KWARGS: KWARGS, "custom_reward_function.path": "reward.custom_reward_function.path"}
# Stock verl ignores unknown keys under reward_kwargs, and its other managers read some, so only a typo is an error.
_TYPO_SIMILARITY = 0.75


def lookup(config: Any, path: str) -> Any:
    """Return the value at a dotted path through mappings, configs or objects; None where the path ends early."""
    for key in path.split("."):
        try:
            config = config.get(key) if isinstance(config, Mapping) else getattr(config, key, None)
        except OmegaConfBaseException as error:
            raise ConfigError(str(error)) from error
    return config


def options_from_verl(config: Any, given: Mapping[str, Any]) -> Options:
    """Return the options of a verl run, with those `given` to the manager's constructor on top."""
    known, where = {}, _OLD_KWARGS if has_old_keys(config) else KWARGS
    for old, new in _MOVED_KEYS.items():
        if where == KWARGS and lookup(config, old):
            logger.warning("%s has no effect in this version of verl. Use %s.", old, new)
    for name, value in reward_kwargs(config).items():
        if name in Options.model_fields:
            known[name] = value
        elif hint := suggestion(str(name), Options.model_fields, _TYPO_SIMILARITY) or _misplaced(name):
            raise ConfigError(f"{where}: unknown option {name!r}.{hint}")
        else:
            hint = suggestion(str(name), Options.model_fields)
            logger.warning("%s.%s is not an option of reward-managers, and has no effect.%s", where, name, hint)
    if "ledger" in known:  # elsewhere null is the default
        known["ledger"] = None if known["ledger"] is True else known["ledger"] or False
    return _options(config, known, given, where)


def reward_kwargs(config: Any) -> Mapping[str, Any]:
    """Return a verl config's `reward_kwargs`. Before verl 0.7.1 they may be under the old key, the new or both."""
    kwargs = _mapping(config, KWARGS)
    old = _mapping(config, _OLD_KWARGS) if has_old_keys(config) else {}
    for name in old.keys() & kwargs.keys():
        if old[name] != kwargs[name]:
            raise ConfigError(f"{_OLD_KWARGS}.{name} and {KWARGS}.{name} differ. Remove one of them.")
    return {name: value for name, value in {**old, **kwargs}.items() if name != SELECTED_KEY}


def has_old_keys(config: Any) -> bool:
    """Tell whether a config is of verl 0.7.0 or older, whose reward model is not yet under `reward`."""
    return lookup(config, "reward_model") is not None and lookup(config, "reward.reward_model") is None


def refuse_replaced_kwargs(config: Any) -> None:
    """Refuse options that verl would erase when it moves the old `reward_kwargs` to the new key."""
    if lookup(config, _OLD_KWARGS) is not None:
        old = _mapping(config, _OLD_KWARGS)
        if lost := [name for name, value in _mapping(config, KWARGS).items() if value not in (None, old.get(name))]:
            raise ConfigError(
                f"verl replaces all of {KWARGS} with {_OLD_KWARGS}, which would lose {', '.join(lost)}. "
                f"Give every option under {KWARGS}."
            )


def manager_sees_rollouts(config: Any) -> bool:
    """Tell whether verl shows each rollout to the manager as it ends. With a reward model, it often does not."""
    needed = ("reward.reward_model.enable_resource_pool", "reward.custom_reward_function.path")
    return not lookup(config, "reward.reward_model.enable") or all(lookup(config, key) for key in needed)


def _mapping(config: Any, path: str) -> Mapping[str, Any]:
    kwargs = plain(lookup(config, path)) or {}
    if not isinstance(kwargs, Mapping):
        raise ConfigError(f"{path} must be a mapping, not {kwargs!r}.")
    return kwargs


def _misplaced(name: str) -> str:
    meant = {"overlong_buffer": "overlong_buffer_cfg", "max_response_length": "max_resp_len"}.get(name)
    return f" Did you mean {meant!r}?" if meant else ""


def _options(config: Any, configured: Mapping[str, Any], given: Mapping[str, Any], where: str) -> Options:
    layers = ({"run": lookup(config, "trainer.experiment_name")}, configured, given)
    return Options.parse({key: value for layer in layers for key, value in layer.items() if value is not None}, where)


def options_from_config(config: Any, given: Mapping[str, Any]) -> Options:
    """Like `options_from_verl`, for a config that only we read, where every unknown option is an error."""
    return _options(config, reward_kwargs(config), given, KWARGS)


def manager_name(config: Any) -> str:
    """Return the manager that a config names."""
    name: str = lookup(config, "reward.reward_manager.name") or "naive"
    if name == GDPO_MANAGER:
        group = str(lookup(config, "reward.reward_manager.module.path")).rpartition(".")[2]
        name = group if group in MANAGER_NAMES else "naive"
    if name not in MANAGER_NAMES:
        raise ConfigError(f"reward.reward_manager.name must be one of {', '.join(MANAGER_NAMES)}, not {name!r}.")
    return name


def check_name_against_group(name: str, group: str, key: str = "reward.reward_manager.name") -> None:
    """Refuse a manager's name that differs from the `reward_manager` group's."""
    if name not in (group, GDPO_MANAGER):
        raise ConfigError(f"{key}={name} contradicts reward_manager={group}. Remove one of them.")
