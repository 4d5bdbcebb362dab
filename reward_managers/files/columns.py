"""What a row means: its source, ground truth, prompt and responses, under the names that are known."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from reward_managers.files.names import (
    ALL_NAMES,
    EXTRA_COLUMNS,
    FINISH_REASONS,
    INCOMPLETE_REASONS,
    NAMES,
    REQUEST_ERRORS,
    REQUESTS,
    VERL_TRUTHS,
)
from reward_managers.files.rows import ABSENT, Row, fold, parts_of
from reward_managers.rollouts.messages import POLICY_ROLES, Messages
from reward_managers.types import Split

_EXTRA_NAMES = sum(EXTRA_COLUMNS.values(), ())
_VERL_UID = re.compile(r"(.+)_\d+_\d+")
_SPLITS: dict[str, Split] = {"train": "train", "val": "val"}
_OTHER_ROLES = ("system", "developer", "user", "human", "tool")
_MESSAGE_KEYS = ("role", "content", "tool_calls", "reasoning_content")
_TRUTH_VALUES = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_LABELS = {
    **_TRUTH_VALUES,
    **dict.fromkeys(["yes", "y", "correct", "right", "pass"], True),
    **dict.fromkeys(["no", "n", "incorrect", "wrong", "fail"], False),
    **dict.fromkeys(["", "none", "null", "nan", "n/a"], None),
}
_OR_ONE_SOURCE = "give the whole file one source with --source"
_MAX_NAMES_SHOWN = 20


def option_for(role: str) -> str:
    """Return the flag that names a role's column."""
    return f"--{role.replace('_', '-')}-column"


@dataclass(frozen=True, slots=True)
class Columns:
    """Reads the fields of a row. `named` holds the user's own column for a role in `NAMES`."""

    named: Mapping[str, str] = field(default_factory=dict)
    source_for_all: str | None = None

    def names(self, role: str) -> tuple[str, ...]:
        """Return the columns that may hold a role, the preferred one first."""
        return (self.named[role],) if role in self.named else ALL_NAMES[role]

    def key_columns(self) -> frozenset[str]:
        """Return the folded names that mark a header line, or a JSON object as a row."""
        roles = ("source", "response", "ground_truth")
        return frozenset(fold(parts_of(name)[0]) for role in roles for name in self.names(role))

    def has(self, row: Row, role: str) -> bool:
        """Tell whether the row has a column for the role, even a null one."""
        return row.first(self.names(role))[0] is not None

    def may_lack(self, row: Row, role: str) -> bool:
        """Tell whether the row has no column for the role, and the user named none."""
        return role not in self.named and not self.has(row, role)

    def source(self, row: Row) -> str:
        """Return the row's `data_source`."""
        if self.source_for_all is not None:
            return self.source_for_all
        name, value = self._required(row, "source", f", or {_OR_ONE_SOURCE}")
        if not isinstance(value, str | int) or not str(value).strip():
            shown = json.dumps(value, default=str)[:60]
            raise row.error(f"{name} must name a source, but is {shown}. Fill it in, or {_OR_ONE_SOURCE}.")
        return str(value)

    def ground_truth(self, row: Row) -> Any:
        """Return the ground truth. A number becomes text, except where training would pass it on as a number."""
        name, value = self._required(row, "ground_truth")
        return value if name in VERL_TRUTHS or row.from_ledger else _numbers_as_text(value)

    def prompt(self, row: Row) -> str | Messages | None:
        """Return the prompt as text or chat messages, if the row has one."""
        value = self._optional(row, "prompt")
        return value if value is None or _is_chat(value) else str(value)

    def extra_info(self, row: Row) -> Any:
        """Return the extra info, from its column or from `extra_info.*`, with the row's `options` and `tools`."""
        value = self._optional(row, "extra_info")
        if value is None and (keys := row.layout.starting(prefix := f"{self.names('extra_info')[0]}.")):
            value = {key.removeprefix(prefix): row.values[key] for key in keys}
        for name, columns in EXTRA_COLUMNS.items() if row.layout[_EXTRA_NAMES] else ():
            if (item := row.optional(*columns)) and isinstance(info := value or {}, Mapping) and info.get(name) is None:
                value = {**info, name: item}
        return value

    def responses(self, row: Row) -> list[tuple[int | None, str | Messages]]:
        """Return each response as text or chat messages, with its place in the row's list if it has one."""
        if request_error(row):
            return [(None, "")]
        name, value = self._required(row, "response")
        if isinstance(value, str):
            return [(None, value)]
        if isinstance(value, list) and "*" in name:  # each match is a response, also where it is one message
            listed = len(value) > 1
            value = value if listed else next(iter(value), None)
        else:
            value = None if value == [] and name.endswith(".output") else value  # the model gave no item
            listed = isinstance(value, list) and not _is_chat(value)
        if listed and not value:
            raise row.error(f"the list in {name} is empty.")
        items = enumerate(value) if listed else [(None, value)]
        return [(index, _response(row, name, item)) for index, item in items]

    def without_responses(self, row: Row) -> dict[str, Any]:
        """Return a row's columns but the one that lists its responses."""
        name = row.first(self.names("response"))[0] or ""
        listing = (fold(name), fold(parts_of(name)[0]) if name not in self.named.values() else None)
        return {key: value for key, value in row.values.items() if fold(key) not in listing}

    def group(self, row: Row) -> str | None:
        """Return the name of the row's group, if it has one."""
        value = self._optional(row, "group")
        if value is None or value == "":
            return None
        # In a dump, verl's uid is the prompt's, then the numbers of the rollout and of its sequence.
        in_dump = "group" not in self.named and "gts" in row.values and row.optional("group_id") is None
        match = _VERL_UID.fullmatch(str(value)) if in_dump else None
        return match[1] if match else str(value)

    def labels(self, row: Row, n_responses: int) -> list[bool | None]:
        """Tell whether each of the row's responses is labelled as right. None is no label."""
        value = row.optional(self.named["label"]) if "label" in self.named else None
        if value is None:
            return [None] * n_responses
        given = value if isinstance(value, list) else [value]
        if len(given) != n_responses:
            raise row.error(f"{self.named['label']} must hold a label for each of the row's {n_responses} responses.")
        try:
            return [_LABELS[str(label).strip().lower()] for label in given]
        except KeyError as error:
            shown = str(error)[:60]
            raise row.error(
                f"{self.named['label']} must be true or false, 1 or 0, or yes or no, not {shown}."
            ) from None

    def require(self, rows: Sequence[Row], role: str) -> None:
        """Raise `InputError` if none of the rows has a column for the role."""
        if not any(self.has(row, role) for row in rows):
            self._required(rows[0], role)

    def _optional(self, row: Row, role: str) -> Any:
        if role in self.named:
            return self._required(row, role)[1]
        return row.optional(*names) if row.layout[names := ALL_NAMES[role]] else None

    def _required(self, row: Row, role: str, otherwise: str = "") -> tuple[str, Any]:
        name, value = row.first(self.names(role))
        if name is None or value is ABSENT:
            present = ", ".join(map(repr, list(row.values)[:_MAX_NAMES_SHOWN])) or "none"
            raise row.error(
                f"there is no column {self.named.get(role) or NAMES[role][0]!r}; the row has {present}. "
                f"Name the right one with {option_for(role)}{otherwise}."
            )
        return name, value


