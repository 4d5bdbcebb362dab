"""Samples in, verdicts out: route, verify, validate, shape, record."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from reward_managers.config import Options
from reward_managers.errors import ConfigError, RewardManagersError, SampleFailure
from reward_managers.scoring.choice import choose_verifier
from reward_managers.scoring.columns import Columns
from reward_managers.scoring.engine import Engine, Outcome
from reward_managers.scoring.guard import FailureGuard
from reward_managers.scoring.runtime import LocalRuntime
from reward_managers.scoring.shaping import OverlongPenalty
from reward_managers.types import Extra, Origin, Sample, Score, Status, Verdict
from reward_managers.verifiers.base import Verifier

if TYPE_CHECKING:
    from reward_managers.ledger.client import Recorder

logger = logging.getLogger(__name__)

DEFAULT_RUN = "default"


class Scorer:
    """Usable from any thread or event loop. `peers` scorers of one run are spread over `nodes` machines."""

    def __init__(
        self,
        options: Options,
        compute_score: Callable[..., Any] | None = None,
        *,
        penalize_overlong: bool = False,
        peers: int = 1,
        nodes: int = 1,
        function_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self._recipe = partial(
            Scorer,
            options,
            compute_score,
            penalize_overlong=penalize_overlong,
            peers=peers,
            nodes=nodes,
            function_kwargs=function_kwargs,
        )
        self.options = options
        self.penalty = OverlongPenalty.from_options(options) if penalize_overlong else None
        if options.overlong_buffer_cfg.enable and not penalize_overlong:
            logger.warning("overlong_buffer_cfg is enabled, but only reward_manager=dapo applies it, as in verl.")
        self.verifier = choose_verifier(options, compute_score, function_kwargs)
        self.needs_prompt = self.verifier.needs_prompt or bool(options.ledger and options.ledger_text_chars)
        self.fatal_error: RewardManagersError | None = None
        """Once set, every call raises it."""
        self._new_runtime = partial(
            LocalRuntime, options.compute_score_timeout, options.concurrency, peers, neighbours=-(-peers // nodes)
        )
        self._nodes = nodes
        self._guard = FailureGuard(options.max_failure_rate)
        self._columns = Columns({**self.verifier.blank, **options.extra_keys})
        self._routes: dict[str, Verifier] = {}
        self._warned_of_failure_score = False
        self._lock = threading.Lock()
        self._engine: Engine | None = None
        self._recorder: Recorder | None = None
        self._closers: list[Callable[[], Any]] = []
        self._open_ledger()

    @property
    def recorder(self) -> "Recorder | None":
        return self._recorder or self._open_ledger()

    def score(self, samples: Sequence[Sample], origins: Sequence[Origin] | None = None) -> list[Verdict]:
        verdicts: dict[int, Verdict] = {}
        try:
            self._score_into(verdicts, samples)
        except RewardManagersError as error:
            self._record(origins, samples, [verdicts.get(row) or _unscored(error) for row in range(len(samples))])
            raise
        ordered = [verdicts[row] for row in range(len(samples))]
        self._record(origins, samples, ordered)
        return ordered

    async def ascore(self, sample: Sample, origins: Sequence[Origin] | None = None) -> Verdict:
        try:
            self._raise_if_broken()
            route = self._route(sample.data_source)
            if sample.is_empty:
                verdict = self._empty(route)
            else:
                ticket = self._guard.admit(1)[0]
                attempt = _at_once(route, sample) or await self._running_engine().verify(route, sample)
                verdict = self._verdict(route, sample, ticket, *attempt)
        except RewardManagersError as error:
            self._record(origins, (sample,), (_unscored(error),))
            raise
        self._record(origins, (sample,), (verdict,))
        self._raise_if_broken()
        return verdict

    def columns(self, verdicts: Sequence[Verdict]) -> dict[str, list[Extra]]:
        return self._columns.table(verdicts)

    def row(self, verdict: Verdict) -> dict[str, Extra]:
        return self._columns.row(verdict)

    def close(self) -> None:
        """End the workers and flush the ledger. A later call starts them again."""
        with self._lock:
            closers, self._closers, self._engine, self._recorder = self._closers, [], None, None
        for close in reversed(closers):
            close()

    def __enter__(self) -> "Scorer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe, ()

    def _score_into(self, verdicts: dict[int, Verdict], samples: Sequence[Sample]) -> None:
        self._raise_if_broken()
        routes = [self._route(sample.data_source, row) for row, sample in enumerate(samples)]
        rows = []
        for row, sample in enumerate(samples):
            if sample.is_empty:
                verdicts[row] = self._empty(routes[row])
            else:
                rows.append(row)
        waiting: list[tuple[int, int]] = []

        def settle(row: int, ticket: int, outcome: Outcome, seconds: float) -> None:
            verdicts[row] = self._verdict(routes[row], samples[row], ticket, outcome, seconds)
            self._raise_if_broken()

        for row, ticket in zip(rows, self._guard.admit(len(rows)), strict=True):
            if attempt := _at_once(routes[row], samples[row]):
                settle(row, ticket, *attempt)
            else:
                waiting.append((row, ticket))
        if waiting:
            self._running_engine().verify_all(
                [(routes[row], samples[row]) for row, _ in waiting],
                lambda position, outcome, seconds: settle(*waiting[position], outcome, seconds),
            )

    def _route(self, data_source: str, row: int | None = None) -> Verifier:
        if data_source not in self._routes:
            try:
                self._routes[data_source] = self.verifier.for_source(data_source)
            except ConfigError as error:
                if row is None:
                    # verl would drop this rollout and go on, so the trainer's hook has to find the error here.
                    self.fatal_error = error
                    raise
                named = f"data_source {data_source!r}"
                raise ConfigError(str(error).replace(named, f"{named} (row {row})", 1)) from error
        return self._routes[data_source]

    def _verdict(self, route: Verifier, sample: Sample, ticket: int, outcome: Outcome, seconds: float) -> Verdict:
        if isinstance(outcome, Score):
            if outcome.value < self._failure_score(route):
                self._warn_of_failure_score(route, outcome.value)
            reward, extras = self._shaped(outcome.value, outcome.extras, sample.n_tokens)
            return Verdict(Status.OK, outcome.value, reward, extras, outcome.answer, None, seconds)
        if isinstance(outcome, ConfigError):
            self.fatal_error = outcome
            raise outcome
        if error := self._guard.failed(ticket, outcome, sample.data_source):
            self.fatal_error = self.fatal_error or error
        score = self._failure_score(route)
        reward, extras = self._shaped(score, route.blank, sample.n_tokens)
        return Verdict(outcome.status, score, reward, extras, None, str(outcome), seconds)

    def _empty(self, route: Verifier) -> Verdict:
        _, extras = self._shaped(0.0, route.blank, 0)
        return Verdict(Status.EMPTY, self._failure_score(route), 0.0, extras)

    def _shaped(
        self, score: float, extras: Mapping[str, Extra], n_tokens: int | None
    ) -> tuple[float, Mapping[str, Extra]]:
        if self.penalty is None:
            return score, extras
        if n_tokens is None:
            raise ConfigError("The overlong penalty needs each response's length in tokens, and so a tokenizer.")
        penalty = self.penalty(n_tokens)
        if self.options.overlong_buffer_cfg.log:
            extras = {**extras, "overlong_reward": penalty, "overlong": penalty < 0}
        return score + penalty, extras

    def _failure_score(self, route: Verifier) -> float:
        return route.lowest if self.options.failure_score is None else self.options.failure_score

    def _warn_of_failure_score(self, route: Verifier, score: float) -> None:
        if not self._warned_of_failure_score:
            self._warned_of_failure_score = True
            logger.warning(
                "A sample scored %g, below failure_score=%g: a failure now pays better than that answer. "
                "Set failure_score to the lowest score that your reward gives.",
                score,
                self._failure_score(route),
            )

    def _raise_if_broken(self) -> None:
        if self.fatal_error:
            # A new object, since a traceback grows each time that one is raised.
            raise type(self.fatal_error)(*self.fatal_error.args)

    def _record(self, origins: Sequence[Origin] | None, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> None:
        if origins is not None and (recorder := self.recorder):
            recorder.record(origins, samples, verdicts)

    def _open_ledger(self) -> "Recorder | None":
        if not self.options.ledger:
            return None
        from reward_managers.ledger.client import Recorder

        with self._lock:
            if self._recorder is None:
                run, text_chars = self.options.run or DEFAULT_RUN, self.options.ledger_text_chars
                self._recorder = Recorder(self.options.ledger, run, text_chars=text_chars, nodes=self._nodes)
                self._closers.append(weakref.finalize(self, self._recorder.close))
            return self._recorder

    def _running_engine(self) -> Engine:
        with self._lock:
            if self._engine is None or self._engine.pid != os.getpid():
                self._engine = Engine(self.verifier, self._new_runtime())
                self._closers.append(weakref.finalize(self, self._engine.close))
            return self._engine


def _at_once(route: Verifier, sample: Sample) -> tuple[Outcome, float] | None:
    if sample.defect:
        return SampleFailure(Status.ERROR, "unreadable row", sample.defect), 0.0
    start = time.perf_counter()
    outcome: Outcome | None
    try:
        outcome = route.at_once(sample)
    except ConfigError as error:
        outcome = error
    except Exception as error:
        outcome = SampleFailure.from_exception(error)
    return None if outcome is None else (outcome, time.perf_counter() - start)


def _unscored(error: RewardManagersError) -> Verdict:
    return Verdict(Status.ERROR, 0.0, 0.0, cause=str(SampleFailure(Status.ERROR, type(error).__name__, str(error))))
