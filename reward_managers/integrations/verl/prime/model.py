"""PRIME's reward model and its reference, in verl's training workers on the policy's devices."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ray
import torch
import transfer_queue as tq
from tensordict import TensorDict
from torch import Tensor
from verl.single_controller.ray import RayClassWithInitArgs, RayWorkerGroup
from verl.single_controller.ray.base import create_colocated_worker_cls
from verl.trainer.config import CheckpointConfig
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.device import get_torch_device
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.config import FSDPOptimizerConfig, TrainingWorkerConfig
from verl.workers.config.engine import QATEngineConfig
from verl.workers.engine_workers import TrainingWorker
from verl.workers.utils.padding import no_padding_2_padding, response_from_nested

from reward_managers.config import plain
from reward_managers.config.process_reward import OptimizerOptions, ProcessRewardOptions
from reward_managers.errors import ConfigError
from reward_managers.integrations.verl.prime import formulas

_MODEL, _REFERENCE = "process_reward", "process_reference"
_TARGETS = "process_reward_targets"
# The log-ratio is one of the models' own distributions, whatever temperature the rollouts were sampled at.
_INFERENCE = {"temperature": 1.0, "compute_loss": False, "calculate_entropy": False}


class ProcessRewardModel:
    """Starts the workers, and runs them on rows that lie in verl's TransferQueue."""

    def __init__(self, trainer: Any, options: ProcessRewardOptions) -> None:
        self._trainer, self._optim = trainer, options.optim
        policy = trainer.config.actor_rollout_ref
        path = options.path or policy.model.path
        reference_path = options.reference_path or path
        classes = {_MODEL: _worker_class(trainer, path, options.optim)}
        if not _verls_reference_serves(trainer, reference_path):
            classes[_REFERENCE] = _worker_class(trainer, reference_path, optim=None)
        groups = RayWorkerGroup(
            resource_pool=trainer.resource_pool_manager.resource_pool_dict["global_pool"],
            ray_cls_with_init=create_colocated_worker_cls(classes),
            device_name=trainer.config.trainer.device,
        ).spawn(classes.keys())
        self.workers, self._reference = groups[_MODEL], groups.get(_REFERENCE)
        for group in groups.values():
            group.reset()
        self.workers.set_loss_fn(partial(_loss, beta=options.beta))
        reference = "verl's own" if self._reference is None else f"a frozen copy of {reference_path}"
        # A Ray worker would drop it from a log.
        print(f"PRIME's reward model: {path}; reference: {reference}", flush=True)

    def load(self, folder: str, delete: bool) -> None:
        """Load the reward model and its optimiser's state. The optimiser keeps this run's settings."""
        self.workers.load_checkpoint(folder, del_local_after_load=delete)
        ray.get([worker.__ray_call__.remote(_set_optimizer, self._optim) for worker in self.workers.workers])

    def log_probs(self, batch: Any) -> list[Tensor]:
        """Return the reward model's log-probability of each response token, row by row."""
        return _infer(self.workers, batch)

    def reference_log_probs(self, batch: Any) -> list[Tensor]:
        """Return the same for the reference, which is verl's own where that has the same weights."""
        if self._reference is not None:
            return _infer(self._reference, batch)
        trainer = self._trainer
        if trainer.config.actor_rollout_ref.rollout.temperature == 1:
            return list(tq.kv_batch_get(batch.keys, batch.partition_id, ["ref_log_prob"])["ref_log_prob"].unbind())
        if trainer.ref_in_actor:
            trainer.actor_rollout_wg.compute_log_prob(_with(batch, no_lora_adapter=True, **_INFERENCE))
        else:
            trainer.ref_policy_wg.compute_ref_log_prob(_with(batch, **_INFERENCE))
        return _read_log_probs(batch)

    def train(self, batch: Any, offsets: Tensor, labels: Tensor, kept: Sequence[bool], n_rollouts: int) -> float:
        """Make one pass over the `kept` rows, in mini-batches of the policy's size, and return the gradient's norm.

        A row's log-ratio is the sum of the model's log-probabilities plus its offset.
        """
        policy = self._trainer.config.actor_rollout_ref
        size = policy.actor.ppo_mini_batch_size * policy.rollout.n
        n_updates = math.ceil(sum(kept) / size)
        # Rows of weight 0 fill the mini-batches up. verl made the batch a multiple of that size, so there are enough.
        rows = sorted(sorted(range(len(kept)), key=lambda row: not kept[row])[: n_updates * size])
        weights = torch.tensor(kept) * n_updates / n_rollouts
        targets = torch.stack([offsets, labels, weights], dim=1)[rows]
        chosen = batch.select_keys([batch.keys[row] for row in rows])
        tq.kv_batch_put(chosen.keys, chosen.partition_id, TensorDict({_TARGETS: targets}, batch_size=len(rows)))
        output = self.workers.train_mini_batch(
            _with(
                chosen,
                temperature=1.0,
                mini_batch_size=size,
                seed=policy.actor.data_loader_seed,
                dataloader_kwargs={"shuffle": policy.actor.shuffle},
            )
        )
        return float(torch.tensor(output.get()["metrics"]["grad_norm"]).mean())


