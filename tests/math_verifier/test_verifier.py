import asyncio
import json
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fnmatch import fnmatch
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

from reward_managers import ConfigError, Sample, Score, Scorer, Status
from reward_managers.errors import SampleFailure
from reward_managers.verifiers.math import equivalence
from reward_managers.verifiers.math.truths import ground_truth_problem
from reward_managers.verifiers.math.verifier import SOURCE_OPTIONS, MathOptions, MathVerifier
from tests.support.verifiers import built

ROWS = map(json.loads, (Path(__file__).parents[1] / "data/verifier_cases.jsonl").read_text().splitlines())
CASES = [row for row in ROWS if any(fnmatch(row["data_source"], name) for name in SOURCE_OPTIONS)]
SOURCES = [name for name in SOURCE_OPTIONS if "*" not in name]
INTEGRAL = r"\int_0^2 3x^2 \, dx"


def score(response, truth, source="lighteval/MATH", **options):
    return built(source, **options).grade(Sample(source, response, truth))


def test_every_math_case_is_served():
    assert len(CASES) == 86


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_verifier_case(case):
    assert (score(case["response"], case["ground_truth"], case["data_source"]).value == 1) is case["label"], case["why"]


@pytest.mark.slow
@pytest.mark.parametrize("source", [*(name for name in SOURCES if "geometry" not in name), "aime2025"])
@pytest.mark.parametrize("answer", ["73", "74"])
def test_range_and_keys_are_verls(source, answer):
    from verl.utils.reward_score import default_compute_score

    response = f"#### {answer}" if "gsm8k" in source else rf"So \boxed{{{answer}}}"
    sample = Sample(source, response, "73")
    theirs, ours = default_compute_score(source, response, "73"), built("builtin").for_source(source).grade(sample)
    assert {"score": ours.value, **ours.extras} == (theirs if isinstance(theirs, dict) else {"score": theirs})


def test_other_sources_are_not_served():
    assert not isinstance(built("searchR1_nq"), MathVerifier)


def test_dapo_sources_report_a_prediction():
    verifier = built("math_dapo")
    assert (verifier.min_score, verifier.default_extras) == (-1, {"acc": False, "pred": ""})
    assert score("Answer: 1,073.0", 1073, "math_dapo") == Score(1, {"acc": True, "pred": "1073"}, "1,073.0")
    assert score("No idea.", 1073, "math_dapo") == Score(-1, {"acc": False, "pred": "[INVALID]"}, None, "no_answer")


@pytest.mark.parametrize(
    ("response", "value", "acc"),
    [
        (r"<think>a</think> \boxed{73}", 1.0, True),
        (r"\boxed{73}", 0.9, True),
        (r"<think>a</think> Answer: 73", 0.9, True),
        (r"<think>a</think> \boxed{74}", 0.1, False),
        (r"<think>\boxed{73}</think>", 0.0, False),
    ],
)
def test_geometry3k_pays_a_tenth_for_format(response, value, acc):
    result = score(response, "73", "hiyouga/geometry3k")
    assert (result.value, result.extras) == (pytest.approx(value), {"acc": acc})


def test_options_override_a_source_and_are_checked():
    assert score("#### 73", "73", "math_dapo", answer_format="boxed").value == -1
    assert score("#### 74", "73", "math_dapo", wrong_score=None).value == -1
    with pytest.raises(ConfigError, match="Did you mean 'rounding_digits'"):
        built("math", rounding_digit=3)
    with pytest.raises(ConfigError, match="answer_format"):
        MathOptions.parse({"answer_format": "box"})


@pytest.mark.parametrize(
    ("answer", "truth"),
    [
        ("0.1", 0.1),
        ("0.1", np.float32(0.1)),
        ("1.1", float(np.float32(1.1))),
        ("0.0000001", 1e-7),
        ("73", np.int64(73)),
        ("1/3", Fraction(1, 3)),
        ("7.5", Decimal("7.50")),
        (r"\infty", float("inf")),
        ("1" + "0" * 5000, 10**5000),
        ("73", ["seventy", 73]),
        ("73", np.array(["72", "73"], dtype=object)),
        ("73", '["72", "73"]'),
        ("73", "70 + 3 = 73\n#### 73"),
        ("73", r"We add, so $\boxed{73}$."),
    ],
    ids=lambda value: type(value).__name__,
)
def test_kinds_of_ground_truth(answer, truth):
    assert score(rf"\boxed{{{answer}}}", truth).value == 1
    assert score(r"\boxed{74}", truth).value == 0
    assert ground_truth_problem(truth) is None


