"""Reads from a batch where in the run each row comes from, for the ledger."""

import json
import logging
import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from reward_managers.errors import LedgerError
from reward_managers.types import Origin, Sample, Split, Trace

if TYPE_CHECKING:
    from reward_managers.ledger.client import Recorder

logger = logging.getLogger(__name__)

STAMP_COLUMN = "reward_managers_stamp"


class Stamp(NamedTuple):
    """What the trainer knows of a rollout and verl does not pass on. It travels with the prompt, as text."""

    step: int
    split: Split
    attempt: int
    rollout_id: str | None = None

    def text(self) -> str:
        return json.dumps(self)


def rollout_id(group: object, session: object) -> str:
    return f"{group}_{session}"


def new_attempt(recorder: "Recorder | None") -> int:
    """A number above that of every earlier start of this run, so that a repeated step replaces the old one."""
    try:
        return recorder.next_attempt() if recorder else 0
    except LedgerError as error:
        logger.warning("The ledger cannot say how often this run has started, so the clock numbers it: %s", error)
        return int(time.time())


def loop_origin(data: Any, sample: Sample, prompt_tokens: int, attempt: int) -> Origin:
    """One rollout of verl's reward loop. Each of its sequences is a model call, and the last one is scored."""
    columns = data.non_tensor_batch

    def last(name: str, default: Any = None) -> Any:
        return columns[name][-1] if name in columns else default

    group, session = last("uid"), last("session_id")
    if STAMP_COLUMN in columns:
        stamp = Stamp(*json.loads(last(STAMP_COLUMN)))
    else:
        stamp = Stamp(int(last("global_steps", data.meta_info.get("global_steps", 0))), _split(data), attempt)
    own_id = uuid.uuid4().hex if group is None or session is None else rollout_id(group, session)
    earlier = zip(columns.get("prompt_len", ())[:-1], columns.get("response_len", ())[:-1], strict=False)
    traces = [Trace(int(prompt), int(response)) for prompt, response in earlier]
    return Origin(
        rollout_id=stamp.rollout_id or own_id,
        step=stamp.step,
        split=stamp.split,
        group_id=None if group is None else str(group),
        attempt=stamp.attempt,
        traces=(*(trace for trace in traces if trace.response_tokens), *_traces(sample, prompt_tokens)),
    )


class _LazyOrigins(Sequence[Origin]):
    """Each is built when it is read, on the recorder's thread, not the trainer's."""

    @abstractmethod
    def _build(self, row: int) -> Origin: ...

    @overload
    def __getitem__(self, row: int) -> Origin: ...
    @overload
    def __getitem__(self, row: slice) -> list[Origin]: ...
    def __getitem__(self, row: int | slice) -> Origin | list[Origin]:
        rows = range(len(self))[row]
        return self._build(rows) if isinstance(rows, int) else [self._build(index) for index in rows]


class LoopOrigins(_LazyOrigins):
    """The one rollout of a `run_single` call. `prompt_tokens` gives the length of its last prompt."""

    def __init__(self, data: Any, sample: Sample, prompt_tokens: Callable[[], int], attempt: int) -> None:
        self._call = data.non_tensor_batch.copy(), data.meta_info.copy(), sample, prompt_tokens, attempt

    def __len__(self) -> int:
        return 1

    def _build(self, row: int) -> Origin:
        columns, meta_info, sample, prompt_tokens, attempt = self._call
        data = SimpleNamespace(non_tensor_batch=columns, meta_info=meta_info)
        return loop_origin(data, sample, prompt_tokens(), attempt)


class BatchOrigins(_LazyOrigins):
    """The rows of one batch call."""

    def __init__(
        self, data: Any, samples: Sequence[Sample], prompt_tokens: Sequence[int], call: int, attempt: int
    ) -> None:
        groups = data.non_tensor_batch.get("uid")
        self._groups = None if groups is None else groups.tolist()
        self._samples = samples
        self._prompt_tokens = prompt_tokens
        self._prefix = uuid.uuid4().hex[:12]
        self._step = int(data.meta_info.get("global_steps", call))
        self._split = _split(data)
        self._attempt = attempt

    def __len__(self) -> int:
        return len(self._samples)

    def _build(self, row: int) -> Origin:
        traces = _traces(self._samples[row], self._prompt_tokens[row])
        group = None if self._groups is None else str(self._groups[row])
        return Origin(f"{self._prefix}-{row}", self._step, self._split, group, self._attempt, traces)


def _split(data: Any) -> Split:
    return "val" if data.meta_info.get("validate") else "train"


def _traces(sample: Sample, prompt_tokens: int) -> tuple[Trace, ...]:
    return (Trace(prompt_tokens, sample.n_tokens, sample.truncated),) if sample.n_tokens else ()
