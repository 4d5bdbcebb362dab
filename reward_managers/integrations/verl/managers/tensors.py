"""Finds each row's response in a batch's tensors, and puts each reward on its token."""

import mmap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from reward_managers.errors import InputError
from reward_managers.types import Verdict

Row = NDArray[Any]
_TENSORS = ("responses", "attention_mask", "response_mask", "prompts")


class Response(NamedTuple):
    """One row's response."""

    ids: Row
    """The attended tokens."""
    mask: Row | None
    """Which of them the policy wrote, as opposed to a tool. None where it wrote all."""
    turn_ends: Sequence[int]
    """The last column of each of the policy's turns."""


def turn_ends(own: Row) -> Row:
    """Return the last position of each stretch of the policy's own tokens."""
    return np.flatnonzero(own & ~np.append(own[1:], False))


def reward_cells(verdict: Verdict, ends: Sequence[int]) -> list[tuple[int, float]]:
    """Pair columns with rewards: each earlier turn's own on its last token, and the rest on the policy's last."""
    if not (ends and verdict.turn_rewards):
        return [(ends[-1], verdict.reward)] if ends else []
    earlier = list(zip(ends[:-1], verdict.turn_rewards, strict=False))
    return [*earlier, (ends[-1], verdict.reward - sum(reward for _, reward in earlier))]


class BatchTokens:
    """A batch's tokens in main memory, fetched from their device in one transfer."""

    def __init__(self, data: Any) -> None:
        batch = {} if data.batch is None else dict(data.batch.items())
        for name in ("responses", "attention_mask"):
            if name not in batch:
                raise InputError(f"The batch has no tensor {name!r}. It has: {', '.join(sorted(batch)) or 'none'}.")
        self._responses_tensor = batch["responses"]
        arrays = _on_host(batch)
        self._responses, self._attention = arrays["responses"], arrays["attention_mask"]
        self._policy, self._prompts = arrays.get("response_mask"), arrays.get("prompts")
        self.has_mask = self._policy is not None
        self.rows, self.width = self._responses.shape
        if self._policy is not None and self._policy.shape[1] < self.width:
            raise InputError(f"response_mask is {self._policy.shape[1]} wide, but responses are {self.width}.")
        self._prompt_width = self._attention.shape[1] - self.width
        self._lengths = self._stated_lengths(data.non_tensor_batch.get("response_len"))
        self.longest_prompt = self._prompt_width if self._lengths is None else self._attention.shape[1]
        """No row has more prompt tokens than this."""
        if self._lengths is None:
            prompt_width = batch["prompts"].shape[-1] if "prompts" in batch else max(0, self._prompt_width)
            if prompt_width != self._prompt_width:
                raise InputError(
                    f"attention_mask is {self._attention.shape[1]} wide, but prompts are {prompt_width} and responses "
                    f"{self.width}. Where the three are padded apart, give each row's length as 'response_len'."
                )

    def response(self, row: int) -> Response:
        """Find one row's response."""
        if self._lengths is not None:
            length, unbroken = int(self._lengths[row]), True
        else:
            attended = _flags(self._attention[row, self._prompt_width :])
            length = attended.find(0) % (self.width + 1)
            unbroken = attended.find(1, length) < 0
        policy = None if self._policy is None else self._policy[row, self._policy.shape[1] - self.width :]
        if unbroken and (policy is None or 0 not in _flags(policy[:length])):
            return Response(self._responses[row, :length], None, (length - 1,) if length else ())
        tokens = self._responses[row]
        columns = np.arange(length) if unbroken else np.flatnonzero(self._attention[row, self._prompt_width :])
        own = np.ones(len(columns), dtype=bool) if policy is None else policy[columns] != 0
        return Response(tokens[columns], None if own.all() else own, columns[turn_ends(own)].tolist())

    def prompt_length(self, row: int) -> int:
        """Count one row's prompt tokens."""
        if self._lengths is None:
            return int(np.count_nonzero(self._attention[row, : self._prompt_width]))
        return int(np.count_nonzero(self._attention[row]) - self._lengths[row])

    def prompt_lengths(self) -> list[int]:
        """Count every row's prompt tokens."""
        if self._lengths is not None:
            return [self.prompt_length(row) for row in range(self.rows)]
        lengths: list[int] = self._attention[:, : self._prompt_width].sum(axis=1, dtype=np.int64).tolist()
        return lengths

    def prompt_end(self, row: int) -> Row | None:
        """Return one row's prompt without padding at its end, or None if the batch has no prompts."""
        if self._prompts is None or not self._prompts.shape[1]:
            return None
        if self._lengths is None:
            ends_at_the_edge = self._attention[row, self._prompt_width - 1]
        else:
            ends_at_the_edge = self.rows == 1 and self._prompts.shape[1] == self._prompt_width
        return self._prompts[row] if ends_at_the_edge else self.prompt(row)

    def prompt(self, row: int) -> Row:
        """Return one row's prompt, without padding."""
        if self._prompts is None:
            return self._responses[row, :0]
        tokens: Row = self._prompts[row]
        if self._lengths is None:
            return tokens.compress(self._attention[row, : self._prompt_width] != 0)
        return tokens[: self.prompt_length(row)]

    def place(self, responses: Sequence[Response], verdicts: Sequence[Verdict]) -> torch.Tensor:
        """Return zeros, with each row's reward on its tokens. A row without a policy token stays all zero."""
        places, rewards = [], []
        for row, (response, verdict) in enumerate(zip(responses, verdicts, strict=True)):
            for column, reward in reward_cells(verdict, response.turn_ends):
                places.append(row * self.width + column)
                rewards.append(reward)
        device = self._responses_tensor.device
        cells = torch.tensor(places, dtype=torch.int64, device=device)
        values = torch.tensor(rewards, dtype=torch.float32, device=device)
        size = self.rows * self.width
        placed = _untouched_zeros(size) if device.type == "cpu" else values.new_zeros(size)
        return placed.scatter_(0, cells, values).view(self.rows, self.width)

    def _stated_lengths(self, lengths: Row | None) -> Row | None:
        """verl pads the prompts, responses and mask of a multi-sequence rollout apart, each on the right.

        The mask then cannot be sliced, and `response_len` is the truth. A batch with padding on the left is not of
        that kind, so a column of that name there is the data set's own.
        """
        if lengths is None:
            return None
        if self.rows == 1 and type(length := lengths[0]) in (np.int64, int) and length == self.width:
            return lengths  # an unpadded rollout
        if self._attention.size and not self._attention[:, 0].all():
            return None
        for length in lengths:
            if not isinstance(length, int | np.integer) or not 0 <= length <= self.width:
                raise InputError(f"response_len must be a whole number from 0 to {self.width}, not {length}.")
        return lengths


