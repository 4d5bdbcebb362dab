"""A ledger in a SQLite file. Any thread may use a `Store`, and any number of processes the same file."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from typing_extensions import TypedDict

from reward_managers.errors import LedgerError
from reward_managers.ledger.database import connect, explained, open_database, schema_version, transaction
from reward_managers.ledger.listing import Page, RolloutQuery, read_page
from reward_managers.ledger.metrics import StepSummary, component_means, flatten, summarize
from reward_managers.ledger.record import check_run_name, parse_records
from reward_managers.ledger.writing import write

_MAX_CACHED_STEPS = 10_000


class UnknownRunError(LedgerError):
    """The ledger holds no record of the run."""


class RunInfo(TypedDict):
    name: str
    version: str
    created: float
    updated: float
    last_step: int
    last_attempt: int


class Store:
    def __init__(self, path: str | Path, *, create: bool = True) -> None:
        self.path = Path(path).expanduser().resolve()
        self._writer = open_database(self.path, create=create)
        self._writing = threading.Lock()
        self._summaries: dict[int, tuple[int, StepSummary]] = {}

    def add(self, run: str, body: bytes) -> int:
        """Store a JSON list of records durably, all or none, and count them."""
        check_run_name(run)
        records = parse_records(body)
        if records:
            with self._writing, explained(self.path, "write"), transaction(self._writer, "IMMEDIATE"):
                if not self.path.exists():
                    raise LedgerError(f"cannot write the ledger {self.path}: it was moved or deleted")
                schema_version(self._writer, self.path)  # a newer release may have migrated the file meanwhile
                write(self._writer, run, records)
        return len(records)

    def runs(self) -> list[RunInfo]:
        """The most recently written first."""
        with self._reading() as db:
            db.row_factory = sqlite3.Row
            rows = db.execute(
                """SELECT name, version, created, updated, max(step) AS last_step, max(attempt) AS last_attempt
                FROM runs JOIN steps ON run_id = runs.id GROUP BY runs.id ORDER BY updated DESC"""
            )
            return [dict(row) for row in rows]  # type: ignore[misc]

    def rollouts(self, run: str, query: RolloutQuery) -> Page:
        with self._reading() as db:
            return read_page(db, _run_id(db, run), query)

    def metrics(self, run: str, step: int | None = None, split: str | None = None) -> dict[str, float]:
        """Of one step, by default the last."""
        with self._reading() as db:
            steps = db.execute(
                """SELECT id FROM latest_steps
                WHERE run_id = :run AND split = coalesce(:split, split) AND step = coalesce(
                    :step, (SELECT max(step) FROM steps WHERE run_id = :run AND split = coalesce(:split, split))
                ) ORDER BY split""",
                {"run": _run_id(db, run), "step": step, "split": split},
            ).fetchall()
            metrics = {}
            for (step_id,) in steps:
                metrics.update(flatten(summarize(db, step_id), component_means(db, step_id)))
            return metrics

    def steps(self, run: str, *, last_only: bool = False) -> list[StepSummary]:
        """Every step in order, or the last of each split."""
        query = (
            "SELECT id, revision, max(step) FROM latest_steps WHERE run_id = ? GROUP BY split"
            if last_only
            else "SELECT id, revision, step FROM latest_steps WHERE run_id = ? ORDER BY step, split"
        )
        with self._reading() as db:
            rows = db.execute(query, (_run_id(db, run),)).fetchall()
            return [self._summary(db, step_id, revision) for step_id, revision, _ in rows]

    def close(self) -> None:
        with self._writing, explained(self.path, "close"):
            self._writer.close()

    def _summary(self, db: sqlite3.Connection, step_id: int, revision: int) -> StepSummary:
        # The page asks for all steps again and again, and only the last few change.
        cached = self._summaries.get(step_id)
        if cached and cached[0] == revision:
            return cached[1]
        if len(self._summaries) >= _MAX_CACHED_STEPS:
            self._summaries.clear()
        summary = summarize(db, step_id)
        self._summaries[step_id] = (revision, summary)
        return summary

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with explained(self.path, "read"), closing(connect(self.path)) as db, transaction(db):
            schema_version(db, self.path)
            yield db


def _run_id(db: sqlite3.Connection, run: str) -> int:
    check_run_name(run)
    row = db.execute("SELECT id FROM runs WHERE name = ?", (run,)).fetchone()
    if row is None:
        raise UnknownRunError(f"the ledger has no run {run!r}")
    return int(row[0])