@pytest.mark.parametrize(
    ("solution", "right", "wrong"),
    [
        ("70 + 3 = 73\nThe answer is: 73", ["73"], ["70"]),
        ("Add them.\nAnswer: 73", ["73"], ["3"]),
        ("<think>72?</think><answer>73</answer>", ["73"], ["72"]),
        ("70 + 3\nA: 73", ["73"], ["70"]),
        ('{"answer": "73"}', ["73"], ["7"]),
        (r"He has \boxed{2} cats and \boxed{5} dogs.", ["2, 5", "2 and 5"], ["2", "5", "2, 5, 7"]),
        (r"The least is $\boxed{2}$. The greatest is $\boxed{5}$.", ["2, 5"], ["2", "5"]),
        (r"(a) \boxed{1} m (b) \boxed{2} s (c) \boxed{3} g", ["1, 2, 3"], ["3", "2, 3"]),
        (r"The answer is \boxed{2} cats and \boxed{5} dogs.", ["2, 5"], ["5"]),
        (r"(a) The answer is \boxed{2}. (b) The answer is \boxed{5}.", ["2, 5"], ["2", "5"]),
        (r"The answer is \boxed{5}. Once more, the answer is \boxed{5}.", ["5"], ["10"]),
        (r"He has \boxed{4} cats and \boxed{4} dogs.", ["4, 4", "4"], ["8"]),
        (r"So \boxed{\frac12}. A second solution gives \boxed{0.5}.", ["1/2"], ["2"]),
        (r"We get \boxed{12}, which is choice \boxed{\textbf{(B)}}.", ["12", "B"], ["C", "13"]),
        (r"A row has \boxed{70}. So the final answer is \boxed{73}.", ["73"], ["70", "70, 73"]),
        (r"x = \boxed{2} or x = \boxed{5}", ["5, 2"], ["5"]),
    ],
)
def test_a_worked_solution_as_the_ground_truth(solution, right, wrong):
    assert [answer for answer in right + wrong if score(rf"\boxed{{{answer}}}", solution).value] == right
    assert score(solution, solution).value == 1


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("1/2", "0.5", True),
        (r"\frac{1}{2}", "x = 0.5", True),
        ("1,000", "1000.0", True),
        ("4, 9", "9, 4", True),
        ("1/2", "0.51", False),
        ("1/2", "1/2 or 3", False),
        (r"\frac{1}{", "0.5", False),
        ("9^{9^{9^9}}", "1/0", False),
        ("$", "nan", False),
        (r"\int_0^ + \sum", "8", False),
    ],
)
def test_equal_answers_are_one_vote(first, second, same):
    for pair in ((first, second), (second, first)):
        assert MathVerifier().same_answer(*pair) is same


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (r"\boxed{73}", None),
        (r"\boxed{74}", "wrong_answer"),
        ("No idea.", "no_answer"),
        (r"<think>Maybe \boxed{73}. But", "unfinished_reasoning"),
    ],
)
def test_reasons(response, reason):
    assert score(response, "73").reason == reason
    assert score(response, "73", "hiyouga/geometry3k").reason == (reason or "format")


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (None, "missing"),
        (" $$ ", "empty"),
        (float("nan"), "NaN"),
        ([], "list of accepted answers is empty"),
        (["73", None], "missing"),
        ({"answer": 73}, "expected a number"),
    ],
)
@pytest.mark.parametrize("response", [r"\boxed{73}", "No idea."])
def test_an_unusable_ground_truth_is_a_failure(truth, cause, response):
    with pytest.raises(SampleFailure, match=cause) as raised:
        score(response, truth)
    assert raised.value.status is Status.ERROR
    assert cause in ground_truth_problem(truth)


