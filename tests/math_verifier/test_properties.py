"""Seeded properties: no text breaks the verifier, and generated math is judged as Python computes it."""

import itertools
import random
import re
import time
import timeit
import tracemalloc
from fractions import Fraction
from pathlib import Path

import pytest

from reward_managers import Sample
from reward_managers.verifiers.math.matching import matches
from reward_managers.verifiers.math.plain import same_plain_value
from reward_managers.verifiers.math.truths import ground_truth_problem
from reward_managers.verifiers.math.verifier import MathOptions, MathVerifier

MEGABYTE = 1 << 20
CASES = [line for path in sorted(Path(__file__).parent.glob("*.txt")) for line in path.read_text("utf-8").splitlines()]
ANSWERS = [side for line in CASES if line[:1] not in "#" for side in line.split("  ")[::2]]
PIECES = [
    *re.findall(
        r"\S+",
        r"""0 1 7 10 2.5 99999 x y n k e i A C f ( ) [ ] { } \{ \} | , ; : . + - * / ^ _ ! = < > % ' & \\ \ $ ... \frac
    \sqrt \binom \sin \tan \ln \log \exp \arccos \Gamma \gcd \max \mod \pi \infty \pm \mp \le \ne \in \approx \cup \cap
    \setminus \mathbb{R} \lfloor \rfloor \text{ \overline \begin{pmatrix} \end{pmatrix} \begin{cases} \end{cases} \int
    ^\circ or and is at for cm per million half permutations yes ² ½ √ ① 万 ٣ \boxed{ Answer: #### <answer>""",
    ),
    *[" ", " ", "\n", "\x00", "\ud800"],
]
HOSTILE = {
    "tower": "9^{9^{9^{9^9}}}",
    "flat tower": "^".join("9" * 900),
    "inexact tower": "e^{e^{e^{e^{e^e}}}}",
    "tiny": "2^{-9^{9^9}}",
    "factorials": "((99!)!)!",
    "exclamations": "9" + "!" * 1500,
    "many factorials": "+".join(f"{4999 - n}!/{4000 - n}!" for n in range(150)),
    "many fractions": "+".join(f"1/{n}^{{6000}}" for n in range(500, 650)),
    "many gammas": "+".join(f"(x+{n}i)!" for n in range(200)),
    "binomial": r"\binom{10^{99}}{10^{9}}",
    "big angle": r"\sin(10^{9999})",
    "big exponent": "1e99999999999",
    "parentheses": "(" * 900 + "1" + ")" * 900,
    "roots": r"\sqrt" * 390 + "2",
    "sets": r"\{" * 400 + "1" + r"\}" * 400,
    "names": "a=" * 900 + "1",
    "signs": r"(\pm1,\pm(\pm1,2))," * 100,
    "orders": "(1,2,3,4)," * 190 + " and permutations",
    "union": r"\cup".join(f"({n},{n}.5)" for n in range(130)),
    "edges": "+".join(rf"\lfloor n!/{4999 - n}\rfloor" for n in range(80)),
    "large bounds": "x<2^{60000}," * 158,
    "residues": r"n \equiv " + "1, " * 600 + r"\pmod 4",
    "digits": "7" * MEGABYTE,
    "long sum": "1+" * MEGABYTE,
}
REPEATED = ["\\boxed{", "\\boxed{1}", "\\boxed{}", "\\boxed{1} or ", "{", "box", "Answer: ", "Answer: 1 or ", "####"]
REPEATED += [
    "#### 1\n",
    "<answer>",
    "<think>",
    "answer is (a ",
    " ",
    "1,",
    "\n",
    "A:\n",
    "\\boxed{1}" + "a=" * 70 + "?",
    "Answer: it" + " " * 1990 + "x\n",
    "Answer: \\[",
    "Answer: He has **" + "1" * 380 + "\n",
    "\\boxed{1} if the answer is 2 ",
    '{"answer": "',
    '"answer": [[1',
    '"answer": 1, ',
    "<|begin_of_box|>",
    "\\boxed{your ",
]


def judge(response, truth):
    return MathVerifier().grade(Sample("m", response, truth)).value


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_answer_gets_its_verdict_at_once(name):
    for truth in ("73", "n^2+1", r"x \ge 3", "(1,2), (3,4)"):
        assert judge(rf"\boxed{{{HOSTILE[name]}}}", truth) == 0


