"""Stops a run whose scoring fails for most samples, and reports each kind of failure once."""

import logging
import math
import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import Literal

from reward_managers.display import printable
from reward_managers.errors import ConfigError, RewardManagersError, SampleFailure, ScoringError
from reward_managers.types import Sample

logger = logging.getLogger(__name__)

WINDOW = 256
MIN_FAILURES = 16
MIN_PROMPTS = 8
_STANDARD_ERRORS = 3.5
_LARGEST_GROUP = 2048
_FAILURES_KEPT = 16_384

Unit = Literal["samples", "groups"]
Ticket = tuple[Unit, int, int]
"""What is counted, its number among all, and its number among those of its source."""
_Failure = tuple[int, str, object]
"""A number, the failure's kind, and what stands for its prompt."""


class _Tally:
    """How many were admitted, and which of them failed."""

    def __init__(self) -> None:
        self.admitted = 0
        self._failed: list[_Failure] = []

    @property
    def all_failed(self) -> bool:
        """Whether nothing shows that the reward works at all."""
        return len(self._failed) == self.admitted

    def forget(self) -> None:
        """Take all that were admitted as healthy."""
        self._failed.clear()

    def add(self, failure: _Failure, max_rate: float, of_source: bool, is_part: bool) -> list[_Failure]:
        """Add a failure, and return those of a window that then has too many.

        A run has many tallies that see only a part of it, so one of them would pass `max_rate` by chance alone.
        """
        failed = self._failed
        if len(failed) > 2 * _FAILURES_KEPT:
            del failed[:_FAILURES_KEPT]
        position = bisect_left(failed, failure[0], key=itemgetter(0))
        failed.insert(position, failure)
        window = min(WINDOW, self.admitted)
        allowed = max_rate * window
        if is_part and max_rate < 1:
            allowed = min(allowed + _STANDARD_ERRORS * math.sqrt(allowed * (1 - max_rate)), window - 1)
        too_many = max(MIN_FAILURES, math.floor(allowed) + 1)
        # The first samples may all be of one bad prompt, which says little about the reward.
        min_prompts = MIN_PROMPTS if of_source else 1 if self.all_failed else 2
        if window < WINDOW and len({prompt for _, _, prompt in failed}) < min_prompts:
            return []
        for first in range(max(0, position - too_many + 1), min(position, len(failed) - too_many) + 1):
            if failed[first + too_many - 1][0] - failed[first][0] < window:
                end = first + too_many
                return failed[first:end] if window < WINDOW or self._is_widespread(end, too_many, max_rate) else []
        return []

    def _is_widespread(self, end: int, count: int, max_rate: float) -> bool:
        """Tell whether the `count` failures before `end` are more than a few large groups that happen to be close."""
        failed, prompts = self._failed, set()
        for first in reversed(range(end)):
            prompts.add(failed[first][2])
            if end - first >= count and (len(prompts) >= MIN_PROMPTS or end - first > _LARGEST_GROUP):
                return end - first > max_rate * (failed[end - 1][0] - failed[first][0] + 1)
        return self.all_failed or (len(prompts) > 1 and len(failed) > max_rate * self.admitted)


class FailureGuard:
    """Holds all that decides whether scoring may go on, so a scorer that is given a new guard starts afresh.

    It watches samples and groups apart, over all sources and for each. It takes them in the order in which they came,
    and those still running as healthy. In the order of finishing, instant errors come first and time-outs last, and
    either bunch would look like an outage. It is one of a run's `peers` guards.
    """

    def __init__(self, max_rate: float, peers: int = 1) -> None:
        self.fatal_error: RewardManagersError | None = None
        self.counts: Counter[str] = Counter()
        self._max_rate, self._peers = max_rate, peers
        self._lock = threading.Lock()
        self._tallies: dict[Unit, dict[str | None, _Tally]] = defaultdict(lambda: defaultdict(_Tally))
        self._first: dict[str, SampleFailure] = {}

    def admit(self, sources: Iterable[str], unit: Unit = "samples") -> list[Ticket]:
        """Return a ticket for each non-empty sample, or each group, given its source."""
        tickets = []
        with self._lock:
            tallies = self._tallies[unit]
            overall = tallies[None]
            for source in sources:
                own = tallies[source]
                tickets.append((unit, overall.admitted, own.admitted))
                overall.admitted += 1
                own.admitted += 1
        return tickets

    def count(self, ticket: Ticket, failure: SampleFailure | ConfigError, sample: Sample) -> SampleFailure:
        """Count a failure and return it. A `ConfigError` is raised, and ends all scoring."""
        if isinstance(failure, ConfigError):
            self.fatal_error = failure
            raise failure
        unit, overall, own = ticket
        prompt = overall if sample.group_id is None or unit == "groups" else (sample.step, sample.group_id)
        with self._lock:
            self._log(failure, sample.data_source)
            for source, number in ((None, overall), (sample.data_source, own)):
                tally = self._tallies[unit][source]
                is_part = source is not None or self._peers > 1
                if not self.fatal_error and (
                    found := tally.add((number, failure.kind, prompt), self._max_rate, source is not None, is_part)
                ):
                    of_source = "" if source is None else f" of {source!r}"
                    self.fatal_error = self._error(found, f"{min(WINDOW, tally.admitted)} {unit}{of_source}")
        return failure

    def raise_if_broken(self) -> None:
        """Raise `fatal_error`, if there is one."""
        if error := self.fatal_error:
            # A new object, since a traceback grows each time that one is raised.
            raise type(error)(*error.args)

    def forget_failures(self, source: str) -> None:
        """Take the failures so far out of a source's counts, and out of those over all sources."""
        with self._lock:
            for tallies in self._tallies.values():
                for key in (None, source):
                    tallies[key].forget()

    def _log(self, failure: SampleFailure, data_source: str) -> None:
        self.counts[failure.kind] += 1
        count = self.counts[failure.kind]
        if count == 1:
            self._first[failure.kind] = failure
            logger.warning(
                "A sample of %r got the status %r (%s). Later failures of this kind are only counted.%s",
                data_source,
                failure.status.value,
                printable(str(failure)),
                failure.traceback and f"\n{failure.traceback}",
            )
        elif count >= 100 and math.log10(count).is_integer():
            logger.warning("%d samples have failed with: %s", count, printable(failure.kind))

    def _error(self, failures: list[_Failure], among: str) -> ScoringError:
        kind, count = Counter(kind for _, kind, _ in failures).most_common(1)[0]
        example = self._first[kind]
        return ScoringError(
            f"Scoring failed for at least {len(failures)} of the last {among}, which is more than "
            f"max_failure_rate={self._max_rate:g} allows. The commonest cause, {count} times: "
            f"{example.status.value}, {printable(str(example))}\n{example.traceback}".rstrip()
        )
