"""Verifiable instructions, such as "use no commas": IFEval's, M-IFEval's, IFBench's and open-instruct's.

Rules are deterministic and download nothing. `<answer>` tags around a whole reply are not part of it. Text that a user
would see beside the reply, such as that in forged tool tags, must follow the instructions too.

Where an official checker is lax or random, a rule follows the instruction's meaning:

- A missing argument is an error, and is not drawn at random. `letter_frequency` counts a sign such as `#`, and not a
  random letter.
- A keyword is plain text and a whole word. For `existence` and the frequencies it may end in `-s`, `-ed` or `-ing`, or
  outside English in any three letters. `exclude_word_harder` finds it beside punctuation and in any case.
- The language is CLD2's, from the first 20,000 characters, since langdetect is random. A reply without letters has
  none, and `response_language` allows a quarter in another.
- Sentences end at the stops of every script, with a rule for abbreviations and numbers, in place of NLTK's Punkt. ICU
  splits Chinese, Japanese and Thai into words. M-IFEval's `nominal_ending` goes by a word's script, not by a tagger.
- Commas, other punctuation and letters count in any script. Rules about a word's position or uniqueness ignore
  punctuation, markup and case.
- A form needs words: `[]`, a bare `P.S.`, a prompt repeated and not answered, and `NaN` as JSON all fail. A
  postscript's marker starts a word.
- `constrained_response` needs exactly one of its answers. `---`, `*italics*` and `-5` are no bullets, and `***bold***`
  divides no paragraphs.
- A palindrome has three or more characters, not all the same. `repeat_phrase` needs a changed word, not a comma.
- `bigram_wrapping` and `square_brackets` need every word wrapped, but for an odd last one, and allow punctuation
  outside. `sentence_hyphens` ignores a hyphen inside a word.
- `copy_span_idx` accepts the span with or without its last index: the instruction includes it, and the official checker
  does not.
"""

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
