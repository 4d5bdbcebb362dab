"""Kimi k1.5's length reward, which compares the lengths of one prompt's rollouts."""

from collections.abc import Sequence

from reward_managers.config import Settings
from reward_managers.errors import ConfigError
from reward_managers.rewards.base import Group, GroupReward, Runtime, turn_total
from reward_managers.rewards.registry import verifier
from reward_managers.rewards.shape import Amount
from reward_managers.types import Score, Verdict


class LengthOptions(Settings):
    """The options of the group reward `length`."""

    weight: Amount = 1.0
    """The factor on the length reward."""


@verifier("length")
class GroupLength(GroupReward):
    """Adds from 0.5 for the shortest rollout to -0.5 for the longest. A wrong one gets no bonus."""

    Options = LengthOptions

    async def rewards(self, group: Group, runtime: Runtime) -> Sequence[Score]:
        lengths = [sample.n_tokens for sample in group.samples if sample.n_tokens is not None]
        if len(lengths) < len(group.samples):
            raise ConfigError("The group reward `length` needs each response's length in tokens, and so a tokenizer.")
        shortest, spread = min(lengths), max(lengths) - min(lengths)
        rewards = []
        for length, verdict in zip(lengths, group.verdicts, strict=True):
            bonus = 0.5 - (length - shortest) / spread if spread else 0.0
            is_right = _is_right(verdict, group.only_votes)
            rewards.append(Score(verdict.reward + self.options.weight * (bonus if is_right else min(0.0, bonus))))
        return rewards


def _is_right(verdict: Verdict, by_vote: bool) -> bool:
    if by_vote:
        return verdict.reward - turn_total(verdict) >= 1
    acc = verdict.extras.get("acc", verdict.score)
    return isinstance(acc, int | float) and acc >= 1
