"""Builds a scorer from a config with verl's keys, with or without verl."""

import logging
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any

import yaml
from hydra import compose as hydra_compose
from hydra import initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from reward_managers.config import Options, plain, suggestion
from reward_managers.errors import ConfigError
from reward_managers.scoring.scorer import Scorer
from reward_managers.verifiers.loading import load_object

logger = logging.getLogger(__name__)

MANAGER_NAMES = ("naive", "dapo", "prime")
_CONFIGS = "reward_managers_configs"
_KWARGS = "reward.reward_kwargs"
_KEYS_OF_VERL = {
    "reward": "_target_ custom_reward_function num_workers reward_kwargs reward_manager reward_model sandbox_fusion",
    "reward.custom_reward_function": "_target_ name path reward_kwargs",
    "reward.reward_manager": "_target_ module name source",
}
# Stock verl ignores unknown keys under reward_kwargs, and its other managers read some, so only a typo is an error.
_TYPO_SIMILARITY = 0.75


def lookup(config: Any, path: str) -> Any:
    """The value at a dotted path through mappings, configs or objects; None where the path ends early."""
    for key in path.split("."):
        try:
            config = config.get(key) if isinstance(config, Mapping) else getattr(config, key, None)
        except OmegaConfBaseException as error:
            raise ConfigError(str(error)) from error
    return config


def options_from_verl(config: Any, given: Mapping[str, Any]) -> Options:
    """The options of a verl run, with those `given` to the manager's constructor on top."""
    known = {}
    for name, value in _reward_kwargs(config).items():
        if name in Options.model_fields:
            known[name] = value
        elif hint := suggestion(str(name), Options.model_fields, _TYPO_SIMILARITY) or _misplaced(name):
            raise ConfigError(f"{_KWARGS}: unknown option {name!r}.{hint}")
        else:
            hint = suggestion(str(name), Options.model_fields)
            logger.warning("%s.%s is not an option of reward-managers, and has no effect.%s", _KWARGS, name, hint)
    return _options(config, known, given)


def _reward_kwargs(config: Any) -> Mapping[str, Any]:
    kwargs = plain(lookup(config, _KWARGS)) or {}
    if not isinstance(kwargs, Mapping):
        raise ConfigError(f"{_KWARGS} must be a mapping, not {kwargs!r}.")
    return kwargs


def _misplaced(name: str) -> str:
    meant = {"overlong_buffer": "overlong_buffer_cfg", "max_response_length": "max_resp_len"}.get(name)
    return f" Did you mean {meant!r}?" if meant else ""


def _options(config: Any, configured: Mapping[str, Any], given: Mapping[str, Any]) -> Options:
    layers = ({"run": lookup(config, "trainer.experiment_name")}, configured, given)
    return Options.parse({key: value for layer in layers for key, value in layer.items() if value is not None}, _KWARGS)


def scorer_from_config(
    config: Any, function: Callable[..., Any] | None = None, *, peers: int = 1, nodes: int = 1, **option_overrides: Any
) -> Scorer:
    name = lookup(config, "reward.reward_manager.name") or "naive"
    if name not in MANAGER_NAMES:
        raise ConfigError(f"reward.reward_manager.name must be one of {', '.join(MANAGER_NAMES)}, not {name!r}.")
    custom = plain(lookup(config, "reward.custom_reward_function")) or {}
    options = _options(config, _reward_kwargs(config), option_overrides)
    if path := custom.get("path"):
        if function is not None:
            raise ConfigError(
                f"Both compute_score and reward.custom_reward_function.path={path} are given. Remove one."
            )
        function = load_object(str(path), custom.get("name") or "compute_score")
    return Scorer(
        options,
        function,
        penalize_overlong=name == "dapo",
        peers=peers,
        nodes=nodes,
        function_kwargs=custom.get("reward_kwargs"),
    )


def compose(overrides: Sequence[str], file: str | None = None) -> DictConfig:
    """Our defaults, then the user's YAML `file`, the `reward_manager` group, and the overrides."""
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
        raise ConfigError(f"{file} has no top-level key 'reward'. Options go under {_KWARGS}, as in verl.")
    # The file may be a whole verl config, whose defaults name groups that only verl has.
    return {key: value for key, value in loaded.items_ex(resolve=False) if key not in ("defaults", "hydra")}


def _with_prefix(override: str) -> str:
    """Lets `key=`, `+key=` and `++key=` all work, so that a verl script's overrides can be pasted."""
    bare = override.lstrip("+")
    key, equals, value = bare.partition("=")
    if override.startswith("~"):
        return override
    if not equals:
        raise ConfigError(f"{override!r} is not an override of the form key=value.")
    if key == "reward_manager":
        if value not in MANAGER_NAMES:
            hint = suggestion(value, MANAGER_NAMES)
            raise ConfigError(f"reward_manager must be one of {', '.join(MANAGER_NAMES)}, not {value!r}.{hint}")
        return bare
    if key.partition(".")[0] in ("reward", "trainer", "data") and "." in key:
        return f"++{bare}"
    if key.partition(".")[0] in Options.model_fields:
        raise ConfigError(f"Unknown key {key!r}. Did you mean '{_KWARGS}.{key}'?")
    known = ["reward_manager", *(f"{_KWARGS}.{name}" for name in Options.model_fields)]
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


def check_name_against_group(name: str, group: str) -> None:
    if name != group:
        raise ConfigError(f"reward.reward_manager.name={name} contradicts reward_manager={group}. Remove one of them.")
