"""Turns rows of a batch into samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reward_managers.config.gdpo import experiment_for_function
from reward_managers.config.verl_keys import lookup
from reward_managers.errors import InputError
from reward_managers.integrations.verl.managers.cutoffs import Cutoffs
from reward_managers.integrations.verl.managers.tensors import BatchTokens, Response
from reward_managers.rewards.functions import source_name
from reward_managers.rollouts.messages import prompt_text
from reward_managers.rollouts.turns import Evidence
from reward_managers.scoring.scorer import Scorer
from reward_managers.types import Sample


@dataclass(frozen=True, slots=True)
class VerlCompat:
    """What the stock manager of the same name shows to a reward function. They differ, and rewards may depend on it."""

    tool_fields: bool = False
    num_turns: bool = False
    rollout_scores: bool = False
    strips_eos_text: bool = False


class SampleReader:
    """Reads samples as `scorer` needs them, with one tokenizer. `config` is verl's, or None."""

    def __init__(self, tokenizer: Any, scorer: Scorer, config: Any) -> None:
        self._scorer, options = scorer, scorer.options
        template = lookup(config, "actor_rollout_ref.model.custom_chat_template")
        self.tokens = scorer.token_reader(tokenizer, template=template)
        self._cutoffs = Cutoffs(config, tokenizer, self.tokens)
        self._experiment = experiment_for_function(config)
        eos_text = getattr(tokenizer, "eos_token", None)
        self._eos_text = eos_text if options.skip_special_tokens and isinstance(eos_text, str) else ""

    def read(
        self,
        columns: Mapping[str, Any],
        tokens: BatchTokens,
        responses: Mapping[int, Response],
        compat: VerlCompat,
        length_limit: int | None,
        step: int | None = None,
        is_recorded: bool = False,
    ) -> list[Sample]:
        """Return one sample for each row in `responses`."""
        scorer, rows = self._scorer, list(responses)
        sources = _column(columns, scorer.options.reward_fn_key)
        rewards = columns.get("reward_model") if scorer.groups.rewards else _column(columns, "reward_model")
        groups, steps, markers = columns.get("uid"), columns.get("global_steps"), scorer.options.reasoning_markers
        readings = self.tokens.read(
            [found.ids for found in responses.values()],
            masks=[found.mask for found in responses.values()],
            prompts=tokens.prompt_ends(rows),
            limit=length_limit,
            evidence=_evidence(columns.get("__num_turns__"), rows, tokens.has_mask),
        )
        samples = []
        for row, reading, info in zip(rows, readings, _extra_infos(columns, rows, compat), strict=True):
            if type(source := sources[row]) is not str:
                source = source_name(source)
            if self._experiment is not None and isinstance(info, dict):
                info["experiment_name"] = self._experiment
            sample = Sample.from_reading(reading, source, None, info)
            sample.markers, sample.step = markers, step if steps is None else int(steps[row])
            if groups is not None:
                sample.group_id = str(groups[row])
            if compat.strips_eos_text:
                sample.response = reading.text.removesuffix(self._eos_text)
            try:
                sample.ground_truth = rewards[row]["ground_truth"]  # type: ignore[index]
            except (KeyError, IndexError, TypeError):
                if not scorer.groups.votes_on(source):
                    sample.read_error, sample.read_error_is_outside = "its reward_model has no 'ground_truth'", True
            samples.append(sample)
        if scorer.needs_prompt or is_recorded:
            for sample, prompt in zip(samples, self._prompts(columns, tokens, rows), strict=True):
                if not isinstance(prompt, Exception):
                    sample.prompt = prompt
                elif scorer.needs_prompt:
                    sample.read_error, sample.read_error_is_outside = f"decoding raised {prompt!r}", True
        self._cutoffs.mark(samples, columns, tokens, responses)
        return samples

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


def _evidence(turns: Any, rows: Sequence[int], has_mask: bool) -> list[Evidence]:
    """Say what is known of who wrote each row. verl counts a prompt and one response as two turns."""
    alone: Evidence = "mask" if has_mask else "tokens"
    return [alone] * len(rows) if turns is None else ["agent" if (turns[row] or 0) > 2 else alone for row in rows]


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


def _extra_infos(columns: Mapping[str, Any], rows: list[int], compat: VerlCompat) -> list[Any]:
    given, turns, scores = columns.get("extra_info"), columns.get("__num_turns__"), columns.get("reward_scores")
    tools = columns.get("tool_extra_fields") if compat.tool_fields else None
    infos = []
    for row in rows:
        info = None if given is None else given[row]
        if info is None or isinstance(info, dict | Mapping):
            info = dict(info or ())
            if tools is not None and tools[row] is not None:
                info.update(tools[row])
            if compat.num_turns:
                info["num_turns"] = None if turns is None else turns[row]
            if compat.rollout_scores:
                info["rollout_reward_scores"] = {} if scores is None else scores[row]
        infos.append(info)
    return infos