def test_the_audit_is_told_what_can_only_match_as_text():
    assert [ground_truth_problem(truth) for truth in ("Friday", r"x \in (0, 1]", INTEGRAL)] == [None] * 3
    for truth in (r"\frac{1}{", "(1, 2 +)", "Draw the circle through all three midpoints"):
        assert "matched as text" in ground_truth_problem(truth)


def test_the_manuals_tables_and_example_are_true():
    page = (Path(__file__).parents[2] / "docs/verifiers.md").read_text(encoding="utf-8")
    section = page.partition("## Math")[2].partition("\n## ")[0]
    pairs = re.findall(r"`([^`]+)` ([=≠]) `([^`]+)`", section + equivalence.__doc__)
    assert len(pairs) > 50
    assert [pair for pair in pairs if score(rf"\boxed{{{pair[0]}}}", pair[2]).value != (pair[1] == "=")] == []

    example = OmegaConf.create(re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1])
    with Scorer(**example) as scorer:
        verdicts = scorer.score([Sample("physics", text, r"\pi") for text in (r"\boxed{3.14}", "Answer: 3.1")])
    assert [verdict.score for verdict in verdicts] == [1, 0]


def test_a_used_verifier_pickles():
    verifier, sample = built("aime24", rounding_digits=3), Sample("aime24", r"\boxed{3.14}", r"\pi")
    assert verifier.grade(sample).value == 1
    assert pickle.loads(pickle.dumps(verifier)).grade(sample) == verifier.grade(sample)


def test_threads_share_a_verifier():
    verifier = MathVerifier()
    samples = [Sample("m", rf"\boxed{{\ln {n * n + n % 2}}}", rf"2\ln {n}") for n in range(2, 102)] * 2
    with ThreadPoolExecutor(8) as pool:
        assert [result.value for result in pool.map(verifier.grade, samples)] == [1, 0] * 100


def test_the_callers_process_never_imports_sympy():
    program = f"""
import sys
from reward_managers import Sample
from reward_managers.verifiers.math import equivalence
from reward_managers.verifiers.math.verifier import MathVerifier
assert MathVerifier().grade(Sample("m", "#### 2x + 1", "1 + 2x")).value == 1
assert callable(MathVerifier().grade(Sample("m", "#### 8", {INTEGRAL!r})))
assert "sympy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_group_shares_one_call_to_sympy():
    class CountingRuntime:
        calls = 0

        async def call(self, function, *args, **limits):
            self.calls += 1
            await asyncio.sleep(0)
            return True

    async def score_group():
        return await asyncio.gather(*(verifier.grade(sample)(runtime) for _ in range(8)))

    verifier, runtime, sample = MathVerifier(), CountingRuntime(), Sample("m", "#### 8", INTEGRAL)
    assert [result.value for result in asyncio.run(score_group())] == [1] * 8
    assert asyncio.run(verifier.grade(sample)(runtime)).value == 1
    assert runtime.calls == 1


@pytest.mark.slow
def test_the_remainder_is_decided_in_a_worker():
    cases = [
        ("8", INTEGRAL, 1),
        ("9", INTEGRAL, 0),
        ("8.0000001", INTEGRAL, 0),
        (r"\int_0^2 3t^2 dt", INTEGRAL, 1),
        (r"\frac{\pi^2}{6}", r"\sum_{k=1}^{\infty} \frac{1}{k^2}", 1),
        ("-2", r"\begin{vmatrix} 1 & 2 \\ 3 & 4 \end{vmatrix}", 1),
        (r"\sum_{k=1}^{99999999} k^{k} \sin(k!)", INTEGRAL, 0),
        (r"\int_0^1 \frac{\tan(x^x)}{\ln(1+\sin x + e^{x^3})} dx", INTEGRAL, 0),
    ]
    with Scorer() as scorer:
        verdicts = scorer.score([Sample("lighteval/MATH", rf"\boxed{{{answer}}}", truth) for answer, truth, _ in cases])
        [broken] = scorer.score([Sample("lighteval/MATH", "#### 8", r"\int_0^ + \sum")])
    assert [(verdict.status, verdict.score) for verdict in verdicts] == [(Status.OK, value) for *_, value in cases]
    assert (broken.status, "SymPy cannot evaluate" in broken.cause) == (Status.ERROR, True)
