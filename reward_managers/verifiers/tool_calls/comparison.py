"""Compares the policy's calls with the expected ones, in any order.

For partial credit, each call is paired with an expected call of the same tool, and earns the share that is right of its
name and arguments. The sum is divided by the number of calls made or expected, whichever is larger, so an extra guess
costs marks.

A tool `a.b` that the schemas offer as `a_b` is called by that name, and an expected null may be left out. With BFCL's
accepted values, a `required` argument must be given even at its default, and an `integer` may not be written `2.0`.
Unlike BFCL's checker, this takes `[1, 2]` for `[1.0, 2.0]`, and keeps a string's decimal point and minus sign.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from reward_managers.rewards.literals import parse_value, without_nulls
from reward_managers.verifiers.tool_calls.expected import ExpectedCall, Schemas
from reward_managers.verifiers.tool_calls.forms import Call, UntypedText

# BFCL ignores these in a string. A decimal point and a minus sign are kept, since they change a number.
_IGNORED = re.compile(r"[ ,/_*^]|(?<!\d)\.|\.(?!\d)|(?<=\w)-|-(?!\d)")


def share_right(calls: Sequence[Call], expected: Sequence[ExpectedCall], schemas: Schemas) -> float:
    """Pair the calls with the expected ones, and return the mean likeness. A call without a partner counts as 0."""
    likeness = [[_likeness(call, wanted, schemas.get(wanted.name, {})) for call in calls] for wanted in expected]
    partner_of: dict[int, int] = {}

    def place(row: int, tried: set[int]) -> bool:
        # Accepted values may overlap, so an earlier pair may have to give way.
        for column, value in enumerate(likeness[row]):
            if value == 1 and column not in tried:
                tried.add(column)
                if column not in partner_of or place(partner_of[column], tried):
                    partner_of[column] = row
                    return True
        return False

    left = {row for row in range(len(expected)) if not place(row, set())}
    total = float(len(partner_of))
    near_misses = [(value, row, column) for row in left for column, value in enumerate(likeness[row])]
    for value, row, column in sorted(near_misses, reverse=True):
        if row in left and column not in partner_of:
            left.remove(row)
            partner_of[column] = row
            total += value
    return total / max(len(calls), len(expected))


def _likeness(call: Call, wanted: ExpectedCall, schema: Mapping[str, Any]) -> float:
    """Return the share that is right of a call's name and arguments, or 0 for another tool."""
    if call.name != wanted.name:
        return 0.0
    properties = schema.get("properties") or {}
    verdicts = [True]
    for name in call.arguments.keys() | wanted.arguments.keys():
        described = properties.get(name) if isinstance(properties, dict) else None
        described = described if isinstance(described, dict) else {}
        if not wanted.lists_values:
            default = described.get("default")
            expected = default if wanted.arguments.get(name) is None else wanted.arguments[name]
            known = name in wanted.arguments or default is not None
            right = known and _equal(call.arguments.get(name, default), expected)
        elif name in call.arguments:
            value = call.arguments[name]
            mistyped = described.get("type") == "integer" and isinstance(value, float)
            right = not mistyped and _is_accepted(value, wanted.arguments.get(name, []))
        else:
            right = "" in wanted.arguments[name] and name not in (schema.get("required") or ())
        if name in call.arguments or not right:  # leaving out an optional argument earns nothing
            verdicts.append(right)
    return sum(verdicts) / len(verdicts)


def _equal(given: Any, expected: Any) -> bool:
    """Compare as JSON does: 2 is 2.0, but 1 is not true. An expected null may be left out."""
    given = _typed_like(given, expected)
    if isinstance(expected, dict):
        fields = isinstance(given, dict) and given.keys() <= expected.keys()
        return fields and all(_equal(given.get(key), value) for key, value in expected.items())
    if isinstance(expected, list):
        return isinstance(given, list) and len(given) == len(expected) and all(map(_equal, given, expected))
    return isinstance(given, bool) == isinstance(expected, bool) and bool(given == expected)


def _is_accepted(given: Any, accepted: Any) -> bool:
    """Tell whether a value is among BFCL's accepted ones."""
    return any(_resembles(given, value) for value in (accepted if isinstance(accepted, list) else [accepted]))


def _resembles(given: Any, value: Any) -> bool:
    given = _typed_like(given, value)
    if value == "":  # marks an argument as optional
        return given in ("", [])
    if isinstance(value, str):
        return isinstance(given, str) and (given == value or _loose(given) == _loose(value) != "")
    if isinstance(value, list):
        return isinstance(given, list) and len(given) == len(value) and all(map(_resembles, given, value))
    if isinstance(value, dict) and isinstance(given, dict):
        fields = without_nulls(value)
        needed = {key for key, accepted in fields.items() if not _is_accepted("", accepted)}
        return needed <= given.keys() and all(_is_accepted(item, fields.get(key, [])) for key, item in given.items())
    return _equal(given, value)


def _typed_like(given: Any, expected: Any) -> Any:
    if isinstance(given, UntypedText) and not isinstance(expected, str):
        with suppress(ValueError):
            return parse_value(given)
    return given


def _loose(text: str) -> str:
    return _IGNORED.sub("", text).lower().replace("'", '"')
