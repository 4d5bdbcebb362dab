"""Opens a file, a folder or standard input, and tells its format from its content."""

import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from reward_managers.errors import InputError
from reward_managers.files.delimited import DelimitedRows
from reward_managers.files.json_rows import json_rows
from reward_managers.files.rows import Row
from reward_managers.files.text import Text

STANDARD_INPUT = "-"
_HEAD_BYTES = 16
_ROWS_PER_POSITION = 32
_SNIFF_CHARS = 2**12
_JSON_START = re.compile(r"\s*(?:(?:#|//).*\n\s*)*(?:\{|\[\s*(?:[\[\]{\"\d]|\Z))")
_FOLDER_FILES = re.compile(r"[^.].*\.(jsonl|ndjson|json|csv|tsv|parquet)(\.gz)?", re.IGNORECASE)
_REFUSED = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV in UTF-8",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV in UTF-8",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Pipe it in with zstdcat",
    b"\xfd7zXZ": "compressed with xz. Pipe it in with xzcat",
    b"BZh9": "compressed with bzip2. Pipe it in with bzcat",
    b"\x1f\x8b": "gzipped twice. Pipe it in with zcat",
    b"ARROW1": "an Arrow or Feather file. Save it as Parquet",
    b"\xff\xff\xff\xff": "an Arrow stream, as `save_to_disk` writes it. Use the data set's `to_parquet`",
    b"SQLite format 3": "a ledger, which is read only from its own path",
    b"version https://": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}


@dataclass(frozen=True, slots=True)
class Hints:
    """What the content cannot tell. Column names are folded."""

    key_columns: Collection[str]
    """Names that mark a header line, or an object as a row."""
    truth_columns: Collection[str]
    encoding: str | None = None
    decimal: str | None = None


def files_at(path: str) -> list[Path]:
    """List the file itself, or a folder's data files with `2.jsonl` before `10.jsonl`."""
    if not Path(path).is_dir():
        return [Path(path)]
    files = [file for file in Path(path).iterdir() if _FOLDER_FILES.fullmatch(file.name)]
    if not files:
        raise InputError(f"{path}: the folder holds no JSON Lines, JSON, Parquet, CSV or TSV file.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def display_name(path: str) -> str:
    """Return what messages call a path."""
    return "standard input" if path == STANDARD_INPUT else path


def file_rows(path: str, hints: Hints) -> Iterator[Row]:
    """Yield the rows of a file, of a folder's files, or of standard input."""
    files = [path] if path == STANDARD_INPUT else list(map(str, files_at(path)))
    for number, file in enumerate(files):
        name = where = display_name(file)
        try:
            with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(file, "rb") as stream:
                size = os.path.getsize(file) if path != STANDARD_INPUT and stream.seekable() else 0
                for count, row in enumerate(_stream_rows(stream, name, hints)):
                    where = row.where
                    if size:
                        if count % _ROWS_PER_POSITION == 0:  # `tell` is a system call
                            share = stream.tell() / size
                        row.share = (number + (row.share or share)) / len(files)
                    yield row
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            after = "" if where == name else " after this row"
            raise InputError(f"{where}: the gzip data is damaged or cut short{after}: {error}.") from None
        except (OSError, UnicodeError) as error:
            raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}.") from None


def _stream_rows(stream: BinaryIO, name: str, hints: Hints) -> Iterator[Row]:
    head, content = _peek(stream)
    gzipped = head.startswith(b"\x1f\x8b")
    if gzipped:
        head, content = _peek(gzip.GzipFile(fileobj=content))
    for magic, what in _REFUSED.items():
        if head.startswith(magic):
            raise InputError(f"{name}: this is {what}.")
    if head.startswith(b"PAR1"):
        from reward_managers.files.parquet import parquet_rows

        if stream.seekable() and not gzipped:
            yield from parquet_rows(stream, name)
            return
        # Parquet's index is at its end.
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(content, copy)
            yield from parquet_rows(copy, name)
        return
    text = Text(content, head, name, hints.encoding)
    start = text.peek(_SNIFF_CHARS)
    if _JSON_START.match(start) or re.search(r"\.(jsonl?|ndjson)(\.gz)?$", name, re.IGNORECASE):
        yield from json_rows(text, hints.key_columns)
    elif start.strip():
        yield from DelimitedRows(text, hints.key_columns, hints.truth_columns, hints.decimal)


def _peek(stream: Any) -> tuple[bytes, BinaryIO]:
    """Return the first bytes, and a stream that still starts with them. A pipe's own `peek` may give too few."""
    head = stream.read(_HEAD_BYTES)
    return head, io.BufferedReader(_Rejoined(head, stream))


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: Any) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._head.readinto(buffer) or self._rest.readinto1(buffer)
        return count
