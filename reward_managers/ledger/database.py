"""The SQLite file: its schema, its migrations, and opening it safely."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from reward_managers.errors import ConfigError, LedgerError

APPLICATION_ID = int.from_bytes(b"RWLG", "big")
LOCK_WAIT_SECONDS = 15.0

# MIGRATIONS[n] takes a file from version n to n + 1. Only append: released files were built by these statements.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,
            version TEXT NOT NULL,      -- of the package that stored the first record
            created REAL NOT NULL,      -- Unix time
            updated REAL NOT NULL
        )""",
        """CREATE TABLE steps (
            id INTEGER PRIMARY KEY,
            run_id INTEGER NOT NULL REFERENCES runs,
            step INTEGER NOT NULL,
            split TEXT NOT NULL,
            attempt INTEGER NOT NULL,
            revision INTEGER NOT NULL,  -- rises with each write to the step
            UNIQUE (run_id, step, split, attempt)
        )""",
        """CREATE TABLE rollouts (
            step_id INTEGER NOT NULL REFERENCES steps,
            rollout_id TEXT NOT NULL,
            data_source TEXT,
            group_id TEXT,
            status TEXT NOT NULL,
            reward REAL,                -- a fill-in unless status is 'ok'
            score REAL,
            n_traces INTEGER NOT NULL,
            n_truncated INTEGER NOT NULL,
            response_tokens INTEGER NOT NULL,
            seconds REAL,
            version TEXT,               -- of the package that scored it
            components TEXT,            -- JSON
            cause TEXT,
            answer TEXT,
            traces TEXT,                -- JSON
            PRIMARY KEY (step_id, rollout_id)
        ) WITHOUT ROWID""",
        """CREATE TABLE texts (         -- apart, so that counting never reads text
            step_id INTEGER NOT NULL REFERENCES steps,
            rollout_id TEXT NOT NULL,
            n_tokens TEXT,              -- JSON, like all below: it can hold NUL and lone surrogates
            truncated TEXT,
            cut TEXT,
            ground_truth TEXT,
            extra_info TEXT,
            prompt TEXT,
            response TEXT,
            UNIQUE (step_id, rollout_id)
        )""",
        """CREATE VIEW latest_steps AS
            SELECT * FROM steps AS this WHERE attempt = (
                SELECT max(attempt) FROM steps WHERE run_id = this.run_id AND step = this.step AND split = this.split
            )""",
    ),
)


class UnusableFileError(LedgerError, ConfigError):
    """The file is another program's, or a newer release's."""


@contextmanager
def explained(path: Path, action: str) -> Iterator[None]:
    """Turns SQLite's and the system's errors into a `LedgerError`."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        if "not a database" in str(error):
            raise _foreign(path) from error
        full = "full" in str(error) or "disk I/O error" in str(error)
        hint = ". If the disk is full, free some space: what was stored before is intact" if full else ""
        raise LedgerError(f"cannot {action} the ledger {path}: {error}{hint}") from error


@contextmanager
def transaction(db: sqlite3.Connection, kind: str = "DEFERRED") -> Iterator[None]:
    db.execute(f"BEGIN {kind}")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    # Reading a WAL file means creating two files beside it, which an archive's folder may not allow.
    if not os.access(path.parent, os.W_OK) and not _has_log(path):
        mode = "ro&immutable=1"
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=LOCK_WAIT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )


def open_database(path: Path, *, create: bool) -> sqlite3.Connection:
    """A connection to a ledger of the current version. Any number of processes may do this at once."""
    with explained(path, "open"):
        if path.is_dir():
            raise UnusableFileError(f"{path} is a folder. A ledger is a file, such as {path / 'ledger.db'}")
        if path.exists():
            # Closing a writable connection would fold another program's log into its file.
            with closing(connect(path, "ro" if _has_log(path) else "rw")) as probe:
                if schema_version(probe, path) == 0 and not create:
                    raise LedgerError(f"the ledger {path} is empty")
        elif create:
            path.parent.mkdir(parents=True, exist_ok=True)
        else:
            raise LedgerError(f"there is no ledger at {path}")
        db = connect(path, "rwc")
        try:
            db.execute("PRAGMA synchronous = FULL")
            db.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
            if create:
                _use_wal(db)
            if schema_version(db, path) < len(MIGRATIONS):
                _migrate(db, path)
        except BaseException:
            db.close()
            raise
        return db


def schema_version(db: sqlite3.Connection, path: Path) -> int:
    """0 for a blank file. Refuses a foreign or newer one."""
    application, version, n_objects = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty database.
    if application != APPLICATION_ID and (application or version or n_objects or path.stat().st_size == 1):
        raise _foreign(path)
    if version > len(MIGRATIONS):
        raise UnusableFileError(
            f"the ledger {path} has schema version {version}, newer than this release's {len(MIGRATIONS)}. "
            "It was left untouched: upgrade reward-managers."
        )
    return int(version)


def _foreign(path: Path) -> UnusableFileError:
    return UnusableFileError(f"{path} is not a reward-managers ledger. It was left untouched: choose another path.")


def _has_log(path: Path) -> bool:
    return os.path.exists(f"{path}-wal")


def _use_wal(db: sqlite3.Connection) -> None:
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            # This statement does not wait for a lock as others do.
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    with transaction(db, "IMMEDIATE"):
        # Read again under the lock: another process may have been first.
        for statements in MIGRATIONS[schema_version(db, path) :]:
            for statement in statements:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
