"""Scores the rollouts of a file: rows to samples, and verdicts back to rows."""

import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, groupby, islice
from typing import Any

from reward_managers.config import plain
from reward_managers.config.verl_keys import lookup
from reward_managers.display import progress_bar
from reward_managers.errors import InputError, ScoringError
from reward_managers.files.data_file import DataFile, PathOrRows, Reader
from reward_managers.files.ledgers import MakeOrigin, replacing_run
from reward_managers.files.names import ALL_NAMES, NAMES
from reward_managers.scoring.failure_guard import MIN_FAILURES
from reward_managers.scoring.scorer import Scorer
from reward_managers.tools.file_rollouts import FileRollout, FileRollouts
from reward_managers.tools.lengths import Lengths
from reward_managers.tools.reward import Reward, batches, config_of, new_scorer
from reward_managers.tools.summary import Summary
from reward_managers.tools.tally import Tally
from reward_managers.tools.temporary import sorted_on_disk, temporary_database
from reward_managers.tools.token_counts import TokenCounter
from reward_managers.types import FAILED, Sample, Status, Verdict

logger = logging.getLogger(__name__)

# A function's extra info must not replace the columns that say which rollout a row is, or whether it is trained on.
_RESERVED_KEYS = {"id", "rollout_id", "step", "n_tokens", "excluded", "turn_rewards"}.union(*NAMES.values())
_TOOL_KEYS = set().union(*ALL_NAMES.values())


class ScoredRows(list[dict[str, Any]]):
    """A list of scored rows, with their `summary`."""

    summary: Summary


def score_file(
    data: DataFile | PathOrRows, reward: Reward = None, *, tokenizer: Any = None, right_at: float = 1.0, **options: Any
) -> ScoredRows:
    """Score the responses in a file, a ledger or rows in memory, and return each row with its verdict.

    `reward` may also be a function. `tokenizer` counts the tokens, and may be a name. The rows are those that
    `reward-managers score` writes, but all are held in memory. The list's `summary` prints as the command's does, and
    has the figures in `sources` and `judge`.
    """
    config = config_of(reward)
    borrowed = nullcontext(reward) if isinstance(reward, Scorer) and not options else None
    with borrowed or new_scorer(config or reward, options) as scorer:
        scoring = FileScoring(data, scorer, config, tokenizer, right_at)
        with scoring.recording():
            rows = ScoredRows(scoring.rows())
    rows.summary = scoring.summary
    for warning in rows.summary.warnings:
        logger.warning(warning)
    return rows


