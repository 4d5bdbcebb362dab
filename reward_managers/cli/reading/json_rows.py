"""JSON Lines, and JSON that is a list of rows. One reader streams both."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from reward_managers.cli.reading.rows import MAX_ROW_SIZE, Row, fold, too_large
from reward_managers.cli.reading.text import Text
from reward_managers.errors import InputError

_SPACE = re.compile(r"\s*")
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
    """Every object of the file. A list stands for its items, and so does an object that only wraps one."""
    cursor = _Cursor(text)
    while character := cursor.next_character():
        if character == "[":
            yield from _list_items(cursor)
        elif character == "#" or cursor.starts_with("//"):
            cursor.skip_line()
        else:
            yield from _unwrapped(cursor.row(), key_columns)


def _list_items(cursor: "_Cursor") -> Iterator[Row]:
    opened = cursor.line
    cursor.advance(1)
    while (character := cursor.next_character()) != "]":
        if not character:
            raise cursor.error(f"the file ends inside the list that opens on line {opened}.")
        yield cursor.row()
        if cursor.next_character() == ",":
            cursor.advance(1)
        elif cursor.next_character() not in ("]", ""):
            raise cursor.error("this is not valid JSON: expecting ',' or ']' after a row.")
    cursor.advance(1)


def _unwrapped(row: Row, key_columns: Collection[str]) -> Iterator[Row]:
    """The rows in `{"data": [...]}`, or else the row itself."""
    if _has_any(row.values, key_columns):
        yield row
        return
    lists = {key: items for key, items in row.values.items() if isinstance(items, list) and items}
    tables = [key for key, items in lists.items() if all(_has_any(item, key_columns) for item in items)]
    if len(tables) > 1:
        raise row.error(f"both {tables[0]!r} and {tables[1]!r} hold rows. Keep one list in a file.")
    if not tables:
        yield row
        return
    items = lists[tables[0]]
    for number, item in enumerate(items, 1):
        yield Row(item, f"{row.where}, item {number} of {tables[0]!r}", row.size // len(items))


def _has_any(value: Any, key_columns: Collection[str]) -> bool:
    return isinstance(value, dict) and any(fold(key) in key_columns for key in value)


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
            self.advance(_SPACE.match(self._buffer, self._at).end() - self._at)  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def row(self) -> Row:
        where = self._text.where(self.line)
        if not self.starts_with("{"):
            found = self._buffer[self._at : self._at + 30].partition("\n")[0]
            raise self.error(f"a row must be a JSON object, but this starts with {found!r}.")
        values, size = self._decode(where)
        if size > MAX_ROW_SIZE:
            raise too_large(where)
        self.advance(size)
        return Row(values, where, size)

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
