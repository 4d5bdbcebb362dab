"""Sends each `data_source` to its verifier."""

import logging
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from reward_managers.config import plain
from reward_managers.errors import ConfigError
from reward_managers.types import Isolation
from reward_managers.verifiers.base import Verifier
from reward_managers.verifiers.sources import (
    BUILTIN_SOURCES,
    BySource,
    builtin_for,
    matches,
    similar_source,
    unknown_source,
)

_log = logging.getLogger(__name__)
_OPTION = "reward.reward_kwargs.verifiers"


def build_verifier(spec: Any, isolation: Isolation = "auto") -> Verifier:
    """The `verifiers` option as a verifier: None, a mapping from sources to verifiers, or one verifier for all."""
    spec = plain(spec)
    if spec is None or spec == "builtin":
        return Router({})

    from reward_managers.verifiers.specs import Builder

    builder = Builder(isolation)
    if not isinstance(spec, Mapping):
        return Router({"*": builder.build(spec, _OPTION)})
    if "type" in spec or "parts" in spec:
        raise ConfigError(f"The keys of {_OPTION} are sources. For one verifier on every source, put it under '*'.")
    routes = {str(key): builder.build(value, f"{_OPTION}.{key}") for key, value in spec.items() if value is not None}
    return Router(routes)


class Router(BySource):
    """An exact name wins, then the longest pattern that matches, then the source's built-in verifier."""

    def __init__(self, routes: Mapping[str, Verifier]) -> None:
        super().__init__()
        self.routes = dict(routes)
        # Not by position: a Hydra override adds its key last, after any '*'.
        self.patterns = sorted((key for key in routes if set(key) & set("*?[")), key=lambda key: -len(key.strip("*")))
        self.names = [key for key in routes if key not in self.patterns]
        known = [*map(self.for_source, self.names), *(routes[pattern] for pattern in self.patterns)]
        self.needs_prompt = any(verifier.needs_prompt for verifier in known)
        # These fill the rows of other sources, where one part's lowest score would mean nothing.
        blanks = [item for verifier in known for item in verifier.blank.items()]
        self.blank = {key: type(value)() for key, value in blanks if value is not None}

    def choose(self, data_source: str) -> Verifier:
        for key in (data_source, *self.patterns):
            if key in self.routes and (key == data_source or fnmatchcase(data_source, key)):
                return self.routes[key].for_source(data_source)
        verifier = builtin_for(data_source)
        if verifier is None:
            raise unknown_source(data_source, [*self.routes, *BUILTIN_SOURCES])
        for name in self.names:
            if not matches(name, BUILTIN_SOURCES) and similar_source(name, [data_source], cutoff=0.85):
                _log.warning("%r gets its built-in verifier. Was %s.%s meant for it?", data_source, _OPTION, name)
        return verifier
