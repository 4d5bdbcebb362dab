"""Reads which rollouts a batch of prompts asks for, and stamps it so that their results name the same ones."""

import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from verl import DataProto
from verl.utils import tensordict_utils

from reward_managers.managers.origins import STAMP_COLUMN, Stamp, rollout_id
from reward_managers.types import Origin, Split


class Issued(NamedTuple):
    origin: Origin
    data_source: str | None


def stamp_prompts(
    prompts: Any, step: int, attempt: int, group_sizes: Mapping[Split, int], source_key: str
) -> list[Issued]:
    if isinstance(prompts, DataProto):
        return _stamp_rollouts(prompts, step, attempt, source_key)
    split: Split = "val" if tensordict_utils.get(prompts, "validate") else "train"
    tensordict_utils.assign_non_tensor_data(prompts, STAMP_COLUMN, Stamp(step, split, attempt).text())
    sizes = prompts["__rollout_n__"] if "__rollout_n__" in prompts else [group_sizes[split]] * len(prompts)
    return [
        Issued(Origin(rollout_id(group, session), step, split, str(group), attempt), source)
        for group, size, source in zip(prompts["uid"], sizes, _sources(prompts, source_key, len(prompts)), strict=True)
        for session in range(int(size))
    ]


def _stamp_rollouts(prompts: DataProto, step: int, attempt: int, source_key: str) -> list[Issued]:
    """The legacy trainer repeats each prompt itself, and gives the repeats no number."""
    split: Split = "val" if prompts.meta_info.get("validate") else "train"
    columns, batch = prompts.non_tensor_batch, uuid.uuid4().hex[:12]
    ids = [rollout_id(batch, row) for row in range(len(prompts))]
    columns[STAMP_COLUMN] = np.array([Stamp(step, split, attempt, id_).text() for id_ in ids], dtype=object)
    groups = [str(group) for group in columns["uid"]] if "uid" in columns else [None] * len(ids)
    return [
        Issued(Origin(id_, step, split, group, attempt), source)
        for id_, group, source in zip(ids, groups, _sources(columns, source_key, len(ids)), strict=True)
    ]


def _sources(columns: Any, key: str, rows: int) -> list[str | None]:
    return [str(source) for source in columns[key]] if key in columns else [None] * rows
