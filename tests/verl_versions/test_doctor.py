"""`reward-managers doctor`, on this machine and on ones with something wrong."""

import os
import re
import socket
import subprocess
import sys
from functools import partial
from importlib.metadata import version

import pytest
from transformers import AutoTokenizer

from reward_managers.config import Options
from reward_managers.tools import doctor
from tests.support.cli import COMMAND, run_in_process
from tests.support.model_server import ModelServer, Reply, verdict
from tests.verl_versions import runs


@pytest.fixture
def cli(capsys, monkeypatch):
    """The command, without the two checks that start processes."""
    for check in ("_hydra", "_sandbox"):
        monkeypatch.setattr(doctor, check, lambda *_: doctor.Finding("skipped", "ok", ""))
    return partial(run_in_process, capsys, "doctor")


def line(output, subject):
    (found,) = re.findall(rf"^\w+ +{subject}: .*", output, re.MULTILINE)
    return found


def run_doctor(folder, environment=None):
    return subprocess.run(
        [*COMMAND, "doctor"], cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


@pytest.mark.slow
def test_this_machine_is_healthy_and_no_host_is_imported(tmp_path):
    done = run_doctor(tmp_path, {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stdout
    assert line(done.stdout, "verl").startswith(f"ok       verl: {version('verl')} in ")
    assert [line(done.stdout, subject).split()[0] for subject in ("TRL", "vLLM", "Hydra", "sandbox")] == [
        *("ok", "absent", "ok", "ok")
    ]
    assert not re.search(r"\| +(torch|verl|trl|ray|transformers)$", done.stderr, re.MULTILINE)


def test_an_install_that_hides_the_plugin(tmp_path, monkeypatch):
    # A package with an `__init__.py` hides every other part of the namespace.
    (tmp_path / "hydra_plugins").mkdir()
    (tmp_path / "hydra_plugins/__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    finding = doctor._hydra()
    assert finding.state == "fault"
    assert f"{sys.executable} -m pip install -e ." in finding.text


def test_a_kernel_without_the_sandbox(monkeypatch):
    monkeypatch.setattr(doctor, "sandbox_problem", lambda confined: "No Landlock. Use a server.")
    assert doctor._sandbox({}) == ("sandbox", "fault", "No Landlock. Use a server.")


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ("0.4.1", ['FAULT .* is verl 0.4.1.*"Older versions and forks"']),
        ("0.6.1", ["ok .* 0.6.1 in .* under reward_model.reward_kwargs", "FAULT .* value head"]),
        ("0.8.0", ["ok .* 0.8.0 in .* under reward.reward_kwargs"]),
    ],
)
@pytest.mark.slow
@pytest.mark.extended
def test_older_versions(cli, monkeypatch, release, expected):
    monkeypatch.delitem(sys.modules, "verl", raising=False)
    monkeypatch.syspath_prepend(runs.environment(release)["PYTHONPATH"].split(os.pathsep)[1])
    lines = re.findall(r"^\w+ +verl: .*", cli().out, re.MULTILINE)
    assert all(re.match(pattern, found) for pattern, found in zip(expected, lines, strict=True)), lines


def test_an_old_trl_and_a_future_verl(cli, monkeypatch, tmp_path):
    files = {
        "trl-0.9.6.dist-info/METADATA": "Name: trl\nVersion: 0.9.6",
        "verl/__init__.py": "",
        "verl/version/version": "0.11.0.dev",
        "verl/trainer/config/reward/reward.yaml": "",
        "verl/trainer/ppo/reward.py": "def resolve_reward_manager_cls(): ...",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.delitem(sys.modules, "verl", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    result = cli()
    assert result.status == 0
    assert re.match(r"WARNING .*0.9.6.*pip install 'trl>=1.2,<2'", line(result.out, "TRL"))
    assert re.match(r"WARNING .*0.11.0.dev.*is tested", line(result.out, "verl"))


def test_the_supported_versions_are_those_of_the_extras():
    project = (runs.CHECKOUT / "pyproject.toml").read_text()
    assert all(f'{name} = ["{name}{versions}"' in project for name, versions in doctor.SUPPORTED.items())


@pytest.mark.parametrize(
    ("tokens", "prompt_end", "markers", "expected"),
    [
        ([], "", None, "ok .* no reasoning markers"),
        (["[THINK]", "[/THINK]"], "", None, r"ok .* between \[THINK\] ... \[/THINK\]\. A turn ends in <\|im_end\|>\.$"),
        (["<think>", "</think>"], "<think>\n", None, "ok .* </think>. Its template opens the reasoning"),
        (["<|channel|>", "<|message|>"], "", None, r"ok .*<\|channel\|>analysis"),
        (["<reason>", "</reason>"], "", None, "ok .* between <reason> ... </reason>"),
        (["<reason>"], "<reason>", None, "FAULT .*<reason>.*reasoning_markers="),
        (["<reason>", "<then>"], "", None, "WARNING .*<reason>.*reasoning_markers="),
        (["<reason>", "</reason>"], "", '["<reason>","</reason>"]', "ok .* between <reason> ... </reason>"),
    ],
)
@pytest.mark.slow
def test_reasoning_markers(cli, model, tmp_path, tokens, prompt_end, markers, expected):
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens(tokens, special_tokens=True)
    tokenizer.chat_template += prompt_end
    tokenizer.save_pretrained(tmp_path)
    overrides = [f"reward.reward_kwargs.reasoning_markers={markers}"] if markers else []
    assert re.match(expected, line(cli("--tokenizer", tmp_path, *overrides).out, "tokenizer"))


@pytest.mark.parametrize("content", [None, "{}", "[", '{"added_tokens": []}'])
def test_a_tokenizer_that_does_not_load(cli, tmp_path, content):
    if content:
        (tmp_path / "tokenizer.json").write_text(content)
    result = cli("--tokenizer", tmp_path)
    assert result.status == 1
    assert re.match("FAULT .* cannot be loaded", line(result.out, "tokenizer"))


@pytest.mark.parametrize(
    ("file", "name", "expected"),
    [("reward.py", "mine", "ok"), ("reward.py", None, "fault"), ("nope.py", "mine", "fault")],
)
def test_a_custom_function(cli, tmp_path, file, name, expected):
    (tmp_path / "reward.py").write_text("def mine(**_): return 1")
    findings = doctor.examine(Options.parse({}), function={"path": tmp_path / file, "name": name})
    assert [finding.state for finding in findings if finding.subject == "function"] == [expected]


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ("verifiers: {a: {path: reward.py, name: mine}}", 0, "ok"),
        ("verifiers: {a: {path: reward.py, name: misspelt}}", 1, "FAULT .*misspelt"),
        ("verifiers: {a: {type: qa, mach: f1}}", 1, "FAULT .*mach"),
        ("group_reward: majority", 1, "FAULT .*majority"),
    ],
)
def test_a_reward_in_yaml(cli, tmp_path, options, status, expected):
    (tmp_path / "reward.py").write_text("def mine(**_): return 1")
    (tmp_path / "reward.yaml").write_text(f"reward: {{reward_kwargs: {{{options}}}}}")
    result = cli("--config", tmp_path / "reward.yaml", "--ledger", tmp_path / "new.db")
    assert result.status == status
    assert re.match(expected, line(result.out, "reward"))
    assert not (tmp_path / "new.db").exists()


@pytest.fixture
def dead_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


def test_ledgers(cli, tmp_path, dead_url):
    assert line(cli("--ledger", tmp_path / "new.db").out, "ledger").startswith("ok")
    assert not list(tmp_path.iterdir())
    (tmp_path / "notes.txt").write_text("not a database, " * 20)
    for broken in (tmp_path / "notes.txt", dead_url):
        result = cli(f"reward.reward_kwargs.ledger='{broken}'")
        assert (result.status, line(result.out, "ledger").split()[0]) == (1, "FAULT")


@pytest.mark.parametrize(
    ("reply", "status", "expected"),
    [
        (verdict("correct"), 0, "ok .* scored a right answer 1"),
        (verdict("incorrect"), 0, "WARNING .* calls 2 . 2 = 4 wrong"),
        (Reply("\x1b[2Jno such model", 404), 1, "FAULT .*404.*no such model.*Check that the server is up"),
    ],
)
def test_a_judge(cli, reply, status, expected):
    with ModelServer() as server:
        server.script = [reply]
        result = cli("--judge", server.url, "--judge-model", "m")
    assert result.status == status
    assert re.match(expected, line(result.out, "judge"))
    assert "\x1b" not in result.out
    assert len(server.requests) == 1


def test_a_judge_that_is_down(cli, dead_url):
    for model in ([], ["--judge-model", "m"]):
        assert line(cli("--judge", dead_url, *model).out, "judge").startswith("FAULT")


def test_an_unset_key_is_named_as_the_user_wrote_it(dead_url):
    finding = doctor._judge({"type": "judge", "url": dead_url, "model": "m", "api_key_env": "UNSET_KEY"})
    assert re.match("api_key_env: .*UNSET_KEY", finding.text)


def test_every_server_in_a_reward_is_asked():
    with ModelServer() as server:
        judge = {"url": server.url, "model": "m"}
        options = Options.parse(
            {
                "verifiers": {"essays": {"type": "first", "of": ["qa", {"type": "judge", "scale": 5, **judge}]}},
                "group_reward": {"type": "pairwise_judge", "max_calls": 8, **judge},
            }
        )
        specs = doctor._specs_of([options.verifiers, options.group_reward], doctor._SERVER_TYPES)
        assert [doctor._judge(spec).state for spec in specs] == ["ok", "ok"]
