"""Each cell of the table in docs/guides/verl.md, on the version that it is about."""

import re
from collections import Counter

import pytest

from reward_managers import read_ledger
from tests.verl_versions import runs

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.timeout(1200)]

COLUMNS = ("word", "group_reward", "exclude", "process_reward")
TABLE = {
    version: dict(zip(COLUMNS, cells.split(" | "), strict=True))
    for version, cells in re.findall(r"^\| (\d\.\d+\.\d+) \| ([\w |]*) \|$", runs.MANUAL, re.MULTILINE)
}
each_version = pytest.mark.parametrize("version", runs.VERSIONS)


@pytest.fixture
def outcomes(launched, version):
    return launched(version)[1].result()


def first_update(outcome, *keys):
    assert outcome["updates"], outcome["error"]
    return {row["text"]: tuple(row[key] for key in keys) for row in outcome["updates"][0]}


def assert_stops(outcome, *words):
    assert "ConfigError" in (outcome["error"] or "") and not outcome["updates"], outcome["error"]
    assert not outcome.get("logged"), "It stopped only after its first validation."
    assert all(word in outcome["error"] for word in words), outcome["error"]


def test_the_table_has_the_tested_versions():
    assert list(TABLE) == runs.VERSIONS


@each_version
def test_the_word(outcomes, version):
    if TABLE[version]["word"] == "stops":
        assert_stops(outcomes["contradiction"], f"is verl {version}", '"Older versions and forks" in docs/guides/verl')
    else:
        assert TABLE[version]["word"] == "yes"
        assert "=naive contradicts reward_manager=dapo" in outcomes["contradiction"]["error"]
    (active,) = re.findall("reward-managers.* is active.*", outcomes["guards"]["printed"])
    assert "dapo" in active.lower() and "ledger.db" in active


@each_version
def test_guards_and_deadlines_with_that_versions_keys(launched, outcomes, version):
    assert b"It runs in a thread" not in (launched(version)[0] / "log.txt").read_bytes()
    assert first_update(outcomes["guards"], "reward", "status") == {
        "#### 7": (2, "ok"),
        "#### 6": (0, "ok"),
        "a b c d e f g h i j k l m n o p q r s t u v w x y z #### 7": (2 - 5 / 8, "ok"),
        "crash": (0, "error"),
        "hang": (0, "timeout"),
    }
    assert "ScoringError" in outcomes["guards"]["error"] and "crashed" in outcomes["guards"]["error"]
    assert len(outcomes["guards"]["updates"]) == 2


@each_version
def test_verifiers(outcomes, version):
    assert outcomes["verifiers"]["error"] is None
    rows = first_update(outcomes["verifiers"], "score", "status")
    assert (rows["#### 7"], rows["#### 6"], rows["crash"]) == ((1, "ok"), (0, "ok"), (0, "error"))


@each_version
def test_validation_votes_only_where_a_source_has_a_pred(outcomes, version):
    metrics = outcomes["verifiers"]["logged"][0]
    assert metrics["val-core/openai/gsm8k/acc/mean@2"] == metrics["val-core/math_dapo/acc/maj@2/mean"] == 1
    assert not any("gsm8k/acc/maj" in key for key in metrics)


@each_version
def test_turns_are_read_by_the_mask_and_paid_on_the_policys_tokens(outcomes, version):
    rows = first_update(outcomes["verifiers"], "score", "reward", "on_policy_tokens")
    assert rows["Ask. #### 7\nI give up."][0] == 0
    score, reward, on_policy_tokens = rows["#### 7\n #### 6\n"]
    assert score == 1 and reward > 0 and on_policy_tokens == [reward]
    # The length reward, where there is one, takes 0.25 from the longest rollout.
    last_turn = 1.125 if TABLE[version]["group_reward"] == "stops" else 0.875
    assert rows["Ask. Told. Done."][2] == [0.125, last_turn]


@each_version
def test_the_ledger_and_its_counts(launched, outcomes, version):
    rollouts = read_ledger(launched(version)[0] / "guards/ledger.db").rollouts()
    counts = Counter((rollout["split"], rollout["step"], rollout["status"]) for rollout in rollouts)
    assert sum(count for (_, step, _), count in counts.items() if step == 3) == 8
    assert {key: count for key, count in counts.items() if key[1] < 3} == {
        ("val", 0, "ok"): 2,
        ("train", 1, "ok"): 6,
        ("train", 1, "error"): 1,
        ("train", 1, "timeout"): 1,
        ("train", 2, "error"): 8,
    }
    before, first, _ = outcomes["guards"]["logged"]
    assert (before["val/n_rollouts"], first["training/n_rollouts"], first["training/n_rollouts_w_reward"]) == (2, 8, 6)


