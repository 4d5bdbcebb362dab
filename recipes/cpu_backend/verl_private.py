"""Engines and rollout for the CPU. The back end uses private names of verl only in this file.

`actor_rollout_ref.model.external_lib` names it, so verl imports it wherever it loads the model's configuration.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import ray
import torch
from torch.distributed.fsdp import CPUOffloadPolicy
from transformers import AutoModelForTokenClassification
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp import transformer_impl
from verl.workers.engine.fsdp.transformer_impl import FSDPEngine, FSDPEngineWithLMHead, FSDPEngineWithValueHead
from verl.workers.rollout.base import _ROLLOUT_REGISTRY, BaseRollout
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry

from recipes.cpu_backend.generator import Generator

_GENERATOR_NAME = "cpu_generator"


class _OnCpu(FSDPEngine):  # type: ignore[misc]
    """verl's engine, computing in float32. FSDP1 needs an accelerator, so several workers always shard with FSDP2."""

    engine_config: Any

    def _build_fsdp_module(self, module: torch.nn.Module) -> Any:
        if self.engine_config.strategy == "fsdp" and torch.distributed.get_world_size() == 1:
            self._autocast_dtype = torch.float32
            return module.float()
        self.engine_config = replace(self.engine_config, strategy="fsdp2", mixed_precision={"param_dtype": "fp32"})
        # verl pins a frozen model's memory, which also needs an accelerator.
        with patch.object(transformer_impl, "CPUOffloadPolicy", lambda pin_memory: CPUOffloadPolicy(pin_memory=False)):
            return super()._build_fsdp_module(module)


class PolicyEngine(_OnCpu, FSDPEngineWithLMHead):  # type: ignore[misc]
    """Trains the policy on the CPU."""


class CriticEngine(_OnCpu, FSDPEngineWithValueHead):  # type: ignore[misc]
    """Trains the critic on the CPU."""

    def _build_module(self) -> Any:
        # verl's own loader insists on flash attention.
        config = self.model_config.hf_config
        config.num_labels = 1
        config.classifier_dropout = 0.0
        return AutoModelForTokenClassification.from_pretrained(self.model_config.local_path, config=config)


class Replica(RolloutReplica):  # type: ignore[misc]
    """Starts the generator. `servers` stays empty: there is no device memory to give back between steps."""

    async def launch_servers(self) -> None:
        """Start the one generator that all replicas share, as a named Ray actor."""
        actor = ray.remote(Generator).options(
            name=_GENERATOR_NAME, get_if_exists=True, max_concurrency=self.max_concurrency
        )
        self._server_handle = actor.remote(self.model_config.path, self.config.response_length, self.config.seed)
        self._server_address = f"{_GENERATOR_NAME}_{self.replica_rank}"


class WeightSender(BaseRollout):  # type: ignore[misc]
    """The training worker's end of the rollout."""

    async def update_weights(
        self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None, **kwargs: Any
    ) -> None:
        """Send the policy's weights to the generator."""
        gathered = dict(weights)  # every rank takes part in gathering the shards
        if torch.distributed.get_rank() == 0:
            await ray.get_actor(_GENERATOR_NAME).load_weights.remote(gathered, global_steps)

    async def resume(self, tags: list[str]) -> None:
        """Do nothing, since nothing was released."""

    async def release(self) -> None:
        """Do nothing: the generator keeps its memory."""


EngineRegistry.register("language_model", backend=["fsdp", "fsdp2"], device="cpu")(PolicyEngine)
EngineRegistry.register("value_model", backend=["fsdp", "fsdp2"], device="cpu")(CriticEngine)
RolloutReplicaRegistry.register("cpu", lambda: Replica)
_ROLLOUT_REGISTRY["cpu", "async"] = f"{__name__}.{WeightSender.__name__}"
