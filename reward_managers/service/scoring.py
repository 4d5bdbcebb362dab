"""What every route does with its samples: admit, score in time, count and record them."""

import asyncio
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from cachetools import TTLCache
from fastapi import HTTPException, Request
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from reward_managers.errors import ConfigError, InputError
from reward_managers.integrations.reward import plain_rewards
from reward_managers.ledger.client import Recorder
from reward_managers.rollouts.messages import prompt_id
from reward_managers.rollouts.replies import without_end_tokens
from reward_managers.scoring.scorer import DEFAULT_RUN, Scorer, Setup
from reward_managers.service.guard import RecoveringGuard
from reward_managers.tools.token_counts import TokenCounter
from reward_managers.types import FAILED, Origin, Sample, Verdict

SAMPLES_IN_A_STEP = 1024
"""Samples that name no step are numbered by their arrival, so that the ledger has curves."""

MAX_BACKLOG_BYTES = 2**29
MAX_SOURCES = 1024
# Longer than a client waits before it tries again.
_REMEMBERED_SECONDS, _REMEMBERED_REQUESTS = 300, 16_384
# No client gives up sooner, and asking whether it has costs as much as grading.
_LEAST_PATIENCE_SECONDS = 0.2
# A verifier's own deadline comes first, since it knows whose fault a time-out is.
_SHARE_FOR_THE_VERIFIER = 0.9


@dataclass(slots=True)
class _EqualRequests:
    """Requests with one path and body: the retries of one rollout, or equal rollouts of one group."""

    step: int
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    answered: int = 0
    is_open: bool = True
    """A request has come since the last answer."""
    verdict: Verdict | None = None
    scoring: "asyncio.Task[Verdict] | None" = None


