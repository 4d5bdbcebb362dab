"""Reads a run's rollouts a page at a time."""

import base64
import json
import re
import sqlite3
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from reward_managers.config import Settings
from reward_managers.errors import InputError
from reward_managers.ledger.record import MAX_INTEGER, MAX_NOTE_CHARS, StatusName, to_json
from reward_managers.ledger.samples import turns_of
from reward_managers.ledger.store.schema import CAUSE_KIND, SOLVED
from reward_managers.ledger.store.writing import TEXT_COLUMNS
from reward_managers.types import Split

Step = Annotated[int, Field(ge=0, le=MAX_INTEGER)]
Position = TypeVar("Position")

_MAX_PAGE_RECORDS = 10_000
_MAX_PAGE_CHARS = 8_000_000
_PLAIN_COLUMNS = (
    *("rollout_id", "step", "split", "attempt", "data_source", "group_id", "prompt_id", "status", "reward", "score"),
    *("cause", "reason", "excluded", "final", "answer", "seconds", "version", "n_traces", "penalty"),
)
_ITS_TEXT = "SELECT 1 FROM texts AS its WHERE its.step_id = rollouts.step_id AND its.rollout_id = rollouts.rollout_id"
_HAS_TEXT = f"EXISTS ({_ITS_TEXT} AND (response NOT NULL OR segments NOT NULL OR messages NOT NULL))"
_FILTERS = {
    **{name: f"{name} =" for name in ("status", "group_id", "prompt_id", "reason", "answer", "rollout_id")},
    "data_source": "coalesce(data_source, '') =",
    "has_reward": "(status = 'ok') =",
    "has_trace": "(n_traces > 0) =",
    "cut_off": "(n_truncated > 0) =",
    "excluded": "coalesce(excluded, 0) =",
    "solved": f"{SOLVED} =",
    "cause": f"{CAUSE_KIND} =",
    "min_reward": "reward >=",
    "max_reward": "reward <=",
    "has_text": f"{_HAS_TEXT} =",
}
_SEARCHED = {
    "response": ("response", "segments", "messages"),
    "prompt": ("prompt", "prompt_messages"),
    "explanation": ("explanation",),
}
_SIGNS = {"lowest_reward": 1, "highest_reward": -1}
_POSITION = TypeAdapter(tuple[float | None, Step, Split, str])


class StepQuery(Settings):
    """Chooses a step and a split."""

    step: Step | None = None
    split: Split | None = None


class RolloutQuery(StepQuery):
    """Chooses rollouts, their order and a page of them. docs/guides/watching.md describes each parameter."""

    max_step: Step | None = None
    status: StatusName | None = None
    data_source: str | None = None
    group_id: str | None = None
    prompt_id: str | None = None
    rollout_id: str | None = None
    has_reward: bool | None = None
    has_trace: bool | None = None
    solved: bool | None = None
    cut_off: bool | None = None
    excluded: bool | None = None
    cause: str | None = None
    reason: str | None = None
    answer: str | None = None
    min_reward: float | None = None
    max_reward: float | None = None
    has_text: bool | None = None
    search: Annotated[str, Field(max_length=MAX_NOTE_CHARS)] | None = None
    search_in: Literal["response", "prompt", "explanation"] | None = None
    order: Literal["oldest", "newest", "lowest_reward", "highest_reward"] = "oldest"
    text: bool = True
    turns: bool = False
    limit: Annotated[int, Field(gt=0)] = 1000
    after: str | None = None


class RolloutPage(TypedDict):
    """Some rollouts, and the cursor that leads to the next ones."""

    rollouts: list[dict[str, Any]]
    next: str | None


def read_page(db: sqlite3.Connection, run_id: int, query: RolloutQuery) -> RolloutPage:
    """Return a page of rollouts. The cursor is a position, so records that arrive meanwhile shift nothing."""
    limit = min(query.limit, _MAX_PAGE_RECORDS)
    values = query.model_dump() | {"run": run_id, "limit": limit + 1, "first": query.step or 0}
    values["last"] = min(step for step in (query.step, query.max_step, MAX_INTEGER) if step is not None)
    position = read_cursor(query.after, _POSITION) if query.after else (None,) * 4
    values |= zip(("at_reward", "at_step", "at_split", "at_id"), position, strict=True)
    records: list[dict[str, Any]] = []
    chars = 0
    for row in (_by_reward if query.order in _SIGNS else _by_step)(db, query, values):
        if len(records) >= limit or chars > _MAX_PAGE_CHARS:
            cursor = make_cursor([records[-1][name] for name in ("reward", "step", "split", "rollout_id")])
            return RolloutPage(rollouts=records, next=cursor)
        records.append(_record(row, query.turns))
        chars += sum(len(value) for value in row if isinstance(value, str))
    return RolloutPage(rollouts=records, next=None)


