"""Turns rows of a batch into samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from reward_managers.config.gdpo import experiment_for_function
from reward_managers.config.verl_keys import lookup
from reward_managers.errors import InputError
from reward_managers.integrations.verl.managers.cutoffs import Cutoffs
from reward_managers.integrations.verl.managers.handoff import has_turns
from reward_managers.integrations.verl.managers.tensors import BatchTokens, Response
from reward_managers.rewards.functions import source_name
from reward_managers.rollouts.messages import prompt_text
from reward_managers.rollouts.turns import Evidence
from reward_managers.scoring.scorer import Scorer
from reward_managers.types import Sample

_MAPPINGS = (dict, Mapping)  # the first is much quicker to check


@dataclass(frozen=True, slots=True)
class VerlCompat:
    """What the stock manager of the same name shows to a reward function. They differ, and rewards may depend on it."""

    tool_fields: bool = False
    num_turns: bool = False
    rollout_scores: bool = False
    strips_eos_text: bool = False


class Batch(NamedTuple):
    """What the rows of one call share. `step` counts where they have no `global_steps`."""

    columns: Mapping[str, Any]
    tokens: BatchTokens
    length_limit: int | None
    step: int | None


class SampleReader:
    """Reads samples as `scorer` needs them, with one tokenizer. `config` is verl's, or None."""

    def __init__(self, tokenizer: Any, scorer: Scorer, config: Any) -> None:
        self._scorer, options = scorer, scorer.options
        template = lookup(config, "actor_rollout_ref.model.custom_chat_template")
        self.tokens = scorer.token_reader(tokenizer, template=template)
        self.tokens.decoder.prepare()
        self._cutoffs = Cutoffs(config, tokenizer, self.tokens)
        self._experiment = experiment_for_function(config)
        eos_text = getattr(tokenizer, "eos_token", None)
        self._eos_text = eos_text if options.skip_special_tokens and isinstance(eos_text, str) else ""

    def read_batch(
        self, batch: Batch, responses: Sequence[Response], compat: VerlCompat, is_recorded: bool
    ) -> list[Sample]:
        """Return a sample for each row. The rows are decoded together, which is faster."""
        texts = self.tokens.texts([response.ids for response in responses])
        samples = [self._sample(batch, row, responses[row], text, compat) for row, text in enumerate(texts)]
        if is_recorded or self._scorer.needs_prompt:
            self._add_prompts(batch, range(len(samples)), samples)
        return samples

    def read_row(self, batch: Batch, row: int, response: Response, compat: VerlCompat, is_recorded: bool) -> Sample:
        """Return the sample of one row."""
        sample = self._sample(batch, row, response, self.tokens.texts((response.ids,))[0], compat)
        if is_recorded or self._scorer.needs_prompt:
            self._add_prompts(batch, (row,), (sample,))
        return sample

    def _sample(self, batch: Batch, row: int, response: Response, text: str | Exception, compat: VerlCompat) -> Sample:
        scorer, (columns, tokens, limit, step) = self._scorer, batch
        if type(source := _column(columns, scorer.options.reward_fn_key)[row]) is not str:
            source = source_name(source)
        rewards = columns.get("reward_model") if scorer.groups.rewards else _column(columns, "reward_model")
        evidence: Evidence = "agent" if has_turns(columns, row) else "mask" if tokens.has_mask else "tokens"
        reading = self.tokens.read_row(response.ids, text, response.mask, tokens.prompt_end(row), evidence, limit)
        sample = Sample.from_reading(reading, source, None, self._extra_info(columns, row, compat))
        sample.markers = scorer.options.reasoning_markers
        sample.step = int(columns["global_steps"][row]) if "global_steps" in columns else step
        if "uid" in columns:
            sample.group_id = str(columns["uid"][row])
        if compat.strips_eos_text:
            sample.response = reading.text.removesuffix(self._eos_text)
        try:
            sample.ground_truth = rewards[row]["ground_truth"]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):
            if not scorer.groups.votes_on(source):
                sample.read_error, sample.read_error_is_outside = "its reward_model has no 'ground_truth'", True
        if sample.n_tokens and not sample.truncated:
            sample.truncated = self._cutoffs.stopped_early(sample, columns, tokens, row, response)
        return sample

    def _extra_info(self, columns: Mapping[str, Any], row: int, compat: VerlCompat) -> Any:
        info = columns["extra_info"][row] if "extra_info" in columns else None
        if not (info is None or isinstance(info, _MAPPINGS)):
            return info
        info = dict(info or ())
        if compat.tool_fields and "tool_extra_fields" in columns and columns["tool_extra_fields"][row] is not None:
            info.update(columns["tool_extra_fields"][row])
        if compat.num_turns:
            info["num_turns"] = columns["__num_turns__"][row] if "__num_turns__" in columns else None
        if compat.rollout_scores:
            info["rollout_reward_scores"] = columns["reward_scores"][row] if "reward_scores" in columns else {}
        if self._experiment is not None:
            info["experiment_name"] = self._experiment
        return info

    def _add_prompts(self, batch: Batch, rows: Sequence[int], samples: Sequence[Sample]) -> None:
        for sample, prompt in zip(samples, self._prompts(batch.columns, batch.tokens, rows), strict=True):
            if not isinstance(prompt, Exception):
                sample.prompt = prompt
            elif self._scorer.needs_prompt:
                sample.read_error, sample.read_error_is_outside = f"decoding raised {prompt!r}", True

    def _prompts(self, columns: Mapping[str, Any], tokens: BatchTokens, rows: Sequence[int]) -> Sequence[Any]:
        """Return each row's prompt. One that several rows share is read once."""
        if "raw_prompt" in columns:
            given = [columns["raw_prompt"][row] for row in rows]
            read = {key: _raw_prompt(messages) for key, messages in {id(one): one for one in given}.items()}
            return [read[id(one)] for one in given]
        prompts = [tokens.prompt(row) for row in rows]
        keys = [ids.tobytes() for ids in prompts]
        distinct = dict(zip(keys, prompts, strict=True))
        texts = dict(zip(distinct, self.tokens.texts(list(distinct.values())), strict=True))
        return [texts[key] for key in keys]


def _column(columns: Mapping[str, Any], name: str) -> Any:
    if name not in columns:
        raise InputError(f"The batch has no column {name!r}. It has: {', '.join(sorted(columns)) or 'none'}.")
    return columns[name]


def _raw_prompt(messages: Any) -> Any:
    try:
        prompt_text(messages)
    except (AttributeError, TypeError):
        return InputError(f"raw_prompt is a {type(messages).__name__} that holds neither text nor chat messages")
    return messages if isinstance(messages, str) else list(messages)
