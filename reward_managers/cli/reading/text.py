"""Bytes to text: byte-order marks, line ends and encodings."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from reward_managers.cli.reading.rows import MAX_ROW_SIZE, too_large
from reward_managers.errors import InputError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PIECE_CHARS = 2**16
# Undecodable bytes become this lone surrogate, so that the error can name their line and not their buffer.
_UNDECODABLE = "\udcff"
codecs.register_error("reward_managers.mark", lambda error: (_UNDECODABLE, error.end))


class Text:
    """A file's text with every line end as `\\n`, in pieces of bounded size."""

    def __init__(self, stream: BinaryIO, head: bytes, name: str, encoding: str | None) -> None:
        self.name = name
        self._encoding = _encoding(head, encoding)
        try:
            self._stream = io.TextIOWrapper(stream, self._encoding, errors="reward_managers.mark")
        except LookupError:
            raise InputError(f"--encoding: there is no text encoding {encoding!r}.") from None
        self._line = 1
        self._at_line_start = True
        self._put_back: list[str] = []

    def where(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def piece(self) -> str:
        """The next line, or part of a long one; empty at the end."""
        if self._put_back:
            return self._put_back.pop()
        piece = self._stream.readline(_PIECE_CHARS)
        if _UNDECODABLE in piece:
            raise InputError(
                f"{self.where(self._line)}: this is not {self._encoding} text. Save the file as UTF-8, "
                "or name its encoding, such as --encoding cp1252 for a Western Windows."
            )
        if self._at_line_start:
            # Files joined with `cat` have a mark on later lines too.
            piece = piece.lstrip("\ufeff")
        self._at_line_start = piece.endswith("\n")
        self._line += self._at_line_start
        return piece

    def peek(self, chars: int) -> str:
        """About this much of what comes next, without consuming it."""
        pieces: list[str] = []
        while chars > 0 and (piece := self.piece()):
            pieces.append(piece)
            chars -= len(piece)
        self._put_back += reversed(pieces)
        return "".join(pieces)

    def lines(self) -> Iterator[str]:
        while line := self.piece():
            if not line.endswith("\n"):
                pieces, size = [line], len(line)
                while not pieces[-1].endswith("\n") and (piece := self.piece()):
                    pieces.append(piece)
                    size += len(piece)
                    if size > MAX_ROW_SIZE:
                        raise too_large(self.where(self._line - self._at_line_start))
                line = "".join(pieces)
            yield line


def _encoding(head: bytes, given: str | None) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if given:
        return given
    if re.match(rb"(?:[^\0]\0){4}", head):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(?:\0[^\0]){4}", head) else "utf-8"
