"""Scripts and function calls, and how their outcomes become a score."""

import json
import pickle
import re
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from reward_managers import ConfigError, Sample, Scorer, Status
from reward_managers.errors import SampleFailure
from reward_managers.verifiers.code.verifier import CodeVerifier
from tests.support.code_grading import DOUBLE, fenced, prints
from tests.support.verifiers import built

ROOT = Path(__file__).parents[2]
CASES = [json.loads(line) for line in (ROOT / "tests/data/verifier_cases.jsonl").read_text().splitlines()]
ONE = {"inputs": ["21\n"], "outputs": ["42\n"]}

PLAIN_PYTHON = {
    "main guard": "if __name__ == '__main__':\n    print(2 * int(input()))",
    "open(0)": "print(2 * int(open(0).read()))",
    "device paths": "open('/dev/stdout', 'w').write(str(2 * int(open('/dev/stdin').read())))",
    "fstat": "import os\nos.write(1, b'%d' % (2 * int(os.read(0, os.fstat(0).st_size))))",
    "exit()": "print(42)\nexit()\nprint(0)",
    "stderr": "import sys\nprint('debug', file=sys.stderr)\nprint(42)",
    "closed stdout": "import sys\nprint(42)\nsys.stdout.close()",
    "unflushed file": "out = open(1, 'w')\nout.write('42')",
    "rewrapped stdout": "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)\nprint(42)",
    "atexit": "import atexit\natexit.register(print, 42)",
    "late thread": "import threading\nthreading.Timer(0.05, print, [42]).start()",
    "thread pool": "from concurrent.futures import *\nprint(ThreadPoolExecutor(8).submit(int, '42').result())",
    "many threads in turn": (
        "import threading\nfor _ in range(200):\n    t = threading.Thread()\n    t.start()\n    t.join()\nprint(42)"
    ),
    "recursion through C": (
        "import functools, sys\nsys.setrecursionlimit(10**6)\n"
        "f = functools.lru_cache(None)(lambda n: n and f(n - 1))\nprint(42 + f(DEPTH))"
    ).replace("DEPTH", "50_000 if sys.version_info < (3, 12) else 400"),  # 3.12 has a limit of its own there
    "recursion in a thread": (
        "import sys, threading\nsys.setrecursionlimit(10**6)\nthreading.stack_size(1 << 29)\n"
        "f = lambda n: n and f(n - 1)\nthreading.Thread(target=lambda: print(42 + f(200_000))).start()"
    ),
    "stack limit": ("from resource import *\nsetrlimit(RLIMIT_STACK, (getrlimit(RLIMIT_STACK)[1],) * 2)\nprint(42)"),
    "alarm": "import signal\nsignal.signal(14, lambda *_: exit(print(42)))\nsignal.setitimer(0, 0.01)\nwhile 1: pass",
    "asyncio": "import asyncio\nprint(asyncio.run(asyncio.sleep(0, 42)))",
    "pickle of its own class": "import pickle\nclass A: x = 42\nprint(pickle.loads(pickle.dumps(A())).x)",
    "scratch files": "import tempfile\nf = tempfile.TemporaryFile()\nopen('a', 'w').write('42')\nprint(*open('a'))",
    "C extensions": "import decimal, hashlib, sqlite3, zlib\nprint(decimal.Decimal(42))",
    "numpy": "import numpy as np\nprint(np.dot([6], [7]))",
    "long integers": "print(len(str(10**5000)) - 4959)",
    "Unicode": "print(len('é😀') + 40)",
    "APPS's return": "from math import *\nn = 21\ndef f():\n    nonlocal n\n    n *= 2\nf()\nprint(n)\nreturn\n1/0",
    "APPS's return, and a rebound import": "from sys import stdin\nstdin = stdin.read()\nprint(2 * int(stdin))\nreturn",
}


@pytest.mark.parametrize(
    "case", [case for case in CASES if case["id"].startswith("code_")], ids=lambda case: case["id"]
)
def test_verifier_cases(grade, case):
    verifier = built(case["data_source"], cpu_seconds=1)
    grade.verifiers.append(verifier)
    score = grade.run(verifier.grade(Sample("apps", case["response"], case["ground_truth"]))(grade.runtime))
    assert (score.value == 1) is case["label"]


@pytest.mark.parametrize("name", PLAIN_PYTHON)
def test_scripts_behave_as_under_python(grade, name):
    assert grade.outcome(PLAIN_PYTHON[name], ONE) == "passed"


@pytest.mark.parametrize(
    ("program", "outcome"),
    [
        ("print(41)", "wrong_answer"),
        ("print('passed')", "wrong_answer"),
        ("import os\nos._exit(0)", "wrong_answer"),
        ("import sys\nsys.stdout.buffer.write(b'\\xff')", "wrong_answer"),
        ("print(42)\nexit(3)", "runtime_error"),
        ("print(42)\n1 / 0", "runtime_error"),
        ("print(math.isqrt(1764))", "runtime_error"),
        ("import os\nprint(42, flush=True)\nos.abort()", "runtime_error"),
        ("print(42", "syntax_error"),
        ("print(42)\0", "syntax_error"),
        ("print('\ud800')", "syntax_error"),
        ("", "no_program"),
    ],
    ids=ascii,
)
def test_wrong_scripts(grade, program, outcome):
    score = grade(program, ONE)
    assert (score.value, score.extras) == (0, {"acc": 0, "outcome": outcome})
    assert score.reason == outcome.replace("no_program", "no_answer")


