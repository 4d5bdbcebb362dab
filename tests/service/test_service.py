"""`reward-managers serve`, as a process of its own."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from reward_managers import Verdict, read_ledger
from tests.support.other_trainers import service
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

PATIENCE = 120
FUNCTION = """
import pathlib, time
from reward_managers import Unavailable

HERE = pathlib.Path(__file__).parent

def compute_score(data_source, solution_str, ground_truth, extra_info):
    with open(HERE / "calls", "a") as calls:
        calls.write(solution_str + "\\n")
    while solution_str.startswith("wait") and not (HERE / solution_str).exists():
        time.sleep(0.02)
    if (HERE / f"{data_source} is down").exists():
        raise Unavailable("the grader is down")
    return {"score": 1 / ("crash" not in solution_str) if "wrong" not in solution_str else -1, "acc": 1}

async def blocking(**arguments):
    return compute_score(**arguments)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reward")
    (folder / "mine.py").write_text(FUNCTION)
    (folder / "calls").touch()
    return folder


def mine(folder):
    return {"my_*": {"path": str(folder / "mine.py")}}


@pytest.fixture(scope="module")
def server(folder):
    verifiers = {**mine(folder), "voted": "math", "sum": {"parts": {"task": "math", "form": "format"}}}
    verifiers["blocking"] = {"path": str(folder / "mine.py"), "name": "blocking"}
    with service(verifiers=verifiers, group_reward={"type": "majority_vote", "sources": "voted"}) as process:
        yield process


def post(server, path, body, timeout=PATIENCE, **request):
    return httpx.post(server.url + path, json=body, timeout=timeout, trust_env=False, **request)


def slime(server, source, response, label="7", **request):
    return post(server, f"/slime/{source}", {"prompt": "Q", "response": response, "label": label}, **request)


def get(server, path):
    return httpx.get(server.url + path, timeout=PATIENCE, trust_env=False)


def gauge(server, name, **labels):
    samples = (one for family in text_string_to_metric_families(get(server, "/metrics").text) for one in family.samples)
    return sum(one.value for one in samples if one.name == f"reward_managers_{name}" and one.labels == labels)


def calls(folder, text):
    return (folder / "calls").read_text().splitlines().count(text)


def recorded(server, source, count):
    def rows():
        return list(read_ledger(server.folder / "ledger.db").rollouts(data_source=source))

    wait_until(lambda: read_ledger(server.folder / "ledger.db").runs() and len(rows()) >= count, PATIENCE)
    return rows()


def test_the_batch_route_gives_whole_verdicts_and_applies_group_rewards(server):
    samples = [{"data_source": "voted", "response": f"#### {answer}", "group_id": 1} for answer in ("1/2", "3", "0.5")]
    chat = [{"role": "assistant", "reasoning_content": "#### 7", "content": "#### 8"}]
    samples.append({"data_source": "math_dapo", "response": chat, "ground_truth": 7})
    verdicts = post(server, "/v1/score", {"samples": samples}).json()["verdicts"]
    assert [verdict["reward"] for verdict in verdicts] == [1, 0, 1, -1]
    assert list(verdicts[3]) == [field.name for field in fields(Verdict)]
    assert verdicts[3].items() >= {"status": "ok", "answer": "8", "reason": "wrong_answer"}.items()
    described = get(server, "/openapi.json").json()
    assert "ground_truth" in json.dumps(described["paths"]["/v1/score"]["post"]["requestBody"])
    assert described["components"]["schemas"]["Verdict"]["properties"].keys() >= {"reward", "excluded"}


@pytest.mark.parametrize(
    ("path", "label"),
    [
        ("/slime/openai/gsm8k", "7"),
        ("/slime", {"data_source": "openai/gsm8k", "ground_truth": "7"}),
        ("/slime/", '{"data_source": "openai/gsm8k", "ground_truth": "7"}'),
    ],
)
@pytest.mark.parametrize("prompt", ["Say #### 7", [{"role": "user", "content": "Say #### 7"}]])
def test_slime_gets_a_number(server, path, label, prompt):
    bodies = [{"prompt": prompt, "response": text, "label": label} for text in ("#### 7<|im_end|>", "No.<|im_end|>")]
    assert [post(server, path, body).json() for body in bodies] == [1, 0]


PROMPT = "<|im_start|>user\nCafé: end as in #### 7<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize(
    "seen",
    [
        PROMPT,
        PROMPT[20:],
        "\ufffd" + PROMPT[21:],
        PROMPT[-8:],
        PROMPT.replace("|>", "|> "),
        PROMPT.replace("é", "e\u0301"),
        PROMPT.replace("Café", "<image><image>"),
    ],
)
def test_the_prompt_is_never_graded_however_openrlhf_cut_or_decoded_it(server, seen):
    def reply(response):
        body = {"query": [seen + response], "prompts": [PROMPT], "labels": ["7"]}
        return post(server, "/openrlhf/math_dapo", body).json()

    wrong, right = reply("I cannot say.<|im_end|>"), reply("#### 7<|im_end|>")
    assert (wrong["rewards"], wrong["scores"], right["rewards"], right["scores"]) == (-1, 0, 1, 1)
    assert wrong["extra_logs"]["has_reward"] == 1