class Service:
    """Scores for all routes. No sample takes longer than `deadline`, and at most `backlog` wait or run."""

    def __init__(self, setup: Setup, tokenizer: Any, deadline: float, backlog: int) -> None:
        options = setup.options
        options.process_reward.refuse("the service")
        timeout = min(options.compute_score_timeout, _SHARE_FOR_THE_VERIFIER * deadline)
        # The service records, since only it can tell a retry from a rollout.
        setup = setup.with_options({"compute_score_timeout": timeout, "ledger": ""})
        self.scorer = Scorer.of(setup._replace(favours_quick_calls=True))
        self.guard = self.scorer.guard = RecoveringGuard(options.max_failure_rate)
        if self.scorer.penalty and not tokenizer:
            raise ConfigError("The overlong penalty counts tokens, so the service needs --tokenizer.")
        self._tokens = TokenCounter(tokenizer, self.scorer, {}, from_trainer=True) if tokenizer else None
        run, text_chars = options.run or DEFAULT_RUN, options.ledger_text_chars
        self.recorder = Recorder(options.ledger, run, text_chars=text_chars) if options.ledger else None
        self._arrivals = SAMPLES_IN_A_STEP * self.recorder.last_step() if self.recorder else 0
        self._deadline, self._backlog = deadline, backlog
        self._held_samples = self._held_bytes = 0
        self._sources: set[str] = set()
        self._lock = threading.Lock()
        self._equal: TTLCache[bytes, _EqualRequests] = TTLCache(_REMEMBERED_REQUESTS, _REMEMBERED_SECONDS + deadline)
        self.metrics = CollectorRegistry()
        shared: dict[str, Any] = {"namespace": "reward_managers", "registry": self.metrics}
        self._statuses = Counter("samples", "Samples answered, by status.", ("data_source", "status"), **shared)
        self._seconds = Histogram("request_seconds", "The time from a request's arrival to its answer.", **shared)
        self._refusals = Counter("refused_requests", "Requests refused for the backlog.", **shared)
        Gauge("backlog", "Samples that wait or run.", **shared).set_function(lambda: self._held_samples)
        Gauge("broken_sources", "Sources that mostly fail.", **shared).set_function(lambda: len(self.guard.broken))

    def close(self) -> None:
        """End the workers and flush the ledger."""
        self.scorer.close()
        if self.recorder:
            self.recorder.close()

    @contextmanager
    def admitted(self, n_samples: int, n_bytes: int) -> Iterator[None]:
        """Hold a request's place in the backlog, or refuse it."""
        if n_samples > self._backlog:
            raise HTTPException(413, f"samples: {n_samples:,} are more than --backlog, {self._backlog:,}. Send fewer.")
        if self._held_samples + n_samples > self._backlog or self._held_bytes + n_bytes > MAX_BACKLOG_BYTES:
            self._refusals.inc()
            held = f"{self._held_samples:,} samples of {self._held_bytes:,} bytes are waiting"
            limits = f"the limits are --backlog, {self._backlog:,}, and {MAX_BACKLOG_BYTES:,} bytes"
            raise HTTPException(429, f"The service is full: {held}, and {limits}.", {"Retry-After": "1"})
        self._held_samples, self._held_bytes = self._held_samples + n_samples, self._held_bytes + n_bytes
        start = time.perf_counter()
        try:
            yield
        finally:
            self._held_samples, self._held_bytes = self._held_samples - n_samples, self._held_bytes - n_bytes
            self._seconds.observe(time.perf_counter() - start)

    def score_batch(self, samples: Sequence[Sample]) -> list[Verdict]:
        """Score whole groups. It blocks, so call it in a thread."""
        for source in {sample.data_source for sample in samples}:
            self._check_source(source)
        samples = list(map(self._read, samples))
        verdicts = self.scorer.score(samples)
        step = self._step_of(len(samples))
        for sample in samples:
            sample.step = step if sample.step is None else sample.step
        self._account(samples, verdicts)
        return verdicts

    async def score_one(self, request: Request, digest: bytes, sample: Sample) -> Verdict:
        """Score a sample whose client tries again and names no rollout. `digest` is that of its path and body.

        Equal requests share one scoring. Each answer that reaches its client is one rollout in the ledger, and a
        request that got none is the same rollout as its retry.
        """
        source = sample.data_source
        self._check_source(source)
        if self.scorer.groups.rewards and self.scorer.groups.applies_to(source):
            raise InputError(
                f"{source!r} has a group_reward, but this route gets one rollout at a time. Use /v1/score."
            )
        if self.scorer.options.exclude_truncated:
            raise InputError(
                "exclude_truncated is set, but this route's trainer cannot leave a row out. Use /v1/score, or serve "
                "without that option."
            )
        sample, step = self._read(sample), self._step_of(1)
        equal = self._equal.get(digest) or self._equal.setdefault(digest, _EqualRequests(step))
        if not equal.is_open:
            equal.step, equal.is_open = step, True
        number, step, arrival = equal.answered, equal.step, time.monotonic()
        if (verdict := equal.verdict) is None:
            equal.scoring = equal.scoring or asyncio.create_task(self._score(equal, sample))
            verdict = await asyncio.shield(equal.scoring)
        is_heard = time.monotonic() - arrival < _LEAST_PATIENCE_SECONDS or not await request.is_disconnected()
        if self.recorder:
            prompt = prompt_id(source, sample.prompt or "", sample.ground_truth)
            name = f"{equal.name}-{equal.answered if is_heard else number}"
            sample.origin = Origin(name, step, group_id=f"{prompt}-{step}", prompt_id=prompt)
        (reward,) = plain_rewards([sample], [verdict])
        self._account([sample], [replace(verdict, reward=reward, excluded=False) if verdict.excluded else verdict])
        if is_heard:
            equal.answered, equal.is_open = equal.answered + 1, False
        return verdict

    async def _score(self, equal: _EqualRequests, sample: Sample) -> Verdict:
        try:
            verdict = await self.scorer.ascore_rollout(sample, self._deadline)
        finally:
            equal.scoring = None
        if verdict.has_reward:
            equal.verdict = verdict
        return verdict

    def _check_source(self, source: str) -> None:
        if source not in self._sources:
            if len(self._sources) >= MAX_SOURCES:
                raise InputError(
                    f"data_source: the service has seen {MAX_SOURCES:,} sources, and takes no further one."
                )
            self.scorer.verifier.for_source(source)
            self._sources.add(source)

    def _read(self, sample: Sample) -> Sample:
        """Read the response as the trainer's tokens, or else take the end tokens off its text."""
        sample = sample.readable()
        if self._tokens:
            sample.opened = self._tokens.opened_by(sample.prompt)
            (read,) = self._tokens.measured([sample], self.scorer.options.max_resp_len)
            read.n_tokens, read.truncated = sample.n_tokens or read.n_tokens, sample.truncated or read.truncated
            return read
        if isinstance(sample.response, str) and sample.response:
            sample.response = without_end_tokens(sample.response)
            if not sample.response:  # a policy that stops at once has answered wrongly, and is not excused
                sample.n_tokens = sample.n_tokens or 1
        return sample

    def _step_of(self, n_samples: int) -> int:
        with self._lock:
            self._arrivals += n_samples
            return (self._arrivals - n_samples) // SAMPLES_IN_A_STEP + 1

    def _account(self, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> None:
        """Count and record verdicts, and refuse to answer for a failure of a source that mostly fails."""
        if self.recorder:
            self.recorder.record(samples, verdicts, final=True)
        counts: dict[str, tuple[int, int]] = {}
        for sample, verdict in zip(samples, verdicts, strict=True):
            self._statuses.labels(sample.data_source, verdict.status.value).inc()
            rewarded, failed = counts.get(sample.data_source, (0, 0))
            counts[sample.data_source] = rewarded + verdict.has_reward, failed + (verdict.status in FAILED)
        reasons = [self.guard.review(source, *count) for source, count in counts.items()]
        if broken := next(filter(None, reasons), None):
            raise HTTPException(503, broken)
