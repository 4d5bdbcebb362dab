"""Turns a verifier's outcome into a verdict: applies the length penalty, and decides what a failure is worth."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from reward_managers.config import Options
from reward_managers.errors import ConfigError, SampleFailure
from reward_managers.execution.scoring_loop import Outcome
from reward_managers.rewards.base import Verifier
from reward_managers.scoring.failure_guard import FailureGuard, Ticket
from reward_managers.scoring.shaping import OverlongPenalty
from reward_managers.types import FAILED, MAX_EXPLANATION_CHARS, Extra, Sample, Score, Status, Verdict


class VerdictMaker:
    """Makes one scorer's verdicts, and counts their failures in `guard`."""

    def __init__(self, options: Options, penalty: OverlongPenalty | None, peers: int) -> None:
        self.guard = FailureGuard(options.max_failure_rate, peers)
        self._options, self._penalty = options, penalty
        self._lowest_scores: dict[str, float] = defaultdict(lambda: math.inf)

    def of_outcome(self, route: Verifier, sample: Sample, ticket: Ticket, outcome: Outcome, seconds: float) -> Verdict:
        """Make the verdict of a sample that a verifier has seen."""
        if isinstance(outcome, Score):
            given = outcome.turn_rewards
            if given is None or sample.turns_unknown or len(given) == len(sample.policy_turns):
                return self._scored(sample, outcome, seconds)
            outcome = wrong_turn_count(len(given), len(sample.policy_turns))
        failure = self.guard.count(ticket, outcome, sample)
        score = self._failure_score(route, sample)
        penalty, extras = self._penalised(route.default_extras, sample.n_tokens)
        verdict = Verdict(failure.status, score, score + penalty, extras, cause=str(failure), seconds=seconds)
        verdict.excluded, verdict.outside = self._excludes(failure, sample), failure.outside
        verdict.data_source, verdict.penalty = sample.data_source, penalty
        return verdict

    def of_empty(self, route: Verifier, sample: Sample) -> Verdict:
        """Make the verdict of a rollout in which the policy wrote nothing."""
        score, (_, extras) = self._failure_score(route, sample), self._penalised(route.default_extras, 0)
        score = min(score, self._lowest_scores[sample.data_source])
        return Verdict(Status.EMPTY, score, 0.0, extras, excluded=True, data_source=sample.data_source)

    def of_failed_group(self, route: Verifier, sample: Sample, verdict: Verdict, failure: SampleFailure) -> Verdict:
        """Take a rollout's reward away because its group's could not be had. Its score and `acc` stay."""
        return replace(
            verdict,
            status=failure.status,
            # The group's own scores count, since a trainer's scorer has seen no others.
            reward=min(self._failure_score(route, sample), verdict.score) + self._penalised({}, sample.n_tokens)[0],
            extras={"acc": verdict.score, **verdict.extras},
            cause=str(failure),
            reason=None,
            turn_rewards=None,
            excluded=self._excludes(failure, sample),
            outside=failure.outside,
        )

    def settle(self, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> None:
        """Give the failed rows their fallback rewards, in place, once all other rewards are final."""
        failed = [row for row, verdict in enumerate(verdicts) if not verdict.has_reward and verdict.status in FAILED]
        if not failed:
            return
        groups: dict[object, list[Verdict]] = defaultdict(list)
        keys = [row if sample.group_id is None else group_key(sample) for row, sample in enumerate(samples)]
        for key, verdict in zip(keys, verdicts, strict=True):
            groups[key].append(verdict)
        rewarded = {key for key, verdict in zip(keys, verdicts, strict=True) if verdict.has_reward}
        for row in failed:
            if keys[row] not in rewarded:
                sample, verdict = samples[row], verdicts[row]
                wrong_answer = self._lowest_scores[sample.data_source] + self._penalised({}, sample.n_tokens)[0]
                verdict.reward = min(verdict.reward, wrong_answer)
        for key in {keys[row] for row in failed}:
            settle_group(groups[key])

    def _scored(self, sample: Sample, score: Score, seconds: float) -> Verdict:
        total = score.value + sum(score.turn_rewards) if score.turn_rewards else score.value
        if total < self._lowest_scores[sample.data_source]:
            self._lowest_scores[sample.data_source] = total
        penalty, extras = self._penalised(score.extras, sample.n_tokens) if self._penalty else (0.0, score.extras)
        reason = score.reason or ("overlong" if penalty else None)
        excluded = sample.truncated and self._options.exclude_truncated
        return Verdict(
            Status.OK,
            score.value,
            total + penalty,
            extras,
            score.answer,
            None,
            seconds,
            reason,
            score.turn_rewards,
            excluded,
            sample.data_source,
            score.explanation and score.explanation[:MAX_EXPLANATION_CHARS],
            score.terms,
            penalty,
            score.criteria,
        )

    def _excludes(self, failure: SampleFailure, sample: Sample) -> bool:
        setting = self._options.exclude_failed
        is_excused = failure.outside if setting == "auto" else setting
        return is_excused or (self._options.exclude_truncated and sample.truncated)

    def _penalised(self, extras: Mapping[str, Extra], n_tokens: int | None) -> tuple[float, Mapping[str, Extra]]:
        if self._penalty is None:
            return 0.0, extras
        if n_tokens is None:
            raise ConfigError("The overlong penalty needs each response's length in tokens, and so a tokenizer.")
        penalty = self._penalty(n_tokens)
        if self._options.overlong_buffer_cfg.log:
            extras = {**extras, "overlong_reward": penalty, "overlong": penalty < 0}
        return penalty, extras

    def _failure_score(self, route: Verifier, sample: Sample) -> float:
        return route.min_score_for(sample) if self._options.failure_score is None else self._options.failure_score


def group_key(sample: Sample) -> object:
    """Return what the samples of one group have in common."""
    return sample.data_source, sample.step, sample.group_id


def settle_group(group: Sequence[Verdict]) -> None:
    """Lower a group's failures to its lowest reward, in place, and give the excused ones its mean.

    The mean is for a trainer that cannot leave a row out: it moves no baseline, and has no advantage.
    """
    excused, blamed = list[Verdict](), list[Verdict]()
    for verdict in group:
        if verdict.status in FAILED:
            (excused if verdict.outside and verdict.excluded else blamed).append(verdict)
    counted = [verdict for verdict in group if verdict.has_reward] + blamed or excused
    lowest = min((verdict.reward for verdict in counted), default=0.0)
    for verdict in blamed:
        verdict.reward = lowest
    mean = fmean([verdict.reward for verdict in group if not verdict.excluded] or [lowest])
    for verdict in excused:
        verdict.reward = mean


def wrong_turn_count(given: int, turns: int) -> SampleFailure:
    """Make the failure of a score that has more or fewer turn rewards than the policy has turns."""
    return SampleFailure(Status.INVALID, "wrong number of turn rewards", f"{given} for {turns} turns of the policy")
