"""Programs on a SandboxFusion server: through the type `code`, and through verl's own function."""

import json
from functools import partial

import pytest

from reward_managers import ConfigError, Sample, Scorer
from reward_managers.verifiers.code.sandbox import syscalls
from tests.support.code_grading import DOUBLE, fenced, prints
from tests.support.sandbox_fusion import run_code, sandbox_fusion

pytestmark = pytest.mark.slow

RIGHT = "print(2 * int(input()))"
NUMBERS = " ".join(map(str, range(200_000)))
MANY = {"inputs": list(map(str, range(23))), "outputs": list(map(str, range(23)))}
ASSERTS = {"test_list": ["assert f(1) == 2", "assert f(2) == 5"]}
ROWS = [
    (RIGHT, DOUBLE, "passed"),
    ("print(4.0)", DOUBLE, "wrong_answer"),
    ("print(4)\nexit(3)", DOUBLE, "runtime_error"),
    ("bytes(3 << 30)", DOUBLE, "runtime_error"),
    ("print(4", DOUBLE, "syntax_error"),
    ("while True: pass", DOUBLE, "time_limit"),
    ("print(1)\nfor _ in range(40): print(' ' * 2**20)", prints("1"), "output_limit"),
    ("print(1, ' ' * 2**20)", prints("1"), "passed"),
    ("print('1 ' * 2**20)", prints("1"), "wrong_answer"),
    ("print(open(0).read())", {"inputs": [NUMBERS], "outputs": [NUMBERS]}, "passed"),
    ("print(min(int(input()), 21))", MANY, "wrong_answer"),
    ("def f(a: List): return 'é', a", {"fn_name": "f", "inputs": [[1]], "outputs": [["é", 1]]}, "passed"),
    ("def f(n): return 2 * n", ASSERTS, "wrong_answer"),
    ("def f(n): return n * n + 1", ASSERTS, "passed"),
    ("def f(n): return n", {"pytest": "from solution import f\ndef test(): assert f(1) == 1"}, "passed"),
]  # fmt: skip


@pytest.fixture
def server():
    with sandbox_fusion() as server:
        yield server


def verdicts(rows, function=None, **options):
    with Scorer(function, **options) as scorer:
        return scorer.score([Sample("apps", fenced(program), json.dumps(truth)) for program, truth, *_ in rows])


def test_the_verdicts_are_those_of_a_local_run_also_without_landlock(server, monkeypatch):
    local = verdicts(ROWS, verifiers={"apps": {"cpu_seconds": 1}})
    monkeypatch.setitem(syscalls.OTHER, "landlock_create_ruleset", (9999, 9999))
    remote = verdicts(ROWS, verifiers={"apps": {"cpu_seconds": 1, "sandbox_fusion_url": server.url}})
    assert [verdict.extras["outcome"] for verdict in remote] == [outcome for *_, outcome in ROWS]
    assert [(one.status, one.score, one.reason) for one in remote] == [
        (one.status, one.score, one.reason) for one in local
    ]
    assert len(server.requests) == len(ROWS) + 2  # ten tests a request


def test_cpp_and_checkers_run_on_the_server(server):
    truth = {
        "inputs": [""],
        "outputs": ["a"],
        "generated_checker": "print(int(open('solution_output.txt').read() == 'b\\n'))",
    }
    programs = [f"#include <stdio.h>\nint main() {{ puts({text}); }}" for text in ('"b"', '"c"', "")]
    with Scorer(verifiers={"apps": {"sandbox_fusion_url": server.url}}) as scorer:
        scored = scorer.score([Sample("apps", f"```cpp\n{program}\n```", truth) for program in programs])
    assert [verdict.extras["outcome"] for verdict in scored] == ["passed", "wrong_answer", "compile_error"]


def test_a_server_without_files_and_a_url_without_the_path(server):
    server.answer = lambda request: run_code(request) | {"files": {}}
    [verdict] = verdicts(ROWS[:1], verifiers={"apps": {"sandbox_fusion_url": server.url.removesuffix("run_code")}})
    assert verdict.score == 1


@pytest.mark.parametrize(
    ("reply", "status", "cause"),
    [
        (500, "error", "HTTP 500"),
        ({"status": "SandboxError", "message": "no space left"}, "error", "no space left"),
        ({"status": "Failed", "run_result": {"stderr": "Traceback\nImportError: ctypes"}}, "error", "ImportError"),
        ({"status": "Failed", "run_result": {"status": "TimeLimitExceeded"}}, "timeout", "time limit"),
        ({"status": "Success", "run_result": {"stdout": "4\n"}}, "error", "no report"),
        ({"status": "Success", "run_result": {"stdout": '[["0", "", false]]'}}, "error", "no report"),
        ([], "error", "no report"),
    ],
)
def test_a_failing_server_gives_no_reward(server, reply, status, cause):
    server.answer = lambda request: reply
    [verdict] = verdicts(ROWS[:1], verifiers={"apps": {"sandbox_fusion_url": server.url}}, compute_score_timeout=4)
    assert (verdict.status, verdict.has_reward, cause in verdict.cause) == (status, False, True), verdict
    assert verdict.excluded == (cause in ("HTTP 500", "no space left"))


def test_a_bad_url_is_refused_at_the_start():
    with pytest.raises(ConfigError, match="sandbox_fusion_url"):
        Scorer(verifiers={"mine": {"type": "code", "sandbox_fusion_url": "localhost:8080"}})


@pytest.mark.parametrize("verifiers", [None, "verl", "builtin"])
def test_verls_setting_reaches_the_server_and_its_failure_is_an_error(server, verifiers):
    from verl.utils.reward_score import default_compute_score

    function = partial(default_compute_score, sandbox_fusion_url=server.url, memory_limit_mb=1024)
    rows = [(RIGHT, DOUBLE), ("print(2 + int(input()))", DOUBLE), ("print(4", DOUBLE), (RIGHT, {"inputs": ["1"]})]
    scored = verdicts(rows, function, verifiers=verifiers)
    assert [(one.status, one.score) for one in scored] == [("ok", 1), ("ok", 0.5), ("ok", 0), ("error", 0)]
    with Scorer(function, verifiers=verifiers) as scorer:
        others = scorer.score([Sample("openai/gsm8k", "#### 7", "7"), Sample("apps", "No idea.", json.dumps(DOUBLE))])
    assert [(one.status, one.score) for one in others] == [("ok", 1), ("ok", 0)]

    for reply in (401, {"status": "SandboxError", "message": ""}):
        server.answer = lambda request, reply=reply: reply
        [verdict] = verdicts(rows[:1], function, verifiers=verifiers)
        assert (verdict.status, verdict.has_reward) == ("error", False)


def test_the_type_verl_reads_only_the_policys_text():
    tool = "\n<tool_response>\n#### {}\n</tool_response>\n"
    messages = [{"role": "assistant", "content": "#### 7"}, {"role": "tool", "content": "#### 8"}]
    responses = [f"Let me ask.{tool.format(7)}I give up.", f"#### 7{tool.format(8)}", messages]
    with Scorer(verifiers="verl", isolation="thread") as scorer:
        scored = scorer.score([Sample("openai/gsm8k", response, "7") for response in responses])
    assert [verdict.score for verdict in scored] == [0, 1, 1]
