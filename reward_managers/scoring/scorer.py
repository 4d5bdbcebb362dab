"""Samples in, verdicts out: route, verify, shape, reward the groups, record."""

import asyncio
import logging
import os
import threading
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from reward_managers.config import Options, plain
from reward_managers.config.verl_keys import lookup, manager_name, options_from_config
from reward_managers.errors import ConfigError, InputError, RewardManagersError, SampleFailure
from reward_managers.execution.runtime import LocalRuntime
from reward_managers.execution.scoring_loop import ScoringLoop
from reward_managers.rewards.functions import FunctionVerifier
from reward_managers.rewards.loader import load_object
from reward_managers.rewards.spec import Builder
from reward_managers.scoring.extra_info import ExtraInfo
from reward_managers.scoring.failure_guard import FailureGuard
from reward_managers.scoring.group_stage import GroupStage
from reward_managers.scoring.rollout_stage import RolloutStage
from reward_managers.scoring.selection import choose_verifier
from reward_managers.scoring.shaping import OverlongPenalty
from reward_managers.scoring.verdicts import VerdictMaker
from reward_managers.types import Sample, Status, Verdict

if TYPE_CHECKING:
    from reward_managers.ledger.client import Recorder
    from reward_managers.ledger.client.relay import Relay
    from reward_managers.rollouts.tokens import TokenReader

logger = logging.getLogger(__name__)

DEFAULT_RUN = "default"
RewardFunction = Callable[..., Any]


class Setup(NamedTuple):
    """All that a scorer is built from. It is one of a run's `peers` scorers, which share `nodes` and any quota."""

    options: Options
    function: RewardFunction | None = None
    function_kwargs: Mapping[str, Any] | None = None
    penalizes_overlong: bool = True
    peers: int = 1
    nodes: int = 1
    opens_ledger: bool = True
    """Whether to open it at once, so that a ledger that cannot be written stops the run at its start."""
    favours_quick_calls: bool = False
    """Clients wait for single samples, so a few calls that hang must not hold up the others."""

    @classmethod
    def from_config(cls, config: Any, function: RewardFunction | None, overrides: Mapping[str, Any]) -> "Setup":
        """Read a composed config, and load its custom function if it names one."""
        penalizes_overlong = manager_name(config) == "dapo" or "overlong_buffer_cfg" in overrides
        custom = plain(lookup(config, "reward.custom_reward_function")) or {}
        options = options_from_config(config, overrides)
        if path := custom.get("path"):
            if function is not None:
                raise ConfigError(
                    f"Both compute_score and reward.custom_reward_function.path={path} are given. Remove one."
                )
            function = load_object(str(path), custom.get("name") or "compute_score")
        return cls(options, function, custom.get("reward_kwargs"), penalizes_overlong)

    def with_options(self, changes: Mapping[str, Any]) -> "Setup":
        """Return the same with some options changed."""
        given = {name: getattr(self.options, name) for name in self.options.model_fields_set}
        penalizes_overlong = self.penalizes_overlong or "overlong_buffer_cfg" in changes
        return self._replace(options=Options.parse({**given, **changes}), penalizes_overlong=penalizes_overlong)


