"""Decides which rollouts stay out of a step, keeps them out of the updates' denominators, and counts them."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from verl.trainer.ppo.core_algos import AdvantageEstimator
from verl.utils import tensordict_utils

from reward_managers.config import Options
from reward_managers.config.verl_keys import lookup
from reward_managers.errors import ConfigError
from reward_managers.integrations.verl import private_names
from reward_managers.integrations.verl.trainers.checks import EXCLUSION, obstacle_to_exclusion, refuse, turned_on
from reward_managers.integrations.verl.trainers.losses import HAS_EXCLUDED, wrap_losses

_NEED_NO_GROUP = ("gae", "reinforce_plus_plus", "remax")
_WHITEN = ("gae", "reinforce_plus_plus", "reinforce_plus_plus_baseline", "gdpo")
_NEGLIGIBLE_CHANCE = 1e-9


class BatchRow(NamedTuple):
    """One sequence of a batch. A rollout may have several."""

    group: Hashable
    rollout: Hashable
    marked: bool
    """The manager's `excluded`."""


class Exclusion:
    """Excludes rows in one run. `left_out` says which rows of the current batch have no part in the updates."""

    def __init__(self, config: Any, options: Options) -> None:
        self._config = config
        self.required_by = " and ".join(turned_on(options, EXCLUSION))
        """The options under which a trainer that cannot exclude is an error."""
        self.is_on = bool(options.exclude_failed or options.exclude_truncated)
        self.obstacle: str | None = None
        self._options = options
        self.left_out: list[bool] = []
        self._counts: Counter[str] = Counter()
        self._kept: dict[str, list[float]] = {}

    def give_up(self, obstacle: str) -> None:
        """Leave every row in the run, with its fallback reward, or raise if the options insist on exclusion."""
        refuse(self._options, EXCLUSION, obstacle)
        if self.is_on:
            self.is_on, self.obstacle = False, obstacle

    def caveat(self) -> str:
        """Say why no row is excluded, or return ""."""
        obstacle = self.obstacle
        return f"no row is excluded {obstacle}, so an outside failure gets its group's mean" if obstacle else ""

    def join(self, stack: ExitStack, wrap: Callable[[ExitStack], None]) -> None:
        """Let `wrap` add exclusion's wraps to `stack`: all of them, or none if the trainer lacks a part."""
        if obstacle := obstacle_to_exclusion(self._config):
            self.give_up(obstacle)
        # A user's estimator may count on whole groups.
        if not self.required_by and self._config.algorithm.adv_estimator not in list(AdvantageEstimator):
            self.give_up("with an advantage estimator that is not verl's")
        if self.is_on:
            try:
                with ExitStack() as wraps:
                    wrap(wraps)
                    stack.enter_context(wraps.pop_all())
            except private_names.MissingName as missing:
                if self.required_by:
                    raise
                self.give_up(f"without {missing.name}")

    def decide(self, rows: Sequence[BatchRow], policy_tokens: Callable[[int], int]) -> list[bool]:
        """Return which rows are excluded: the marked ones, and those that the estimator cannot handle alone."""
        estimator, group_size = self._config.algorithm.adv_estimator, self._config.actor_rollout_ref.rollout.n
        rollouts = set(rows)
        survivors = Counter(row.group for row in rollouts if not row.marked)
        needs_group = estimator not in _NEED_NO_GROUP and group_size > 1 and not _only_distils(self._config)
        # A trainer that names no groups has nothing but lone rows.
        needs_group = needs_group and len(rollouts) > len({row.group for row in rollouts})
        excluded = [row.marked or (needs_group and survivors[row.group] == 1) for row in rows]
        if estimator in _WHITEN and excluded.count(False) == 1 and policy_tokens(excluded.index(False)) < 2:
            excluded = [True] * len(rows)  # verl cannot whiten a single token
        out = {row for row, is_out in zip(rows, excluded, strict=True) if is_out}
        self._counts.update(all=len(rollouts), excluded=len(out), lone=sum(not row.marked for row in out))
        return excluded

    def note_kept(self, scores: Sequence[float], rewards: Sequence[float]) -> None:
        """Remember the totals of the rows that are not excluded, before and after verl's KL penalty."""
        self._kept.setdefault("score", []).extend(scores)
        self._kept.setdefault("rewards", []).extend(rewards)

    def metrics(self, logged: Mapping[str, Any]) -> dict[str, Any]:
        """Return verl's metrics with our counts, and with no fallback in its figures of the reward."""
        counts, kept, data = self._counts, self._kept, dict(logged)
        self._counts, self._kept = Counter(), {}
        if counts["all"]:
            data["training/excluded/n_rollouts"] = counts["excluded"]
            data["training/excluded/n_lone_survivors"] = counts["lone"]
            data["training/excluded/share"] = counts["excluded"] / counts["all"]
            data["training/excluded/skipped_update"] = int(counts["skipped"] > 0)
        for name, values in kept.items() if counts["excluded"] else ():
            for figure, reduce in (("mean", fmean), ("max", max), ("min", min)):
                data[f"critic/{name}/{figure}"] = reduce(values) if values else math.nan
        if counts["skipped"] or self.left_out.count(False) == 1:  # verl's figures of no rows, or variance of one
            return {name: value for name, value in data.items() if not _is_nan(value)}
        return data

    @contextmanager
    def guarding_updates(self, trainer: Any, update: Callable[..., Any], needed_by: str) -> Iterator[None]:
        """Send the updates of the actor and the critic to `update(original, rows to send, batch, ...)`."""
        private_names.require(trainer, "actor_rollout_wg", "use_critic", needed_by=needed_by)
        actor = self._config.actor_rollout_ref.actor
        models = [(private_names.UPDATE_ACTOR, trainer.actor_rollout_wg, "update_actor", "actor", actor)]
        if trainer.use_critic:
            models.append(
                (private_names.UPDATE_CRITIC, trainer.critic_wg, "train_mini_batch", "train", self._config.critic)
            )
        with ExitStack() as stack:
            for name, workers, call, role, settings in models:
                private_names.require(trainer, name, needed_by=needed_by)
                private_names.require(workers, call, private_names.DATA_PARALLEL_RANKS, needed_by=needed_by)
                size = settings.ppo_mini_batch_size * self._config.actor_rollout_ref.rollout.n
                shares = private_names.data_parallel_size(workers, role)
                guarded = _Update(self, update, workers, call, size, shares, settings.shuffle)
                stack.enter_context(private_names.around(trainer, name, guarded))
                wrap_losses(list(getattr(workers, "workers", ())))
            yield

    def note_skipped_update(self) -> None:
        """Count an update that had no row left."""
        self._counts["skipped"] += 1


