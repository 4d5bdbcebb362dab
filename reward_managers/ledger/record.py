"""The record of one rollout, as it is posted, spooled and read back, and the limits on it."""

import json
import reprlib
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import Required, TypedDict

from reward_managers.config import suggestion
from reward_managers.errors import InputError
from reward_managers.types import Split

FORMAT = 3
"""Rises when records gain a field, which an older daemon would refuse."""

HIDDEN_RUN_PREFIX = "~hidden/"
"""Starts the names of drafts, and of the runs that they replaced. Such runs are not listed."""
DRAFT_PREFIX = f"{HIDDEN_RUN_PREFIX}draft-"

MAX_BODY_BYTES = 16 * 2**20
MAX_RECORDS = 10_000
MAX_NAME_CHARS = 512
MAX_NOTE_CHARS = 10_000
MAX_TEXT_CHARS = 500_000
MAX_COMPONENTS = 256
MAX_TRACES = 10_000
MAX_DEPTH = 32
MAX_CONTAINERS = 500_000
MAX_VALUES = 2_000_000
MAX_INTEGER = 2**53 - 1  # the last that every language reads exactly from JSON
MAX_NUMBER = 1e100  # so that no sum of rewards overflows

StatusName = Literal["ok", "empty", "timeout", "error", "invalid", "missing"]
TextField = Literal["prompt", "response", "ground_truth", "extra_info"]

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot hold. Within a JSON string, they read back as they were."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def to_json(value: Any) -> str:
    """Return compact JSON that can be encoded as UTF-8."""
    return escape_surrogates(_encode(value))


def _at_most(chars: int) -> AfterValidator:
    # pydantic's own max_length refuses lone surrogates, which model text may hold.
    def check(text: str) -> str:
        if len(text) > chars:
            raise ValueError(f"has {len(text):,} characters; the limit is {chars:,}")
        return text

    return AfterValidator(check)


def small_json(value: Any) -> Any:
    """Return a value that is within a record's limits, or raise `ValueError`."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
        if not level:
            break
    else:
        raise ValueError(f"is nested more than {MAX_DEPTH} deep")
    try:
        size = len(to_json(value))
    except ValueError:
        raise ValueError("holds a number that is not finite") from None
    if size > MAX_TEXT_CHARS:
        raise ValueError(f"has {size:,} characters as JSON; the limit is {MAX_TEXT_CHARS:,}")
    return value


def _whole(value: Any) -> Any:
    # JSON has one kind of number, and some languages write 3 as 3.0.
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Name = Annotated[str, Field(max_length=MAX_NAME_CHARS)]
_Count = Annotated[int, Field(ge=0, le=MAX_INTEGER), BeforeValidator(_whole)]
_Tokens = Annotated[int, Field(ge=0, le=2**31), BeforeValidator(_whole)]
_Number = Annotated[float, Field(allow_inf_nan=False, ge=-MAX_NUMBER, le=MAX_NUMBER)]
_Note = Annotated[str, _at_most(MAX_NOTE_CHARS)]
_Text = Annotated[str, _at_most(MAX_TEXT_CHARS)]
_Json = Annotated[Any, AfterValidator(small_json)]
_Messages = Annotated[list[dict[str, Any]], Field(fail_fast=True), AfterValidator(small_json)]
# A misspelt `reward` would otherwise turn a result into an announcement.
_EXACT = ConfigDict(strict=True, extra="forbid")


@with_config(_EXACT)
class SegmentRecord(TypedDict):
    """A stretch of a response, and who wrote it."""

    role: Literal["policy", "tool", "user"]
    text: str


@with_config(_EXACT)
class TraceRecord(TypedDict, total=False):
    """One model call."""

    prompt_tokens: Required[_Tokens]
    response_tokens: Required[_Tokens]
    truncated: bool | None


@with_config(_EXACT)
class Record(TypedDict, total=False):
    """One rollout. docs/guides/watching.md describes each field. Null means absent."""

    rollout_id: Required[Annotated[_Name, Field(min_length=1)]]
    step: Required[_Count]
    split: Required[Split]
    attempt: _Count | None
    data_source: _Name | None
    group_id: _Name | None
    prompt_id: _Name | None
    status: StatusName | None
    reward: _Number | None
    score: _Number | None
    cause: _Note | None
    reason: _Name | None
    excluded: bool | None
    final: bool | None
    answer: _Note | None
    components: Annotated[dict[_Name, _Number], Field(max_length=MAX_COMPONENTS)] | None
    terms: Annotated[dict[_Name, _Number], Field(max_length=MAX_COMPONENTS)] | None
    turn_rewards: Annotated[list[_Number], Field(max_length=MAX_TRACES, fail_fast=True)] | None
    penalty: _Number | None
    seconds: Annotated[float, Field(allow_inf_nan=False, ge=0, le=MAX_NUMBER)] | None
    traces: Annotated[list[TraceRecord], Field(max_length=MAX_TRACES)] | None
    version: _Name | None
    question: _Note | None
    truth: _Note | None
    explanation: _Note | None
    prompt: _Text | None
    response: _Text | None
    ground_truth: _Json
    extra_info: _Json
    segments: Annotated[list[SegmentRecord], Field(fail_fast=True), AfterValidator(small_json)] | None
    messages: _Messages | None
    prompt_messages: _Messages | None
    opened: _Name | None
    reasoning_markers: Annotated[list[Annotated[_Name, Field(min_length=1)]], Field(min_length=2, max_length=2)] | None
    n_tokens: _Tokens | None
    truncated: bool | None
    cut: Annotated[list[TextField], Field(max_length=4)] | None
    # Derived, and accepted so that what was read can be posted again.
    has_reward: bool | None
    has_text: bool | None
    n_traces: _Count | None


@with_config(_EXACT)
class Mark(TypedDict, total=False):
    """A trainer's word that a step of a split is complete, or that it is still under way."""

    step: Required[_Count]
    split: Required[Split]
    attempt: _Count | None
    complete: Required[bool]


