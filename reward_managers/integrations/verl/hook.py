"""Joins verl's trainer, in a run that selected one of our managers.

verl drops a rollout whose manager raises, and may replace it without end, so a fatal error must be raised in the
trainer itself. Each of verl's extension points there holds one class, which is the user's to choose. So this wraps
`fit` of whichever trainer is running, and for its duration three public methods.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from reward_managers.errors import RewardManagersError

_TRAINERS = {"verl.trainer.ppo.v1.trainer_base": "PPOTrainer", "verl.trainer.ppo.ray_trainer": "RayPPOTrainer"}
_WRAPPED = "wrapped_by_reward_managers"
_VERDICT_SECONDS = 10.0
_watched: set[int] = set()


def install() -> None:
    """Cheap and idempotent. It imports nothing: a process that has not loaded a trainer is not running one."""
    for module, name in _TRAINERS.items():
        if base := getattr(sys.modules.get(module), name, None):
            _wrap_fit(base)


def _wrap_fit(cls: Any) -> None:
    fit = vars(cls).get("fit")
    if fit is not None and not hasattr(fit, _WRAPPED):

        @functools.wraps(fit)
        def watched_fit(trainer: Any, *args: Any, **kwargs: Any) -> Any:
            if id(trainer) in _watched or not _selects_us(trainer):
                return fit(trainer, *args, **kwargs)
            # The trainer is given its agent loop manager; the legacy one builds its own.
            agents = args[0] if args else kwargs.get("agent_loop_manager") or trainer.async_rollout_manager
            with _watching(trainer, agents):
                return fit(trainer, *args, **kwargs)

        setattr(watched_fit, _WRAPPED, True)
        cls.fit = watched_fit
    # A user's trainer need not call the `fit` that it overrides.
    for subclass in cls.__subclasses__():
        _wrap_fit(subclass)


def _selects_us(trainer: Any) -> bool:
    from reward_managers.managers.base import RewardManager

    manager_class = getattr(getattr(trainer, "reward_loop_manager", None), "reward_manager_cls", None)
    return isinstance(manager_class, type) and issubclass(manager_class, RewardManager)


@contextmanager
def _watching(trainer: Any, agents: Any) -> Iterator[None]:
    from verl.utils.tracking import Tracking

    from reward_managers.integrations.verl.accounting import open_accounts
    from reward_managers.integrations.verl.reward_workers import RewardWorkers

    workers = RewardWorkers(trainer.reward_loop_manager.reward_loop_workers)
    accounts = open_accounts(trainer.config, workers)

    def generate_sequences(original: Callable[..., Any], prompts: Any, *args: Any, **kwargs: Any) -> Any:
        # Every refill comes through here. It must not wait: generation is the slow part of a step.
        workers.raise_if_broken(timeout=0)
        if accounts:
            accounts.issue(prompts, trainer.global_steps)
        return original(prompts, *args, **kwargs)

    def sample(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        batch = original(*args, **kwargs)
        # Before the update, so that no weight and no checkpoint comes from what a broken scorer left over.
        workers.raise_if_broken(_VERDICT_SECONDS)
        return batch

    def log(original: Callable[..., Any], tracking: Any, data: Any, step: int, *args: Any, **kwargs: Any) -> Any:
        return original(tracking, {**data, **accounts.metrics(step)} if accounts else data, step, *args, **kwargs)

    with ExitStack() as stack:
        _watched.add(id(trainer))
        stack.callback(_watched.discard, id(trainer))
        if accounts:
            stack.enter_context(accounts)
        stack.enter_context(_around(agents, "generate_sequences", generate_sequences))
        stack.enter_context(_around(Tracking, "log", log))
        if hasattr(trainer, "replay_buffer"):
            stack.enter_context(_around(trainer.replay_buffer, "sample", sample))
        # A manager that could not be built has killed its worker.
        workers.raise_if_broken(timeout=None)
        try:
            yield
        except RewardManagersError:
            raise
        except Exception:
            # verl's own complaint, that no rollout is left, does not say why.
            workers.raise_if_broken(_VERDICT_SECONDS)
            raise


@contextmanager
def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    original, own = getattr(owner, name), name in vars(owner)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))
    try:
        yield
    finally:
        if own:
            setattr(owner, name, original)
        else:
            delattr(owner, name)
