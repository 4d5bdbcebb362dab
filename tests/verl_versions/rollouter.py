"""Runs the `fit` of verl's fully-async rollouter, resumed after four prompts, with stand-ins for all its actors."""

import asyncio
import json
import pickle
from types import SimpleNamespace
from unittest.mock import AsyncMock, MagicMock, patch

import numpy as np
import torch
from omegaconf import OmegaConf
from verl.experimental.fully_async_policy.fully_async_rollouter import FullyAsyncRollouter

from reward_managers.config import Options
from reward_managers.integrations.verl.trainers import fully_async, joined_run

CONFIG = {"actor_rollout_ref": {"rollout": {"n": 2, "multi_turn": {"enable": True}}}}


async def fit(generate):
    rollouter = object.__new__(FullyAsyncRollouter.__ray_actor_class__)
    prompt = {"ids": torch.zeros(1, 1), "raw_prompt": np.array(["3 + 4?"], dtype=object)}
    vars(rollouter).update(
        config=OmegaConf.create(CONFIG),
        global_steps=5,
        required_samples=2,
        total_rollout_steps=8,
        max_concurrent_samples=1,
        active_tasks=set(),
        pending_queue=asyncio.Queue(128),
        message_queue_client=AsyncMock(),
        reward_loop_manager=MagicMock(),
        async_rollout_manager=SimpleNamespace(generate_sequences=None, generate_sequences_single=generate),
        get_statistics=AsyncMock(return_value={}),
        _create_continuous_iterator=lambda: [(0, dict(prompt)) for _ in range(9)],
        _should_pause_generation=AsyncMock(return_value=False),
        _async_monitor_loop=AsyncMock(),
        **dict.fromkeys(("staleness_samples", "total_generated_samples", "processed_sample_count"), 0),
    )
    rollouter._init_async_objects()
    issued = []
    with (
        patch.object(joined_run, "RewardWorkers", return_value=MagicMock(options=Options)),
        patch.object(joined_run.JoinedRun, "scoring", MagicMock()),
    ):
        fully_async._join(rollouter)

    def issue(_, prompts, step):
        issued.append((step, prompts.non_tensor_batch["uid"][0]))

    def end_step(_, step, split):
        return {"complete": [step, len(issued)]}

    with patch.object(joined_run.JoinedRun, "_issue", issue), patch.object(joined_run.JoinedRun, "end_step", end_step):
        task = asyncio.create_task(rollouter.fit())
        await asyncio.wait([task])
    steps, groups = zip(*issued, strict=True)
    sent = [call.kwargs["sample"] for call in rollouter.message_queue_client.put_sample.call_args_list]
    assert all("reward_managers" in pickle.loads(sample).rollout_status for sample in sent if sample)
    return {
        "steps": steps,
        "groups": len(set(groups)),
        "counts": [rollouter.reward_managers_steps.take_counts().get("complete") for _ in range(3)],
        "succeeded": not task.cancelled() and not task.exception(),
    }


if __name__ == "__main__":
    generators = AsyncMock(side_effect=lambda prompts: prompts), AsyncMock(side_effect=KeyError("uid"))
    print(json.dumps([asyncio.run(fit(generate)) for generate in generators]))
