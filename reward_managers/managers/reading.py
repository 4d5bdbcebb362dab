"""Turns rows of a batch into samples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reward_managers.errors import InputError
from reward_managers.managers.decoding import Decoder, Ids
from reward_managers.managers.tokens import BatchTokens, Response
from reward_managers.scoring.prompts import prompt_text
from reward_managers.types import Sample
from reward_managers.verifiers.function import source_name


@dataclass(frozen=True, slots=True)
class StockHabits:
    """What the stock manager of the same name shows to a reward function. They differ, and rewards may depend on it."""

    tool_fields: bool = False
    num_turns: bool = False
    rollout_scores: bool = False
    strips_eos_text: bool = False


class SampleReader:
    def __init__(
        self,
        tokenizer: Any,
        skip_special_tokens: bool,
        source_key: str,
        policy_only: bool,
        with_prompts: bool,
    ) -> None:
        self._decoder = Decoder(tokenizer, skip_special_tokens)
        self._source_key = source_key
        self._policy_only = policy_only
        self._with_prompts = with_prompts
        self._eos_id = getattr(tokenizer, "eos_token_id", None)
        eos_text = getattr(tokenizer, "eos_token", None)
        self._eos_text = eos_text if skip_special_tokens and isinstance(eos_text, str) else ""

    def read(
        self,
        columns: Mapping[str, Any],
        tokens: BatchTokens,
        responses: Mapping[int, Response],
        habits: StockHabits,
        length_limit: int | None,
    ) -> list[Sample]:
        """One sample for each row in `responses`."""
        sources, rewards = _column(columns, self._source_key), _column(columns, "reward_model")
        texts = self.texts([found.policy_ids if self._policy_only else found.ids for found in responses.values()])
        prompts = self._prompts(columns, tokens, responses) if self._with_prompts else None
        infos = _extra_infos(columns, list(responses), habits)
        samples = []
        for position, (row, found) in enumerate(responses.items()):
            text, prompt, defect = texts[position], prompts[position] if prompts else None, None
            if isinstance(text, Exception) or isinstance(prompt, Exception):
                defect = f"decoding raised {(text if isinstance(text, Exception) else prompt)!r}"
                text = prompt = ""
            elif habits.strips_eos_text:
                text = text.removesuffix(self._eos_text)
            try:
                truth = rewards[row]["ground_truth"]
            except (KeyError, IndexError, TypeError):
                truth, defect = None, "its reward_model has no 'ground_truth'"
            length = len(found.ids) if found.reward_at >= 0 else 0
            cut_off = bool(length_limit and length >= length_limit and found.ids[-1] != self._eos_id)
            if type(source := sources[row]) is not str:
                source = source_name(source)
            samples.append(Sample(source, text, truth, infos[position], length, cut_off, prompt, defect))
        return samples

    def _prompts(
        self, columns: Mapping[str, Any], tokens: BatchTokens, rows: Iterable[int]
    ) -> Sequence[str | Exception]:
        if "raw_prompt" in columns:
            return [_raw_prompt(columns["raw_prompt"][row]) for row in rows]
        return self.texts([tokens.prompt(row) for row in rows])

    def texts(self, rows: Sequence[Ids]) -> Sequence[str | Exception]:
        """An id that the tokenizer rejects costs its row only."""
        try:
            return self._decoder.decode_rows(rows)
        except Exception as error:
            return [error] if len(rows) == 1 else [text for ids in rows for text in self.texts([ids])]


def _column(columns: Mapping[str, Any], name: str) -> Any:
    if name not in columns:
        raise InputError(f"The batch has no column {name!r}. It has: {', '.join(sorted(columns)) or 'none'}.")
    return columns[name]


def _raw_prompt(messages: Any) -> str | Exception:
    try:
        return prompt_text(messages)
    except (AttributeError, TypeError):
        return InputError(f"raw_prompt is a {type(messages).__name__} that holds neither text nor chat messages")


def _extra_infos(columns: Mapping[str, Any], rows: list[int], habits: StockHabits) -> list[Any]:
    given, turns, scores = columns.get("extra_info"), columns.get("__num_turns__"), columns.get("reward_scores")
    tools = columns.get("tool_extra_fields") if habits.tool_fields else None
    infos = []
    for row in rows:
        info = None if given is None else given[row]
        if info is None or isinstance(info, dict | Mapping):
            info = dict(info or ())
            if tools is not None and tools[row] is not None:
                info.update(tools[row])
            if habits.num_turns:
                info["num_turns"] = None if turns is None else turns[row]
            if habits.rollout_scores:
                info["rollout_reward_scores"] = {} if scores is None else scores[row]
        infos.append(info)
    return infos