def _untouched_zeros(size: int) -> torch.Tensor:
    """Return float32 zeros that take memory only where they are written.

    For 60 MB this costs 9 ms. torch writes to every page (40 ms), and NumPy asks for huge pages (up to 230 ms).
    """
    pages = mmap.mmap(-1, 4 * max(size, 1), access=mmap.ACCESS_COPY)
    return torch.from_numpy(np.frombuffer(pages, np.float32)[:size])


def _flags(mask: Row) -> bytes:
    """Return a byte for each token, since searching bytes costs a tenth of a NumPy call."""
    return mask.astype(bool).tobytes()


def _on_host(batch: Mapping[str, torch.Tensor]) -> dict[str, Row]:
    tensors, readable = {name: batch[name] for name in _TENSORS if name in batch}, True
    for name, tensor in tensors.items():
        if tensor.is_nested or tensor.ndim != 2:
            raise InputError(f"{name} must be a padded tensor of rows by tokens.")
        # NumPy has no bfloat16, which a mask may be.
        readable = readable and tensor.is_cpu and tensor.dtype is not torch.bfloat16
    if readable:
        return {name: tensor.numpy() for name, tensor in tensors.items()}
    device = next((tensor.device for tensor in tensors.values() if not tensor.is_cpu), torch.device("cpu"))
    joined = torch.cat([tensor.to(device, torch.int32) for tensor in tensors.values()], dim=1).cpu()
    parts = torch.split(joined, [tensor.shape[1] for tensor in tensors.values()], dim=1)
    return {name: part.numpy() for name, part in zip(tensors, parts, strict=True)}
