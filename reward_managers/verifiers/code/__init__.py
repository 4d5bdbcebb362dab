"""Grades a Python program by running its tests in a sandbox."""

from collections.abc import Mapping
from typing import Any

from reward_managers.verifiers.base import Verifier
from reward_managers.verifiers.code.verifier import CodeOptions, CodeVerifier

__all__ = ["CodeOptions", "CodeVerifier", "for_source"]

_SOURCES = frozenset({"apps", "codecontests", "codeforces", "taco", "humaneval", "mbpp"})


def for_source(data_source: str, overrides: Mapping[str, Any] = {}) -> Verifier | None:
    """The verifier for one of the built-in code sources, or None for any other."""
    return CodeVerifier(CodeOptions.parse(overrides)) if data_source in _SOURCES else None
