"""What the stages and the ledger add to a step, beside verl's own sampling and advantage on the same queue."""

import argparse
import random
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from types import SimpleNamespace
from typing import Any

import torch
import transfer_queue
from verl.trainer.ppo.v1 import PPOTrainerSync
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer
from verl.utils.tensordict_utils import get_tensordict, list_of_dict_to_tensordict

from recipes.ray_local import join_or_start_ray
from recipes.train import compose
from reward_managers import Sample, Scorer
from reward_managers.integrations.verl.managers.handoff import HANDOFF_KEY, ONE_TURN_KEY, Handoff
from reward_managers.integrations.verl.managers.origins import read_origin, rollout_id
from reward_managers.integrations.verl.trainers.accounting import Accounts
from reward_managers.integrations.verl.trainers.ended_groups import TrainerGroupStage
from reward_managers.integrations.verl.trainers.exclusion import Exclusion
from reward_managers.integrations.verl.trainers.queued_batches import QueueStages
from reward_managers.ledger.client import Recorder
from reward_managers.types import Split

GROUP_SIZE = 16
_TOKENS = 1000
_FAILING_SHARE = 0.05
_CASES: dict[str, dict[str, Any] | None] = {
    "verl alone": None,
    "exclude_failed=false": {"exclude_failed": False},
    "defaults": {},
    "length": {"group_reward": "length"},
    "majority_vote": {"group_reward": "majority_vote"},
}


class Trainer(PPOTrainerSync):  # type: ignore[misc]
    """verl's trainer with its replay buffer and its advantage, and without any model."""

    def __init__(self, buffer_class: type = ReplayBuffer, **buffer_options: Any) -> None:
        self.config = compose("grpo", ["profile=cpu"])
        self.use_critic, self.parameter_sync_step = False, 1
        self.actor_rollout_wg = SimpleNamespace(update_actor=None, _query_dispatch_info=lambda role: [0])
        self.replay_buffer = buffer_class("sync", {}, None, "drop", {}, poll_interval=0.01, **buffer_options)

    @contextmanager
    def joined(self, scorer: Scorer, recorder: Recorder | None = None) -> Iterator[None]:
        """Run the stages in this trainer, with the scorer's options."""
        groups = TrainerGroupStage(scorer if scorer.options.group_reward else None, recorder, {})
        with QueueStages(self, scorer.options, groups, Exclusion(self.config, scorer.options)).joined():
            yield

    def advantages(self, groups: int) -> Any:
        """Sample a batch of that many groups, and compute its advantages."""
        batch, _ = self.replay_buffer.sample(global_steps=1, partition_id="train", batch_size=groups)
        return self._compute_advantage(batch, metrics={})


def start_queue() -> None:
    """Start verl's TransferQueue on the running Ray."""
    transfer_queue.init(compose("grpo", ["profile=cpu"]).transfer_queue)


def enqueue(scorer: Scorer, samples: Sequence[Sample]) -> None:
    """Score whole groups, and store them as verl's agent loop does in a run that our hook has joined."""
    keys, rows = [], []
    verdicts = scorer.score_rollouts(samples)
    scorer.record(samples, verdicts)
    for row, (sample, verdict) in enumerate(zip(samples, verdicts, strict=True)):
        mask, rewards = torch.ones(sample.n_tokens or 1, dtype=torch.int64), torch.zeros(sample.n_tokens or 1)
        rewards[-1] = verdict.reward
        handoff = Handoff(verdict, sample).pack() if scorer.options.group_reward or not verdict.has_reward else None
        extra = {"reward_extra_info": scorer.extra_info.of_rollout(verdict), HANDOFF_KEY: handoff, ONE_TURN_KEY: True}
        keys.append(f"{sample.group_id}_{row}_0")
        rows.append({"uid": sample.group_id, "response_mask": mask, "rm_scores": rewards, "extra_fields": extra})
    transfer_queue.kv_batch_put(
        keys, "train", list_of_dict_to_tensordict(rows), tags=[{"status": "success"}] * len(keys)
    )
    groups = list(dict.fromkeys(str(sample.group_id) for sample in samples))
    ended = {"is_prompt": True, "status": "finished", "global_steps": 1}
    transfer_queue.kv_batch_put(groups, "train", tags=[ended] * len(groups))


