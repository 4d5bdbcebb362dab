"""A judge that grades a response by each of its row's criteria."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from pydantic import field_validator, model_validator
from typing_extensions import Self

from reward_managers.errors import SampleFailure
from reward_managers.rewards.base import Grade, Runtime
from reward_managers.rewards.literals import problem_of, unusable
from reward_managers.rewards.registry import verifier
from reward_managers.types import MAX_EXPLANATION_CHARS, Extra, GradedCriterion, Sample, Score
from reward_managers.verifiers.judges.chat import ChatJudge, all_of
from reward_managers.verifiers.judges.criteria import MAX_CRITERIA, Criterion, check_total, read_criteria, row_criteria
from reward_managers.verifiers.judges.llm import JudgeOptions
from reward_managers.verifiers.judges.model import ModelVerifier
from reward_managers.verifiers.judges.prompts import Question
from reward_managers.verifiers.judges.service import Service
from reward_managers.verifiers.judges.template import ROW_VARIABLES
from reward_managers.verifiers.judges.text import shortened
from reward_managers.verifiers.judges.verdict import Ruling

logger = logging.getLogger(__name__)

_TASK = (
    "You check a response against a criterion. Decide whether the criterion is true of the response or, if it is a "
    "question, whether the answer is yes. A criterion may describe a fault: say whether it applies, and not whether "
    "the response is good. A response's claim to have done something does not count as doing it."
)
_MAX_TAGS = 100
_MIN_LINE_CHARS = 160


class RubricOptions(JudgeOptions):
    """The options of `rubric`."""

    must_show: ClassVar[tuple[str, ...]] = ("response", "criterion")
    may_show: ClassVar[tuple[str, ...]] = ("points", *ROW_VARIABLES)

    criteria: tuple[Criterion, ...] = ()
    """Criteria for every row, on top of its own."""
    row_criteria: bool = True
    """Read each row's own criteria."""
    one_call: bool = False
    """Ask about all criteria in one call, with the built-in prompt."""
    tags: list[str] | None = None
    """The tags to report. By default, the first 100 seen."""

    @field_validator("criteria", mode="plain")
    @classmethod
    def _read(cls, given: Any) -> tuple[Criterion, ...]:
        if len(criteria := read_criteria(given)) > MAX_CRITERIA:
            raise ValueError(f"there are more than {MAX_CRITERIA}.")
        return tuple(criteria)

    @model_validator(mode="after")
    def _can_score(self) -> Self:
        if self.one_call and self.verdict:
            raise ValueError("a template asks about one criterion, so one_call needs the built-in prompt.")
        if not self.row_criteria and not any(one.points > 0 for one in self.criteria):
            raise ValueError("with row_criteria=false, criteria needs one with positive points.")
        if self.verdict:
            self.verdict.require_shares("how far a criterion is met")
        return self


