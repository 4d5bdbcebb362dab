"""A reward for ms-swift's `--external_plugins`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from reward_managers.errors import ConfigError, require
from reward_managers.integrations.reward import Reward, as_scorer, labelled, plain_rewards
from reward_managers.types import Sample

_TRUTH_COLUMNS = ("ground_truth", "solution", "answer", "label")
_OWN_COLUMNS = ("messages", "prompt_id", "request_id", "finish_reason", "is_truncated", "response_token_ids")


class SwiftReward:
    """Scores ms-swift's completions.

    A row's source is its column `data_source`, or else that argument. `tokenizer` gives the model's format, and
    decodes earlier turns.
    """

    def __init__(
        self,
        reward: Reward = (),
        *,
        args: Any = None,
        compute_score: Callable[..., Any] | None = None,
        tokenizer: Any = None,
        data_source: str | None = None,
        ground_truth_key: str | None = None,
        **options: Any,
    ) -> None:
        self._scorer = as_scorer(reward, compute_score, getattr(args, "world_size", 1), 1, **options)
        if self._scorer.options.exclude_truncated:
            raise ConfigError(
                "ms-swift cannot leave a row out for us. For exclude_truncated, use its --overlong_filter."
            )
        if isinstance(tokenizer, str):
            tokenizer = require("transformers", "tokenizer").AutoTokenizer.from_pretrained(tokenizer)
        self._tokenizer, self._reader = tokenizer, tokenizer and self._scorer.token_reader(tokenizer)
        self._source, self._truth_columns = data_source, (ground_truth_key,) if ground_truth_key else _TRUTH_COLUMNS
        self._group_size = getattr(args, "num_generations", 1) if getattr(args, "world_size", 1) > 1 else 1

    def __call__(self, completions: Sequence[Any], trainer_state: Any = None, **columns: Any) -> list[float]:
        """Return a number for each completion, since ms-swift counts None as 0."""
        lists = {name: values for name, values in columns.items() if isinstance(values, list | tuple)}
        rows = [{name: values[at] for name, values in lists.items()} for at in range(len(completions))]
        step = None if trainer_state is None else trainer_state.global_step + 1
        samples = [self._sample(completion, row, step) for completion, row in zip(completions, rows, strict=True)]
        sizes = Counter(one.group_id for one in samples if self._scorer.groups.applies_to(one.data_source))
        if any(size % self._group_size for size in sizes.values()):
            raise ConfigError(
                "group_reward needs whole groups, but this process has part of one. Make each process's share of "
                "generation_batch_size a multiple of num_generations."
            )
        if recorder := self._scorer.recorder:
            recorder.exclude_nothing()
        return plain_rewards(samples, self._scorer.score(samples))

    def close(self) -> None:
        """End the workers and flush the ledger. This also happens at exit."""
        self._scorer.close()

    def _sample(self, completion: Any, row: Mapping[str, Any], step: int | None) -> Sample:
        messages = [{**one, "content": self._decoded(one.get("content"))} for one in row.get("messages") or []]
        completion, turns = self._decoded(completion), row.get("response_token_ids") or []
        turns = [turns] if turns and isinstance(turns[0], int) else turns
        # The prompt may hold an assistant's turns too. Only those with tokens were generated.
        generated = [at for at, message in enumerate(messages) if message.get("role") == "assistant"][
            -len(turns) or -1 :
        ]
        start = generated[0] if generated else len(messages)
        info = {name: value for name, value in row.items() if name not in _OWN_COLUMNS}
        truth = next((row[name] for name in self._truth_columns if row.get(name) is not None), None)
        # The completion is the last message, which may be a tool's.
        response = messages[start:] if len(messages) > start + 1 else completion
        sample = labelled(response, truth, row.get("data_source") or self._source, row.get("extra_info") or info)
        if self._reader and isinstance(response, str):
            # Not from the tokens: only the text has the marker with which a template opens the reasoning.
            reading = self._reader.read_text(response)
            sample = Sample.from_reading(reading, sample.data_source, sample.ground_truth, sample.extra_info)
        # A blank completion has lost its end token. As an empty rollout it would get its group's mean.
        sample.n_tokens = sum(map(len, turns)) or sample.n_tokens or (1 if sample.is_empty else None)
        sample.prompt, sample.group_id, sample.step = messages[:start] or None, row.get("prompt_id"), step
        sample.truncated = bool(row.get("is_truncated"))
        return sample

    def _decoded(self, content: Any) -> Any:
        """Return a message's content, with text in place of the token ids that ms-swift keeps of earlier turns."""
        ids = content.get("token_ids", content.get("input_ids")) if isinstance(content, dict) else content
        if not (isinstance(ids, list) and ids and isinstance(ids[0], int)):
            return content
        if not self._tokenizer:
            raise ConfigError("ms-swift gives this rollout's turns as token ids. Pass tokenizer= to SwiftReward.")
        return self._tokenizer.decode(ids, skip_special_tokens=False)
