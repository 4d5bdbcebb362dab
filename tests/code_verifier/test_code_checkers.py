"""Problems with several right outputs, and a row's own limits."""

import pytest

from reward_managers.verifiers.code import grading
from tests.support.code_grading import audited, judge, prints

READ = "import sys\ngiven, second, third = (open(path).read().split() for path in sys.argv[1:])\n"
# Two numbers that add up to the input. The assert shows which file is the recorded one.
OPEN_R1 = READ + "assert second[0] == '0'\nprint(100 * (sum(map(int, third)) == int(given[0])))"
TESTLIB = READ + "assert third[0] == '0'\nsys.exit(sum(map(int, second)) != int(given[0]))"
TESTLIB_CPP = """#include <stdio.h>
int main(int, char** paths) {
    int n, a, b;
    fscanf(fopen(paths[1], "r"), "%d", &n);
    if (fscanf(fopen(paths[2], "r"), "%d %d", &a, &b) != 2) return 2;
    if (a + b != n) return fputs("wrong sum", stderr), 1;
}"""
SPLIT = {"official_tests": [{"input": "5\n", "output": "0 5\n"}, {"input": "8\n", "output": "0 8\n"}]}
CALL = {"official_tests": None, "fn_name": "f", "inputs": [[]], "outputs": [1]}
RIGHT, HALF, MALFORMED = "print(1, int(input()) - 1)", "print(int(input()) // 2, 4)", "print('x')"


@pytest.mark.parametrize(
    ("source", "checker"),
    [
        ("codeforces", {"generated_checker": OPEN_R1}),
        ("testlib", {"generated_checker": TESTLIB}),
        ("testlib", {"checker": TESTLIB_CPP}),
    ],
)
def test_the_checker_decides(scorer, source, checker):
    verdicts = [judge(scorer, program, SPLIT | checker, source) for program in (RIGHT, HALF, MALFORMED, "print(1, 4)")]
    assert [(one.status, one.score) for one in verdicts] == [("ok", 1), ("ok", 0.5), ("ok", 0), ("ok", 0)]
    assert "test 1, input '5': the checker rejects '2 4'" in verdicts[1].explanation


def test_a_checker_in_a_column_of_its_own_and_none(scorer):
    columns = ({"generated_checker": OPEN_R1}, {"generated_checker": None}, None)
    assert [judge(scorer, RIGHT, SPLIT["official_tests"], extra_info=info).score for info in columns] == [1, 0, 0]


def test_a_checker_that_quotes_the_output_is_not_misread(scorer):
    assert judge(scorer, "print(1)", SPLIT | {"generated_checker": READ + "print(*third)\nprint(0)"}).score == 0


@pytest.mark.parametrize("checker", ["1 / 0", "print('fine')", "print(1)\nexit(2)", "while True: pass", "def f("])
def test_a_checkers_own_failure_is_an_outside_error(scorer, monkeypatch, checker):
    monkeypatch.setattr(grading, "_TOOL_LIMITS", grading._TOOL_LIMITS._replace(cpu_seconds=0.1))
    verdict = judge(scorer, RIGHT, SPLIT | {"generated_checker": checker}, "quick")
    assert (verdict.status, verdict.excluded, "checker" in verdict.cause) == ("error", True, True)


def test_a_program_cannot_be_excused_by_crashing_the_checker(scorer):
    unrecorded = {"inputs": ["5"], "outputs": [""], "generated_checker": READ + "print(int(third[0]))"}
    verdict = judge(scorer, MALFORMED, unrecorded)
    assert (verdict.status, verdict.excluded) == ("error", False)


def test_a_checker_is_confined_and_out_of_the_programs_sight(scorer, victim):
    checker = (
        f"try: open({str(victim)!r}, 'a')\nexcept OSError: print(int(open('solution_output.txt').read() == '[]\\n'))"
    )
    truth = {"inputs": ["", ""], "outputs": ["a", "a"], "generated_checker": checker}
    assert judge(scorer, "import os\nprint(os.listdir())", truth).score == 1


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"checker": TESTLIB}, "checker_protocol"),
        ({"generated_checker": TESTLIB_CPP}, "checker_protocol"),
        ({"interaction_format": "Ask up to 10 questions."}, "interaction_format"),
        ({"special_judge": "..."}, "special_judge"),
        ({"input_mode": "file"}, "input_mode"),
        ({"atol": 0.1}, "atol"),
        ({"case_sensitive": False}, "case_sensitive"),
        ({"entry_point": "f"}, "entry_point"),
        ({"assert_case": ["assert f()"]}, "two kinds"),
        ({"test_cases": [{"input": "", "output": "", "time_limit": 1}]}, "its own time_limit"),
        ({"official_tests": None, "pytest": "def test(): assert f(X)", "test_setup_code": "X = 1"}, "test_setup_code"),
        ({"time_limit": "a while"}, "time_limit"),
        ({"pytest": "def test(): assert f()"}, "two kinds"),
        (CALL | {"generated_checker": OPEN_R1}, "a checker needs"),
        (CALL | {"language": "cpp"}, "C++ needs"),
        *(({key: False}, key) for key in ("order_matters", "ignore_whitespace", "case_sensitive", "precision")),
        ({"test_cases": [{"input": "", "output": "", "atol": 0}]}, "its own tolerance"),
        ({"lang": "Java 17"}, "only Python and C++"),
        ({"language": "cpp", "import_prefix": "import math"}, "import_prefix"),
    ],
)
def test_a_key_that_would_change_the_verdict_is_not_ignored(keys, problem):
    assert problem in audited(SPLIT | keys)


