"""Scores each rollout on its own: routes it to its verifier, and waits only where that cannot decide at once."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from reward_managers.errors import ConfigError, SampleFailure, UnknownSource
from reward_managers.execution.scoring_loop import Outcome, ScoringLoop
from reward_managers.rewards.base import Later, Verifier
from reward_managers.scoring.failure_guard import Ticket
from reward_managers.scoring.format_check import check_format
from reward_managers.scoring.group_stage import GroupStage
from reward_managers.scoring.verdicts import VerdictMaker
from reward_managers.types import Sample, Score, Status, Verdict

NO_GROUND_TRUTH = "no_ground_truth"
StartLoop = Callable[[], ScoringLoop]
"""Returns the scorer's loop. Its thread is started only once a sample has to wait."""


class RolloutStage:
    """One scorer's way from a sample to its own verdict."""

    def __init__(self, verifier: Verifier, verdicts: VerdictMaker, groups: GroupStage) -> None:
        self._verifier, self._verdicts, self._groups = verifier, verdicts, groups
        self._routes: dict[str, Verifier] = {}
        self._unreadable: Mapping[str, str] = {}

    def expect_format(self, unreadable: Mapping[str, str], sources: Sequence[str]) -> None:
        """Refuse a verifier that needs an unreadable part of the format: now for `sources`, else when it is routed."""
        self._unreadable, self._routes = unreadable, {}
        for source in sources:
            with suppress(UnknownSource):
                check_format(self._verifier.for_source(source), unreadable)

    def score_into(self, done: dict[int, Verdict], samples: Sequence[Sample], loop: StartLoop) -> None:
        """Put each row's verdict in `done`, which keeps the finished ones if scoring breaks down."""
        verdicts = self._verdicts
        verdicts.guard.raise_if_broken()
        routes = [self.route(sample.data_source, row) for row, sample in enumerate(samples)]
        rows = []
        for row, sample in enumerate(samples):
            if sample.is_empty:
                done[row] = verdicts.of_empty(routes[row], sample)
            else:
                rows.append(row)
        waiting: list[tuple[int, Ticket]] = []
        later: list[Later] = []

        def settle(row: int, ticket: Ticket, outcome: Outcome, seconds: float) -> None:
            done[row] = verdicts.of_outcome(routes[row], samples[row], ticket, outcome, seconds)
            if not isinstance(outcome, Score) or outcome.turn_rewards is not None:
                verdicts.guard.raise_if_broken()

        for row, ticket in zip(rows, verdicts.guard.admit([samples[row].data_source for row in rows]), strict=True):
            outcome, seconds = self._grade(routes[row], samples[row])
            if callable(outcome):
                waiting.append((row, ticket))
                later.append(outcome)
            else:
                settle(row, ticket, outcome, seconds)
        if waiting:
            loop().verify_all(later, lambda position, outcome, seconds: settle(*waiting[position], outcome, seconds))

    async def ascore(
        self, sample: Sample, loop: StartLoop, row: int | None = None, deadline: float | None = None
    ) -> Verdict:
        """Return one sample's verdict, without blocking the caller's event loop. `deadline` includes its queueing."""
        verdicts = self._verdicts
        verdicts.guard.raise_if_broken()
        route = self.route(sample.data_source, row)
        if sample.is_empty:
            return verdicts.of_empty(route, sample)
        ticket = verdicts.guard.admit((sample.data_source,))[0]
        outcome, seconds = self._grade(route, sample)
        if callable(outcome):
            try:
                outcome, seconds = await asyncio.wait_for(loop().verify(outcome), deadline)
            except asyncio.TimeoutError:
                outcome, seconds = SampleFailure.past_deadline(deadline or 0), deadline or 0
        return verdicts.of_outcome(route, sample, ticket, outcome, seconds)

    def route(self, data_source: str, row: int | None = None) -> Verifier:
        """Return a source's verifier. Where there is none, the error names the batch's `row`."""
        if data_source not in self._routes:
            try:
                route = self._verifier.for_source(data_source)
                check_format(route, self._unreadable)
                self._routes[data_source] = route
            except ConfigError as error:
                if row is None:
                    # verl would drop this rollout and go on, so the trainer's hook has to find the error here.
                    self._verdicts.guard.fatal_error = error
                elif isinstance(error, UnknownSource):
                    raise UnknownSource(data_source, error.problem, row) from None
                raise
        return self._routes[data_source]

    def _grade(self, route: Verifier, sample: Sample) -> tuple[Outcome | Later, float]:
        if sample.read_error:
            outside = sample.read_error_is_outside
            return SampleFailure(Status.ERROR, "unreadable row", sample.read_error, outside=outside), 0.0
        start = time.perf_counter()
        outcome: Outcome | Later
        try:
            if self._groups.rewards and route.reads_answer and self._groups.only_votes(sample):
                answer = route.extract_answer(sample)
                extras = {**route.default_extras, **({"pred": answer or ""} if "pred" in route.default_extras else {})}
                outcome = Score(route.min_score, extras, answer, NO_GROUND_TRUTH)
            else:
                outcome = route.grade(sample)
        except ConfigError as error:
            outcome = error
        except Exception as error:
            outcome = SampleFailure.from_exception(error)
        return outcome, time.perf_counter() - start
