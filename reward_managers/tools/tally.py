"""Counts the rollouts that `score` has seen, in flat memory, and makes their summary."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from reward_managers.display import excerpt
from reward_managers.files.columns import request_error
from reward_managers.rewards.base import turn_total
from reward_managers.rewards.results import NO_PRED
from reward_managers.rewards.sources import matches
from reward_managers.scoring.scorer import Scorer
from reward_managers.tools.evaluation import RIGHT, SILENT, Agreement, Outcomes
from reward_managers.tools.file_rollouts import FileRollout
from reward_managers.tools.summary import MEANS, STATUSES, Summary
from reward_managers.types import FAILED, Sample, Status, Verdict
from reward_managers.verifiers.judges.pairwise import PairwiseJudge

# A function's reasons and keys may be free text, and differ in every row.
_NAMES_KEPT = 200


class _Source:
    def __init__(self, name: str, number: int, scorer: Scorer) -> None:
        self.number, self.route = number, scorer.verifier.for_source(name)
        self.is_ranked = any(
            isinstance(one, PairwiseJudge) and matches(name, one.sources) for one in scorer.groups.rewards
        )
        self.statuses: Counter[Status] = Counter()
        self.reasons: Counter[str] = Counter()
        self.sums = [0.0] * len(MEANS)
        self.components: dict[str, list[float]] = defaultdict(lambda: [0, 0.0])
        """The number of values, and their sum."""
        self.agreement = Agreement()
        self.has_answers = self.names_groups = False

    def add(self, verdict: Verdict, acc: float) -> None:
        self.statuses[verdict.status] += 1
        self.sums = [self.sums[0] + acc, self.sums[1] + verdict.score, self.sums[2] + verdict.reward]
        if reason := verdict.reason:
            self.reasons[reason if reason in self.reasons or len(self.reasons) < _NAMES_KEPT else "(other)"] += 1
        for name, value in verdict.extras.items() if verdict.has_reward else ():
            has_room = name in self.components or len(self.components) < _NAMES_KEPT
            is_used = verdict.extras.get(f"{name}/used", True)  # else its 0 only fills the column
            if name != "acc" and isinstance(value, int | float) and is_used and has_room:
                self.components[name][0] += 1
                self.components[name][1] += value

    def vote(self, verdict: Verdict, is_right: bool) -> int:
        answer = verdict.answer if verdict.has_reward and verdict.answer != NO_PRED else None
        self.has_answers |= bool(answer)
        return RIGHT if is_right else hash(("wrong", self.route.vote_key(answer))) if answer else SILENT

    def figures(self) -> dict[str, Any]:
        n = self.statuses.total()
        return {
            "rows": n,
            **{name: total / n for name, total in zip(MEANS, self.sums, strict=True)},
            **{status.value: self.statuses[status] for status in STATUSES},
            "reasons": dict(self.reasons.most_common()),
            "components": {
                name: {"rows": count, "mean": total / count} for name, (count, total) in self.components.items()
            },
            **self.agreement.figures(),
        }


class Tally:
    """What `score` has seen so far. A rollout is right from an `acc` of `right_at`."""

    def __init__(self, database: sqlite3.Connection, scorer: Scorer, right_at: float) -> None:
        self.sources: dict[str, _Source] = {}
        self._scorer, self._right_at = scorer, right_at
        self._outcomes = Outcomes(database)
        self._excluded = self._ungraded = 0
        self._first_failures: dict[Status, str] = {}
        self._forms_without_template: Counter[str] = Counter()

    def add(self, rollout: FileRollout, sample: Sample, verdict: Verdict, acc: float) -> None:
        """Count one rollout, whose `sample` was scored."""
        name, where, label = sample.data_source, rollout.row.where, rollout.label
        if (source := self.sources.get(name)) is None:
            source = self.sources[name] = _Source(name, len(self.sources), self._scorer)
        source.add(verdict, acc)
        if sample.opened is None and isinstance(text := sample.response, str) and text:
            self._forms_without_template["absent" if sample.bare_reply() else sample.turns[0].reasoning_form] += 1
        self._excluded += verdict.excluded
        if verdict.cause and verdict.status not in self._first_failures:
            self._first_failures[verdict.status] = f"{where}: {excerpt(verdict.cause)}"
        # Any other failure counts as a wrong answer, as it does in training.
        if verdict.status in FAILED and (verdict.excluded or request_error(rollout.row)):
            self._ungraded += 1
            return
        is_right = verdict.has_reward and acc >= self._right_at
        if label is not None and source.is_ranked:  # the label names the better rollout, and a tie is no win
            wins = verdict.reward - turn_total(verdict)
            source.agreement.add(label, verdict.has_reward and wins > 0.5, wins, where, sample, verdict)
        elif label is not None:
            source.agreement.add(label, is_right, verdict.score, where, sample, verdict)
        source.names_groups |= sample.group_id is not None
        if not rollout.is_copy and (group := _group(sample)):
            self._outcomes.add(source.number, group, source.vote(verdict, is_right), verdict)
        elif verdict.criteria:
            self._outcomes.add(source.number, None, SILENT, verdict)

    def summary(self, judge_usage: Mapping[str, int], warnings: list[str]) -> Summary:
        """Work the figures out. `warnings` are the input's."""
        by_prompt = self._outcomes.by_prompt([one.route if one.has_answers else None for one in self.sources.values()])
        sources = {}
        for name, source in sorted(self.sources.items()):
            sampled = by_prompt.get(source.number, {})
            has_groups = source.names_groups or "pass@2" in sampled
            sources[name] = (
                source.figures() | (sampled if has_groups else {}) | self._outcomes.by_criterion(source.number)
            )
        notes = [f"First {status.value}: {cause}" for status, cause in self._first_failures.items()]
        if self._excluded:
            notes.append(f"Excluded from training: {self._excluded} of the rows.")
        if self._ungraded and any("pass@1" in one or "agreement" in one for one in sources.values()):
            notes.append(f"Not in pass@k, maj@k or the agreement: {self._ungraded} of the failed rows.")
        return Summary(sources, dict(judge_usage), notes, [*warnings, *self._warnings()])

    def _warnings(self) -> Iterator[str]:
        closing, bare = self._forms_without_template["no_opening"], self._forms_without_template["absent"]
        if closing and bare:
            yield (
                f"{closing} of the responses close reasoning that nothing opens, so the chat template may open it. "
                f"If so, the {bare} with no marker never finished theirs, but were graded as replies. "
                "Pass --tokenizer for prompts of chat messages, or give each prompt as the template's text."
            )


def _group(sample: Sample) -> Hashable:
    """Name a rollout's group: by its id, or else by its prompt. Python hashes -1 as -2, so numbers go as text."""
    if sample.group_id is not None:
        return sample.step, str(sample.group_id)
    return (sample.step, str(sample.prompt), str(sample.ground_truth)) if sample.prompt else None
