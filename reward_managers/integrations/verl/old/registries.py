"""Answers with our managers in the registries of verl 0.5.0 to 0.7.0, for a config that selected them."""

import inspect
from collections import UserDict
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from omegaconf import DictConfig

from reward_managers.config.verl_keys import SELECTED_KEY, check_name_against_group, lookup, reward_kwargs
from reward_managers.errors import ConfigError
from reward_managers.integrations.verl import hook
from reward_managers.integrations.verl.old.trainer import refuse_stages
from reward_managers.integrations.verl.selection import MANAGERS
from reward_managers.integrations.verl.versions import BATCH_MANAGERS, NAME_PREFIX

_OUR_NAMES = {NAME_PREFIX + name for name in MANAGERS}
_OLD_KEYS = {
    "reward.custom_reward_function": "custom_reward_function",
    "reward.sandbox_fusion": "reward_model.sandbox_fusion",
}


def join(package: ModuleType) -> None:
    """Put a `_Registry` in front of the registry of one of verl's packages of managers."""
    module = package.registry
    if package.__name__ == BATCH_MANAGERS:
        module.REWARD_MANAGER_REGISTRY = _Registry(module.REWARD_MANAGER_REGISTRY, _batch_manager)
    else:
        module.REWARD_LOOP_MANAGER_REGISTRY = _Registry(module.REWARD_LOOP_MANAGER_REGISTRY, _loop_manager)


class _Registry(UserDict[str, type]):
    """verl's registry, unchanged for a config without `+reward_manager=`.

    With it, `dapo` is ours too, since scripts keep their `reward_model.reward_manager=dapo`.
    """

    def __init__(self, stock: dict[str, type], build: Any) -> None:
        self.data, self._build = stock, build

    def __contains__(self, name: object) -> bool:
        return name in self.data or name in _OUR_NAMES or (name == "prime" and SELECTED_KEY in _callers_config())

    def __getitem__(self, name: str) -> type:
        config = _callers_config()
        if SELECTED_KEY not in config:
            return self.data[name]
        manager = getattr(config[SELECTED_KEY], "value", config[SELECTED_KEY])
        check_name_against_group(name.removeprefix(NAME_PREFIX), manager, key="reward_model.reward_manager")
        build = partial(self._build, MANAGERS[manager], config)
        # A class, since 0.7.0 calls `issubclass` on it.
        return type(MANAGERS[manager].__name__, (), {"__new__": lambda _, *args, **kwargs: build(*args, **kwargs)})


def _callers_config() -> DictConfig:
    """Return the config of the run that asks the registry.

    verl gives a batch manager no config, and its DAPO recipe not even `reward_kwargs`, but every caller holds one.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        names = frame.f_locals
        for value in (names.get("config"), getattr(names.get("self"), "config", None), *names.values()):
            if isinstance(value, DictConfig) and "reward_model" in value:
                return value
    raise ConfigError(
        "+reward_manager= cannot see this trainer's config. Build the manager yourself, with the recipe "
        '"Older versions and forks" in docs/guides/verl.md.'
    )


def _batch_manager(
    cls: Any, config: DictConfig, tokenizer: Any, num_examine: int = 0, compute_score: Any = None, **options: Any
) -> Any:
    manager = _build(cls, config, tokenizer, compute_score, num_examine=num_examine, **options)
    # It also scores the agent loop's rollouts, for which verl's own manager shows the tool fields to a function.
    manager._batch_compat = replace(cls._batch_compat, tool_fields=cls._loop_compat.tool_fields)
    hook.install()
    return manager


def _loop_manager(cls: Any, config: DictConfig, _: DictConfig, tokenizer: Any, compute_score: Any, *router: Any) -> Any:
    return _build(cls, config, tokenizer, compute_score, reward_fn_key=config.data.reward_fn_key)


def _build(cls: Any, config: DictConfig, tokenizer: Any, compute_score: Any, **options: Any) -> Any:
    from verl.utils.reward_score import default_compute_score

    for new, old in _OLD_KEYS.items():
        if lookup(config, new):
            raise ConfigError(f"Before 0.7.1, verl reads {old}, not {new}.")
    if config.reward_model.enable:
        raise ConfigError(
            "Before 0.7.1, +reward_manager= does not work with reward_model.enable=true. Serve the model, and score "
            "with the `reward_model` verifier (docs/guides/judges.md), or remove +reward_manager=."
        )
    configured = reward_kwargs(config)
    # verl repeats `reward_kwargs` as arguments. They are read from the config, where a stranger's key only warns.
    given = {name: value for name, value in options.items() if name not in (*configured, SELECTED_KEY)}
    manager = cls(tokenizer, compute_score=compute_score or default_compute_score, config=config, **given)
    refuse_stages(manager.scorer.options)
    return manager
