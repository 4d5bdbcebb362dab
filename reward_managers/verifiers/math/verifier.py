"""The math verifier: its options, its caches and its scores."""

from collections.abc import Mapping
from functools import lru_cache, partial
from hashlib import sha256
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import Field

from reward_managers.config import Settings
from reward_managers.rewards.answers import call_on_answer
from reward_managers.rewards.base import Grade, Runtime, Verifier
from reward_managers.rewards.registry import verifier
from reward_managers.rewards.results import NO_PRED
from reward_managers.rewards.reuse import Reuse
from reward_managers.rollouts.answers.marks import AnswerFormat, last_box
from reward_managers.types import Extra, Sample, Score
from reward_managers.verifiers.math.extraction import all_boxes, answer_of
from reward_managers.verifiers.math.matching import MAX_PARSED_CHARS, as_latex, matches
from reward_managers.verifiers.math.plain import plain_number
from reward_managers.verifiers.math.truths import accepted_answers, ground_truth_problem, has_several_parts, unusable

_CACHED_VERDICTS = 8192
_SYMBOLIC_SECONDS = 20.0  # the worker stops itself long before; this is for one that cannot
_DAPO = {"wrong_score": -1.0, "report_pred": True}
_NUMINA = ("aops_forum", "synthetic_math", "amc_aime", "synthetic_amc", "cn_k12", "olympiads")
SIGNED_SOURCES = ("math_dapo", "math", "math_dapo_reasoning", "aime*")
# The math sources that verl's function knows.
SOURCE_OPTIONS: dict[str, Mapping[str, Any]] = {
    "openai/gsm8k": {},
    "lighteval/MATH": {},
    "DigitalLearningGmbH/MATH-lighteval": {},
    "HuggingFaceH4/MATH-500": {},
    **{f"numina_{name}": {} for name in _NUMINA},
    **dict.fromkeys(SIGNED_SOURCES, _DAPO),
    "hiyouga/geometry3k": {"format_weight": 0.1},
}
# Names from other recipes and from ours, which verl's function does not know.
_OTHER_SOURCES = (
    "gsm8k", "GSM8K", "MATH", "MATH-500", "MATH500", "math500", "math_500", "math__*", "train-math-*", "test-math-*",
    "AIME*", "*/AIME*", "*/aime*", "*-aime", "AMC*", "amc*", "*/AMC*", "*/amc*", "*-amc",
    "toy/addition", "toy/running_sum",
)  # fmt: skip


class _InWorker:
    """Stands for `symbolic.symbolically_equal`, and unpickles as it: SymPy is imported by the worker alone."""

    _TARGET = "reward_managers.verifiers.math.symbolic:symbolically_equal"

    def __call__(self, answer: str, truth: str) -> Any:
        from reward_managers.verifiers.math.symbolic import symbolically_equal

        return symbolically_equal(answer, truth)

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (self._TARGET,)


_symbolically_equal = _InWorker()


