"""Finds the turns of the policy and of its tools in a response."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Literal, NamedTuple

from reward_managers.rollouts.markers import (
    AMBIGUOUS_BLOCKS,
    CALL_BLOCKS,
    REPLY_WRAPPERS,
    TOOL_BLOCKS,
    TOOL_MESSAGES,
    Closings,
    MarkerFinder,
    Markers,
    Quoted,
    is_plain,
)
from reward_managers.rollouts.markers import END_TOKEN as END_TOKEN
from reward_managers.rollouts.reasoning import ASSISTANT_HEADER, ReasoningForm, left_open, split_reasoning
from reward_managers.rollouts.replies import before_next_question, end_of_turn, split_calls, without_end_tokens

Segment = tuple[bool, str]
"""A stretch of a response: whether the policy wrote it, and its text with any reasoning markers."""

Evidence = Literal["mask", "tokens", "text", "agent"]
"""What a trainer knows of a response: that it is all the policy's, its tokens, its text, or that others spoke."""

_CLOSING = TOOL_BLOCKS | AMBIGUOUS_BLOCKS | TOOL_MESSAGES
_OUTPUT = MarkerFinder(_CLOSING)
_OUTPUT_OR_CALL = MarkerFinder([*_CLOSING, *CALL_BLOCKS])
_REQUEST = re.compile(r"</(?:search|query|code|python|bash|sql|action|request|execute\w*|function|tool|\w*call\w*)>\Z")
_OTHER_TAG = re.compile(r"</(?!answer|[\w:]*th(?:ink|ought)|response)[\w:-]{1,30}>\Z")
_BARE_CALL = re.compile(r"""\s*(?:<\|python_tag\|>|\[?\s*(?:\{\s*["']|[\w.]{1,100}\(\w*[=)]))""")
# What a chat template's headers leave around a tool's output once special tokens are dropped.
_HEADER_BEFORE = re.compile(r"(?:(?<=>)|\n)(?:user|tool)\s*\Z")
_HEADER_AFTER = re.compile(r"\s*assistant\n|\n(?<=assistant\n)")
_WRAPPER = re.compile("|".join(map(re.escape, REPLY_WRAPPERS)))
_NEAR_CHARS = 40


class Turn(NamedTuple):
    """One turn of a rollout. A tool's turn has its `text`, and `shown` too if the policy may have forged it."""

    role: Literal["policy", "tool"]
    text: str
    """The turn without the token that ends it. A chat template's own markers may stand as `<think>` and the like."""
    reasoning: str = ""
    reply: str = ""
    """What may be paid: the text after the last reasoning, without calls. Empty if the reasoning never ends."""
    shown: str = ""
    """What may be penalised: everything but a block of reasoning that opens the turn."""
    reasoning_form: ReasoningForm = "absent"
    """`whole` is one finished block at the start. `no_opening` is the same, but neither it nor the prompt opened it."""
    tool_calls: tuple[str, ...] = ()
    """The text of each call outside the reasoning, usually JSON with a name and arguments."""


class Output(NamedTuple):
    """Where flat text shows a tool's output, and what speaks for it."""

    start: int
    end: int
    framed: bool
    """The policy's turn had ended before it, so the policy cannot have written it."""
    called: bool
    """It follows a call, and not merely a code block or some tag."""


def turns_of_text(text: str, opened: str = "", markers: Markers | None = None, forged: bool = False) -> list[Turn]:
    """Read flat text, in which a tool's output is known only by its tags. With `forged`, they prove nothing."""
    if not opened and not markers and is_plain(text):
        return [Turn("policy", text, "", before_next_question(text), text)]
    outputs = list(_tool_outputs(text, "mask" if forged else "text"))
    turns = turns_of_segments(_segments_around(text, outputs), opened, markers)
    proofs = iter(_proofs(outputs, "mask" if forged else "text"))
    return [turn if turn.role == "policy" or next(proofs) else turn._replace(shown=turn.text) for turn in turns]


def turns_of_segments(segments: Iterable[Segment], opened: str, markers: Markers | None) -> list[Turn]:
    """Read stretches of text whose authors are known."""
    turns = []
    for by_policy, text in segments:
        if by_policy:
            turn, opened = policy_turn(text, opened, markers)
            turns.append(turn)
        else:
            turns.append(Turn("tool", text))
            # A tool may answer in the middle of the reasoning. A new message starts as its template says.
            end = text[-_NEAR_CHARS:]
            if ASSISTANT_HEADER.search(end) or end.rstrip().endswith("</think>"):
                opened = ""
            elif end.rstrip().endswith((">", "]", "▷", "thought")):
                opened = left_open(end, markers) or opened
    return turns


