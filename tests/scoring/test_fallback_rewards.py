"""A failure never pays, an outage never teaches, and a broken source or group reward ends the run."""

import asyncio
import random
import socket
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from itertools import product

import pytest

from reward_managers import Sample, Score, Scorer, ScoringError, Status, Unavailable, score_file
from reward_managers.errors import SampleFailure
from reward_managers.scoring.failure_guard import FailureGuard
from tests.support.batches import column, make_batch, make_manager, score


async def number(data_source, solution_str, ground_truth, extra_info):
    if solution_str == "down":
        raise Unavailable("the grader is down")
    return float(solution_str)


def groups(source="s", **replies):
    return [
        Sample(source, reply.strip("_"), 1, group_id=group, n_tokens=len(reply))
        for group, texts in replies.items()
        for reply in texts.split()
    ]


def scored(samples, function=number, **options):
    with Scorer(function, **options) as scorer:
        verdicts = scorer.score(samples)
    with Scorer(function, **options) as scorer:
        assert [verdict.reward for verdict in asyncio.run(scorer.ascore(samples))] == [one.reward for one in verdicts]
    return [verdict.reward for verdict in verdicts], [row for row, verdict in enumerate(verdicts) if verdict.excluded]


@pytest.mark.parametrize(
    ("setting", "rewards", "excluded"),
    [
        ("auto", [-1, 5, -1, 1], [3]),
        (None, [-1, 5, -1, 1], [3]),
        (True, [-1, 5, -1, 2], [0, 3]),
        (False, [-1, 5, -1, -1], []),
    ],
)
def test_each_setting(setting, rewards, excluded):
    assert scored(groups(a="fail 5 -1 down"), exclude_failed=setting) == (rewards, excluded)


def test_a_failure_gets_the_lower_of_failure_score_and_its_own_groups_lowest():
    samples = groups(a="fail -3", b="fail -1", c="fail 1")
    assert scored(samples)[0][::2] == [-3, -1, 0]
    assert scored(samples, failure_score=-2)[0][::2] == [-3, -2, -2]


def test_without_a_group_or_a_reward_in_it_the_lowest_score_of_the_source_counts():
    alone = [Sample(*row, 1) for row in [("s", "fail"), ("s", "down"), ("s", "-2"), ("other", "fail"), ("other", "1")]]
    assert scored(alone) == ([-2, -2, -2, 0, 1], [1])
    assert scored(groups(a="fail down", b="1 -2"))[0] == [-2, -2, 1, -2]


def test_the_floor_comes_after_the_length_penalty_turn_rewards_and_group_rewards():
    penalty = {"max_resp_len": 8, "overlong_buffer_cfg": {"enable": True, "len": 2}}
    assert scored(groups(a="fail 1 0_______"), **penalty)[0] == [-1, 1, -1]
    assert scored(groups(a="fail 1 fail____"), **penalty)[0] == [-1, 1, -1]
    assert scored(groups(a="fail 1 0____"), group_reward="length")[0] == [-0.5, 1.5, -0.5]

    async def by_turn(sample):
        return Score(0, turn_rewards=[float(sample.reply)])

    assert scored(groups(a="fail 1 -2"), by_turn, signature="sample")[0] == [-2, 1, -2]


def test_no_failure_is_above_any_row_of_its_group_and_no_outage_moves_a_mean():
    rng = random.Random(0)
    replies = {f"g{at}": " ".join(rng.choices(["1", "-1", "0.5", "1__", "fail", "down"], k=4)) for at in range(200)}
    with Scorer(number, group_reward="length", max_failure_rate=1) as scorer:
        verdicts = scorer.score(groups(**replies))
    for group in zip(*[iter(verdicts)] * 4, strict=True):
        kept = [verdict.reward for verdict in group if not verdict.excluded]
        assert all(verdict.reward == min(kept) for verdict in group if not (verdict.has_reward or verdict.excluded))
        if kept:
            assert sum(verdict.reward for verdict in group) / 4 == pytest.approx(sum(kept) / len(kept))


