"""A reward for the form of a response, whatever its answer."""

import re
from typing import Literal

from pydantic import field_validator, model_validator

from reward_managers.config import Settings
from reward_managers.types import Sample, Score
from reward_managers.verifiers.base import Runtime, Verifier

_PATTERN_SECONDS = 5.0
_BRACE = re.compile(r"\\.|[{}]")


class FormatOptions(Settings):
    think: bool = True
    opening_tag: Literal["optional", "required"] = "optional"
    answer: Literal["any", "tags", "boxed"] = "any"
    pattern: str | None = None

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _asks_something(self) -> "FormatOptions":
        if not self.think and self.answer == "any" and self.pattern is None:
            raise ValueError("with think=false, every response would pass. Set answer or pattern.")
        return self


class FormatVerifier(Verifier):
    """1 for one finished think block and then an answer of the required form, else 0."""

    def __init__(self, options: FormatOptions) -> None:
        self.options = options

    def at_once(self, sample: Sample) -> Score | None:
        if not self._well_formed(sample.response):
            return Score(0.0)
        return Score(1.0) if self.options.pattern is None else None

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        score = self.at_once(sample)
        if score is not None:
            return score
        # A user's pattern may backtrack without end on model text, and only a process can be killed.
        reply = self._reply(sample.response)
        return Score(float(await runtime.call(_contains, self.options.pattern, reply, budget=_PATTERN_SECONDS)))

    def _well_formed(self, response: str) -> bool:
        reply = self._reply(response)
        if self.options.answer == "tags":
            inside = reply.removeprefix("<answer>").removesuffix("</answer>")
            tagged = reply == f"<answer>{inside}</answer>"
            return tagged and bool(inside.strip()) and "<answer>" not in inside and "</answer>" not in inside
        return _has_box(reply) if self.options.answer == "boxed" else bool(reply)

    def _reply(self, response: str) -> str:
        """What follows the think block; empty if that block is malformed."""
        text = response.strip()
        if not self.options.think:
            return text
        if self.options.opening_tag == "required" and not text.startswith("<think>"):
            return ""
        text = text.removeprefix("<think>")
        return text.partition("</think>")[2].strip() if text.count("</think>") == 1 and "<think>" not in text else ""


def _contains(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.DOTALL) is not None


def _has_box(text: str) -> bool:
    _, box, rest = text.rpartition("\\boxed{")
    depth = 1
    for brace in _BRACE.finditer(rest if box else ""):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return bool(rest[: brace.start()].strip())
    return False
