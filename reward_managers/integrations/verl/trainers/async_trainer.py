"""Joins verl's fully-async trainer, a Ray actor that imports none of our code and that the rollouter cannot call.

All that reaches it is the rollouter's pickled groups. So each carries an `Invitation`, and the first one to be read
joins the trainer, before its first advantage.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import ray

from reward_managers.integrations.verl import private_names
from reward_managers.integrations.verl.trainers.ended_groups import TrainerGroupStage
from reward_managers.integrations.verl.trainers.exclusion import Exclusion
from reward_managers.integrations.verl.trainers.gdpo import estimating_gdpo
from reward_managers.integrations.verl.trainers.padded_batches import PaddedStages


class Invitation:
    """Joins the trainer that unpickles it, and becomes None."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, ()


def _join() -> None:
    trainer = private_names.running_actor()
    if not hasattr(trainer, "rollouter") or hasattr(trainer, "reward_managers_wraps"):
        return
    private_names.require(trainer, private_names.COLLECT_METRICS, "metrics_aggregator", needed_by="reward-managers")
    options, obstacle = ray.get(trainer.rollouter.__ray_call__.remote(_settings))
    exclusion = Exclusion(trainer.config, options)
    stack = trainer.reward_managers_wraps = ExitStack()
    stack.enter_context(PaddedStages(trainer, TrainerGroupStage(None, None, {}), exclusion).joined())
    stack.enter_context(estimating_gdpo(trainer.config, uses_queue=False))
    collect = partial(_collect_metrics, trainer, exclusion)
    stack.enter_context(private_names.around(trainer, private_names.COLLECT_METRICS, collect))
    if exclusion.obstacle != obstacle:  # the start line did not know
        print(f"reward-managers: {exclusion.caveat()}", flush=True)


def _collect_metrics(trainer: Any, exclusion: Exclusion, original: Callable[..., Any], *args: Any) -> None:
    """Add our metrics to those of one batch. verl joins the batches between two syncs of the weights."""
    original(*args)
    verls = trainer.metrics
    trainer.metrics = exclusion.metrics(verls) | ray.get(trainer.rollouter.__ray_call__.remote(_take_counts))
    # Without a rule, verl guesses from the name, and would take the minimum for a source such as `numina`.
    for name in trainer.metrics.keys() - verls.keys():
        is_count = isinstance(trainer.metrics[name], int) or name.startswith("timing_s/")
        rule = "last" if name == "training/issued_at_step" else "sum" if is_count else "avg"
        if name not in (names := trainer.metrics_aggregator.aggregation_rules.setdefault(rule, [])):
            names.append(name)


def _settings(rollouter: Any) -> Any:
    run = rollouter.reward_managers_steps.run
    return run.options, run.exclusion.obstacle


def _take_counts(rollouter: Any) -> Any:
    return rollouter.reward_managers_steps.take_counts()