def test_a_query_without_its_prompt_is_a_failure_and_all_replies_log_the_same_numbers(server):
    lost = post(server, "/openrlhf/math_dapo", {"query": ["#### 7"], "prompts": [PROMPT], "labels": ["7"]}).json()
    summed = post(server, "/openrlhf/sum", {"query": ["Q #### 7"], "prompts": ["Q"], "labels": ["7"]}).json()
    assert (lost["rewards"], lost["extra_logs"]["has_reward"], summed["extra_logs"]["task"]) == (-1, 0, 1)
    assert list(lost["extra_logs"]) == list(summed["extra_logs"])
    assert {type(value) for value in summed["extra_logs"].values()} == {float}


def test_a_failure_never_beats_a_wrong_answer_and_the_ledger_has_its_status(server):
    assert [slime(server, "my_signed", text).json() for text in ("right", "wrong", "crash", "")] == [1, -1, -1, -1]
    assert sorted(row["status"] for row in recorded(server, "my_signed", 4)) == ["empty", "error", "ok", "ok"]
    assert gauge(server, "samples_total", data_source="my_signed", status="error") == 1


def test_a_retry_is_scored_and_recorded_once_and_equal_rollouts_are_each_recorded(server, folder):
    with pytest.raises(httpx.ReadTimeout):
        slime(server, "my_retried", "wait 1", timeout=httpx.Timeout(PATIENCE, read=0.5))
    with ThreadPoolExecutor() as pool:
        retry = pool.submit(slime, server, "my_retried", "wait 1")
        wait_until(lambda: gauge(server, "backlog") == 2, PATIENCE)
        (folder / "wait 1").touch()
        assert retry.result().json() == 1
    assert slime(server, "my_retried", "wait 1").json() == slime(server, "my_retried", "wrong").json() * -1
    rows = recorded(server, "my_retried", 3)
    assert (calls(folder, "wait 1"), sorted(row["reward"] for row in rows)) == (1, [-1, 1, 1])


def test_a_broken_reward_answers_with_an_error_also_to_retries_until_it_works_again(server, folder):
    (switch := folder / "my_outage is down").touch()
    statuses = [slime(server, "my_outage", f"answer {number}", str(number)).status_code for number in range(20)]
    assert statuses == [200] * 15 + [503] * 5
    for _ in range(20):
        assert slime(server, "openai/gsm8k", "#### 7").json() == 1
    refusal = slime(server, "my_outage", "answer 19", "19")
    assert refusal.status_code == 503 and "the grader is down" in refusal.json()["detail"]
    assert get(server, "/healthz").json()["status"] == "broken"
    switch.unlink()
    assert [slime(server, "my_outage", f"answer {number}", str(number)).json() for number in range(4, 20)] == [1] * 16
    assert get(server, "/healthz").json()["status"] == "ok"
    assert slime(server, "my_outage", "crash").status_code == 200


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/slime/voted", {"response": "#### 7", "label": "7"}, "group_reward"),
        ("/slime/openai/gsm8", {"response": "x", "label": "7"}, "Did you mean 'openai/gsm8k'"),
        ("/slime", {"response": "x", "label": "7"}, "names no data_source"),
        ("/slime/math", {"prompt": [1, 2], "response": "x", "label": "7"}, "must be"),
        ("/v1/score", {"samples": [{"data_source": "math", "response": "x", "prompt": ["Q"]}]}, "prompt"),
        ("/slime/math", {"response": 7, "label": "7"}, "must be"),
        ("/openrlhf/math", {"query": ["a", "b"], "prompts": ["a", "b"], "labels": [1, 2]}, "one of each"),
        ("/v1/score", {"samples": [{"data_source": "math", "respones": "x"}]}, "Did you mean 'response'"),
        ("/v1/score", {"samples": [{"data_source": "voted", "response": "x"}]}, "needs each rollout's group"),
        ("/v1/score", [], "dictionary"),
    ],
)
def test_a_bad_request_names_its_cause_and_costs_no_other(server, path, body, message):
    refusal = post(server, path, body)
    assert refusal.status_code == 422 and message in refusal.json()["detail"]
    assert slime(server, "math", "#### 7").json() == 1


def test_odd_bytes_and_an_oversized_body(server):
    def send(content):
        headers = {"Content-Type": "application/json"}
        return httpx.post(server.url + "/v1/score", content=content, headers=headers, trust_env=False, timeout=PATIENCE)

    assert [send(content).status_code for content in (b"\xff{", b"[" * 100_000)] == [422, 422]
    lone = send(rb'{"samples": [{"data_source": "math", "response": "#### \ud800", "ground_truth": NaN}]}')
    assert lone.json()["verdicts"][0]["status"] == "error"
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
        connection.sendall(b"POST /slime/math HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n")
        assert b" 413 " in connection.recv(4096)


