"""Reads from a batch where in the run each row comes from, for the ledger."""

import uuid
from collections.abc import Sequence
from typing import Any, overload

from reward_managers.types import Origin, Sample, Split, Trace


def loop_origin(data: Any, sample: Sample, prompt_tokens: int) -> Origin:
    """One rollout of verl's reward loop. Each of its sequences is a model call, and the last one is scored."""
    columns = data.non_tensor_batch

    def last(name: str, default: Any = None) -> Any:
        return columns[name][-1] if name in columns else default

    group, session = last("uid"), last("session_id")
    earlier = zip(columns.get("prompt_len", ())[:-1], columns.get("response_len", ())[:-1], strict=False)
    traces = [Trace(int(prompt), int(response)) for prompt, response in earlier]
    return Origin(
        rollout_id=uuid.uuid4().hex if group is None or session is None else f"{group}_{session}",
        step=int(last("global_steps", data.meta_info.get("global_steps", 0))),
        split=_split(data),
        group_id=None if group is None else str(group),
        traces=(*(trace for trace in traces if trace.response_tokens), *_traces(sample, prompt_tokens)),
    )


class BatchOrigins(Sequence[Origin]):
    """The rows of one batch call. Each is built when it is read, on the recorder's thread, not the trainer's."""

    def __init__(self, data: Any, samples: Sequence[Sample], prompt_tokens: Sequence[int], call: int) -> None:
        groups = data.non_tensor_batch.get("uid")
        self._groups = None if groups is None else groups.tolist()
        self._samples = samples
        self._prompt_tokens = prompt_tokens
        self._prefix = uuid.uuid4().hex[:12]
        self._step = int(data.meta_info.get("global_steps", call))
        self._split = _split(data)

    def __len__(self) -> int:
        return len(self._samples)

    @overload
    def __getitem__(self, row: int) -> Origin: ...
    @overload
    def __getitem__(self, row: slice) -> list[Origin]: ...
    def __getitem__(self, row: int | slice) -> Origin | list[Origin]:
        if isinstance(row, slice):
            return [self[index] for index in range(len(self))[row]]
        traces = _traces(self._samples[row], self._prompt_tokens[row])
        group = None if self._groups is None else str(self._groups[row])
        return Origin(f"{self._prefix}-{row}", self._step, self._split, group, traces=traces)


def _split(data: Any) -> Split:
    return "val" if data.meta_info.get("validate") else "train"


def _traces(sample: Sample, prompt_tokens: int) -> tuple[Trace, ...]:
    return (Trace(prompt_tokens, sample.n_tokens, sample.truncated),) if sample.n_tokens else ()