@each_version
def test_group_reward(outcomes, version):
    if TABLE[version]["group_reward"] == "stops":
        assert_stops(outcomes["group_reward"], "group_reward")
    else:
        assert TABLE[version]["group_reward"] == "yes"
        # In both groups it is the shortest rollout, and right.
        assert first_update(outcomes["verifiers"], "reward")["#### 7"] == (1 + 0.5 * 0.5,)


@each_version
def test_excluding_rows(outcomes, version):
    cell = TABLE[version]["exclude"]
    if cell == "stops":
        assert_stops(outcomes["exclude_failed"], "exclude_failed")
        assert_stops(outcomes["exclude_truncated"], "exclude_truncated")
        return
    if cell != "yes":
        assert cell == "new workers"
        assert_stops(outcomes["exclude_truncated"], "exclude_truncated", "use_legacy_worker_impl=disable")
    (update,) = outcomes["verifiers"]["updates"]
    assert {row["text"][:9]: row["advantage"] for row in update if not row["in_loss"]} == {"and so on": 0, "crash": 0}
    assert sum(row["advantage"] for row in update) == pytest.approx(0, abs=1e-3)


@each_version
def test_by_default_an_outage_is_excluded_or_else_gets_its_groups_mean(outcomes, version):
    cell = TABLE[version]["exclude"]
    for name in outcomes.keys() & {"outage", "outage_new_workers"}:
        excludes = cell == "yes" or name == "outage_new_workers"
        assert outcomes[name]["error"] is None
        assert first_update(outcomes[name], "reward", "advantage", "in_loss")["down"] == (1.3333, 0, not excludes)
        # In the second step, every rollout meets the outage.
        assert len(outcomes[name]["updates"]) == (1 if excludes else 2)


@each_version
def test_process_rewards_stop_every_legacy_trainer(outcomes, version):
    assert TABLE[version]["process_reward"] == ("v1 trainer" if runs.parts(version) >= (0, 9) else "stops")
    assert_stops(outcomes["process_reward"], "process_reward")


@pytest.mark.parametrize("version", ["0.6.0", "0.6.1", "0.7.0"])
def test_an_agent_loop_outside_the_trainer_scores_with_our_manager(outcomes):
    assert outcomes["verifiers"]["scored_in_loop"] == [["ok", 1]]


@pytest.mark.parametrize("version", ["0.7.0"])
def test_a_function_still_sees_the_agent_loops_tool_fields_and_the_column_of_reward_fn_key(outcomes):
    assert set(first_update(outcomes["tool_fields"], "tool_note_seen", "source_seen").values()) == {(True, "sums")}


@pytest.mark.parametrize("version", ["0.7.0"])
def test_a_reward_that_an_agent_loop_sets_is_never_replaced(outcomes):
    assert first_update(outcomes["self_scored"], "reward") == {"#### 6": (0.75,)}
    assert "on some rollouts of this batch and not on others" in outcomes["mixed"]["error"]
    assert not outcomes["mixed"]["updates"]


@pytest.mark.parametrize("version", ["0.5.0"])
def test_a_run_without_the_word_is_verls_even_in_a_process_that_had_it(outcomes):
    (update,) = outcomes["no_word"]["updates"]
    assert {row["reward"] for row in update} == {0, 2}
    assert not any("status" in row for row in update)


@pytest.mark.parametrize("version", ["0.5.0"])
def test_the_newer_keys_are_not_ignored(outcomes):
    assert_stops(outcomes["new_keys"], "group_reward")
    assert_stops(outcomes["new_function_key"], "reads custom_reward_function")
    assert_stops(outcomes["new_server_key"], "reads reward_model.sandbox_fusion")
    assert_stops(outcomes["subclass_new_keys"], "did not get verifiers", "reward_model.reward_kwargs")


@pytest.mark.parametrize("version", ["0.5.0"])
def test_a_registered_subclass_is_joined_without_the_word(outcomes):
    assert "is active: manager Mine" in outcomes["subclass"]["printed"]
    assert first_update(outcomes["subclass"], "reward", "status")["#### 7"] == (2, "ok")
