"""verl's own default function as a verifier, for runs whose rewards must not change."""

from copy import copy
from importlib.util import find_spec
from typing import Any

from reward_managers.errors import ConfigError
from reward_managers.verifiers.base import Verifier
from reward_managers.verifiers.function import FunctionVerifier
from reward_managers.verifiers.loading import load_object
from reward_managers.verifiers.sources import SIGNED_SOURCES, VERL_SOURCES, matches, unknown_source


def load_default() -> Any:
    if find_spec("verl") is None:
        raise ConfigError(
            "The verifier `verl` needs verl. In your clone of reward-managers, run: pip install '.[verl]'"
        )
    return load_object("pkg://verl.utils.reward_score", "default_compute_score")


class DefaultFunction(FunctionVerifier):
    """Its lowest score depends on the source: a 0 for a failure on `math_dapo` would beat a wrong answer's -1."""

    def for_source(self, data_source: str) -> Verifier:
        if not matches(data_source, SIGNED_SOURCES):
            return self
        signed = copy(self)  # shares `call`, and so its pool
        signed.lowest, signed.blank = -1.0, {"acc": False, "pred": ""}
        return signed


class VerlVerifier(DefaultFunction):
    """The type `verl`. A function that verl itself hands over is not held to this list: people patch sources in."""

    def for_source(self, data_source: str) -> Verifier:
        if not matches(data_source, VERL_SOURCES):
            raise unknown_source(data_source, VERL_SOURCES, lacks="verifier in verl")
        return super().for_source(data_source)
