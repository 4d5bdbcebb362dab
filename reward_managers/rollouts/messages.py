"""Reads chat messages: a prompt's as text, and a response's as turns."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from reward_managers.rollouts.markers import Markers
from reward_managers.rollouts.reasoning import left_open
from reward_managers.rollouts.turns import Turn, policy_turn
from reward_managers.values import json_text, native

Messages = Sequence[Mapping[str, Any]]
POLICY_ROLES = ("assistant", "model", "gpt")
# A training file marks where its media go, and verl takes those marks out of the prompt.
MEDIA_MARK = re.compile("<(?:image|video|audio)>")
# A larger structure is left out of a prompt's id. Text over the second limit is taken for one without being parsed.
_MAX_TRUTH_SIZE, _MAX_TRUTH_TEXT, _PART_SIZE = 10_000, 200_000, 25
_MAX_DEPTH, _NESTING = 100, (dict, list, tuple)
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_REASONING_TYPES = ("thinking", "reasoning", "reasoning_text", "redacted_thinking")
_TEXT_TYPES = (None, "text", "output_text", "input_text", "refusal")
_CALL_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use", "function_call", "tool_call")
_OUTPUT_TYPE = re.compile(r"\w*(?:tool_result|_call_output)")
_MEDIA_TYPE = re.compile(r"(?:input_|output_)?(?:image|video|audio|file|document)(?:_url)?")


class UnreadableMessages(ValueError):
    """A response's chat messages hold something that may be a call or a reply, in a form that is not known."""


def prompt_text(prompt: str | Iterable[Mapping[str, Any]]) -> str:
    """Return a prompt without a chat template: a lone message's text, or one `role: text` paragraph for each."""
    if isinstance(prompt, str):
        return prompt
    messages = [(message.get("role", "user"), content_text(message.get("content"))) for message in prompt]
    return messages[0][1] if len(messages) == 1 else "\n\n".join(f"{role}: {text}" for role, text in messages)


def prompt_id(data_source: str, prompt: str | Messages, ground_truth: Any) -> str:
    """Name a prompt by a digest, which is the same in every epoch, trainer and training file.

    The ground truth counts too, since prompts with images often share their words.
    """
    words = MEDIA_MARK.sub("", prompt_text(prompt))
    named = [str(data_source), words, _truth_key(ground_truth)]
    return hashlib.blake2b(json.dumps(named).encode(), digest_size=8).hexdigest()


def _truth_key(truth: Any) -> str | list[Any]:
    """Return one form for a ground truth, whether it came as Python's values, as Parquet's or as JSON text."""
    if isinstance(truth, str) and len(truth) > _MAX_TRUTH_TEXT and truth.lstrip().startswith(("[", "{")):
        return ""
    if isinstance(truth, str):
        with suppress(ValueError, RecursionError):
            truth = json.loads(truth.lower() if len(truth) <= len("false") and truth.isalpha() else truth)
    if truth is None or isinstance(truth, str):
        return truth or ""
    parts, size = [], 0
    for part in _parts(truth):
        parts.append(part)
        size += _PART_SIZE + (len(part) if isinstance(part, str) else 0)
        if size > _MAX_TRUTH_SIZE:  # such as a program's tests, which the prompt's words tell apart
            return ""
    return "" if parts == [None] else parts


def _parts(value: Any) -> Iterator[Any]:
    """Yield a value's structure and contents. Parquet pads a struct with nulls, and widens or narrows numbers."""
    value = native(value)
    if isinstance(value, Mapping):
        value = [(str(key), value[key]) for key in sorted(value, key=str) if value[key] is not None]
    if isinstance(value, str | int):
        yield value
    elif isinstance(value, float | Decimal):
        number = float(value)
        yield int(number) if number.is_integer() else None if math.isnan(number) else f"{number:.6g}"
    elif isinstance(value, list | tuple):
        yield [len(value)]
        for item in value:
            yield from _parts(item)
    else:  # any other object's text may differ between processes
        yield None


def content_text(content: Any) -> str:
    """Return the text of a message's content: a string, a list of parts, or any value that a tool gave."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(_part_text(part) for part in _listed(content) if _type_of(part) not in _REASONING_TYPES)


def calls_of_message(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return a message's calls as `{"id", "function": {"name", "arguments"}}`, whichever API it comes from."""
    parts = [part for part in (message, *_listed(message.get("content"))) if _type_of(part) in _CALL_TYPES]
    calls: list[Mapping[str, Any]] = []
    for call in (*parts, *_listed(message.get("function_call")), *_listed(message.get("tool_calls"))):
        function = call.get("function") or call
        given = (function.get(key) for key in ("arguments", "parameters", "input", "args"))
        arguments = next((value for value in given if value is not None), None) or {}
        function = {"name": function.get("name"), "arguments": arguments}
        calls.append({"id": call.get("call_id") or call.get("id"), "function": function})
    return calls


def opened_by(prompt: str | Messages | None, markers: Markers | None) -> str:
    """Return the reasoning marker that a prompt leaves open. In a chat, only a prefilled reply can open one."""
    if prompt is None or not len(prompt):
        return ""
    if isinstance(prompt, str):
        return left_open(prompt[-200:], markers)
    if not isinstance(prompt[-1], Mapping) or prompt[-1].get("role") not in POLICY_ROLES:
        return ""
    return left_open(f"assistant\n{content_text(prompt[-1].get('content'))}", markers)


