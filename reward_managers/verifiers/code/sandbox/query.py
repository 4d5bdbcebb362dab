"""Runs a query and the gold one on a SQLite file, and compares their rows."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any
from urllib.parse import quote

from .made_up_rows import Row, asks_the_same, is_nothing

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_FORBIDDEN_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_STEPS_BETWEEN_CHECKS = 10_000
_RIDING_SECONDS = 0.1
_SHOWN_ROWS, _SHOWN_CHARS = 3, 300


class QueryFailed(Exception):
    """A query gave no rows to compare. The arguments are an outcome and its explanation."""


def _authorize(action: int, first: str | None, second: str | None, *_: Any) -> int:
    # Setting up a table such as json_each is announced as an update of the schema.
    is_allowed = action in _READING or (action, first) == (sqlite3.SQLITE_UPDATE, "sqlite_master")
    is_forbidden = action == sqlite3.SQLITE_FUNCTION and second in _FORBIDDEN_FUNCTIONS
    return sqlite3.SQLITE_OK if is_allowed and not is_forbidden else sqlite3.SQLITE_DENY


def connect(path: str) -> sqlite3.Connection:
    """Open a database for reading alone, without locks or temporary files."""
    try:
        connection = sqlite3.connect(f"file:{quote(path)}?mode=ro&immutable=1", uri=True, isolation_level=None)
    except sqlite3.Error as error:
        raise QueryFailed("sql_error", str(error)) from error
    connection.text_factory = lambda text: text.decode(errors="ignore")  # as Spider's grader does
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.set_authorizer(_authorize)
    return connection


def fetch(connection: sqlite3.Connection, query: str, cpu_seconds: float, max_rows: int) -> list[Row]:
    """Return a query's rows, or raise `QueryFailed`."""
    deadline = time.thread_time() + cpu_seconds
    connection.set_progress_handler(lambda: time.thread_time() > deadline, _STEPS_BETWEEN_CHECKS)
    try:
        with closing(connection.execute(query)) as cursor:
            if cursor.description is None:
                raise QueryFailed("sql_error", "it is not a query")
            rows = list(islice(cursor, max_rows + 1))
    except (sqlite3.Error, sqlite3.Warning, ValueError, MemoryError) as error:
        if time.thread_time() > deadline:
            raise QueryFailed("time_limit", f"it took more than {cpu_seconds:g} s") from error
        raise QueryFailed("sql_error", str(error)[:_SHOWN_CHARS] or "it ran out of memory") from error
    if len(rows) > max_rows:
        raise QueryFailed("row_limit", f"it returns more than {max_rows:,} rows")
    return rows


def report(path: str, pairs: list[tuple[str, str]], compare: str, cpu_seconds: float, max_rows: int) -> int:
    """Print two lines of JSON for each pair of a gold query and another: each one's outcome and its explanation.

    A fork costs more than most queries, so further pairs ride along with the first, for as long as they are quick.
    """
    connection = connect(path)
    for at, (gold, query) in enumerate(pairs):
        if at and time.process_time() > _RIDING_SECONDS:
            break
        seconds, expected = min(cpu_seconds, _RIDING_SECONDS) if at else cpu_seconds, None
        try:
            expected = fetch(connection, gold, seconds, max_rows)
            _print("passed", "")
            rows = fetch(connection, query, seconds, max_rows)
        except QueryFailed as failure:
            if at and failure.args[0] == "time_limit":
                break  # it gets its full time in a job of its own
            _print(*failure.args)
            if expected is None:
                break
        else:
            is_ordered = "order by" in " ".join(gold.lower().split())
            is_same = set(rows) == set(expected) if compare == "bird" else _same_table(rows, expected, is_ordered)
            if not is_same:
                _print("wrong_answer", f"expected {_shown(expected)}, got {_shown(rows)}")
            elif is_nothing(expected) and not _rightly_finds_nothing(path, gold, query, bool(expected)):
                _print("wrong_answer", "both queries find nothing here, but on made-up rows they find different ones")
            else:
                _print("passed", "")
    return 0


def _rightly_finds_nothing(path: str, gold: str, query: str, counts: bool) -> bool:
    with closing(connect(path)) as connection:
        return asks_the_same(connection, gold, query, counts)


def _print(outcome: str, explanation: str) -> None:
    print(json.dumps([outcome, explanation]), flush=True)


def _shown(rows: list[Row]) -> str:
    start = ", ".join(map(repr, rows[:_SHOWN_ROWS]))[:_SHOWN_CHARS]
    return f"{len(rows):,} row{'s' * (len(rows) != 1)}" + (
        f" [{start}{', ...' * (len(rows) > _SHOWN_ROWS)}]" if rows else ""
    )


def _same_table(rows: list[Row], expected: list[Row], is_ordered: bool) -> bool:
    """Compare as Spider does: with repeats, and with the columns in any order."""
    if len(rows) != len(expected) or not rows:
        return len(rows) == len(expected)
    columns, wanted = list(zip(*rows, strict=True)), list(zip(*expected, strict=True))
    if is_ordered or len(columns) != len(wanted):
        return Counter(columns) == Counter(wanted)
    return any(_arrangements([], columns, wanted))


def _arrangements(placed: list[Row], left: list[Row], wanted: Sequence[Row]) -> Iterator[bool]:
    """Yield True for each order of the columns `left`, after those `placed`, that gives the wanted rows."""
    if not left:
        yield True
        return
    goal = Counter(zip(*wanted[: len(placed) + 1], strict=True))
    for column in dict.fromkeys(left):
        if Counter(zip(*placed, column, strict=True)) == goal:
            at = left.index(column)
            yield from _arrangements([*placed, column], left[:at] + left[at + 1 :], wanted)
