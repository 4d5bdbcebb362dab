"""Faults, limits and keys, against a loopback server. Timings are asserted only as lower bounds."""

import asyncio
import json
import logging
import socket
import time
import traceback
from email.utils import formatdate
from urllib.parse import quote

import cloudpickle
import pytest

from reward_managers import ConfigError, Sample, ScoringError, Status
from reward_managers.errors import SampleFailure
from reward_managers.execution.runtime import LocalRuntime
from reward_managers.verifiers.judges.limits import Deadline
from reward_managers.verifiers.judges.service import Service, ServiceOptions
from tests.support.model_server import ModelServer, Reply, completion, verdict
from tests.support.verifiers import built

KEY = "made-up/Zq81+xV7pLm40RtYw"


def samples(count, source="any"):
    return [Sample(source, f"response {number}", "7") for number in range(count)]


@pytest.mark.parametrize(
    "fault",
    [
        *(Reply(status=status) for status in (408, 409, 429, 503)),
        Reply({"error": {"code": 502, "message": "the provider is down"}}),
        b"",
        b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{",
    ],
    ids=["408", "409", "429", "503", "in the body", "hangs up", "cut short"],
)
def test_a_passing_fault_is_retried(grade, server, judge, fault):
    server.script = [fault] * 7 + [verdict("correct")]
    assert (grade(judge).score, len(server.requests)) == (1, 8)


@pytest.mark.parametrize(("status", "requests"), [(400, 1), (401, 1), (404, 1), (429, 3), (500, 3)])
def test_a_lasting_fault_is_a_failure_with_its_cause(grade, server, judge, status, requests):
    server.script = [Reply({"error": "the reason"}, status)]
    result = grade({**judge, "retries": 2})
    assert (result.status, len(server.requests)) == (Status.ERROR, requests)
    assert f"HTTP {status}" in result.cause
    assert "the reason" in result.cause


@pytest.mark.parametrize(
    ("reply", "outside"),
    [
        *((Reply(status=status), True) for status in (401, 408, 409, 429, 500, 504)),
        (b"", True),
        (verdict("correct", delay=600), True),
        (completion("", "abort"), True),
        *((Reply(status=status), False) for status in (400, 403, 413)),
        (Reply({"error": {"code": "content_filter"}}, 400), False),
        (Reply({"error": {"code": 403, "message": "flagged"}}), False),
        (Reply("input is too large to process", 500), False),
        (Reply("Request too large for this model", 429), False),
        (completion("", "content_filter"), False),
        (completion("Hm", "length"), False),
        (completion("No idea."), False),
    ],
)
def test_only_what_the_response_cannot_have_caused_is_excluded(grade, server, judge, reply, outside):
    server.script = [reply]
    result = grade({**judge, "retries": 0, "request_timeout": 0.05 if callable(reply) else 60})
    assert (result.has_reward, result.excluded) == (False, outside)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [Reply(status=503), verdict("correct", delay=600)], ids=["503", "silent"])
def test_an_outage_costs_a_queue_two_deadlines_and_not_one_each_and_then_ends(scorer_for, server, judge, fault):
    server.script = [fault]
    scorer = scorer_for({**judge, "concurrency": 1}, compute_score_timeout=3, max_failure_rate=1)
    assert {(result.has_reward, result.excluded) for result in scorer.score(samples(40))} == {(False, True)}
    assert len({request.material for request in server.requests}) <= 2
    server.script = [verdict("correct")]
    assert all(result.has_reward for result in scorer.score(samples(3)))


@pytest.mark.slow
def test_a_response_that_always_breaks_the_server_costs_no_other_its_reward(scorer_for, server, judge):
    server.script = [
        lambda request: Reply(status=500) if "response 0" in request.material else verdict("correct")(request)
    ]
    results = scorer_for({**judge, "concurrency": 1}, compute_score_timeout=3).score(samples(4))
    assert [result.has_reward for result in results] == [False, True, True, True]


def test_replicas_share_the_work(scorer_for, server, judge):
    with ModelServer() as second:
        scorer_for({**judge, "url": [server.url, second.url], "concurrency": 1}).score(samples(8))
    assert (len(server.requests), len(second.requests)) == (4, 4)


@pytest.mark.parametrize(
    "fault", [b"", Reply(status=503), Reply(status=404), Reply(status=429, headers={"Retry-After": "200"})]
)
def test_a_replica_that_is_down_is_skipped_without_a_retry(scorer_for, server, judge, fault):
    with ModelServer() as down:
        down.script = [fault]
        spec = {**judge, "url": [down.url, server.url], "concurrency": 1, "retries": 0}
        assert [result.score for result in scorer_for(spec).score(samples(30))] == [1] * 30
    assert 1 <= len(down.requests) < 10


@pytest.mark.slow
def test_a_replica_that_comes_back_is_used_again(scorer_for, server, judge):
    with ModelServer() as second:
        second.script = [Reply(status=503), verdict("correct")]
        scorer = scorer_for({**judge, "url": [second.url, server.url], "concurrency": 1})
        scorer.score(samples(1))
        time.sleep(0.6)
        scorer.score(samples(5))
    assert len(second.requests) == 3


