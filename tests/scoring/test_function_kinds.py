"""Every kind of callable and of result."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from decimal import Decimal
from fractions import Fraction
from functools import partial, wraps
from multiprocessing import get_context

import cloudpickle
import numpy as np
import pytest

from reward_managers import ConfigError, Sample, Scorer
from reward_managers.errors import SampleFailure
from reward_managers.rewards.results import read_result
from tests.support.functions import obey, run_truth, spin


def rewards(function, responses=("2", "3"), **options):
    with Scorer(function, **options) as scorer:
        verdicts = scorer.score([Sample("s", response, "1") for response in responses])
    return [verdict.reward if verdict.has_reward else verdict.status.value for verdict in verdicts]


def scaled(data_source, solution_str, ground_truth, extra_info, scale):
    return scale * float(solution_str)


def closure(scale):
    return lambda data_source, solution_str, ground_truth, extra_info: scale * float(solution_str)


class Scaled:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, data_source, solution_str, ground_truth, extra_info=None):
        return self.scale * float(solution_str)


class AsyncScaled(Scaled):
    async def __call__(self, data_source, solution_str, ground_truth, extra_info=None):
        await asyncio.sleep(0)
        return self.scale * float(solution_str)


def with_alarm(data_source, solution_str, ground_truth, extra_info):
    def ring(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    try:
        spin()
    except TimeoutError:
        return 2 * float(solution_str)


def double(text):
    return 2 * float(text)


def with_processes(data_source, solution_str, ground_truth, extra_info):
    with get_context("fork").Pool(1) as pool:
        return pool.apply(double, [solution_str])


def passed_on(function, *first):
    return wraps(function)(lambda *args, **kwargs: function(*first, *args, **kwargs))


KINDS = {
    "closure": closure(2),
    "partial": partial(scaled, scale=2),
    "object": Scaled(2),
    "bound method": Scaled(2).__call__,
    "async object": AsyncScaled(2),
    "async method": AsyncScaled(2).__call__,
    "returns a coroutine": lambda **arguments: AsyncScaled(2)(**arguments),
    "by position": lambda a, b, c, d: 2 * float(b),
    "decorated, by position": passed_on(lambda task, text, truth, info: 2 * float(text)),
    "decorated, with an argument": passed_on(
        lambda scale, data_source, solution_str, **_: scale * float(solution_str), 2
    ),
    "three arguments": lambda data_source, solution_str, ground_truth: 2 * float(solution_str),
    "signal.alarm": with_alarm,
    "own processes": with_processes,
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_function(kind, caplog):
    assert rewards(KINDS[kind]) == [4, 6]
    assert not caplog.records


@pytest.mark.parametrize(
    "function",
    [lambda solution_str, ground_truth, extra_info=None: 1, lambda solution_str, ground_truth, method=0, score=1: 1],
)
def test_verls_names_in_other_places_are_refused(function):
    with pytest.raises(ConfigError, match="unexpected keyword argument 'data_source'"):
        Scorer(function)


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_an_async_function_can_be_isolated(isolation):
    assert rewards(AsyncScaled(2), isolation=isolation) == [4, 6]


@pytest.mark.slow
def test_math_verify_works_in_a_worker():
    def with_math_verify(data_source, solution_str, ground_truth, extra_info):
        from math_verify import parse, verify

        return verify(parse(ground_truth), parse(solution_str))

    assert rewards(with_math_verify, [r"$\frac{2}{2}$", "$3$"]) == [1, 0]


def test_a_function_that_cannot_travel_runs_in_a_thread_with_one_warning(caplog):
    lock = threading.Lock()

    def locked(data_source, solution_str, ground_truth, extra_info):
        with lock:
            return float(solution_str)

    assert rewards(locked, ["1", "x", "3"] * 3) == [1, "error", 3] * 3
    assert caplog.text.count("cannot be sent to a worker process: pickling it raised TypeError") == 1


def test_a_sample_that_cannot_travel_is_scored_in_a_thread(caplog):
    samples = [Sample("s", "1", 1, {"check": lambda: 1}), Sample("s", "2", 1, {"lock": threading.Lock()})]
    with Scorer(obey) as scorer:
        assert [verdict.reward for verdict in scorer.score(samples)] == [1, 2]
    assert caplog.text.count("a sample's ground truth or extra_info") == 1


def test_a_function_in_a_script_without_a_main_guard(tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import multiprocessing\n"
        "from reward_managers.config import Options\n"
        "from reward_managers.scoring.scorer import Scorer\n"
        "from reward_managers.types import Sample\n"
        "def helper(text):\n    return len(text)\n"
        "def reward(a, text, b, c):\n"
        "    with multiprocessing.get_context('fork').Pool(1) as pool:\n        return pool.apply(helper, [text])\n"
        "print(Scorer(reward).score([Sample('s', 'abc', 1)])[0].reward)\n"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("3.0\n", "")


def test_a_scorer_pickles_after_use():
    with Scorer(closure(2)) as scorer:
        scorer.score([Sample("s", "1", 1)])
        with cloudpickle.loads(cloudpickle.dumps(scorer)) as copy:
            assert copy.score([Sample("s", "4", 1)])[0].reward == 8


def test_thread_isolation_shares_state_and_abandons_a_late_call():
    seen, release = [], threading.Event()

    def remember(data_source, solution_str, ground_truth, extra_info):
        seen.append(os.getpid())
        return release.wait() if solution_str == "hang" else obey(data_source, solution_str, ground_truth, extra_info)

    options = {"isolation": "thread", "concurrency": 1, "compute_score_timeout": 3}
    assert rewards(remember, ["hang", "2", "exit", "3"], **options) == ["timeout", 2, "error", 3]
    assert seen == [os.getpid()] * 4
    release.set()


async def misbehave(data_source, solution_str, ground_truth, extra_info):
    await asyncio.sleep(0.05)
    if solution_str == "sleep":
        await asyncio.sleep(1000)
    if solution_str == "cancelled":
        raise asyncio.CancelledError
    if solution_str == "block":
        time.sleep(30)
    await asyncio.sleep(0.05 * solution_str.isdigit())
    return obey(data_source, solution_str, ground_truth, extra_info)


@pytest.mark.slow
@pytest.mark.parametrize("on_callers_loop", [False, True])
def test_an_async_function_that_misbehaves_costs_one_sample(on_callers_loop):
    responses = ["1", "sleep", "2", "spin", "exit", "cancelled", "none", "3"]
    samples = [Sample("s", response, 1) for response in responses]

    async def gather():
        return await asyncio.gather(*map(scorer.ascore_rollout, samples))

    with Scorer(misbehave, compute_score_timeout=3) as scorer:
        verdicts = asyncio.run(gather()) if on_callers_loop else scorer.score(samples)
    statuses = ["ok", "timeout", "ok", "timeout", "error", "error", "invalid", "ok"]
    assert [verdict.status.value for verdict in verdicts] == statuses


@pytest.mark.slow
def test_an_async_function_blocked_outside_python_costs_one_sample_of_a_batch():
    assert rewards(misbehave, ["1", "block", "2"], compute_score_timeout=3) == [1, "timeout", 2]


def test_an_exit_in_a_task_of_an_async_function_costs_one_sample_of_a_batch():
    async def in_a_task(**arguments):
        return await asyncio.create_task(misbehave(**arguments))

    assert rewards(in_a_task, ["1", "exit", "interrupt", "2"]) == [1, "error", "error", 2]


def test_an_async_function_stays_on_the_callers_loop():
    async def same_loop(data_source, solution_str, ground_truth, extra_info):
        return asyncio.get_running_loop() is ground_truth

    async def call():
        return await scorer.ascore_rollout(Sample("s", "x", asyncio.get_running_loop()))

    with Scorer(same_loop) as scorer:
        assert [asyncio.run(call()).reward for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    "result",
    [1, True, np.True_, np.int8(1), np.array(1.0), np.ones(1), Decimal(1), Fraction(1), (1, "why"), {"score": 1}],
)
def test_valid_results(result):
    value = read_result(result).value
    assert (value, type(value)) == (1, float)


@pytest.mark.parametrize("result", ["1", b"1", (), [1], np.ones(2), 1j, 1e39, 10**400, {"score": None}, np.nan])
def test_invalid_results(result):
    with pytest.raises(SampleFailure) as caught:
        read_result(result)
    assert caught.value.status == "invalid"


def test_extras_that_do_not_pickle_come_back_as_text():
    with Scorer(run_truth) as scorer:
        (verdict,) = scorer.score([Sample("s", "x", lambda: {"score": 1, "lock": threading.Lock()})])
    assert verdict.reward == 1
    assert "lock" in verdict.extras["lock"]
