"""Joins verl's agent loop workers, the only place that knows which tokens a tool wrote when a rollout is scored.

With the mask passed on from there, a rollout is scored once, as it ends, and needs no correction later.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import ray

from reward_managers.integrations.verl import private_names
from reward_managers.integrations.verl.managers.handoff import (
    HANDOFF_KEY,
    MASK_COLUMN,
    ONE_TURN_KEY,
    STOP_COLUMN,
    mask_text,
)
from reward_managers.integrations.verl.trainers.stop_reasons import noting_stops, stop_reason

INFO_KEY = "reward_managers_info"
"""Holds a rollout's extra info where verl would stack it by the keys of its first row."""


@contextmanager
def passing_masks(workers: Sequence[Any], hold_info: bool) -> Iterator[None]:
    """Make each worker pass the mask and the stop reason to the manager, and keep the handoff out of the extra info."""
    ray.get([worker.__ray_call__.remote(join, hold_info) for worker in workers])
    try:
        yield
    finally:
        for worker in workers:
            worker.__ray_call__.remote(leave)


def join(worker: Any, hold_info: bool) -> None:
    """Wrap the method through which one worker asks for a rollout's score."""
    private_names.require(worker, private_names.SCORE_ROLLOUT, needed_by="Reading the turns of a rollout")
    original = getattr(worker, private_names.SCORE_ROLLOUT)

    async def score(outputs: Any, *args: Any, kwargs: dict[str, Any], **named: Any) -> None:
        sequences = outputs if isinstance(outputs, list) else [outputs]
        last = sequences[-1]
        columns = {**kwargs, MASK_COLUMN: mask_text(last.response_mask)}
        if reason := stop_reason(last.response_ids):
            columns[STOP_COLUMN] = reason
        await original(outputs, *args, kwargs=columns, **named)
        fields = last.extra_fields
        handoff = fields.get("reward_extra_info", {}).pop(HANDOFF_KEY, None)
        # An empty handoff says only that verl will put the reward on a tool's token.
        ends_on_tool = any(sequence.response_mask[-1:] == [0] for sequence in sequences)
        fields[HANDOFF_KEY] = handoff or (b"" if ends_on_tool else None)
        if hold_info:
            fields[INFO_KEY] = fields.pop("reward_extra_info", {})
        else:
            fields[ONE_TURN_KEY] = not any(0 in sequence.response_mask for sequence in sequences)

    wraps = worker.reward_managers_wraps = ExitStack()
    wraps.enter_context(noting_stops(worker))
    wraps.enter_context(private_names.replaced(worker, private_names.SCORE_ROLLOUT, score))


def leave(worker: Any) -> None:
    """Undo `join`."""
    worker.reward_managers_wraps.close()
