"""The stages in verl's v1 trainers, whose rollouts lie in the TransferQueue under keys `{uid}_{session}_{index}`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import torch
import transfer_queue
from tensordict import NonTensorStack, TensorDict
from verl.trainer.ppo.v1 import trainer_base

from reward_managers.config import Options
from reward_managers.errors import ConfigError
from reward_managers.integrations.verl import private_names
from reward_managers.integrations.verl.managers.handoff import HANDOFF_KEY, ONE_TURN_KEY
from reward_managers.integrations.verl.trainers.ended_groups import EndedRollout, TrainerGroupStage, unfinished
from reward_managers.integrations.verl.trainers.exclusion import BatchRow, Exclusion

if TYPE_CHECKING:
    from reward_managers.integrations.verl.prime.stage import ProcessRewards

_INFO = "reward_extra_info"


class QueueStages:
    """Runs the group stage as groups end, and the advantage stage on each batch."""

    def __init__(self, trainer: Any, options: Options, groups: TrainerGroupStage, exclusion: Exclusion) -> None:
        self._trainer, self._options, self._groups, self._exclusion = trainer, options, groups, exclusion
        self._buffer = trainer.replay_buffer
        self._filter_metric = getattr(self._buffer, "filter_groups_metric", None)
        self._process_rewards: ProcessRewards | None = None
        self._marked: dict[str, bool] = {}
        """Whether each finished training row is marked as excluded."""

    @contextmanager
    def joined(self) -> Iterator[None]:
        """Wrap the trainer and its replay buffer for the length of the block."""
        trainer, buffer = self._trainer, self._buffer
        filters = self._filter_metric is not None
        with ExitStack() as stack:
            stack.enter_context(private_names.around(buffer, "sample", self._sample))
            # Otherwise nothing reads a reward before `sample` returns, and one visit to the queue will do.
            if filters or (self._groups.scorer and hasattr(buffer, private_names.POLL)):
                private_names.require(buffer, private_names.POLL, needed_by="filter_groups")
                stack.enter_context(private_names.around(buffer, private_names.POLL, self._poll))
            self._exclusion.join(stack, self._wrap_exclusion)
            if self._options.process_reward.enable:
                from reward_managers.integrations.verl.prime.stage import open_process_rewards

                private_names.require(trainer, private_names.SAVE_CHECKPOINT, needed_by="process_reward")
                self._process_rewards = open_process_rewards(trainer, self._options)
                stack.enter_context(private_names.around(trainer, private_names.SAVE_CHECKPOINT, self._save))
                if not self._exclusion.is_on:
                    self._wrap_advantage(stack, "process_reward")
            yield

    def _wrap_exclusion(self, stack: ExitStack) -> None:
        needed_by = self._exclusion.required_by
        if self._filter_metric is not None:
            private_names.require(self._buffer, private_names.FILTER_GROUPS, needed_by=needed_by)
            stack.enter_context(private_names.around(self._buffer, private_names.FILTER_GROUPS, self._filter))
        self._wrap_advantage(stack, needed_by)

    def _wrap_advantage(self, stack: ExitStack, needed_by: str) -> None:
        private_names.require(self._trainer, private_names.COMPUTE_ADVANTAGE, needed_by=needed_by)
        private_names.require(trainer_base, private_names.QUEUE_ADVANTAGE_FUNCTION, needed_by=needed_by)
        stack.enter_context(private_names.around(self._trainer, private_names.COMPUTE_ADVANTAGE, self._advantage))
        stack.enter_context(self._exclusion.guarding_updates(self._trainer, _update, needed_by))

    def unfinished_groups(self) -> set[str]:
        """Return the training groups that are still generating, or still wait for their group reward."""
        tags = (transfer_queue.kv_list("train") or {}).get("train", {})
        groups = {key for key, tag in tags.items() if tag.get("is_prompt") and tag["status"] in ("pending", "running")}
        if self._groups.scorer:
            groups |= {_group(key) for key in tags if _group(key) != key and key not in self._marked} & tags.keys()
        return groups

    def _poll(self, original: Callable[[], None]) -> None:
        original()
        ended = self._buffer.finished_keys["train"] | self._buffer.failure_keys["train"]
        keys = self._buffer.partitions["train"]
        self._marked = {key: marked for key, marked in self._marked.items() if key in keys}
        with self._groups.timed():
            self._finish([key for key in keys if key not in self._marked and _group(key) in ended], "train")

    def _sample(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        batch, metrics = original(*args, **kwargs)
        with self._groups.timed():
            self._finish([key for key in batch.keys if key not in self._marked], batch.partition_id)
        if batch.partition_id == "train" and private_names.POLL not in vars(self._buffer):
            self._marked = {key: self._marked[key] for key in batch.keys}
        return batch, metrics

    def _finish(self, keys: list[str], partition: str) -> None:
        """Run the group stage on whole groups. It takes the handoff away, so a resumed run does not repeat it."""
        if not keys:
            return
        stored = transfer_queue.kv_batch_get(keys, partition, ["extra_fields"]).get("extra_fields")
        extra = {key: dict(fields) for key, fields in zip(keys, stored.tolist(), strict=True)}
        sequences = _by_rollout(keys)
        rollouts = [
            EndedRollout(dict(extra[last].get(_INFO, {})), extra[last].pop(HANDOFF_KEY, None), _group(last))
            for *_, last in sequences
        ]
        pending = {key: rollouts[row] for row in unfinished(rollouts) for key in sequences[row]}
        for key, rewards in zip(pending, _get(list(pending), "rm_scores", partition), strict=True):
            pending[key].rewards.append(rewards)
        # Each tensor that crosses the queue costs more than all else here, so plain masks stay there.
        masked = [key for own in sequences if not extra[own[-1]].get(ONE_TURN_KEY) for key in own if key in pending]
        for key, mask in zip(masked, _get(masked, "response_mask", partition), strict=True):
            pending[key].masks.append(mask)
        self._groups.finish(rollouts)
        if partition == "train" and self._filter_metric in ("acc", "score"):
            self._refuse_rows_without_truth(rollouts)
        placed, changed = dict[str, torch.Tensor](), []
        for rollout, own_keys in zip(rollouts, sequences, strict=True):
            if rollout.is_placed:
                placed.update(zip(own_keys, rollout.rewards, strict=True))
            for key in own_keys:
                if rollout.handoff is not None or rollout.info != extra[key].get(_INFO, {}):
                    extra[key][_INFO] = rollout.info
                    changed.append(key)
                if partition == "train":
                    self._marked[key] = bool(rollout.info.get("excluded"))
        if placed:
            _put(list(placed), partition, rm_scores=_nested(placed.values()))
        if changed:
            _put(changed, partition, extra_fields=NonTensorStack(*(extra[key] for key in changed)))

    def _refuse_rows_without_truth(self, rollouts: Iterable[EndedRollout]) -> None:
        if any(rollout.only_votes for rollout in rollouts):
            raise ConfigError(
                f"filter_groups reads {self._filter_metric!r}, which is the same for all rollouts without a ground "
                "truth, so it would drop them for ever. Set algorithm.filter_groups.metric=reward."
            )

    def _filter(self, original: Callable[[str], Any], partition: str) -> Any:
        """Let verl's filter see the survivors only, and also drop the groups that have fewer than two."""
        if partition != "train":
            return original(partition)
        rows, finished = self._buffer.partitions[partition], self._buffer.finished_keys[partition]
        hit = {_group(key) for key, marked in self._marked.items() if marked} & finished
        survivors: dict[str, set[str]] = {group: set() for group in hit}
        for key in rows:
            if _group(key) in hit and not self._marked[key]:
                survivors[_group(key)].add(_rollout(key))
        too_few = {group for group, rollouts in survivors.items() if len(rollouts) < 2}
        shown = {key: tag for key, tag in rows.items() if not self._marked.get(key)}
        with (
            private_names.replaced(self._buffer, "partitions", {partition: shown}),
            private_names.replaced(self._buffer, "finished_keys", {partition: finished - too_few}),
        ):
            dropped, counts = original(partition)
        return dropped | too_few, counts

    def _advantage(self, original: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
        padding = [bool(tag.get("is_padding")) for tag in batch.tags]
        real = [key for key, is_padding in zip(batch.keys, padding, strict=True) if not is_padding]
        out: list[str] = []
        if self._exclusion.is_on:
            rows = [BatchRow(_group(key), _rollout(key), self._marked.get(key, False)) for key in real]
            decided = self._exclusion.decide(rows, lambda row: int(_get([real[row]], "response_mask")[0].sum()))
            out = [key for key, is_out in zip(real, decided, strict=True) if is_out]
        batch = self._advantage_without(out, real, lambda rows: original(rows, *args, **kwargs), batch)
        excluded = _among(batch.keys, out)
        if self._process_rewards:
            excluded = self._process_rewards.replace_advantages(batch, excluded, args[0] if args else kwargs["metrics"])
            if more := list({key for key, is_out in zip(batch.keys, excluded, strict=True) if is_out} - set(out)):
                _put(more, "train", **_zeros(more, ["advantages", "returns"]))
        # A mini-batch of excluded rows and verl's padding is as empty as one of excluded rows.
        self._exclusion.left_out = list(map(max, excluded, padding)) if any(excluded) else excluded
        return batch

    def _advantage_without(self, out: list[str], real: list[str], original: Callable[[Any], Any], batch: Any) -> Any:
        """Call verl's own advantage on the other rows, and give these zeros and an empty mask."""
        kept = [key for key, is_out in zip(real, _among(real, out), strict=True) if not is_out]
        with_kl = bool(self._trainer.config.algorithm.use_kl_in_reward)
        fields = ["advantages", "returns", *(["token_level_rewards"] if with_kl else [])]
        # A step of one batch with nothing excluded keeps verl's own figures.
        notes_totals = out or (self._exclusion.is_on and self._trainer.parameter_sync_step > 1)
        with self._noting_totals(kept, with_kl) if notes_totals else nullcontext():
            if not out:
                return original(batch)
            if kept and "rollout_is_weights" in original(batch.select_keys(kept)).fields:
                fields.append("rollout_is_weights")
        others = list(set(batch.keys) - set(kept))
        return replace(batch, fields=_put(others, "train", **_zeros(others, fields)).fields)

    @contextmanager
    def _noting_totals(self, kept: list[str], with_kl: bool) -> Iterator[None]:
        """Note the kept rows' rewards as verl's advantage reads them, which saves fetching them all again."""
        totals: list[list[float]] = []

        def estimate(original: Callable[..., Any], data: Any, *args: Any, batch_keys: list[str], **kwargs: Any) -> Any:
            is_kept = _among(batch_keys, kept)
            for name in ("token_level_scores", "token_level_rewards"):
                totals.append(list(compress(data.batch[name].sum(-1).tolist(), is_kept)))
            return original(data, *args, batch_keys=batch_keys, **kwargs)

        with private_names.around(trainer_base, private_names.QUEUE_ADVANTAGE_FUNCTION, estimate):
            yield
        if len(totals) != 2:  # a user's trainer with an advantage of its own
            totals = [_totals(kept, "rm_scores"), _totals(kept, "token_level_rewards" if with_kl else "rm_scores")]
        self._exclusion.note_kept(*totals)

    def _save(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # First, since verl ends by naming the checkpoint as the latest.
        if self._process_rewards:
            self._process_rewards.save()
        return original(*args, **kwargs)


def _update(original: Callable[..., Any], rows: list[int], batch: Any, *args: Any, **kwargs: Any) -> Any:
    if rows:
        original(batch.select_keys([batch.keys[row] for row in rows]), *args, **kwargs)
    return batch


def _group(key: str) -> str:
    return key.partition("_")[0]


def _rollout(key: str) -> str:
    return key.rpartition("_")[0]


def _among(keys: Sequence[str], chosen: Iterable[str]) -> list[bool]:
    members = set(chosen)
    return [key in members for key in keys]


def _by_rollout(keys: Iterable[str]) -> list[list[str]]:
    """Return the keys of each rollout's sequences, in the order of generation."""
    sequences = defaultdict(list)
    for key in sorted(keys, key=lambda key: [(len(part), part) for part in key.split("_")]):
        sequences[_rollout(key)].append(key)
    return list(sequences.values())


def _get(keys: list[str], field: str, partition: str = "train") -> Sequence[torch.Tensor]:
    return transfer_queue.kv_batch_get(keys, partition, [field])[field].unbind() if keys else ()


def _totals(keys: list[str], field: str) -> list[float]:
    return [float(row.sum()) for row in _get(keys, field)]


def _zeros(keys: list[str], fields: Iterable[str]) -> dict[str, torch.Tensor]:
    masks = _nested(map(torch.zeros_like, _get(keys, "response_mask")))
    return {"response_mask": masks, "loss_mask": masks, **dict.fromkeys(fields, masks.float())}


def _nested(rows: Iterable[torch.Tensor]) -> torch.Tensor:
    return torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)


def _put(keys: list[str], partition: str, **fields: Any) -> Any:
    return transfer_queue.kv_batch_put(keys, partition, TensorDict(fields, batch_size=len(keys)))
