"""A verl run with our hook in it: its start-up checks, its stages, its accounts, and the end of a broken one.

verl drops a rollout whose manager raises, and may replace it without end, so a fatal error is raised here, in the
trainer itself.
"""

import asyncio
import copy
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from verl.trainer.ppo.reward import load_reward_manager
from verl.utils.ray_utils import auto_await
from verl.utils.tracking import Tracking

from reward_managers.config.gdpo import gdpo_keys
from reward_managers.config.verl_keys import manager_sees_rollouts
from reward_managers.errors import RewardManagersError
from reward_managers.integrations.verl import private_names
from reward_managers.integrations.verl.managers.handoff import OurManager
from reward_managers.integrations.verl.run_ledger import open_run_ledger
from reward_managers.integrations.verl.trainers.accounting import Accounts
from reward_managers.integrations.verl.trainers.agent_workers import passing_masks
from reward_managers.integrations.verl.trainers.checks import check_config, refuse
from reward_managers.integrations.verl.trainers.ended_groups import TrainerGroupStage
from reward_managers.integrations.verl.trainers.exclusion import Exclusion
from reward_managers.integrations.verl.trainers.gdpo import estimating_gdpo
from reward_managers.integrations.verl.trainers.padded_batches import PaddedStages
from reward_managers.integrations.verl.trainers.reward_workers import RewardWorkers
from reward_managers.scoring.scorer import Scorer
from reward_managers.types import Split

logger = logging.getLogger(__name__)

_VERDICT_SECONDS = 10.0


def selects_us(trainer: Any) -> bool:
    """Tell whether a trainer's reward workers hold one of our managers."""
    loop = getattr(trainer, "reward_loop_manager", None)
    if loop is None:
        return False
    if not hasattr(loop, "reward_manager_cls"):  # verl 0.7.1
        return RewardWorkers(loop.reward_loop_workers).hold_our_manager()
    return isinstance(loop.reward_manager_cls, type) and issubclass(loop.reward_manager_cls, OurManager)