def test_calls_that_hang_hold_up_no_other(server, folder):
    post(server, "/v1/score", {"samples": [{"data_source": "my_slow", "response": "quick"}] * 1000})
    with ThreadPoolExecutor(60) as pool:
        hanging = [pool.submit(slime, server, "my_slow", "wait 2", str(number)) for number in range(60)]
        wait_until(lambda: calls(folder, "wait 2") == 60, PATIENCE)
        assert slime(server, "my_slow", "another").json() == 1
        (folder / "wait 2").touch()
        assert [future.result().json() for future in hanging] == [1] * 60


def test_an_async_function_that_blocks_and_many_slow_batches_hold_up_no_other(server, folder):
    batch = {"samples": [{"data_source": "blocking", "response": "wait 5"}]}
    with ThreadPoolExecutor(51) as pool:
        hanging = [pool.submit(slime, server, "blocking", "wait 5")]
        wait_until(lambda: calls(folder, "wait 5"), PATIENCE)
        hanging += [pool.submit(post, server, "/v1/score", batch) for _ in range(50)]
        wait_until(lambda: gauge(server, "backlog") == 51, PATIENCE)
        assert post(server, "/v1/score", {"samples": [{"data_source": "math", "response": "x"}]}).is_success
        (folder / "wait 5").touch()
        assert hanging[0].result().json() == 1 and all(future.result().is_success for future in hanging)


def test_a_source_is_broken_by_its_own_share_of_failures_in_any_order(folder):
    def batch(source, texts):
        return post(server, "/v1/score", {"samples": [{"data_source": source, "response": text} for text in texts]})

    with service(verifiers=mine(folder)) as server:
        assert batch("my_sound", ["right"] * 40).status_code == 200
        assert batch("my_broken", ["right"] * 20 + ["crash"] * 300).status_code == 503
        assert slime(server, "my_sound", "crash").status_code == 200
        texts = ["right", "right", "right", "crash"] * 10
        statuses = [slime(server, "my_broken", text, str(row)).status_code for row, text in enumerate(texts)]
        assert statuses[3] == 503 and statuses[-8:] == [200] * 8


def test_a_policy_that_stops_at_once_is_wrong_and_not_excused(server):
    sample = {"data_source": "math_dapo", "response": "<|im_end|>", "ground_truth": "7"}
    (verdict,) = post(server, "/v1/score", {"samples": [sample]}).json()["verdicts"]
    assert (verdict["status"], verdict["reward"], verdict["excluded"]) == ("ok", -1, False)


def test_a_row_that_its_trainer_cannot_leave_out_is_recorded_as_trained_on(server, folder):
    (folder / "my_excused is down").touch()
    rewards = [slime(server, "my_excused", text).json() for text in ("right", "")]
    rows = recorded(server, "my_excused", 2)
    assert sorted((row["status"], row["reward"], row["excluded"]) for row in rows) == [
        ("empty", rewards[1], False),
        ("error", rewards[0], False),
    ]


def test_exclude_truncated_is_refused_where_no_row_can_be_left_out():
    sample = {"data_source": "math_dapo", "response": "#### 7", "ground_truth": "7", "truncated": True}
    with service(exclude_truncated=True) as server:
        refused = slime(server, "math_dapo", "#### 7")
        assert refused.status_code == 422 and "exclude_truncated" in refused.text
        assert post(server, "/v1/score", {"samples": [sample]}).json()["verdicts"][0]["excluded"]


def test_a_number_comes_in_time_also_from_the_queue(folder):
    with service("--deadline", "2", verifiers=mine(folder), concurrency=1, failure_score=-1) as server:
        with ThreadPoolExecutor(8) as pool:
            replies = list(pool.map(lambda number: slime(server, "my_late", "wait 3", str(number)), range(8)))
        assert [reply.json() for reply in replies] == [-1] * 8 and calls(folder, "wait 3") < 8
        assert {row["status"] for row in recorded(server, "my_late", 8)} == {"timeout"}


def test_the_token_the_backlog_and_sigterm(folder):
    token = {"REWARD_MANAGERS_TOKEN": "made-up"}
    with service("--backlog", "1", env=token, verifiers=mine(folder)) as server, ThreadPoolExecutor() as pool:
        assert [slime(server, "math", "x", auth=auth).status_code for auth in (None, ("", "other"))] == [401, 401]
        assert get(server, "/healthz").status_code == 200
        bearer = {"headers": {"Authorization": "Bearer made-up"}}
        assert slime(server, "math", "x", headers={**bearer["headers"], "Host": "example.com"}).status_code == 403
        two = {"samples": [{"data_source": "math", "response": "x"}] * 2}
        assert post(server, "/v1/score", two, **bearer).status_code == 413
        waiting = pool.submit(slime, server, "my_last", "wait 4", auth=("anyone", "made-up"))
        wait_until(lambda: calls(folder, "wait 4"), PATIENCE)
        full = slime(server, "math", "x", **bearer)
        assert full.status_code == 429 and "--backlog" in full.json()["detail"]
        server.send_signal(signal.SIGTERM)
        (folder / "wait 4").touch()
        assert waiting.result().json() == 1 and server.wait(PATIENCE) == 0
        assert [row["reward"] for row in read_ledger(server.folder / "ledger.db").rollouts()] == [1]