_validate = TypeAdapter(Record).validator.validate_python
_validate_mark = TypeAdapter(Mark).validator.validate_python


def status_of(record: Record) -> StatusName:
    """Return the record's status, which by default is `ok` with a reward and `missing` without."""
    return record.get("status") or ("missing" if record.get("reward") is None else "ok")


def check_run_name(run: str) -> None:
    """Raise an `InputError` for a name that a run cannot have."""
    if not 0 < len(run) <= MAX_NAME_CHARS or any(char < " " or "\ud800" <= char <= "\udfff" for char in run):
        raise InputError(
            f"run: a name has 1 to {MAX_NAME_CHARS} characters and no control character, unlike {reprlib.repr(run)}"
        )


def parse_records(body: bytes) -> tuple[list[Record], list[Mark]]:
    """Return the records and the marks in a JSON list, or raise an `InputError` that names the first bad field."""
    _refuse_too_many_values(body)
    try:
        items = json.loads(body)
    except RecursionError:
        raise InputError("body: is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"body: is not JSON: {error}") from None
    if not isinstance(items, list):
        raise InputError("body: must be a JSON list of records, also for one record")
    if len(items) > MAX_RECORDS:
        raise InputError(f"body: has {len(items):,} records; the limit is {MAX_RECORDS:,} a request")
    records, marks = [], []
    for index, item in enumerate(items):
        is_mark = isinstance(item, dict) and "complete" in item and "rollout_id" not in item
        try:
            if is_mark:
                marks.append(_validate_mark(item))
                continue
            record = _validate(item)
        except ValidationError as error:
            # Listing a million errors takes pydantic seconds, in which the daemon would answer nobody.
            if surplus := _surplus(item, Mark if is_mark else Record):
                raise InputError(f"records[{index}].{surplus}") from None
            problems = error.errors(include_url=False)[:3]
            raise InputError("; ".join(_describe(index, problem) for problem in problems)) from None
        if contradiction := _contradiction(record):
            raise InputError(f"records[{index}].{contradiction}")
        records.append(record)
    return records, marks


def _refuse_too_many_values(body: bytes) -> None:
    """Count a body's values before it is parsed, since `{},` takes thirty times its size in memory."""
    if body.count(b"{") + body.count(b"[") <= MAX_CONTAINERS and body.count(b",") <= MAX_VALUES:
        return
    chars = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside_strings = chars[~np.logical_xor.accumulate(chars == ord('"'))].tobytes()
    if outside_strings.count(b"{") + outside_strings.count(b"[") > MAX_CONTAINERS or (
        outside_strings.count(b",") > MAX_VALUES
    ):
        raise InputError(
            f"body: has more than {MAX_CONTAINERS:,} lists and objects, or {MAX_VALUES:,} values. "
            f"Send fewer records; the limit is {MAX_RECORDS:,} a request"
        )


def _surplus(item: Any, form: type) -> str | None:
    """Name an unknown field or too many components: the faults that a record can have any number of."""
    if not isinstance(item, dict):
        return None
    for name in ("components", "terms"):
        if isinstance(numbers := item.get(name), dict) and len(numbers) > MAX_COMPONENTS:
            return f"{name}: has {len(numbers):,} names; the limit is {MAX_COMPONENTS}"
    objects, traces = [("", item, form.__annotations__)], item.get("traces")
    for number, trace in enumerate(traces[:MAX_TRACES] if isinstance(traces, list) else ()):
        objects.append((f"traces[{number}].", trace, TraceRecord.__annotations__))
    for path, fields, known in objects:
        for name in fields if isinstance(fields, dict) else ():
            if name not in known:
                return f"{path}{name[:60]}: is not a known field.{suggestion(name[:60], known)}"
    return None


def _contradiction(record: Record) -> str | None:
    status, reward = status_of(record), record.get("reward")
    if status == "ok" and reward is None:
        return "reward: is required where status is 'ok'"
    if status == "missing" and reward:
        return "reward: must be absent where status is 'missing'"
    if record.get("has_reward") not in (None, status == "ok"):
        return f"has_reward: contradicts the status, which is {status!r}"
    if record.get("n_traces") not in (None, len(record.get("traces") or ())):
        return "n_traces: is not the length of traces"
    return None


def _describe(index: int, problem: Any) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in problem["loc"])
    if problem["type"] == "missing":
        text = "is required"
    elif problem["type"] == "value_error":
        text = str(problem["ctx"]["error"])
    elif problem["type"] in ("less_than_equal", "greater_than_equal"):
        (bound,) = problem["ctx"].values()
        side = "most" if problem["type"] == "less_than_equal" else "least"
        text = f"must be at {side} {bound}, not {reprlib.repr(problem['input'])}"
    else:
        text = f"{problem['msg']}, not {reprlib.repr(problem['input'])}"
    return f"records[{index}]{path}: {text}"
