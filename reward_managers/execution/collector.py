"""Keeps Python's garbage collector out of work that makes many short-lived objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Let a batch's objects come and go between two collections. Beside torch and verl, a full one takes 0.3 s."""
    thresholds = gc.get_threshold()
    if not 0 < thresholds[0] < _OBJECTS_BETWEEN_COLLECTIONS:  # off, or another thread's block will restore it
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
