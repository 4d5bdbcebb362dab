"""Reads from a batch where in the run each row comes from, for the ledger."""

import json
import logging
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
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


class Origins:
    """One manager's. It hands out lazy sequences, so the work falls on the recorder's thread, not the trainer's."""

    def __init__(self, recorder: "Recorder") -> None:
        self._attempt = new_attempt(recorder)
        try:
            self._calls = recorder.last_step()
        except LedgerError as error:
            logger.warning("Batches without global_steps are numbered from 1: %s", error)
            self._calls = 0

    def of_rollout(self, data: Any, sample: Sample, prompt_tokens: int) -> Sequence[Origin]:
        columns, meta_info = data.non_tensor_batch.copy(), data.meta_info.copy()
        return _Lazy(1, _loop_origin, columns, meta_info, sample, prompt_tokens, self._attempt)

    def of_batch(self, data: Any, samples: Sequence[Sample], prompt_tokens: Sequence[int]) -> Sequence[Origin]:
        self._calls += 1
        step, split = data.meta_info.get("global_steps"), _split(data.meta_info)
        # A count of calls names no step of the run, so it must not replace one.
        stamp = Stamp(self._calls, split, 0) if step is None else Stamp(int(step), split, self._attempt)
        groups = data.non_tensor_batch["uid"].tolist() if "uid" in data.non_tensor_batch else None
        return _Lazy(len(samples), _batch_origin, uuid.uuid4().hex[:12], stamp, groups, samples, prompt_tokens)


class _Lazy(Sequence[Origin]):
    __slots__ = ("_arguments", "_build", "_length")

    def __init__(self, length: int, build: Callable[..., Origin], *arguments: Any) -> None:
        self._length, self._build, self._arguments = length, build, arguments

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, row: int) -> Origin: ...
    @overload
    def __getitem__(self, row: slice) -> list[Origin]: ...
    def __getitem__(self, row: int | slice) -> Origin | list[Origin]:
        rows = range(self._length)[row]
        return self._build(rows, *self._arguments) if isinstance(rows, int) else [self[index] for index in rows]


def _loop_origin(
    _: int,
    columns: Mapping[str, Any],
    meta_info: Mapping[str, Any],
    sample: Sample,
    prompt_tokens: int,
    attempt: int,
) -> Origin:
    """One rollout of verl's reward loop. Each of its sequences is a model call, and the last one is scored."""

    def last(name: str, default: Any = None) -> Any:
        return columns[name][-1] if name in columns else default

    group, session = last("uid"), last("session_id")
    if STAMP_COLUMN in columns:
        stamp = Stamp(*json.loads(last(STAMP_COLUMN)))
    elif (step := last("global_steps", meta_info.get("global_steps"))) is not None:
        stamp = Stamp(int(step), _split(meta_info), attempt)
    else:
        stamp = Stamp(0, _split(meta_info), 0)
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


def _batch_origin(
    row: int,
    prefix: str,
    stamp: Stamp,
    groups: Sequence[object] | None,
    samples: Sequence[Sample],
    prompt_tokens: Sequence[int],
) -> Origin:
    group = None if groups is None else str(groups[row])
    traces = _traces(samples[row], prompt_tokens[row])
    return Origin(f"{prefix}-{row}", stamp.step, stamp.split, group, stamp.attempt, traces)


def _split(meta_info: Mapping[str, Any]) -> Split:
    return "val" if meta_info.get("validate") else "train"


def _traces(sample: Sample, prompt_tokens: int) -> tuple[Trace, ...]:
    return (Trace(prompt_tokens, sample.n_tokens, sample.truncated),) if sample.n_tokens else ()
