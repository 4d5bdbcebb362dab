"""Brings the data sets' ground truths, and the columns that belong to them, into one mapping of fields."""

import base64
import json
import pickletools
import re
import reprlib
import zlib
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from reward_managers.errors import SampleFailure
from reward_managers.rewards.literals import unpacked
from reward_managers.types import Sample, Status
from reward_managers.verifiers.code import COLUMNS

LANGUAGES = {"python": r"\.?(?:python|py|pypy) ?[\d.]*", "cpp": r"\.?(?:c\+\+|cpp|cxx|cc|(?:gnu )?[cg]\+\+) ?\d*"}

_CASE_LISTS = (
    "test_cases", "official_tests", "public_test_cases", "private_test_cases", "public_tests", "private_tests",
    "generated_tests",
)  # fmt: skip
_CALL_TYPES = ("functional", "function_call")
_PACKED = re.compile(r"e[AFJN][A-Za-z0-9+/=\s]{8,}")  # base64 of zlib's header
_MAX_UNPACKED_BYTES = 1 << 30
_PICKLE_FRAMING = ("PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP")
_TESTS_AS_TEXT = re.compile(r"(?m)^\s*(?:assert\b|def (?:check|test)|class \w+\(.*TestCase)")
_TOLERANCE = re.compile(r"(?i)toleran|epsilon|^(?:[ar]|abs_|rel_)?tol$|^eps$")
# A key that names a way of judging, but none that is supported.
_CHANGES_VERDICT = re.compile(
    r"(?i)checker|interact|validator|judge|grader|spj|compar|(?:in|out)put_file|^files$|^check_"
    r"|precision|any_order|unordered|order_matters|ignore_|sensitiv|multiple_"
)
# Those of them for which false or 0 asks for something too.
_MEANS_SOMETHING_OFF = re.compile(r"(?i)precision|order_matters|sensitiv|ignore_.*(?:space|newline|blank)")
# A column `language` more often names a human one.
_OTHER_LANGUAGES = re.compile(
    r"(?i)(?:java|javascript|js|node(?:\.?js)?|typescript|ts|c|c#|csharp|c-sharp|f#|d|r|go|golang|rust|rs|kotlin|scala"
    r"|swift|ruby|rb|php|perl|lua|julia|haskell|ocaml|racket|scheme|lisp|clojure|erlang|elixir|dart|groovy|pascal"
    r"|delphi|fortran|cobol|zig|nim|bash|sh|shell|powershell|sql|matlab|objective-c|cuda|verilog|lean) ?[\d.]*"
)
_LIMITS = ("time_limit", "memory_limit", "language")
# Other names of those, each with its unit.
_SPELLINGS = {
    "timeout": ("time_limit", ""), "time_limit_ms": ("time_limit", " ms"), "memory_limit_mb": ("memory_limit", " mb"),
    "lang": ("language", ""), "programming_language": ("language", ""),
}  # fmt: skip


def unusable(reason: str) -> SampleFailure:
    """Make the failure for a ground truth that cannot be used."""
    return SampleFailure(Status.ERROR, "unusable ground truth", reason, outside=True)


def language_of(name: object) -> str | None:
    """Return `python` or `cpp` for any of their spellings, and None for anything else."""
    return next((known for known, spelling in LANGUAGES.items() if re.fullmatch(spelling, str(name), re.I)), None)


def columns_of(sample: Sample) -> dict[str, Any]:
    """Return what the sample holds of its ground truth outside of it."""
    info = sample.extra_info if isinstance(sample.extra_info, Mapping) else {}
    columns = {key: info[key] for key in COLUMNS if key in info}
    # These three names have other uses too.
    if _is_for_programs(info.get("language")):
        columns["language"] = info["language"]
    if isinstance(metadata := unpacked(info.get("metadata")), Mapping) and metadata.get("func_name"):
        columns["func_name"] = metadata["func_name"]
    if isinstance(info.get("prompt"), str):
        columns["prompt_column"] = info["prompt"]
    if sample.prompt is not None:
        columns["prompt_text"] = sample.prompt_text
    return columns


