"""`verl_spy` for two workers: also saves each step's tokens, and in one step gives a rank nothing but excluded rows."""

import torch
import transfer_queue
from verl.trainer.ppo.v1.trainer_base import PPOTrainer

from tests.support import verl_spy
from tests.support.verl_script import GROUPS, IDLE_RANK, LONE

Dataset = verl_spy.Dataset


def sort_excluded_last(trainer, batch, *_, **__):
    if trainer.global_steps == IDLE_RANK:
        fields = transfer_queue.kv_batch_get(batch.keys, "train", ["extra_fields"])["extra_fields"]
        rollouts = [(GROUPS[group], GROUPS[group][session]) for group, session in (each["script"] for each in fields)]
        excluded = [group == LONE or rollout.status != "ok" or rollout.cut_off for group, rollout in rollouts]
        batch.reorder(sorted(range(len(batch)), key=excluded.__getitem__))


def save_tokens(trainer, batch, *_, **__):
    data = transfer_queue.kv_batch_get(batch.keys, "train", ["prompts", "responses"])
    rows = zip(data["prompts"].unbind(), data["responses"].unbind(), strict=True)
    torch.save([(prompt.tolist(), response.tolist()) for prompt, response in rows], f"tokens{trainer.global_steps}.pt")


verl_spy.before(PPOTrainer, "_compute_old_log_prob", sort_excluded_last)
verl_spy.before(PPOTrainer, "_compute_metrics", save_tokens)
