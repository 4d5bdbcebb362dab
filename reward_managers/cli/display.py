"""Tables, progress and model text for a terminal."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_EXCERPT_CHARS = 160


def printable(text: str) -> str:
    """Files and models must not move the cursor or break a line of the report."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def excerpt(value: Any, chars: int = _EXCERPT_CHARS) -> str:
    """Both ends of a long text: the answer is usually last."""
    text = str(value)
    return printable(text if len(text) <= chars else f"{text[: chars // 3]} ... {text[-2 * chars // 3 :]}")


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Text to the left, numbers to the right, and None as a dash."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = ["<" if any(isinstance(row[index], str) for row in rows) else ">" for index in range(len(header))]
    return "\n".join(
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True)).rstrip()
        for row in cells
    )


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}"
    return printable(str(value))


@contextmanager
def progress_bar(action: str) -> Iterator[Callable[[int, float | None], None]]:
    """Gives `advance(rows, share of the input read)`. On a terminal only, since a log would keep every frame."""
    from tqdm import tqdm

    def advance(rows: int, share: float | None) -> None:
        # Counting the rows first would mean reading the input twice.
        bar.total = round((bar.n + rows) / share) if share else None
        bar.update(rows)

    with tqdm(desc=action, unit=" rows", disable=None, leave=False) as bar:
        yield advance