@verifier("rubric")
class Rubric(ModelVerifier):
    """Scores the points of the criteria that are met, over the positive points."""

    Options = RubricOptions
    model: ChatJudge

    def __init__(self, options: RubricOptions, service: Service) -> None:
        self.options = options
        task = f"{_TASK} {options.instructions or ''}".strip()
        question = Question(task, {"no": 0.0, "yes": 1.0}, 'the word "yes" or the word "no"')
        if options.scale:
            question = Question.on_scale(task, options.scale, ("not at all", "fully"))
        self.model = ChatJudge(options, service, question, options.scale)
        shared = (tag for criterion in options.criteria for tag in criterion.tags)
        self._tags = dict.fromkeys(shared if options.tags is None else options.tags)
        self.default_extras = {"acc": 0.0, "penalties": 0.0, **self._tag_extras([])}
        self._learns_tags = options.tags is None

    def min_score_for(self, sample: Sample) -> float:
        """Return the score of a response that draws each of the row's penalties and earns nothing."""
        try:
            criteria, _ = self._criteria(sample)
        except SampleFailure:  # `grade` reports it, for every rollout of the prompt alike
            return self.min_score
        return _share([GradedCriterion(one.text, one.points, float(one.points < 0)) for one in criteria])

    def check_ground_truth(self, sample: Sample) -> str | None:
        """Say why the row's criteria cannot be used, if that is so."""
        return problem_of(self._criteria, sample)

    def grade(self, sample: Sample) -> Grade:
        return partial(self._judge, sample)

    async def _judge(self, sample: Sample, runtime: Runtime) -> Score:
        """Ask about every criterion. If one call fails, the row does, since it may have been a penalty's."""
        options = self.options
        criteria, are_truth = self._criteria(sample)
        if options.lacks_reply(sample):
            return Score(self.min_score_for(sample), self.default_extras, reason=sample.no_answer_reason)
        # The built-in prompt would show the criteria as a reference answer.
        row = replace(sample, ground_truth=None) if are_truth and not options.verdict else sample
        async with self.model.service.shared_deadline(runtime) as deadline:
            shown = {"response": self.model.shown(sample)}
            asked = [criteria] if options.one_call else [[one] for one in criteria]
            replies = await all_of(self.model.judge(row, shown, runtime, deadline, some) for some in asked)
        return self._score(criteria, [ruling for reply in replies for ruling in reply])

    def _criteria(self, sample: Sample) -> tuple[list[Criterion], bool]:
        shared = self.options.criteria
        own, are_truth = row_criteria(sample, bool(shared)) if self.options.row_criteria else ([], False)
        criteria = [*own, *shared]
        if problem := check_total(criteria):
            raise unusable(f"the rubric is unusable: {problem}", sample.ground_truth)
        return criteria, are_truth

    def _score(self, criteria: Sequence[Criterion], rulings: Sequence[Ruling]) -> Score:
        graded = tuple(map(_graded, criteria, rulings))
        losses = [(one, ruling.explanation) for one, ruling in zip(graded, rulings, strict=True) if _lost(one)]
        drawn = [one if one.points < 0 else one._replace(met=0.0) for one in graded]
        tagged = [(tag, one) for criterion, one in zip(criteria, graded, strict=True) for tag in criterion.tags]
        extras = {"acc": float(not losses), "penalties": _share(drawn), **self._tag_extras(tagged)}
        reason = "penalty" if extras["penalties"] else "criteria_unmet" if losses else None
        explanation = _explained(losses) or "Every criterion is met, and no penalty applies."
        return Score(_share(graded), extras, reason=reason, explanation=explanation, criteria=graded)

    def _tag_extras(self, tagged: Sequence[tuple[str, GradedCriterion]]) -> dict[str, Extra]:
        """Score each tag's criteria as a rubric of their own, which needs positive points among them."""
        by_tag = defaultdict(list)
        for tag, one in tagged:
            by_tag[tag].append(one)
            if self._learns_tags and tag not in self._tags:
                self._learns_tags = len(self._tags) < _MAX_TAGS
                if self._learns_tags:
                    self._tags[tag] = None
                else:
                    logger.warning("A rubric has more than %d tags. Name those to report in `tags`.", _MAX_TAGS)
        extras: dict[str, Extra] = {}
        for tag in self._tags:
            used = any(one.points > 0 for one in by_tag.get(tag, ()))
            extras |= {f"tag/{tag}": _share(by_tag[tag]) if used else 0.0, f"tag/{tag}/used": used}
        return extras


def _graded(criterion: Criterion, ruling: Ruling) -> GradedCriterion:
    """Where the judge's verdict is in doubt, take the reading that pays less."""
    readings = [1 - value if criterion.met_by_no else value for value in (ruling.low, ruling.high)]
    return GradedCriterion(criterion.text, criterion.points, (max if criterion.points < 0 else min)(readings))


def _share(graded: Sequence[GradedCriterion]) -> float:
    return sum(one.points * one.met for one in graded) / sum(one.points for one in graded if one.points > 0)


def _lost(one: GradedCriterion) -> float:
    return max(one.points, 0) - one.points * one.met


def _explained(losses: Sequence[tuple[GradedCriterion, str]]) -> str:
    """Give a line to each criterion that cost points, the costliest first, with the judge's words."""
    width = max(_MIN_LINE_CHARS, MAX_EXPLANATION_CHARS // max(1, len(losses)) - 1)
    lines = []
    for one, words in sorted(losses, key=lambda loss: -_lost(loss[0])):
        head = f"{'Penalty' if one.points < 0 else 'Not met'} ({one.points:+g}): {shortened(one.text, width // 2)}"
        lines.append(" ".join(f"{head} Judge: {shortened(words, width - len(head) - len(' Judge: '))}".split()))
    return "\n".join(lines)
