"""The math verifier, and its settings for each of verl's math sources."""

from collections.abc import Mapping
from typing import Any

from reward_managers.verifiers.base import Verifier
from reward_managers.verifiers.math.truths import ground_truth_problem
from reward_managers.verifiers.math.verifier import MathOptions, MathVerifier

__all__ = ["SOURCES", "MathOptions", "MathVerifier", "for_source", "ground_truth_problem"]

_DAPO = {"wrong_score": -1.0, "report_pred": True}
_NUMINA = ("aops_forum", "synthetic_math", "amc_aime", "synthetic_amc", "cn_k12", "olympiads")
_SETTINGS: dict[str, Mapping[str, Any]] = {
    "openai/gsm8k": {},
    "lighteval/MATH": {},
    "DigitalLearningGmbH/MATH-lighteval": {},
    "HuggingFaceH4/MATH-500": {},
    **{f"numina_{name}": {} for name in _NUMINA},
    "math_dapo": _DAPO,
    "math": _DAPO,
    "math_dapo_reasoning": _DAPO,
    "hiyouga/geometry3k": {"format_weight": 0.1},
}
SOURCES = tuple(_SETTINGS)
"""Any name that starts with `aime` is served too."""


def for_source(data_source: str, overrides: Mapping[str, Any] = {}) -> Verifier | None:
    """A verifier with verl's score range and extra keys for this source, or None if it is not a math source."""
    settings = _DAPO if data_source.startswith("aime") else _SETTINGS.get(data_source)
    if settings is None:
        return None
    given = {name: value for name, value in overrides.items() if value is not None}
    return MathVerifier(MathOptions.parse({**settings, **given}))