def make_cursor(position: list[Any]) -> str:
    """Write a position in a list as a string that needs no escaping in a URL."""
    return base64.b16encode(to_json(position).encode()).decode()


def read_cursor(cursor: str, form: TypeAdapter[Position]) -> Position:
    """Return the position that `make_cursor` wrote."""
    try:
        return form.validate_json(base64.b16decode(cursor))
    except ValueError:
        raise InputError("after: is not the `next` of an earlier page") from None


def steps_of(query: RolloutQuery) -> str:
    """Return SQL for the steps that may hold the rollouts."""
    with_prompt = """AND (summarized IS NOT revision
        OR EXISTS (SELECT 1 FROM prompt_counts WHERE step_id = id AND prompt_id = :prompt_id))"""
    return f"""SELECT id, step, split FROM latest_steps
        WHERE run_id = :run AND step BETWEEN :first AND :last AND split = coalesce(:split, split)
        {with_prompt if query.prompt_id else ""}"""


def conditions(db: sqlite3.Connection, query: RolloutQuery) -> str:
    """Return SQL that follows a `WHERE` on `rollouts`, with the query's fields as its parameters."""
    sql = "".join(f" AND {sql} :{name}" for name, sql in _FILTERS.items() if getattr(query, name) is not None)
    if not query.search:
        return sql
    # SQLite's own LIKE would read JSON's escapes as letters, and knows the case of ASCII only.
    phrase = re.compile(r"\s+".join(map(re.escape, query.search.casefold().split())))
    db.create_function("has_phrase", 1, lambda column: bool(column) and _has_phrase(json.loads(column), phrase))
    columns = (column for part, names in _SEARCHED.items() if query.search_in in (None, part) for column in names)
    return f"{sql} AND EXISTS ({_ITS_TEXT} AND ({' OR '.join(f'has_phrase({column})' for column in columns)}))"


def _has_phrase(value: Any, phrase: re.Pattern[str]) -> bool:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("role", "type")]
    if isinstance(value, list):
        return any(_has_phrase(item, phrase) for item in value)
    return isinstance(value, str) and phrase.search(value.casefold()) is not None


def _select(query: RolloutQuery) -> str:
    texts = TEXT_COLUMNS if query.text else ()
    columns = ", ".join((*_PLAIN_COLUMNS, "components", "traces", "terms", "turn_rewards", _HAS_TEXT, *texts))
    return (
        f"SELECT {columns} FROM rollouts JOIN steps ON steps.id = step_id LEFT JOIN texts USING (step_id, rollout_id)"
    )


def _by_step(db: sqlite3.Connection, query: RolloutQuery, values: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    beyond, direction = ("<=", "DESC") if query.order == "newest" else (">=", "ASC")
    rest = f"AND (step, split) {beyond} (:at_step, :at_split)" if query.after else ""
    where = f"step_id = :id AND rollout_id > :start {conditions(db, query)}"
    select = f"{_select(query)} WHERE {where} ORDER BY rollout_id"
    for step_id, *place in db.execute(f"{steps_of(query)} {rest} ORDER BY step {direction}, split {direction}", values):
        start = values["at_id"] if place == [values["at_step"], values["at_split"]] else ""
        values |= {"id": step_id, "start": start}
        yield from db.execute(select, values)


def _by_reward(db: sqlite3.Connection, query: RolloutQuery, values: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """Yield rows by reward, and among equals the newest step first. Those without a reward come last."""
    sign = _SIGNS[query.order]
    key = f"coalesce({sign} * reward, 1e999), -step, split, rollout_id"
    rest = f"AND ({key}) > (coalesce({sign} * :at_reward, 1e999), -:at_step, :at_split, :at_id)" if query.after else ""
    for found in db.execute(
        f"""SELECT step_id, rollout_id FROM ({steps_of(query)}) CROSS JOIN rollouts ON step_id = id
        WHERE true {conditions(db, query)} {rest} ORDER BY {key} LIMIT :limit""",
        values,
    ):
        yield db.execute(f"{_select(query)} WHERE step_id = ? AND rollout_id = ?", found).fetchone()


def _record(row: tuple[Any, ...], with_turns: bool) -> dict[str, Any]:
    record = dict(zip(_PLAIN_COLUMNS, row, strict=False))
    components, traces, terms, turn_rewards, has_text, *texts = row[len(_PLAIN_COLUMNS) :]
    record["has_reward"], record["has_text"] = record["status"] == "ok", bool(has_text)
    record["excluded"], record["final"] = bool(record["excluded"]), bool(record["final"])
    record["components"] = json.loads(components) if components else {}
    record["traces"] = json.loads(traces) if traces else []
    record["terms"], record["turn_rewards"] = terms and json.loads(terms), turn_rewards and json.loads(turn_rewards)
    record.update((name, json.loads(text)) for name, text in zip(TEXT_COLUMNS, texts, strict=False) if text)
    if with_turns:
        record["turns"] = turns_of(record)
    return record
