"""TTRL's majority vote, which pays the commonest answer of a group and needs no ground truth.

A rollout without an answer, or with a hedge, has no vote. Equal tool calls in any order are one vote, and so is calling
nothing. A math answer in a new notation is compared with the 16 commonest only, so that the time is linear in the
group's size. The vote replaces the score and any overlong penalty; turn rewards stay.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from hashlib import sha256

from reward_managers.errors import SampleFailure
from reward_managers.rewards.base import Group, GroupReward, Runtime, Verifier, turn_total
from reward_managers.rewards.registry import verifier
from reward_managers.rewards.results import NO_PRED
from reward_managers.types import Score

logger = logging.getLogger(__name__)

MAX_COMPARED_CAMPS = 16
"""An answer in a new notation is compared with this many of the commonest, which keeps a vote linear."""

_PAUSE_EVERY_SECONDS = 0.01


@verifier("majority_vote")
class MajorityVote(GroupReward):
    """Pays 1 to the rollouts that give the group's commonest answer, and 0 to the others. Tied answers share the 1."""

    compares_rollouts = True
    _warned = False

    async def rewards(self, group: Group, runtime: Runtime) -> Sequence[Score]:
        route, ballot = group.verifier, Ballot(group.verifier)
        answers = [None if verdict.answer == NO_PRED else verdict.answer for verdict in group.verdicts]

        def steps() -> Iterator[None]:
            for row, sample in enumerate(group.samples if route.reads_answer else ()):
                answers[row] = route.extract_answer(sample)
                yield
            yield from ballot.count(answers)

        await _paced(steps(), runtime.timeout)
        if not any(answers) and not route.reads_answer and not self._warned:
            self._warned = True
            logger.warning("majority_vote found no answer in a group. Your function must return one as `pred`.")
        # A rollout alone agrees with nobody.
        shares = ballot.shares(answers) if len(answers) > 1 else [0.0]
        return [Score(share + turn_total(verdict)) for share, verdict in zip(shares, group.verdicts, strict=True)]


class Ballot:
    """Sorts answers into camps of equal ones, by a verifier's rule. `camps` maps each answer to its camp's first."""

    def __init__(self, route: Verifier) -> None:
        self._route = route
        self.camps: dict[str, str] = {}

    def count(self, answers: Sequence[str | None]) -> Iterator[None]:
        """Fill `camps`, and yield after each bounded piece of work."""
        counts, route = Counter(filter(None, answers)), self._route
        # The order depends neither on that of the rollouts nor on how an answer begins.
        order = sorted(counts, key=lambda answer: (-counts[answer], sha256(ascii(answer).encode()).digest()))
        by_key: dict[Hashable, str] = {}
        leaders: list[str] = []
        for answer in order:
            camp = by_key.get(key := route.vote_key(answer))
            for leader in leaders if camp is None else ():
                yield
                if route.same_answer(answer, leader):
                    camp = leader
                    break
            if camp is None and len(leaders) < MAX_COMPARED_CAMPS:
                leaders.append(answer)
            self.camps[answer] = by_key[key] = camp or answer
            yield

    def shares(self, answers: Sequence[str | None]) -> list[float]:
        """Return each answer's chance to win, if a tie were settled by lot."""
        votes = Counter(self.camps[answer] for answer in answers if answer)
        most = max(votes.values(), default=0)
        winners = {camp for camp, count in votes.items() if count == most}
        return [1 / len(winners) if answer and self.camps[answer] in winners else 0.0 for answer in answers]


async def _paced(steps: Iterator[None], timeout: float) -> None:
    """Take the steps, with pauses for other work and for a cancellation. Only the steps' own time counts."""
    spent, resumed = 0.0, time.perf_counter()
    for _ in steps:
        if (stretch := time.perf_counter() - resumed) > _PAUSE_EVERY_SECONDS:
            spent += stretch
            if spent > timeout:
                raise SampleFailure.past_deadline(timeout)
            await asyncio.sleep(0)
            resumed = time.perf_counter()
