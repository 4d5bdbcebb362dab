"""Verifiable instructions, such as "use no commas": IFEval's, M-IFEval's, IFBench's and open-instruct's."""

from functools import partial

from reward_managers.rewards.literals import problem_of
from reward_managers.rewards.registry import verifier
from reward_managers.rollouts.answers import without_glm_box
from reward_managers.types import Sample, Score
from reward_managers.verifiers.instructions.drafts import examples
from reward_managers.verifiers.instructions.ground_truth import read_instructions

MAX_REPLY_CHARS = 100_000
_SOURCES = {
    "ifeval": {},
    "google/IFEval": {"all_or_nothing": True},
    "ood__ifeval": {"all_or_nothing": True},
    "allenai/IF_multi_constraints_upto5": {},
}


@verifier(
    "instructions", sources=_SOURCES, check_ground_truth=partial(problem_of, read_instructions), examples=examples
)
def instructions(sample: Sample, *, all_or_nothing: bool = False) -> Score:
    """Score the share of the instructions that the policy's last reply follows, and name the first that it does not.

    Args:
        all_or_nothing: Score 0 unless every instruction is followed.
    """
    wanted, replies = read_instructions(sample), _replies(sample)
    if not all(replies):
        return Score(0.0, reason=sample.no_answer_reason)
    if max(map(len, replies)) > MAX_REPLY_CHARS:
        return Score(0.0, reason="too_long")
    missed = [one.name for one in wanted if not all(map(one.is_followed_by, replies))]
    if not missed:
        return Score(1.0)
    return Score(0.0 if all_or_nothing else 1 - len(missed) / len(wanted), reason=f"not_followed:{missed[0]}")


def _replies(sample: Sample) -> list[str]:
    """Return the last turn's reply, and all of the last message that a user would see, where that is more."""
    turns = sample.policy_turns
    texts = dict.fromkeys((turns[-1].reply, sample.last_shown)) if turns else [""]
    return [_unwrapped(without_glm_box(text).replace("\r\n", "\n").strip()) for text in texts]


def _unwrapped(reply: str) -> str:
    """Take off the `<answer>` tags that many system prompts ask for around the whole reply."""
    wrapped = reply.startswith("<answer>") and reply.endswith("</answer>")
    return reply[len("<answer>") : -len("</answer>")].strip() if wrapped else reply
