"""Lets every Hydra application, verl's `main_ppo` among them, find the `reward_manager` group."""

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class RewardManagersSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append(provider="reward-managers", path="pkg://reward_managers_configs")