def as_json(value: Any) -> str | bytes:
    """Return a ground truth as JSON text, which it may be already."""
    try:
        return value if isinstance(value, str | bytes) else json.dumps(value, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise unusable(f"{reprlib.repr(value)} is not JSON: {error}") from error


def read_fields(ground_truth: Any, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields, with all tests of input and output under `inputs` and `outputs`."""
    given = _parsed(as_json(ground_truth))
    if isinstance(given, list) and len(given) == 1 and str(given[0]).lstrip().startswith(("[", "{")):
        given = _parsed(given[0]) if isinstance(given[0], str) else given  # open-instruct's list of one
    if isinstance(given, str):  # JSON text that was stored as JSON once more
        given = _parsed(given)
    if isinstance(given, list):
        given = {"test_cases" if given and isinstance(given[0], dict) else "test_list": given}
    if not isinstance(given, dict):
        raise unusable(f"expected the keys of a kind of test, not {reprlib.repr(given)}")
    fields = _without_nulls(loads(as_json(columns))) | _without_nulls(given)
    refuse_unsupported(fields, allowed=("checker", "generated_checker"))
    fields = {
        name: f"{fields[key]}{unit}" for key, (name, unit) in _SPELLINGS.items() if _is_given(key, fields)
    } | fields
    if isinstance(fields.get("input"), list) and "output" in fields:  # CodeContests' own form
        fields |= {"inputs": fields["input"], "outputs": fields["output"]}
    if fields.keys() & _CASE_LISTS:
        cases = _from_cases(fields)
        if fields.get("inputs") and cases["inputs"] and cases["fn_name"] != function_name(fields):
            raise unusable("its tests must all call one function or none")
        fields |= {key: listed(fields, key) + cases[key] for key in ("inputs", "outputs")}
        fields["fn_name"] = cases["fn_name"] or function_name(fields)
    return fields


def _is_given(key: str, fields: dict[str, Any]) -> bool:
    return _is_for_programs(fields.get(key)) if key == "lang" else bool(fields.get(key))


def _is_for_programs(language: object) -> bool:
    return bool(language_of(language) or _OTHER_LANGUAGES.fullmatch(str(language).strip()))


def is_exact(fields: Mapping[str, Any]) -> bool:
    """Tell whether the fields give floats a tolerance of 0."""
    return any(_TOLERANCE.search(str(key)) and value == 0 for key, value in fields.items())


def function_name(fields: dict[str, Any]) -> str:
    """Return the name of the function that tests of input and output call, or "" if they run a script."""
    metadata = fields.get("metadata", {})
    metadata = _without_nulls(_parsed(metadata) if str(metadata).startswith("{") else metadata)
    name = text(fields, "fn_name") or text(fields, "func_name") or text(metadata, "func_name")
    return name.removeprefix("Solution().").removeprefix("Solution.")


def loads(source: str | bytes) -> Any:
    """Parse JSON with integers of any length, where `int` refuses more than 4,300 digits."""
    return json.loads(source, parse_int=lambda digits: int(digits if len(digits) < 600 else Decimal(digits)))


def listed(fields: dict[str, Any], key: str) -> list[Any]:
    """Return a field that must be a list."""
    if not isinstance(value := fields.get(key, []), list):
        raise unusable(f"{key} must be a list, not {reprlib.repr(value)}")
    return value


def text(fields: dict[str, Any], key: str) -> str:
    """Return a field that must be a string."""
    if not isinstance(value := fields.get(key, ""), str):
        raise unusable(f"{key} must be a string, not {reprlib.repr(value)}")
    return value


def sources(fields: dict[str, Any], key: str) -> list[str]:
    """Return a field that must be a list of code, without its blanks."""
    if not all(isinstance(source, str) for source in listed(fields, key)):
        raise unusable(f"{key} must hold strings, not {reprlib.repr(fields[key])}")
    return [source.strip() for source in listed(fields, key) if source.strip()]


def _parsed(value: Any) -> Any:
    """Parse a value that is text, as a table's column may hold it."""
    if not isinstance(value, str | bytes):
        return value
    try:
        return loads(_unpickled(value) if isinstance(value, str) and _PACKED.fullmatch(value) else value)
    except (ValueError, RecursionError, zlib.error) as error:
        if isinstance(value, str) and not value.lstrip().startswith(("[", "{")) and _TESTS_AS_TEXT.search(value):
            return {"test": value}
        raise unusable(f"{reprlib.repr(value)} is not JSON: {error}") from error


def _unpickled(packed: str) -> str:
    """Read LiveCodeBench's base64 of zlib of a pickled string. Its opcodes are listed, and none is carried out."""
    pickle = zlib.decompressobj().decompress(base64.b64decode(packed), _MAX_UNPACKED_BYTES)
    content = (value for opcode, value, _ in pickletools.genops(pickle) if opcode.name not in _PICKLE_FRAMING)
    first = next(content, None)
    if not isinstance(first, str) or any(True for _ in content):
        raise unusable("its pickle holds something other than one string")
    return first


def _without_nulls(given: Any) -> dict[str, Any]:
    """Return a mapping's fields. Parquet gives each row every key of its column, as null, and pandas as NaN."""
    items = given.items() if isinstance(given, dict) else ()
    return {key: value for key, value in items if value is not None and value == value}


def refuse_unsupported(fields: Mapping[str, Any], allowed: tuple[str, ...] = ()) -> None:
    """Raise `SampleFailure` for a key that asks for another way of judging."""
    for key, value in fields.items():
        if key not in allowed and _changes_verdict(str(key), value):
            raise unusable(f"its key {key} would change the verdict, and is not supported")
    if fields.get("input_mode", "stdio") not in ("stdio", "stdin", ""):
        raise unusable(f"its input_mode is {reprlib.repr(fields['input_mode'])}, and only stdio is supported")


def _changes_verdict(key: str, value: Any) -> bool:
    if isinstance(value, int | float) and _MEANS_SOMETHING_OFF.search(key):
        return not (key == "case_sensitive" and value)
    return bool((_CHANGES_VERDICT.search(key) or _TOLERANCE.search(key)) and value)


def _from_cases(fields: dict[str, Any]) -> dict[str, Any]:
    """Turn every list of `{"input", "output"}` into `inputs` and `outputs`."""
    cases = [case for key in _CASE_LISTS for case in _cases(fields, key)]
    for at, case in enumerate(cases):
        # A call may return None, but a script prints text.
        needed = ("input", "output") if isinstance(case, dict) and isinstance(case.get("input"), str) else ("input",)
        if not isinstance(case, dict) or "output" not in case or any(case.get(key) is None for key in needed):
            raise unusable(f"test {at} must have the keys input and output, not {reprlib.repr(case)}")
        refuse_unsupported(given := _without_nulls(case))
        own = [key for key in _LIMITS if given.get(key) and given[key] != fields.get(key)]
        if own := own + ["tolerance"] * (is_exact(given) and not is_exact(fields)):
            raise unusable(f"test {at} has its own {own[0]}, which only the whole row may have")
    names = {function_name(_without_nulls(case)) or function_name(fields) for case in cases}
    if len(names) > 1:
        raise unusable(f"its tests must all call one function or none, not {sorted(names)}")
    if "" in names and any((case.get("testtype") or case.get("type")) in _CALL_TYPES for case in cases):
        raise unusable("its tests call a function, so fn_name or metadata.func_name must name it")
    inputs, outputs = ([case[key] for case in cases] for key in ("input", "output"))
    return {"inputs": inputs, "outputs": outputs, "fn_name": names.pop() if names else ""}


def _cases(fields: dict[str, Any], key: str) -> list[Any]:
    cases = _parsed(fields.get(key) or [])
    if key == "generated_tests" and isinstance(cases, int):  # open-r1 counts them here, and keeps them elsewhere
        return []
    if isinstance(cases, dict):  # CodeContests' lists, side by side
        inputs, outputs = listed(cases, "input"), listed(cases, "output")
        if len(inputs) != len(outputs) or "input" not in cases:
            raise unusable(f"{key} has {len(inputs)} inputs and {len(outputs)} outputs")
        return [{"input": given, "output": output} for given, output in zip(inputs, outputs, strict=True)]
    return listed({key: cases}, key)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
