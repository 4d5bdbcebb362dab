"""Prepares a rollout, whose text is untrusted, for another model's chat template."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from typing import Any

from reward_managers.rollouts.messages import MEDIA_MARK, POLICY_ROLES, calls_of_message, content_text
from reward_managers.rollouts.reasoning import split_reasoning
from reward_managers.types import Sample, Turn
from reward_managers.values import json_text

logger = logging.getLogger(__name__)

_SHORT_NAMES = "bos|eos|eot|eo[adhmp]|sop|sep|cls|pad|unk"
# Servers tokenise these as control tokens even inside a message, so a response could end its turn and start another.
_CONTROL_TOKEN = re.compile(
    rf"""
    <(?= [|｜][^\s<>]{{1,60}}> | [^\s<>]{{1,60}}[|｜]>           # <|im_end|>, <turn|>
       | /?(?:s|role|SYS>|seed:\w{{1,30}})>                      # </s>, <</SYS>>, <seed:eos>
       | (?i:(?:\w{{1,20}}:)?(?:{_SHORT_NAMES})(?:_token)?)>     # <eos>, <EOS_TOKEN>
       | (?i:(?:start|end|begin|beginning)_?of_?\w{{1,30}}|im_(?:start|end|sep))>
       | (?i:(?:special|unused|reserved|extra)[a-z_]{{0,20}}\d{{1,6}})> )
    | \[(?= \|[^\s\[\]|]{{2,60}}\|\]                             # [|endofturn|]
       | /?(?:INST|SYSTEM_PROMPT|TOOL_[A-Z]{{1,10}}|AVAILABLE_TOOLS|MODEL_SETTINGS|CALL_ID|ARGS|IMG(?:_[A-Z]{{3,5}})?)\]
       | (?:[gs]?MASK|{_SHORT_NAMES.upper()}|(?:unused|control_)\d{{1,6}})\] | e~\[ )
    | \](?= ~!?b[\[\]] )                                         # MiniMax's ]~b]
    """,
    re.VERBOSE,
)
_MEDIA = re.compile("image|video|audio|file")
_TOOL_OUTPUT = re.compile(r"<(tool_response|information)>(.*?)(?:</\1>|\Z)", re.DOTALL)


@lru_cache(maxsize=16)  # a rubric shows one response for each of its criteria
def escape_control_tokens(text: str) -> str:
    """Return the text with a space inside each chat template's control token."""
    return _CONTROL_TOKEN.sub(r"\g<0> ", text)


def as_text(value: Any) -> str:
    """Return text as it is, nothing for None, and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json_text(value)


def shortened(text: str, chars: int) -> str:
    """Cut the middle out of a long text, since a judge's verdict is at one of its ends."""
    half = (chars - 3) // 2
    return text if len(text) <= chars else f"{text[:half]} … {text[len(text) - half :]}"


def policy_text(sample: Sample, strip_think: bool) -> str:
    """Return all that the policy may have written. Only the reasoning that opens a turn is ever stripped."""
    texts = (_turn_text(turn, strip_think) for turn in sample.turns if _is_policys(turn))
    return "\n".join(filter(None, texts))


def has_reply(sample: Sample) -> bool:
    """Tell whether the policy wrote anything outside its reasoning."""
    return bool(sample.shown.strip())


def chat_messages(sample: Sample, strip_think: bool) -> list[dict[str, Any]]:
    """Return the prompt and the response as the messages of a chat request, with control tokens escaped."""
    if sample.messages is not None:
        parsed = replace(sample, response=sample.messages, segments=None)
        # A trainer without a parser for this model drops the markers, so its messages say less than its tokens.
        if _reasoning(parsed) == _reasoning(sample) and sample.no_answer_reason != "unfinished_reasoning":
            sample = parsed
    prompt, response = sample.prompt, sample.response
    given = [{"role": "user", "content": prompt}] if prompt is None or isinstance(prompt, str) else prompt
    messages = [_message(message, False) for message in given]
    # The Responses API has several items for one turn.
    if isinstance(response, str) or any(message.get("type") for message in response):
        replies = _messages_of_turns(sample.turns, strip_think)
    else:
        replies = [_message(message, strip_think) for message in response[len(response) - len(sample.turns) :]]
        for reply, turn in zip(replies, sample.turns, strict=True):
            if strip_think and turn.role == "policy":
                listed = turn.tool_calls[len(turn.tool_calls) - len(reply.get("tool_calls", ())) :]
                said = turn.shown.removesuffix("".join(f"<tool_call>{call}</tool_call>" for call in listed))
                reply["content"] = escape_control_tokens(said.strip())
    if messages and replies and messages[-1]["role"] == replies[0]["role"] == "assistant":  # a prefilled reply
        prefill, rest = messages.pop()["content"], replies[0]["content"]
        prefill = split_reasoning(prefill).shown if strip_think else prefill
        rest = rest.removeprefix("<think>") if "<think>" in prefill else rest
        replies[0]["content"] = escape_control_tokens(prefill + rest)
    return messages + replies


