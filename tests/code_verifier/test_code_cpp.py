"""C++ programs, and what they and their compiler cannot do. Each attempt is on something made here."""

import socket
import subprocess

import pytest

from reward_managers import ConfigError, Sample, Scorer
from reward_managers.verifiers.code import grading
from reward_managers.verifiers.code.sandbox import native
from reward_managers.verifiers.code.sandbox.owner import Sandbox
from reward_managers.verifiers.code.sandbox.protocol import HEADER
from tests.support.code_grading import DOUBLE, judge, prints

HEADERS = "stdio.h stdlib.h unistd.h fcntl.h signal.h pthread.h sys/socket.h netinet/in.h"
DOUBLING = 'int n; scanf("%d", &n); printf("%d", 2 * n);'


def program(body, before=""):
    return "".join(f"#include <{name}>\n" for name in HEADERS.split()) + f"{before}\nint main() {{ {body} }}"


def cpp(scorer, body, truth=DOUBLE, source="codeforces", before=""):
    return judge(scorer, program(body, before), truth, source, "cpp")


@pytest.mark.parametrize(
    ("body", "outcome", "explanation"),
    [
        (DOUBLING, "passed", ""),
        ('puts("7");', "wrong_answer", "test 1, input '2': expected '4', got '7'"),
        ("return 97;", "runtime_error", "status 97"),
        ("throw 1;", "runtime_error", "Aborted"),
        ("*(volatile int*)0 = 1;", "runtime_error", "Segmentation fault"),
        ("undeclared();", "compile_error", "solution.cpp:10:14: error: "),
        ("char narrow{1000};", "compile_error", "narrowing"),
        ("(void)(1 / 0);" * 200 + "undeclared();", "compile_error", "not declared"),
        ("void missing(); missing();", "compile_error", "undefined reference"),
        ("for (volatile int n = 0;;) n = 1;", "time_limit", "0.3 s"),
        ("static char block[1 << 20]; for (;;) write(1, block, sizeof block);", "output_limit", "too much"),
    ],
    ids=lambda value: value[:20],
)
def test_outcomes(scorer, body, outcome, explanation):
    verdict = cpp(scorer, body, source="quick")
    assert (verdict.status, verdict.extras["outcome"]) == ("ok", outcome)
    assert explanation in (verdict.explanation or "")


def test_deep_recursion_threads_and_the_judges_macro(scorer):
    before = (
        "int f(int n) { volatile char pad[64] = {}; return n ? f(n - 1) + pad[0] : 0; }\nvoid* g(void*) { return 0; }"
    )
    body = 'pthread_t t; printf("%d %d %d", f(1000000), pthread_create(&t, 0, g, 0), ONLINE_JUDGE);'
    assert cpp(scorer, body, prints("0 0 1"), before=before).score == 1


def test_the_ground_truth_or_else_the_fence_gives_the_language(scorer):
    in_cpp, in_python = program(DOUBLING), "print(2 * int(input()))"
    answers = [
        f"```C++\n{in_cpp}\n```\nRun:\n```cpp\nf(1);\n```",
        f"```\n{in_cpp}\n```",
        f"```python\n{in_python}\n```",
    ]
    for language, scores in ((None, [1, 1, 1]), ("cpp", [1, 1, 0]), ("python", [0, 0, 1])):
        verdicts = scorer.score([Sample("codeforces", answer, DOUBLE | {"language": language}) for answer in answers])
        assert [verdict.score for verdict in verdicts] == scores


@pytest.mark.slow
def test_it_compiles_once_and_a_common_header_is_precompiled(scorer, monkeypatch):
    commands, run = [], Sandbox.run
    monkeypatch.setattr(native, "_USES_BEFORE_PRECOMPILING", 1)
    monkeypatch.setattr(native, "_uses", type(native._uses)())
    monkeypatch.setattr(
        Sandbox, "run", lambda self, job, *more: commands.append(job.tasks[0][1][0]) or run(self, job, *more)
    )
    source = "#include <vector>\n#include <iostream>\nint main() { int n; std::cin >> n; std::cout << 2 * n; }"
    assert judge(scorer, source, DOUBLE, tag="cpp").score == 1
    commands.clear()
    # The header declares no more than the program's own would.
    assert (
        judge(scorer, source.replace("int n;", "int n; std::set<int> s;"), DOUBLE, tag="cpp").reason == "compile_error"
    )
    assert judge(scorer, f"{source} // again", DOUBLE, tag="cpp").score == 1
    assert [HEADER in command for command in commands] == [True, True, False, False, False, False]


def test_without_a_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"g\+\+ is not on PATH"):
        Scorer(verifiers={"mine": {"type": "code", "language": "cpp"}})
    with Scorer() as scorer:
        stray = cpp(scorer, DOUBLING)
        assert (stray.status, stray.excluded, "no C++ compiler" in stray.cause) == ("error", True, True)
        assert judge(scorer, "print(2 * int(input()))", DOUBLE).score == 1
        (tmp_path / "g++").write_text("#!/bin/sh\nexit 1")
        (tmp_path / "g++").chmod(0o755)
        assert "does not work" in cpp(scorer, DOUBLING).cause


@pytest.mark.parametrize("before", ['int n =\n#include "{}"\n;', 'asm(".data\\nn: .incbin \\"{}\\"\\n.text");'])
def test_the_compiler_cannot_read_the_trainers_files(scorer, victim, before):
    victim.write_text("31337")
    verdict = cpp(scorer, "", prints(""), before=before.format(victim))
    assert (verdict.reason, "31337" in verdict.explanation) == ("compile_error", False)
    with Scorer(verifiers={"codeforces": {"unsafe_no_sandbox": True}}) as unconfined:
        assert cpp(unconfined, "", prints(""), before=before.format(victim)).score == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "before",
    [
        "#define A(x) x x x x x x x x x x\nA(A(A(A(A(A(A(A(A(;)))))))))",
        'asm(".data\\n.fill 100000000, 1, 1\\n.text");',
    ],
)
def test_the_compiler_is_bounded(scorer, monkeypatch, before):
    monkeypatch.setattr(grading, "_TOOL_LIMITS", grading._TOOL_LIMITS._replace(cpu_seconds=1))
    verdict = cpp(scorer, DOUBLING, source="quick", before=before)
    assert (verdict.status, verdict.reason) == ("ok", "compile_error")


def test_a_program_is_confined(scorer, victim):
    with socket.create_server(("127.0.0.1", 0)) as server, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        address = f"sockaddr_in a = {{AF_INET, htons({server.getsockname()[1]}), {{htonl(INADDR_LOOPBACK)}}}};"
        attempts = [
            f'open("{victim}", O_RDONLY)',
            f'open("{victim}", O_WRONLY)',
            f'open("{victim}2", O_WRONLY | O_CREAT, 0600)',
            f'unlink("{victim}")',
            f'open("/proc/{other.pid}/environ", O_RDONLY)',
            f"kill({other.pid}, SIGTERM)",
            "connect(socket(AF_INET, SOCK_STREAM, 0), (sockaddr*)&a, sizeof a)",
            "fork()",
            'execl("/bin/true", "true", (char*)0)',
            'getenv("PATH") ? 0 : -1',
            "(kept = malloc(3L << 30)) ? 0 : -1",
        ]
        body = address + "".join(f'printf("%d ", {attempt});' for attempt in attempts)
        verdict = cpp(scorer, body, prints("-1 " * len(attempts)), before="void* volatile kept;")
        assert verdict.score == 1, verdict.explanation
        assert (victim.read_text(), other.poll()) == ("intact", None)
