import re
from pathlib import Path

import pytest

from reward_managers.verifiers.math.matching import matches

LINES = [line for path in sorted(Path(__file__).parent.glob("*.txt")) for line in path.read_text("utf-8").splitlines()]
CASES = [line for line in LINES if line and not line.startswith("#")]


@pytest.mark.parametrize("case", CASES)
def test_equivalence(case):
    answer, sign, truth = re.split(r"  ([=!]=)  ", case)
    assert matches(answer, truth) is (sign == "==")


def test_integers_of_any_size_are_exact():
    digits = "123456789" * 20_000
    assert matches(f"{digits}.0", f"0{digits}")
    assert not matches(digits + "1", digits + "2")


@pytest.mark.parametrize(
    ("answer", "truth", "right"),
    [
        ("0.667", "2/3", True),
        ("2/3", "0.667", True),
        ("3.14", r"\pi", True),
        ("3.14", "3.14159", True),
        ("-1.41", r"-\sqrt2", True),
        (r"66.7\%", "2/3", True),
        (r"1.23 \times 10^{5}", "123456", True),
        ("(0.333, 1)", r"(\frac13, 1)", True),
        ("0.666", "2/3", False),
        ("0.67", "2/3", False),
        ("3", r"\pi", False),
        ("0.000", "0.0001", False),
        ("100001", "100000", False),
    ],
)
def test_rounded_values_pass_only_by_option(answer, truth, right):
    assert matches(answer, truth, rounding_digits=3) is right
    assert matches(answer, truth) is False
