"""What the commands do, from Python."""

import asyncio
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest

from reward_managers import (
    ConfigError,
    DataFile,
    InputError,
    Sample,
    Scorer,
    audit_reward,
    diff_scores,
    read_ledger,
    score_file,
)
from tests.support.cli import gsm8k, write_jsonl

ROWS = [gsm8k("#### 18", prompt="9 + 9?"), gsm8k("#### 180", prompt="9 + 9?")]


def lenient(data_source, solution_str, ground_truth, extra_info):
    return ground_truth in solution_str


def test_results_go_into_pandas_under_a_running_event_loop(tmp_path):
    async def notebook_cell():
        before = score_file(write_jsonl(tmp_path / "in.jsonl", ROWS))
        with Scorer(lenient, isolation="thread") as scorer:
            after = pd.DataFrame(score_file(pd.DataFrame(ROWS), scorer))
            return after, diff_scores(before, after), audit_reward(ROWS, scorer)

    after, difference, audit = asyncio.run(notebook_cell())
    assert after["reward"].tolist() == [1, 1]
    assert pd.DataFrame(difference.sources).T["wrong_to_right"].tolist() == [1] and "wrong>right" in str(difference)
    assert "hack pays: near miss" in pd.DataFrame(audit.findings)["kind"].tolist() and not audit.passed


def test_a_reward_is_a_scorer_a_function_a_file_or_overrides(tmp_path):
    (tmp_path / "reward.yaml").write_text("reward:\n  reward_kwargs:\n    verifiers: {mine: math}\n")
    rows = DataFile(
        [{"solution": "#### 18", "answer": 18}], response_column="solution", ground_truth_column="answer", source="mine"
    )
    for reward in (tmp_path / "reward.yaml", ["reward.reward_kwargs.verifiers.mine=math"], lenient):
        assert score_file(rows, reward, isolation="thread")[0]["score"] == 1
    with Scorer() as scorer:
        assert score_file(rows, scorer, verifiers={"mine": "math"})[0]["score"] == 1
        with pytest.raises(ConfigError, match="row 1: data_source 'mine' has no verifier"):
            score_file(rows, scorer)


def test_a_data_frame_reads_as_the_parquet_file_that_it_came_from(tmp_path):
    row = {"data_source": "searchR1_nq", "prompt": [{"role": "user", "content": "Where?"}], "n_tokens": None}
    row |= {"reward_model": {"ground_truth": {"target": ["Paris", "Lutetia"]}}}
    table = pa.Table.from_pylist(
        [row | {"responses": ["<answer>Paris</answer>", None]}, row | {"responses": ["x"], "n_tokens": 1}]
    )
    table.to_pandas().to_parquet(tmp_path / "in.parquet")
    expected = score_file(tmp_path / "in.parquet")
    assert [row["score"] for row in expected] == [1, 0, 0]
    assert score_file(pd.read_parquet(tmp_path / "in.parquet")) == score_file(table) == expected


@pytest.mark.parametrize(
    ("data", "message"), [(ROWS[0], "not a dict"), (["text"], "row 1: a row is a mapping"), ([], "there are no rows")]
)
def test_what_is_not_rows_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        score_file(data)


def test_an_option_in_the_wrong_place_or_without_effect_is_named(caplog):
    with pytest.raises(ConfigError, match=r"DataFile\(data, source=\.\.\.\)"):
        audit_reward(ROWS, source="mine")
    with pytest.raises(ConfigError, match="'point' or 'comma'"):
        DataFile(ROWS, decimal=",")
    score_file(ROWS, ["reward_manager=prime", "reward.reward_kwargs.process_reward.enable=true"])
    assert "process_reward is not applied" in caplog.text


def test_an_audit_leaves_a_scorers_ledger_alone_and_needs_no_groups(tmp_path):
    ledger = str(tmp_path / "runs.db")
    with Scorer(ledger=ledger, group_reward="length") as scorer:
        report = audit_reward(ROWS, scorer)
        scorer.score([Sample("openai/gsm8k", "#### 18", "18", group_id=0, n_tokens=2)])
    assert report.passed and "does not try group_reward" in str(report)
    assert len(list(read_ledger(ledger).rollouts())) == 1


@pytest.mark.slow
def test_neither_torch_nor_the_command_line_is_imported():
    program = f"""
import sys
sys.modules["torch"] = None
from reward_managers import audit_reward, diff_scores, score_file
rows = score_file({ROWS})
assert audit_reward(rows).passed and diff_scores(rows, rows).sources
assert "reward_managers.cli" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
