"""Trains on the rewards that a `rollout_func` returns."""

import asyncio
import inspect
import logging
import os
import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from reward_managers.config import Options
from reward_managers.errors import ConfigError, InputError
from reward_managers.integrations.trl.injected import (
    REWARD_KEYS,
    Value,
    find_rows,
    injected_values,
    prompt_keys,
    read_values,
)
from reward_managers.integrations.trl.ranks import Numbering, gather, group_numbers, launched
from reward_managers.integrations.trl.rows import TRUTH_COLUMNS, find_column, id_lists, token_reader
from reward_managers.integrations.trl.trainers import length_limit, trainer_of
from reward_managers.ledger.client import Recorder
from reward_managers.rollouts.tokens import TokenReader
from reward_managers.scoring.scorer import DEFAULT_RUN
from reward_managers.types import Origin, Sample, Status, Verdict

logger = logging.getLogger(__name__)

_NEVER_CALLED = (
    "rollout_func was never called, so there are no rewards to inject. Pass rollout_func=rewards.rollout_func to the "
    "trainer, and check that your runtime calls it"
)
_USED_UP = "rollout_func was not called for this batch, and its last rewards are already used"


@dataclass(frozen=True, slots=True)
class _HeldBatch:
    """One call's result, held until the trainer asks for its rewards."""

    prompts: list[str]
    prompt_lengths: list[int]
    ids: list[list[int]]
    values: list[Value]
    origins: list[Origin]


class RolloutRewards:
    """Carries rewards from `rollout_func` to the trainer by itself, so a runtime that strips extra keys loses none.

    `fallback` is a number or a TRL reward function. It rewards the rows that would otherwise be an error.
    They have the status `invalid` in the ledger.
    """

    def __init__(
        self,
        rollout_func: Callable[..., Mapping[str, Any]],
        fallback: float | Callable[..., Any] | None = None,
        *,
        ledger: str | os.PathLike[str] | None = None,
        run: str = DEFAULT_RUN,
    ) -> None:
        if not callable(rollout_func):
            raise ConfigError(f"rollout_func must be callable, not {rollout_func!r}.")
        if fallback is not None and not callable(fallback) and isinstance(read_values([fallback], 1, "")[0], str):
            raise ConfigError(f"fallback must be a finite number or a reward function, not {fallback!r}.")
        self._roll_out = rollout_func
        self._fallback = fallback
        self._recorder = None if ledger is None else Recorder(os.fspath(ledger), run, text_chars=0, nodes=launched()[1])
        self._numbering = Numbering(self._recorder) if self._recorder else None
        if self._numbering:
            self._numbering.refuse_to_share([fallback])
        self._trainer: Any = None
        self._reader: TokenReader | None = None
        self._held: _HeldBatch | None = None
        self._why_none_held = _NEVER_CALLED
        self._warned = False

    def rollout_func(self, prompts: Sequence[Any], trainer: Any = None) -> dict[str, Any]:
        """Run the user's rollout, and hold its rewards for `reward_func`. Pass this to the trainer."""
        self._trainer, self._held, self._why_none_held = trainer, None, _USED_UP
        keys = prompt_keys(prompts)  # first, since a multi-turn rollout appends to its prompts
        origins = self._announce(trainer, keys)
        output = self._roll_out(prompts, trainer)
        if not isinstance(output, Mapping) or "completion_ids" not in output:
            found = sorted(output) if isinstance(output, Mapping) else f"a {type(output).__name__}"
            raise InputError(f"rollout_func must return a dict with 'completion_ids', and returned {found}.")
        ids = id_lists(output["completion_ids"])
        values = injected_values(output, len(ids))
        problem = _first_problem(values)
        if problem and self._fallback is None:
            raise _no_reward(problem)
        lengths = [len(prompt) for prompt in output.get("prompt_ids", ids)]
        if len(ids) != len(keys) or len(lengths) != len(keys):
            raise InputError(
                f"rollout_func returned {len(ids)} completions and {len(lengths)} prompt_ids for {len(keys)} prompts. "
                "TRL has already repeated each prompt: return one completion for each."
            )
        self._held = _HeldBatch(keys, lengths, ids, values, origins)
        # Other reward functions may read the key. TRL would give each row a whole tensor, and trips on a short list.
        passed_on = {key: list(values) for key in REWARD_KEYS if key in output and not problem}
        return {key: value for key, value in output.items() if key not in REWARD_KEYS} | passed_on

    def reward_func(self, prompts: Sequence[Any], completions: Sequence[Any], **kwargs: Any) -> list[float]:
        """Return the held reward of each completion, or the fallback's. Pass this to the trainer."""
        trainer = trainer_of(kwargs) or self._trainer
        held, self._held = self._held, None
        rows = None if held is None else _match(held, prompts, completions, kwargs.get("completion_ids"), trainer)
        if held is None:
            values: list[Value] = [self._why_none_held] * len(completions)
        elif rows is None:
            values = [_mismatch(held, len(completions))] * len(completions)
        else:
            values = [held.values[row] for row in rows]
        if self._fallback is None and (problem := _first_problem(values)):
            raise _no_reward(problem)

        everywhere = [value for there in gather(trainer, values) for value in there]
        rewards = values
        # If any process needs the fallback, all call it: it may gather or log, and would hang alone.
        if problem := _first_problem(everywhere):
            fallbacks = self._fall_back(problem, prompts, completions, kwargs)
            rewards = [
                other if isinstance(value, str) else value for value, other in zip(values, fallbacks, strict=True)
            ]
            if remaining := _first_problem(rewards):
                raise InputError(f"{problem}; and {remaining}.")
        _log(everywhere, kwargs.get("log_metric") or getattr(trainer, "_log_metric", None))
        trained = [float(reward) for reward in rewards]
        if self._recorder:
            _record(self._recorder, self._samples(held, rows, prompts, trainer), prompts, values, trained, kwargs)
        return trained

    def close(self) -> None:
        """Deliver the ledger's last records now, and not at exit."""
        if self._recorder:
            self._recorder.close()

    def _announce(self, trainer: Any, prompts: list[str]) -> list[Origin]:
        if self._recorder is None or self._numbering is None:
            return []
        origins = self._numbering.next_batch(self._recorder, trainer, group_numbers(trainer, prompts))
        self._recorder.announce([Sample("", "", None, origin=origin) for origin in origins])
        return origins

    def _fall_back(
        self, problem: str, prompts: Sequence[Any], completions: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Value]:
        if not self._warned:
            self._warned = True
            logger.warning("Using the fallback reward: %s. rewards/injected/fallback_rate counts such rows.", problem)
        if not callable(self._fallback):
            return read_values([self._fallback] * len(completions), len(completions), "the fallback")
        result = self._fallback(prompts=prompts, completions=completions, **kwargs)
        if inspect.iscoroutine(result):
            with ThreadPoolExecutor(1) as thread:  # a notebook's thread already runs a loop
                result = thread.submit(asyncio.run, result).result()
        return read_values(result, len(completions), "the fallback's result")

    def _samples(
        self, held: _HeldBatch | None, rows: list[int] | None, prompts: Sequence[Any], trainer: Any
    ) -> list[Sample]:
        """Return the rollouts to record, each with its origin and its length."""
        if held is None:
            return [Sample("", "", None, origin=origin) for origin in self._announce(trainer, prompt_keys(prompts))]
        if (limit := length_limit(trainer)) and self._reader is None:
            self._reader = token_reader(trainer.processing_class, trainer, Options())
        samples = []
        for row in rows or ():  # without rows, what was announced stays missing: it was not trained on
            ids, origin = held.ids[row], held.origins[row]._replace(prompt_tokens=held.prompt_lengths[row])
            is_cut_off = self._reader is not None and self._reader.is_cut_off(ids, limit)
            samples.append(Sample("", "", None, n_tokens=len(ids), truncated=is_cut_off, origin=origin))
        return samples


