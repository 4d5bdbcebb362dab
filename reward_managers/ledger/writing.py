"""Merges records into the tables, so that neither a repeat nor the order of announcement and result matters."""

import sqlite3
import time
from collections.abc import Sequence
from typing import Any

import pydantic_core

from reward_managers import __version__
from reward_managers.ledger.record import Record, escape_surrogates, status_of, to_json

TEXT_COLUMNS = ("n_tokens", "truncated", "cut", "ground_truth", "extra_info", "prompt", "response")


def _outranks(new: str, old: str) -> str:
    """A reward replaces a failure, and both replace an announcement. Between equals the first stays."""
    return f"({new} != {old} AND ({new} = 'ok' OR {old} = 'missing'))"


def _fill(columns: Sequence[str], outranks: str) -> str:
    return ", ".join(
        f"{name} = CASE WHEN {outranks} THEN coalesce(excluded.{name}, {name})"
        f" ELSE coalesce({name}, excluded.{name}) END"
        for name in columns
    )


_BETTER = _outranks("excluded.status", "status")
_LONGER_TRACES = ", ".join(
    f"{name} = CASE WHEN excluded.n_traces > n_traces THEN excluded.{name} ELSE {name} END"
    for name in ("n_traces", "n_truncated", "response_tokens", "traces")
)
_MERGE_ROLLOUT = f"""
    INSERT INTO rollouts (
        step_id, rollout_id, data_source, group_id, status, reward, score, n_traces, n_truncated, response_tokens,
        seconds, version, components, cause, answer, traces
    ) VALUES ({", ".join("?" * 16)})
    ON CONFLICT (step_id, rollout_id) DO UPDATE SET
        status = CASE WHEN {_BETTER} THEN excluded.status ELSE status END,
        reward = CASE WHEN {_BETTER} THEN excluded.reward ELSE reward END,
        cause = CASE WHEN {_BETTER} THEN excluded.cause
            WHEN excluded.status = status THEN coalesce(cause, excluded.cause) ELSE cause END,
        {_fill(("data_source", "group_id", "score", "seconds", "version", "components", "answer"), _BETTER)},
        {_LONGER_TRACES}"""
_STORED_STATUS = "(SELECT status FROM rollouts WHERE step_id = :step_id AND rollout_id = :rollout_id)"
_MERGE_TEXT = f"""
    INSERT INTO texts (step_id, rollout_id, {", ".join(TEXT_COLUMNS)})
    VALUES (:step_id, :rollout_id, {", ".join(f":{name}" for name in TEXT_COLUMNS)})
    ON CONFLICT (step_id, rollout_id) DO UPDATE SET {_fill(TEXT_COLUMNS, _outranks(":status", _STORED_STATUS))}"""


def write(db: sqlite3.Connection, run: str, records: Sequence[Record]) -> None:
    """Call within a transaction."""
    run_id = _touch_run(db, run)
    step_ids: dict[tuple[int, str, int], int] = {}
    rows: list[tuple[Any, ...]] = []
    for record in records:
        key = (record["step"], record["split"], record.get("attempt") or 0)
        step_id = step_ids.get(key) or step_ids.setdefault(key, _touch_step(db, run_id, *key))
        if not record.keys().isdisjoint(TEXT_COLUMNS):
            # Text is merged against the status before its record, so the rows so far go first.
            db.executemany(_MERGE_ROLLOUT, rows)
            rows.clear()
            _write_text(db, step_id, record)
        rows.append(_row(step_id, record))
    db.executemany(_MERGE_ROLLOUT, rows)


def _touch_run(db: sqlite3.Connection, run: str) -> int:
    db.execute(
        "INSERT INTO runs (name, version, created, updated) VALUES (:name, :version, :now, :now)"
        " ON CONFLICT (name) DO UPDATE SET updated = :now",
        {"name": run, "version": __version__, "now": time.time()},
    )
    return int(db.execute("SELECT id FROM runs WHERE name = ?", (run,)).fetchone()[0])


def _touch_step(db: sqlite3.Connection, run_id: int, step: int, split: str, attempt: int) -> int:
    key = (run_id, step, split, attempt)
    db.execute(
        "INSERT INTO steps (run_id, step, split, attempt, revision) VALUES (?, ?, ?, ?, 1)"
        " ON CONFLICT (run_id, step, split, attempt) DO UPDATE SET revision = revision + 1",
        key,
    )
    found = db.execute("SELECT id FROM steps WHERE run_id = ? AND step = ? AND split = ? AND attempt = ?", key)
    return int(found.fetchone()[0])


def _write_text(db: sqlite3.Connection, step_id: int, record: Record) -> None:
    values = {name: None if (value := record.get(name)) is None else to_json(value) for name in TEXT_COLUMNS}
    if any(values.values()):
        rollout = {"step_id": step_id, "rollout_id": record["rollout_id"], "status": status_of(record)}
        db.execute(_MERGE_TEXT, rollout | values)


def _row(step_id: int, record: Record) -> tuple[Any, ...]:
    status, traces = status_of(record), record.get("traces") or ()
    components, cause, answer = record.get("components"), record.get("cause"), record.get("answer")
    n_truncated = response_tokens = 0
    for trace in traces:
        n_truncated += bool(trace.get("truncated"))
        response_tokens += trace["response_tokens"]
    return (
        step_id,
        record["rollout_id"],
        record.get("data_source") or None,
        record.get("group_id") or None,  # Go and others write an absent string as ""
        status,
        None if status == "missing" else record.get("reward"),
        record.get("score"),
        len(traces),
        n_truncated,
        response_tokens,
        record.get("seconds"),
        record.get("version"),
        # Faster than `to_json`, and these two hold no surrogates.
        pydantic_core.to_json(components).decode() if components else None,
        cause and escape_surrogates(cause),
        answer and escape_surrogates(answer),
        pydantic_core.to_json(traces).decode() if traces else None,
    )
