"""Posts JSON to a service, with a connection pool, rate limits, replicas and retries. Its errors never show the key.

Each reward worker gets an equal share of the limits, and at least one connection. Verifiers with the same server and
limits share one quota. `Retry-After` pauses all requests to a server, and one beyond the deadline fails the sample at
once. When an outage outlasts a deadline, the queued samples fail together.
"""

import asyncio
import json
import logging
import os
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlsplit

from pydantic import Field, field_validator

from reward_managers.config import Settings
from reward_managers.errors import SampleFailure
from reward_managers.rewards.base import Runtime
from reward_managers.types import Status
from reward_managers.verifiers.judges.http_errors import FailedAttempt, is_transient, retry_after, status_in_body
from reward_managers.verifiers.judges.limits import Deadline, Limiter
from reward_managers.verifiers.judges.replicas import Replica, Replicas

if TYPE_CHECKING:
    import aiohttp

logger = logging.getLogger(__name__)
_MAX_REPLY_BYTES = 8 << 20
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.001, 8.0
_CONNECT_SECONDS = 10.0
_QUOTED_CHARS = 300
_SECRET_RUN = 6
_BYTES_PER_TOKEN = 3  # low, so that the estimate errs on the quota's side

Route = Callable[[str], str]
"""Makes a request's path from the path of the URL that the user gave, without its last slash."""


class ServiceOptions(Settings):
    """A server's address, key and limits."""

    url: Annotated[tuple[str, ...], Field(min_length=1)]
    """The server's base URL, or a list of replicas."""
    model: str
    """The model's name on that server."""
    api_key_env: str | None = None
    """The environment variable that holds the key. It must be set in every reward worker."""
    concurrency: Annotated[int, Field(gt=0)] = 64
    """Requests in flight, to all replicas together."""
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    """A limit on requests, retries included. They are spaced evenly."""
    tokens_per_minute: Annotated[float, Field(gt=0)] | None = None
    """A limit on tokens. A request counts as a third of its bytes, plus its `max_tokens`."""
    request_timeout: Annotated[float, Field(gt=0)] = 120.0
    """Seconds for one request."""
    retries: Annotated[int, Field(ge=0)] | None = None
    """The most retries after HTTP 408, 409, 429 or 5xx, a broken connection or a time-out. By default they go on until
    the sample's deadline."""
    backoff: Annotated[float, Field(ge=0)] = 0.5
    """Seconds before the first retry. The pause doubles up to 8 s, and jitter takes off up to half."""

    @field_validator("url", mode="before")
    @classmethod
    def _is_http(cls, given: Any) -> tuple[str, ...]:
        urls = tuple(given) if isinstance(given, list | tuple) else (given,)
        for parts in (urlsplit(str(url)) for url in urls):
            if parts.username or parts.password:
                raise ValueError("must not hold a user name or password. Name a variable with the key in api_key_env.")
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or "://" in parts.path:
                raise ValueError("must be a URL such as http://localhost:8000/v1, or a list of them.")
        return urls

    @field_validator("api_key_env")
    @classmethod
    def _is_set(cls, name: str) -> str:
        # Not repeated unless it looks like a variable's name, since people paste the key itself here.
        shown = name if name.isidentifier() and name.isupper() else "that it names"
        key = os.environ.get(name, "").strip()
        if not key:
            raise ValueError(f"the environment variable {shown} is not set in this process.")
        if not (key.isascii() and key.isprintable()):
            raise ValueError(f"the environment variable {shown} has characters that an HTTP header cannot hold.")
        return name


@dataclass(frozen=True)
class _Connection:
    loop: asyncio.AbstractEventLoop
    session: "aiohttp.ClientSession"
    limiter: Limiter
    replicas: Replicas


