"""Composes a config from a YAML file and Hydra overrides."""

import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra import compose as hydra_compose
from hydra import initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from reward_managers.config import Options, suggestion
from reward_managers.config.verl_keys import GDPO_MANAGER, KWARGS, MANAGER_NAMES, check_name_against_group, lookup
from reward_managers.errors import ConfigError

_CONFIGS = "reward_managers_configs"
_KEYS_OF_VERL = {
    "reward": "_target_ custom_reward_function num_workers reward_kwargs reward_manager reward_model sandbox_fusion",
    "reward.custom_reward_function": "_target_ name path reward_kwargs",
    "reward.reward_manager": "_target_ module name source",
}
_SECTIONS = ("reward_kwargs", "reward_manager", "custom_reward_function")
_PATH_KEYS = ("path", "template_file", "databases")
_TYPO_SIMILARITY = 0.8


def read_config(reward: Any) -> Any:
    """Return a config from overrides and at most one YAML file, or check a mapping that has verl's keys."""
    if isinstance(reward, Mapping) and "reward" in reward:
        _check_layout(reward)
        return reward
    words = reward if isinstance(reward, list | tuple) else [reward]
    if not all(isinstance(word, str | os.PathLike) for word in words):
        raise ConfigError(
            "A reward is a list of overrides such as ['reward_manager=dapo'], a YAML file, or a config with the key "
            f"`reward`, not {reward!r}. Pass a function as compute_score=."
        )
    overrides = [word for word in words if isinstance(word, str) and ("=" in word or word.startswith("~"))]
    files = [os.fspath(word) for word in words if word not in overrides]
    if len(files) > 1:
        raise ConfigError(f"A reward has at most one YAML file beside its key=value overrides, not {files}.")
    return compose(overrides, *files)


def _check_layout(config: Mapping[Any, Any]) -> None:
    """A key in the wrong place would leave its default in force. Keys unlike ours may be verl's, and are left alone."""
    section = lookup(config, "reward")
    if not isinstance(section, Mapping):
        raise ConfigError(f"reward must be a mapping with verl's keys, not {section!r}.")
    if isinstance(config.get("reward_manager"), str):
        raise ConfigError("In a config, the manager is named by reward.reward_manager.name, not by reward_manager.")
    for key in section:
        if key in _SECTIONS:
            if not isinstance(value := lookup(config, f"reward.{key}"), Mapping | None):
                raise ConfigError(f"reward.{key} must be a mapping, not {value!r}.")
        elif key in Options.model_fields:
            raise ConfigError(f"reward: unknown key {key!r}. Did you mean 'reward.reward_kwargs.{key}'?")
        elif hint := suggestion(str(key), _SECTIONS, _TYPO_SIMILARITY):
            raise ConfigError(f"reward: unknown key {key!r}.{hint}")


def compose(overrides: Sequence[str], file: str | None = None) -> DictConfig:
    """Merge our defaults, then the user's YAML `file`, the `reward_manager` group, and the overrides."""
    base = OmegaConf.create(files(_CONFIGS).joinpath("reward_managers.yaml").read_text())
    # Hydra allows one search path at a time, and the caller may be a Hydra application.
    running = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        ConfigStore.instance().store("reward_managers_primary", OmegaConf.merge(base, _read_yaml(file)))
        with initialize_config_module(_CONFIGS, version_base=None):
            config = hydra_compose("reward_managers_primary", [_with_prefix(override) for override in overrides])
    except (HydraException, OmegaConfBaseException) as error:
        raise ConfigError(str(error).partition("\nConfig search path")[0].strip()) from error
    finally:
        GlobalHydra.instance().hydra = running
    _check_keys(config)
    return config


def _read_yaml(file: str | None) -> dict[Any, Any]:
    if file is None:
        return {}
    try:
        with open(file, "rb") as stream:
            loaded = OmegaConf.load(stream)
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"Cannot read {file}: {error}") from error
    if not isinstance(loaded, DictConfig) or "reward" not in loaded:
        raise ConfigError(f"{file} has no top-level key 'reward'. Options go under {KWARGS}, as in verl.")
    # The file may be a whole verl config, whose defaults name groups that only verl has.
    given = {key: value for key, value in loaded.items_ex(resolve=False) if key not in ("defaults", "hydra")}
    if isinstance(given["reward"], DictConfig):
        given["reward"] = _with_files_found(OmegaConf.to_container(given["reward"]), Path(file).absolute().parent)
    return given


def _with_files_found(value: Any, folder: Path, key: str = "") -> Any:
    """Point each relative path of a YAML file at the file beside it, where there is one."""
    if isinstance(value, dict) and key != "kwargs":
        return {name: _with_files_found(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_files_found(item, folder) for item in value]
    if key in _PATH_KEYS and isinstance(value, str) and value and (folder / value.removeprefix("file://")).exists():
        return str(folder / value.removeprefix("file://"))
    return value


def _with_prefix(override: str) -> str:
    """Let `key=`, `+key=` and `++key=` all work, so that a verl script's overrides can be pasted."""
    bare = override.lstrip("+")
    key, equals, value = bare.partition("=")
    if override.startswith("~"):
        return override
    if not equals:
        raise ConfigError(f"{override!r} is not an override of the form key=value.")
    if key == "reward_manager":
        if value not in (*MANAGER_NAMES, GDPO_MANAGER):
            hint = suggestion(value, MANAGER_NAMES)
            raise ConfigError(f"reward_manager must be one of {', '.join(MANAGER_NAMES)}, not {value!r}.{hint}")
        return bare
    if key.partition(".")[0] in ("reward", "trainer", "data") and "." in key:
        return f"++{bare}"
    if key.partition(".")[0] in Options.model_fields:
        raise ConfigError(f"Unknown key {key!r}. Did you mean '{KWARGS}.{key}'?")
    known = ["reward_manager", *(f"{KWARGS}.{name}" for name in Options.model_fields)]
    raise ConfigError(f"Unknown key {key!r}.{suggestion(key, known)}")


def _check_keys(config: DictConfig) -> None:
    for path, names in _KEYS_OF_VERL.items():
        section = lookup(config, path)
        if not isinstance(section, Mapping):
            raise ConfigError(f"{path} must be a mapping, not {section!r}.")
        for key in section:
            if key not in names.split():
                raise ConfigError(f"{path}: unknown key {key!r}.{suggestion(str(key), names.split())}")
    path, name = lookup(config, "reward.reward_manager.module.path"), lookup(config, "reward.reward_manager.name")
    if (group := str(path).rpartition(".")[2]) in MANAGER_NAMES:
        check_name_against_group(name, group)
