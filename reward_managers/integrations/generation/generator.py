"""Scores each prompt's samples as soon as the engine has finished them."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any

from reward_managers.errors import ConfigError, GenerationError, InputError, RewardManagersError
from reward_managers.integrations.generation.metrics import reward_metrics
from reward_managers.integrations.generation.types import Completion, Engine, Request, ScoredGroup
from reward_managers.integrations.reward import Reward, as_scorer, plain_rewards
from reward_managers.rollouts.messages import Messages
from reward_managers.types import Origin, Sample

logger = logging.getLogger(__name__)

MAX_PENDING = 256
REQUEST_SECONDS = 3600.0
_ABORT_SECONDS = 5.0


def check_limits(max_pending: int, timeout: float) -> None:
    """Refuse limits that no request could run under."""
    if not isinstance(max_pending, int) or max_pending < 1:
        raise ConfigError(f"max_pending must be a whole number of at least 1, not {max_pending!r}.")
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise ConfigError(f"timeout must be a positive, finite number of seconds, not {timeout!r}.")


class ScoredGenerator:
    """Generates with an engine, and scores each request's samples as a group. Use it from the engine's event loop.

    At most `max_pending` requests are being generated or scored; more wait their turn, outside the engine. From its
    turn on, a request has `timeout` seconds. `peers` generators on `nodes` machines share the cores and any quota.
    """

    def __init__(
        self,
        engine: Engine,
        tokenizer: Any,
        reward: Reward = (),
        *,
        compute_score: Callable[..., Any] | None = None,
        max_pending: int = MAX_PENDING,
        timeout: float = REQUEST_SECONDS,
        peers: int = 1,
        nodes: int = 1,
        **options: Any,
    ) -> None:
        check_limits(max_pending, timeout)
        if getattr(tokenizer, "eos_token_id", None) is None:
            raise ConfigError("The tokenizer has no eos_token_id, which a response that stops at once must be given.")
        self._scorer = as_scorer(reward, compute_score, peers, nodes, **options)
        self._engine = engine
        self._eos: int = tokenizer.eos_token_id
        self._reader = self._scorer.token_reader(tokenizer)
        self._max_pending = max_pending
        self._timeout = timeout
        self._turns = asyncio.Semaphore(max_pending)
        # Not `ascore`, which runs an async reward on this loop: one that blocks would stop the engine with it.
        self._threads = ThreadPoolExecutor(max_pending, thread_name_prefix="reward-group")
        self._running: dict[str, asyncio.Task[ScoredGroup]] = {}
        self._closed: asyncio.Future[None] | None = None

    async def generate(self, request: Request) -> ScoredGroup:
        """Generate and score a request's samples. Raise `GenerationError` if the engine fails or time is up."""
        closed = self._closing()
        async with self._turns:
            self._check(request)
            work = self._running[request.request_id] = asyncio.create_task(self._work(request))
            try:
                # Unlike `wait_for`, this returns on time even if the engine ignores its cancellation.
                waited: list[asyncio.Future[Any]] = [work, closed]
                await asyncio.wait(waited, timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED)
                if work.done() and not work.cancelled():
                    return work.result()
                reason = "was cancelled" if work.done() or closed.done() else f"timed out after {self._timeout:g} s"
                raise GenerationError(f"Request {request.request_id} {reason}.")
            finally:
                del self._running[request.request_id]
                if work.cancel():
                    work.add_done_callback(_report_late_failure)

    async def stream(self, requests: Iterable[Request]) -> AsyncIterator[tuple[Request, "asyncio.Future[ScoredGroup]"]]:
        """Yield each request once, as it finishes, with a future whose `result()` returns its group or raises.

        `requests` is read only as fast as results are taken, so it must not wait for them.
        """
        waiting = iter(requests)
        pending: dict[asyncio.Task[ScoredGroup], Request] = {}
        try:
            while True:
                for request in islice(waiting, self._max_pending - len(pending)):
                    pending[asyncio.create_task(self.generate(request))] = request
                if not pending:
                    return
                done, _ = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    yield pending.pop(task), task
        finally:
            for task in pending:
                task.cancel()

    async def next_attempt(self) -> int:
        """Return the `attempt` for this launch's requests: 0 for a new run, or without a ledger."""
        recorder = self._scorer.recorder
        return await asyncio.to_thread(recorder.next_attempt) if recorder else 0

    async def aclose(self) -> None:
        """Fail the requests that are still pending, end the reward's workers and flush the ledger."""
        if not (closed := self._closing()).done():
            closed.set_result(None)
        if running := list(self._running.values()):
            # `generate` cancels each. The engine must hear of that before its owner stops it.
            await asyncio.wait(running, timeout=_ABORT_SECONDS)
        self._threads.shutdown(wait=False, cancel_futures=True)
        await asyncio.to_thread(self._scorer.close)

    def _closing(self) -> "asyncio.Future[None]":
        if self._closed is None:
            self._closed = asyncio.get_running_loop().create_future()
        return self._closed

    def _check(self, request: Request) -> None:
        """Refuse a request that is bound to fail, before the engine spends time on it."""
        if self._closing().done():
            raise GenerationError(f"Request {request.request_id} came to a generator that is closed.")
        if request.request_id in self._running:
            raise InputError(f"Two pending requests have the request_id {request.request_id!r}.")
        if broken := self._scorer.fatal_error:
            raise type(broken)(*broken.args)
        self._scorer.verifier.for_source(request.data_source)

    async def _work(self, request: Request) -> ScoredGroup:
        try:
            prompt = self._prompt(request)
            origins = self._announce(request, prompt)
            completions = [self._as_trained_on(completion) for completion in await self._engine.generate(request)]
            if not completions or len(completions) != len(origins):
                counts = f"{len(completions)} samples, not {len(origins)}"
                raise GenerationError(f"For request {request.request_id} the engine gave {counts}.")
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, self._score, request, prompt, completions, origins)
        except RewardManagersError:
            raise
        except (Exception, SystemExit) as error:  # a SystemExit that leaves a task ends its loop
            raise GenerationError(f"Request {request.request_id} failed: {describe(error)}") from error

    def _prompt(self, request: Request) -> str | Messages | None:
        """Return the prompt, if the reward or the ledger reads it."""
        if request.prompt is not None:
            return request.prompt if isinstance(request.prompt, str) else list(request.prompt)
        if not (self._scorer.needs_prompt or self._scorer.recorder):
            return None
        # An image's place may be held by a negative id.
        return self._reader.decoder.decode([token for token in request.prompt_token_ids if token >= 0])

    def _announce(self, request: Request, prompt: str | Messages | None) -> list[Origin]:
        name, recorder = request.request_id, self._scorer.recorder
        first = Origin("", request.step, request.split, name, request.attempt, len(request.prompt_token_ids))
        origins = [first._replace(rollout_id=f"{name}-{index}") for index in range(self._engine.n_samples(request))]
        if recorder:
            source, truth = request.data_source, request.ground_truth
            recorder.announce([Sample(source, "", truth, prompt=prompt, origin=origin) for origin in origins])
        return origins

    def _as_trained_on(self, completion: Completion) -> Completion:
        """Give an empty response that stopped its EOS, as a trainer does."""
        if len(completion.token_ids) or completion.finish_reason != "stop":
            return replace(completion, token_ids=[int(token) for token in completion.token_ids])
        logprobs, mask = (
            None if completion.logprobs is None else [0.0],
            None if completion.response_mask is None else [1],
        )
        return Completion([self._eos], "stop", logprobs, mask)

    def _score(
        self, request: Request, prompt: str | Messages | None, completions: list[Completion], origins: Sequence[Origin]
    ) -> ScoredGroup:
        samples = [self._sample(request, prompt, completion) for completion in completions]
        for sample, origin in zip(samples, origins, strict=True):
            sample.origin = origin
        verdicts = self._scorer.score(samples)
        metrics = reward_metrics(self._scorer, request.data_source, completions, verdicts)
        return ScoredGroup(request, completions, plain_rewards(samples, verdicts), metrics, verdicts)

    def _sample(self, request: Request, prompt: str | Messages | None, completion: Completion) -> Sample:
        ids, ending = completion.token_ids, completion.finish_reason
        # Where the engine ended a sample that had not stopped, that length was its limit.
        limit = None if ending == "stop" else len(ids)
        (reading,) = self._reader.read(
            [ids], masks=[completion.response_mask], prompts=[request.prompt_token_ids], limit=limit
        )
        if ending == "error":
            reading = reading._replace(read_error="the engine ended the sample with finish_reason='error'")
        return Sample.from_reading(
            reading,
            request.data_source,
            request.ground_truth,
            request.extra_info,
            prompt=prompt,
            group_id=request.request_id,
            step=request.step,
            read_error_is_outside=ending == "error",
        )


def describe(error: BaseException) -> str:
    """Describe an error with its cause: vLLM's own have no message, and a cause does not survive pickling."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return f"{text}, from {error.__cause__!r}" if error.__cause__ else text


def _report_late_failure(work: "asyncio.Task[ScoredGroup]") -> None:
    if not work.cancelled() and (error := work.exception()):
        logger.warning("After it was given up: %s", error)