def turns_of_messages(messages: Messages, opened: str, markers: Markers | None, truncated: bool) -> list[Turn]:
    """Read a response that is chat messages, or raise `UnreadableMessages`. One without a role is the policy's."""
    turns: list[Turn] = []
    try:
        _refuse_deep(_listed(messages))
        grouped = _by_turn(messages)
        for position, (role, items) in enumerate(grouped, 1):
            if role in POLICY_ROLES:
                turns.append(
                    _policy_turn(items, "" if turns else opened, markers, truncated and position == len(grouped))
                )
            elif turns or role not in ("system", "developer", "user", "human"):  # those are the prompt
                turns.append(
                    Turn("tool", content_text(items[0].get("content")) or content_text(items[0].get("output")))
                )
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise UnreadableMessages(f"the response's chat messages cannot be read: {error}") from None
    return turns


def _refuse_deep(values: list[Any]) -> None:
    """Refuse nesting that could not be sent to a worker or stored."""
    for _ in range(_MAX_DEPTH):
        nested = (value.values() if isinstance(value, dict) else value for value in values)
        values = [item for items in nested if isinstance(items, Iterable) for item in items if type(item) in _NESTING]
        if not values:
            return
    raise ValueError(f"they are nested more than {_MAX_DEPTH} deep")


def _by_turn(messages: Messages) -> list[tuple[str, list[Mapping[str, Any]]]]:
    """Return each turn's role and messages. The Responses API gives reasoning, text and calls as separate items."""
    turns: list[tuple[str, list[Mapping[str, Any]]]] = []
    for message in messages:
        if not isinstance(message, Mapping):
            raise TypeError(f"one of them is a {type(message).__name__}")
        kind = _type_of(message)
        role = "tool" if _OUTPUT_TYPE.fullmatch(kind or "") else str(message.get("role") or "assistant").lower()
        earlier = turns[-1][1][-1] if turns and turns[-1][0] == role else None
        if earlier and role in POLICY_ROLES and (kind in _CALL_TYPES or _type_of(earlier) == "reasoning"):
            turns[-1][1].append(message)
        else:
            turns.append((role, [message]))
    return turns


def _policy_turn(items: Messages, opened: str, markers: Markers | None, at_limit: bool) -> Turn:
    parts = [part for item in items for part in _parts_of(item)]
    calls = tuple(_call_text(call["function"]) for item in items for call in calls_of_message(item))
    reasoning = "\n".join(filter(None, map(_reasoning_of, items))) or None
    content = content_text([part for part in parts if _type_of(part) in _TEXT_TYPES])
    turn, _ = policy_turn(content, opened if reasoning is None else "", markers)
    if calls:
        tagged = "".join(f"<tool_call>{call}</tool_call>" for call in calls)
        turn = turn._replace(text=turn.text + tagged, shown=turn.shown + tagged, tool_calls=turn.tool_calls + calls)
    if reasoning is None:
        return turn
    # A server has taken the reasoning out, so no marker inside it can end it early.
    cut_off = at_limit and not turn.text.strip()
    return turn._replace(
        text=f"<think>{reasoning}" + ("" if cut_off else f"</think>{turn.text}"),
        reasoning=reasoning,
        shown=turn.text,
        reasoning_form="unfinished" if cut_off else "whole" if turn.reasoning_form == "absent" else "irregular",
    )


def _parts_of(message: Mapping[str, Any]) -> list[Any]:
    """Return the parts of one of the policy's messages, each of which must be of a known type."""
    is_part = _type_of(message) is not None and _type_of(message) != "message" and not message.get("role")
    parts = [message] if is_part else _listed(message.get("content")) or _listed(message.get("refusal"))
    for part in parts:
        if not isinstance(part, str | Mapping):
            raise TypeError(f"the policy's content holds a {type(part).__name__}")
        kind = _type_of(part)
        if kind is None and not isinstance(part, str) and not any(key in part for key in ("text", *_REASONING_KEYS)):
            raise ValueError(f"a part has no type and no text, but {', '.join(map(str, part))[:80] or 'nothing'}")
        is_known = kind in (*_TEXT_TYPES, *_REASONING_TYPES, *_CALL_TYPES)
        if not (is_known or _OUTPUT_TYPE.fullmatch(str(kind)) or _MEDIA_TYPE.fullmatch(str(kind))):
            raise ValueError(f"a part has the unknown type {str(kind)[:80]!r}")
    return parts


def _reasoning_of(message: Mapping[str, Any]) -> str:
    holders = [message, *(part for part in _listed(message.get("content")) if isinstance(part, Mapping))]
    keyed = [content_text(holder[key]) for holder in holders for key in _REASONING_KEYS if holder.get(key)]
    typed = [holder for holder in holders if _type_of(holder) in _REASONING_TYPES]
    texts = keyed or [holder.get("text") or content_text(holder.get("summary")) for holder in typed]
    return "\n".join(filter(None, texts))


def _listed(value: Any) -> list[Any]:
    value = native(value)
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _type_of(part: Any) -> str | None:
    kind = part.get("type") if isinstance(part, Mapping) else None
    return None if kind is None else str(kind)


def _part_text(part: Any) -> str:
    if isinstance(part, str):
        return part
    if not isinstance(part, Mapping) or not ("type" in part or "text" in part):
        with suppress(RecursionError):
            return json_text(part)
        return ""
    if _OUTPUT_TYPE.fullmatch(_type_of(part) or ""):
        return content_text(part.get("content"))
    return str(part.get("text") or part.get("refusal") or "")


def _call_text(function: Mapping[str, Any]) -> str:
    """Write a call as chat templates do. OpenAI gives its arguments as JSON text."""
    arguments = function["arguments"]
    # An escape keeps an argument from being taken for a tag, and means the same in JSON.
    escaped = (arguments if isinstance(arguments, str) else json_text(arguments)).replace("</", "<\\/")
    escaped = escaped.replace("<think", "\\u003cthink")
    return f'{{"name": {json.dumps(function["name"])}, "arguments": {escaped}}}'
