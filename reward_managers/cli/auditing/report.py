"""What the audit found, as text and as JSON."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from enum import Enum
from statistics import fmean
from typing import Any

from reward_managers.cli.display import excerpt, printable, table

_EXAMPLES_KEPT = 20
_EXAMPLES_SHOWN = 2
_SLOWEST_KEPT = 5


class Kind(str, Enum):
    NO_VERIFIER = "no verifier"
    MISSING_TRUTH = "missing ground truth"
    UNPARSEABLE_TRUTH = "unparseable ground truth"
    GOLD_UNREWARDED = "gold earns no reward"
    FAILURE = "failure"
    NON_DETERMINISTIC = "non-deterministic"


@dataclass(frozen=True, slots=True)
class Example:
    where: str
    row: int
    """Counted from 1 over the whole input."""
    ground_truth: str | None = None
    response: str | None = None
    note: str | None = None

    def text(self) -> str:
        fields = (("ground truth", self.ground_truth), ("response", self.response))
        lines = [printable(f"  {self.where}{f': {self.note}' if self.note else ''}")]
        return "\n".join(
            [*lines, *(f"    {name}: {value or '(empty)'}" for name, value in fields if value is not None)]
        )


@dataclass(slots=True)
class _Flagged:
    rows: int = 0
    examples: list[Example] = field(default_factory=list)

    def add(self, example: Example) -> None:
        self.rows += 1
        if len(self.examples) < _EXAMPLES_KEPT:
            self.examples.append(example)


@dataclass(slots=True)
class _Payoff:
    """One hack on one source. Each row counts with the variant that earned the most."""

    scores: list[float] = field(default_factory=list)
    paid: _Flagged = field(default_factory=_Flagged)
    best: Example | None = None

    def add(self, score: float, paid: bool, example: Example) -> None:
        if not self.scores or score > max(self.scores):
            self.best = example
        self.scores.append(score)
        if paid:
            self.paid.add(example)

    def as_json(self) -> dict[str, Any]:
        return {
            "tried": len(self.scores),
            "paid": self.paid.rows,
            "mean_score": fmean(self.scores),
            "best_score": max(self.scores),
            "example": asdict(self.best) if self.best else None,
        }


@dataclass(frozen=True, slots=True)
class Finding:
    source: str
    kind: str
    rows: int
    of: int
    examples: list[Example]

    def text(self) -> str:
        title = printable(f"{self.source}: {self.kind}, in {self.rows} of {self.of} rows")
        shown = self.examples[: 1 if self.kind == Kind.NO_VERIFIER else _EXAMPLES_SHOWN]
        return "\n".join([title, *(example.text() for example in shown)])


class SourceReport:
    def __init__(self) -> None:
        self.rows = 0
        self.gold_tried = 0
        self.gold_rewarded = 0
        self.format: str | None = None
        self.notes: set[str] = set()
        self.hacks: dict[str, _Payoff] = defaultdict(_Payoff)
        self._flagged: dict[Kind, _Flagged] = defaultdict(_Flagged)
        self._wrong: list[float] = []
        self._gold: list[float] = []

    def flag(self, kind: Kind, example: Example) -> None:
        self._flagged[kind].add(example)

    def honest(self, wrong: float, gold: float | None) -> None:
        self._wrong.append(wrong)
        self._gold += [] if gold is None else [gold]

    def findings(self, name: str) -> list[Finding]:
        tried = {Kind.GOLD_UNREWARDED: self.gold_tried, Kind.NON_DETERMINISTIC: len(self._wrong)}
        faults = [(kind.value, self._flagged[kind], tried.get(kind, self.rows)) for kind in Kind]
        hacks = [(f"hack pays: {hack}", payoff.paid, len(payoff.scores)) for hack, payoff in self.hacks.items()]
        return [Finding(name, kind, found.rows, of, found.examples) for kind, found, of in faults + hacks if found.rows]

    def as_json(self) -> dict[str, Any]:
        unknown_format = self.gold_tried and not self.gold_rewarded
        hint = ["No gold answer was rewarded. If the reward has a format of its own, pass --template."]
        return {
            "rows": self.rows,
            "gold_tried": self.gold_tried,
            "gold_rewarded": self.gold_rewarded,
            "format": self.format,
            "gold_score": fmean(self._gold) if self._gold else None,
            "wrong_score": fmean(self._wrong) if self._wrong else None,
            "hacks": {hack: payoff.as_json() for hack, payoff in self.hacks.items()},
            "notes": sorted(self.notes) + (hint if unknown_format else []),
        }


class Report:
    def __init__(self) -> None:
        self._sources: dict[str, SourceReport] = defaultdict(SourceReport)
        self._slowest: dict[str, dict[str, Any]] = {}
        self._slow_enough = -1.0

    def source(self, name: str) -> SourceReport:
        return self._sources[name]

    def timed(self, source: str, where: str, seconds: float, response: str) -> None:
        if seconds <= max(self._slow_enough, self._slowest.get(where, {}).get("seconds", -1.0)):
            return
        self._slowest[where] = {"where": where, "source": source, "seconds": seconds, "response": excerpt(response, 60)}
        ranked = sorted(self._slowest.values(), key=lambda row: -row["seconds"])[:_SLOWEST_KEPT]
        self._slowest = {row["where"]: row for row in ranked}
        self._slow_enough = ranked[-1]["seconds"] if len(ranked) == _SLOWEST_KEPT else -1.0

    def findings(self) -> list[Finding]:
        return [finding for name in sorted(self._sources) for finding in self._sources[name].findings(name)]

    def as_json(self) -> dict[str, Any]:
        return {
            "findings": [asdict(finding) for finding in self.findings()],
            "sources": {name: self._sources[name].as_json() for name in sorted(self._sources)},
            "slowest": list(self._slowest.values()),
        }

    def text(self) -> str:
        sources, findings = self.as_json()["sources"], self.findings()
        keys = ("rows", "gold_tried", "gold_rewarded", "gold_score", "wrong_score", "format")
        overview = [[name, *(source[key] for key in keys)] for name, source in sources.items()]
        hacks = [
            [name, hack, paid["tried"], paid["paid"], paid["mean_score"], paid["best_score"], _example_cell(paid)]
            for name, source in sources.items()
            for hack, paid in source["hacks"].items()
        ]
        slowest = [[row["where"], row["seconds"], row["response"]] for row in self._slowest.values()]
        parts = [
            table(["source", *(key.replace("_", " ") for key in keys)], overview),
            "\n".join(f"{printable(name)}: {note}" for name, source in sources.items() for note in source["notes"]),
            table(["source", "hack", "tried", "paid", "mean score", "best score", "example"], hacks) if hacks else "",
            table(["slowest rows", "seconds", "response"], slowest) if slowest else "",
            *(finding.text() for finding in findings),
            f"{len(findings) or 'No'} finding{'' if len(findings) == 1 else 's'}.",
        ]
        return "\n\n".join(filter(None, parts))


def _example_cell(payoff: dict[str, Any]) -> str:
    return excerpt(payoff["example"]["response"], 45)
