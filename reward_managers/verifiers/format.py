"""A reward for the form of a response, whatever its answer."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from reward_managers.rewards.answers import TOO_COSTLY, call_on_answer
from reward_managers.rewards.base import Grade, Runtime
from reward_managers.rewards.registry import verifier
from reward_managers.rollouts.answers.marks import last_box, with_latex_boxes
from reward_managers.types import Sample, Score, Turn

_PATTERN_SECONDS = 5.0
_REASONS = {"absent": "no_reasoning", "unfinished": "unfinished_reasoning"}


def _usable(pattern: str | None, given: ValidationInfo) -> str | None:
    if pattern is None and given.data.get("think") is False and given.data.get("answer") == "any":
        raise ValueError("with think=false, every response would pass. Set answer or pattern.")
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


@verifier("format", form_only=True)
def response_format(
    sample: Sample,
    *,
    think: bool = True,
    opening_tag: Literal["optional", "required"] = "optional",
    answer: Literal["any", "tags", "boxed"] = "any",
    pattern: Annotated[str | None, AfterValidator(_usable), Field(validate_default=True)] = None,
) -> Grade:
    """Score 1 where each of the policy's turns starts with finished reasoning, and the last has the required form.

    Args:
        think: Ask for reasoning. With false, the whole response is the answer.
        opening_tag: With `required`, the opening marker must be in the response or at the prompt's end.
        answer: `any`, `tags` for one `<answer>…</answer>` and nothing else, or `boxed` for a box that is not empty.
        pattern: A regular expression to find in the answer. `.` matches newlines. After 5 s the score is 0.
    """
    turns = sample.policy_turns
    if not turns:
        return Score(0.0, reason="no_answer")
    last = turns[-1]
    text = (last.text if not think else last.reply if last.reasoning_form == "no_opening" else last.shown).strip()
    fault = _reasoning_fault(turns, opening_tag) if think else None
    if fault := fault or _answer_fault(text, turns[-1].reply if think else text, answer):
        return Score(0.0, reason=fault)
    return Score(1.0) if pattern is None else partial(_find, pattern, text)


async def _find(pattern: str, text: str, runtime: Runtime) -> Score:
    # A user's pattern may backtrack without end on model text, and only a process can be killed.
    found = await call_on_answer(runtime, _contains, pattern, text, seconds=_PATTERN_SECONDS)
    if found == TOO_COSTLY:
        return Score(0.0, reason=TOO_COSTLY)
    return Score(1.0) if found else Score(0.0, reason="pattern_not_found")


def _answer_fault(text: str, reply: str, form: str) -> str | None:
    if not text:
        return "no_answer"
    if form == "tags":
        inside = text.removeprefix("<answer>").removesuffix("</answer>")
        tagged = text == f"<answer>{inside}</answer>" and "<answer>" not in inside and "</answer>" not in inside
        return None if tagged and inside.strip() else "no_answer_tags"
    return "no_box" if form == "boxed" and not _has_box(with_latex_boxes(reply)) else None


def _reasoning_fault(turns: Sequence[Turn], opening_tag: str) -> str | None:
    """Check the reasoning. It may run on across a tool's output, and after the first turn it may be left out."""
    allowed = ("whole", "no_opening") if opening_tag == "optional" else ("whole",)
    for position, turn in enumerate(turns):
        form = turn.reasoning_form
        runs_on = position + 1 < len(turns) and turns[position + 1].reasoning_form != "absent"
        if not (form in allowed or (form == "absent" and position) or (form == "unfinished" and runs_on)):
            return _REASONS.get(form, "malformed_reasoning")
    return None


def _contains(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.DOTALL) is not None


def _has_box(text: str) -> bool:
    box = last_box(text, 0, len(text))
    return bool(box and box.text)
