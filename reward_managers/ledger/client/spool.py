"""Batches that wait on the local disk while their ledger cannot take them."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

SPOOL_VARIABLE = "REWARD_MANAGERS_SPOOL"
"""The folder where records wait while their ledger cannot be reached. By default, `reward-managers/spool` under
`XDG_CACHE_HOME` or `~/.cache`."""
_JOINED_BYTES = 500_000


class Batch(NamedTuple):
    """Records of one run that are sent together."""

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
        """Write a batch durably, and return its file. That holds the run's name on one line, then the body."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = self.folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.partial"
        try:
            partial.touch(0o600)
            with partial.open("wb") as file:
                file.write(batch.run.encode() + b"\n" + batch.body)
                file.flush()
                os.fsync(file.fileno())
            return partial.rename(partial.with_suffix(suffix))
        finally:
            partial.unlink(missing_ok=True)

    def waiting(self) -> list[Path]:
        """List the spooled files, the oldest first."""
        return sorted(self.folder.glob("*.batch"))

    @staticmethod
    def load(files: Iterable[Path]) -> tuple[Batch | None, int]:
        """Join the first few files into one batch, and count them. An outage leaves thousands of small ones."""
        joined: Batch | None = None
        n_files = 0
        for file in files:
            try:
                run, _, body = file.read_bytes().partition(b"\n")
            except FileNotFoundError:  # another recorder has delivered it
                n_files += 1
                continue
            batch = Batch(run.decode(errors="replace"), body)
            if not _is_whole(body):
                return (joined, n_files) if joined else (batch, n_files + 1)
            if joined is None:
                joined = batch
            elif batch.run == joined.run and len(joined.body) + len(body) <= _JOINED_BYTES:
                joined = Batch(batch.run, joined.body[:-1] + b"," + body[1:])
            else:
                break
            n_files += 1
        return joined, n_files


def _is_whole(body: bytes) -> bool:
    """Tell whether a body is a JSON list. A damaged file is sent alone, so that its refusal costs no other."""
    try:
        return bool(json.loads(body)) and body.startswith(b"[") and body.endswith(b"]")
    except ValueError:
        return False
