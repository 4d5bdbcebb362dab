"""What only a real process shows: imports, pipes, signals and terminals."""

import fcntl
import json
import os
import pty
import resource
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress

import pytest

from reward_managers import __version__
from tests.support.cli import COMMAND, gsm8k, reward_file, write_jsonl

HEAVY = {"hydra", "omegaconf", "pydantic", "numpy", "pyarrow", "tqdm", "torch", "fastapi"}


@pytest.mark.parametrize("words", ["--version", "score --help", "audit --help", "diff --help", "filter --help"])
def test_help_imports_nothing_heavy(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *words.split()], capture_output=True, text=True
    )
    assert done.returncode == 0 and (__version__ in done.stdout or "usage: reward-managers" in done.stdout)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported and not imported & HEAVY


@pytest.mark.slow
def test_what_a_function_prints_stays_out_of_the_rows(tmp_path):
    function = reward_file(tmp_path, "print('called', flush=True)\nreturn 1", preamble="print('loaded')")
    row = json.dumps(gsm8k("é")).encode()
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([*COMMAND, "score", "-", function], input=row, capture_output=True, env=ascii_locale)
    assert json.loads(done.stdout).items() >= {"response": "é", "score": 1}.items()
    assert b"loaded" in done.stderr and b"called" in done.stderr


@pytest.mark.slow
def test_a_closed_pipe_ends_it_quietly(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [gsm8k("#### 18")] * 5000)
    with subprocess.Popen([*COMMAND, "score", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["score"] == 1
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "message"),
    [(signal.SIGINT, b"reward-managers score: interrupted\n"), (signal.SIGTERM, b""), (signal.SIGHUP, b"")],
)
def test_a_signal_leaves_no_output_and_no_traceback(number, message, tmp_path):
    started, folder = tmp_path / "started", tmp_path / "out"
    folder.mkdir()
    function = reward_file(tmp_path, f"open({str(started)!r}, 'w').close()\ntime.sleep(200)", preamble="import time")
    words = ["score", write_jsonl(tmp_path / "in.jsonl", [gsm8k("x")] * 9), function, "-o", folder / "out.jsonl"]
    with subprocess.Popen(
        [*COMMAND, *words],
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A shell's background jobs, as CI may be, inherit an ignored signal.
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while not started.exists():
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, number)
        assert (process.stderr.read(), process.wait()) == (message, 128 + number)
    assert list(folder.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.jsonl", "runs.db"])
def test_a_write_that_fails_exits_1_and_names_its_file(name, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [gsm8k("#### 18")] * 5000)
    words = ["-o", name] if name == "out.jsonl" else [f"reward.reward_kwargs.ledger={name}"]
    done = subprocess.run(
        [*COMMAND, "score", path, *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
    )
    assert done.returncode == 1 and name in done.stderr and "Traceback" not in done.stderr, done.stderr
    assert not list(tmp_path.glob("*out.jsonl*"))


@pytest.mark.slow
def test_redirection_onto_the_input_is_refused(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [gsm8k("#### 18")])
    before = path.read_bytes()
    with open(path, "ab") as appended, open(path, "rb") as read:
        done = subprocess.run([*COMMAND, "score", "-"], stdin=read, stdout=appended, stderr=subprocess.PIPE)
    assert done.returncode == 2 and b"would overwrite the input" in done.stderr and path.read_bytes() == before


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_and_the_summary_but_no_rows(tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [gsm8k("#### 18")])
    every_frame = os.environ | {"TQDM_MININTERVAL": "0"}
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    shown = b""
    with (
        subprocess.Popen([*COMMAND, "score", path], stdout=theirs, stderr=theirs, env=every_frame),
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        with suppress(OSError):  # how Linux reports the other end's close
            while chunk := screen.read(4096):
                shown += chunk
    assert b"100%" in shown and b"openai/gsm8k" in shown and b"add -o" in shown and b"has_reward" not in shown
