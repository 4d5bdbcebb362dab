"""Reads the trainer's batch as PRIME's rollouts, and writes their advantages back."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transfer_queue as tq
from tensordict import TensorDict
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from reward_managers.errors import ScoringError
from reward_managers.integrations.verl.prime import formulas
from reward_managers.integrations.verl.prime.step import Rollouts, StepResult


class RolloutRows:
    """Says which rows of a batch belong to which rollout.

    verl's key of a row is `{uid}_{session}_{index}`. An agent loop may return several sequences for one session. They
    are joined end to end here, so that each rollout counts once in its group and has one last token.
    """

    def __init__(self, keys: Sequence[str], lengths: Sequence[int]) -> None:
        parts = [key.rsplit("_", 2) for key in keys]
        sessions: dict[tuple[str, str], list[int]] = defaultdict(list)
        for row in sorted(range(len(keys)), key=lambda row: int(parts[row][2])):
            sessions[parts[row][0], parts[row][1]].append(row)
        self.rows = list(sessions.values())
        self.uids = [uid for uid, _ in sessions]
        numbers = {uid: number for number, uid in enumerate(dict.fromkeys(self.uids))}
        self.groups = torch.tensor([numbers[uid] for uid in self.uids])
        rollout_of = {row: rollout for rollout, rows in enumerate(self.rows) for row in rows}
        self.rollout_of_row = torch.tensor([rollout_of[row] for row in range(len(keys))])
        self._lengths = lengths

    def join(self, by_row: Sequence[Tensor]) -> Tensor:
        """Turn each row's per-token values into one padded tensor, with a row for each rollout."""
        return pad_sequence([torch.cat([by_row[row] for row in rows]) for rows in self.rows], batch_first=True)

    def split(self, joined: Tensor) -> list[Tensor]:
        """Undo `join`."""
        by_row: dict[int, Tensor] = {}
        for values, rows in zip(joined, self.rows, strict=True):
            lengths = [self._lengths[row] for row in rows]
            by_row.update(zip(rows, values[: sum(lengths)].split(lengths), strict=True))
        return [by_row[row] for row in range(len(by_row))]

    def offsets(self, log_probs: Sequence[Tensor], ratios: Tensor, mask: Tensor) -> Tensor:
        """Return what each row must add to the sum of its own log-probabilities to get its rollout's log-ratio."""
        own = [values[on].double().sum() for values, on in zip(log_probs, self.split(mask), strict=True)]
        totals = formulas.rollout_scores(ratios, mask, beta=1)[self.rollout_of_row]
        return (totals - torch.stack(own)).float()


class TrainerBatch:
    """The rows of one step in verl's TransferQueue. `rewards` holds each rollout's whole outcome reward."""

    def __init__(self, batch: Any, excluded: Sequence[bool], outcome: str, with_kl: bool) -> None:
        self._batch = batch
        rewards_field = "token_level_rewards" if with_kl else "rm_scores"
        # `response_mask` has lost the tokens that `rollout_rs` rejected, and those leave only the policy's loss.
        data = self._read("loss_mask", "extra_fields", "rm_scores", *[rewards_field] * with_kl)
        masks = [mask.bool() & (not out) for mask, out in zip(data["loss_mask"].unbind(), excluded, strict=True)]
        self.rows = RolloutRows(batch.keys, [len(mask) for mask in masks])
        # verl gives every sequence of a rollout the reward of its last.
        last = [rows[-1] for rows in self.rows.rows]
        scores, fields = data["rm_scores"].unbind(), list(data["extra_fields"])
        labels = formulas.labels_from(torch.tensor([_acc(fields[row], scores[row]) for row in last]))
        totals, with_penalty = (
            torch.stack([row.float().sum() for row in data[field].unbind()]) for field in ("rm_scores", rewards_field)
        )
        # Each sequence has a KL penalty of its own.
        self.rewards = totals[last].index_add(0, self.rows.rollout_of_row, with_penalty - totals)
        outcomes = labels if outcome == "acc" else self.rewards
        self.rollouts = Rollouts(self.rows.join(masks), self.rows.groups, labels, outcomes)

    def write(self, result: StepResult) -> None:
        """Replace every row's `advantages` and `returns`."""
        fields = {
            name: torch.nested.as_nested_tensor(self.rows.split(values), layout=torch.jagged)
            for name, values in (("advantages", result.advantages), ("returns", result.returns))
        }
        tq.kv_batch_put(self._batch.keys, self._batch.partition_id, TensorDict(fields, batch_size=len(self._batch)))

    def dump(self, result: StepResult, tokenizer: Any, path: Path, n_groups: int) -> None:
        """Write the rollouts of the first `n_groups` kept groups as JSON lines, each token beside its reward."""
        data = self._read("prompts", "responses")
        prompts, responses = data["prompts"].unbind(), data["responses"].unbind()
        groups = self.rollouts.groups
        chosen = result.kept & torch.isin(groups, torch.unique(groups[result.kept])[:n_groups])
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w") as file:
            for rollout in sorted(chosen.nonzero()[:, 0].tolist(), key=lambda rollout: self.rows.uids[rollout]):
                rows = self.rows.rows[rollout]
                ids = torch.cat([responses[row] for row in rows]).tolist()
                record = {
                    "uid": self.rows.uids[rollout],
                    "prompt": tokenizer.decode(prompts[rows[0]]),
                    "label": float(self.rollouts.labels[rollout]),
                    "tokens": [tokenizer.decode([token]) for token in ids],
                    "mask": self.rollouts.mask[rollout, : len(ids)].tolist(),
                    "token_rewards": result.token_rewards[rollout, : len(ids)].tolist(),
                    "advantages": result.advantages[rollout, : len(ids)].tolist(),
                }
                print(json.dumps(record), file=file)

    def _read(self, *fields: str) -> Any:
        return tq.kv_batch_get(self._batch.keys, self._batch.partition_id, list(fields))


def _acc(extra_fields: Any, scores: Tensor) -> float:
    # An agent loop that sets its own reward has no extra info. As in the manager, `acc` is then the score.
    acc = getattr(extra_fields, "data", extra_fields).get("reward_extra_info", {}).get("acc")
    try:
        return float(scores.sum() if acc is None else acc)
    except (TypeError, ValueError):
        raise ScoringError(f"PRIME learns from `acc`, which must be a number or a bool, not {acc!r}.") from None
