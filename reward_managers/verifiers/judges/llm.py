"""An LLM judge on any OpenAI-compatible server."""

from functools import partial
from typing import Annotated

from pydantic import Field, model_validator
from typing_extensions import Self

from reward_managers.rewards.base import Grade, Runtime
from reward_managers.rewards.registry import verifier
from reward_managers.types import Sample, Score
from reward_managers.verifiers.judges.chat import ChatJudge, ChatOptions
from reward_managers.verifiers.judges.model import ModelVerifier
from reward_managers.verifiers.judges.prompts import Question
from reward_managers.verifiers.judges.service import Service

_CORRECTNESS = (
    "Decide whether the response's final answer to the task is correct. Where there is a reference, the answer must "
    "mean the same as the reference, though its wording may differ. A response that gives no answer outside its "
    "reasoning, or hedges between several, is incorrect."
)


class JudgeOptions(ChatOptions):
    """The options of `judge`."""

    scale: Annotated[int, Field(gt=0, le=100)] | None = None
    """Ask for a number from 0 to `scale`, and divide it by `scale`."""

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if self.scale and self.verdict and self.verdict.scores:
            raise ValueError("set scale or verdict.scores, not both.")
        return self


@verifier("judge")
class LLMJudge(ModelVerifier):
    """Scores by a model's verdict: 0 or 1, its grade out of `scale` as a fraction, or one of the user's scores."""

    Options = JudgeOptions
    model: ChatJudge

    def __init__(self, options: JudgeOptions, service: Service) -> None:
        self.options = options
        task = f"You grade a response. {options.instructions or _CORRECTNESS}"
        question = Question(task, {"incorrect": 0.0, "correct": 1.0}, 'the word "correct" or the word "incorrect"')
        if options.scale:
            question = Question.on_scale(task, options.scale)
        self.model = ChatJudge(options, service, question, options.scale)
        scores = set((options.verdict.scores or {} if options.verdict else question.values).values())
        self.min_score, self.max_score = min(scores, default=0.0), max(scores, default=1.0)
        self.default_extras = {} if (self.min_score, self.max_score) == (0, 1) else {"acc": 0.0}
        self._reason = "judged_incorrect" if len(scores) == 2 and not options.scale else "low_grade"

    def grade(self, sample: Sample) -> Grade:
        return partial(self._judge, sample)

    async def _judge(self, sample: Sample, runtime: Runtime) -> Score:
        """Ask the judge about what the policy wrote. A tool's output is not shown."""
        options = self.options
        if options.lacks_reply(sample):
            return Score(self.min_score, self.default_extras, reason=sample.no_answer_reason)
        async with self.model.service.shared_deadline(runtime) as deadline:
            [ruling] = await self.model.judge(sample, {"response": self.model.shown(sample)}, runtime, deadline)
        acc = (ruling.low - self.min_score) / (self.max_score - self.min_score)
        extras = dict.fromkeys(self.default_extras, acc)
        return Score(ruling.low, extras, reason=None if acc == 1 else self._reason, explanation=ruling.explanation)