class Plan(NamedTuple):
    """How to run an update from which rows are left out."""

    rows: list[int]
    """The rows to send: all but the mini-batches with no row left, whose loss would be 0/0."""
    settings: dict[str, Any]
    """What to change in the settings that verl sends along."""


def plan_update(left_out: Sequence[bool], mini_batch_size: int, shares: int, shuffle: bool) -> Plan:
    """Plan an update in which each of `shares` ranks takes its stretch of rows, a slice for each mini-batch."""
    kept = ~np.asarray(left_out)
    mini_batch = np.arange(len(kept)) % (len(kept) // shares) // (mini_batch_size // shares)
    rows = np.flatnonzero(np.isin(mini_batch, mini_batch[kept])).tolist()
    if not rows:
        return Plan([], {})
    share_kept = float(kept[rows].mean())
    # The denominator of the `seq-mean` losses. `token-mean` counts the mask by itself.
    settings: dict[str, Any] = {"global_batch_size": mini_batch_size * share_kept, HAS_EXCLUDED: True}
    if shuffle and (1 - share_kept) ** mini_batch_size > _NEGLIGIBLE_CHANCE:
        settings["dataloader_kwargs"] = {"shuffle": False}  # a shuffle could empty a mini-batch again
    return Plan(rows, settings)


@dataclass(frozen=True)
class _Update:
    """Wraps one model's update. `call` is the method of its `workers` that verl sends the batch to."""

    exclusion: Exclusion
    run: Callable[..., Any]
    workers: Any
    call: str
    mini_batch_size: int
    shares: int
    shuffle: bool

    def __call__(self, original: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
        left_out = self.exclusion.left_out
        if len(left_out) != len(batch) and self.exclusion.required_by:
            raise ConfigError(
                "This trainer updates the model on a batch whose advantages did not come from verl's own function, "
                "so no row can be excluded. Set exclude_failed=auto and exclude_truncated=false."
            )
        if not any(left_out) or len(left_out) != len(batch):
            return original(batch, *args, **kwargs)
        plan = plan_update(left_out, self.mini_batch_size, self.shares, self.shuffle)
        if not plan.rows:
            self.exclusion.note_skipped_update()

        def send(call: Callable[..., Any], data: Any, *more: Any, **named: Any) -> Any:
            if hasattr(data, "extra_info"):
                data.extra_info.update(plan.settings)
            else:
                tensordict_utils.assign_non_tensor(data, **plan.settings)
            return call(data, *more, **named)

        with private_names.around(self.workers, self.call, send):
            return self.run(original, plan.rows, batch, *args, **kwargs)


def _only_distils(config: Any) -> bool:
    uses_rewards = lookup(config, "distillation.distillation_loss.use_task_rewards")
    return bool(lookup(config, "distillation.enabled")) and uses_rewards is False


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and math.isnan(value)