class MathOptions(Settings):
    """The options of `math`."""

    answer_format: AnswerFormat | None = None
    """Read only this format: `boxed`, `hashes`, `answer_line`, `answer_tag`, `phrase` or `json`."""
    rounding_digits: Annotated[int, Field(ge=1)] | None = None
    """Accept a correctly rounded value with at least this many significant digits. With 3, `3.14` is π and `3.1` is
    not."""
    wrong_score: Annotated[float, Field(lt=1)] = 0.0
    """The score of a wrong answer."""
    format_weight: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the score that is paid for starting with reasoning and then giving a box."""
    report_pred: bool = False
    """Add `acc` and `pred` to the extra info."""


@verifier("math", sources=SOURCE_OPTIONS | {name: {} for name in _OTHER_SOURCES})
class MathVerifier(Verifier):
    """Scores 1 where the response's final answer is equivalent to the ground truth."""

    Options = MathOptions
    source_extras = {"pred": None}  # noqa: RUF012 - never changed
    checks_answer = True

    def __init__(self, options: MathOptions | None = None) -> None:
        self.options = options = options or MathOptions()
        self.min_score = options.wrong_score
        self._reports_acc = bool(options.wrong_score or options.format_weight or options.report_pred)
        no_pred = {"pred": ""} if options.report_pred else {}
        self.default_extras = {"acc": False, **no_pred} if self._reports_acc else {}
        self._matches = lru_cache(_CACHED_VERDICTS)(matches)
        self._symbolic: Reuse[bool] = Reuse("comparisons by SymPy")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.options,)

    def grade(self, sample: Sample) -> Grade:
        """Return the score, or ask SymPy in a worker where the ground truth needs it."""
        answer, right, undecided = self._decide(sample)
        return partial(self._by_sympy, sample, answer, undecided) if undecided else self._score(sample, answer, right)

    def check_ground_truth(self, sample: Sample) -> str | None:
        """Say why the ground truth is unusable, or can be matched only as text."""
        return ground_truth_problem(sample.ground_truth)

    def extract_answer(self, sample: Sample) -> str | None:
        """Return the final answer of the last turn that gives one."""
        return answer_of(sample, self.options.answer_format)[0]

    def vote_key(self, answer: str) -> str:
        """Return a plain number in one spelling, and any other answer as it is."""
        return plain_number(answer) or answer

    def same_answer(self, first: str, second: str) -> bool:
        """Tell whether each answer would be right if the other were the ground truth. SymPy is never asked."""
        return bool(self._compare(first, second) and self._compare(second, first))

    def _decide(self, sample: Sample) -> tuple[str | None, bool, list[tuple[str, str]]]:
        """Return the answer, whether it is known to be right, and the comparisons that are left for SymPy."""
        truths = accepted_answers(sample.ground_truth)
        answer, reply = answer_of(sample, self.options.answer_format)
        if answer is None or answer in truths:
            return answer, answer is not None, []
        undecided = []
        for truth in truths:
            verdict = self._compare(answer, truth)
            if verdict:
                return answer, True, []
            if verdict is None:
                undecided.append((answer, truth))
            elif not truth.isdigit() and (parts := self._right_parts(reply, answer, truth)):
                return parts, True, []
        return answer, False, undecided

    def _right_parts(self, reply: str, answer: str, truth: str) -> str | None:
        """Return the reply's boxes as one list, if each holds one part of the ground truth."""
        parts = ", ".join(dict.fromkeys(all_boxes(reply))) if self.options.answer_format in (None, "boxed") else ""
        is_right = parts.endswith(answer) and has_several_parts(truth) and self._compare(parts, truth)
        return parts if is_right else None

    def _compare(self, answer: str, truth: str) -> bool | None:
        compare = self._matches if len(answer) + len(truth) <= MAX_PARSED_CHARS else matches
        return compare(answer, truth, self.options.rounding_digits)

    async def _by_sympy(
        self, sample: Sample, answer: str | None, pairs: list[tuple[str, str]], runtime: Runtime
    ) -> Score:
        right = False
        for pair in pairs:
            right = right or await self._ask_sympy(*pair, runtime)
        return self._score(sample, answer, right)

    async def _ask_sympy(self, answer: str, truth: str, runtime: Runtime) -> bool:
        async def ask() -> bool:
            verdict = await call_on_answer(runtime, _symbolically_equal, *pair, seconds=_SYMBOLIC_SECONDS)
            if verdict is None:
                raise unusable(f"SymPy cannot evaluate {truth!r}")
            return verdict is True

        pair = as_latex(answer), as_latex(truth)
        return await self._symbolic.once(sha256(ascii(pair).encode()).digest(), ask)

    def _score(self, sample: Sample, answer: str | None, right: bool) -> Score:
        value = 1.0 if right else self.min_score
        if weight := self.options.format_weight:
            value = (1 - weight) * value + weight * (1.0 if _thinks_then_boxes(sample) else self.min_score)
        answer = answer and answer[:MAX_PARSED_CHARS]
        reason = None if value >= 1 else "format" if right else "wrong_answer" if answer else sample.no_answer_reason
        return Score(value, self._extras(right, answer) if self._reports_acc else {}, answer, reason)

    def _extras(self, right: bool, answer: str | None) -> dict[str, Extra]:
        if self.options.report_pred:
            # verl takes a majority vote over `pred`, so 56 and 56.0 should be one vote.
            return {"acc": right, "pred": (plain_number(answer) or answer) if answer else NO_PRED}
        return {"acc": right}


def _thinks_then_boxes(sample: Sample) -> bool:
    box = last_box(sample.reply, 0, len(sample.reply))
    return bool(box and box.text) and sample.policy_turns[0].reasoning_form == "whole"
