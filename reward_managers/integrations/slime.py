"""A reward for slime's `--custom-rm-path`."""

import uuid
from collections.abc import Callable, Mapping
from typing import Any

from reward_managers.errors import ConfigError, require
from reward_managers.integrations.reward import Reward, as_scorer, labelled, plain_rewards
from reward_managers.rollouts.tokens import TokenReader
from reward_managers.types import Origin, Sample, Split


class SlimeReward:
    """Scores one of slime's samples, or a list of them.

    A row's source is in its metadata, or in a label that also has `ground_truth`, or else it is `data_source`.
    """

    def __init__(
        self,
        reward: Reward = (),
        *,
        compute_score: Callable[..., Any] | None = None,
        data_source: str | None = None,
        **options: Any,
    ) -> None:
        self._scorer, self._source = as_scorer(reward, compute_score, 1, 1, **options), data_source
        self._reader: TokenReader | None = None
        self._last_step = 0
        self._attempt = recorder.new_attempt() if (recorder := self._scorer.recorder) else 0

    async def __call__(self, args: Any, given: Any, **_: Any) -> Any:
        """Return the reward of each sample, and set `remove_sample` on those that are excluded."""
        listed = given if isinstance(given, list) else [given]
        samples = [self._sample(args, one) for one in listed]
        if not getattr(args, "group_rm", False) and any(self._scorer.groups.applies_to(s.data_source) for s in samples):
            raise ConfigError("group_reward needs whole groups, which slime passes only with --group-rm.")
        verdicts = await self._scorer.ascore(samples)
        for one, verdict in zip(listed, verdicts, strict=True):
            if verdict.excluded:
                one.remove_sample = True
        keys = [key for name in ("reward_key", "eval_reward_key") if (key := getattr(args, name, None))]
        rewards = [dict.fromkeys(keys, reward) if keys else reward for reward in plain_rewards(samples, verdicts)]
        return rewards if listed is given else rewards[0]

    def close(self) -> None:
        """End the workers and flush the ledger. This also happens at exit."""
        self._scorer.close()

    def _sample(self, args: Any, given: Any) -> Sample:
        if self._reader is None:
            trusted = {"trust_remote_code": True}  # as slime loads it
            tokenizer = require("transformers", "tokenizer").AutoTokenizer.from_pretrained(
                args.hf_checkpoint, **trusted
            )
            self._reader = self._scorer.token_reader(tokenizer)
        start = len(given.tokens) - given.response_length
        # Under this flag the mask also hides what the policy wrote in an earlier round.
        mask = None if getattr(args, "mask_offpolicy_in_partial_rollout", False) else given.loss_mask
        (reading,) = self._reader.read([given.tokens[start:]], masks=[mask], prompts=[given.tokens[:start]])
        if given.response and not given.response_length:  # a generate function for evaluation may keep no tokens
            reading = self._reader.read_text(given.response, given.prompt if isinstance(given.prompt, str) else None)
        info = given.metadata if isinstance(given.metadata, Mapping) else {}
        row = labelled("", given.label, info.get("data_source") or self._source, info)
        sample = Sample.from_reading(reading, row.data_source, row.ground_truth, row.extra_info, prompt=given.prompt)
        sample.truncated = getattr(given.status, "value", given.status) == "truncated"
        sample.group_id, sample.step = given.group_index, self._step_of(args, given.group_index)
        split: Split = "val" if given.group_index is None else "train"
        sample.origin = Origin(uuid.uuid4().hex, sample.step, split, sample.group_id, self._attempt, start)
        return sample

    def _step_of(self, args: Any, group: int | None) -> int:
        """Count steps by the groups that slime draws for training. An evaluation has none, and follows a step."""
        if group is None:
            return self._last_step or getattr(args, "start_rollout_id", None) or 0
        step = group // in_a_step + 1 if (in_a_step := getattr(args, "rollout_batch_size", None)) else 0
        self._last_step = max(self._last_step, step)
        return step