@pytest.mark.parametrize("name", ["tower", "flat tower", "inexact tower", "factorials", "parentheses", "digits"])
def test_a_hostile_answer_needs_no_worker_even_for_calculus(name):
    assert judge(rf"\boxed{{{HOSTILE[name]}}}", r"\int_0^1 x dx") == 0


@pytest.mark.parametrize("piece", REPEATED)
def test_a_megabyte_of_repetition_gets_its_verdict_at_once(piece):
    text = piece * (MEGABYTE // len(piece))
    for response in (
        text,
        "Answer: 1" + text,
        text + "\\boxed{1}",
        "\\boxed{" + text + "}",
        f"<answer>{text}</answer>",
    ):
        assert judge(response, "73") == 0


def test_memory_is_bounded():
    responses = [rf"\boxed{{{HOSTILE[name]}}}" for name in ("tower", "factorials", "binomial", "long sum")]
    judge(r"\boxed{\pi}", "73")
    tracemalloc.start()
    try:
        assert not any(judge(response, "74") for response in [*responses, "\\boxed{" * 150_000])
        assert tracemalloc.get_traced_memory()[1] < 32 * MEGABYTE
    finally:
        tracemalloc.stop()


LARGE = [
    *["2^{60000}", "3^{40000}", "-7^{23000}", "2^{-60000}", r"\frac{3^{20000}}{7^{11000}}", "5000!", "4999!!"],
    *["1/4999!", r"\binom{9000}{4000}", "10^{19000}", "1e19000", "1.5^{40000}", r"\pi^{30000}", "e^{-40000}"],
    *["9" * 300, "0." + "3" * 300, "2^{900}", "1/3^{600}", "x^{3000}", "n^{9000}", "(99n)!", r"\sqrt2", "2"],
]
OPERATIONS = [
    *["A"] * 8,
    *["A+B", "A-B", r"A\cdot B", r"\frac{A}{B}", r"A \mod B", r"\gcd(A,B)", r"\lcm(A,B)", r"\max(A,B)", r"\sqrt{A}"],
    *[r"\lfloor A\rfloor", r"\ln(A)", r"\sin(A)", r"\arctan(A)", "(A)^{B}", "f(A,B)", "(A)x", "(A)!", r"\pm A", "|A|"],
    *[r"\binom{A}{B}", r"\sqrt[A]{B}", r"\exp(A)", "(A)i", r"\log_{A}(B)", r"A\text{ km}"],
]
STATEMENTS = ["A", "x<A", "x>A", "A<x<B", "A<|x|<B", r"x\ne A", "(A,B)", r"\{A\}", "x=A", "A=B", "A:B", "y=(A)x+B"]
JOINERS = [",", " or ", " and ", ";", r"\cup", r"\cap", r"\setminus", "+", r"\cdot", "=", r"\approx", "<", ":"]
TRUTHS = ["73", "0.3333333333", "n^2+1", "x<3", r"(0,1)\cup(2,3)", "1,2,3", r"\{1,2\}", "y=2x+1", "2:3", r"5\text{ m}"]


def full_of_large_numbers(rng):
    """Return 2,000 characters of one kind of statement about a few kinds of large number."""
    numbers, operation, statement = rng.sample(LARGE, 2), rng.choice(OPERATIONS), rng.choice(STATEMENTS)

    def filled(form, part):
        return re.sub("[AB]", lambda _: part(), form)

    joiner, items = rng.choice(JOINERS), []
    while len(joiner.join(items)) < 2000:
        items.append(filled(statement, lambda: filled(operation, lambda: rng.choice(numbers))))
    return joiner.join(items[:-1])


@pytest.mark.slow
def test_the_cost_of_an_answer_is_bounded_whatever_the_size_of_its_numbers():
    def cpu_seconds(answer, truth):
        # On this thread's own clock, and with the collector off, nothing else on the machine is counted.
        return timeit.timeit(lambda: matches(answer, truth, rounding_digits=2), timer=time.thread_time, number=1)

    rng = random.Random(0)
    cpu_seconds(r"\pi", "3")
    small_numbers = cpu_seconds(",".join(f"x<{n}" for n in range(340)), "x<3")
    for _ in range(250):
        answer = full_of_large_numbers(rng)
        # In a vote, the other side is a rollout's too.
        truth = rng.choice([*TRUTHS, answer[answer.find(",") + 1 :] + " "])
        assert cpu_seconds(answer, truth) < 15 * small_numbers, (answer[:100], truth[:100])


def fuzzed(rng):
    if rng.random() < 0.4:
        return "".join(rng.choices(PIECES, k=rng.randint(1, 10)))
    text = rng.choice(ANSWERS)
    for _ in range(rng.randint(0, 2)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(PIECES) + text[at + rng.randint(0, 3) :]
    return text


@pytest.mark.parametrize("seed", range(3))
def test_no_text_raises(seed):
    rng = random.Random(seed)
    verifier = MathVerifier(MathOptions(rounding_digits=seed or None))
    for _ in range(600):
        answer, truth = fuzzed(rng), "73" if rng.random() < 0.2 else fuzzed(rng)
        response = rng.choice(["\\boxed{%s}", "Answer: %s", "<answer>%s</answer>"]) % answer
        if "unusable" not in (ground_truth_problem(truth) or ""):
            result = verifier.grade(Sample("m", response, truth))
            assert result.value in (0, 1) if not callable(result) else re.search(r"\\int|\\sum", truth)


def arithmetic(rng, depth):
    """A random expression in a random spelling, with its value."""
    if depth == 0:
        whole = rng.randint(1, 99)
        return rng.choice([(str(whole), Fraction(whole)), (f"{whole}.25", whole + Fraction(1, 4))])
    (a, x), (b, y) = arithmetic(rng, depth - 1), arithmetic(rng, rng.randrange(depth))
    forms = [
        (f"{a} + {b}", x + y),
        (f"{a} − ({b})", x - y),
        (rf"\left({a}\right) \times ({b})", x * y),
        (f"({a})({b})", x * y),
        (f"-({a})²", -(x**2)),
        (rf"\sqrt{{({a})^2}}", abs(x)),
    ]
    if y:
        forms += [(rf"1\cdot\dfrac{{{a}}}{{{b}}}", x / y), (f"({a})/({b})", x / y)]
    return rng.choice(forms)


def test_arithmetic_agrees_with_python_and_a_near_miss_does_not():
    rng = random.Random(0)
    for _ in range(200):
        text, value = arithmetic(rng, 3)
        assert matches(text, str(value)), text
        assert not matches(text, str(value + Fraction(1, 10**30))), text


def test_the_plain_path_agrees_with_the_parser():
    numbers = ["0", "25", "0.25", "2,500", r"2,\!500", r"\frac{1}{4}", r"-\frac{1}{4}", r"2 \frac{1}{2}", "2.5", "250"]
    texts = [number + unit for number in numbers for unit in ("", r"\%", r"^\circ")]
    decided = [pair for pair in itertools.product(texts, texts) if same_plain_value(*pair) is not None]
    assert len(decided) > 400
    for answer, truth in decided:
        assert same_plain_value(answer, truth) is matches(f"{answer} ", f" {truth}"), (answer, truth)


def test_a_factored_polynomial_is_its_expansion_and_no_other():
    rng = random.Random(0)
    for _ in range(60):
        a, b, c, d = (rng.randint(2, 30) for _ in range(4))
        factored = f"({a}x-{b}y)({c}x+{d}y)"
        assert matches(factored, f"{a * c}x^2{a * d - b * c:+}xy-{b * d}y^2")
        assert not matches(factored, f"{a * c}x^2{a * d - b * c + 1:+}xy-{b * d}y^2")


def test_an_inequality_is_its_interval_and_no_other():
    rng = random.Random(0)
    for _ in range(40):
        low, high = sorted(rng.sample(range(-50, 50), 2))
        left, right = rng.choice("(["), rng.choice(")]")
        inequality = f"{low} {'<' if left == '(' else '≤'} t {'<' if right == ')' else '<='} {high}"
        for brackets in ("()", "(]", "[)", "[]"):
            assert matches(inequality, f"{brackets[0]}{low}, {high}{brackets[1]}") is (brackets == left + right)


def test_adding_a_guess_never_earns_credit():
    rng = random.Random(0)
    for truth in ("73", r"\frac{2}{7}", "x+1", "(4, 7)", "C", "Friday", r"5\text{ cm}", "x > 3", "4, 7"):
        for joiner in (", ", " or ", " and ", "; ", r" \text{ or } ", " (or "):
            guesses = [truth, str(rng.randint(10, 60))]
            assert not matches(joiner.join(guesses), truth)
            assert not matches(joiner.join(reversed(guesses)), truth)
