"""Opens a ledger by path or URL, and streams a run out of it."""

import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from reward_managers.config import suggestion
from reward_managers.errors import ConfigError, InputError
from reward_managers.ledger.listing import RolloutQuery
from reward_managers.ledger.remote import Remote
from reward_managers.ledger.store import Store

Ledger = Store | Remote


def is_url(ledger: str) -> bool:
    return "://" in ledger


def locate(ledger: str) -> str:
    """One spelling for each ledger, which a change of working folder does not affect."""
    if re.fullmatch(r"[\w.-]+:\d+/?", ledger):
        raise ConfigError(f"ledger {ledger!r} looks like a daemon's address. Write it as http://{ledger}")
    return re.sub(r"(?<![:/])/+$", "", ledger) if is_url(ledger) else str(Path(ledger).expanduser().resolve())


def open_ledger(ledger: str, *, create: bool = False, timeout: float = 300.0) -> Ledger:
    return Remote(ledger, timeout) if is_url(ledger) else Store(locate(ledger), create=create)


def describe_absent_run(run: str, names: list[str]) -> str:
    held = f" It holds {', '.join(map(repr, names[:10]))}." if names else " It is empty."
    return f"the ledger has no run {run!r}.{suggestion(run, names) or held}"


def read_rollouts(ledger: str, run: str | None = None) -> Iterator[dict[str, Any]]:
    """The records of the latest attempts, by step, split and id. `run` may be left out where there is only one."""
    with closing(open_ledger(ledger)) as source:
        names = [info["name"] for info in source.runs()]
        if run is None:
            if len(names) != 1:
                listed = f": name one of {', '.join(map(repr, names[:10]))}" if names else ""
                raise InputError(f"{ledger} holds {len(names)} runs{listed}")
            run = names[0]
        elif run not in names:
            raise InputError(describe_absent_run(run, names))
        page = source.rollouts(run, RolloutQuery())
        yield from page["rollouts"]
        while page["next"]:
            page = source.rollouts(run, RolloutQuery(after=page["next"]))
            yield from page["rollouts"]
