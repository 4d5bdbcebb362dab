"""The stages in verl's real sync, async and legacy trainers, on rollouts whose rewards are known beforehand."""

import math
import re
from collections import Counter
from itertools import groupby
from statistics import fmean, stdev

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from verl import DataProto
from verl.trainer.ppo.ray_trainer import compute_advantage

from reward_managers import read_ledger
from reward_managers.rollouts.messages import prompt_id
from tests.support import verl_script as script
from tests.support.same_verdicts import GROUP_SIZE
from tests.support.verl_runs import read_lines
from tests.support.verl_scenarios import MODES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

STEPS = range(1, len(script.ESTIMATORS) + 1)


@pytest.fixture(scope="module", params=MODES)
def scripted(request, started):
    run = started[request.param].result()
    assert run.status == 0, run.output[-6000:]
    run.mode = request.param
    return run


def trained_on(run, step):
    """The step's tensors, with the rollout that each row plays and the rows that should survive."""
    batch = torch.load(run.folder / f"step{step}.pt")
    groups = [group for group, _ in batch["scripts"]]
    rollouts = [script.GROUPS[group][session] for group, session in batch["scripts"]]
    kept = [row for row, rollout in enumerate(rollouts) if rollout.status == "ok" and not rollout.cut_off]
    if batch["estimator"] in ("grpo", "rloo"):
        sizes = Counter(groups[row] for row in kept)
        kept = [row for row in kept if sizes[groups[row]] > 1]
    return batch | {"groups": groups, "rollouts": rollouts, "kept": kept}


def row_of(batch, rollout):
    row = batch["rollouts"].index(rollout)
    return {name: batch[name][row] for name in ("rm_scores", "response_mask", "returns")}


def turn_ends(mask):
    return [at for at, own in enumerate(mask.tolist()) if own and not mask[at + 1 : at + 2].any()]


def accuracy_of(rollout):
    """A shut gate takes the reward of a right answer, and leaves its `acc`."""
    return rollout.acc if rollout.acc is not None else 1 if rollout.reason == "gate:format" else rollout.reward


def test_the_run_says_once_that_we_are_active(scripted):
    (line,) = re.findall(r"reward-managers \S+ is active: (.*)", scripted.output)
    manager = {"sync": "dapo", "colocate_async": "naive", "legacy": "Mine", "one_step_off": "prime"}[scripted.mode]
    assert line.startswith(f"manager {manager}; scoring with the verifiers ")
    assert f"plain=math, gated=task+format, graded=graded; ledger {scripted.ledger} (run " in line
    assert "majority_vote, length, pairwise_judge, by_rank; exclude_failed; exclude_truncated; turned off: " in line
    assert line.endswith("(max_failure_rate=1)")


@pytest.mark.parametrize("step", [1, 2, 3, 4], ids=script.ESTIMATORS[:4])
def test_advantages_are_verls_own_on_the_survivors_and_nothing_elsewhere(scripted, step):
    batch = trained_on(scripted, step)
    assert batch["estimator"] == script.ESTIMATORS[step - 1] or scripted.mode == "one_step_off"
    kept = batch["kept"]
    out = [row for row in range(len(batch["groups"])) if row not in kept]
    assert batch["rm_scores"][kept].sum(-1).tolist() == [batch["rollouts"][row].reward for row in kept]
    tensors = {name: batch[name][kept] for name in ("response_mask", "values")}
    survivors = DataProto.from_dict(
        {**tensors, "token_level_rewards": batch["rm_scores"][kept]},
        {"uid": np.array([batch["groups"][row] for row in kept], dtype=object)},
    )
    verls = compute_advantage(survivors, batch["estimator"], config=OmegaConf.create({"gamma": 1.0})).batch
    mask = tensors["response_mask"]
    assert mask.any(-1).all()
    assert (verls["advantages"] * mask).abs().max() > 0.1
    for name in ("advantages", "returns"):
        assert ((batch[name][kept] - verls[name]) * mask).abs().max() < 1e-6
    assert len(out) >= 11
    assert not any(batch[name][out].any() for name in ("advantages", "returns", "response_mask"))


