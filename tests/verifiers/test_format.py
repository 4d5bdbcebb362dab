import pytest

from reward_managers import Sample, Status
from tests.support.verifiers import built


@pytest.mark.parametrize(
    ("options", "response", "expected"),
    [
        ({}, "\n<think>a</think>\nb", 1),
        ({}, "the template opened it</think>b", 1),
        ({"opening_tag": "required"}, "a</think>b", 0),
        ({"opening_tag": "required"}, "<think>a</think>b", 1),
        ({}, "b", 0),
        ({}, "<think>never closed", 0),
        ({}, "<think>a</think> \n", 0),
        ({}, "early <think>a</think>b", 0),
        ({}, "<think><think>a</think>b", 0),
        ({}, "a</think>b</think>c", 0),
        ({}, "a</think>b<think>c", 0),
        ({"answer": "tags"}, "a</think>\n<answer>b</answer>\n", 1),
        ({"answer": "tags"}, "a</think><answer>b</answer> more", 0),
        ({"answer": "tags"}, "a</think><answer> </answer>", 0),
        ({"answer": "tags"}, "a</think><answer>b</answer><answer>c</answer>", 0),
        ({"answer": "tags"}, "<answer>b</answer></think>b", 0),
        ({"answer": "boxed"}, r"a</think>So \boxed{\frac{1}{2}}.", 1),
        ({"answer": "boxed"}, r"a</think>\boxed{\left\{x\right.}", 1),
        ({"answer": "boxed"}, r"a</think>\boxed{\frac{1}{2}", 0),
        ({"answer": "boxed"}, r"a</think>\boxed{ }", 0),
        ({"answer": "boxed"}, r"\boxed{1}</think>one}", 0),
        ({"answer": "boxed", "think": False}, r"\boxed{1}", 1),
    ],
)
def test_format(options, response, expected):
    assert built("format", **options).grade(Sample("any", response, None)).value == expected


@pytest.mark.slow
def test_a_pattern_reads_what_follows_the_thinking_and_cannot_hang(scorer_for):
    scorer = scorer_for({"type": "format", "pattern": "^(a+)+$"})
    responses = ["b</think>aa", "aa</think>b", "b</think>" + "a" * 80 + "!"]
    verdicts = scorer.score([Sample("any", response, None) for response in responses])
    assert [(v.status, v.score) for v in verdicts] == [(Status.OK, 1), (Status.OK, 0), (Status.OK, 0)]
    assert verdicts[2].reason == "too_costly"
