"""Feeds generation actors from the trainer's process."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from reward_managers.errors import ConfigError, RewardManagersError
from reward_managers.integrations.generation import GenerationError, Request, ScoredGroup
from reward_managers.integrations.generation.generator import MAX_PENDING, REQUEST_SECONDS, check_limits
from reward_managers.integrations.vllm.engine import EngineDied, NotStarted

Outcome = tuple[Request, "Future[ScoredGroup]"]
_GREETING_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class _Sent:
    request: Request
    actor: int
    deadline: float


def stream(
    actors: Sequence[Any],
    requests: Iterable[Request],
    *,
    max_pending: int = MAX_PENDING,
    timeout: float = 2 * REQUEST_SECONDS,
) -> Iterator[Outcome]:
    """Spread requests over actors, and yield each once with a future, as `ScoredGenerator.stream` does.

    An actor holds at most `max_pending` requests. `timeout` counts from sending. It covers what an actor cannot
    report: that it is frozen, or never got its GPU.
    """
    check_limits(max_pending, timeout)
    if not isinstance(actors, Sequence) or not actors:
        raise ConfigError(f"stream needs a list of one or more actors, not {actors!r}.")
    return _Dispatch(actors, max_pending, timeout).run(requests)


class _Dispatch:
    """Sends each request to the least busy actor. One that an actor never began goes to another."""

    def __init__(self, actors: Sequence[Any], max_pending: int, timeout: float) -> None:
        self._actors = actors
        self._max_pending = max_pending
        self._timeout = timeout
        self._sent: dict[Any, _Sent] = {}
        self._load = [0] * len(actors)
        self._lost: dict[int, str] = {}
        self._unsent: deque[Request] = deque()
        # Ray delivers calls in order, so an actor that fails this one has seen none of the requests.
        self._greetings = [actor.__ray_ready__.remote() for actor in actors]
        # A request that kills its actor at once could overtake the answer, and would then be sent to the next actor.
        ray.wait(self._greetings, num_returns=len(actors), timeout=_GREETING_SECONDS)

    def run(self, requests: Iterable[Request]) -> Iterator[Outcome]:
        try:
            for request in requests:
                self._unsent.append(request)
                while self._unsent:
                    yield from self._advance()
            while self._unsent or self._sent:
                yield from self._advance()
        finally:
            if ray.is_initialized():
                for reference in self._sent:
                    ray.cancel(reference)

    def _advance(self) -> Iterator[Outcome]:
        """Send one request if there is room for it, or else wait for one to end."""
        if self._unsent and (not self._sent or self._least_load() < self._max_pending):
            request = self._unsent.popleft()
            outcome: ScoredGroup | Exception | None = self._send(request)
        else:
            request, outcome = self._next_outcome()
        if isinstance(outcome, NotStarted):
            self._unsent.append(request)
        elif outcome is not None:
            yield _settled(request, outcome)

    def _live(self) -> list[int]:
        return [actor for actor in range(len(self._actors)) if actor not in self._lost]

    def _least_load(self) -> float:
        return min((self._load[actor] for actor in self._live()), default=math.inf)

    def _send(self, request: Request) -> GenerationError | None:
        if not self._live():
            reasons = "; ".join(self._lost.values())
            return GenerationError(f"No actor is left for request {request.request_id}: {reasons}")
        actor = min(self._live(), key=self._load.__getitem__)
        try:
            reference = self._actors[actor].generate.remote(request)
        except Exception as error:
            return GenerationError(f"Request {request.request_id} cannot be sent to its actor: {error}")
        self._sent[reference] = _Sent(request, actor, time.monotonic() + self._timeout)
        self._load[actor] += 1
        return None

    def _next_outcome(self) -> tuple[Request, ScoredGroup | Exception]:
        oldest = next(iter(self._sent))
        done, _ = ray.wait(list(self._sent), timeout=max(0.0, self._sent[oldest].deadline - time.monotonic()))
        sent = self._sent.pop(done[0] if done else oldest)
        self._load[sent.actor] -= 1
        if done:
            return sent.request, self._fetch(done[0], sent)
        ray.cancel(oldest)
        return sent.request, self._lose(sent, f"gave no answer in {self._timeout:g} s")

    def _fetch(self, reference: Any, sent: _Sent) -> ScoredGroup | Exception:
        try:
            group: ScoredGroup = ray.get(reference, timeout=self._timeout)
        except ActorDiedError as error:
            return self._lose(sent, f"died: {error}", started=self._was_alive(sent.actor))
        except Exception as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if isinstance(cause, EngineDied | NotStarted):
                return self._lose(sent, f"cannot generate: {cause}", started=isinstance(cause, EngineDied))
            if isinstance(cause, RewardManagersError):
                return cause
            return GenerationError(f"Request {sent.request.request_id} failed in actor {sent.actor}: {error}")
        return group

    def _was_alive(self, actor: int) -> bool:
        try:
            ray.get(self._greetings[actor], timeout=self._timeout)
        except RayError:
            return False
        return True

    def _lose(self, sent: _Sent, reason: str, started: bool = True) -> GenerationError:
        """Send an actor no more requests. One that fails them at once is the least busy, and would get them all."""
        first = self._lost.setdefault(sent.actor, f"actor {sent.actor} {reason}")
        return (GenerationError if started else NotStarted)(f"Request {sent.request.request_id} failed: {first}")


def _settled(request: Request, outcome: ScoredGroup | Exception) -> Outcome:
    future: Future[ScoredGroup] = Future()
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
    return request, future
