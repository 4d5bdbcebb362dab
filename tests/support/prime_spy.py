"""Loaded into verl's processes: plays `prime_script`, and saves each step's batch as the policy was trained on it."""

import json
from pathlib import Path

import transfer_queue
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.utils.dataset.rl_dataset import RLHFDataset

from recipes.running_sum_task import problems, prompt_ids
from tests.support.prime_script import rollout

Dataset = RLHFDataset
PROBLEMS = problems()[0]
_compute_metrics = PPOTrainer._compute_metrics


class Scripted(AgentLoopBase):
    async def run(self, sampling_params, **kwargs):
        index, session = int(kwargs["extra_info"]["index"]), int(kwargs["session_id"])
        script = rollout(PROBLEMS[index], index, session)
        ids, mask, cut = script["ids"], script["mask"], script["cut"]
        log_probs = [-100.0 if at in script["rejected"] else -1.0 for at in range(len(ids))]
        return [
            AgentLoopOutput(
                prompt_ids=prompt_ids(PROBLEMS[index]) + ids[:start],
                response_ids=ids[start:end],
                response_mask=mask[start:end],
                response_logprobs=log_probs[start:end],
                num_turns=2,
                metrics={},
                extra_fields={"script": [index, session, start], "min_global_steps": 0, "max_global_steps": 0},
            )
            for start, end in ([(0, cut), (cut, None)] if cut else [(0, None)])
        ]


def _save_batch(trainer, batch, *args, **kwargs):
    keys = [key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")]
    data = transfer_queue.kv_batch_get(keys, "train", ["extra_fields", "advantages", "response_mask"])
    columns = list(data["extra_fields"]), data["advantages"].unbind(), data["response_mask"].unbind()
    rows = sorted(
        [fields["script"], values.tolist(), mask.tolist()] for fields, values, mask in zip(*columns, strict=True)
    )
    Path(f"{trainer.config.trainer.experiment_name}-{trainer.global_steps}.json").write_text(json.dumps(rows))
    return _compute_metrics(trainer, batch, *args, **kwargs)


PPOTrainer._compute_metrics = _save_batch