def release_cached_memory(workers: Any) -> None:
    """Have a worker group's processes give back the device memory that torch keeps for reuse."""
    ray.get([worker.__ray_call__.remote(lambda _: get_torch_device().empty_cache()) for worker in workers.workers])


def _set_optimizer(colocated: Any, optim: OptimizerOptions) -> None:
    engine = colocated.worker_dict[_MODEL].engine
    for group in engine.optimizer.param_groups:
        group.update(lr=optim.lr, initial_lr=optim.lr, betas=optim.betas, weight_decay=optim.weight_decay)
    engine.lr_scheduler.base_lrs = [optim.lr] * len(engine.optimizer.param_groups)


def _loss(model_output: Any, data: Any, dp_group: Any = None, *, beta: float) -> tuple[Tensor, dict[str, float]]:
    log_probs = no_padding_2_padding(model_output["log_probs"], data).float()
    mask = data.select("loss_mask").to_padded_tensor()["loss_mask"]
    offsets, labels, weights = torch.stack(data[_TARGETS].unbind(), dim=1)
    losses = formulas.model_losses(formulas.rollout_scores(log_probs, mask, beta) + beta * offsets, labels)
    # verl sums the gradients of micro-batches, and averages those of ranks.
    return (weights * losses).sum() * data["dp_size"], {}


def _infer(workers: Any, batch: Any) -> list[Tensor]:
    ray.get(workers.infer_batch(_with(batch, **_INFERENCE)).futures)
    return _read_log_probs(batch)


def _read_log_probs(batch: Any) -> list[Tensor]:
    # `log_probs` is the field that every worker writes to. verl has moved the policy's to `old_log_probs` by now.
    data = tq.kv_batch_get(batch.keys, batch.partition_id, ["log_probs", "response_mask"])
    return list(response_from_nested(data["log_probs"], data["response_mask"]).unbind())


def _with(batch: Any, **extra_info: Any) -> Any:
    return replace(batch, fields=None, extra_info=extra_info)


def _verls_reference_serves(trainer: Any, path: str) -> bool:
    """Tell whether verl holds the model at `path`, and computes with it as the reward model does."""
    policy = trainer.config.actor_rollout_ref
    if not trainer.use_reference_policy or path != policy.model.path:
        return False
    engine = (policy.actor if trainer.ref_in_actor else policy.ref).fsdp_config
    # Loading in bf16 also rounds the rotary frequencies, so that equal weights no longer give a log-ratio of 0.
    same_precision = engine.get("mixed_precision") == policy.actor.fsdp_config.get("mixed_precision")
    return bool(same_precision and PrecisionType.is_fp32(engine.model_dtype))


def _worker_class(trainer: Any, path: str, optim: OptimizerOptions | None) -> Any:
    """Describe a worker for the weights at `path`. Without an optimiser they are frozen."""
    actor, rollout = trainer.config.actor_rollout_ref.actor, trainer.config.actor_rollout_ref.rollout
    # Both models are split and sharded like the policy, so that equal weights give equal numbers.
    engine = replace(
        omega_conf_to_dataclass(actor).engine,
        # A step of 1e-6 is lost in a bf16 weight. The computation keeps the policy's mixed precision.
        model_dtype="fp32",
        # verl would quantise the trained model alone.
        qat=QATEngineConfig(),
        forward_only=optim is None,
        use_dynamic_bsz=actor.use_dynamic_bsz,
        max_token_len_per_gpu=actor.ppo_max_token_len_per_gpu,
        micro_batch_size_per_gpu=actor.ppo_micro_batch_size_per_gpu,
        infer_max_token_len_per_gpu=rollout.log_prob_max_token_len_per_gpu,
        infer_micro_batch_size_per_gpu=rollout.log_prob_micro_batch_size_per_gpu,
    )
    config = TrainingWorkerConfig(
        model_type="language_model",
        engine_config=engine,
        optimizer_config=optim and FSDPOptimizerConfig(**optim.model_dump()),
        checkpoint_config=CheckpointConfig(),
    )
    return RayClassWithInitArgs(ray.remote(_Worker), config=config, model=_model_settings(trainer, path))


class _Worker(TrainingWorker):  # type: ignore[misc]
    """Builds its model's config itself, since that copies the files to this node for `use_shm` or an `hdfs://` path."""

    def __init__(self, config: Any, model: dict[str, Any]) -> None:
        super().__init__(replace(config, model_config=omega_conf_to_dataclass(model)))


def _model_settings(trainer: Any, path: str) -> dict[str, Any]:
    """Return the policy's model settings for the weights at `path`, without adapters or extra heads."""
    settings = {key: value for key, value in plain(trainer.config.actor_rollout_ref.model).items() if key != "mtp"}
    settings.update(lora_rank=0, lora_adapter_path=None, lora={})
    if path != settings["path"]:
        settings.update(path=path, hf_config_path=None, tokenizer_path=None)
    try:
        config = omega_conf_to_dataclass(settings)
    except Exception as error:  # Hydra's wrapper of whatever transformers raised
        raise ConfigError(f"process_reward cannot load the model at {path}: {error.__cause__ or error}") from error
    if config.tokenizer.get_vocab() != trainer.tokenizer.get_vocab():
        raise ConfigError(f"process_reward: {path} must have the policy's vocabulary, since it reads the same tokens.")
    return settings
