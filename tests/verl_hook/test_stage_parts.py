"""The parts of the stages that need no Ray, on cases that one CPU worker never meets."""

import asyncio
import random

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from verl import DataProto

from reward_managers import ConfigError, DAPORewardManager, NaiveRewardManager
from reward_managers.config import Options
from reward_managers.integrations.verl.managers.handoff import HANDOFF_KEY, mask_text, read_mask
from reward_managers.integrations.verl.trainers.agent_workers import INFO_KEY
from reward_managers.integrations.verl.trainers.ended_groups import EndedRollout, TrainerGroupStage
from reward_managers.integrations.verl.trainers.exclusion import BatchRow, Exclusion, plan_update
from reward_managers.integrations.verl.trainers.padded_batches import PaddedStages
from tests.support.batches import loop_config, make_batch, objects

OK = {"score": 1.0, "acc": 1.0, "has_reward": True, "status": "ok", "excluded": False}
FAILED = {"score": 0.0, "acc": 0.0, "has_reward": False, "status": "error", "excluded": False}


def test_a_mask_survives_its_text():
    rng = random.Random(0)
    for _ in range(200):
        mask = [rng.randrange(2) for _ in range(rng.randrange(1, 12))]
        found = read_mask(mask_text(mask), len(mask))
        assert ([1] * len(mask) if found is None else found.tolist()) == mask


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_no_mini_batch_is_empty_and_no_survivor_is_dropped_on_any_number_of_ranks(ranks):
    rng = random.Random(ranks)
    for _ in range(100):
        left_out = [rng.random() < 0.85 for _ in range(16)]
        plan = plan_update(left_out, mini_batch_size=4, shares=ranks, shuffle=True)
        assert {row for row in range(16) if not left_out[row]} <= set(plan.rows)
        if plan.rows:
            # verl gives each rank a stretch of the rows, and each rank takes a slice of it for each mini-batch.
            kept = ~np.array(left_out)[plan.rows].reshape(ranks, -1, 4 // ranks)
            assert kept.any(axis=(0, 2)).all()
            assert plan.settings["global_batch_size"] * kept.shape[1] == pytest.approx(kept.sum())
            assert plan.settings["dataloader_kwargs"] == {"shuffle": False}


@pytest.mark.parametrize(("estimator", "n", "lone"), [("grpo", 2, True), ("grpo", 1, False), ("gae", 2, False)])
def test_a_rollout_of_two_sequences_is_still_a_lone_survivor(estimator, n, lone):
    config = OmegaConf.create({"algorithm": {"adv_estimator": estimator}, "actor_rollout_ref": {"rollout": {"n": n}}})
    rows = [BatchRow("a", "a_0", False), BatchRow("a", "a_0", False), BatchRow("a", "a_1", True)]
    exclusion = Exclusion(config, Options())
    assert exclusion.decide(rows, lambda row: 5) == [lone, lone, True]
    assert exclusion.metrics({})["training/excluded/n_rollouts"] == 1 + lone


def test_every_sequence_of_a_rollout_gets_its_reward_on_a_policy_token():
    masks = [torch.tensor([1, 1, 0]), torch.tensor([1, 0, 1, 0])]
    rollout = EndedRollout(dict(OK), b"", "a", masks, [torch.tensor([0, 0, 2.0]), torch.tensor([0, 0, 0, 2.0])])
    TrainerGroupStage(None, None, {}).finish([rollout])
    assert [rewards.tolist() for rewards in rollout.rewards] == [[0, 2, 0], [0, 0, 2, 0]]


def generated(stages, *infos, is_part=False):
    columns = {INFO_KEY: objects([dict(info) for info in infos]), HANDOFF_KEY: objects([None] * len(infos))}
    tensors = {"response_mask": torch.ones(len(infos), 1), "rm_scores": torch.ones(len(infos), 1)}
    output = DataProto.from_dict(tensors, columns)
    stages.finish(DataProto(non_tensor_batch={"uid": objects(["a"] * len(infos))}), output, is_part)
    return output


def padded_stages():
    return PaddedStages(None, TrainerGroupStage(None, None, {}), Exclusion(None, Options()))


def test_a_first_row_that_failed_gets_the_keys_of_the_others_and_no_vote():
    output = generated(padded_stages(), FAILED, OK | {"pred": "7", "b": 2}, OK | {"a": "text", "b": 3})
    assert output.meta_info["reward_extra_keys"] == [*OK, "a", "b", "pred"]
    columns = {key: output.non_tensor_batch[key].tolist() for key in ("a", "b", "pred")}
    assert columns == {"a": ["", "", "text"], "b": [0, 2, 3], "pred": [None, "7", None]}


@pytest.mark.parametrize("notes", [(1, "high"), ("high", 1)])
def test_a_key_that_is_text_from_one_worker_and_a_number_from_another_is_text_on_all_rows(notes):
    output = generated(padded_stages(), *(OK | {"note": note} for note in notes))
    assert [info["note"] for info in output.non_tensor_batch["reward_extra_info"]] == list(map(str, notes))


def test_a_failure_is_lowered_to_its_own_groups_lowest_in_a_padded_batch():
    columns = {INFO_KEY: objects([dict(info) for info in (FAILED, OK, OK, FAILED)]), HANDOFF_KEY: objects([None] * 4)}
    tensors = {"response_mask": torch.ones(4, 1), "rm_scores": torch.tensor([[0.0], [-1], [-2], [0]])}
    output = DataProto.from_dict(tensors, columns)
    padded_stages().finish(DataProto(non_tensor_batch={"uid": objects(list("abab"))}), output)
    assert output.batch["rm_scores"].flatten().tolist() == [-2, -1, -2, -1]


def test_a_failure_does_not_pay_in_the_parts_that_gdpo_trains_on():
    stages = PaddedStages(None, TrainerGroupStage(None, None, {}, {"part": None}), Exclusion(None, Options()))
    output = generated(stages, OK | {"part": -3, "other": -3}, OK | {"part": 3}, FAILED, FAILED | {"excluded": True})
    assert output.non_tensor_batch["part"].tolist() == [-3, 3, -3, -1]
    assert output.non_tensor_batch["other"].tolist() == [-3, 0, 0, 0]


def test_groups_that_were_generated_apart_can_be_joined(caplog):
    stages = padded_stages()
    parts = [generated(stages, info, is_part=True) for info in (FAILED, OK | {"late": 1}, OK | {"late": 2})]
    assert DataProto.concat(parts).non_tensor_batch["status"].tolist() == ["error", "ok", "ok"]
    assert caplog.text.count("extra info lacked late") == 1


def test_in_a_trainer_without_the_hook_a_group_reward_is_refused_and_exclusion_warns(tokenizer, caplog):
    batch = make_batch(tokenizer, ["#### 1"], sources=["openai/gsm8k"])
    with pytest.raises(ConfigError, match="group_reward needs whole groups"):
        asyncio.run(NaiveRewardManager(tokenizer, config=loop_config(group_reward="length")).run_single(batch))
    manager = NaiveRewardManager(tokenizer, config=loop_config(exclude_failed=True))
    for _ in range(2):
        asyncio.run(manager.run_single(batch))
    assert caplog.text.count("This trainer is not a supported one") == 1


def my_score(data_source, solution_str, ground_truth, extra_info):
    return 1


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ({}, "scoring with the built-in verifiers; ledger none"),
        ({"compute_score": my_score}, "scoring with the function my_score; ledger none"),
        (
            {"verifiers": {"chat": {"type": "judge", "url": "http://127.0.0.1:9/v1", "model": "secret"}}},
            "scoring with the verifiers chat=judge; ledger none",
        ),
        ({"ledger": "run.db", "run": "one"}, "scoring with the built-in verifiers; ledger run.db (run one)"),
    ],
)
def test_the_active_line(tokenizer, options, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with DAPORewardManager(tokenizer, **options) as manager:
        assert manager.describe().partition(" is active: ")[2].partition("; turned off")[0] == f"manager dapo; {line}"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, []),
        ({"ledger": False}, ["every rollout is accounted for", "no ledger"]),
        ({"verifiers": "verl"}, ["a reward is right", "unconfined"]),
        ({"verifiers": {"math_dapo": {"parts": {"task": {"type": "verl"}}}}}, ["a reward is right", "unconfined"]),
        ({"exclude_failed": False}, ["a reward is right", "exclude_failed=false"]),
        ({"isolation": "thread", "max_failure_rate": 1}, ["one bad sample", "isolation=thread", "max_failure_rate=1"]),
    ],
)
def test_the_active_line_names_each_promise_that_is_turned_off(tokenizer, options, named, tmp_path):
    with DAPORewardManager(tokenizer, **{"ledger": tmp_path / "run.db", **options}) as manager:
        _, *off = manager.describe().split("; turned off: ")
    assert [[text for text in named if text in promise] for promise in off] == ([named] if named else [])
