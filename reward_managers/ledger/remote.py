"""A ledger behind a daemon, with the methods of `Store`."""

import json
import os
from typing import Any, cast
from urllib.parse import quote, urlencode, urlsplit

import urllib3

from reward_managers.errors import ConfigError, InputError, LedgerError
from reward_managers.ledger.alarms import Alarm
from reward_managers.ledger.record import FORMAT
from reward_managers.ledger.store import PromptQuery, RolloutQuery, RunInfo, UnknownRunError
from reward_managers.ledger.store.listing import RolloutPage
from reward_managers.ledger.store.prompts import PromptPage
from reward_managers.ledger.store.summaries import StepSummary

TOKEN_VARIABLE = "REWARD_MANAGERS_TOKEN"
"""The secret that `daemon` and `serve` require, and that a run sends to its daemon. Any address but loopback needs
one."""


class RefusedError(LedgerError, ConfigError):
    """The daemon does not accept this client's token, the name by which it was called, or its records."""


def read_token() -> str | None:
    """Return the token from the environment, if one is set."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError(f"{TOKEN_VARIABLE} must be printable ASCII")
    return token or None


class Remote:
    """A daemon's ledger. It ignores the environment's proxy, which would see the token."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            parts = urlsplit(url)
            parts.port  # noqa: B018 - raises for a port that is no number
        except ValueError as error:
            raise ConfigError(f"the ledger's URL is malformed: {error}") from None
        if parts.username or parts.password or parts.query:
            raise ConfigError(f"the ledger's URL takes no credentials or query. Put a token in {TOKEN_VARIABLE}.")
        if parts.scheme not in ("http", "https") or not parts.hostname or " " in url or not url.isprintable():
            raise ConfigError(f"ledger {url!r} must be a file's path, or a URL such as http://HOST:8765")
        self.url = url.rstrip("/")
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json"}
        if token := read_token():
            self._headers["Authorization"] = f"Bearer {token}"

    def check(self) -> None:
        """Raise unless the daemon answers, accepts the token, and can store this release's records."""
        self.runs()
        if self._request("/healthz").get("format", 1) < FORMAT:
            raise RefusedError(f"the daemon at {self.url} is of an older release. Upgrade it, and start it again.")

    def add(self, run: str, body: bytes, retries: int = 0) -> int:
        """Store a JSON list of records, all or none, and count them."""
        return int(self._request(_route(run, "rollouts"), body, key="stored", retries=retries))

    def replace_run(self, run: str, draft: str) -> None:
        """Give a draft the run's name."""
        self._request(_route(run, "replace", draft=draft), b"")

    def discard(self, draft: str) -> None:
        """Delete a draft's records."""
        self._request(_route(draft, "discard"), b"")

    def runs(self) -> list[RunInfo]:
        """List the runs, the most recently written first."""
        return cast(list[RunInfo], self._request("/v1/runs", key="runs"))

    def rollouts(self, run: str, query: RolloutQuery) -> RolloutPage:
        """Return a page of the run's rollouts."""
        return cast(RolloutPage, self._request(_route(run, "rollouts", **query.model_dump(exclude_defaults=True))))

    def prompts(self, run: str, query: PromptQuery) -> PromptPage:
        """Return a page of the run's prompts."""
        return cast(PromptPage, self._request(_route(run, "prompts", **query.model_dump(exclude_defaults=True))))

    def metrics(self, run: str, step: int | None = None, split: str | None = None) -> dict[str, float]:
        """Return the metrics of one step, by default the last."""
        return cast(dict[str, float], self._request(_route(run, "metrics", step=step, split=split)))

    def steps(self, run: str) -> list[StepSummary]:
        """Return the counts of every step, in order."""
        return cast(list[StepSummary], self._request(_route(run, "steps"), key="steps"))

    def alarms(self, run: str) -> list[Alarm]:
        """List the run's alarms, the earliest first."""
        return cast(list[Alarm], self._request(_route(run, "alarms"), key="alarms"))

    def first_unjudged(self, run: str) -> dict[str, int]:
        """Return, for each split that has one, the first step that is not complete."""
        return dict(self._request(_route(run, "overview")).get("first_unjudged", {}))

    def close(self) -> None:
        """Do nothing, since no connection outlives its request."""

    def _request(self, route: str, body: bytes | None = None, key: str | None = None, retries: int = 0) -> Any:
        retry = urllib3.Retry(
            retries, allowed_methods=None, status_forcelist=[502, 503, 504], backoff_factor=0.25, raise_on_status=False
        )
        try:
            with urllib3.PoolManager(headers=self._headers, timeout=self._timeout, retries=retry) as pool:
                response = pool.urlopen("GET" if body is None else "POST", self.url + route, body=body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", error)
            raise LedgerError(f"cannot reach the daemon at {self.url}: {reason.__cause__ or reason}") from error
        status, content = response.status, response.data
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
