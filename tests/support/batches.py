"""Real `DataProto`s, and one way to score them in either of verl's protocols."""

import asyncio

import numpy as np
import torch
from omegaconf import OmegaConf
from verl import DataProto

from reward_managers import DAPORewardManager, NaiveRewardManager, PrimeRewardManager

MANAGERS = {"naive": NaiveRewardManager, "dapo": DAPORewardManager, "prime": PrimeRewardManager}
PROTOCOLS = ["batch", "loop"]


def objects(values):
    column = np.empty(len(values), dtype=object)
    for row, value in enumerate(values):
        column[row] = value
    return column


def make_batch(tokenizer, responses, *, truths=None, sources=None, width=None, **columns):
    """Prompts padded on the left and responses on the right, as verl does. A response is text or ids."""
    rows = [tokenizer.encode(text, add_special_tokens=False) if isinstance(text, str) else text for text in responses]
    prompts = [tokenizer.encode("Question" + " ?" * (row % 3), add_special_tokens=False) for row in range(len(rows))]
    width = max(map(len, rows), default=0) + 2 if width is None else width
    prompt_width = max(map(len, prompts), default=1)
    ids = torch.full((len(rows), prompt_width + width), tokenizer.pad_token_id)
    mask = torch.zeros_like(ids)
    for row, (prompt, response) in enumerate(zip(prompts, rows, strict=True)):
        span = slice(prompt_width - len(prompt), prompt_width + len(response))
        ids[row, span], mask[row, span] = torch.tensor(prompt + response), 1
    columns["data_source"] = sources or ["source"] * len(rows)
    columns.setdefault("reward_model", [{"ground_truth": truth} for truth in truths or ["1"] * len(rows)])
    return DataProto.from_dict(
        tensors={"prompts": ids[:, :prompt_width], "responses": ids[:, prompt_width:], "attention_mask": mask},
        non_tensors={name: objects(values) for name, values in columns.items()},
    )


def loop_config(**options):
    return OmegaConf.create({"reward": {"reward_kwargs": options}}, flags={"allow_objects": True})


def make_manager(name, protocol, tokenizer, function=None, **options):
    if protocol == "batch":
        return MANAGERS[name](tokenizer, compute_score=function, **options)
    return MANAGERS[name](config=loop_config(**options), tokenizer=tokenizer, compute_score=function)


async def run_rows(manager, batch):
    return await asyncio.gather(*(manager.run_single(batch[row : row + 1]) for row in range(len(batch))))


def score(manager, protocol, batch):
    """The reward tensor, and each row's extra info."""
    if protocol == "batch":
        result = manager(batch, return_dict=True)
        info = result["reward_extra_info"]
        assert {len(column) for column in info.values()} == {len(batch)}
        return result["reward_tensor"], [{key: info[key][row] for key in info} for row in range(len(batch))]
    results = asyncio.run(run_rows(manager, batch))
    rewards = manager.assemble_rm_scores(batch, [result["reward_score"] for result in results])
    return rewards, [result["reward_extra_info"] for result in results]


def column(infos, key):
    return [info[key] for info in infos]
