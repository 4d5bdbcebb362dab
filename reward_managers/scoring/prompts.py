"""A prompt as the text that a judge reads and the ledger stores, the same from every host."""

from collections.abc import Iterable, Mapping
from typing import Any


def prompt_text(prompt: str | Iterable[Mapping[str, Any]]) -> str:
    """Chat messages without the policy's template: a lone message's text, or one `role: text` paragraph for each."""
    if isinstance(prompt, str):
        return prompt
    messages = [(message.get("role", "user"), _content_text(message.get("content"))) for message in prompt]
    return messages[0][1] if len(messages) == 1 else "\n\n".join(f"{role}: {text}" for role, text in messages)


def _content_text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(part if isinstance(part, str) else part.get("text") or "" for part in content)
