"""Reasoning Gym's tasks, each graded by its own scorer in a worker process."""

import json
from functools import partial
from typing import Any

from reward_managers.config import Settings, suggestion
from reward_managers.errors import ConfigError, MissingExtraError, require
from reward_managers.rewards.answers import TOO_COSTLY, call_on_answer, text_answer, why_no_answer
from reward_managers.rewards.base import Examples, Grade, Runtime, Verifier
from reward_managers.rewards.literals import extra_field, problem_of, to_builtin, unpacked, unusable, without_nulls
from reward_managers.rewards.registry import verifier
from reward_managers.types import Sample, Score
from reward_managers.verifiers.gym.soundness import UNSOUND

MAX_ANSWER_CHARS = 20_000
_SECONDS = 10.0
# Where a task without a single answer keeps a valid one.
_EXAMPLE_KEYS = ("example_correct_answer", "example_answer", "possible_answer")


class GymOptions(Settings):
    """The options of `reasoning_gym`."""

    task: str | None = None
    """The task of every row. By default each row names its own."""
    all_or_nothing: bool = False
    """Score 0 below full marks."""


@verifier("reasoning_gym", sources=["reasoning_gym", "reasoning_gym/*", "reasoning-gym"])
class GymVerifier(Verifier):
    """Gives the marked answer, or else the whole reply, to the scorer of the sample's task."""

    Options = GymOptions
    checks_answer = True

    def __init__(self, options: GymOptions) -> None:
        try:
            self.tasks = frozenset(require("reasoning_gym", "reasoning-gym").factory.DATASETS) - {"composite"}
        except MissingExtraError as error:
            raise ConfigError(f"The verifier `reasoning_gym` cannot run: {error}") from error
        if options.task is not None and options.task not in self.tasks:
            raise ConfigError(f"reasoning-gym has no task {options.task!r}.{suggestion(options.task, self.tasks)}")
        if options.task in UNSOUND:
            raise ConfigError(_refusal(options.task))
        self.options = options

    def grade(self, sample: Sample) -> Grade:
        """Return the score where no scorer is needed: for a missing or overlong answer, and for the task's own."""
        task, entry = self._task_and_entry(sample)
        answer = text_answer(sample)
        if answer.text is None:
            return Score(0.0, reason=why_no_answer(sample, answer))
        if len(answer.text) > MAX_ANSWER_CHARS:
            return Score(0.0, reason="too_long")
        # An answer may itself look like a wrapper, as the text `**a**` does.
        own = (entry["answer"] or "").strip()
        if own in map(str.strip, answer.layers):
            return Score(1.0, answer=own)
        return partial(self._ask_scorer, task, entry, answer.text)

    async def _ask_scorer(self, task: str, entry: dict[str, Any], answer: str, runtime: Runtime) -> Score:
        """Run the task's scorer in a worker process, where it can be stopped."""
        from reward_managers.verifiers.gym import scorers  # it imports reasoning_gym

        result = await call_on_answer(runtime, scorers.score_answer, task, answer, entry, seconds=_SECONDS)
        if result is None:
            raise unusable(f"the scorer of {task} cannot use the entry: is its metadata whole?", entry)
        value, reason = (0.0, TOO_COSTLY) if result == TOO_COSTLY else result
        return Score(0.0 if reason and self.options.all_or_nothing else value, answer=answer, reason=reason)

    def check_ground_truth(self, sample: Sample) -> str | None:
        """Say why the sample names no task or has no entry, if that is so."""
        return problem_of(self._task_and_entry, sample)

    def examples(self, sample: Sample) -> Examples:
        """Write the task's own answer, where it has one, and answers that fit no task."""
        _, entry = self._task_and_entry(sample)
        known = [entry["answer"], *map(entry["metadata"].get, _EXAMPLE_KEYS)]
        right = [json.dumps(answer) if isinstance(answer, dict) else answer for answer in known if answer][:1]
        wrong = ("I do not know", "nan", "-987654321")
        return Examples(*([f"<answer>{answer}</answer>" for answer in answers] for answers in (right, wrong)))

    def extract_answer(self, sample: Sample) -> str | None:
        """Return the answer without its wrappers."""
        answer = text_answer(sample).text
        return answer if answer and len(answer) <= MAX_ANSWER_CHARS else None

    def _task_and_entry(self, sample: Sample) -> tuple[str, dict[str, Any]]:
        """Return the task's name, and the entry that its data set made, from wherever the sample keeps their parts."""
        truth = unpacked(sample.ground_truth)
        whole = isinstance(truth, dict) and ("metadata" in truth or {"question", "answer"} <= truth.keys())
        entry = truth if whole else extra_field(sample, "entry")
        if not isinstance(entry, dict):
            entry = {"answer": to_builtin(sample.ground_truth)}
        metadata = unpacked(entry.get("metadata")) or extra_field(sample, "metadata") or {}
        if not isinstance(metadata, dict):
            raise unusable("the entry's metadata is not a mapping", metadata)
        task = (
            self.options.task
            or metadata.get("source_dataset")
            or entry.get("task")
            or extra_field(sample, "task", "source_dataset")
            or sample.data_source.rpartition("/")[2]
        )
        if not isinstance(task, str) or task not in self.tasks:
            raise unusable('the sample names no task of reasoning-gym: set extra_info["task"] or the option task', task)
        if task in UNSOUND:
            raise unusable(_refusal(task), task)
        given = without_nulls(entry).get("answer")
        answer = None if given in (None, "") else str(given)
        if answer is None and not metadata:
            raise unusable("the ground truth has neither an answer nor metadata", truth)
        return task, {"question": sample.prompt_text, **entry, "answer": answer, "metadata": without_nulls(metadata)}


def _refusal(task: str) -> str:
    return f"the task {task} cannot be graded soundly, so leave it out of the data: {UNSOUND[task]}"