class FileScoring:
    """One pass of a scorer over an input. `config` gives verl's length limit and the chat template's arguments."""

    summary: Summary
    """Set once all rows are read."""

    def __init__(
        self,
        data: DataFile | PathOrRows,
        scorer: Scorer,
        config: Any = None,
        tokenizer: Any = None,
        right_at: float = 1.0,
    ) -> None:
        self._right_at = right_at
        self._scorer = scorer
        template_kwargs = plain(lookup(config, "data.apply_chat_template_kwargs")) or {}
        self._tokens = None if tokenizer is None else TokenCounter(tokenizer, scorer, template_kwargs)
        self._reader = Reader(data, scorer.options.reward_fn_key)
        self._rollouts = FileRollouts(self._reader, scorer, self._tokens)
        self._lengths = Lengths(scorer, self._tokens, config)
        self._origin: MakeOrigin | None = None
        if scorer.options.process_reward.enable:
            logger.warning("process_reward is not applied: only verl's trainer has the model that it needs.")

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record the rows that the block reads in the scorer's ledger, if it has one and the block ends well."""
        recorder, reader = self._scorer.recorder, self._reader
        with replacing_run(recorder, reader.path, reader.file.run) if recorder else nullcontext() as self._origin:
            yield

    def rows(self) -> Generator[dict[str, Any], None, None]:
        """Yield each rollout's row with its verdict, in the input's order, in bounded memory."""
        scorer, used_before = self._scorer, self._scorer.judge_usage.copy()
        with temporary_database() as database:
            self._tally = Tally(database, scorer, self._right_at)
            yield from self._in_order()
            self._check_outcome()
            self.summary = self._tally.summary(scorer.judge_usage - used_before, self._rollouts.warnings())

    def _in_order(self) -> Iterator[dict[str, Any]]:
        rollouts = iter(self._rollouts)
        first = list(islice(rollouts, 1))
        rollouts = chain(first, rollouts)
        # What a failure is worth depends on its group.
        if self._scorer.groups.rewards or any(one.index is None and one.sample.group_id for one in first):
            # A group's rows may lie anywhere, so they are brought together on disk, and put back in order after.
            together = sorted_on_disk((_group_key(rollout), rollout) for rollout in rollouts)
            return sorted_on_disk((rollout.position, row) for rollout, row in self._scored(together, in_order=False))
        return (row for _, row in self._scored(rollouts, in_order=True))

    def _check_outcome(self) -> None:
        tally = self._tally
        if not tally.sources:
            causes = "; ".join(self._rollouts.left_out)
            raise InputError(f"{self._reader.name}: no record can be scored again: {causes}.")
        for source, totals in tally.sources.items():
            # No more rows will come, so this needs fewer groups than the guard waits for.
            failed = sum(totals.statuses[status] for status in FAILED)
            if failed >= MIN_FAILURES and not totals.statuses[Status.OK] and self._scorer.options.max_failure_rate < 1:
                raise ScoringError(
                    f"Scoring failed for all {failed} rows of {source!r}. To go on, set max_failure_rate=1."
                )

    def _scored(self, rollouts: Iterable[FileRollout], in_order: bool) -> Iterator[tuple[FileRollout, dict[str, Any]]]:
        groups = (list(group) for _, group in groupby(rollouts, _group_key))
        with progress_bar("score") as advance:
            for whole_groups in batches(groups, lambda group: sum(rollout.row.size for rollout in group)):
                batch = [rollout for group in whole_groups for rollout in group]
                samples = self._lengths.measured(batch)
                self._give_origins(batch, samples)
                verdicts = self._scorer.score(samples)
                yield from zip(batch, map(self._row, batch, samples, verdicts), strict=True)
                advance(len(batch), batch[-1].row.share if in_order else None)

    def _give_origins(self, batch: Sequence[FileRollout], samples: Sequence[Sample]) -> None:
        if self._origin is None:
            return
        prompts = self._tokens.encode([sample.prompt_text for sample in samples]) if self._tokens else [[]] * len(batch)
        for rollout, sample, prompt in zip(batch, samples, prompts, strict=True):
            sample.origin = self._origin(rollout.row, rollout.number, rollout.index, sample, len(prompt))

    def _row(self, rollout: FileRollout, sample: Sample, verdict: Verdict) -> dict[str, Any]:
        values, acc = rollout.row.values, self._scorer.extra_info.acc(verdict)
        self._tally.add(rollout, sample, verdict, float(acc or 0))

        # What was scored goes under the usual names too, so that `score` and `diff` read the output without options.
        used: dict[str, Any] = {"data_source": sample.data_source}
        if named := self._reader.columns.named:
            read = {"response": rollout.response, "ground_truth": sample.ground_truth, "prompt": sample.prompt}
            used |= {role: value for role, value in read.items() if role in named}
        if rollout.index is not None:
            used |= {"response": rollout.response, "response_index": rollout.index, "group_id": sample.group_id}
        if self._tokens:
            used["n_tokens"] = sample.n_tokens
        results: dict[str, Any] = {
            "score": verdict.score,
            "reward": verdict.reward,
            "acc": acc,
            "status": verdict.status._value_,
            "has_reward": verdict.has_reward,
            "answer": verdict.answer,
            "cause": verdict.cause,
            "reason": verdict.extras.get("reason", verdict.reason),
            "excluded": verdict.excluded,
            "explanation": verdict.explanation,
        }
        if verdict.turn_rewards is not None or "turn_rewards" in values:
            results["turn_rewards"] = verdict.turn_rewards and list(verdict.turn_rewards)
        for key, value in verdict.extras.items():
            is_reserved = key in _RESERVED_KEYS or (key in values and key in _TOOL_KEYS)
            results.setdefault(f"user_{key}" if is_reserved else key, value)
        # A trainer's dump has `has_reward` too, but no source.
        return _merged(values, used, results, scored_before="has_reward" in values and "data_source" in values)


def _group_key(rollout: FileRollout) -> str:
    """Name the rollout's group. One without a group stands alone."""
    sample = rollout.sample
    return ascii((sample.data_source, sample.step, sample.group_id)) if sample.group_id else str(rollout.number)


def _merged(
    values: dict[str, Any], used: dict[str, Any], results: dict[str, Any], scored_before: bool
) -> dict[str, Any]:
    """Add the results to a row. They replace earlier ones; any other column in their way is kept as `input_NAME`."""
    merged = {**values, **used, **results}
    for key, value in used.items():
        if values.get(key) not in (None, value):
            merged[f"input_{key}"] = values[key]
    for key in () if scored_before else sorted(results.keys() & values.keys()):
        merged[f"input_{key}"] = values[key]
    return merged
