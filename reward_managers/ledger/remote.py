"""A ledger behind a daemon, with the methods of `Store`."""

import http.client
import json
import os
from contextlib import closing
from typing import Any, cast
from urllib.parse import quote, urlencode, urlsplit

from reward_managers.errors import ConfigError, InputError, LedgerError
from reward_managers.ledger.listing import Page, RolloutQuery
from reward_managers.ledger.metrics import StepSummary
from reward_managers.ledger.store import RunInfo, UnknownRunError

TOKEN_VARIABLE = "REWARD_MANAGERS_TOKEN"


class RefusedError(LedgerError, ConfigError):
    """The daemon does not accept this client's token, or the name by which it was called."""


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"{TOKEN_VARIABLE} must be printable ASCII")
    return token or None


class Remote:
    """Connects directly: a proxy from the environment would see the token, and seldom reaches a cluster's nodes."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError as error:
            raise ConfigError(f"the ledger's URL is malformed: {error}") from None
        if parts.username or parts.password or parts.query:
            raise ConfigError(f"the ledger's URL takes no credentials or query. Put a token in {TOKEN_VARIABLE}.")
        if parts.scheme not in ("http", "https") or not parts.hostname or " " in url or not url.isprintable():
            raise ConfigError(f"ledger {url!r} must be a file's path, or a URL such as http://HOST:8765")
        self.url = url.rstrip("/")
        self._connection = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._address = (parts.hostname, port or self._connection.default_port)
        self._root = parts.path.rstrip("/")
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json"}
        if token := read_token():
            self._headers["Authorization"] = f"Bearer {token}"

    def add(self, run: str, body: bytes) -> int:
        return int(self._request(_route(run, "rollouts"), body, key="stored"))

    def runs(self) -> list[RunInfo]:
        return cast(list[RunInfo], self._request("/v1/runs", key="runs"))

    def rollouts(self, run: str, query: RolloutQuery) -> Page:
        return cast(Page, self._request(_route(run, "rollouts", **query.model_dump(exclude_defaults=True))))

    def metrics(self, run: str, step: int | None = None, split: str | None = None) -> dict[str, float]:
        return cast(dict[str, float], self._request(_route(run, "metrics", step=step, split=split)))

    def steps(self, run: str) -> list[StepSummary]:
        return cast(list[StepSummary], self._request(_route(run, "steps"), key="steps"))

    def close(self) -> None:
        """No connection outlives its request."""

    def _request(self, route: str, body: bytes | None = None, key: str | None = None) -> Any:
        try:
            with closing(self._connection(*self._address, timeout=self._timeout)) as connection:
                connection.request("GET" if body is None else "POST", self._root + route, body, self._headers)
                response = connection.getresponse()
                status, content = response.status, response.read()
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            raise LedgerError(f"cannot reach the daemon at {self.url}: {error}") from error
        if status == 413:  # perhaps from a proxy, whose answer is not JSON
            raise InputError(f"body: is too large for {self.url}")
        try:
            answer = json.loads(content)
            if status == 200:
                return answer[key] if key else dict(answer)
            detail = str(answer["detail"])
        except (ValueError, KeyError, TypeError):
            raise LedgerError(f"{self.url} answered {status}, and not as a daemon does: {content[:200]!r}") from None
        if status == 422:
            raise InputError(detail)
        if status == 404 and "run" in answer:
            raise UnknownRunError(detail)
        raise (RefusedError if status in (401, 403) else LedgerError)(f"{self.url} answered {status}: {detail}")


def _route(run: str, noun: str, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None})
    return f"/v1/runs/{quote(run, safe='')}/{noun}?{query}"
