"""A list that may be too long for memory."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

ItemT = TypeVar("ItemT")

MAX_IN_MEMORY = 50_000
_PAGE_ITEMS = 500


def listed(items: Iterable[ItemT]) -> Sequence[ItemT]:
    """Return the items as a list or, past `MAX_IN_MEMORY`, as a sequence in a temporary file."""
    items = iter(items)
    first = list(islice(items, MAX_IN_MEMORY + 1))
    return first if len(first) <= MAX_IN_MEMORY else _OnDisk(chain(first, items))


class _OnDisk(Sequence[ItemT]):
    def __init__(self, items: Iterator[ItemT]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the sequence
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._starts: list[int] = []
        self._length = 0
        self._last: tuple[int, list[ItemT]] = (-1, [])
        while page := list(islice(items, _PAGE_ITEMS)):
            self._starts.append(self._file.tell())
            self._length += len(page)
            pickle.dump(page, self._file)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[ItemT]:
        return chain.from_iterable(map(self._page, range(len(self._starts))))

    def __getitem__(self, index: Any) -> Any:
        places = range(self._length)[index]
        if isinstance(places, range):
            return [self[place] for place in places]
        return self._page(places // _PAGE_ITEMS)[places % _PAGE_ITEMS]

    def __repr__(self) -> str:
        return f"[{self[0]!r}, … {self._length - 1} more]"

    def _page(self, number: int) -> list[ItemT]:
        with self._lock:
            if self._last[0] != number:
                self._file.seek(self._starts[number])
                self._last = number, pickle.load(self._file)
            return self._last[1]