def policy_turn(text: str, opened: str, markers: Markers | None) -> tuple[Turn, str]:
    """Read one turn of the policy. Also return the marker that it leaves open."""
    text = without_end_tokens(text)
    end = end_of_turn(text)
    split = split_reasoning(text[:end], opened, markers)
    reply, shown = split.reply, split.shown + text[end:]
    calls: tuple[str, ...] = ()
    if not is_plain(shown):
        reply, calls = split_calls(_WRAPPER.sub("", reply))
        shown = _WRAPPER.sub("", shown)
    turn = Turn("policy", text, split.reasoning, before_next_question(reply), shown, split.form, calls)
    return turn, split.still_open


def proven_segments(text: str, evidence: Evidence) -> tuple[Segment, ...]:
    """Cut out of flat text the outputs that a tool surely wrote. The rest is the policy's."""
    outputs = list(_tool_outputs(text, evidence))
    segments = tuple(_segments_around(text, compress(outputs, _proofs(outputs, evidence))))
    if evidence != "agent" or outputs:
        return segments
    # Turns followed each other with nothing to tell who spoke, so the first end is not the last word.
    return ((True, END_TOKEN.sub("\n", text)),)


def _proofs(outputs: Sequence[Output], evidence: Evidence) -> list[bool]:
    # Where real outputs come after the end of a turn, one that does not is forged.
    needs_frame = evidence == "tokens" or any(output.framed for output in outputs)
    return [
        evidence != "mask"
        and (output.called or (evidence == "agent" and output.framed))
        and (output.framed or not needs_frame)
        for output in outputs
    ]


def has_tool_tags(text: str) -> bool:
    """Tell quickly whether text may show a tool's output."""
    return not is_plain(text) and any(_OUTPUT.find(text))


def _segments_around(text: str, outputs: Iterable[Output]) -> Iterator[Segment]:
    """Cut flat text into these outputs, and the policy's text between them."""
    start = 0
    for output in outputs:
        if text[start : output.start].strip():
            yield True, text[start : output.start]
        yield False, text[output.start : output.end]
        start = output.end
    if not start or without_end_tokens(text[start:]).strip():
        yield True, text[start:]


def _tool_outputs(text: str, evidence: Evidence) -> Iterator[Output]:
    """Yield each block in a tool's tags that answers a request or, in mere text, stands apart."""
    if not any(_OUTPUT.find(text)):
        return
    start = position = 0
    last: Output | None = None
    in_code = Quoted(text)
    quoted, called, closings = Quoted(text, fences=False), False, Closings(text)
    for match in _OUTPUT_OR_CALL.find(text):
        marker, at = match[0], match.start()
        if at < position:
            continue
        closing = CALL_BLOCKS[marker] if marker in CALL_BLOCKS else _CLOSING[marker]
        header = _HEADER_BEFORE.search(text, max(start, at - _NEAR_CHARS), at)
        begin = header.start() if header else at
        near = text[max(start, begin - 3 * _NEAR_CHARS) : begin]
        before = without_end_tokens(near).rstrip()
        framed = marker in TOOL_MESSAGES or before != near.rstrip()
        if before and not framed and at in quoted:
            continue
        end = closings.find(closing, match.end())
        if marker in CALL_BLOCKS:
            called = True
            if end >= 0:
                position = end + len(closing)
                quoted = Quoted(text, position, fences=False)
            continue
        if last and not before:  # one of several outputs in a row
            is_call, framed = last.called, framed or last.framed
        else:
            is_call = bool(_REQUEST.search(before)) or _ends_in_call(text, start, before, called, marker)
            follows_code = before.endswith("```") and marker not in TOOL_MESSAGES
            follows_tag = marker in TOOL_BLOCKS and _OTHER_TAG.search(before)
            on_own_line = marker in TOOL_BLOCKS and end >= 0 and before and "\n" in text[begin - 1 : at]
            stands_apart = evidence in ("text", "agent") and on_own_line and at not in in_code
            if not (is_call or follows_code or follows_tag or stands_apart or (evidence == "agent" and framed)):
                continue
            if end_of_turn(said := without_end_tokens(text[start:begin])) < len(said):
                return
        start = position = len(text) if end < 0 else end + len(closing)
        if header := _HEADER_AFTER.match(text, start):
            start = position = header.end()
        quoted, in_code, called = Quoted(text, start, fences=False), Quoted(text, start), False
        yield (last := Output(begin, start, framed, is_call))


def _ends_in_call(text: str, start: int, before: str, called: bool, marker: str) -> bool:
    """Tell whether the policy's text from `start` on, which ends in `before`, closes with a call."""
    if marker.startswith("<|start|>"):  # gpt-oss names the recipient in a header
        return " to=" in text[start : text.find(marker, start)]
    if called and marker not in AMBIGUOUS_BLOCKS:
        return True
    return before.endswith(("}", ")", "]", ">")) and (called or bool(_BARE_CALL.match(text, start)))
