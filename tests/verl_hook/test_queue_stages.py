"""The stages between verl's real replay buffer, TransferQueue and advantage, without a model."""

import asyncio

import pytest
import torch
import transfer_queue
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer, ReplayBufferAsync
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from benchmarks.trainer_stages import Trainer, enqueue, start_queue
from reward_managers import ConfigError, Sample, Scorer
from reward_managers.integrations.verl import private_names
from reward_managers.integrations.verl.prime.batch import TrainerBatch

pytestmark = pytest.mark.slow

NUMBER = {"compute_score": lambda sample: float(sample.reply), "signature": "sample", "isolation": "thread"}


@pytest.fixture(scope="module")
def queue(cluster):
    start_queue()
    yield
    transfer_queue.close()


@pytest.fixture(autouse=True)
def empty_queue(queue):
    if keys := list((transfer_queue.kv_list("train") or {}).get("train", ())):
        transfer_queue.kv_clear(keys, "train")


def groups(source="numbers", truth="", **replies):
    return [
        Sample(source, reply, truth, group_id=group, n_tokens=2 + row)
        for group, texts in replies.items()
        for row, reply in enumerate(texts.split())
    ]


def filtering(metric, buffer_class=ReplayBuffer):
    options = {"train_batch_size": 1, "gen_batch_size": 1, "refill_fn": lambda prompts: None}
    return Trainer(buffer_class, filter_groups_metric=metric, **options)


def read(batch, field="rm_scores"):
    """Each group's values on its rollouts' last tokens, in the order of generation."""
    found = {}
    keys = sorted(batch.keys, key=lambda key: int(key.split("_")[1]))
    for key, row in zip(keys, transfer_queue.kv_batch_get(keys, "train", [field])[field].unbind(), strict=True):
        found.setdefault(key.split("_")[0], []).append(float(row[-1]))
    return found


@pytest.mark.parametrize("buffer_class", [ReplayBuffer, ReplayBufferAsync])
@pytest.mark.parametrize("metric", ["acc", "reward"])
@pytest.mark.parametrize("exclude", [True, False])
def test_failures_give_the_filter_no_variance(exclude, metric, buffer_class):
    trainer = filtering(metric, buffer_class)
    expected = {"mixed"} if exclude else {"mixed", "constant", "lone"}
    with Scorer(**NUMBER, exclude_failed=exclude) as scorer, trainer.joined(scorer):
        enqueue(scorer, groups(constant="1 fail 1", lone="fail 1 fail", dead="fail fail fail", mixed="1 fail 0"))
        batch, metrics = trainer.replay_buffer.sample(global_steps=1, partition_id="train", batch_size=len(expected))
    assert set(read(batch)) == expected
    assert metrics["training/filter_groups/evicted_samples"] == 4 - len(expected)


def test_the_filter_sees_the_group_reward():
    trainer = filtering("reward")
    with Scorer(group_reward="majority_vote") as scorer, trainer.joined(scorer):
        enqueue(scorer, groups("openai/gsm8k", None, agreed="A:1 A:1 A:1", split="A:1 A:2 A:2"))
        assert read(trainer.advantages(1)) == {"split": [0, 1, 1]}


def test_a_filter_on_acc_stops_a_run_that_has_no_ground_truth():
    trainer = filtering("acc")
    with Scorer(group_reward="majority_vote") as scorer, trainer.joined(scorer):
        enqueue(scorer, groups("openai/gsm8k", None, split="A:1 A:2 A:2"))
        with pytest.raises(ConfigError, match=r"filter_groups\.metric=reward"):
            trainer.advantages(1)


def plus_ten(samples, verdicts):
    return [verdict.reward + 10 for verdict in verdicts]


def test_a_group_reward_is_applied_once_across_a_resume(tmp_path):
    with Scorer(**NUMBER, group_reward=plus_ten) as scorer:
        first = Trainer(ReplayBufferAsync)
        with first.joined(scorer):
            enqueue(scorer, groups(a="0 1", b="0 1"))
            trained = first.advantages(1)
            transfer_queue.kv_clear(trained.keys, "train")
            # The checkpoint holds one group that has been through the stage, and one that has not.
            enqueue(scorer, groups(late="0 1"))
            transfer_queue.save_checkpoint(str(tmp_path / "queue"))
            transfer_queue.kv_clear(first.advantages(2).keys, "train")
        transfer_queue.load_checkpoint(str(tmp_path / "queue"))
        resumed = Trainer(ReplayBufferAsync)
        with resumed.joined(scorer):
            assert list(read(resumed.advantages(2)).values()) == [[10, 11]] * 2