class MediaWarning:
    """Warns once that a model is sent the text of a rollout without its images."""

    def __init__(self, model: str) -> None:
        self._model, self._warned = model, False

    def check(self, sample: Sample) -> None:
        """Warn if the sample's messages have a part that is not text, or a training file's mark for one."""
        if not self._warned and (found := _MEDIA.search(" ".join(_part_kinds(sample)))):
            self._warned = True
            logger.warning("%s is sent text only, so it grades without the rollout's %s.", self._model, found[0])


def _part_kinds(sample: Sample) -> Iterator[str]:
    """Yield the type of each part of the sample's messages, and each mark such as `<image>` in its prompt."""
    yield from MEDIA_MARK.findall(sample.prompt_text)
    for chat in (sample.prompt, sample.messages or sample.response):
        for message in () if chat is None or isinstance(chat, str) else chat:
            content = message.get("content")
            parts = content if isinstance(content, Iterable) and not isinstance(content, str) else ()
            yield from (str(part.get("type")) for part in parts if isinstance(part, Mapping))


def _reasoning(sample: Sample) -> list[str]:
    return [turn.reasoning.strip() for turn in sample.policy_turns]


def _turn_text(turn: Turn, strip_think: bool) -> str:
    if strip_think:
        return turn.shown.strip()
    # Without the marker that the prompt ended in, a reader would take the reasoning for the reply.
    in_prompt = (
        turn.reasoning_form in ("whole", "unfinished") and turn.reasoning and turn.text.startswith(turn.reasoning)
    )
    return f"<think>{turn.text}" if in_prompt else turn.text


def _is_policys(turn: Turn) -> bool:
    """Tell whether a turn is the policy's, or a tool's output that it may have forged."""
    return turn.role == "policy" or bool(turn.shown)


def _messages_of_turns(turns: Sequence[Turn], strip_think: bool) -> list[dict[str, Any]]:
    messages = []
    for by_policy, run in groupby(turns, _is_policys):
        text = "\n".join(_turn_text(turn, strip_think) if by_policy else _tool_output(turn) for turn in run)
        messages.append({"role": "assistant" if by_policy else "tool", "content": escape_control_tokens(text)})
    return messages


def _tool_output(turn: Turn) -> str:
    return "\n".join(output.strip() for _, output in _TOOL_OUTPUT.findall(turn.text)) or turn.text.strip()


def _message(given: Mapping[str, Any], strip_think: bool) -> dict[str, Any]:
    role = str(given.get("role") or "assistant").lower()
    fields = {key: given.get(key) for key in ("name", "tool_call_id")}
    if not strip_think:
        fields["reasoning_content"] = given.get("reasoning_content") or given.get("thinking") or given.get("reasoning")
    message: dict[str, Any] = {
        "role": "assistant" if role in POLICY_ROLES else "user" if role == "human" else role,
        "content": escape_control_tokens(content_text(given.get("content"))),
        **{key: escape_control_tokens(value) for key, value in fields.items() if value and isinstance(value, str)},
    }
    if calls := calls_of_message(given):
        message["tool_calls"] = [_call(call, position) for position, call in enumerate(calls)]
    return message


def _call(call: Mapping[str, Any], position: int) -> dict[str, Any]:
    """Write a call in OpenAI's form. Its arguments are parsed first, since a JSON escape could hide a control token."""
    function = call["function"]
    arguments = function["arguments"]
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):  # what is not JSON is sent as a JSON string
            arguments = json.loads(arguments)
    texts = {"name": str(function.get("name")), "arguments": json_text(arguments)}
    escaped = {key: escape_control_tokens(text) for key, text in texts.items()}
    return {
        "id": escape_control_tokens(str(call.get("id") or f"call_{position}")),
        "type": "function",
        "function": escaped,
    }