def request_error(row: Row) -> str | None:
    """Say why the request failed, if the row is an API's result that holds no response."""
    if REQUESTS.isdisjoint(row.values):
        return None
    if not (error := row.optional(*REQUEST_ERRORS)):
        status = row.optional("response.status_code")
        return None if status in (None, 200, "200") else f"the request failed: HTTP {status}"
    return f"the request failed: {error.get('message') or error if isinstance(error, Mapping) else error}"


def cut_off(row: Row, index: int) -> dict[str, bool]:
    """Return the column `truncated` for a response, if its API says why it ended."""
    if REQUESTS.isdisjoint(row.values):
        return {}
    reason = reasons[index] if (reasons := row.optional(FINISH_REASONS)) else row.optional(*INCOMPLETE_REASONS)
    if reason is None and row.optional("response.status", "response.body.status") != "completed":
        return {}
    return {"truncated": reason in ("length", "max_output_tokens")}


def whole_number(row: Row, name: str) -> int | None:
    """Return a column as a whole number, or None where it is absent or blank."""
    value = row.optional(name)
    if value is None or value == "" or value != value:
        return None
    text = str(value).strip().removesuffix(".0")
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise row.error(f"{name} must be a whole number, not {text[:40]!r}.")
    return int(text)


def truth_value(row: Row, name: str) -> bool | None:
    """Return a column as true, false or None. A table has only text, such as `TRUE` or `1`."""
    value = row.optional(name)
    return None if value is None else _TRUTH_VALUES.get(str(value).strip().lower())


def split(row: Row) -> Split:
    """Return the row's split, which is `train` unless it says `val`."""
    return _SPLITS.get(str(row.optional("split")).lower(), "train")


def number_text(number: int | float | Decimal) -> str:
    """Write a number in plain digits: 18.0 as 18, and 1e-05 as 0.00001."""
    text = format(Decimal(str(number)), "f")
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _numbers_as_text(value: Any) -> Any:
    if isinstance(value, str | bool) or not isinstance(value, int | float | Decimal):
        return value
    return None if value != value else number_text(value)


def _is_chat(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(_is_message(item) for item in value)


def _is_message(item: Any) -> bool:
    if not isinstance(item, Mapping):
        return False
    if not any(key in item for key in _MESSAGE_KEYS):
        return isinstance(item.get("type"), str)  # one of the Responses API's items
    if item.get("role"):  # odd content costs its row only
        return True
    content = item.get("content")
    parts = content if isinstance(content, list) else [content or ""]
    return all(isinstance(part.get("text") or "" if isinstance(part, Mapping) else part, str) for part in parts)


def _response(row: Row, name: str, value: Any) -> str | Messages:
    value = _numbers_as_text(value)
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    messages: Messages = [value] if _is_message(value) else value
    if not _is_chat(messages):
        raise row.error(f"{name} must hold text or chat messages, not {type(value).__name__}.")
    roles = [str(message.get("role") or "assistant").lower() for message in messages]
    unknown = [role for role in roles if role not in _OTHER_ROLES]
    if unknown and not any(role in POLICY_ROLES for role in unknown):
        raise row.error(f"{name} has no message with the role 'assistant'. Is {unknown[0]!r} the policy? Rename it.")
    return messages