@pytest.mark.parametrize("step", [1, 2, 3, 4], ids=script.ESTIMATORS[:4])
def test_the_loss_is_a_mean_over_the_survivors_alone(scripted, step):
    batch = trained_on(scripted, step)
    sums, counts = (batch["advantages"] * batch["response_mask"]).sum(-1), batch["response_mask"].sum(-1)
    mini_batches = [list(rows) for _, rows in groupby(batch["kept"], lambda row: row // GROUP_SIZE)]
    if scripted.mode in ("colocate_async", "legacy"):  # seq-mean-token-mean
        loss = -(sums / counts)[batch["kept"]].mean()
    else:
        loss = -fmean(sums[rows].sum() / counts[rows].sum() for rows in mini_batches)
    assert scripted.steps[step]["actor/pg_loss"] == pytest.approx(float(loss), abs=1e-5)


def test_a_reward_that_is_constant_apart_from_failures_gives_no_advantage(scripted):
    batch = trained_on(scripted, script.CONSTANT)
    assert set(batch["rm_scores"].sum(-1).tolist()) == {0, 0.5}
    assert batch["response_mask"].any()
    assert not batch["advantages"].any()


def test_metrics_count_the_excluded_and_leave_out_their_fallbacks(scripted):
    for step in STEPS:
        batch, metrics = trained_on(scripted, step), scripted.steps[step]
        rewards = [batch["rollouts"][row].reward for row in batch["kept"]]
        assert metrics["training/excluded/n_rollouts"] == 24 - len(rewards)
        assert metrics["training/excluded/n_lone_survivors"] == (step <= 2)
        assert metrics.get("critic/score/mean") == (pytest.approx(fmean(rewards)) if rewards else None)


def test_a_step_with_no_row_left_is_skipped_and_nothing_logs_nan(scripted):
    for step in STEPS:
        metrics, skipped = scripted.steps[step], step == script.ALL_FAIL
        assert metrics["training/excluded/skipped_update"] == skipped
        assert [name for name, value in metrics.items() if value is None or not math.isfinite(value)] == []
        for model in ("actor",) if scripted.mode == "one_step_off" else ("actor", "critic"):
            assert (metrics.get(f"{model}/grad_norm", 0) > 0) != skipped


@pytest.mark.parametrize("step", [3, 4], ids=script.ESTIMATORS[2:4])
def test_with_verls_tool_loop_only_the_policys_words_count_and_the_reward_is_on_its_token(scripted, step):
    batch = trained_on(scripted, step)
    for rollout in (script.TOOL_SAYS_IT, script.TOOL_CONTRADICTS, script.ENDS_ON_TOOL, script.FUNCTION_ENDS_ON_TOOL):
        row = row_of(batch, rollout)
        ends = turn_ends(row["response_mask"])
        assert len(ends) == sum(map(bool, rollout.turns))
        assert row["rm_scores"][ends[-1]] == row["rm_scores"].sum() == rollout.reward
        assert row["returns"][0] == pytest.approx(rollout.reward, abs=1e-5)


def test_turn_rewards_land_on_each_turns_last_token(scripted):
    row = row_of(trained_on(scripted, 3), script.TURN_REWARDS)
    assert row["rm_scores"][turn_ends(row["response_mask"])].tolist() == [0.25, 1.5]
    assert row["returns"][0] == 1.75


def test_the_ledger_holds_the_shared_verdicts_and_group_rewards_and_what_was_trained_on(scripted):
    recorded = {}
    for row in read_ledger(scripted.ledger).rollouts():
        recorded.setdefault(row["prompt_id"], []).append(row)
    for index in (*range(24), *range(script.FIRST_VALIDATION, len(script.GROUPS))):
        group = script.GROUPS[index]
        rows = recorded[prompt_id(group[0].source, f"{index}. {group[0].prompt}", group[0].truth)]
        assert sorted((row["status"], row["reward"]) for row in rows) == sorted((r.status, r.reward) for r in group)
        if group[0].reason:
            assert {row["reason"] for row in rows} == {group[0].reason}
    # Three different replies, each pair in both orders, and once.
    assert scripted.judge_calls == 3 * 2


def test_validation_sees_the_same_rewards_and_the_true_accuracy(scripted):
    cases, metrics = [rollout for group in script.VALIDATION for rollout in group], scripted.steps[0]
    for source in {case.source for case in cases}:
        own = [case for case in cases if case.source == source]
        accuracy = fmean(map(accuracy_of, own))
        assert metrics[f"val-core/{source}/acc/mean@4"] == pytest.approx(accuracy)
        assert metrics[f"val-aux/{source}/reward/mean@4"] == pytest.approx(fmean(case.reward for case in own))
    assert [name for name in metrics if "/graded/" in name and "maj@" in name] == []
    assert "val-core/plain/acc/maj@4/mean" in metrics


def test_every_row_has_the_same_extra_info(scripted):
    if scripted.mode == "one_step_off":
        pytest.skip("this trainer of verl's cannot dump its validation")
    rows = read_lines(scripted.folder / "validation/0.jsonl")
    assert sum(row["said_3_words"] for row in rows) == 1
    assert Counter(row["declared"] for row in rows) == {"high": 2, "0": 2, "": len(rows) - 4}
    # `note` has the same values, but is not in `extra_keys`. A row leaves its worker before the next is known, so the
    # first to be scored decides the type, and verl decides which that is. tests/scoring has each order's exact values.
    assert len({tuple((key, type(value)) for key, value in row.items() if "note" in key) for row in rows}) == 1
    assert sum(row.get("note_text") == "high" or row["note"] == "high" for row in rows) == 2
    assert not [key for key in rows[0] if key.startswith("reward_managers")]
    assert ("mine" in rows[0]) == (scripted.mode == "legacy")


def assert_only_whole_steps_were_marked_complete(run):
    """`notes` holds the marks as they were each time that verl logged."""
    sizes = {"train": 24, "val": len(script.VALIDATION) * GROUP_SIZE}
    complete = {(split, n, missing) for note in run.notes for (split, _), (done, n, missing) in note.items() if done}
    assert complete == {(split, size, 0) for split, size in sizes.items()}


def test_the_trainer_marks_a_step_complete_when_it_is_whole(scripted):
    assert_only_whole_steps_were_marked_complete(scripted)
    assert [scripted.notes[-1]["train", step][0] for step in STEPS] == [1] * len(STEPS)
    assert [scripted.steps[step]["training/n_rollouts"] for step in STEPS] == [24] * len(STEPS)
    if scripted.mode == "one_step_off":  # it generates a step while it trains on the one before
        assert any(not done for note in scripted.notes for done, *_ in note.values())


@pytest.fixture(scope="module")
def fully_async(started):
    return started["fully_async"].result()


def test_fully_async_records_each_batch_under_its_own_step(fully_async):
    assert fully_async.output.count("is active: manager naive") == 1
    assert "no row is excluded" not in fully_async.output
    steps = Counter((row["split"], row["step"]) for row in read_ledger(fully_async.ledger).rollouts())
    assert [steps["train", step] for step in range(5)] == [0, 24, 24, 24, 24]
    validated = len(script.VALIDATION) * GROUP_SIZE
    assert [steps["val", step] for step in range(4)] == [validated, 0, validated, 0]


def test_fully_async_marks_its_batches_complete_and_logs_their_counts(fully_async):
    assert_only_whole_steps_were_marked_complete(fully_async)
    assert [fully_async.notes[-1]["train", step][0] for step in (1, 2, 3)] == [1, 1, 1]
    logged = [entry["data"] for entry in read_lines(fully_async.folder / "metrics.jsonl")]
    for name, count in (
        ("training/n_rollouts", 24),
        ("val/n_rollouts", len(script.VALIDATION) * GROUP_SIZE),
    ):
        assert {data[name] for data in logged if name in data} == {count}
    batches = [data for data in logged if "training/global_step" in data]
    assert [data["training/issued_at_step"] for data in batches] == [data["training/global_step"] for data in batches]
    assert batches[0]["training/graded/status/error"] == 7
    assert {"training/reward_component/acc", "training/zero_variance_group_share", "timing_s/group_stage"} < {
        *batches[0]
    }


def test_fully_async_trains_on_the_survivors_alone_with_a_loss_that_raises_on_an_empty_mask(fully_async):
    logged = [entry["data"] for entry in read_lines(fully_async.folder / "metrics.jsonl")]
    batches = [data for data in logged if "training/global_step" in data]
    groups = [[one.reward for one in group if one.status == "ok" and not one.cut_off] for group in script.BATCHES[0]]
    rewards = [reward for group in groups if len(group) > 1 for reward in group]
    advantages = [(reward - fmean(group)) / stdev(group) for group in groups if len(group) > 1 for reward in group]
    assert len(batches) >= 2
    for metrics in batches:
        assert metrics["training/excluded/n_rollouts"] == 24 - len(rewards)
        assert metrics["training/excluded/n_lone_survivors"] == 1
        assert metrics["critic/score/mean"] == pytest.approx(fmean(rewards))
        assert metrics["critic/advantages/max"] == pytest.approx(max(advantages), abs=1e-4)
        assert metrics["critic/advantages/min"] == pytest.approx(min(advantages), abs=1e-4)
        assert metrics["actor/grad_norm"] > 0
        assert "actor/rollout_corr/kl" in metrics
        assert [name for name, value in metrics.items() if value is None or not math.isfinite(value)] == []


def test_fully_async_trains_and_validates_on_our_rewards(fully_async):
    trained = sorted(row["score"] for row in read_lines(fully_async.folder / "trained_on/1.jsonl"))
    assert len(trained) == 24
    # Two of its processes log, in any order and under steps of their own.
    logged = [entry["data"] for entry in read_lines(fully_async.folder / "metrics.jsonl")]
    name = "val-aux/ranked/reward/mean@4"
    assert next(data[name] for data in logged if name in data) == 0.75


def test_fully_async_does_not_end_as_a_success_when_scoring_breaks(fully_async):
    assert fully_async.status == 1
    assert re.search(r"The run ends here\. ScoringError: Scoring failed", fully_async.output)
    assert fully_async.survivors == []
