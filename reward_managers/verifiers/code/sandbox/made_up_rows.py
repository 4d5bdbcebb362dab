"""Tells a query that rightly finds nothing from one that would find nothing whatever the question.

Where the gold query finds nothing, equal results prove nothing. So both run again on small tables of made-up rows,
which hold the values that the gold query looks for. A query that means the same finds one of the same rows there.
"""

import random
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

Row = tuple[Any, ...]
_Column = tuple[str, str]
"""A table's name and its column's, in lower case."""

_TABLE_SIZES = (4, 8, 16, 32, 2, 1) * 16
_KEYS = [1, 2]
_MARK = "\x01"
# A count of steps, unlike a time, gives the same verdict on every machine.
_MAX_STEPS, _MAX_ROWS = 200_000, 5000
_TOKEN = re.compile(r"""'((?:[^']|'')*)'|"([^"]*)"|`([^`]*)`|\[([^\]]*)\]|(-?\d{1,15}(?:\.\d+)?)\b|(\w+)""")


def is_nothing(rows: list[Row]) -> bool:
    """Tell whether a result has no rows, or is what counting or summing none gives."""
    return len(rows) < 2 and all(value in (None, 0) for row in rows for value in row)


def asks_the_same(database: sqlite3.Connection, gold: str, query: str, counts: bool) -> bool:
    """Tell whether two queries that only read can find the same row. `counts` says that they gave a row of zeros.

    If no made-up row satisfies the gold query, the other must read its columns and name its values. It replaces the
    authorizer of `database`.
    """
    wanted, read = _columns_read(database, gold), _columns_read(database, query)
    if wanted and not {table for table, _ in wanted} & {table for table, _ in read}:
        return False
    columns = {column for _, column in wanted | read}
    # As under Spider's and BIRD's rules, a count of some other value that is just as absent passes.
    sought = _sought_values(f"{gold}\n{query}" if counts else gold, columns)
    finds_any = finds_marked = shares_any = False
    for made_up in _databases(database, wanted | read, sought):
        found = _rows(made_up, gold)
        shared = found and found & _rows(made_up, query)
        if _has_mark(shared) or (shared and counts):
            return True
        finds_any, shares_any = finds_any or bool(found), shares_any or bool(shared)
        finds_marked = finds_marked or _has_mark(found)
    if finds_any:
        return shares_any and not finds_marked
    named = {str(value).lower() for values in _sought_values(query, columns).values() for value in values}
    return {one for one in wanted if one[1]} <= read and all(
        any(str(value).lower() in named for value in values) for values in _sought_values(gold, columns).values()
    )


def _has_mark(rows: set[tuple[int, frozenset[Any]]]) -> bool:
    """Tell whether a row has a value that only columns of one name hold, and so shows which was selected."""
    return any(str(value).startswith(_MARK) for _, values in rows for value in values)


def _columns_read(database: sqlite3.Connection, query: str) -> set[_Column]:
    columns = set()

    def note(action: int, table: str | None, column: str | None, *_: Any) -> int:
        if action == sqlite3.SQLITE_READ and table:
            columns.add((table.lower(), (column or "").lower()))
        return sqlite3.SQLITE_OK

    database.set_authorizer(note)
    database.execute(f"EXPLAIN {query}").close()
    return columns


def _sought_values(query: str, columns: set[str]) -> dict[str, list[Any]]:
    """Return the query's constants, each under the column that was named last before it."""
    sought: dict[str, list[Any]] = defaultdict(list)
    column = ""
    for token in _TOKEN.finditer(query):
        kind = token.lastindex or 0
        if kind > 1 and token[kind].lower() in columns:
            column = token[kind].lower()
        elif kind == 5:
            sought[column] += [float(token[kind]) + step for step in (0, 0, -1, 1)]
        elif kind <= 2:
            sought[column].append(token[kind].replace("''", "'").replace("%", ""))
    return sought


def _databases(
    database: sqlite3.Connection, read: set[_Column], sought: dict[str, list[Any]]
) -> Iterator[sqlite3.Connection]:
    """Yield a database with the same tables and views again and again, each time with other rows."""
    names, chance = {table for table, _ in read}, random.Random(0)
    every = [value for values in sought.values() for value in values] or _KEYS
    tables: dict[str, list[list[list[Any]]]] = {}
    with closing(sqlite3.connect(":memory:", cached_statements=0)) as made_up:
        made_up.execute("PRAGMA temp_store = MEMORY")
        for kind, name, statement in database.execute("SELECT type, name, sql FROM sqlite_master").fetchall():
            if kind == "view":
                made_up.execute(statement)
            elif kind == "table" and name.lower() in names and not name.startswith("sqlite_"):
                columns = [one[0] for one in database.execute(f"SELECT * FROM {_quoted(name)} LIMIT 0").description]
                declared = ", ".join(f"{_quoted(column)} NUMERIC COLLATE NOCASE" for column in columns)
                made_up.execute(f"CREATE TABLE {_quoted(name)} ({declared})")
                tables[_quoted(name)] = [
                    [_KEYS, sought.get(column.lower(), _KEYS), every, [_MARK + column.lower()]] for column in columns
                ]
        for size in _TABLE_SIZES:
            made_up.set_progress_handler(None, 0)
            for name, pools in tables.items():
                rows = [[chance.choice(chance.choice(pool)) for pool in pools] for _ in range(size)]
                made_up.execute(f"DELETE FROM {name}")
                made_up.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(pools))})", rows)
            yield made_up


def _rows(made_up: sqlite3.Connection, query: str) -> set[tuple[int, frozenset[Any]]]:
    """Return the width and the values of each row that the query finds. One that fails on made-up values finds none."""
    made_up.set_progress_handler(lambda: True, _MAX_STEPS)
    try:
        with closing(made_up.execute(query)) as cursor:
            return {(len(row), frozenset(row)) for row in islice(cursor, _MAX_ROWS) if not is_nothing([row])}
    except (sqlite3.Error, MemoryError):
        return set()


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
