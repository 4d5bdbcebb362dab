"""What verifiers use to run slow or dangerous work on this machine."""

import asyncio
import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from reward_managers.errors import SampleFailure
from reward_managers.scoring.executors.coroutines import CoroutinePool
from reward_managers.scoring.executors.fork_client import Unsendable
from reward_managers.scoring.executors.processes import ProcessPool
from reward_managers.scoring.executors.sizing import PoolSize, cpu_share, waiting_calls
from reward_managers.scoring.executors.threads import ThreadPool
from reward_managers.verifiers.base import Place

logger = logging.getLogger(__name__)

_AWAITING_CALLS = 1024


@dataclass(slots=True)
class Errand:
    """The scoring of one sample, as the calls made for it see it."""

    caller: asyncio.AbstractEventLoop | None = None
    seconds: float | None = None


current_errand: ContextVar[Errand | None] = ContextVar("current_errand", default=None)


class LocalRuntime:
    """Implements `Runtime`, for use from one event loop. `neighbours` scorers share this machine."""

    def __init__(self, timeout: float, concurrency: int | None = None, peers: int = 1, neighbours: int = 1) -> None:
        self.timeout = timeout
        self.concurrency = concurrency
        self.peers = peers
        self.cpus = cpu_share(neighbours)
        self._processes: dict[int, ProcessPool] = {}
        self._threads: dict[int, ThreadPool] = {}
        self._coroutines: dict[int, CoroutinePool] = {}

    async def call(
        self, function: Callable[..., Any], *args: Any, place: Place = "process", budget: float | None = None
    ) -> Any:
        timeout = self.timeout if budget is None else min(budget, self.timeout)
        if place == "process":
            outcome, seconds = await self._in_process(function, args, timeout)
        elif place == "thread":
            outcome, seconds = await self._in_thread(function, args, timeout)
        else:
            outcome, seconds = await self._on_loop(function, args, timeout)
        self.count_time(seconds)
        if isinstance(outcome, SampleFailure):
            raise outcome
        return outcome

    def count_time(self, seconds: float) -> None:
        if errand := current_errand.get():
            errand.seconds = (errand.seconds or 0.0) + seconds

    async def aclose(self) -> None:
        for pools in (self._processes, self._threads, self._coroutines):
            while pools:
                pools.popitem()[1].close()

    async def _in_process(
        self, function: Callable[..., Any], args: tuple[Any, ...], timeout: float
    ) -> tuple[Any, float]:
        if id(function) not in self._processes:
            self._processes[id(function)] = ProcessPool(function, PoolSize(self.cpus, self.concurrency))
        try:
            return await self._processes[id(function)].run(args, timeout)
        except Unsendable as reason:
            if id(function) not in self._threads:
                logger.warning(
                    "The reward function %r cannot be sent to a worker process: %s. It runs in a thread, where a "
                    "call that hangs or crashes cannot be killed. Set isolation=thread to accept that.",
                    function,
                    reason,
                )
        return await self._in_thread(function, args, timeout)

    async def _in_thread(
        self, function: Callable[..., Any], args: tuple[Any, ...], timeout: float
    ) -> tuple[Any, float]:
        if id(function) not in self._threads:
            self._threads[id(function)] = ThreadPool(function, self.concurrency or waiting_calls())
        return await self._threads[id(function)].run(args, timeout)

    async def _on_loop(self, function: Callable[..., Any], args: tuple[Any, ...], timeout: float) -> tuple[Any, float]:
        if id(function) not in self._coroutines:
            self._coroutines[id(function)] = CoroutinePool(function, self.concurrency or _AWAITING_CALLS)
        errand = current_errand.get()
        return await self._coroutines[id(function)].run(args, timeout, errand.caller if errand else None)