def test_a_text_that_one_replica_refuses_is_not_sent_to_the_next(grade, server, judge):
    server.script = [Reply("too long", 400)]
    with ModelServer() as second:
        assert "HTTP 400" in grade({**judge, "url": [server.url, second.url]}).cause
    assert not second.requests


@pytest.mark.parametrize("url", [[], ["http://127.0.0.1:1", "judge-2:8000"], "http://127.0.0.1/v1,http://127.0.0.1/v1"])
def test_every_replica_must_be_a_url(scorer_for, judge, url):
    with pytest.raises(ConfigError, match="url"):
        scorer_for({**judge, "url": url})


def test_calls_and_tokens_are_counted_once_for_equal_requests(scorer_for, judge):
    scorer = scorer_for(judge)
    scorer.score(samples(2) * 3)
    assert scorer.judge_usage == {"calls": 2, "prompt_tokens": 60, "completion_tokens": 8}


def test_a_server_that_is_down_ends_the_run(scorer_for, judge):
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        scorer = scorer_for({**judge, "url": f"http://127.0.0.1:{bound_but_deaf.getsockname()[1]}", "retries": 1})
        with pytest.raises(ScoringError, match="could not be reached"):
            scorer.score(samples(40))


def test_a_redirect_is_not_followed(grade, server, judge):
    with ModelServer() as elsewhere:
        server.script = [Reply(status=307, headers={"Location": elsewhere.url})]
        assert "HTTP 307" in grade(judge).cause
        assert not elsewhere.requests


def test_an_endless_reply_is_cut_off(grade, server, judge):
    server.script = [Reply(" " * ((8 << 20) + 1))]
    assert "more than 8 MiB" in grade(judge).cause


def test_a_silent_server_is_a_timeout(grade, server, judge):
    server.script = [verdict("correct", delay=600)]
    assert grade(judge, options={"compute_score_timeout": 0.1}).status is Status.TIMEOUT


@pytest.mark.slow
def test_one_silent_request_is_retried(grade, server, judge):
    server.script = [verdict("incorrect", delay=600), verdict("correct")]
    assert grade({**judge, "request_timeout": 0.5, "retries": 15}).score == 1


def test_backoff_doubles(grade, server, judge):
    server.script = [Reply(status=500)]
    grade({**judge, "backoff": 0.04, "retries": 3})
    times = [request.at for request in server.requests]
    assert all(times[n + 1] - times[n] >= 0.02 * 2**n for n in range(3))


@pytest.mark.parametrize("headers", [{"Retry-After": "0.3"}, {"retry-after-ms": "300", "Retry-After": "86400"}])
def test_retry_after_holds_back_every_sample(scorer_for, server, judge, headers):
    server.script = [Reply(status=429, headers=headers), verdict("correct")]
    results = scorer_for({**judge, "concurrency": 1, "retries": 0}).score(samples(2))
    assert [result.status for result in results] == [Status.ERROR, Status.OK]
    assert server.requests[1].at - server.requests[0].at >= 0.3


@pytest.mark.slow
@pytest.mark.parametrize("header", [lambda: "1", lambda: formatdate(time.time() + 2.1, usegmt=True)], ids=["s", "date"])
def test_retry_after_is_honoured(grade, server, judge, header):
    server.script = [lambda _: Reply(status=503, headers={"Retry-After": header()}), verdict("correct")]
    assert grade(judge).score == 1
    assert server.requests[1].at - server.requests[0].at >= 1


@pytest.mark.parametrize(("header", "requests"), [("86400", 1), ("inf", 1), ("soon", 2), ("nan", 2), ("-5", 2)])
def test_a_retry_after_beyond_the_deadline_or_without_meaning_stalls_nothing(
    scorer_for, server, judge, header, requests
):
    server.script = [Reply(status=429, headers={"Retry-After": header})]
    results = scorer_for({**judge, "retries": 1, "concurrency": 1}).score(samples(2))
    assert all("HTTP 429" in result.cause for result in results)
    assert len(server.requests) == 2 * requests


@pytest.mark.parametrize(
    ("limit", "peers", "options", "share"), [(12, 4, {}, 3), (2, 8, {}, 1), (12, 1, {"concurrency": 2}, 2)]
)
def test_concurrency_is_divided_and_connections_are_reused(scorer_for, server, judge, limit, peers, options, share):
    server.script = [verdict("correct", delay=0.01)]
    results = scorer_for({**judge, "concurrency": limit}, peers=peers, **options).score(samples(12))
    assert all(result.score == 1 for result in results)
    assert server.most_in_flight <= len({request.port for request in server.requests}) == share


def test_sources_that_name_the_same_judge_share_its_quota(scorer_for, server, judge):
    server.script = [verdict("correct", delay=0.01)]
    verifiers = {name: {**judge, "concurrency": 1, "instructions": name} for name in "ab"}
    scorer_for(None, verifiers=verifiers).score(samples(3, "a") + samples(3, "b"))
    assert (len(server.requests), len({request.port for request in server.requests})) == (6, 1)


