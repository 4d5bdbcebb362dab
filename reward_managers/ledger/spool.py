"""Batches that wait on the local disk while their ledger cannot take them."""

import hashlib
import os
import time
import uuid
from pathlib import Path
from typing import NamedTuple

SPOOL_VARIABLE = "REWARD_MANAGERS_SPOOL"


class Batch(NamedTuple):
    run: str
    body: bytes
    """A JSON list of records."""


class Spool:
    """One folder for a ledger, shared by all its recorders. It needs no lock: sending a batch twice does no harm."""

    def __init__(self, ledger: str) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        root = Path(os.environ.get(SPOOL_VARIABLE) or Path(cache, "reward-managers", "spool"))
        self.folder = root.absolute() / hashlib.sha256(os.fsencode(ledger)).hexdigest()[:16]

    def save(self, batch: Batch, suffix: str = ".batch") -> Path:
        """The file holds the run's name on one line, then the body."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = self.folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.partial"
        try:
            with partial.open("wb") as file:
                file.write(batch.run.encode() + b"\n" + batch.body)
                file.flush()
                os.fsync(file.fileno())
            return partial.rename(partial.with_suffix(suffix))
        finally:
            partial.unlink(missing_ok=True)

    def waiting(self) -> list[Path]:
        return sorted(self.folder.glob("*.batch"))

    @staticmethod
    def load(file: Path) -> Batch | None:
        """None where another recorder has just delivered it."""
        try:
            run, _, body = file.read_bytes().partition(b"\n")
        except FileNotFoundError:
            return None
        return Batch(run.decode(errors="replace"), body)
