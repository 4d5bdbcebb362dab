"""Counts and means per source, for the end of `score`."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from reward_managers.cli.display import excerpt, table
from reward_managers.types import Status, Verdict

_STATUSES = (Status.OK, Status.EMPTY, Status.TIMEOUT, Status.ERROR, Status.INVALID)


@dataclass(slots=True)
class _Totals:
    statuses: Counter[Status] = field(default_factory=Counter)
    acc: float = 0.0
    score: float = 0.0
    reward: float = 0.0

    def add(self, verdict: Verdict, acc: float) -> None:
        self.statuses[verdict.status] += 1
        self.acc += acc
        self.score += verdict.score
        self.reward += verdict.reward

    def cells(self) -> list[float]:
        rows = self.statuses.total()
        return [rows, self.acc / rows, self.score / rows, self.reward / rows, *(self.statuses[s] for s in _STATUSES)]


class Summary:
    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        """Rows that were left out, by the reason."""
        self.all = _Totals()
        self._sources: dict[str, _Totals] = defaultdict(_Totals)
        self._first_failures: dict[Status, str] = {}

    def add(self, source: str, where: str, verdict: Verdict, acc: float) -> None:
        self._sources[source].add(verdict, acc)
        self.all.add(verdict, acc)
        if verdict.cause and verdict.status not in self._first_failures:
            self._first_failures[verdict.status] = f"{where}: {excerpt(verdict.cause)}"

    def text(self) -> str:
        rows = [[source, *totals.cells()] for source, totals in sorted(self._sources.items())]
        if len(rows) > 1:
            rows.append(["(all)", *self.all.cells()])
        header = ["source", "rows", "acc", "score", "reward", *(status.value for status in _STATUSES)]
        failures = [f"First {status.value}: {cause}" for status, cause in self._first_failures.items()]
        skipped = [f"Left out {count} of the rows: {reason}." for reason, count in self.skipped.items()]
        return "\n".join([table(header, rows), *failures, *skipped])