@pytest.mark.parametrize("limit", [{"requests_per_minute": 9600}, {"tokens_per_minute": 9600 * 1024}], ids=str)
def test_the_rate_is_divided(scorer_for, server, judge, limit):
    scorer = scorer_for({**judge, **limit}, peers=8)
    scorer.score([Sample("any", "pays for the imports", "7")])
    start = time.monotonic()
    scorer.score(samples(6))
    assert server.requests[-1].at - start >= 5 * 8 * 60 / 9600


@pytest.mark.parametrize(("limit", "delay"), [({"requests_per_minute": 3000}, 0), ({"concurrency": 1}, 0.02)], ids=str)
def test_waiting_for_a_limit_does_not_count_against_the_deadline(server, judge, limit, delay):
    service, runtime = Service(ServiceOptions(url=server.url, model="grader", **limit)), LocalRuntime(timeout=300)
    deadlines = [Deadline(300, runtime.count_time) for _ in range(5)]
    server.script = [Reply({}, delay=delay)]

    async def send():
        await asyncio.gather(*(service.post(str, {}, runtime, deadline=deadline) for deadline in deadlines))
        await service.aclose()

    start = time.monotonic()
    asyncio.run(send())
    # The last request waited at least 20 ms for each of the four before it.
    assert delay < 300 - deadlines[-1].left <= time.monotonic() - start - 4 * 0.02


@pytest.mark.parametrize("kind", ["judge", "reward_model"])
def test_equal_requests_are_sent_once_also_while_in_flight(scorer_for, server, judge, caplog, kind):
    caplog.set_level(logging.INFO)
    server.script = [verdict("correct", delay=0.05) if kind == "judge" else Reply({"data": [{"probs": [1]}]})]
    with scorer_for({**judge, "type": kind}) as scorer:
        results = scorer.score(samples(2) * 4) + scorer.score(
            [*samples(1), Sample("any", "response 0", "7", prompt="?")]
        )
    assert ([result.score for result in results], len(server.requests)) == ([1] * 10, 3)
    assert "7 of 10 requests to grader (70%)" in caplog.text


@pytest.mark.parametrize(
    "fault", [Reply(status=400), completion("no verdict"), completion('{"verdict": "correct"}', "abort")]
)
def test_a_failure_is_not_remembered(scorer_for, server, judge, fault):
    server.script = [fault, verdict("correct")]
    scorer = scorer_for(judge)
    assert [scorer.score(samples(1))[0].has_reward for _ in range(3)] == [False, True, True]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("options", "requests"),
    [
        ({"request": {"temperature": 0.7}}, 3),
        ({"request": {"temperature": None}}, 3),
        ({"request": {"temperature": 0.7, "seed": 1}}, 1),
        ({"request": {"temperature": None}, "reuse": True}, 1),
        ({"reuse": False}, 3),
    ],
)
def test_a_judge_that_samples_is_asked_each_time(scorer_for, server, judge, options, requests):
    scorer_for(judge | options).score(samples(1) * 3)
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    "echo",
    [
        Reply(f"Bad key {KEY}", 401),
        Reply(f"Bad key {KEY[:14]}...", 401),
        Reply(f"{'x' * 290}{KEY}", 500),
        Reply(json.dumps(KEY).replace("/", "\\/") + quote(KEY, safe=""), 403),
        Reply(KEY, headers={"Set-Cookie": f"{KEY}=,;{KEY}"}),
        Reply({"echo": KEY}),
        completion(KEY),
        f"HTTP/1.1 {KEY}\r\n\r\n".encode(),
    ],
    ids=range(8),
)
def test_the_key_reaches_the_server_and_nothing_else(server, judge, monkeypatch, caplog, echo):
    monkeypatch.setenv("JUDGE_KEY", KEY + "\n")
    caplog.set_level(logging.DEBUG)
    server.script = [echo]
    verifier = built("judge", **judge, api_key_env="JUDGE_KEY", retries=0)

    async def fail():
        with pytest.raises(SampleFailure) as raised:
            await verifier.grade(samples(1)[0])(LocalRuntime(timeout=60))
        pickled = cloudpickle.dumps([verifier, raised.value])
        await verifier.aclose()
        return raised.value, pickled

    failure, pickled = asyncio.run(fail())
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert failure.__context__ is None
    shown = f"{failure!r} {traceback.format_exception(failure)} {pickled} {caplog.text}"
    assert not [piece for at in range(len(KEY) - 5) if (piece := KEY[at : at + 6]) in shown]


@pytest.mark.parametrize(
    "mistake",
    [{"api_key": KEY}, {"api_key_env": KEY}, {"url": "http://me:Zq81@127.0.0.1"}, {"api_key_env": "BROKEN_KEY"}],
    ids=range(4),
)
def test_a_misplaced_key_is_refused_without_being_repeated(judge, monkeypatch, mistake):
    monkeypatch.setenv("BROKEN_KEY", f"{KEY}\nmore")
    with pytest.raises(ConfigError, match="api_key_env") as raised:
        built("judge", **judge | mistake)
    assert "Zq81" not in "".join(traceback.format_exception(raised.value))
