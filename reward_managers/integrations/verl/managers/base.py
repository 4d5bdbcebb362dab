"""What the three managers share: both of verl's protocols, on top of one scorer."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch

from reward_managers.config import Options
from reward_managers.config.gdpo import gdpo_keys
from reward_managers.config.verl_keys import lookup, options_from_verl
from reward_managers.config.verl_releases import refuse_edited_files
from reward_managers.display import printable
from reward_managers.errors import ConfigError, InputError, SampleFailure
from reward_managers.execution.collector import collecting_rarely
from reward_managers.integrations.verl import hook
from reward_managers.integrations.verl.managers.description import describe
from reward_managers.integrations.verl.managers.handoff import (
    HANDOFF_KEY,
    MASK_COLUMN,
    Handoff,
    OurManager,
    has_turns,
    read_mask,
)
from reward_managers.integrations.verl.managers.origins import ORIGIN_COLUMN, Origins, read_origin
from reward_managers.integrations.verl.managers.samples import Batch, SampleReader, VerlCompat
from reward_managers.integrations.verl.managers.tensors import BatchTokens
from reward_managers.rewards.functions import is_verl_default
from reward_managers.rewards.results import read_result
from reward_managers.scoring.components import COMPONENTS_KEY, components_text, settled_column
from reward_managers.scoring.scorer import RewardFunction, Scorer, Setup
from reward_managers.scoring.verdicts import group_key
from reward_managers.types import FAILED, Extra, Sample, Status, Verdict

if TYPE_CHECKING:
    from reward_managers.ledger.client import Recorder
    from reward_managers.ledger.client.relay import Relay

logger = logging.getLogger(__name__)

ManagerT = TypeVar("ManagerT", bound="RewardManager")
_OURS = "reward_managers.integrations.verl.managers."


class RewardManager(OurManager):
    """Turns the responses of a verl batch, or of one rollout in verl's reward loop, into rewards."""

    _penalizes_overlong: ClassVar[bool] = False
    _has_process_rewards: ClassVar[bool] = False
    _batch_compat: ClassVar[VerlCompat] = VerlCompat()
    _loop_compat: ClassVar[VerlCompat] = VerlCompat(tool_fields=True, num_turns=True, rollout_scores=True)

    def __init_subclass__(cls) -> None:
        hook.install()  # verl may load a user's subclass from their own module, and nothing else of ours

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
        """Build a manager. An option (docs/reference/options.md) left at None is `config`'s, or the default."""
        if config is None and hasattr(num_examine, "decode"):  # verl's reward loop, called by position
            config, tokenizer, num_examine = tokenizer, num_examine, None
        if not callable(getattr(tokenizer, "decode", None)):
            raise ConfigError(f"The tokenizer must have a `decode` method, which a {type(tokenizer).__name__} lacks.")
        if not type(self).__module__.startswith(_OURS):
            hook.install()  # again, since the trainer may have been imported after the subclass
        options.update(num_examine=num_examine, reward_fn_key=reward_fn_key)
        options.update(compute_score_timeout=compute_score_timeout)
        parsed = Options.parse(options) if config is None else options_from_verl(config, options)
        if config is not None and parsed.verifiers is None and is_verl_default(compute_score):
            refuse_edited_files()
            parsed = parsed.model_copy(update={"verifiers": "builtin"})
        if not self._has_process_rewards:
            parsed.process_reward.refuse(type(self).__name__)
        router = {"reward_router_address": reward_router_address, "reward_model_tokenizer": reward_model_tokenizer}
        self._tokenizer, self._compute_score = tokenizer, compute_score
        function_kwargs = None if reward_router_address is None else router
        peers, nodes = lookup(config, "reward.num_workers") or 1, lookup(config, "trainer.nnodes") or 1
        # With a config, verl's trainer may yet take the ledger over.
        setup = Setup(parsed, compute_score, function_kwargs, self._penalizes_overlong, peers, nodes, config is None)
        self.scorer = Scorer.of(setup)
        self._reader = SampleReader(tokenizer, self.scorer, config)
        self._gdpo_keys = gdpo_keys(config)
        self._length_limit = lookup(config, "actor_rollout_ref.rollout.response_length") or parsed.max_resp_len
        self._shown_in_loop: Counter[str] = Counter()
        self._origins: Origins | None = None
        self._ledger, self._built_at = parsed.ledger, time.time()
        self._should_have_hook = config is not None

    # Read-only, since the workers and the decoder would go on with the old one.
    @property
    def tokenizer(self) -> Any:
        """The tokenizer that decodes the responses."""
        return self._tokenizer

    @property
    def compute_score(self) -> RewardFunction | None:
        """The reward function that the manager was given."""
        return self._compute_score

    def __call__(self, data: Any, return_dict: bool = False) -> Any:
        """Return the token-level rewards of a `DataProto`, and with `return_dict` also its extra info."""
        if data.batch is not None and "rm_scores" in data.batch.keys():  # noqa: SIM118 - a TensorDict
            rewards = data.batch["rm_scores"]
            info = {key: data.non_tensor_batch[key] for key in data.meta_info.get("reward_extra_keys", ())}
        else:
            with collecting_rarely():
                rewards, info = self._score_batch(data)
        return {"reward_tensor": rewards, "reward_extra_info": info} if return_dict else rewards

    async def run_single(self, data: Any) -> dict[str, Any]:
        """Return the reward of one rollout in verl's reward loop. Of several sequences, the last is scored."""
        tokens = BatchTokens(data)
        if not tokens.rows:
            raise InputError("run_single needs a rollout, but the batch has no rows.")
        row, columns = tokens.rows - 1, data.non_tensor_batch
        response, is_joined = tokens.response(row), MASK_COLUMN in columns
        if is_joined:
            response = response._replace(mask=read_mask(columns[MASK_COLUMN][row], len(response.ids)))
        elif self._should_have_hook or self.scorer.groups.rewards:
            self._check_without_hook(columns)
        sent, origins = read_origin(columns), self._live_origins()
        # The trainer's announcement names the prompt, so here it is read only to be kept.
        keeps_prompt = bool(sent.keeps_text if sent else origins)
        batch = Batch(columns, tokens, self._length_limit, sent and sent.step)
        sample = self._reader.read_row(batch, row, response, self._loop_compat, keeps_prompt)
        # Without a mask the turns cannot be counted, and the trainer gets the total of their rewards anyway.
        sample.turns_unknown = not is_joined and response.mask is None and has_turns(columns, -1)
        if origins:
            sample.origin = origins.of_rollout(data, sent, sample, tokens.prompt_length(row))
        verdict = await self.scorer.ascore_rollout(sample)
        self.scorer.extra_info.expect_every_source()
        info = self.scorer.extra_info.of_rollout(verdict)
        if self.scorer.options.num_examine:
            self._show(self._shown_in_loop, sample, verdict, tokens, row, info)
        if self._gdpo_keys is not None:
            info[COMPONENTS_KEY] = components_text(self.scorer, verdict, self._gdpo_keys, info)
        if is_joined and (handoff := self._handoff(sample, verdict)):
            return {"reward_score": verdict.reward, "reward_extra_info": {**info, HANDOFF_KEY: handoff.pack()}}
        return {"reward_score": verdict.reward, "reward_extra_info": info}

    def record_to(self, sink: "Recorder | Relay", attempt: int, place: str) -> None:
        """Hand the records to the trainer, whose ledger is at `place`, as those of this start of the run."""
        self.scorer.sink, self._origins, self._ledger = sink, Origins(attempt), place

    def describe(self) -> str:
        """Return the line that a run prints at its start: the manager, what scores, and the ledger."""
        cls = type(self)
        name = cls.__name__.removesuffix("RewardManager").lower() if cls.__module__.startswith(_OURS) else cls.__name__
        return describe(name, self.scorer.options, self._compute_score, self._ledger)

    @classmethod
    def assemble_rm_scores(cls, data: Any, scores: Sequence[float]) -> torch.Tensor:
        """Put each row's score on its last policy token."""
        tokens = BatchTokens(data)
        if len(scores) != tokens.rows:
            raise InputError(f"Got {len(scores)} scores for {tokens.rows} rows.")
        verdicts = [Verdict(Status.OK, 0.0, _checked(score, row)) for row, score in enumerate(scores)]
        return tokens.place([tokens.response(row) for row in range(tokens.rows)], verdicts)

    def close(self) -> None:
        """End the workers and flush the ledger. This also happens when the manager is dropped or Python exits."""
        self.scorer.close()

    def __enter__(self: ManagerT) -> ManagerT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _live_origins(self) -> Origins | None:
        if self._origins is None and (recorder := self.scorer.recorder):
            self._origins = Origins.after(recorder, self._built_at)
        return self._origins

    def _handoff(self, sample: Sample, verdict: Verdict) -> Handoff | None:
        """Return what the trainer's group stage needs of a rollout, if it has work to do on it."""
        is_grouped = self.scorer.groups.rewards and self.scorer.groups.applies_to(sample.data_source)
        if verdict.status in FAILED or (verdict.has_reward and is_grouped):
            return Handoff(verdict, sample)
        return Handoff(verdict) if verdict.turn_rewards else None

    def _check_without_hook(self, columns: Mapping[str, Any]) -> None:
        """Refuse a group reward, which nothing would apply, and say once what else needs the trainer's hook."""
        options = self.scorer.options
        if self.scorer.groups.rewards:
            raise ConfigError(
                "group_reward needs whole groups, but run_single gets one rollout, and this trainer is not a supported "
                "one. Use one that docs/guides/other-trainers.md lists, or call the manager on a batch with `uid`."
            )
        asks_for_exclusion = options.exclude_failed is True or options.exclude_truncated
        needs_hook = asks_for_exclusion or options.ledger or self._gdpo_keys is not None or has_turns(columns, -1)
        if needs_hook and ORIGIN_COLUMN not in columns:
            self._should_have_hook = False
            logger.warning(
                "This trainer is not a supported one (docs/guides/verl.md). Rows are only marked as `excluded` in the "
                "extra info, a tool's output is known only by its tags, the trainer places each reward itself, "
                "GDPO trains on nothing but `gdpo_reward_keys`, and "
                "a ledger gets no lost rollouts, and no steps unless the rows have `global_steps`."
            )

    def _score_batch(self, data: Any) -> tuple[torch.Tensor, dict[str, list[Any]]]:
        tokens = BatchTokens(data)
        if not tokens.rows:
            return tokens.place([], []), self.scorer.extra_info.of_batch([])
        responses, origins = list(map(tokens.response, range(tokens.rows))), self._live_origins()
        limit = self._length_limit or tokens.width  # verl pads a batch to the length limit
        batch = Batch(data.non_tensor_batch, tokens, limit, data.meta_info.get("global_steps"))
        samples = self._reader.read_batch(batch, responses, self._batch_compat, bool(origins))
        if origins:
            origins.give(data, samples, tokens.prompt_lengths())
        verdicts = self.scorer.score(samples)
        info = self.scorer.extra_info.of_batch(verdicts)
        for key, weight in (self._gdpo_keys or {}).items():  # for a caller of verl's own GDPO
            if key in info:
                info[key] = settled_column(info[key], map(group_key, samples), verdicts, weight)
        if self.scorer.options.num_examine:
            shown: Counter[str] = Counter()
            for row, sample in enumerate(samples):
                self._show(shown, sample, verdicts[row], tokens, row, {key: info[key][row] for key in info})
        return tokens.place(responses, verdicts), info

    def _show(
        self,
        shown: Counter[str],
        sample: Sample,
        verdict: Verdict,
        tokens: BatchTokens,
        row: int,
        info: Mapping[str, Extra],
    ) -> None:
        """Print the first `num_examine` samples of each source. A Ray worker would drop them from a log."""
        shown[sample.data_source] += 1
        if shown[sample.data_source] <= self.scorer.options.num_examine:
            (prompt,) = self._reader.tokens.texts([tokens.prompt(row)])
            why = {name: text for name, text in (("cause", verdict.cause), ("reason", verdict.reason)) if text}
            fields = {"prompt": prompt, "response": sample.response, "ground_truth": sample.ground_truth, **why, **info}
            text = "\n".join(f"[{name}] {value}" for name, value in fields.items())
            print(printable(text, keep="\n\t"), flush=True)


def _checked(score: Any, row: int) -> float:
    try:
        return read_result(score).value
    except SampleFailure:
        raise InputError(f"The score of row {row} is {score!r}, not a finite number.") from None
