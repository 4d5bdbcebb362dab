"""The share of a response's word n-grams that are distinct, for use as a penalty on loops."""

import re
from typing import Annotated

from pydantic import Field

from reward_managers.rewards.registry import verifier
from reward_managers.types import Sample, Score

MAX_CHARS = 500_000
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
# A long run is cut into pieces, so that a loop without spaces counts too.
_WORD = re.compile(rf"[^\s{_UNSPACED}]{{1,40}}|\S")


@verifier("repetition", form_only=True)
def repetition(sample: Sample, *, ngram_size: Annotated[int, Field(ge=1, le=64)] = 3, reasoning: bool = False) -> Score:
    """Score 1 where no n-gram occurs twice, and close to 0 for a loop. What a tool surely wrote does not count.

    Args:
        ngram_size: The words in an n-gram, up to 64.
        reasoning: Count the reasoning too.
    """
    text = "\n".join(turn.text if reasoning and turn.role == "policy" else turn.shown for turn in sample.turns)
    words = _WORD.findall(text[-MAX_CHARS:].lower())
    total = len(words) - ngram_size + 1
    if total < 1:
        return Score(1.0)
    distinct = len(set(zip(*(words[start:] for start in range(ngram_size)), strict=False)))
    return Score(distinct / total, reason="repetition" if distinct < total else None)