def _record(
    recorder: Recorder,
    samples: list[Sample],
    prompts: Sequence[Any],
    values: list[Value],
    rewards: list[float],
    kwargs: Mapping[str, Any],
) -> None:
    if not samples:
        return
    sources = kwargs.get("data_source") or ["unknown"] * len(samples)
    truths = find_column(kwargs, TRUTH_COLUMNS, len(samples)) or [None] * len(samples)
    for sample, *about in zip(samples, sources, prompts, truths, strict=True):
        sample.data_source, sample.prompt, sample.ground_truth = about
    verdicts = [
        Verdict(Status.INVALID, reward, reward, cause=value)
        if isinstance(value, str)
        else Verdict(Status.OK, reward, reward)
        for value, reward in zip(values, rewards, strict=True)
    ]
    recorder.record(samples, verdicts)


def _match(
    held: _HeldBatch, prompts: Sequence[Any], completions: Sequence[Any], ids: Any, trainer: Any
) -> list[int] | None:
    """Find each completion's row in `held` by prompt and tokens. A patched runtime may reorder rows or drop the ids."""
    ours: list[Hashable]
    theirs: list[Hashable]
    tokenizer = getattr(trainer, "processing_class", None)
    if ids is not None:
        ours, theirs = list(map(tuple, held.ids)), list(map(tuple, id_lists(ids)))
    elif tokenizer is not None:
        ours = tokenizer.batch_decode(held.ids, skip_special_tokens=True)
        theirs = [text if isinstance(text, str) else text[0].get("content") for text in completions]
    else:  # nothing is known but their order, so that must not have changed
        asked = prompt_keys(prompts)
        reordered = asked != held.prompts and sorted(asked) == sorted(held.prompts)
        return list(range(len(held.ids))) if len(completions) == len(held.ids) and not reordered else None
    if len(prompts) != len(theirs):
        return None
    rows = find_rows(list(zip(held.prompts, ours, strict=True)), list(zip(prompt_keys(prompts), theirs, strict=True)))
    if rows is None and ours == theirs:  # only the prompts were rewritten, as by a chat template
        return list(range(len(ours)))
    return rows


def _mismatch(held: _HeldBatch, n_asked: int) -> str:
    if n_asked != len(held.ids):
        return f"the trainer asks for {n_asked} rewards, but rollout_func returned {len(held.ids)} completions"
    return "the completions to be rewarded do not match those that rollout_func returned"


def _first_problem(values: Sequence[Value]) -> str | None:
    return next((value for value in values if isinstance(value, str)), None)


def _no_reward(problem: str) -> InputError:
    return InputError(f"{problem}. To train on regardless, give RolloutRewards a fallback reward.")


def _log(values: Sequence[Value], log_metric: Callable[[str, float], None] | None) -> None:
    """Log the values of all processes, so that all log the same keys, as TRL 1.2 requires."""
    injected = [value for value in values if not isinstance(value, str)]
    metrics = {"fallback_rate": 1 - len(injected) / len(values)} if values else {}
    if injected:
        metrics |= {"mean": statistics.fmean(injected), "std": statistics.stdev(injected) if injected[1:] else 0.0}
    logger.info("Injected rewards: %s", metrics)
    if log_metric:
        for name, value in metrics.items():
            log_metric(f"rewards/injected/{name}", value)
