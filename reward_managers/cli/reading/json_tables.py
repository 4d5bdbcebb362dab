"""One JSON object that holds a whole table, as pandas, `datasets` and W&B write them."""

from collections.abc import Collection, Iterator
from typing import Any

from reward_managers.cli.reading.rows import Row, fold


def wrapped_rows(row: Row, key_columns: Collection[str]) -> Iterator[Row] | None:
    """The rows in `{"data": [...]}`, in `{"columns": [...], "data": [[...]]}`, or under their ids."""
    values = row.values
    if _is_row(values, key_columns):
        return None
    lists = {key: items for key, items in values.items() if isinstance(items, list) and items}
    tables = [key for key, items in lists.items() if all(_is_row(item, key_columns) for item in items)]
    if len(tables) > 1:
        raise row.error(f"both {tables[0]!r} and {tables[1]!r} hold rows. Keep one list in a file.")
    if tables:
        return _items(row, lists[tables[0]], f" of {tables[0]!r}")
    if {"columns", "data"} <= lists.keys():
        names, records = list(map(str, lists["columns"])), lists["data"]
        for number, cells in enumerate(records, 1):
            if not isinstance(cells, list) or len(cells) != len(names):
                raise row.error(f"item {number} of 'data' should be a list of {len(names)} cells, as 'columns' is.")
        return _items(row, [dict(zip(names, cells, strict=True)) for cells in records], " of 'data'")
    if len(values) > 1 and all(_is_row(item, key_columns) for item in values.values()):
        return _items(row, list(values.values()))
    return None


def columnar_rows(row: Row) -> Iterator[Row] | None:
    """The rows of an object whose values are all lists of one length, or mappings with one index."""
    columns = list(row.values.values())
    if len(columns) < 2:
        return None
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        columns = [[column[label] for label in columns[0]] for column in columns]
    elif not all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return None
    return _items(row, [dict(zip(row.values, cells, strict=True)) for cells in zip(*columns, strict=True)])


def _items(table: Row, items: list[dict[str, Any]], of: str = "") -> Iterator[Row]:
    for number, item in enumerate(items, 1):
        yield Row(item, f"{table.where}, item {number}{of}", table.size // len(items))


def _is_row(value: Any, key_columns: Collection[str]) -> bool:
    return isinstance(value, dict) and any(fold(key) in key_columns for key in value)
