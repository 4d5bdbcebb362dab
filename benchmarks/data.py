"""Labelled responses from a data folder, as rows and as verl's batches."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read_rows(folder: Path, name: str) -> list[Row]:
    """Read one set of the data folder."""
    path = folder / f"{name}.jsonl.gz"
    if not path.is_file():
        raise SystemExit(f"There is no {path}. benchmarks/README.md describes the data folder.")
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def load_tokenizer() -> Any:
    """Load the benchmarks' tokenizer."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(TOKENIZER, model_max_length=10**9)


def token_ids(texts: Sequence[str], tokenizer: Any) -> list[np.ndarray]:
    """A few texts at a time: an encoding takes many times the memory of its ids."""
    chunks = (list(texts[start : start + 64]) for start in range(0, len(texts), 64))
    return [np.array(ids, dtype=np.int32) for chunk in chunks for ids in tokenizer(chunk)["input_ids"]]


def as_batch(rows: Sequence[Row], tokenizer: Any) -> Any:
    """A `DataProto` with prompts padded on the left and responses on the right."""
    import torch
    from verl import DataProto

    prompts, responses = (token_ids([row[key] for row in rows], tokenizer) for key in ("prompt", "response"))
    prompt_width = max(map(len, prompts))
    ids = np.full((len(rows), prompt_width + max(map(len, responses))), tokenizer.pad_token_id)
    mask = np.zeros_like(ids)
    for row, (prompt, response) in enumerate(zip(prompts, responses, strict=True)):
        span = slice(prompt_width - len(prompt), prompt_width + len(response))
        ids[row, span], mask[row, span] = np.concatenate([prompt, response]), 1
    tensors = {"prompts": ids[:, :prompt_width], "responses": ids[:, prompt_width:], "attention_mask": mask}
    return DataProto.from_dict(
        tensors={name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in tensors.items()},
        non_tensors={
            "data_source": np.array([row["data_source"] for row in rows], dtype=object),
            "reward_model": np.array([{"ground_truth": row["ground_truth"]} for row in rows], dtype=object),
            "extra_info": np.array([{"index": index} for index in range(len(rows))], dtype=object),
            "uid": np.array([row["id"] for row in rows], dtype=object),
        },
    )
