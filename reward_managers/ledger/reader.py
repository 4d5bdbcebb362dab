"""Opens a ledger by path or URL, and reads it as plain dicts."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from reward_managers.config import suggestion
from reward_managers.errors import ConfigError, InputError, LedgerError
from reward_managers.ledger.alarms import Alarm
from reward_managers.ledger.long_list import listed
from reward_managers.ledger.remote import Remote
from reward_managers.ledger.store import PromptQuery, RolloutQuery, RunInfo, Store
from reward_managers.ledger.store.database import file_version, is_writable
from reward_managers.ledger.store.metrics import flatten
from reward_managers.ledger.store.prompts import MAX_PAGE_PROMPTS, Prompt

Ledger = Store | Remote


def is_url(ledger: str) -> bool:
    """Tell a daemon's URL from a file's path."""
    return "://" in ledger


def locate(ledger: str) -> str:
    """Return one spelling for each ledger, which a change of working folder does not affect."""
    if re.fullmatch(r"[\w.-]+:\d+/?", ledger):
        raise ConfigError(f"ledger {ledger!r} looks like a daemon's address. Write it as http://{ledger}")
    return re.sub(r"(?<![:/])/+$", "", ledger) if is_url(ledger) else str(Path(ledger).expanduser().resolve())


def open_ledger(ledger: str, *, create: bool = False, timeout: float = 300.0) -> Ledger:
    """Open a file, or address a daemon."""
    return Remote(ledger, timeout) if is_url(ledger) else Store(locate(ledger), create=create)


def describe_absent_run(run: str, names: list[str]) -> str:
    """Say that a run is not among `names`, and which may be meant."""
    held = f" It holds {', '.join(map(repr, names[:10]))}." if names else " It is empty."
    return f"the ledger has no run {run!r}.{suggestion(run, names) or held}"


def check_writable(ledger: str, timeout: float = 3.0) -> None:
    """Raise an error that names the cause if a run could not record to the ledger. This changes nothing."""
    if is_url(ledger):
        Remote(ledger, timeout).check()
        return
    path = Path(locate(ledger))
    if path.exists():
        file_version(path)
    if not is_writable(path):
        raise LedgerError(f"cannot write the ledger {path}: it or its folder is read-only, or is no folder")


class LedgerReader:
    """Reads a ledger. Each result is a list or a stream of dicts, which `pandas.DataFrame` takes as it is.

    `run` may be left out where the ledger holds only one. Nothing stays open between calls.
    """

    def __init__(self, ledger: str | os.PathLike[str]) -> None:
        self.ledger = locate(os.fspath(ledger))

    def __repr__(self) -> str:
        return f"read_ledger({self.ledger!r})"

    def runs(self) -> list[RunInfo]:
        """List the runs, the most recently written first."""
        with closing(open_ledger(self.ledger)) as source:
            return source.runs()

    def rollouts(self, run: str | None = None, *, limit: int | None = None, **filters: Any) -> Iterator[dict[str, Any]]:
        """Yield the records of the latest attempts. The filters are the daemon's, such as `step=3, max_reward=0`."""
        query = RolloutQuery.parse(filters | {"limit": limit})
        return islice(self._pages(run, "rollouts", query, lambda source: source.rollouts), limit)

    def prompts(self, run: str | None = None, *, limit: int | None = None, **filters: Any) -> Sequence[Prompt]:
        """List the prompts with their solve rates and trends. The filters are `split`, `data_source` and `order`.

        Over 50,000 come as a read-only sequence that is kept on disk.
        """
        query = PromptQuery.parse(filters | {"limit": limit or MAX_PAGE_PROMPTS})
        with self._opened(run) as (source, name):
            if isinstance(source, Store) and limit is None:
                return listed(source.all_prompts(name, query))
            return listed(islice(self._pages(name, "prompts", query, lambda source: source.prompts), limit))

    def metrics(self, run: str | None = None) -> list[dict[str, float]]:
        """List the metrics that the trainer logs, with one dict for each `step`."""
        steps: dict[int, dict[str, float]] = {}
        with self._opened(run) as (source, name):
            for summary in source.steps(name):
                steps.setdefault(summary["step"], {"step": summary["step"]}).update(flatten(summary))
        return list(steps.values())

    def alarms(self, run: str | None = None) -> list[Alarm]:
        """List the alarms, the earliest first."""
        with self._opened(run) as (source, name):
            return source.alarms(name)

    def _pages(
        self, run: str | None, key: str, query: RolloutQuery | PromptQuery, method: Callable[[Ledger], Any]
    ) -> Iterator[Any]:
        with self._opened(run) as (source, name):
            while True:
                page = method(source)(name, query)
                yield from page[key]
                if not page["next"]:
                    return
                query = query.model_copy(update={"after": page["next"]})

    @contextmanager
    def _opened(self, run: str | None) -> Iterator[tuple[Ledger, str]]:
        with closing(open_ledger(self.ledger)) as source:
            names = [info["name"] for info in source.runs()]
            if run is None and len(names) != 1:
                choice = f": name one of {', '.join(map(repr, names[:10]))}" if names else ""
                raise InputError(f"{self.ledger} holds {len(names)} runs{choice}")
            if run is not None and run not in names:
                raise InputError(describe_absent_run(run, names))
            yield source, names[0] if run is None else run


def read_ledger(ledger: str | os.PathLike[str]) -> LedgerReader:
    """Return a reader of the ledger at a file's path or a daemon's URL, or raise if there is none."""
    reader = LedgerReader(ledger)
    reader.runs()
    return reader
