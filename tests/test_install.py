"""A stranger's install: from a wheel and from a git URL, in a new environment outside the checkout."""

import json
import socket
import subprocess
import sys
import sysconfig
import urllib.request
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

pytestmark = [pytest.mark.wheel, pytest.mark.timeout(1800)]

CHECKOUT = Path(__file__).parents[1]
SELECT_IN_VERL = """
import sys
sys.path.append(sys.argv[1])  # verl and torch, from the test environment; its editable install stays out
from hydra import compose, initialize_config_module
from verl.trainer.ppo.reward import resolve_reward_manager_cls
with initialize_config_module("verl.trainer.config", version_base=None):
    manager = resolve_reward_manager_cls(compose("ppo_trainer", ["+reward_manager=dapo"]))
print(sys.modules[manager.__module__].__file__)
"""


def run(*command, cwd):
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stranger")
    run(sys.executable, "-m", "venv", ".", cwd=folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, environment):
    pip = [environment / "bin/python", "-m", "pip"]
    if request.param == "wheel":
        # Through the source distribution, so that a file missing from either is noticed.
        run(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT, cwd=environment)
        (source,) = environment.glob("dist/*.whl")
    else:
        source = f"git+{CHECKOUT.as_uri()}"
    run(*pip, "uninstall", "--yes", "reward-managers", cwd=environment)
    run(*pip, "install", "--constraint", CHECKOUT / "constraints.txt", source, cwd=environment)
    return environment / "bin"


def test_the_core_has_no_torch_and_says_how_to_get_it(programs, tmp_path):
    command = [programs / "python", "-c", "from reward_managers import DAPORewardManager"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "torch is not installed" in done.stderr
    assert "pip install '.[verl]'" in done.stderr
    assert list(programs.parent.glob("lib/*/site-packages/reward_managers/py.typed"))


def test_score(programs, tmp_path):
    tests = json.dumps({"inputs": ["2\n"], "outputs": ["4\n"]})
    rows = [
        {"data_source": "openai/gsm8k", "response": "#### 55", "ground_truth": "56"},
        {"data_source": "math_dapo", "response": r"Answer: $\frac{\sqrt{2}}{2}$", "ground_truth": r"1/\sqrt{2}"},
        {"data_source": "apps", "response": "```python\nprint(2 * int(input()))\n```", "ground_truth": tests},
    ]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run(programs / "reward-managers", "score", "in.jsonl", "-o", "out.jsonl", "reward_manager=dapo", cwd=tmp_path)
    scored = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["reward"], row["status"]) for row in scored] == [(0, "ok"), (1, "ok"), (1, "ok")]


def test_daemon(programs, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [programs / "reward-managers", "daemon", "--db", "ledger.db", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path) as daemon:
        try:
            wait_until(listening, 60)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/") as page:
                assert b"<html" in page.read()
        finally:
            daemon.terminate()


def test_verl_finds_the_group(programs, tmp_path):
    found = run(programs / "python", "-c", SELECT_IN_VERL, sysconfig.get_path("purelib"), cwd=tmp_path).splitlines()[-1]
    assert Path(found).is_relative_to(programs.parent)
    assert found.endswith("reward_managers/managers/dapo.py")
