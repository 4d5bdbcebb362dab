"""Streams JSON Lines and JSON lists, and reads the whole tables that pandas, `datasets` and W&B write."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from reward_managers.errors import InputError
from reward_managers.files.rows import MAX_ROW_SIZE, Row, fold, too_large
from reward_managers.files.text import Text

_SPACE = re.compile(r"\s*")
_AS_LINES, _AS_LIST = ("", "\n", "\n"), ("[\n", ",\n", "\n]\n")
_MIN_READ_CHARS = 2**16
# The longest token that is no string and may be cut short by the buffer's end: -Infinity, or an escape.
_MAX_TOKEN_CHARS = 16


def _integer(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:  # past Python's limit on digits
        return digits


_DECODER = json.JSONDecoder(parse_int=_integer)


def json_rows(text: Text, key_columns: Collection[str]) -> Iterator[Row]:
    """Yield every object of the file. A list stands for its items, and an object that holds a table for its rows."""
    cursor = _Cursor(text)
    is_first = True
    while character := cursor.next_character():
        if character == "[":
            yield from _list_items(cursor)
        elif character == "#" or cursor.starts_with("//"):
            cursor.skip_line()
        else:
            row = cursor.row(_AS_LINES)
            rows = None if _is_row(row.values, key_columns) else _wrapped_rows(row, key_columns)
            # Among other rows, an object of lists is a row: several responses, say, and several accepted answers.
            if rows is None and is_first and (columns := _columnar_rows(row)) and not cursor.next_character():
                rows = columns
            is_first = False
            yield from rows or [row]


def _list_items(cursor: "_Cursor") -> Iterator[Row]:
    opened = cursor.line
    cursor.advance(1)
    while (character := cursor.next_character()) != "]":
        if not character:
            raise cursor.error(f"the file ends inside the list that opens on line {opened}.")
        yield cursor.row(_AS_LIST)
        if cursor.next_character() == ",":
            cursor.advance(1)
        elif cursor.next_character() not in ("]", ""):
            raise cursor.error("this is not valid JSON: expecting ',' or ']' after a row.")
    cursor.advance(1)


def _wrapped_rows(row: Row, key_columns: Collection[str]) -> Iterator[Row] | None:
    """Return the rows in `{"data": [...]}`, in `{"columns": [...], "data": [[...]]}`, or under their ids."""
    values = row.values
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


def _columnar_rows(row: Row) -> Iterator[Row] | None:
    """Return the rows of an object whose values are all lists of one length, or mappings with one index."""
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
    return isinstance(value, dict) and any(map(key_columns.__contains__, map(fold, value)))


class _Cursor:
    """A place in the text. Only the row being read is held in memory."""

    def __init__(self, text: Text) -> None:
        self.line = 1
        self._text = text
        self._buffer = ""
        self._at = 0

    def error(self, cause: str) -> InputError:
        return InputError(f"{self._text.where(self.line)}: {cause}")

    def advance(self, chars: int) -> None:
        self.line += self._buffer.count("\n", self._at, self._at + chars)
        self._at += chars

    def starts_with(self, prefix: str) -> bool:
        return self._buffer.startswith(prefix, self._at)

    def skip_line(self) -> None:
        while (end := self._buffer.find("\n", self._at)) < 0:
            self._at = len(self._buffer)
            if not self._read_more():
                return
        self.advance(end - self._at)

    def next_character(self) -> str:
        """Skip white space and show what follows; empty at the end."""
        while True:
            if self._buffer.startswith("\n{", self._at):  # as between most rows
                self.line, self._at = self.line + 1, self._at + 1
                return "{"
            self.advance(_SPACE.match(self._buffer, self._at).end() - self._at)  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def row(self, frame: tuple[str, str, str]) -> Row:
        where = self._text.where(self.line)
        if not self.starts_with("{"):
            found = self._buffer[self._at : self._at + 30].partition("\n")[0]
            raise self.error(f"a row must be a JSON object, but this starts with {found!r}.")
        values, size = self._decode(where)
        if size > MAX_ROW_SIZE:
            raise too_large(where)
        self.advance(size)
        return Row(values, where, size, text=self._buffer[self._at - size : self._at], frame=frame)

    def _decode(self, where: str) -> tuple[dict[str, Any], int]:
        while True:
            try:
                values, end = _DECODER.raw_decode(self._buffer, self._at)
                return values, end - self._at
            except RecursionError:
                raise self.error("the row is nested too deeply.") from None
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or len(self._buffer) - error.pos < _MAX_TOKEN_CHARS
                if may_go_on and len(self._buffer) - self._at > MAX_ROW_SIZE:
                    raise too_large(where) from None
                if not (may_go_on and self._read_more()):
                    raise self._invalid(error, may_go_on) from None

    def _invalid(self, error: json.JSONDecodeError, at_end: bool) -> InputError:
        cause = error.msg.removesuffix(" starting at").removesuffix(" at")
        cause = cause[0].lower() + cause[1:]
        if self._buffer.startswith("\n", error.pos) and "control" in cause:
            cause = "the line ends inside a string"
        elif at_end and ("unterminated" in cause or not self._buffer[error.pos :].strip()):
            return self.error("the file ends in the middle of this row.")
        line = self.line + self._buffer.count("\n", self._at, error.pos)
        place = f"column {error.colno}" if line == self.line else f"line {line}, column {error.colno}"
        return self.error(f"this row is not valid JSON: {cause} ({place}).")

    def _read_more(self) -> bool:
        """Double what is unread, so that parsing a long row again and again stays linear."""
        unread = len(self._buffer) - self._at
        wanted = max(_MIN_READ_CHARS, min(unread, MAX_ROW_SIZE - unread))
        pieces = []
        while wanted > 0 and (piece := self._text.piece()):
            pieces.append(piece)
            wanted -= len(piece)
        if pieces:
            self._buffer, self._at = "".join([self._buffer[self._at :], *pieces]), 0
        return bool(pieces)
