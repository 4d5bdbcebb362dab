"""The life of worker processes."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from reward_managers import Sample, Scorer, ScoringError
from reward_managers.config import Options
from reward_managers.execution import sizing
from reward_managers.scoring.scorer import Setup
from tests.support.functions import obey, run_truth
from tests.support.waiting import is_gone, wait_until

pytestmark = pytest.mark.slow


def run(scorer, *actions):
    return scorer.score([Sample("s", "x", action) for action in actions])


def pids(scorer, action=os.getpid, count=8):
    return {int(verdict.score) for verdict in run(scorer, *[action] * count)}


def test_workers_persist_and_end_with_close():
    with Scorer(run_truth, concurrency=1) as scorer:
        workers = pids(scorer)
        assert pids(scorer) == workers != {os.getpid()}
        workers |= pids(scorer, os.getppid)
    assert not any(map(psutil.pid_exists, workers))
    assert run(scorer, 2)[0].reward == 2
    scorer.close()


def test_a_forgotten_scorer_leaks_nothing():
    scorer = Scorer(run_truth)
    workers = pids(scorer) | pids(scorer, os.getppid)
    del scorer
    gc.collect()
    wait_until(lambda: all(map(is_gone, workers)))


OWNER = """
import os, subprocess, time
from reward_managers.config import Options
from reward_managers import Scorer
from reward_managers.scoring.scorer import Setup
from reward_managers import Sample

def stuck(*_):
    child = subprocess.Popen(["sleep", "100"], start_new_session=True)
    print(os.getppid(), os.getpid(), child.pid, flush=True)
    9**9**9**9

Scorer(stuck).score([Sample("s", "x", 1)])
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_workers_and_their_children_die_with_their_owner(how):
    # A shell's background job inherits an ignored SIGINT.
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){OWNER}"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as owner:
        family = [int(pid) for pid in owner.stdout.readline().split()]
        owner.send_signal(how)
    assert len(family) == 3
    wait_until(lambda: all(map(is_gone, family)))


@pytest.mark.slow
@pytest.mark.parametrize("ending", [partial(time.sleep, 100), partial(os._exit, 1)], ids=["hangs", "dies"])
def test_a_failed_sample_takes_its_children_along(tmp_path, ending):
    def fork_then_fail():
        if not (child := os.fork()):
            time.sleep(100)
        (tmp_path / "child").write_text(str(child))
        ending()

    with Scorer(run_truth, compute_score_timeout=4) as scorer:
        assert [verdict.has_reward for verdict in run(scorer, fork_then_fail, 1)] == [False, True]
        wait_until(lambda: is_gone(int((tmp_path / "child").read_text())))


@pytest.mark.parametrize("victim", [os.getpid, os.getppid], ids=["worker", "fork server"])
def test_a_process_killed_between_batches_costs_nothing(victim):
    with Scorer(run_truth, concurrency=1) as scorer:
        (pid,) = pids(scorer, victim)
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: is_gone(pid))
        assert [verdict.reward for verdict in run(scorer, 1, 2, 3)] == [1, 2, 3]


@pytest.mark.slow
def test_the_deadline_starts_when_the_sample_does():
    with Scorer(run_truth, concurrency=1, compute_score_timeout=3) as scorer:
        verdicts = run(scorer, *[lambda: time.sleep(0.1) or 1] * 35)
    assert [verdict.reward for verdict in verdicts] == [1] * 35
    assert all(0.1 <= verdict.seconds < 3 for verdict in verdicts)


def test_samples_do_not_wait_behind_a_slow_one_in_its_chunk_and_each_runs_once(tmp_path):
    log, rows = tmp_path / "log", 300

    def note(row):
        with log.open("a") as stream:
            stream.write(f"{row}\n")
        return row

    def wait_for_the_rest():
        wait_until(lambda: len(log.read_text().split()) == rows)
        return -1

    with Scorer(run_truth, concurrency=2, failure_score=-2) as scorer:
        run(scorer, *[1] * 500)  # quick samples, so that chunks grow
        log.touch()
        verdicts = run(scorer, wait_for_the_rest, *(partial(note, row) for row in range(rows)))
    assert [verdict.reward for verdict in verdicts] == list(range(-1, rows))
    assert sorted(map(int, log.read_text().split())) == list(range(rows))


