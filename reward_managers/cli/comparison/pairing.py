"""Finds each rollout in both scorings, in whatever order they come."""

import argparse
import hashlib
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import chain, count, zip_longest
from typing import Any

from reward_managers.cli.display import excerpt
from reward_managers.cli.reading.columns import Columns, split, whole_number
from reward_managers.cli.reading.files import display_name
from reward_managers.cli.reading.inputs import columns_from, read_rows
from reward_managers.cli.reading.ledgers import is_ledger
from reward_managers.cli.reading.rows import ABSENT, Row
from reward_managers.errors import InputError

_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True, slots=True)
class Scored:
    """One rollout in one scoring. Its texts are excerpts."""

    where: str
    identity: bytes
    source: str | None
    group: bytes | None
    reward: float
    acc: float
    failed: bool
    answer: str | None
    response: str | None
    ground_truth: str | None


class _Join:
    """Pairs the rollouts of two sides that have the same key, each side's in their order."""

    def __init__(self) -> None:
        self.has_paired = False
        self._waiting: tuple[dict[Hashable, list[tuple[int, Scored]]], ...] = ({}, {})
        self._arrivals = count()

    def add(self, side: int, key: Hashable, scored: Scored) -> Iterator[tuple[Scored, Scored]]:
        partners = self._waiting[1 - side]
        if key not in partners:
            self._waiting[side].setdefault(key, []).append((next(self._arrivals), scored))
            return
        _, partner = partners[key].pop(0)
        if not partners[key]:
            del partners[key]
        self.has_paired = True
        yield (partner, scored) if side else (scored, partner)

    def alone(self, side: int) -> list[Scored]:
        return [scored for _, scored in sorted(chain.from_iterable(self._waiting[side].values()))]


class Pairing:
    def __init__(self, args: argparse.Namespace) -> None:
        self.left_out = 0
        """Records of a ledger that the other scoring lacks: those that never came back, for one."""
        self._args = args
        self._paths = (args.before, args.after)
        self._columns = columns_from(args)

    def pairs(self) -> Iterator[tuple[Scored, Scored]]:
        """Reads both in step, and holds only the rows whose partner has not come yet."""
        streams = [
            read_rows(self._args.before, self._columns, self._args),
            read_rows(self._args.after, self._columns, self._args, self._args.after_run),
        ]
        firsts = [next(stream) for stream in streams]
        identity = _Identity(self._columns, firsts)
        exact, loose = _Join(), _Join()
        for rows in zip_longest(*(chain([first], stream) for first, stream in zip(firsts, streams, strict=True))):
            for side, row in enumerate(rows):
                if row is not None:
                    scored = self._scored(row, identity)
                    yield from exact.add(side, (scored.identity, scored.source, scored.ground_truth), scored)
        # Another source or a mended ground truth is one of the changes that people compare.
        for side in (0, 1):
            for scored in exact.alone(side):
                yield from loose.add(side, scored.identity, scored)
        for side, path in enumerate(self._paths):
            alone = loose.alone(side)
            if alone and not (is_ledger(path) and (exact.has_paired or loose.has_paired)):
                raise InputError(
                    f"{alone[0].where}: this rollout is not in {display_name(self._paths[1 - side])} "
                    f"({len(alone)} in all are not). Compare two scorings of the same rollouts."
                )
            self.left_out += len(alone)

    def _scored(self, row: Row, identity: "_Identity") -> Scored:
        columns = self._columns
        status = row.optional("status")
        reward = _number(row, "reward", "score")
        if reward is None and status != "missing":
            raise row.error("there is no reward or score. Score the file first, with `reward-managers score`.")
        acc = _number(row, "acc", "score", "reward")
        return Scored(
            where=row.where,
            identity=identity.of(row),
            source=columns.source(row) if columns.source_for_all or _has_value(row, columns, "source") else None,
            group=identity.group_of(row),
            reward=reward or 0.0,
            acc=acc or 0.0,
            failed=status in ("timeout", "error", "invalid", "missing", "empty"),
            answer=_excerpt(row.optional("answer", "pred")),
            response=_excerpt(_response(row, columns)),
            ground_truth=_excerpt(row.optional(*columns.names("ground_truth"))),
        )


class _Identity:
    """What tells rollouts apart, among the columns that both scorings have."""

    def __init__(self, columns: Columns, firsts: list[Row]) -> None:
        self._columns = columns
        self._by_id = all(row.optional("rollout_id") is not None for row in firsts)
        self._by_step = all(row.optional("step") is not None for row in firsts)
        self._by_name = all(row.get("id") is not ABSENT for row in firsts)
        self._by_prompt = all(columns.has(row, "prompt") for row in firsts)
        self._by_response = all(columns.has(row, "response") for row in firsts)

    def of(self, row: Row) -> bytes:
        step = whole_number(row, "step") if self._by_step else None
        if self._by_id:
            return _digest(step, split(row), str(row.optional("rollout_id")))
        name = self._by_name and str(row.optional("id"))
        prompt = self._by_prompt and self._columns.prompt(row)
        return _digest(step, name, prompt, self._by_response and _response(row, self._columns))

    def group_of(self, row: Row) -> bytes | None:
        """Rollouts of one step share a group by its id, or else by their prompt."""
        name = self._columns.group(row) or self._columns.prompt(row)
        return _digest(whole_number(row, "step"), split(row), name) if name else None


def _digest(*parts: Any) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()


def _has_value(row: Row, columns: Columns, role: str) -> bool:
    return row.optional(*columns.names(role)) not in (None, "")


def _response(row: Row, columns: Columns) -> str | None:
    return "".join(text for _, text in columns.responses(row)) if columns.has(row, "response") else None


def _excerpt(value: Any) -> str | None:
    return None if value is None else excerpt(value)


def _number(row: Row, *names: str) -> float | None:
    for name in names:
        value = row.optional(name)
        if value is None or value == "":
            continue
        try:
            number = float(_TRUTH_VALUES.get(value.strip().lower(), value) if isinstance(value, str) else value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            raise row.error(f"{name} must be a finite number, not {excerpt(repr(value), 40)}.")
        return number
    return None
