"""Reads a run's rollouts a page at a time."""

import base64
import json
import sqlite3
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from reward_managers.config import Settings
from reward_managers.errors import InputError
from reward_managers.ledger.metrics import CAUSE_KIND
from reward_managers.ledger.record import MAX_INTEGER, StatusName, to_json
from reward_managers.ledger.writing import TEXT_COLUMNS
from reward_managers.types import Split

_MAX_PAGE_RECORDS = 10_000
_MAX_PAGE_CHARS = 8_000_000
_PLAIN_COLUMNS = (
    *("rollout_id", "step", "split", "attempt", "data_source", "group_id", "status", "reward", "score"),
    *("cause", "answer", "seconds", "version", "n_traces"),
)
_ROLLOUT_FILTERS = {
    "status": "status",
    "data_source": "data_source",
    "group_id": "group_id",
    "rollout_id": "rollouts.rollout_id",
    "has_reward": "(status = 'ok')",
    "has_trace": "(n_traces > 0)",
    "cause": CAUSE_KIND,
}


class StepQuery(Settings):
    step: Annotated[int, Field(ge=0, le=MAX_INTEGER)] | None = None
    split: Split | None = None


class RolloutQuery(StepQuery):
    status: StatusName | None = None
    data_source: str | None = None
    group_id: str | None = None
    rollout_id: str | None = None
    has_reward: bool | None = None
    has_trace: bool | None = None
    cause: str | None = None
    text: bool = True
    limit: Annotated[int, Field(gt=0)] = 1000
    after: str | None = None


class Page(TypedDict):
    rollouts: list[dict[str, Any]]
    next: str | None


def read_page(db: sqlite3.Connection, run_id: int, query: RolloutQuery) -> Page:
    """In order of step, split and id. The cursor is a position, so records that arrive meanwhile shift nothing."""
    step, split, rollout_id = _read_cursor(query.after) if query.after else (-1, "", "")
    steps = db.execute(
        "SELECT id, step, split FROM latest_steps WHERE run_id = ? AND step BETWEEN ? AND ?"
        " AND (step, split) >= (?, ?) AND split = coalesce(?, split) ORDER BY step, split",
        (
            run_id,
            max(step, query.step or 0),
            MAX_INTEGER if query.step is None else query.step,
            step,
            split,
            query.split,
        ),
    ).fetchall()
    filters = {sql: value for name, sql in _ROLLOUT_FILTERS.items() if (value := getattr(query, name)) is not None}
    text_columns = TEXT_COLUMNS if query.text else ()
    select = f"""
        SELECT {", ".join((*_PLAIN_COLUMNS, "components", "traces", *text_columns))}
        FROM rollouts JOIN steps ON steps.id = rollouts.step_id LEFT JOIN texts USING (step_id, rollout_id)
        WHERE rollouts.step_id = ? AND rollouts.rollout_id > ? {"".join(f" AND {sql} = ?" for sql in filters)}
        ORDER BY rollouts.rollout_id"""
    records: list[dict[str, Any]] = []
    chars = 0
    for step_id, *position in steps:
        start = rollout_id if position == [step, split] else ""
        for row in db.execute(select, (step_id, start, *filters.values())):
            if len(records) >= min(query.limit, _MAX_PAGE_RECORDS) or chars > _MAX_PAGE_CHARS:
                return Page(rollouts=records, next=_cursor(records[-1]))
            records.append(_record(row))
            chars += sum(len(value) for value in row if isinstance(value, str))
    return Page(rollouts=records, next=None)


def _record(row: tuple[Any, ...]) -> dict[str, Any]:
    record = dict(zip(_PLAIN_COLUMNS, row, strict=False))
    components, traces, *texts = row[len(_PLAIN_COLUMNS) :]
    record["has_reward"] = record["status"] == "ok"
    record["components"] = json.loads(components) if components else {}
    record["traces"] = json.loads(traces) if traces else []
    record.update((name, json.loads(text)) for name, text in zip(TEXT_COLUMNS, texts, strict=False) if text)
    return record


def _cursor(record: dict[str, Any]) -> str:
    return base64.b16encode(to_json([record["step"], record["split"], record["rollout_id"]]).encode()).decode()


def _read_cursor(cursor: str) -> tuple[int, str, str]:
    problem = InputError("after: is not the `next` of an earlier page")
    try:
        position = json.loads(base64.b16decode(cursor))
    except (ValueError, RecursionError):
        raise problem from None
    match position:
        case [int(step), "train" | "val" as split, str(rollout_id)] if 0 <= step <= MAX_INTEGER:
            return step, split, rollout_id.encode(errors="replace").decode()
    raise problem
