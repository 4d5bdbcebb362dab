"""A configured reward as one entry of `reward_funcs`."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reward_managers.errors import ConfigError
from reward_managers.execution import pickling
from reward_managers.integrations.reward import Reward, as_scorer, plain_rewards, totals
from reward_managers.integrations.trl import ranks, trainers
from reward_managers.integrations.trl.rows import CompletionReader
from reward_managers.rollouts.messages import prompt_id
from reward_managers.types import Sample, Verdict

logger = logging.getLogger(__name__)


class ConfiguredReward:
    """A TRL reward function that scores as the managers do.

    `name` is its name in TRL's logs. `data_source` gives every row one source, and `ground_truth_key` names the ground
    truth's column, or a field of one as `a.b`. A patched trainer that passes no `log_metric` needs `tokenizer`, and its
    length limit as `max_resp_len`.
    """

    def __init__(
        self,
        reward: Reward = (),
        *,
        compute_score: Callable[..., Any] | None = None,
        tokenizer: Any = None,
        name: str = "reward",
        data_source: str | None = None,
        ground_truth_key: str | None = None,
        **options: Any,
    ) -> None:
        self.__name__ = name
        self._scorer = as_scorer(reward, compute_score, *ranks.launched(), **options)
        if data_source is not None:
            self._scorer.verifier.for_source(data_source)
        self._reader = CompletionReader(tokenizer, data_source, ground_truth_key)
        self._numbering = ranks.Numbering(self._scorer.recorder) if self._scorer.recorder else None
        self._warned_of_limit = self._warned_of_exclusion = False

    def __call__(
        self, prompts: Sequence[Any], completions: Sequence[Any], completion_ids: Any, **kwargs: Any
    ) -> list[float | None]:
        """Return each completion's reward, or None for one that is excluded from training."""
        trainer, state = trainers.trainer_of(kwargs), kwargs.get("trainer_state")
        self._check_trainer(trainer, state)
        scorer = self._scorer
        samples, prompt_lengths = self._reader.read(scorer, trainer, prompts, completions, completion_ids, kwargs)
        prompt_ids = [prompt_id(one.data_source, one.prompt or "", one.ground_truth) for one in samples]
        step, split = trainers.step_of(trainer, state)
        for sample, group in zip(samples, ranks.group_numbers(trainer, prompt_ids), strict=True):
            sample.step, sample.group_id = None if trainer is None and state is None else step, group
        self._announce(samples, prompt_ids, prompt_lengths, trainer, state)
        if len(samples) % (trainers.group_size(trainer) or 1):
            verdicts = ranks.score_shared_groups(scorer, trainer, samples)
            scorer.record(samples, verdicts)
        else:
            verdicts = scorer.score(samples)
        self._log(verdicts, kwargs, trainer)
        # As in verl, evaluation counts every row.
        if split == "train" and any(verdict.excluded for verdict in verdicts) and self._can_exclude(trainer):
            return [None if verdict.excluded else verdict.reward for verdict in verdicts]
        return list(plain_rewards(samples, verdicts))

    def close(self) -> None:
        """End the workers and flush the ledger. This also happens at exit."""
        self._scorer.close()

    def __enter__(self) -> "ConfiguredReward":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # `AsyncGRPOTrainer` uses plain pickle, which cannot send a lambda or a function that was loaded from a file.
    def __getstate__(self) -> bytes:
        return pickling.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickling.loads(state))

    def _check_trainer(self, trainer: Any, state: Any) -> None:
        """Refuse the options that this trainer cannot follow."""
        if self._scorer.groups.rewards and trainer is None and state is not None and ranks.launched()[0] > 1:
            raise ConfigError(
                "group_reward cannot find a group's rows in the other processes, since this trainer passes no "
                "log_metric to its reward functions. Use TRL's own GRPOTrainer, or one process."
            )
        options = self._scorer.options
        if trainers.length_limit(trainer) is None and options.max_resp_len is None and not self._warned_of_limit:
            if options.exclude_truncated:
                raise ConfigError(
                    "exclude_truncated needs the length limit, which this trainer hides: set max_resp_len."
                )
            self._warned_of_limit = True
            logger.warning("This trainer hides its length limit, so no completion counts as cut off: set max_resp_len.")
        if options.exclude_truncated and (obstacle := trainers.obstacle_to_exclusion(trainer)):
            raise ConfigError(
                f"exclude_truncated cannot work here: {obstacle}. TRL's own mask_truncated_completions keeps such "
                "rows out of the loss, though not out of the baseline."
            )

    def _can_exclude(self, trainer: Any) -> bool:
        obstacle = trainers.obstacle_to_exclusion(trainer)
        if obstacle and not self._warned_of_exclusion:
            self._warned_of_exclusion = True
            logger.warning("No row is left out: %s. An outside failure gets its group's mean reward.", obstacle)
        return not obstacle

    def _announce(
        self, samples: Sequence[Sample], prompt_ids: list[str], prompt_lengths: list[int], trainer: Any, state: Any
    ) -> None:
        recorder = self._scorer.recorder
        if self._numbering is None or recorder is None:
            return
        numbered = self._numbering.next_batch(recorder, trainer, [sample.group_id for sample in samples], state)
        for sample, origin, name, length in zip(samples, numbered, prompt_ids, prompt_lengths, strict=True):
            sample.origin = origin._replace(prompt_id=name, prompt_tokens=length)
        if trainers.obstacle_to_exclusion(trainer):
            recorder.exclude_nothing()
        recorder.announce(samples)

    def _log(self, verdicts: Sequence[Verdict], kwargs: Mapping[str, Any], trainer: Any) -> None:
        # TRL 1.2 hangs on a key that only some processes log, so each logs the means of the whole batch.
        sums: Counter[str] = Counter()
        n_rows = 0
        for n_there, sums_there in ranks.gather(trainer, (len(verdicts), totals(self._scorer, verdicts))):
            n_rows += n_there
            sums.update(sums_there)
        if n_rows and (log_metric := kwargs.get("log_metric")):
            for key, total in sums.items():
                log_metric(f"rewards/{self.__name__}/{key}/mean", total / n_rows)
        if log_extra := kwargs.get("log_extra"):
            log_extra(f"{self.__name__}/status", [verdict.status.value for verdict in verdicts])
            log_extra(f"{self.__name__}/answer", [verdict.answer or "" for verdict in verdicts])
