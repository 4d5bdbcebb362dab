"""One bad sample costs one sample."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray
import torch
from verl.trainer.ppo.metric_utils import process_validation_metrics

from reward_managers import ScoringError
from tests.support.batches import MANAGERS, PROTOCOLS, column, make_batch, make_manager, run_rows, score
from tests.support.functions import FAULTS, obey, run_truth
from tests.support.waiting import is_gone, wait_until

RESPONSES = [text for number, fault in enumerate(FAULTS, 1) for text in (str(number), fault)] + ["99"]
STATUSES = [FAULTS[text][1] if text in FAULTS else "ok" for text in RESPONSES]
REWARDS = [-0.5 if text in FAULTS else float(text) for text in RESPONSES]
OPTIONS = {"compute_score_timeout": 3, "failure_score": -0.5, "concurrency": 4}


@pytest.mark.slow
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", MANAGERS)
def test_every_fault_from_another_thread(tokenizer, name, protocol):
    batch = make_batch(tokenizer, RESPONSES)
    with make_manager(name, protocol, tokenizer, obey, **OPTIONS) as manager, ThreadPoolExecutor(1) as thread:
        rewards, infos = thread.submit(score, manager, protocol, batch).result()
    assert column(infos, "status") == STATUSES
    assert rewards.sum(1).tolist() == REWARDS
    assert column(infos, "has_reward") == [status == "ok" for status in STATUSES]


@pytest.mark.slow
@pytest.mark.extended
def test_every_fault_inside_a_ray_actor(tokenizer):
    @ray.remote
    class Actor:
        async def score(self, name, protocol, tokenizer, batch):
            manager = self.manager = make_manager(name, protocol, tokenizer, obey, **OPTIONS)
            if protocol == "batch":
                return manager(batch).sum(1).tolist()
            return [result["reward_score"] for result in await run_rows(manager, batch)]

        async def descendants(self):
            import psutil

            return [child.pid for child in psutil.Process().children(recursive=True)]

    ray.init(address="local", num_cpus=1, include_dashboard=False)
    try:
        actor, batch = Actor.remote(), make_batch(tokenizer, RESPONSES)
        for name in MANAGERS:
            for protocol in PROTOCOLS:
                assert ray.get(actor.score.remote(name, protocol, tokenizer, batch)) == REWARDS
        workers = ray.get(actor.descendants.remote())
        assert workers
        ray.kill(actor)
        wait_until(lambda: all(map(is_gone, workers)))
    finally:
        ray.shutdown()


RAGGED = [
    {"score": 1, "acc": True, "pred": "4", "steps": [1, 2], "detail": {"a": 1}, "note": 3, "status": "mine"},
    {"score": np.float32(0.5), "pred": None, "steps": [1], "note": "text", "late": torch.tensor(2.0)},
    0.0,
    None,
    {"score": True, "pred": 7, "steps": np.arange(3), "late": float("nan"), "has_reward": "yes"},
]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", MANAGERS)
def test_ragged_results_stay_aligned_for_verls_metrics(tokenizer, name, protocol):
    batch = make_batch(tokenizer, ["x"] * len(RAGGED), truths=RAGGED)
    declared = {"note": "", "late": 0.0, "user_has_reward": ""} if protocol == "loop" else {}
    options = {"isolation": "thread", "concurrency": 1, "extra_keys": declared}
    with make_manager(name, protocol, tokenizer, run_truth, **options) as manager:
        rewards, infos = score(manager, protocol, batch)
    table = {key: column(infos, key) for key in infos[0]}
    assert all(info.keys() == table.keys() for info in infos)
    assert rewards.sum(1).tolist() == [1, 0.5, 0, 0, 1]
    assert table["acc"] == [True, 0.5, 0, 0, 1]
    assert table["pred"] == ["4", "", "", "", "7"]
    assert table["steps"] == ["[1, 2]", "[1]", "", "", "[0, 1, 2]"]
    assert table["note"] == ["3", "text", "", "", ""]
    assert table["late"] == [0, 2, 0, 0, 0]
    assert (table["user_status"][0], table["user_has_reward"][4]) == ("mine", "yes")
    metrics = process_validation_metrics(["s"] * 2, ["u"] * 2, {key: values[1:4:2] for key, values in table.items()})
    assert metrics["s"]["has_reward"]["mean@2"] == 0.5
    assert "maj@2/mean" in metrics["s"]["acc"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", MANAGERS)
def test_a_broken_function_stops_the_run_for_good(tokenizer, name, protocol):
    with make_manager(name, protocol, tokenizer, obey) as manager:
        with pytest.raises(ScoringError, match=r"(?s)ZeroDivisionError.*functions\.py"):
            score(manager, protocol, make_batch(tokenizer, ["raise", "raise", "raise", "none", "1"] * 8))
        with pytest.raises(ScoringError, match="ZeroDivisionError"):
            score(manager, protocol, make_batch(tokenizer, ["1"]))


def test_the_batch_call_works_inside_a_running_loop(tokenizer):
    async def one(data_source, solution_str, ground_truth, extra_info):
        await asyncio.sleep(0)
        return 1

    async def call():
        return make_manager("naive", "batch", tokenizer, one)(make_batch(tokenizer, ["a"]))

    assert asyncio.run(call()).sum() == 1


def test_a_batch_that_breaks_down_leaves_the_garbage_collector_as_it_was(tokenizer):
    before = gc.get_threshold()
    manager = make_manager("naive", PROTOCOLS[0], tokenizer, obey, isolation="thread")
    with manager, pytest.raises(ScoringError):
        manager(make_batch(tokenizer, ["raise"] * 32))
    assert gc.get_threshold() == before
