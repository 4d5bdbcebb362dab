import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest

from recipes import prepare_data

GSM8K = [{"question": f"What is {n} thousand?", "answer": f"It is {n} * 1000.\n#### {n},000"} for n in range(1, 6)]
DAPO = [
    {"prompt": [{"role": "user", "content": f"Double {n}."}], "reward_model": {"ground_truth": str(2 * n)}}
    for n in range(5)
]


def truths(path):
    return [row["reward_model"]["ground_truth"] for row in pyarrow.parquet.read_table(path).to_pylist()]


def prepare(tmp_path, dataset, file, *flags):
    prepare_data.main([dataset, "--file", str(file), "--out", str(tmp_path), *flags])


@pytest.mark.parametrize(
    "rows", [GSM8K, [{"prompt": row["question"], "ground_truth": 1000 * n} for n, row in enumerate(GSM8K, 1)]]
)
def test_gsm8k_from_a_file(tmp_path, rows):
    file = tmp_path / "rows.jsonl.gz"
    file.write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode()))
    prepare(tmp_path, "gsm8k", file, "--val-rows", "2")
    assert truths(tmp_path / "train.parquet") == ["1000", "2000", "3000"]
    assert truths(tmp_path / "val.parquet") == ["4000", "5000"]
    first = pyarrow.parquet.read_table(tmp_path / "train.parquet").to_pylist()[0]
    assert (first["data_source"], first["extra_info"], first["prompt"][0]["role"]) == (
        "openai/gsm8k",
        {"index": 0},
        "user",
    )
    assert first["prompt"][0]["content"].startswith("What is 1 thousand?\n")


def test_a_repeated_problem_is_kept_once_and_so_is_never_in_both_splits(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(DAPO * 3), tmp_path / "published.parquet")
    prepare(tmp_path, "dapo-math", tmp_path / "published.parquet", "--val-rows", "1")
    assert (truths(tmp_path / "train.parquet"), truths(tmp_path / "val.parquet")) == (["0", "2", "4", "6"], ["8"])


@pytest.mark.slow
def test_without_a_file_each_split_comes_from_the_hub(tmp_path, monkeypatch):
    hub = {("openai/gsm8k", "main", "train"): GSM8K[:4], ("openai/gsm8k", "main", "test"): GSM8K[4:]}
    monkeypatch.setattr("datasets.load_dataset", lambda path, name, split: hub[path, name, split])
    prepare_data.main(["gsm8k", "--out", str(tmp_path)])
    assert (len(truths(tmp_path / "train.parquet")), truths(tmp_path / "val.parquet")) == (4, ["5000"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read"),
        ("{", "Cannot read"),
        (json.dumps(GSM8K[0]) + '\n{"question": "?"}', "Row 2"),
        ('{"prompt": "?", "ground_truth": null}', "Row 1"),
        (json.dumps(DAPO[0] | {"ground_truth": "0"}), "Row 1"),
        (json.dumps(GSM8K[0]), "1 distinct problems"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, capsys, text, message):
    if text:
        (tmp_path / "rows.jsonl").write_text(text)
    with pytest.raises(SystemExit) as exit_:
        prepare(tmp_path, "gsm8k", tmp_path / "rows.jsonl")
    assert (exit_.value.code, list(tmp_path.glob("*.parquet"))) == (2, [])
    assert message in capsys.readouterr().err
