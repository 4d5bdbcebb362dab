"""Prepares untrusted text for another model's chat template."""

import re

# Servers tokenise these as control tokens even inside a message, so a response could end its turn and start another.
_CONTROL_TOKEN = re.compile(
    r"<(?=[|｜][^\s<>]{1,60}>|[^\s<>]{1,60}[|｜]>|/?s>|[be]os>|(?:start|end)_of_turn>|</?SYS>>|extra_id_\d+>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\])"
)


def inert(text: str) -> str:
    """The text with a space inside each chat template's control token."""
    return _CONTROL_TOKEN.sub(r"\g<0> ", text)


def after_thinking(response: str) -> str:
    """What follows the first think block, so a later tag hides nothing. Empty if the block never ends."""
    _, closed, reply = response.partition("</think>")
    if closed:
        return reply.strip()
    return "" if response.lstrip().startswith("<think>") else response
