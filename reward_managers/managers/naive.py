"""The naive manager."""

from reward_managers.managers.base import RewardManager
from reward_managers.managers.reading import StockHabits


class NaiveRewardManager(RewardManager):
    """Puts each response's score on its last token."""

    _batch_habits = StockHabits(num_turns=True, rollout_scores=True)
