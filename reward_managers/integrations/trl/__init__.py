"""Rewards for TRL's `GRPOTrainer`."""

from reward_managers.integrations.trl.configured import ConfiguredReward
from reward_managers.integrations.trl.rollouts import RolloutRewards

__all__ = ["ConfiguredReward", "RolloutRewards"]
