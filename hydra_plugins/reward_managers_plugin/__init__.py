"""Lets every Hydra application, verl's `main_ppo` among them, find the `reward_manager` group.

Hydra imports this into every application, so it imports `reward_managers` only once a manager is chosen.
"""

from hydra._internal.core_plugins import importlib_resources_config_source as packaged
from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

_SCHEME = "reward-managers"


class RewardManagersSearchPath(SearchPathPlugin):
    """Adds our configs to the end of the search path."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        """Append a `RewardManagersSource` that knows where the application's own configs are."""
        primary = next((entry.path for entry in search_path.get_path() if entry.provider == "main"), "")
        search_path.append(provider=_SCHEME, path=f"{_SCHEME}://{primary.removeprefix('file://')}")


class RewardManagersSource(packaged.ImportlibResourcesConfigSource):
    """Serves `configs/`, with the group in the keys of the verl that is running. Its path is the application's."""

    def __init__(self, provider: str, path: str) -> None:
        super().__init__(provider, f"{_SCHEME}://reward_managers_configs")
        self._primary = path.removeprefix(f"{_SCHEME}://")

    @staticmethod
    def scheme() -> str:
        """Return the prefix of this source's entry in a search path."""
        return _SCHEME

    def load_config(self, config_path: str) -> ConfigResult:
        """Load one of our configs, and add what an older verl needs to a member of the group."""
        loaded = super().load_config(config_path)
        if config_path.startswith("reward_manager/"):
            from reward_managers.integrations.verl.old.selected import keys_to_select
            from reward_managers.integrations.verl.versions import find_verl

            manager = OmegaConf.select(loaded.config, "reward.reward_manager.module.path").rpartition(".")[2]
            loaded.config = OmegaConf.merge(loaded.config, keys_to_select(manager, find_verl(self._primary)))
        return loaded
