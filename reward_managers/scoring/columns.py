"""Lines verdicts up as extra info that verl can stack and average: the same keys, each with one type."""

import threading
from collections.abc import Mapping, Sequence

from reward_managers.types import Extra, Status, Verdict

_FIXED_KEYS = ("score", "acc", "has_reward", "status")


class Columns:
    """Remembers every key that it has seen, and the value that stands in where a row lacks it."""

    def __init__(self, declared: Mapping[str, Extra]) -> None:
        self._fills = {key: fill for key, fill in declared.items() if key not in _FIXED_KEYS}
        self._wrong_acc = 0.0
        self._lock = threading.Lock()

    def table(self, verdicts: Sequence[Verdict]) -> dict[str, list[Extra]]:
        """A column with text in any row is text in all."""
        with self._lock:
            for verdict in verdicts:
                self._learn(verdict)
            fills = dict(self._fills)
        table: dict[str, list[Extra]] = {
            "score": [verdict.score for verdict in verdicts],
            "acc": [self._acc(verdict) for verdict in verdicts],
            "has_reward": [verdict.status is Status.OK for verdict in verdicts],
            "status": [verdict.status.value for verdict in verdicts],
        }
        for key, fill in fills.items():
            values = [verdict.extras.get(key) for verdict in verdicts]
            if isinstance(fill, str) or str in set(map(type, values)):
                fill = fill if isinstance(fill, str) else ""
                table[key] = [fill if value is None else str(value) for value in values]
            else:
                table[key] = [fill if value is None else value for value in values]
        return table

    def row(self, verdict: Verdict) -> dict[str, Extra]:
        """Earlier rows have left, so a key keeps its first type, and text for a numeric key moves to `<key>_text`."""
        row: dict[str, Extra] = {
            "score": verdict.score,
            "acc": self._acc(verdict),
            "has_reward": verdict.status is Status.OK,
            "status": verdict.status.value,
        }
        with self._lock:
            self._learn(verdict)
            row.update(self._fills)
            for key, value in verdict.extras.items():
                if value is None or key in _FIXED_KEYS:
                    continue
                if isinstance(self._fills[key], str):
                    row[key] = str(value)
                elif isinstance(value, str):
                    self._fills[f"{key}_text"] = ""
                    row[f"{key}_text"] = value
                else:
                    row[key] = value
        return row

    def _learn(self, verdict: Verdict) -> None:
        for key, value in verdict.extras.items():
            if self._fills.get(key) is None and key not in _FIXED_KEYS:
                self._fills[key] = _fill_like(key, value)
        if verdict.score < self._wrong_acc and verdict.status is Status.OK and "acc" not in verdict.extras:
            self._wrong_acc = verdict.score

    def _acc(self, verdict: Verdict) -> Extra:
        # Where `acc` is the score, a wrong answer's may be -1. A 0 among those would pass DAPO's group filter.
        return verdict.extras.get("acc", verdict.score if verdict.status is Status.OK else self._wrong_acc)


def _fill_like(key: str, value: Extra) -> Extra:
    if value is None:
        # The type is still unknown. verl skips None, but drops a prompt's majority vote for one in `pred`.
        return "" if key == "pred" else None
    return type(value)()
