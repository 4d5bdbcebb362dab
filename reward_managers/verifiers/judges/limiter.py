"""One scorer's share of a server's quota."""

import asyncio
import time


class Limiter:
    """Caps requests in flight, and spaces their starts evenly, since servers enforce a minute's quota by the second."""

    def __init__(self, concurrency: int, seconds_per_request: float, seconds_per_token: float) -> None:
        self.slots = asyncio.Semaphore(concurrency)
        self._seconds_per_request = seconds_per_request
        self._seconds_per_token = seconds_per_token
        self._queue = asyncio.Lock()
        self._next_start = 0.0

    async def turn(self, tokens: int) -> None:
        """Wait until a request of this size may start."""
        async with self._queue:
            while (wait := self._next_start - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            self.pause(max(self._seconds_per_request, tokens * self._seconds_per_token))

    def pause(self, seconds: float) -> None:
        self._next_start = max(self._next_start, time.monotonic() + seconds)
