"""Loaded into the trainer as a user's data set: switches the estimator at each step, and saves what was trained on."""

import torch
import transfer_queue
from verl.experimental.separation import ray_trainer as separate_trainer
from verl.trainer.ppo import ray_trainer
from verl.trainer.ppo.v1 import trainer_base
from verl.utils.dataset.rl_dataset import RLHFDataset

from tests.support import verl_no_generator  # noqa: F401
from tests.support.verl_script import ESTIMATORS

Dataset = RLHFDataset
FIELDS = ["rm_scores", "response_mask", "values", "advantages", "returns"]
running = []


def before(owner, name, action):
    original = getattr(owner, name)

    def spied(*args, **kwargs):
        action(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, spied)


def switch_estimator(trainer, *_, **__):
    running[:] = [trainer]
    if trainer.config.algorithm.adv_estimator == "gdpo":  # the managers have to know of it from the start
        return
    estimator = ESTIMATORS[trainer.global_steps - 1]
    usable = trainer.use_critic or estimator != "gae"
    trainer.config.algorithm.adv_estimator = estimator if usable else "reinforce_plus_plus"


def save(tensors, scripts):
    (trainer,) = running
    saved = {name: tensors.get(name, torch.zeros_like(tensors["returns"])) for name in FIELDS}
    saved |= {"scripts": list(scripts), "estimator": trainer.config.algorithm.adv_estimator}
    torch.save(saved, f"step{trainer.global_steps}.pt")


def save_from_queue(trainer, batch, *_, **__):
    data = transfer_queue.kv_batch_get(batch.keys, "train", [*FIELDS, "extra_fields"])
    scripts = [fields["script"] for fields in data.pop("extra_fields").tolist()]
    save(data.to_padded_tensor(), scripts)


before(trainer_base.PPOTrainer, "_compute_old_log_prob", switch_estimator)
before(trainer_base.PPOTrainer, "_compute_metrics", save_from_queue)
before(ray_trainer.RayPPOTrainer, "_compute_old_log_prob", switch_estimator)
for module in (ray_trainer, separate_trainer):
    before(
        module, "compute_data_metrics", lambda batch, **_: save(batch.batch, batch.non_tensor_batch["script"].tolist())
    )
