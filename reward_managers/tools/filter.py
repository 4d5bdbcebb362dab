"""Copies a training file without the prompts that a run always, or never, solved."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Literal

from reward_managers.errors import ConfigError, InputError, LedgerError
from reward_managers.files.data_file import DataFile, Reader
from reward_managers.files.output import open_output
from reward_managers.files.rows import Row
from reward_managers.rollouts.messages import prompt_id

OUTCOMES = ("always", "never", "sometimes", "too_few_rollouts", "not_in_run")
"""How a run did on a row's prompt."""
_DROPPED = {"both": ("always", "never"), "always": ("always",), "never": ("never",)}
_FORMATS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


def filter_prompts(
    data: DataFile | str | os.PathLike[str],
    ledger: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    run: str | None = None,
    drop: Literal["both", "always", "never"] = "both",
    min_rollouts: int = 2,
) -> dict[str, int]:
    """Copy a training file to `output`, in its format, without the prompts that a run always or never solved.

    A prompt with fewer than `min_rollouts` scored rollouts stays. Return how many rows were `always`, `never` or
    `sometimes` solved, had `too_few_rollouts` or were `not_in_run`, and how many were `kept`.
    """
    reader, ledger, output = Reader(data), os.fspath(ledger), os.fspath(output)
    if drop not in _DROPPED:
        raise ConfigError(f"drop must be one of {', '.join(_DROPPED)}, not {drop!r}.")
    if reader.path is None or reader.is_ledger or os.path.isdir(reader.path):
        raise InputError(f"{reader.name}: give one training file to copy.")
    ours, theirs = (os.path.splitext(path.lower().removesuffix(".gz"))[1] for path in (reader.path, output))
    if ours != theirs and ours in _FORMATS and theirs in _FORMATS:
        raise InputError(f"{output}: the copy has the format of {reader.name}. Give it a name that ends in {ours}.")
    outcomes, counts = _outcomes(ledger, run, min_rollouts), Counter[str]()

    def is_kept(row: Row) -> bool:
        columns = reader.columns
        truth = None if columns.may_lack(row, "ground_truth") else columns.ground_truth(row)
        name = prompt_id(columns.source(row), columns.prompt(row) or "", truth)
        # An agent that posts to the daemon chooses its own ids.
        outcome = outcomes.get(name) or outcomes.get(str(row.optional("prompt_id")), "not_in_run")
        counts.update([outcome] if outcome in _DROPPED[drop] else [outcome, "kept"])
        return outcome not in _DROPPED[drop]

    rows = reader.rows()
    first = next(rows)
    with open_output(output, [reader.path, ledger]) as file:
        if first.frame:
            file.writelines(_framed(filter(is_kept, chain([first], rows)), first.frame))
        else:
            _copy_parquet(reader.path, map(is_kept, chain([first], rows)), file)
        if not any(counts[outcome] for outcome in OUTCOMES if outcome != "not_in_run"):
            raise InputError(
                f"{reader.name}: none of its prompts is in the run. A prompt is known by its source, its messages "
                "without a chat template, and its ground truth, as the trainer read them."
            )
        if not counts["kept"]:
            raise InputError(f"{reader.name}: no row would be left. Raise --min-rollouts, or choose with --drop.")
    return {name: counts[name] for name in (*OUTCOMES, "kept")}


def _outcomes(ledger: str, run: str | None, min_rollouts: int) -> dict[str, str]:
    from reward_managers.ledger.reader import read_ledger

    try:
        outcomes = {
            prompt["prompt_id"]: "too_few_rollouts"
            if prompt["n_scored"] < max(1, min_rollouts)
            else {0: "never", prompt["n_scored"]: "always"}.get(prompt["n_solved"], "sometimes")
            for prompt in read_ledger(ledger).prompts(run)
        }
    except LedgerError as error:
        raise InputError(str(error)) from None
    if not outcomes:
        raise InputError(f"{ledger}: no training rollout of the run has a prompt_id.")
    return outcomes


def _framed(rows: Iterable[Row], frame: tuple[str, str, str]) -> Iterator[bytes]:
    before, between, after = frame
    for number, row in enumerate(rows):
        yield f"{between if number else before}{row.text}".encode()
    yield after.encode()


def _copy_parquet(path: str, kept: Iterator[bool], file: IO[bytes]) -> None:
    import pyarrow.parquet

    try:
        parquet = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
    except (pyarrow.ArrowException, OSError):
        raise InputError(f"{path}: only JSON Lines, a JSON list, CSV, TSV and plain Parquet can be copied.") from None
    with parquet, pyarrow.parquet.ParquetWriter(file, parquet.schema_arrow) as writer:
        for batch in parquet.iter_batches(1024):
            if len(left := batch.filter(pyarrow.array([next(kept) for _ in range(len(batch))]))):
                writer.write_batch(left)
