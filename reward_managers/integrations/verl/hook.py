"""Joins verl's trainer, in a run that selected one of our managers.

Each of verl's extension points holds one class, which is the user's to choose, and none can rewrite a group's rewards.
So this wraps `fit` of whichever trainer is running, and `joined_run` wraps what it needs for that long.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from reward_managers.config.verl_keys import has_old_keys
from reward_managers.integrations.verl import private_names
from reward_managers.integrations.verl.old.trainer import join_trainer
from reward_managers.integrations.verl.trainers.validation import allow_none

_TRAINERS = {"verl.trainer.ppo.v1.trainer_base": "PPOTrainer", "verl.trainer.ppo.ray_trainer": "RayPPOTrainer"}
_ROLLOUTER = "FullyAsyncRollouter"


def install() -> None:
    """Wrap the trainers that this process has loaded. It is cheap, can be repeated, and imports no part of verl."""
    allow_none()
    for module, name in _TRAINERS.items():
        if base := getattr(sys.modules.get(module), name, None):
            _wrap_trainer(base)


def _wrap_trainer(cls: Any) -> None:
    fit = vars(cls).get("fit")
    if cls.__name__ == _ROLLOUTER:
        from reward_managers.integrations.verl.trainers.fully_async import wrap_rollouter

        wrap_rollouter(cls)
    elif fit is not None and not hasattr(fit, private_names.WRAPPED):
        cls.fit = _wrapped_fit(fit)
    # A user's trainer need not call the `fit` that it overrides.
    for subclass in cls.__subclasses__():
        _wrap_trainer(subclass)


def _wrapped_fit(fit: Callable[..., Any]) -> Callable[..., Any]:
    def joined_fit(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        with _joined(trainer, args, kwargs, is_async=False):
            return fit(trainer, *args, **kwargs)

    async def joined_async_fit(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        with _joined(trainer, args, kwargs, is_async=True):
            return await fit(trainer, *args, **kwargs)

    wrapped = functools.wraps(fit)(joined_async_fit if inspect.iscoroutinefunction(fit) else joined_fit)
    setattr(wrapped, private_names.WRAPPED, True)
    return wrapped


def _joined(trainer: Any, args: Any, kwargs: Any, is_async: bool) -> AbstractContextManager[Any]:
    if has_old_keys(getattr(trainer, "config", None)):
        join_trainer(trainer)
        return nullcontext()
    from reward_managers.integrations.verl.trainers.joined_run import JoinedRun, selects_us

    if hasattr(trainer, JoinedRun.MARK) or not selects_us(trainer):
        return nullcontext()
    # A v1 trainer is given its agent loop manager; `RayPPOTrainer` builds its own.
    agents = args[0] if args else kwargs.get("agent_loop_manager") or trainer.async_rollout_manager
    return JoinedRun(trainer, agents).training(is_async)
