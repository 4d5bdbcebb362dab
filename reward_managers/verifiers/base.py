"""What a verifier is, and what the scorer lends it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol

from reward_managers.types import Extra, Sample, Score

Place = Literal["process", "thread", "loop"]


class Runtime(Protocol):
    """The scorer's means of running slow or dangerous work."""

    @property
    def timeout(self) -> float:
        """`compute_score_timeout`: the longest that a sample may run, its time in a queue aside."""

    @property
    def concurrency(self) -> int | None:
        """The user's limit on samples being scored at once, if any."""

    @property
    def cpus(self) -> int:
        """This scorer's share of the machine's cores."""

    @property
    def peers(self) -> int:
        """How many scorers in the run, this one included, share a service's quota."""

    def count_time(self, seconds: float) -> None:
        """Add to the current sample's scoring time. For work outside `call`, so that its queueing is left out."""

    async def call(
        self, function: Callable[..., Any], *args: Any, place: Place = "process", budget: float | None = None
    ) -> Any:
        """Run `function(*args)` for at most `min(budget, timeout)` seconds, or raise `SampleFailure`.

        Each function gets a pool of its own, so pass the same object every time. A process pool imports the
        function's module once, outside any deadline, and forks its workers from there.
        """


class Verifier(ABC):
    """Grades samples. It must pickle, so it opens sessions and processes on first use and leaves them out.

    A verifier that cannot decide raises `SampleFailure`; any other exception counts as the status `error`.
    """

    lowest: float = 0.0
    """The score of a wrong answer, and so of a failure."""

    blank: Mapping[str, Extra] = {}
    """Every key that `Score.extras` is known to have, with its value for a wrong answer."""

    needs_prompt: bool = False

    def for_source(self, data_source: str) -> "Verifier":
        """The verifier that grades this source; `ConfigError` if there is none. Asked once per source."""
        return self

    def at_once(self, sample: Sample) -> Score | None:
        """The score, if it can be had on the caller's thread without waiting and in bounded time.

        May be called from several threads.
        """
        return None

    @abstractmethod
    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        """The score of any sample. Runs on the scorer's one event loop, which it must not block.

        The verifier keeps the deadline: through `runtime.call`, or by itself from `runtime.timeout`.
        """

    async def aclose(self) -> None:  # noqa: B027 - most verifiers hold nothing
        """Release what `verify` opened. Runs on the same loop, and may be called more than once."""
