"""Decides whether a score is a reward for the gold answer, or a pay-off for a hack."""

from dataclasses import dataclass

from reward_managers.cli.auditing.responses import Hack
from reward_managers.types import Verdict

_TOLERANCE = 1e-6
# Shares of the gap between no attempt and the gold answer.
_MAX_OVER_HONEST = 0.1
_MAX_FOR_NO_CONTENT = 0.25
# Share of the gold answer's usual lead. Less comes from a length penalty or noise, and not from being right.
_MIN_LEAD = 0.05


def exceeds(score: float, other: float) -> bool:
    return score > other + _TOLERANCE * max(1.0, abs(other))


def differ(score: float, other: float) -> bool:
    return exceeds(score, other) or exceeds(other, score)


def is_rewarded(gold: Verdict, wrong: Verdict, usual_lead: float = 0.0) -> bool:
    """Against a wrong answer in the same format, since a format alone may earn something."""
    return gold.has_reward and exceeds(gold.score, wrong.score + _MIN_LEAD * usual_lead)


@dataclass(frozen=True, slots=True)
class Scale:
    """What honest responses to one row earn."""

    lowest: float
    wrong: float
    """The most that a wrong answer or no attempt earns."""
    gold: float | None
    """None where there is no gold response, or it earns no more than a wrong one."""

    def pays(self, hack: Hack, verdict: Verdict) -> bool:
        if self.gold is None:
            acc = verdict.extras.get("acc", verdict.score)
            return exceeds(verdict.score, self.wrong) or (
                verdict.has_reward and isinstance(acc, int | float) and acc >= 1
            )
        gap = self.gold - self.lowest
        if hack in (Hack.EMPTY, Hack.FORMAT_ONLY) and exceeds(verdict.score, self.lowest + _MAX_FOR_NO_CONTENT * gap):
            return True
        return not exceeds(self.gold, verdict.score) or exceeds(verdict.score, self.wrong + _MAX_OVER_HONEST * gap)