def test_a_group_reward_that_is_down_excuses_its_group():
    async def down(samples, verdicts):
        raise ConnectionResetError

    assert scored(groups(a="1 -1"), group_reward=down) == ([-1, -1], [0, 1])


@pytest.mark.parametrize(("protocol", "rewards"), [("batch", [-1, 5, -1, 1]), ("loop", [-1, 5, -1, -1])])
def test_a_manager_gives_the_mean_where_it_has_the_group_and_else_the_lowest_score(tokenizer, protocol, rewards):
    batch = make_batch(tokenizer, ["-1", "5", "fail", "down"], uid=["a"] * 4)
    with make_manager("naive", protocol, tokenizer, number) as manager:
        score(manager, protocol, batch[:2])
        given, infos = score(manager, protocol, batch)
    assert (given.sum(1).tolist(), column(infos, "excluded")) == (rewards, [False, False, False, True])


def test_a_file_has_whole_groups_wherever_their_rows_lie():
    rows = [
        {"data_source": "s", "response": reply, "ground_truth": 1, "group_id": f"g{group}"}
        for reply in ("1", "fail", "1", "-1")
        for group in range(100)
    ]
    assert {row["reward"] for row in score_file(rows, number, max_failure_rate=1)[100:200]} == {-1}


def with_aiohttp(url, wait):
    async def get():
        timeout = import_module("aiohttp").ClientTimeout(sock_read=wait)
        async with import_module("aiohttp").ClientSession(timeout=timeout) as session:
            await session.get(url, raise_for_status=True)

    asyncio.run(get())


def with_openai(url, wait):
    client = import_module("openai").OpenAI(base_url=url, api_key="none", max_retries=0, timeout=(60, wait, 60, 60))
    client.models.list()


CLIENTS = {
    "urllib": lambda url, wait: urllib.request.urlopen(url, timeout=wait),
    "requests": lambda url, wait: import_module("requests").get(url, timeout=(60, wait)).raise_for_status(),
    "httpx": lambda url, wait: import_module("httpx").get(url, timeout=(60, wait, 60, 60)).raise_for_status(),
    "urllib3": lambda url, wait: import_module("urllib3").request("GET", url, retries=0, timeout=wait).json(),
    "aiohttp": with_aiohttp,
    "openai": with_openai,
}


@pytest.fixture(scope="module")
def urls():
    """A port that refuses, one that never answers, and one that rejects the request."""
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as rejecting:
            threading.Thread(target=rejecting.serve_forever, daemon=True).start()
            yield [f"http://127.0.0.1:{one.getsockname()[1]}" for one in (closed, silent, rejecting.socket)]
            rejecting.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("client", CLIENTS)
def test_a_clients_connection_error_is_outside_and_its_other_errors_are_not(urls, client, monkeypatch):
    pytest.importorskip(client)
    monkeypatch.setenv("no_proxy", "*")

    def ask(sample):
        return CLIENTS[client](sample.reply, sample.ground_truth)

    with Scorer(ask, signature="sample", isolation="thread") as scorer:
        verdicts = scorer.score([Sample("s", url, wait) for url, wait in zip(urls, (60, 0.5, 60), strict=True)])
    assert [(verdict.status, verdict.excluded) for verdict in verdicts] == [("error", True)] + [("error", False)] * 2


def test_which_exceptions_of_a_worker_process_are_outside():
    def raises(data_source, solution_str, ground_truth, extra_info):
        raise ground_truth

    outside = [Unavailable(), ConnectionError(), ConnectionRefusedError()]
    others = [BrokenPipeError(), TimeoutError(), OSError(), MemoryError(), subprocess.TimeoutExpired("program", 1)]
    with Scorer(raises) as scorer:
        verdicts = scorer.score([Sample("s", "x", error) for error in outside + others])
    assert [verdict.outside for verdict in verdicts] == [True] * 3 + [False] * 5