def test_groups_are_scored_at_the_same_time():
    arrived = []

    async def waits_for_the_others(samples, verdicts):
        arrived.append(samples[0].group_id)
        while len(arrived) < 3:
            await asyncio.sleep(0.01)
        return [7] * len(samples)

    trainer = Trainer()
    with Scorer(**NUMBER, group_reward=waits_for_the_others, concurrency=3) as scorer, trainer.joined(scorer):
        enqueue(scorer, groups(a="0 1", b="0 1", c="0 1"))
        assert list(read(trainer.advantages(3)).values()) == [[7, 7]] * 3


def test_a_failed_group_reward_excludes_its_group_alone():
    def fails_on_a(samples, verdicts):
        return [verdict.reward / (samples[0].group_id != "a") for verdict in verdicts]

    trainer = Trainer()
    with Scorer(**NUMBER, group_reward=fails_on_a, exclude_failed=True) as scorer, trainer.joined(scorer):
        enqueue(scorer, groups(a="0 1", b="0 1"))
        batch = trainer.advantages(2)
    assert read(batch, "response_mask") == {"a": [0, 0], "b": [1, 1]}
    assert read(batch, "advantages") == {"a": [0, 0], "b": pytest.approx([-(0.5**0.5), 0.5**0.5], abs=1e-5)}


def number_or_outage(sample):
    if sample.reply == "down":
        raise ConnectionRefusedError
    return float(sample.reply)


def trained_by_default(trainer, **options):
    with Scorer(**NUMBER | {"compute_score": number_or_outage}, **options) as scorer, trainer.joined(scorer):
        enqueue(scorer, groups(a="1 -1 fail down", b="1 1 1 -1"))
        return trainer.advantages(2)


def test_by_default_a_failure_is_its_groups_lowest_and_an_outage_is_out():
    batch = trained_by_default(Trainer())
    assert read(batch)["a"][:3] == [1, -1, -1]
    assert read(batch, "response_mask") == {"a": [1, 1, 1, 0], "b": [1] * 4}
    assert read(batch, "advantages")["a"] == pytest.approx([2 / 3**0.5, -(3**-0.5), -(3**-0.5), 0], abs=1e-5)


def test_a_failure_is_lowered_after_the_group_reward():
    assert read(trained_by_default(Trainer(), group_reward="length"))["a"][:3] == [1.5, -1.5, -1.5]


@pytest.mark.parametrize(
    "obstacle",
    [
        lambda trainer: trainer.config.algorithm.update(use_pf_ppo=True),
        lambda trainer: delattr(trainer, "actor_rollout_wg"),
    ],
    ids=["use_pf_ppo", "a custom trainer"],
)
def test_where_no_row_can_be_excluded_an_outage_gets_the_mean_and_no_advantage(obstacle):
    trainer = Trainer()
    obstacle(trainer)
    batch = trained_by_default(trainer)
    assert read(batch)["a"] == pytest.approx([1, -1, -1, -1 / 3])
    assert read(batch, "response_mask")["a"] == [1] * 4
    assert read(batch, "advantages")["a"][3] == pytest.approx(0, abs=1e-6)


def test_primes_outcome_has_the_score_once_and_the_kl_penalty_of_every_sequence():
    def sequence(length):
        scores = torch.eye(length)[-1]
        masks = dict.fromkeys(("response_mask", "loss_mask"), torch.ones(length))
        tensors = {**masks, "rm_scores": scores, "token_level_rewards": scores - 0.1}
        return {**tensors, "extra_fields": {"reward_extra_info": {"acc": 1}}}

    rows = list_of_dict_to_tensordict([sequence(1), sequence(3), sequence(4)])
    batch = transfer_queue.kv_batch_put(["a_0_0", "a_0_1", "a_1_0"], "train", rows)
    outcomes = TrainerBatch(batch, [False] * 3, "reward", with_kl=True).rollouts.outcomes
    assert outcomes.tolist() == pytest.approx([0.6, 0.6])


@pytest.mark.parametrize("name", ["POLL", "FILTER_GROUPS", "COMPUTE_ADVANTAGE", "UPDATE_ACTOR", "DATA_PARALLEL_RANKS"])
def test_a_verl_without_a_private_name_stops_the_run_at_its_start(name, monkeypatch):
    monkeypatch.setattr(private_names, name, "_renamed")
    with (
        Scorer(exclude_failed=True) as scorer,
        pytest.raises(ConfigError, match=r"(exclude_failed|filter_groups) needs \w+\._renamed"),
        filtering("acc").joined(scorer),
    ):
        pytest.fail("training began")
