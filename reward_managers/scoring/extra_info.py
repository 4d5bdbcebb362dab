"""Turns verdicts into extra info that verl can stack and average: the same keys, each with one type."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from reward_managers.config import Options
from reward_managers.rewards.base import Verifier
from reward_managers.rewards.router import Router
from reward_managers.rewards.sources import builtin_extras
from reward_managers.types import Extra, Verdict
from reward_managers.verifiers.verl_default import VerlFunction

FIXED_KEYS = ("score", "acc", "has_reward", "status", "excluded")


class Aligner:
    """Gives rows the same keys. It remembers each key, and the value that stands in where a row lacks it."""

    def __init__(self, fillers: Mapping[str, Extra]) -> None:
        self.fillers = dict(fillers)
        self._lock = threading.Lock()

    def columns(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
        """Return a column for each key seen so far. One that has held text is text throughout."""
        with self._lock:
            # A new dict, so that other threads can read the old one without the lock.
            fillers = dict(self.fillers)
            for row in rows:
                for key, value in row.items():
                    filler = fillers.get(key)
                    if filler is None or (type(value) is str and type(filler) is not str):
                        # While the type is unknown, verl skips the None.
                        fillers[key] = type(value)() if type(value) in (bool, int, float, str) else None
            self.fillers = fillers
        columns = {}
        for key, filler in fillers.items():
            kind = str if type(filler) is str else None
            # A filler in `pred` would be a vote in verl's maj@N, which None is not.
            filler = None if key == "pred" else filler
            columns[key] = [
                filler if (value := row.get(key)) is None else kind(value) if kind else value for row in rows
            ]
        return columns

    def declare(self, fillers: Mapping[str, Extra]) -> None:
        """Add keys that no row has shown yet, and sort all."""
        with self._lock:
            self.fillers = dict(sorted({**fillers, **self.fillers}.items()))


class ExtraInfo:
    """Makes the extra info of one scorer's verdicts."""

    def __init__(self, verifier: Verifier, options: Options) -> None:
        self._aligner = Aligner({**verifier.default_extras, **options.extra_keys})
        self._sources_with_pred: set[str | None] = set()
        self._sources_unseen: dict[str, Extra] = {"pred": None} if isinstance(verifier, VerlFunction) else {}
        if isinstance(verifier, Router) and "*" not in verifier.routes:
            self._sources_unseen = builtin_extras()
        self._wrong_acc = 0.0

    def expect_every_source(self) -> None:
        """Declare the keys of sources not yet seen, so that the rows of all workers have the same keys."""
        if unseen := self._sources_unseen:
            self._aligner.declare(unseen)
            self._sources_unseen = {}

    def of_batch(self, verdicts: Sequence[Verdict]) -> dict[str, list[Extra]]:
        """Return a batch's columns."""
        for verdict in verdicts:
            self._learn(verdict)
        columns = self._aligner.columns([verdict.extras for verdict in verdicts])
        if "pred" in columns:
            columns["pred"] = list(map(self._pred, columns["pred"], verdicts))
        rows = list(map(self._fixed, verdicts))
        fixed = {key: [row[key] for row in rows] for key in FIXED_KEYS}
        return {**fixed, **columns, **fixed}

    def acc(self, verdict: Verdict) -> Extra:
        """Return only the `acc` of a verdict's row."""
        self._learn(verdict)
        return self._acc(verdict)

    def of_rollout(self, verdict: Verdict) -> dict[str, Extra]:
        """Return one row. Earlier rows have left, so a key keeps its first type: later text moves to `<key>_text`."""
        self._learn(verdict)
        known, extras = self._aligner.fillers, verdict.extras
        for key, value in extras.items():
            if type(known.get(key)) is not type(value) or value is None:
                values = self._aligned(extras)
                break
        else:
            values = {**known, "pred": None, **extras} if "pred" in known else {**known, **extras}
        if "pred" in values:
            values["pred"] = self._pred(values["pred"], verdict)
        fixed = self._fixed(verdict)
        return {**fixed, **values, **fixed}

    def _aligned(self, extras: Mapping[str, Extra]) -> dict[str, Extra]:
        """Give extras all keys, where one of theirs is new or has another type."""
        known = self._aligner.fillers
        moved = {
            f"{key}_text" if type(value) is str and isinstance(known.get(key), int | float) else key: value
            for key, value in extras.items()
        }
        return {key: value for key, (value,) in self._aligner.columns((moved,)).items()}

    def _learn(self, verdict: Verdict) -> None:
        if "pred" in verdict.extras:
            self._sources_with_pred.add(verdict.data_source)
        if verdict.score < self._wrong_acc and verdict.has_reward and "acc" not in verdict.extras:
            self._wrong_acc = verdict.score

    def _fixed(self, verdict: Verdict) -> dict[str, Extra]:
        return {
            "score": verdict.score,
            "acc": self._acc(verdict),
            "has_reward": verdict.has_reward,
            "status": verdict.status._value_,
            "excluded": verdict.excluded,
        }

    def _acc(self, verdict: Verdict) -> Extra:
        # Where `acc` is the score, a wrong answer's may be -1. A 0 among those would pass DAPO's group filter.
        return verdict.extras.get("acc", verdict.score if verdict.has_reward else self._wrong_acc)

    def _pred(self, given: Extra, verdict: Verdict) -> Extra:
        """Fill in the `pred` of a source that has one, since verl drops a prompt's majority vote for a None."""
        if given is not None or verdict.data_source not in self._sources_with_pred:
            return given
        filler = self._aligner.fillers["pred"]
        return "" if filler is None else filler