def test_an_alarm_left_running_does_not_hit_the_next_sample():
    with Scorer(run_truth, concurrency=1) as scorer:
        verdicts = run(scorer, lambda: signal.setitimer(signal.ITIMER_REAL, 0.2)[0], lambda: time.sleep(0.3) or 1)
    assert [verdict.has_reward for verdict in verdicts] == [True, True]


def test_large_samples_and_results():
    def echo(data_source, solution_str, ground_truth, extra_info):
        return {"score": 1, "text": solution_str}

    text = "é" * 3_000_000
    with Scorer(echo) as scorer:
        assert all(verdict.extras["text"] == text for verdict in scorer.score([Sample("s", text, 1)] * 3))


def test_reward_workers_divide_the_machine(monkeypatch):
    def compute():
        sum(range(100_000))
        return os.getpid()

    monkeypatch.setattr(sizing, "machine_cpus", lambda: 8)
    assert [sizing.cpu_share(neighbours) for neighbours in (1, 4, 8, 32)] == [8, 2, 1, 1]
    with Scorer.of(Setup(Options(), run_truth, peers=16, nodes=2)) as scorer:
        assert len(pids(scorer, compute, count=60)) == 1


def test_the_pool_grows_for_a_function_that_waits():
    with Scorer.of(Setup(Options(), run_truth, peers=1000)) as scorer:
        assert len(pids(scorer, lambda: time.sleep(0.1) or os.getpid(), count=24)) >= 3


def test_a_batch_reaches_a_high_concurrency():
    arrived = []

    async def wait_for_all(data_source, solution_str, ground_truth, extra_info):
        arrived.append(ground_truth)
        while len(arrived) < 1500:
            await asyncio.sleep(0.02)
        return ground_truth

    with Scorer(wait_for_all, concurrency=1500, compute_score_timeout=120) as scorer:
        assert [verdict.reward for verdict in run(scorer, *range(1500))] == list(range(1500))


def test_callers_on_several_threads_get_their_own_rewards():
    def call(offset):
        return [verdict.reward for verdict in scorer.score([Sample("s", str(offset + n), 1) for n in range(200)])]

    with Scorer(obey) as scorer, ThreadPoolExecutor(4) as threads:
        assert [reward for batch in threads.map(call, range(0, 1600, 200)) for reward in batch] == list(range(1600))


@pytest.mark.parametrize("protocol", ["batch", "loop"])
def test_closing_releases_a_waiting_caller(tmp_path, protocol):
    scorer = Scorer(run_truth)
    sample = Sample("s", "x", lambda: (tmp_path / "running").touch() or time.sleep(100))
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(
            lambda: scorer.score([sample]) if protocol == "batch" else asyncio.run(scorer.ascore_rollout(sample))
        )
        wait_until((tmp_path / "running").exists)
        scorer.close()
        with pytest.raises(ScoringError, match="closed"):
            call.result(30)


def test_faults_leak_no_process_descriptor_or_thread():
    def resources():
        return len(psutil.Process().children(recursive=True)), psutil.Process().num_fds(), threading.active_count()

    batch = [Sample("s", response, 1) for response in ["1"] * 20 + ["os exit", "raise", "killed"] + ["2"] * 20]
    with Scorer(obey, concurrency=1) as scorer:
        scorer.score(batch)
        before = resources()
        for _ in range(30):
            assert sum(verdict.reward for verdict in scorer.score(batch)) == 60
        assert all(now <= then for now, then in zip(resources(), before, strict=True))