def test_every_list_of_tests_and_column_counts(scorer):
    more = {"private_test_cases": [{"input": "", "output": "2"}]}
    assert judge(scorer, "print(1)", prints("1") | more).reason == "wrong_answer"
    assert judge(scorer, "print(1)", prints("1"), extra_info=more).reason == "wrong_answer"
    assert judge(scorer, "print(1)", prints("1"), "testlib", extra_info={"checker": "exit(1)"}).score == 0
    assert judge(scorer, "print(1)", prints("1"), "testlib", extra_info={"checker": "print(0)"}).score == 0
    hidden = {"private_tests": {"input": [""], "output": ["2"]}}
    assert judge(scorer, "print(1)", prints("1"), extra_info=hidden).reason == "wrong_answer"
    calls = {"fn_name": "f", "inputs": [[]], "outputs": [1], "import_prefix": "ONE = 1"}
    assert judge(scorer, "def f(): return ONE", calls).score == 1


@pytest.mark.parametrize(
    ("keys", "program", "without", "given"),
    [
        ({"tolerance": 0}, "print(0.5000001)", "passed", "wrong_answer"),
        ({"atol": 0.0}, "print('0.50')", "passed", "passed"),
        ({"tolerance": 0.1}, "print(0.51)", "wrong_answer", "error"),
        ({"import_prefix": "from math import sqrt"}, "print(sqrt(0.25))", "runtime_error", "passed"),
        ({"language": "java"}, "print(0.5)", "passed", "error"),
        ({"programming_language": "Brainfuck"}, "print(0.5)", "passed", "error"),
    ],
)
def test_a_key_counts_in_the_ground_truth_and_as_a_column(scorer, keys, program, without, given):
    rows = [({}, None), (keys, None), ({}, keys)]
    verdicts = [judge(scorer, program, prints("0.5") | more, extra_info=columns) for more, columns in rows]
    assert [one.extras["outcome"] or one.status for one in verdicts] == [without, given, given]


def test_keys_that_change_nothing():
    assert (
        audited(SPLIT | {"id": "1/A", "input_mode": "stdio", "interaction_format": None, "generated_tests": 7}) is None
    )


BUSY = "import time\nwhile time.process_time() < 0.6: pass\nprint(1)"
LARGE = "block = b'x' * (100 << 20)\nprint(1)"
RESERVING = "import threading\nthreading.stack_size(1 << 28)\nthreading.Thread(target=print, args=[1]).start()"


@pytest.mark.parametrize(
    ("program", "limit", "source", "outcome"),
    [
        (BUSY, {"time_limit": 0.2}, "apps", "time_limit"),
        (BUSY, {"time_limit_ms": 200}, "apps", "time_limit"),
        (BUSY, {"time_limit": "200 ms"}, "apps", "time_limit"),
        (BUSY, {"time_limit": {"seconds": 0, "nanos": 200_000_000}}, "apps", "time_limit"),
        (BUSY, {"time_limit": "0.2 - 2 seconds"}, "apps", "passed"),
        (BUSY, {"time_limit": 60}, "quick", "time_limit"),
        (LARGE, {"memory_limit": 64.0}, "apps", "runtime_error"),
        (LARGE, {"memory_limit_bytes": 64_000_000}, "apps", "runtime_error"),
        (LARGE, {"memory_limit": "256 megabytes"}, "apps", "passed"),
        (RESERVING, {"memory_limit": 64}, "apps", "passed"),
        ("bytes(3 << 30)\nprint(1)", {"memory_limit": 8192}, "apps", "runtime_error"),
    ],
)
def test_a_rows_limits_apply_up_to_the_configured_ones(scorer, program, limit, source, outcome):
    assert judge(scorer, program, prints("1") | limit, source).extras["outcome"] == outcome
