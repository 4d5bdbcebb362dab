"""The math verifier, and its settings for each of verl's math sources."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from reward_managers.config import Settings
from reward_managers.types import Sample, Score
from reward_managers.verifiers.base import Runtime, Verifier

_ANSWER = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\}){0,999})\}|(?:####|\bA:|Answer:)([^\n\\]+)")


class MathOptions(Settings):
    wrong_score: float = 0.0
    report_pred: bool = False


def _value(text: str) -> Fraction | str:
    text = text.strip(" $*").rstrip(".")
    return Fraction(text.replace(",", "")) if re.fullmatch(r"-?\d[\d,]{0,99}(\.\d{1,99})?", text) else text


class MathVerifier(Verifier):
    def __init__(self, options: MathOptions | None = None) -> None:
        self.options = options or MathOptions()
        self.lowest = self.options.wrong_score
        self.blank = {"acc": False, "pred": ""} if self.options.report_pred else {}

    def at_once(self, sample: Sample) -> Score:
        found = _ANSWER.findall(sample.response.rpartition("</think>")[2])
        answer = "".join(found[-1]).strip() if found else ""
        right = bool(answer) and _value(answer) == _value(str(sample.ground_truth))
        extras = {"acc": right, "pred": answer} if self.options.report_pred else {}
        return Score(1.0 if right else self.lowest, extras, answer)

    async def verify(self, sample: Sample, runtime: Runtime) -> Score:
        return self.at_once(sample)


def for_source(data_source: str, overrides: Mapping[str, Any] = {}) -> Verifier | None:
    if data_source in ("math_dapo", "math", "math_dapo_reasoning") or data_source.startswith("aime"):
        return MathVerifier(MathOptions.parse({"wrong_score": -1, "report_pred": True, **overrides}))
    if data_source in ("openai/gsm8k", "hiyouga/geometry3k") or "MATH" in data_source or "numina_" in data_source:
        return MathVerifier(MathOptions.parse(overrides))
    return None
