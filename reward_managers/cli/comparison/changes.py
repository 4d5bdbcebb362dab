"""Counts flipped verdicts and changed advantages, and words the report."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from reward_managers.cli.comparison.pairing import Scored
from reward_managers.cli.display import printable, table

_EXAMPLES_PER_KIND = 2
# Dumps hold float32 rewards, so the same reward can differ in its seventh digit.
_TOLERANCE = 1e-6
_NO_SOURCE = "(no source)"
_ROW_KINDS = {"wrong_to_right": "wrong>right", "right_to_wrong": "right>wrong", "reward_changed": "reward changed"}
_GROUP_KINDS = {"sign_changed": "sign changed", "vanished": "vanished", "appeared": "appeared"}


@dataclass(slots=True)
class _Group:
    source: str
    where: str
    rewards: "array[float]" = field(default_factory=lambda: array("d"))
    """Before and after, alternating."""


@dataclass(frozen=True, slots=True)
class Report:
    sources: dict[str, dict[str, float]]
    examples: list[dict[str, Any]]
    left_out: int

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def text(self) -> str:
        rows = self._table({"rows": "rows", "mean_before": "mean before", "mean_after": "mean after", **_ROW_KINDS})
        groups = "No groups of two or more were found. Name the column that holds them with --group-column."
        if any(counts["groups"] for counts in self.sources.values()):
            groups = f"Groups whose GRPO advantages change:\n{self._table({'groups': 'groups', **_GROUP_KINDS})}"
        parts = [rows, groups]
        if self.examples:
            parts.append("\n".join(["Examples:", *map(_example_text, self.examples)]))
        if self.left_out:
            parts.append(f"Left out {self.left_out} of the ledger's records, which the other scoring lacks.")
        return "\n\n".join(parts)

    def _table(self, titles: dict[str, str]) -> str:
        rows = [[source, *(counts[key] for key in titles)] for source, counts in self.sources.items()]
        return table(["source", *titles.values()], rows)


class Changes:
    def __init__(self, right_at: float) -> None:
        self._right_at = right_at
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._groups: dict[tuple[str, bytes], _Group] = {}
        self._examples: list[dict[str, Any]] = []

    def add(self, before: Scored, after: Scored) -> None:
        source = after.source or before.source or _NO_SOURCE
        self._counts[source]["rows"] += 1
        self._sums[source][0] += before.reward
        self._sums[source][1] += after.reward
        was_right, is_right = (not side.failed and side.acc >= self._right_at - _TOLERANCE for side in (before, after))
        if was_right != is_right:
            self._note(source, "wrong_to_right" if is_right else "right_to_wrong", _row_example(before, after))
        if abs(after.reward - before.reward) > _TOLERANCE * max(1.0, abs(before.reward)):
            self._note(source, "reward_changed", _row_example(before, after) if was_right == is_right else None)
        if name := before.group or after.group:
            group = self._groups.setdefault((source, name), _Group(source, after.where))
            group.rewards.extend((before.reward, after.reward))

    def report(self, left_out: int) -> Report:
        for group in self._groups.values():
            before, after = group.rewards[::2].tolist(), group.rewards[1::2].tolist()
            if len(before) > 1:
                self._counts[group.source]["groups"] += 1
                if kind := _advantage_change(before, after):
                    self._note(group.source, kind, {"where": group.where, "before": before, "after": after})
        sources = {
            source: {
                "rows": counts["rows"],
                "mean_before": self._sums[source][0] / counts["rows"],
                "mean_after": self._sums[source][1] / counts["rows"],
                **{kind: counts[kind] for kind in (*_ROW_KINDS, "groups", *_GROUP_KINDS)},
            }
            for source, counts in sorted(self._counts.items())
        }
        kinds = [*_ROW_KINDS, *_GROUP_KINDS]
        examples = sorted(self._examples, key=lambda example: (example["source"], kinds.index(example["kind"])))
        return Report(sources, examples, left_out)

    def _note(self, source: str, kind: str, example: dict[str, Any] | None) -> None:
        counts = self._counts[source]
        counts[kind] += 1
        if example and counts[f"examples of {kind}"] < _EXAMPLES_PER_KIND:
            counts[f"examples of {kind}"] += 1
            self._examples.append({"source": source, "kind": kind, **example})


def _advantage_change(before: Sequence[float], after: Sequence[float]) -> str | None:
    old, new = _advantage_signs(before), _advantage_signs(after)
    if any(old) != any(new):
        return "appeared" if any(new) else "vanished"
    return "sign_changed" if any(a * b < 0 for a, b in zip(old, new, strict=True)) else None


def _advantage_signs(rewards: Sequence[float]) -> list[int]:
    """GRPO's advantage is (reward - mean) / deviation, so the mean alone settles its sign."""
    mean = fmean(rewards)
    margin = _TOLERANCE * max(1.0, abs(mean))
    return [(reward > mean + margin) - (reward < mean - margin) for reward in rewards]


def _row_example(before: Scored, after: Scored) -> dict[str, Any]:
    return {
        "where": after.where,
        "before": before.reward,
        "after": after.reward,
        "ground_truth": after.ground_truth or before.ground_truth,
        "answer_before": before.answer,
        "answer_after": after.answer,
        "response": after.response or before.response,
    }


def _example_text(example: dict[str, Any]) -> str:
    title = {**_ROW_KINDS, **_GROUP_KINDS}[example["kind"]]
    rewards = " -> ".join(_rewards_text(example[side]) for side in ("before", "after"))
    lines = [printable(f"  {example['source']}, {title}: {rewards} ({example['where']})")]
    details = ("ground_truth", "answer_before", "answer_after", "response")
    lines += [f"    {key.replace('_', ' ')}: {example[key]}" for key in details if example.get(key)]
    return "\n".join(lines)


def _rewards_text(rewards: float | list[float]) -> str:
    return f"[{', '.join(map(_rewards_text, rewards))}]" if isinstance(rewards, list) else f"{rewards:.4g}"