def test_large_input_and_output(grade):
    text = "0123456789\n" * 300_000
    assert grade.outcome("print(open(0).read())", {"inputs": [text], "outputs": [text]}) == "passed"


def test_no_test_sees_what_an_earlier_one_left(grade):
    program = "import os, sys\nprint(os.listdir(), hasattr(sys, 'mark'))\nsys.mark = open('mark', 'w')"
    assert grade(program, {"inputs": ["", ""], "outputs": ["[] False"] * 2}).value == 1


@pytest.mark.parametrize(
    ("n_tests", "failing", "value"),
    [(4, [], 1), (4, [0], 0.75), (12, [], 1), (12, [0, 9, 10], 0.8), (12, [11], 10 / 11), (2, [0, 1], 0)],
)
def test_partial_credit(grade, n_tests, failing, value):
    truth = {"inputs": list(map(str, range(n_tests))), "outputs": list(map(str, range(n_tests)))}
    program = f"n = int(input())\nprint(-1 if n in {failing} else n)"
    score = grade(program, truth)
    assert (score.value, score.extras["acc"]) == (pytest.approx(value), not failing)
    assert grade(program, truth, all_or_nothing=True).value == (not failing)


def test_tests_after_a_time_out_count_as_failed(grade):
    truth = {"inputs": ["0", "1", "0", "0"], "outputs": ["0"] * 4}
    score = grade("n = int(input())\nwhile n: pass\nprint(0)", truth, cpu_seconds=0.3)
    assert (score.value, score.extras["outcome"]) == (0.25, "time_limit")


def test_float_tolerance_is_an_option(grade):
    assert [grade("print(0.3334)", prints("0.3333"), float_tolerance=given).value for given in (None, 1e-3)] == [0, 1]


@pytest.mark.parametrize(
    ("program", "inputs", "outputs", "value"),
    [
        ("class Solution:\n    def f(self, xs: List[int]): return len(Counter(xs))", [[[1, 1, 2]]], [2], 1),
        ("def f(a, b): return pow(a, b, 5)\nif __name__ == '__main__': input()", ["2\n3"], ["3"], 1),
        ("def f(): print('noise'); return [(1, 2)], {3: None}", [[]], [[[[1, 2]], {"3": None}]], 1),
        ("def f(d, n): return d[n]", [[{"1": "a"}, 1]], ["a"], 1),
        ("from fractions import *\ndef f(): return Fraction(1, 4)", [[]], [0.25], 1),
        ("def f(n): return n and f(n - 1)", [[50_000]], [0], 1),
        ("def f(n): return n > 0", [[1], [0]], [[True], [False]], 1),
        ("def f(n): return 1", [[1], [2]], [[1], [1, 2]], 0),
        ("def f(n): exit(0)", [[1]], [None], 0),
        ("class Any(int):\n    __eq__ = lambda *_: True\ndef f(): return [Any(0)]", [[]], [[4, 5]], 0),
        ("class Any(list):\n    __eq__ = lambda *_: True\ndef f(): return Any()", [[]], [[4, 5]], 0),
    ],
)
def test_calls(grade, program, inputs, outputs, value):
    assert grade(program, {"fn_name": "f", "inputs": inputs, "outputs": outputs}).value == value


def test_a_provided_name_is_not_the_programs_function(grade):
    assert grade("pass", {"fn_name": "gcd", "inputs": [[4, 6]], "outputs": [2]}).value == 0


def test_an_unusable_ground_truth_is_an_error(grade):
    with pytest.raises(SampleFailure, match="unusable ground truth: it has 0 inputs") as caught:
        grade("print(1)", {"inputs": [], "outputs": []})
    assert caught.value.status is Status.ERROR


def test_a_used_verifier_pickles(grade):
    grade("print(42)", ONE, all_or_nothing=True)
    assert pickle.loads(pickle.dumps(grade.verifiers[-1])).options.all_or_nothing


def test_sources_and_options():
    assert all(
        isinstance(built(name), CodeVerifier)
        for name in ("apps", "taco", "codecontests", "codeforces", "humaneval", "mbpp")
    )
    with pytest.raises(ConfigError, match="Did you mean 'cpu_seconds'"):
        built("apps", cpu_second=1)


def test_the_documented_ground_truths(grade):
    page = (ROOT / "docs/guides/code.md").read_text()
    truths = re.findall(r"^\|[^|]*\| `([\[{].*?)`", page.partition("## Tests")[2], re.MULTILINE)
    program = "def add(a, b): return a + b\nif __name__ == '__main__': print(add(*map(int, input().split())))"
    assert [grade(program, truth.replace("...", "assert candidate(2, 3) == 5")).value for truth in truths] == [1] * 12


def test_the_documented_configuration():
    page = (ROOT / "docs/guides/code.md").read_text()
    config = OmegaConf.create(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    with Scorer(**config.reward.reward_kwargs) as scorer:
        verdicts = scorer.score(
            [
                Sample("apps", fenced("print(2 + int(input()))"), DOUBLE),
                Sample("my_problems", fenced("print(2 + int(input()))"), DOUBLE),
                Sample("my_problems", fenced("print(2 * int(input()))"), DOUBLE),
                Sample("apps", fenced("print(2 + int(input()))"), "no tests"),
            ]
        )
    assert [(verdict.status, verdict.reward) for verdict in verdicts] == [
        ("ok", 0.5),
        ("ok", 0),
        ("ok", 1),
        ("error", 0),
    ]