class Scorer(AbstractContextManager["Scorer"]):
    """Scores samples with your function or, without one, with the verifiers. The options are a manager's.

    It can be used from any thread or event loop. Close it, or use it in a `with` block, to end its worker processes.
    """

    _loop: ScoringLoop | None = None
    _recorder: "Recorder | None" = None
    sink: "Recorder | Relay | None" = None
    """Takes the records in place of the scorer's own recorder, in a run whose trainer writes the ledger."""
    _closers: list[Callable[[], Any]]

    def __init__(self, compute_score: RewardFunction | None = None, **options: Any) -> None:
        parsed = Options.parse(options)
        parsed.process_reward.refuse("Scorer")
        self._set_up(Setup(parsed, compute_score))

    @classmethod
    def from_config(cls, *config: Any, compute_score: RewardFunction | None = None, **options: Any) -> "Scorer":
        """Load a scorer from a YAML file with verl's keys, from overrides such as `reward_manager=dapo`, or from both.

        A mapping with the key `reward` works too. `options` go on top.
        """
        from reward_managers.config.overrides import read_config

        return cls.of(Setup.from_config(read_config(config[0] if len(config) == 1 else config), compute_score, options))

    @classmethod
    def of(cls, setup: Setup) -> "Scorer":
        """Build the scorer that `setup` describes."""
        scorer = cls.__new__(cls)
        scorer._set_up(setup)
        return scorer

    def score(self, samples: Iterable[Sample]) -> list[Verdict]:
        """Return each sample's verdict, in order. Samples with the same `group_id` are a group.

        A sample that fails gets a status that says so. `ScoringError` is raised once too many have.
        """
        samples, verdicts = self._checked(samples), dict[int, Verdict]()
        try:
            self._rollouts.score_into(verdicts, samples, self._running_loop)
            ordered = self.score_groups(samples, [verdicts[row] for row in range(len(samples))])
        except RewardManagersError as error:
            self.record(samples, [verdicts.get(row) or _unscored(error) for row in range(len(samples))])
            raise
        self.record(samples, ordered)
        return ordered

    async def ascore(self, samples: Iterable[Sample]) -> list[Verdict]:
        """Like `score`, without blocking the event loop. An async function runs on the caller's loop."""
        samples = self._checked(samples)
        try:
            work = [self._rollouts.ascore(sample, self._running_loop, row) for row, sample in enumerate(samples)]
            verdicts = await _all(work)
            if self.groups.rewards:
                verdicts = await asyncio.wrap_future(self._start_groups(samples, verdicts))
            self.guard.raise_if_broken()
            self.verdicts.settle(samples, verdicts)
        except RewardManagersError as error:
            self.record(samples, [_unscored(error)] * len(samples))
            raise
        self.record(samples, verdicts)
        return verdicts

    def with_options(self, **options: Any) -> "Scorer":
        """Return a new scorer of the same reward, with some options changed."""
        return self.of(self.setup.with_options(options))

    def close(self) -> None:
        """End the workers and flush the ledger. A later call starts them again."""
        with self._lock:
            closers, self._closers, self._loop, self._recorder = self._closers, [], None, None
        for close in reversed(closers):
            close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self.setup,)

    # The stages one by one, for trainers that do not have a whole group in one place.

    def token_reader(self, tokenizer: Any, end_ids: Sequence[int] = (), template: str | None = None) -> "TokenReader":
        """Learn a tokenizer's format. Raise `ConfigError` if the reward depends on a part that cannot be read."""
        from reward_managers.rollouts.tokens import TokenReader

        reader = TokenReader.of(tokenizer, self.options, end_ids, template)
        if unreadable := reader.learned.unreadable:
            named = self.options.verifiers if isinstance(self.options.verifiers, Mapping) else ()
            # The last stands for the sources that need no configuration.
            self._rollouts.expect_format(unreadable, [*map(str, named), "openai/gsm8k"])
        return reader

    def score_rollouts(self, samples: Sequence[Sample]) -> list[Verdict]:
        """Score each sample on its own, and record nothing."""
        verdicts: dict[int, Verdict] = {}
        self._rollouts.score_into(verdicts, [self._marked(sample) for sample in samples], self._running_loop)
        return [verdicts[row] for row in range(len(samples))]

    async def ascore_rollout(self, sample: Sample, deadline: float | None = None) -> Verdict:
        """Score one sample on its own, and record it."""
        sample = self._marked(sample)
        try:
            verdict = await self._rollouts.ascore(sample, self._running_loop, deadline=deadline)
        except RewardManagersError as error:
            self.record((sample,), (_unscored(error),))
            raise
        if not verdict.has_reward:
            self.verdicts.settle((sample,), (verdict,))
        self.record((sample,), (verdict,))
        self.guard.raise_if_broken()
        return verdict

    def score_groups(self, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> list[Verdict]:
        """Give whole groups, whose rollouts have their own verdicts, their final rewards. Record nothing."""
        if self.groups.rewards:
            verdicts = self._running_loop().wait_for(self._start_groups(list(map(self._marked, samples)), verdicts))
            self.guard.raise_if_broken()
        self.verdicts.settle(samples, verdicts)
        return list(verdicts)

    def record(self, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> None:
        """Hand verdicts to the ledger, if there is one."""
        if recorder := self.sink or self.recorder:
            recorder.record(samples, verdicts)

    @property
    def guard(self) -> FailureGuard:
        """What counts the failures, and ends scoring. Assign a new one to go on after that."""
        return self.verdicts.guard

    @guard.setter
    def guard(self, guard: FailureGuard) -> None:
        self.verdicts.guard = guard

    @property
    def fatal_error(self) -> RewardManagersError | None:
        """The error that every call raises from now on, if scoring has broken down."""
        return self.guard.fatal_error

    @property
    def recorder(self) -> "Recorder | None":
        """The ledger's client, opened on first use."""
        if self._recorder is None and self.options.ledger:
            from reward_managers.ledger.client import Recorder

            with self._lock:
                if self._recorder is None:
                    run, text_chars = self.options.run or DEFAULT_RUN, self.options.ledger_text_chars
                    self._recorder = Recorder(self.options.ledger, run, text_chars=text_chars, nodes=self.setup.nodes)
                    self._closers.append(weakref.finalize(self, self._recorder.close))
        return self._recorder

    def _set_up(self, setup: Setup) -> None:
        options, function, function_kwargs, penalizes_overlong, peers, nodes, opens_ledger, _ = self.setup = setup
        self.options = options
        self.penalty = OverlongPenalty.from_options(options) if penalizes_overlong else None
        if options.overlong_buffer_cfg.enable and not penalizes_overlong:
            logger.warning("overlong_buffer_cfg is enabled, but only reward_manager=dapo applies it, as in verl.")
        builder = Builder(options.isolation, options.signature)
        self.verifier = choose_verifier(options, function, function_kwargs, builder)
        self.verdicts = VerdictMaker(options, self.penalty, peers)
        self.groups = GroupStage(options, self.verdicts, builder)
        self.extra_info = ExtraInfo(self.verifier, options)
        one_function = isinstance(self.verifier, FunctionVerifier) and not self.groups.rewards
        if options.isolation == "ray":
            from reward_managers.execution.ray import distribute

            self.verifier = distribute(self.verifier, options)
        self.needs_prompt = self.verifier.needs_prompt or self.groups.needs_prompt
        timeout, neighbours = options.compute_score_timeout, -(-peers // nodes)
        self.judge_usage = Counter[str]()
        self._new_runtime = partial(
            LocalRuntime,
            timeout,
            options.concurrency,
            peers,
            neighbours,
            one_function,
            self.judge_usage,
            setup.favours_quick_calls,
        )
        self._rollouts = RolloutStage(self.verifier, self.verdicts, self.groups)
        self._lock = threading.Lock()
        self._closers = []
        if opens_ledger:
            self.recorder  # noqa: B018

    def _checked(self, samples: Iterable[Sample]) -> list[Sample]:
        if isinstance(samples, Sample):
            raise InputError("Pass a list of samples, also for one: scorer.score([sample]).")
        listed = list(samples)
        for row, sample in enumerate(listed):
            if not isinstance(sample, Sample):
                raise InputError(f"Row {row} is a {type(sample).__name__}, not a Sample(data_source, response, ...).")
            is_usual = type(sample.response) is type(sample.data_source) is str
            if not is_usual:
                if problem := sample.form_problem():
                    raise InputError(f"Row {row}: {problem}")
                listed[row] = sample.readable()
        self.groups.check(listed)
        has_markers = self.options.reasoning_markers or self.options.tool_output_markers
        return list(map(self._marked, listed)) if has_markers else listed

    def _marked(self, sample: Sample) -> Sample:
        return sample.with_markers(self.options.reasoning_markers, self.options.tool_output_markers)

    def _start_groups(self, samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> Future[list[Verdict]]:
        self.groups.check(samples)
        routes = [self._rollouts.route(sample.data_source, row) for row, sample in enumerate(samples)]
        return self._running_loop().submit(partial(self.groups.run, samples, verdicts, routes))

    def _running_loop(self) -> ScoringLoop:
        with self._lock:
            if self._loop is None or self._loop.pid != os.getpid():
                self._loop = ScoringLoop([self.verifier, *self.groups.rewards], self._new_runtime())
                self._closers.append(weakref.finalize(self, self._loop.close))
            return self._loop


async def _all(work: Sequence[Awaitable[Verdict]]) -> list[Verdict]:
    """Await everything at once, and drop the rest if one raises."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _unscored(error: RewardManagersError) -> Verdict:
    return Verdict(Status.ERROR, 0.0, 0.0, cause=str(SampleFailure(Status.ERROR, type(error).__name__, str(error))))
