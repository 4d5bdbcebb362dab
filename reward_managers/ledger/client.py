"""Records rollouts without ever blocking or failing the caller."""

import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from multiprocessing.util import Finalize
from typing import Any

from reward_managers.errors import ConfigError, InputError, LedgerError
from reward_managers.ledger.encoding import announcement, result
from reward_managers.ledger.outbox import Encode, Outbox
from reward_managers.ledger.reading import Ledger, is_url, locate, open_ledger
from reward_managers.ledger.record import check_run_name
from reward_managers.ledger.remote import RefusedError, Remote
from reward_managers.ledger.spool import Spool
from reward_managers.ledger.store import RunInfo, UnknownRunError
from reward_managers.types import Origin, Sample, Split, Verdict

_PROBE_SECONDS = 1.0
_REQUEST_SECONDS = 10.0
_CLOSE_SECONDS = 10.0


class Recorder:
    """Writes one run to a ledger: a SQLite path or a daemon's URL. Any thread may call any method."""

    def __init__(self, ledger: str, run: str, *, text_chars: int = 0, nodes: int = 1) -> None:
        ledger = os.fspath(ledger)
        if nodes > 1 and not is_url(ledger):
            raise ConfigError(
                f"ledger={ledger} is a file, which only one machine can write, and this run has {nodes} nodes. "
                f"Start `reward-managers daemon --db {ledger} --host 0.0.0.0` and give its URL: ledger=http://HOST:8765"
            )
        self.ledger = locate(ledger)
        self.run = run
        self._result = partial(result, text_chars=text_chars)
        self._starting = threading.Lock()
        try:
            check_run_name(run)
            if is_url(ledger):
                _probe(ledger)
            self._start()
        except (InputError, LedgerError) as error:
            raise ConfigError(str(error)) from error

    def record(self, origins: Sequence[Origin], samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> None:
        self._put(self._result, origins, samples, verdicts)

    def announce(self, origins: Sequence[Origin], data_sources: Sequence[str | None]) -> None:
        """These rollouts were issued. Each counts as `missing` until its result is recorded."""
        self._put(announcement, origins, data_sources)

    def flush(self, timeout: float = _REQUEST_SECONDS) -> bool:
        """Whether all that this recorder was given, and all in the spool, is stored within `timeout` seconds."""
        return self._live_outbox().flush(timeout)

    def next_attempt(self) -> int:
        """0 for a new run, else one above the run's highest."""
        info = self._run_info()
        return info["last_attempt"] + 1 if info else 0

    def last_step(self) -> int:
        """The run's highest step, or 0 for a new run."""
        info = self._run_info()
        return info["last_step"] if info else 0

    def metrics(self, step: int, split: Split | None = None) -> dict[str, float]:
        """Of what is stored by now; empty where that is nothing."""
        with closing(self._open()) as ledger:
            try:
                return ledger.metrics(self.run, int(step), split)
            except UnknownRunError:
                return {}

    def close(self) -> None:
        """Deliver what is left, or else spool it. This also happens at exit."""
        self._close_outbox()

    def _run_info(self) -> RunInfo | None:
        with closing(self._open()) as ledger:
            ledger.runs()  # fails at once where the daemon is down
            self.flush()  # the spool may hold the end of the last attempt
            return next((info for info in ledger.runs() if info["name"] == self.run), None)

    def _open(self) -> Ledger:
        return open_ledger(self.ledger, create=True, timeout=_REQUEST_SECONDS)

    def _start(self) -> None:
        self._outbox = Outbox(self._open(), self.run, Spool(self.ledger))
        self._pid = os.getpid()
        # Unlike atexit, this also runs in a multiprocessing child, and never in a fork of its owner.
        self._close_outbox = Finalize(None, self._outbox.close, (_CLOSE_SECONDS,), exitpriority=0)
        weakref.finalize(self, self._outbox.stop).atexit = False

    def _live_outbox(self) -> Outbox:
        """A new one after `close`, and in a forked child, which has no thread."""
        if self._outbox.stopping or self._pid != os.getpid():
            with self._starting:
                if self._outbox.stopping or self._pid != os.getpid():
                    self._start()
        return self._outbox

    def _put(self, encode: Encode, *columns: Sequence[Any]) -> None:
        try:
            outbox = self._live_outbox()
        except RuntimeError as error:  # the file is unusable now, or the interpreter is exiting
            self._outbox.lose(f"cannot record after close: {error}")
            return
        # The caller may reuse a list. A lazy sequence is read on the outbox's thread.
        outbox.put(encode, [tuple(column) if isinstance(column, list) else column for column in columns])


def _probe(url: str) -> None:
    """A wrong token is an error now. A daemon that is down is not: the outbox reports that, and spools."""
    remote = Remote(url, _PROBE_SECONDS)
    try:
        remote.runs()
    except RefusedError:
        raise
    except LedgerError:
        return
