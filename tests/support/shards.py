"""Reads what two FSDP2 workers saved, in a process that has no part in their group."""

import torch
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map


def load_whole(folder, part):
    """Return a checkpoint's `model` or `optim`, with each tensor's two shards joined."""
    shards = [torch.load(folder / f"{part}_world_size_2_rank_{rank}.pt", weights_only=False) for rank in (0, 1)]

    def join(first, second):
        return torch.cat([first.to_local(), second.to_local()]).detach() if isinstance(first, DTensor) else first

    return tree_map(join, *shards)
