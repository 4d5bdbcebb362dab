"""Decides what grades the samples: the user's function, verl's default, or the configured verifiers."""

import logging
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from reward_managers.config import Options
from reward_managers.types import Isolation
from reward_managers.verifiers.base import Verifier
from reward_managers.verifiers.function import FunctionVerifier, calls_sandbox_fusion, is_verl_default
from reward_managers.verifiers.routing import build_verifier
from reward_managers.verifiers.verl_default import DefaultFunction

logger = logging.getLogger(__name__)

_RAY_INTEGRATION = "reward_managers.integrations.ray"


def uses_verifiers(options: Options, function: Callable[..., Any] | None) -> bool:
    return function is None or (is_verl_default(function) and options.verifiers is not None)


def choose_verifier(
    options: Options, function: Callable[..., Any] | None, function_kwargs: Mapping[str, Any] | None
) -> Verifier:
    isolation: Isolation = "auto" if options.isolation == "ray" else options.isolation
    verifier: Verifier
    if function is None or uses_verifiers(options, function):
        if calls_sandbox_fusion(function):
            logger.warning(
                "`verifiers` replaces verl's default function, so reward.sandbox_fusion.url is not used: "
                "the built-in code verifier runs programs on the reward worker's machine."
            )
        verifier = build_verifier(options.verifiers, isolation)
    elif is_verl_default(function):
        verifier = DefaultFunction(function, function_kwargs, isolation)
    else:
        if options.verifiers not in (None, "builtin"):
            logger.warning("A reward function was given, so it runs and the option `verifiers` is not used.")
        verifier = FunctionVerifier(function, function_kwargs, isolation)
    if options.isolation == "ray":
        # By name: this layer must work, and import, without Ray.
        verifier = import_module(_RAY_INTEGRATION).distribute(verifier, options)
    return verifier
