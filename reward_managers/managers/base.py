"""What the three managers share: both of verl's protocols, on top of one scorer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch

from reward_managers.config import Options
from reward_managers.errors import ConfigError, InputError, SampleFailure
from reward_managers.managers.examining import Examiner, show
from reward_managers.managers.origins import Origins
from reward_managers.managers.reading import SampleReader, StockHabits
from reward_managers.managers.tokens import BatchTokens
from reward_managers.scoring.build import lookup, options_from_verl
from reward_managers.scoring.choice import uses_verifiers
from reward_managers.scoring.scorer import Scorer
from reward_managers.types import Extra, Sample, Verdict
from reward_managers.verifiers.results import read_result

ManagerT = TypeVar("ManagerT", bound="RewardManager")
RewardFunction = Callable[..., Any]


class RewardManager:
    _penalizes_overlong: ClassVar[bool] = False
    _batch_habits: ClassVar[StockHabits] = StockHabits()
    _loop_habits: ClassVar[StockHabits] = StockHabits(tool_fields=True, num_turns=True, rollout_scores=True)

    def __init__(
        self,
        tokenizer: Any,
        num_examine: int | None = None,
        compute_score: RewardFunction | None = None,
        reward_fn_key: str | None = None,
        compute_score_timeout: float | None = None,
        *,
        config: Any = None,
        reward_router_address: str | None = None,
        reward_model_tokenizer: Any = None,
        **options: Any,
    ) -> None:
        """docs/options.md lists the options. One left at None comes from `config`, or has its default."""
        if config is None and hasattr(num_examine, "decode"):  # verl's reward loop, called by position
            config, tokenizer, num_examine = tokenizer, num_examine, None
        if not callable(getattr(tokenizer, "decode", None)):
            raise ConfigError(f"The tokenizer must have a `decode` method, which a {type(tokenizer).__name__} lacks.")
        options.update(num_examine=num_examine, reward_fn_key=reward_fn_key)
        options.update(compute_score_timeout=compute_score_timeout)
        parsed = Options.parse(options) if config is None else options_from_verl(config, options)
        router = {"reward_router_address": reward_router_address, "reward_model_tokenizer": reward_model_tokenizer}
        self._tokenizer, self._compute_score = tokenizer, compute_score
        self.scorer = Scorer(
            parsed,
            compute_score,
            penalize_overlong=self._penalizes_overlong,
            peers=lookup(config, "reward.num_workers") or 1,
            nodes=lookup(config, "trainer.nnodes") or 1,
            function_kwargs=None if reward_router_address is None else router,
        )
        self._reader = SampleReader(
            tokenizer,
            parsed.skip_special_tokens,
            parsed.reward_fn_key,
            policy_only=uses_verifiers(parsed, compute_score),
            with_prompts=self.scorer.needs_prompt,
        )
        self._reads_prompts = self.scorer.needs_prompt or parsed.num_examine > 0
        self._length_limit = lookup(config, "actor_rollout_ref.rollout.response_length") or parsed.max_resp_len
        self._loop_examiner = Examiner(parsed.num_examine)
        self._origins = Origins(recorder) if (recorder := self.scorer.recorder) else None

    # Read-only, since the workers and the decoder would go on with the old one.
    @property
    def tokenizer(self) -> Any:
        return self._tokenizer

    @property
    def compute_score(self) -> RewardFunction | None:
        return self._compute_score

    def __call__(self, data: Any, return_dict: bool = False) -> Any:
        """The token-level rewards of a `DataProto`, and with `return_dict` also its extra info."""
        if data.batch is not None and "rm_scores" in data.batch.keys():  # noqa: SIM118 - a TensorDict
            rewards = data.batch["rm_scores"]
            info = {key: data.non_tensor_batch[key] for key in data.meta_info.get("reward_extra_keys", ())}
        else:
            rewards, info = self._score_batch(data)
        return {"reward_tensor": rewards, "reward_extra_info": info} if return_dict else rewards

    async def run_single(self, data: Any) -> dict[str, Any]:
        """The reward of one rollout in verl's reward loop. Of several sequences, the last is scored."""
        tokens = BatchTokens(data, self._reads_prompts)
        if not tokens.rows:
            raise InputError("run_single needs a rollout, but the batch has no rows.")
        row = tokens.rows - 1
        responses = {row: tokens.response(row)}
        (sample,) = self._reader.read(data.non_tensor_batch, tokens, responses, self._loop_habits, self._length_limit)
        origins = self._origins.of_rollout(data, sample, tokens.prompt_length(row)) if self._origins else None
        verdict = await self.scorer.ascore(sample, origins)
        info = self.scorer.row(verdict)
        if self.scorer.options.num_examine and self._loop_examiner.wants(sample):
            self._show(sample, verdict, tokens, row, info)
        return {"reward_score": verdict.reward, "reward_extra_info": info}

    @classmethod
    def assemble_rm_scores(cls, data: Any, scores: Sequence[float]) -> torch.Tensor:
        """Put each row's score on its last policy token."""
        tokens = BatchTokens(data)
        if len(scores) != tokens.rows:
            raise InputError(f"Got {len(scores)} scores for {tokens.rows} rows.")
        columns = [tokens.response(row).reward_at for row in range(tokens.rows)]
        return tokens.place(columns, [_checked(score, row) for row, score in enumerate(scores)])

    def close(self) -> None:
        """End the workers and flush the ledger. This also happens when the manager is dropped or Python exits."""
        self.scorer.close()

    def __enter__(self: ManagerT) -> ManagerT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _score_batch(self, data: Any) -> tuple[torch.Tensor, dict[str, list[Any]]]:
        tokens = BatchTokens(data, self._reads_prompts)
        if not tokens.rows:
            return tokens.place([], []), self.scorer.columns([])
        responses = {row: tokens.response(row) for row in range(tokens.rows)}
        # verl pads a batch to the length limit.
        limit = self._length_limit or tokens.width
        samples = self._reader.read(data.non_tensor_batch, tokens, responses, self._batch_habits, limit)
        origins = self._origins.of_batch(data, samples, tokens.prompt_lengths()) if self._origins else None
        verdicts = self.scorer.score(samples, origins)
        info = self.scorer.columns(verdicts)
        if self.scorer.options.num_examine:
            examiner = Examiner(self.scorer.options.num_examine)
            for row, sample in enumerate(samples):
                if examiner.wants(sample):
                    self._show(sample, verdicts[row], tokens, row, {key: info[key][row] for key in info})
        columns = [response.reward_at for response in responses.values()]
        return tokens.place(columns, [verdict.reward for verdict in verdicts]), info

    def _show(self, sample: Sample, verdict: Verdict, tokens: BatchTokens, row: int, info: Mapping[str, Extra]) -> None:
        (prompt,) = self._reader.texts([tokens.prompt(row)])
        show(sample, str(prompt), {**info, "cause": verdict.cause} if verdict.cause else info)


def _checked(score: Any, row: int) -> float:
    try:
        return read_result(score).value
    except SampleFailure:
        raise InputError(f"The score of row {row} is {score!r}, not a finite number.") from None
