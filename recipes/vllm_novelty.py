"""A reward with state: a bonus for responses unlike the ones before, whichever actor generated those."""

from collections import deque
from typing import Any


class Buffer:
    """Run as one Ray actor. Comparing and adding are one call, so two equal responses are never both novel."""

    def __init__(self, size: int = 1000) -> None:
        self._seen: deque[set[str]] = deque(maxlen=size)

    def novelty(self, text: str, remember: bool) -> float:
        words = set(text.casefold().split()) or {""}
        nearest = max((len(words & other) / len(words | other) for other in self._seen), default=0.0)
        if remember:
            self._seen.append(words)
        return 1.0 - nearest

    def size(self) -> int:
        return len(self._seen)


class NoveltyReward:
    """Async, so that it stays in the generation actor's process, where the buffer's Ray handle works."""

    def __init__(self, buffer: Any, weight: float = 0.2) -> None:
        self._buffer = buffer
        self._weight = weight

    async def __call__(
        self, data_source: str, solution_str: str, ground_truth: str, extra_info: dict[str, Any]
    ) -> dict[str, float]:
        novelty = await self._buffer.novelty.remote(solution_str, extra_info.get("remember", True))
        correct = float(ground_truth in solution_str)
        return {"score": correct + self._weight * novelty, "acc": correct, "novelty": novelty}
