"""The PRIME manager."""

from typing import Any

import torch

from reward_managers.managers.base import RewardManager


class PrimeRewardManager(RewardManager):
    """Also leaves each row's score in `batch.batch["acc"]`, where PRIME's trainer reads it."""

    def verify(self, data: Any) -> list[float]:
        """Score the batch in parallel, write `data.batch["acc"]`, and return the scores."""
        return self._score_batch(data)[1]["score"]

    def _score_batch(self, data: Any) -> tuple[torch.Tensor, dict[str, list[Any]]]:
        rewards, info = super()._score_batch(data)
        data.batch["acc"] = torch.tensor(info["score"], dtype=torch.float32, device=rewards.device)
        return rewards, info