class JoinedRun:
    """The hook's state for one run of `trainer`, whose agent loop manager is `agents`.

    Without `updates`, it only generates, and another process computes the advantages.
    """

    MARK = "joined_by_reward_managers"

    def __init__(self, trainer: Any, agents: Any, updates: bool = True) -> None:
        self._updates = updates
        self._trainer, self._agents, self._config = trainer, agents, trainer.config
        self._uses_queue = hasattr(trainer, "replay_buffer")
        self.workers = RewardWorkers(trainer.reward_loop_manager.reward_loop_workers)
        # A manager that could not be built has killed its worker.
        self.workers.raise_if_broken(timeout=None)
        # From the manager, since a user's subclass may set options of its own.
        self.options = self.workers.options()
        self.exclusion = Exclusion(self._config, self.options)
        self._padded_stages: PaddedStages | None = None
        self._accounts: Accounts | None = None
        self._groups: TrainerGroupStage | None = None
        self._scorer: Scorer | None = None
        self._last_issued = 0

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Check the options, and set up the stages and the accounts for the length of the block."""
        check_config(self._config, self.options, self._uses_queue)
        with ExitStack() as stack:
            setattr(self._trainer, self.MARK, True)
            stack.callback(delattr, self._trainer, self.MARK)
            if manager_sees_rollouts(self._config):
                self._set_up_stages(stack)
            self.workers.show_info()
            # Not through the log, which a user may have silenced.
            print("; ".join(filter(None, [self.workers.describe(), self.exclusion.caveat()])), flush=True)
            yield

    @contextmanager
    def training(self, is_async: bool) -> Iterator[None]:
        """Do all that `scoring` does, and wrap the trainer's calls to generate, to sample and to log."""
        with ExitStack() as stack:
            stack.enter_context(self.scoring())
            stack.enter_context(estimating_gdpo(self._config, self._uses_queue))
            if is_async:
                self.wrap_async(stack, "generate_sequences", self._step_generated_ahead)
            else:
                stack.enter_context(private_names.around(self._agents, "generate_sequences", self._generate))
            stack.enter_context(private_names.around(Tracking, "log", self._log))
            if self._uses_queue:
                stack.enter_context(private_names.around(self._trainer.replay_buffer, "sample", self._sample))
            try:
                yield
            except RewardManagersError:
                raise
            except Exception:
                # verl's own complaint, that no rollout is left, does not say why.
                self.workers.raise_if_broken(_VERDICT_SECONDS)
                raise

    def wrap_async(
        self, stack: ExitStack, name: str, step_of: Callable[[Any], int], on_end: Callable[[int], None] | None = None
    ) -> None:
        """Wrap a method of the agent loop manager that generates, for a trainer that may await it.

        `on_end(step)` marks a method that generates one group at a time, and hears of each group's end.
        """
        original = getattr(self._agents, name)

        async def generate(prompts: Any, *args: Any, **kwargs: Any) -> Any:
            step = step_of(prompts)
            self._issue(prompts, step)
            output = original(prompts, *args, **kwargs)
            output = await output if inspect.isawaitable(output) else output
            await asyncio.to_thread(self._finish, prompts, output, on_end is not None)
            if on_end:
                await asyncio.to_thread(on_end, step)
            return output

        stack.enter_context(private_names.replaced(self._agents, name, auto_await(generate)))

    def end_step(self, step: int, split: Split) -> dict[str, float]:
        """Mark a step complete, in a process that logs no steps, and return its metrics."""
        counts = self._accounts.steps.end([(step, split)], names_step=True) if self._accounts else {}
        if self._groups and split == "train":
            counts["timing_s/group_stage"] = self._groups.take_seconds()
        return counts

    def end_of_generation(self) -> None:
        """Store the records so far, and raise the error that broke a scorer, if one did."""
        if self._accounts:
            self._accounts.steps.settle()
        if self._scorer and self._scorer.fatal_error:
            raise self._scorer.fatal_error
        self.workers.raise_if_broken(_VERDICT_SECONDS)

    def _set_up_stages(self, stack: ExitStack) -> None:
        trainer, config, options = self._trainer, self._config, self.options
        if agent_workers := getattr(self._agents, "agent_loop_workers", None):
            stack.enter_context(passing_masks(agent_workers, hold_info=not self._uses_queue))
        else:
            why = f"{type(self._agents).__name__} has no `agent_loop_workers` of verl's"
            refuse(options, ["group_reward"], f"here: {why}")
            logger.warning("%s, so a tool's output is known only by its tags, and verl places the rewards.", why)
        recorder, place = open_run_ledger(config, options)
        if options.group_reward:
            self._scorer = stack.enter_context(self._group_scorer())
        groups = self._groups = TrainerGroupStage(self._scorer, recorder, options.extra_keys, gdpo_keys(config))
        unfinished_groups = None
        if self._uses_queue:
            from reward_managers.integrations.verl.trainers.queued_batches import QueueStages

            stages = QueueStages(trainer, options, groups, self.exclusion)
            stack.enter_context(stages.joined())
            if config.trainer.v1.trainer_mode != "sync":
                unfinished_groups = stages.unfinished_groups
        else:
            self._padded_stages = PaddedStages(trainer, groups, self.exclusion)
            if self._updates:
                stack.enter_context(self._padded_stages.joined())
            else:
                self.exclusion.join(stack, lambda _: None)
        rollout = config.actor_rollout_ref.rollout
        sizes: dict[Split, int] = {"train": rollout.n, "val": rollout.val_kwargs.n}
        accounts = Accounts(recorder, self.workers, sizes, options.reward_fn_key, unfinished_groups)
        if not self.exclusion.is_on:
            recorder.exclude_nothing()
        self.workers.hold_records(recorder.text_chars, self.exclusion.is_on, accounts.steps.attempt, place)
        self._accounts = stack.enter_context(accounts)

    def _group_scorer(self) -> Scorer:
        """Build the run's manager once more, here. It is the only one that scores groups, so it shares no quota."""
        config = copy.deepcopy(self._config)
        config.reward.num_workers = 1
        scorer: Scorer = load_reward_manager(config, self._trainer.tokenizer).scorer
        return scorer

    def _step_generated_ahead(self, prompts: Any) -> int:
        """Return the step that will train on these prompts. One-step-off asks for them during the step before."""
        step: int = self._trainer.global_steps
        if not prompts.meta_info.get("validate"):
            step = self._last_issued = max(step, self._last_issued + 1)
        return step

    def _issue(self, prompts: Any, step: int) -> None:
        # Every refill comes through here. It must not wait: generation is the slow part of a step.
        self.workers.raise_if_broken(timeout=0)
        if self._accounts:
            self._accounts.issue(prompts, step)

    def _finish(self, prompts: Any, output: Any, is_part: bool = False) -> None:
        if self._padded_stages and self._groups:
            with self._groups.timed():
                self._padded_stages.finish(prompts, output, is_part)

    def _generate(self, original: Callable[..., Any], prompts: Any, *args: Any, **kwargs: Any) -> Any:
        self._issue(prompts, self._trainer.global_steps)
        output = original(prompts, *args, **kwargs)
        self._finish(prompts, output)
        return output

    def _sample(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        batch = original(*args, **kwargs)
        # Before the update, so that no weight and no checkpoint comes from what a broken scorer left over.
        self.workers.raise_if_broken(_VERDICT_SECONDS)
        return batch

    def _log(self, original: Callable[..., Any], tracking: Any, data: Any, step: int, *args: Any, **kwargs: Any) -> Any:
        counts = self._accounts.metrics(step) if self._accounts else {}
        if self._groups and "timing_s/step" in data:
            counts["timing_s/group_stage"] = self._groups.take_seconds()
        return original(tracking, {**self.exclusion.metrics(data), **counts}, step, *args, **kwargs)
