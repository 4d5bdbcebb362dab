"""The reward layer for LLM reinforcement learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reward_managers.errors import ConfigError, RewardManagersError, ScoringError
    from reward_managers.managers.dapo import DAPORewardManager
    from reward_managers.managers.naive import NaiveRewardManager
    from reward_managers.managers.prime import PrimeRewardManager

__version__ = "0.1.0"
__all__ = [
    "ConfigError",
    "DAPORewardManager",
    "NaiveRewardManager",
    "PrimeRewardManager",
    "RewardManagersError",
    "ScoringError",
]

# Imported on first use, so that workers, the daemon and `--help` never load torch.
_MODULES = {
    "ConfigError": "errors",
    "RewardManagersError": "errors",
    "ScoringError": "errors",
    "DAPORewardManager": "managers.dapo",
    "NaiveRewardManager": "managers.naive",
    "PrimeRewardManager": "managers.prime",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULES[name].startswith("managers."):
        import_module(f"{__name__}.errors").require("torch", "verl")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
