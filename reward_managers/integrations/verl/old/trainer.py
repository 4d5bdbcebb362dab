"""Joins the trainer of verl 0.7.0 and older, which calls a manager on whole batches."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from reward_managers.config import Options
from reward_managers.config.verl_keys import KWARGS, lookup
from reward_managers.errors import ConfigError, InputError, RewardManagersError
from reward_managers.integrations.verl.managers.handoff import OurManager
from reward_managers.integrations.verl.run_ledger import open_run_ledger
from reward_managers.integrations.verl.trainers.checks import turned_on
from reward_managers.integrations.verl.versions import (
    FIRST_VERSION_WITH,
    JOIN_ROLLOUTS,
    OLD_MASKS,
    REWARD_ACTOR_ATTRIBUTES,
)
from reward_managers.ledger.client.steps import Steps
from reward_managers.types import Split

__all__ = ["join_trainer"]

logger = logging.getLogger(__name__)


def join_trainer(trainer: Any) -> None:
    """Tell the trainer's managers each batch's step and split, and add the ledger's counts to verl's logger.

    Call it between `init_workers` and `fit`. It does nothing unless `trainer.reward_fn` is one of our managers.
    """
    from verl.utils.tracking import Tracking

    if not isinstance(getattr(trainer, "reward_fn", None), OurManager):
        return
    options = trainer.reward_fn.scorer.options
    _refuse_unread_options(trainer.config, options)
    refuse_stages(options)
    recorder, place = open_run_ledger(trainer.config, options)
    recorder.exclude_nothing()
    if lookup(trainer.config, "reward_model.launch_reward_fn_async"):
        # Each step would get a new manager, with new workers and a failure guard that remembers nothing.
        logger.warning("reward_model.launch_reward_fn_async is turned off: the manager has its own workers.")
        trainer.config.reward_model.launch_reward_fn_async = False
    _leave_scoring_to_trainer(trainer, options.reward_fn_key)
    steps = Steps(recorder)
    splits: dict[str, Split] = {"reward_fn": "train", "val_reward_fn": "val"}
    for name, split in splits.items():
        if isinstance(manager := getattr(trainer, name), OurManager):
            manager.record_to(recorder, steps.attempt, place)
            setattr(trainer, name, _StepManager(manager, trainer, split, steps))
    print(trainer.reward_fn.describe(), flush=True)
    log = Tracking.log

    def log_with_counts(tracking: Any, data: Any, step: int, *args: Any, **kwargs: Any) -> Any:
        return log(tracking, {**data, **steps.end(steps.under_way)}, step, *args, **kwargs)

    Tracking.log = log_with_counts


def refuse_stages(options: Options) -> None:
    """Raise `ConfigError` for an option that needs the stages of a newer trainer."""
    if names := turned_on(options):
        needs = ", and ".join(f"{name} needs verl {FIRST_VERSION_WITH[name]} or later" for name in names)
        raise ConfigError(
            f"{needs}. Upgrade verl, or train without. docs/guides/verl.md says what works on which version."
        )


def _refuse_unread_options(config: Any, options: Options) -> None:
    """Raise `ConfigError` for options under the newer key, if the manager was built without the config."""
    given = [name for name in Options.model_fields if lookup(config, f"{KWARGS}.{name}") is not None]
    if unread := [name for name in given if name not in options.model_fields_set]:
        raise ConfigError(
            f"The manager did not get {', '.join(unread)} from {KWARGS}. Move them to reward_model.reward_kwargs or, "
            "if your own code builds the manager, pass it `config=config`."
        )


@dataclass
class _StepManager:
    """A manager that is told the trainer's step, which verl leaves out of the batch, and the policy's mask."""

    manager: OurManager
    trainer: Any
    split: Split
    steps: Steps

    def __post_init__(self) -> None:
        # verl joins the extra info of several batches, whose sources may differ.
        self.manager.scorer.extra_info.expect_every_source()

    def __call__(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        if error := self.manager.scorer.fatal_error:
            # verl answers an error with a second call, which would record the batch twice.
            raise error
        step = self.trainer.global_steps
        self.steps.begin(step, self.split)
        data = replace(data, meta_info={**data.meta_info, "global_steps": step, "validate": self.split == "val"})
        if masks := [data.batch[name] for name in OLD_MASKS if name in data.batch.keys()]:  # noqa: SIM118 - a TensorDict
            data.batch = data.batch.clone(recurse=False).set("response_mask", masks[0])
        try:
            return self.manager(data, *args, **kwargs)
        except RewardManagersError:
            # The run ends here, and Ray ends an actor without running its exit handlers.
            self.steps.settle(self.steps.under_way)
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self.manager, name)


def _leave_scoring_to_trainer(trainer: Any, source_key: str) -> None:
    """Stop the agent loop of 0.6.0 to 0.7.0 from scoring.

    It tells its manager neither the step nor which tokens are a tool's. The trainer's batch has both.
    """
    import ray

    workers = lookup(trainer, "async_rollout_manager.agent_loop_workers") or ()
    ray.get([worker.__ray_call__.remote(_replace_reward_actor, source_key) for worker in workers])


def _replace_reward_actor(worker: Any, source_key: str) -> None:
    for attribute in REWARD_ACTOR_ATTRIBUTES:
        if hasattr(worker, attribute):
            compute_score = SimpleNamespace(remote=partial(_no_score, source_key))
            setattr(worker, attribute, SimpleNamespace(compute_score=compute_score))
            setattr(worker, JOIN_ROLLOUTS, partial(_join_unmixed, getattr(worker, JOIN_ROLLOUTS)))


async def _no_score(source_key: str, data: Any) -> Mapping[str, Any]:
    """Answer as a reward actor does. verl turns the extra info into columns of the trainer's batch."""
    columns, info = data.non_tensor_batch, {}
    if "tool_extra_fields" in columns:
        info["tool_extra_fields"] = dict(columns["tool_extra_fields"][0])
    # The trainer keeps `data_source`, and gives any other such column away with the prompts.
    if source_key != "data_source" and source_key in columns:
        info[source_key] = columns[source_key][0]
    return {"reward_score": None, "reward_extra_info": info}


def _join_unmixed(original: Callable[..., Any], rollouts: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    """Refuse a batch in which only some agent loops set a reward. verl would drop those rewards."""
    if len({rollout.reward_score is None for rollout in rollouts}) > 1:
        raise InputError(
            "An agent loop set `reward_score` on some rollouts of this batch and not on others, which needs verl 0.7.1 "
            "or later. Upgrade verl, or set it on all rollouts or on none."
        )
    return original(rollouts, *args, **kwargs)
