import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reward_managers import Sample
from tests.support.verifiers import built

LOOP = "let me check again " * 100


def score(response, **options):
    return built("repetition", **options).grade(Sample("", response, None))


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["a", "A", "b", "c,"]), max_size=12), st.integers(1, 4))
def test_the_score_is_the_share_of_distinct_ngrams(words, size):
    ngrams = [" ".join(words[start : start + size]).lower() for start in range(len(words) - size + 1)]
    expected = len(set(ngrams)) / len(ngrams) if ngrams else 1
    result = score(" \n".join(words), ngram_size=size)
    assert (result.value, result.reason) == (expected, "repetition" if expected < 1 else None)


@pytest.mark.parametrize("loop", [LOOP, "让我再检查一下" * 100, "!" * 5000])
def test_a_loop_scores_close_to_zero_with_or_without_spaces(loop):
    assert score(loop).value < 0.02


def test_whose_words_count():
    assert score(f"<tool_call>{{}}</tool_call><tool_response>{LOOP}</tool_response>It is 7.").value == 1
    assert score(f"<think>{LOOP}</think>It is 7.").value == 1
    assert score(f"<think>{LOOP}</think>It is 7.", reasoning=True).value < 0.03
    assert score(f"<think>{LOOP}", reasoning=True).value < 0.03


def test_as_a_penalty_it_leaves_acc_alone(grade):
    spec = {"parts": {"task": "math", "loops": {"type": "repetition", "range": [-0.5, 0]}}}
    clean, looping = grade(spec, "#### 7"), grade(spec, f"{LOOP}\n#### 7")
    assert (clean.score, looping.score) == (1, pytest.approx(0.5, abs=0.01))
    assert (looping.extras["acc"], looping.reason) == (1, "loops:repetition")