class Service:
    """Posts JSON to one server, or to its replicas. It opens its connections on first use."""

    def __init__(self, options: ServiceOptions) -> None:
        self.options = options
        self._connection: _Connection | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Service, (self.options,)

    @classmethod
    def shared(cls, options: ServiceOptions, known: dict[Any, Any]) -> "Service":
        """Return one service for each server and settings, so that sources which share a judge share its quota."""
        settings = tuple(getattr(options, name) for name in ServiceOptions.model_fields)
        service: Service = known.setdefault(settings, cls(options))
        return service

    @asynccontextmanager
    async def shared_deadline(self, runtime: Runtime) -> AsyncIterator[Deadline]:
        """Lend one deadline to several requests. It waits until they have a prospect of being sent."""
        deadline = Deadline(runtime.timeout, runtime.count_time)
        async with self._connect(runtime).limiter.admitted():
            yield deadline

    async def post(
        self,
        route: Route,
        body: Mapping[str, Any],
        runtime: Runtime,
        reply_tokens: int = 0,
        deadline: Deadline | None = None,
    ) -> Any:
        """Return the parsed reply, or raise `SampleFailure`. What is transient is retried until the deadline.

        Requests and the pauses between them count against the deadline, and queueing does not.
        """
        if deadline is None:
            async with self.shared_deadline(runtime) as own:
                return await self.post(route, body, runtime, reply_tokens, own)
        # A lone surrogate is not text, and servers reject it.
        data = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        connection = self._connect(runtime)
        replicas = connection.replicas
        # The slot is kept between retries, so that a server in trouble gets no more requests than a sound one.
        async with connection.limiter.slots:
            if replicas.outage and replicas.confirmed_at > deadline.made_at:
                raise SampleFailure(*replicas.outage.args)
            started, is_last_try, failed = time.monotonic(), replicas.outage is not None, None
            for attempt in count():
                reply = await self._try_replicas(connection, route, data, reply_tokens, deadline)
                if not isinstance(reply, FailedAttempt):
                    return reply
                # A retry that the deadline cut short says less than the failure before it.
                failed = failed if failed and deadline.left <= 0 else reply
                if not reply.transient:
                    raise reply.failure
                if reply.retry_after < runtime.timeout and not any(one.is_usable for one in replicas.all):
                    connection.limiter.pause(reply.retry_after)  # it is meant for every sample
                pause = max(reply.retry_after, min(self._backoff(attempt), deadline.left / 2))
                too_late = deadline.left - pause < min(1.0, runtime.timeout / 8)
                if too_late or attempt == self.options.retries or (is_last_try and replicas.outage):
                    replicas.gave_up(failed.failure, started, is_last_try, runtime.timeout)
                    raise failed.failure
                with deadline.running():
                    await asyncio.sleep(pause)

    def failure(self, status: Status, kind: str, said: str = "", outside: bool = False, url: str = "") -> SampleFailure:
        """Make a failure that quotes what the server said, without the key."""
        quoted = " ".join(self.without_key(said[: 4 * _QUOTED_CHARS]).split())[:_QUOTED_CHARS]
        urls = [url] if url else self.options.url
        name = urlsplit(urls[0]).netloc if len(urls) == 1 else self.options.model
        return SampleFailure(status, f"{name} {kind}", quoted, outside=outside)

    def without_key(self, text: str) -> str:
        """Mask the key in what a server said."""
        return _redact(text, self._key())

    async def aclose(self) -> None:
        """Close the connections. A later request opens new ones."""
        connection, self._connection = self._connection, None
        if connection is not None and connection.loop is asyncio.get_running_loop():
            await connection.session.close()

    def _key(self) -> str:
        return os.environ.get(self.options.api_key_env or "", "").strip()

    def _backoff(self, attempt: int) -> float:
        first = max(self.options.backoff, _MIN_BACKOFF_SECONDS)
        return min(max(first, _MAX_BACKOFF_SECONDS), first * 2.0 ** min(attempt, 30)) * random.uniform(0.5, 1)

    def _connect(self, runtime: Runtime) -> _Connection:
        import aiohttp

        loop = asyncio.get_running_loop()
        if self._connection is None or self._connection.loop is not loop:  # a forked child has a loop of its own
            session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            )
            self._connection = _Connection(
                loop, session, _limiter_for(self.options, runtime), Replicas(self.options.url)
            )
        return self._connection

    async def _try_replicas(
        self, connection: _Connection, route: Route, data: bytes, reply_tokens: int, deadline: Deadline
    ) -> Any:
        """Ask one replica after another, without a pause. Return the first reply, or the most hopeful failure."""
        replicas = connection.replicas
        failed: dict[Replica, FailedAttempt] = {}
        while replicas.choose(None, failed) and not (failed and deadline.left <= 0):
            await connection.limiter.turn(len(data) // _BYTES_PER_TOKEN + reply_tokens)
            if deadline.left <= 0:
                return FailedAttempt(self.failure(Status.TIMEOUT, "did not reply in time", outside=True))
            # One sample's requests begin alike, so they stay with the server that has that text in its cache.
            if (replica := replicas.choose(deadline.url, failed)) is None:
                break
            deadline.url, replica.last_used = replica.url, time.monotonic()
            parts = urlsplit(replica.url)
            url = parts._replace(path=route(parts.path.rstrip("/"))).geturl()
            replica.in_flight += 1
            try:
                with deadline.running():
                    seconds = min(deadline.left, self.options.request_timeout)
                    reply = await self._request(connection.session, url, data, seconds)
            finally:
                replica.in_flight -= 1
            if not isinstance(reply, FailedAttempt) or not reply.elsewhere:
                replicas.answered(replica)
                return reply
            replica.failed(reply.retry_after)
            failed[replica] = reply
        return min(failed.values(), key=lambda attempt: (not attempt.transient, attempt.retry_after))

    async def _request(self, session: "aiohttp.ClientSession", url: str, data: bytes, seconds: float) -> Any:
        """Return the parsed reply or a `FailedAttempt`. aiohttp's own errors would carry the request's headers."""
        try:
            status, headers, content = await asyncio.wait_for(self._exchange(session, url, data), seconds)
        except asyncio.TimeoutError:
            failure = self.failure(Status.TIMEOUT, "did not reply in time", f"waited up to {seconds:.3g} s", True, url)
            return FailedAttempt(failure, transient=True)
        except Exception as error:
            failure = self.failure(Status.ERROR, "could not be reached", f"{type(error).__name__}: {error}", True, url)
            return FailedAttempt(failure, transient=True)
        text = content.decode(errors="replace")
        if status == 200:
            if len(content) > _MAX_REPLY_BYTES:
                too_much = self.failure(Status.ERROR, f"sent more than {_MAX_REPLY_BYTES >> 20} MiB", url=url)
                return FailedAttempt(too_much, elsewhere=False)
            try:
                reply = json.loads(text)
            except (ValueError, RecursionError):
                return FailedAttempt(self.failure(Status.ERROR, "did not send JSON", text, url=url))
            if not (status := status_in_body(reply) or 0):
                return reply
        wait, transient = retry_after(headers), is_transient(status, text)
        said = f"Retry-After {wait:g} s. {text}" if wait else text
        failure = self.failure(Status.ERROR, f"answered HTTP {status}", said, transient or status == 401, url)
        return FailedAttempt(failure, transient, failure.outside or status < 400 or status in (402, 404, 405), wait)

    async def _exchange(
        self, session: "aiohttp.ClientSession", url: str, data: bytes
    ) -> tuple[int, Mapping[str, str], bytearray]:
        headers = {"Content-Type": "application/json"}
        if self.options.api_key_env:
            headers["Authorization"] = f"Bearer {self._key()}"
        # A redirect would take the samples to a host that the user did not name.
        async with session.post(url, data=data, headers=headers, allow_redirects=False) as response:
            content = bytearray()
            while len(content) <= _MAX_REPLY_BYTES and (chunk := await response.content.readany()):
                content += chunk
            return response.status, response.headers, content


def _limiter_for(options: ServiceOptions, runtime: Runtime) -> Limiter:
    """Make the limiter for this scorer's share of the run's limits."""
    if options.concurrency < runtime.peers:
        logger.warning(
            "Each of %d reward workers needs a connection, which exceeds concurrency=%d for %s.",
            runtime.peers,
            options.concurrency,
            options.model,
        )
    slots = max(1, options.concurrency // runtime.peers)
    minute = 60 * runtime.peers
    return Limiter(
        min(slots, runtime.concurrency or slots),
        minute / options.requests_per_minute if options.requests_per_minute else 0.0,
        minute / options.tokens_per_minute if options.tokens_per_minute else 0.0,
    )


def _redact(text: str, key: str) -> str:
    """Mask every stretch of the key, since servers also echo it shortened or escaped."""
    if not key:
        return text
    run = min(_SECRET_RUN, len(key))
    forms = (key, quote(key, safe=""), json.dumps(key)[1:-1].replace("/", "\\/"))
    pieces = {form[at : at + run] for form in forms for at in range(len(form) - run + 1)}
    masked = list(text)
    for at in range(len(text)):
        if text[at : at + run] in pieces:
            masked[at : at + run] = "*" * run
    return "".join(masked)