def _prompts(count: int) -> Any:
    return get_tensordict(
        {
            "uid": [str(uuid.uuid4()) for _ in range(count)],
            "data_source": ["lighteval/MATH"] * count,
            "raw_prompt": [[{"role": "user", "content": f"Question {number}"}] for number in range(count)],
            "reward_model": [{"ground_truth": "1"}] * count,
        }
    )


def _samples(prompts: Any, seed: int) -> list[Sample]:
    rng, samples = random.Random(seed), []
    for row, group in enumerate(prompts["uid"]):
        origin = read_origin({name: [prompts[name][row]] for name in prompts.keys()})  # noqa: SIM118 - a TensorDict
        for session in range(GROUP_SIZE):
            tokens = rng.randrange(_TOKENS // 2, _TOKENS * 3 // 2)
            text = "word" * tokens + rf" \boxed{{{rng.randrange(4)}}}"
            sample = Sample("lighteval/MATH", text, "1", group_id=group, n_tokens=tokens)
            if rng.random() < _FAILING_SHARE:
                sample.read_error, sample.read_error_is_outside = "an injected failure", True
            sample.origin = origin and origin._replace(rollout_id=rollout_id(group, session))
            samples.append(sample)
    return samples


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _verl_alone(groups: int, seed: int) -> float:
    trainer = Trainer()
    with Scorer() as scorer:
        enqueue(scorer, _samples(_prompts(groups), seed))
    seconds, batch = _timed(lambda: trainer.advantages(groups))
    transfer_queue.kv_clear(batch.keys, "train")
    return seconds


def _with_stages(options: dict[str, Any], groups: int, seed: int) -> float:
    """Time all that the trainer's thread waits for: the announcement, the stages and the step's metrics."""
    trainer, prompts = Trainer(), _prompts(groups)
    no_workers: Any = SimpleNamespace(fetch_records=lambda take, timeout: True)
    with tempfile.TemporaryDirectory() as folder, Scorer(**options) as scorer:
        recorder = scorer.sink = Recorder(f"{folder}/ledger.db", "benchmark")
        sizes: dict[Split, int] = {"train": GROUP_SIZE}
        with trainer.joined(scorer, recorder), Accounts(recorder, no_workers, sizes, "data_source") as accounts:
            issuing, _ = _timed(lambda: accounts.issue(prompts, 1))
            enqueue(scorer, _samples(prompts, seed))
            recorder.flush(60)  # a run stores its results while it generates
            staging, batch = _timed(lambda: trainer.advantages(groups))
            logging, metrics = _timed(lambda: accounts.metrics(1))
    transfer_queue.kv_clear(batch.keys, "train")
    if metrics["training/n_rollouts"] != groups * GROUP_SIZE:
        raise SystemExit(f"The ledger counts {metrics['training/n_rollouts']} rollouts.")
    return issuing + staging + logging


def _seconds(options: dict[str, Any] | None, rollouts: int, seed: int) -> float:
    groups = rollouts // GROUP_SIZE
    return _verl_alone(groups, seed) if options is None else _with_stages(options, groups, seed)


def main() -> None:
    """Print each case's median time from ended groups to advantages."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=8192)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    join_or_start_ray("benchmarks.trainer_stages")
    start_queue()
    _seconds({}, GROUP_SIZE, 0)  # imports and connections
    rounds = [[_seconds(options, args.rollouts, seed) for options in _CASES.values()] for seed in range(args.repeats)]
    alone = median(times[0] for times in rounds)
    for name, times in zip(_CASES, zip(*rounds, strict=True), strict=True):
        print(f"{name:<22}{median(times):6.2f} s {median(times) - alone:+6.2f} s {median(times) / alone:5.2f}×")


if __name__ == "__main__":
    main()