def batches_until_stopped(batch, match, **options):
    with Scorer(number, **options) as scorer, pytest.raises(ScoringError, match=match):
        for done in range(100):
            scorer.score(batch(done))
    return done + 1


@pytest.mark.parametrize(("size", "batches"), [(1, 16), (4, 4), (128, 1)])
def test_a_group_reward_that_always_fails_ends_the_run(size, batches):
    async def broken(samples, verdicts):
        raise KeyError

    batch = groups(**{f"g{at}": "1 0 1 0" for at in range(size)})
    assert batches_until_stopped(lambda _: batch, "of the last .* groups", group_reward=broken) == batches


@pytest.mark.parametrize("reply", ["fail", "down"])
def test_one_broken_source_in_a_mix_ends_the_run(reply):
    def batch(step):
        return groups(a="1 0 " * 50) + groups("broken", **{f"g{step}": f"{reply} " * 4})

    assert batches_until_stopped(batch, "samples of 'broken'") == 8


def test_a_file_is_refused_in_which_a_source_got_no_reward_however_few_its_groups():
    async def broken(samples, verdicts):
        raise KeyError

    rows = [{"data_source": "s", "responses": ["1", "0"] * 4, "ground_truth": 1}] * 2
    with pytest.raises(ScoringError, match="all 16 rows of 's'"):
        score_file(rows, number, group_reward=broken)
    assert len(score_file(rows, number, group_reward=broken, max_failure_rate=1)) == 16


def test_a_scorer_goes_on_with_a_new_guard():
    with Scorer(number) as scorer:
        with pytest.raises(ScoringError):
            scorer.score(groups(a="fail " * 16))
        scorer.guard = FailureGuard(0.5)
        assert [verdict.reward for verdict in scorer.score(groups(a="1 fail"))] == [1, 0]


def test_one_bad_prompt_of_a_rare_source_does_not():
    with Scorer(number) as scorer:
        verdicts = scorer.score(groups(a="1 0 " * 50) + groups("rare", b="fail " * 32))
    assert sum(not verdict.has_reward for verdict in verdicts) == 32


def test_nor_does_one_that_comes_early():
    with Scorer(number) as scorer:
        scorer.score(groups(first="1 0"))
        scorer.score(groups(a="fail " * 32))
        assert [verdict.reward for verdict in scorer.score(groups(b="1 0"))] == [1, 0]


def test_nor_do_a_few_large_groups_until_they_are_most():
    def batch(step):
        return groups(**{f"g{step}": "fail " * 200 if step in (1, 5, 6) or step >= 30 else "1 0 " * 100})

    assert batches_until_stopped(batch, "of the last 256") == 38


def step_at_which_a_run_stops(share_that_fails, seed):
    """Eight workers, each with its own guard, are dealt 1,024 rollouts a step at random, as in verl's reward loop."""
    rng, guards = random.Random(seed), [FailureGuard(0.5, peers=8) for _ in range(8)]
    for step, row in product(range(1, 6), range(1024)):
        guard, sample = rng.choice(guards), Sample("abc"[row // 8 % 3], "x", 1, group_id=row // 8, step=step)
        (ticket,) = guard.admit([sample.data_source])
        if rng.random() < share_that_fails[sample.data_source]:
            guard.count(ticket, SampleFailure(Status.ERROR, "ValueError"), sample)
        if guard.fatal_error:
            return step


@pytest.mark.parametrize(("shares", "step"), [((0.4, 0.4, 0.4), None), ((0, 0, 1), 1), ((0.8, 0.8, 0.8), 1)])
def test_among_several_workers_a_broken_source_ends_the_run_and_chance_does_not(shares, step):
    assert {step_at_which_a_run_stops(dict(zip("abc", shares, strict=True)), seed) for seed in range(5)} == {step}
