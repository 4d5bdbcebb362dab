"""The trainer's group stage: gives whole groups their final rewards, on the policy's tokens, and aligns extra info."""

import pickle
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from reward_managers.execution.collector import collecting_rarely
from reward_managers.integrations.verl.managers.handoff import Handoff
from reward_managers.integrations.verl.managers.tensors import reward_cells, turn_ends
from reward_managers.scoring.components import note_absent, settled_column
from reward_managers.scoring.extra_info import FIXED_KEYS, Aligner
from reward_managers.scoring.rollout_stage import NO_GROUND_TRUTH
from reward_managers.scoring.scorer import Scorer
from reward_managers.scoring.verdicts import settle_group
from reward_managers.types import FAILED, Extra, Status, Verdict

if TYPE_CHECKING:
    from reward_managers.ledger.client import Recorder


@dataclass(slots=True)
class EndedRollout:
    """One rollout in the trainer. The stage changes `info` and `rewards` in place."""

    info: dict[str, Any]
    handoff: bytes | None
    """None where verl's own placement is right and the reward is final."""
    group: Hashable
    masks: list[torch.Tensor] = field(default_factory=list)
    """The `response_mask` of each sequence in `rewards`. It may be left empty where the policy wrote every token."""
    rewards: list[torch.Tensor] = field(default_factory=list)
    """The `rm_scores` of each of its sequences, if it is `unfinished`. The last one was scored."""
    is_placed: bool = False
    """Set by the stage where it has rewritten `rewards`."""
    only_votes: bool = False
    """Set by the stage where the rollout has no ground truth, and so no `acc` of its own."""


def unfinished(rollouts: Sequence[EndedRollout]) -> list[int]:
    """Return the rows whose tensors the stage needs: those with a handoff, and the groups of those that failed."""
    failed = {rollout.group for rollout in rollouts if rollout.info.get("status") in FAILED}
    return [row for row, rollout in enumerate(rollouts) if rollout.handoff is not None or rollout.group in failed]


class TrainerGroupStage:
    """Finishes the rollouts of ended groups. `scorer` is there only for `group_reward`.

    `gdpo_keys` are the keys of the extra info that GDPO trains on in place of the score, with their weights.
    """

    def __init__(
        self,
        scorer: Scorer | None,
        recorder: "Recorder | None",
        extra_keys: Mapping[str, Extra],
        gdpo_keys: Mapping[str, float | None] | None = None,
    ) -> None:
        self.scorer, self._recorder, self._gdpo_keys = scorer, recorder, gdpo_keys or {}
        self._aligner = Aligner(extra_keys)
        self._seconds = 0.0

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Count the block's time as the stage's."""
        start = time.perf_counter()
        with collecting_rarely():
            yield
        self._seconds += time.perf_counter() - start

    def take_seconds(self) -> float:
        """Return the stage's time since the last call."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def finish(self, rollouts: Sequence[EndedRollout]) -> None:
        """Give the rollouts of whole groups their final rewards and extra info."""
        pending = [rollout for rollout in rollouts if rollout.rewards]
        handoffs = [_read_handoff(rollout) for rollout in pending]
        given = [handoff.verdict.reward for handoff in handoffs]
        verdicts = [handoff.verdict for handoff in handoffs]
        grouped = {row: one.sample for row, one in enumerate(handoffs) if one.sample and one.verdict.has_reward}
        if self.scorer and grouped:
            rewarded = self.scorer.score_groups(list(grouped.values()), [verdicts[row] for row in grouped])
            for row, verdict in zip(grouped, rewarded, strict=True):
                if not verdict.has_reward:
                    pending[row].info.update(has_reward=False, status=verdict.status.value, excluded=verdict.excluded)
                verdicts[row] = verdict
        groups = defaultdict(list)
        for rollout, verdict in zip(pending, verdicts, strict=True):
            groups[rollout.group].append(verdict)
        for group in groups.values():
            settle_group(group)
        changed = {row for row, verdict in enumerate(verdicts) if verdict.reward != given[row]}
        final = {
            row: sample
            for row, (_, sample) in enumerate(handoffs)
            if sample and sample.origin and (row in grouped or row in changed)
        }
        if self._recorder and final:
            self._recorder.record(list(final.values()), [verdicts[row] for row in final], final=True)
        for row, (rollout, verdict) in enumerate(zip(pending, verdicts, strict=True)):
            rollout.only_votes = verdict.reason == NO_GROUND_TRUTH
            # On a single turn, verl has put the reward where it belongs.
            rollout.is_placed = row in changed or (rollout.handoff is not None and bool(rollout.masks))
            if rollout.is_placed:
                *earlier, last = zip_longest(rollout.masks, rollout.rewards)
                for mask, rewards in earlier:
                    _place(replace(verdict, turn_rewards=None), mask, rewards)
                _place(verdict, *last)
        self._align([rollout.info for rollout in rollouts if "has_reward" in rollout.info])
        for key, weight in self._gdpo_keys.items():
            column, group_ids = [one.info.get(key) for one in pending], [one.group for one in pending]
            for rollout, value in zip(pending, settled_column(column, group_ids, verdicts, weight), strict=True):
                if value is not None:
                    rollout.info[key] = value

    def _align(self, infos: Sequence[dict[str, Any]]) -> None:
        """Give all rows the keys that any worker has reported so far, in one order."""
        for info in infos if self._gdpo_keys else ():
            note_absent(info, self._gdpo_keys)
        columns = self._aligner.columns(infos)
        keys = sorted(columns, key=lambda key: (FIXED_KEYS.index(key) if key in FIXED_KEYS else len(FIXED_KEYS), key))
        for info, *values in zip(infos, *(columns[key] for key in keys), strict=True):
            info.clear()
            info.update(zip(keys, values, strict=True))


def _read_handoff(rollout: EndedRollout) -> Handoff:
    """Return the manager's handoff with the reward that verl was given, which a user's subclass may have changed."""
    given = float(rollout.rewards[-1].numpy().sum())
    if not rollout.handoff:
        # An agent loop that sets its own reward has extra info of its own.
        status = Status.OK if rollout.info.get("has_reward", True) else Status(rollout.info["status"])
        excluded = bool(rollout.info.get("excluded"))
        return Handoff(Verdict(status, given, given, excluded=excluded, outside=excluded))
    handoff: Handoff = pickle.loads(rollout.handoff)
    if float(np.float32(handoff.verdict.reward)) != given:
        handoff.verdict.reward = given
    return handoff


def _place(verdict: Verdict, mask: torch.Tensor | None, rewards: torch.Tensor) -> None:
    cells = rewards.numpy()  # the same memory, at a tenth of the cost of a call
    cells.fill(0)
    for column, reward in reward_cells(verdict, [-1] if mask is None else turn_ends(mask.numpy() != 0).tolist()):
        cells[column] = reward
