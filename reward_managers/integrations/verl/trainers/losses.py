"""Takes the excluded rows out of each micro-batch before the loss sees it, in verl's training workers.

An empty mask is not enough: some losses raise on a micro-batch without a token, and some divide by its number of rows.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ray
import torch
from verl.utils import tensordict_utils

from reward_managers.integrations.verl import private_names

HAS_EXCLUDED = "reward_managers_has_excluded"
"""Marks the batch of an update from which rows are left out. Any other goes to its loss untouched."""

_NEUTRAL = {"sum": 0.0, "min": math.inf, "max": -math.inf}
_STAND_IN_TOKENS = 2


def wrap_losses(workers: Sequence[Any]) -> None:
    """Make the engines in these Ray actors leave excluded rows out, whichever loss they are given."""
    if workers:
        ray.get([worker.__ray_call__.remote(wrap_engines) for worker in workers])


def wrap_engines(_: Any = None) -> None:
    """Wrap the training step that all engines in this process share. It can be repeated."""
    from verl.workers.engine import BaseEngine

    original = BaseEngine.train_batch
    if hasattr(original, private_names.WRAPPED):
        return
    latest: dict[str, Any] = {}

    def train_batch(engine: Any, data: Any, loss_function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if tensordict_utils.get_non_tensor_data(data, HAS_EXCLUDED, False):
            loss_function = partial(_loss_of_survivors, loss_function, latest)
        return original(engine, data, loss_function, *args, **kwargs)

    setattr(train_batch, private_names.WRAPPED, True)
    BaseEngine.train_batch = train_batch


def _loss_of_survivors(loss: Callable[..., Any], latest: dict[str, Any], /, **given: Any) -> Any:
    """Call `loss` on the rows that have a token. `latest` holds the metrics of the last such call."""
    if given.get("model_output") is None:  # distillation's call on the logits, whose result is for each token
        return loss(**given)
    output, data = given["model_output"], given["data"]
    kept = [row for row, mask in enumerate(data["response_mask"].unbind()) if mask.any()]
    if kept:
        value, metrics = loss(**given | (_select(output, data, kept) if len(kept) < len(data) else {}))
        latest.update(metrics)
        return value, metrics
    # The ranks wait for each other in some losses and in the backward pass, and must report the same metrics.
    stand_in = _select(output, data, [0])
    for name in {"response_mask", "loss_mask"}.intersection(data.keys()):
        mask = stand_in["data"][name] = stand_in["data"][name].clone()
        (mask.values() if mask.is_nested else mask[0])[:_STAND_IN_TOKENS] = 1
    _, metrics = loss(**given | stand_in)
    trained = [tensor for tensor in output.values() if isinstance(tensor, torch.Tensor) and tensor.requires_grad]
    zero = sum((tensor.values() if tensor.is_nested else tensor).flatten()[:0].float().sum() for tensor in trained)
    counted = {name: metric for name, metric in metrics.items() if hasattr(metric, "aggregation")}
    return zero, {name: _neutral(latest.get(name, metric)) for name, metric in counted.items()}


def _neutral(metric: Any) -> Any:
    """Return a `Metric` that leaves the step's figure as it is. A mean has no such value, so it repeats one."""
    kind = metric.aggregation.value
    return type(metric)(aggregation=metric.aggregation, value=_NEUTRAL.get(kind, metric))


def _select(output: dict[str, Any], data: Any, rows: list[int]) -> dict[str, Any]:
    """Return the loss's arguments for these rows. The model's output has a value for each token, nested or flat."""
    lengths = data["input_ids"].offsets().diff()
    is_kept = torch.zeros_like(lengths, dtype=torch.bool)
    is_kept[rows] = True
    tokens = is_kept.repeat_interleave(lengths)
    offsets = torch.nn.functional.pad(lengths[rows].cumsum(0), (1, 0))

    def of_rows(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        flat = value.values() if value.is_nested else value
        if flat.shape[:1] != tokens.shape:
            return value
        flat = flat[tokens.to(flat.device)]
        return torch.nested.nested_tensor_from_jagged(flat, offsets.to(flat.device)) if value.is_nested else flat

    selected = {name: of_rows(value) for name, value in output.items()}
    return {"model_output": selected, "data": tensordict_utils.index_select_tensor_dict(data, rows)}
