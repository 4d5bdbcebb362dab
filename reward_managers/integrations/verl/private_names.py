"""Every private name of verl that the hook uses, and the means to wrap one.

verl has no supported way to rewrite a group's rewards or to leave a row out. `require` runs before the first step,
so a verl that has renamed one of these stops the run there.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from reward_managers.errors import ConfigError

WRAPPED = "wrapped_by_reward_managers"
"""Marks a function of ours that stands in for one of verl's for good."""

# On an agent loop worker.
SCORE_ROLLOUT = "_compute_score"
# On verl's tool loop.
GENERATE_TURN = "_handle_generating_state"
RUN_TOOLS = "_handle_processing_tools_state"
# On a replay buffer.
POLL = "_sync_metadata_from_transfer_queue"
FILTER_GROUPS = "_dapo_filtered_keys"
# On a trainer.
COMPUTE_ADVANTAGE = "_compute_advantage"
UPDATE_ACTOR = "_update_actor"
UPDATE_CRITIC = "_update_critic"
SAVE_CHECKPOINT = "_save_checkpoint"
# In `RayPPOTrainer`'s module.
ADVANTAGE_FUNCTION = "compute_advantage"
# In the v1 trainer's module, and in `core_algos`.
QUEUE_ADVANTAGE_FUNCTION = "compute_advantage_for_multi_trajectories"
ESTIMATORS = "ADV_ESTIMATOR_REGISTRY"
# On a worker group.
DATA_PARALLEL_RANKS = "_query_dispatch_info"
# On the fully-async rollouter.
START_AGENTS = "_init_async_rollout_manager"
GENERATE_FOR_EVER = "_streaming_generation_main"
VALIDATE = "_validate"
STATISTICS = "get_statistics"
# On the fully-async trainer.
COLLECT_METRICS = "_fit_collect_metrics"


class MissingName(ConfigError):
    """This verl, or this trainer, lacks a name that an option needs."""

    def __init__(self, name: str, needed_by: str) -> None:
        super().__init__(name, needed_by)
        self.name, self._needed_by = name, needed_by

    def __str__(self) -> str:
        return (
            f"{self._needed_by} needs {self.name}, which is missing in this run on verl {version('verl')}. "
            "Turn that off, or use a verl that docs/guides/verl.md lists, with one of its own trainers."
        )


def require(owner: Any, *names: str, needed_by: str) -> None:
    """Raise `MissingName` unless `owner` has all these attributes."""
    for name in names:
        if not hasattr(owner, name):
            raise MissingName(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}", needed_by)


def data_parallel_size(worker_group: Any, role: str) -> int:
    """Return the number of shares into which a worker group splits a batch."""
    return int(max(getattr(worker_group, DATA_PARALLEL_RANKS)(role))) + 1


def running_actor() -> Any:
    """Return the object of the Ray actor that this process runs, or None."""
    import ray

    if not ray.is_initialized():
        return None
    worker = ray.get_runtime_context().worker
    return worker.actors.get(worker.actor_id)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of an object, a class or a module for the length of the block."""
    original, own = getattr(owner, name), name in vars(owner)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own:
            setattr(owner, name, original)
        else:
            delattr(owner, name)


@contextmanager
def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Send each call of `owner.name` to `wrapper` for the length of the block, with the original as first argument."""
    original = getattr(owner, name)
    with replaced(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))):
        yield
