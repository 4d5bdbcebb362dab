"""Selecting our managers in verl's stock config."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hydra import compose, initialize_config_dir, initialize_config_module
from verl.trainer.ppo.reward import load_reward_manager

from recipes import tensor_demo
from reward_managers import ConfigError
from tests.support.batches import MANAGERS, column, make_batch, run_rows, score

pytestmark = pytest.mark.slow

VERLS_FUNCTION = "+reward.reward_kwargs.verifiers=verl"
DAPO_SCRIPT = [
    "reward.reward_manager.name=dapo",
    "+reward.reward_kwargs.overlong_buffer_cfg.enable=True",
    "+reward.reward_kwargs.overlong_buffer_cfg.len=4",
    "+reward.reward_kwargs.overlong_buffer_cfg.penalty_factor=1.0",
    "+reward.reward_kwargs.overlong_buffer_cfg.log=False",
    "+reward.reward_kwargs.max_resp_len=6",
]
REWARD_FILE = """
import functools, os, threading

LOCK = threading.Lock()
with open(__file__ + ".loads", "a") as log:
    log.write("x")

@functools.cache
def by_length(text):
    return len(text)

{prefix}def compute_score(data_source, solution_str, ground_truth, extra_info, scale):
    with LOCK:
        return dict(score=scale * globals()["by_" + "length"](solution_str), pid=os.getpid())
"""


def stock_config(*overrides):
    with initialize_config_module("verl.trainer.config", version_base=None):
        return compose("ppo_trainer", list(overrides))


def custom(file):
    return f"reward.custom_reward_function.path={file}", "+reward.custom_reward_function.reward_kwargs.scale=0.5"


def test_the_guides_command_merges_a_reward_file(tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs/guides/verl.md").read_text("utf-8")
    overrides = re.search(r"main_ppo \.\.\. (.*) --config-dir \.", page)[1].split()
    (tmp_path / "rewards").mkdir()
    (tmp_path / "rewards/mine.yaml").write_text("reward: {reward_kwargs: {verifiers: {quiz: choice}}}")
    reward = stock_config(*overrides, f"hydra.searchpath=['file://{tmp_path}']").reward
    assert (reward.reward_manager.name, reward.reward_kwargs.verifiers) == ("dapo", {"quiz": "choice"})


@pytest.mark.parametrize("name", MANAGERS)
def test_the_group_selects_our_class(tokenizer, name):
    manager = load_reward_manager(stock_config(f"+reward_manager={name}"), tokenizer, reward_router_address=None)
    assert type(manager) is MANAGERS[name]


def test_one_word_switches_a_dapo_script_and_keeps_its_rewards(tokenizer, tmp_path):
    (file := tmp_path / "reward.py").write_text(REWARD_FILE.format(prefix=""))
    batch = make_batch(tokenizer, ["a", "a b c", "a b c d e f"])

    async def rewards(*word):
        manager = load_reward_manager(stock_config(*DAPO_SCRIPT, *custom(file), *word), tokenizer)
        return type(manager).__module__, [float(result["reward_score"]) for result in await run_rows(manager, batch)]

    assert asyncio.run(rewards()) == ("verl.experimental.reward_loop.reward_manager.dapo", [0.5, 2.25, 4.5])
    assert asyncio.run(rewards("+reward_manager=dapo")) == (
        "reward_managers.integrations.verl.managers.dapo",
        [0.5, 2.25, 4.5],
    )


def test_the_group_keeps_settings_from_the_users_yaml(tokenizer, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "hydra: {searchpath: ['pkg://verl.trainer.config']}\n"
        "defaults: [ppo_trainer, _self_]\n"
        "reward:\n"
        "  reward_manager: {name: dapo}\n"
        "  reward_kwargs:\n"
        "    max_resp_len: ${data.max_response_length}\n"
        "    overlong_buffer_cfg: {enable: true, len: 16, penalty_factor: 0.5}\n"
    )
    with initialize_config_dir(str(tmp_path), version_base=None):
        config = compose("mine", ["+reward_manager=dapo", "data.max_response_length=64"])
    assert load_reward_manager(config, tokenizer).scorer.penalty(64) == -0.5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("reward.reward_manager.name=naive", "name=naive contradicts reward_manager=dapo"),
        ("+reward.reward_kwargs.max_resp_length=8", "Did you mean 'max_resp_len'"),
        ("+reward.reward_kwargs.overlong_buffer.enable=true", "Did you mean 'overlong_buffer_cfg'"),
        ("+reward.reward_kwargs=builtin", "must be a mapping"),
        ("+reward.reward_kwargs.concurrency=many", "reward.reward_kwargs.concurrency"),
    ],
)
def test_mistakes_are_named(tokenizer, override, message):
    with pytest.raises(ConfigError, match=message):
        load_reward_manager(stock_config("+reward_manager=dapo", override), tokenizer)


def test_a_key_that_stock_verl_ignores_only_warns(tokenizer, caplog):
    load_reward_manager(stock_config("+reward_manager=dapo", "+reward.reward_kwargs.team=search"), tokenizer)
    assert "reward.reward_kwargs.team is not an option" in caplog.text


@pytest.mark.parametrize("prefix", ["", "async "])
def test_a_function_that_verl_loaded_by_path(tokenizer, tmp_path, prefix, caplog):
    (file := tmp_path / "reward.py").write_text(REWARD_FILE.format(prefix=prefix))
    config = stock_config("+reward_manager=naive", "+reward.reward_kwargs.verifiers=builtin", *custom(file))
    with load_reward_manager(config, tokenizer) as manager:
        for protocol in ("loop", "batch"):
            rewards, infos = score(manager, protocol, make_batch(tokenizer, ["ab", "abcd"] * 4))
            assert rewards.sum(1).tolist() == [1, 2] * 4
    assert (os.getpid() in column(infos, "pid")) == bool(prefix)
    assert (tmp_path / "reward.py.loads").read_text() == ("x" if prefix else "xx")
    assert "cannot be sent" not in caplog.text


def test_the_router_reaches_the_function(tokenizer):
    async def ask(data_source, solution_str, ground_truth, extra_info, reward_router_address, reward_model_tokenizer):
        return {"score": 1, "router": reward_router_address, "vocabulary": len(reward_model_tokenizer)}

    extras = {"reward_router_address": "router:1", "reward_model_tokenizer": tokenizer}
    manager = MANAGERS["dapo"](stock_config(), tokenizer, ask, **extras)
    _, (info,) = score(manager, "loop", make_batch(tokenizer, ["a"]))
    assert (info["router"], info["vocabulary"]) == ("router:1", len(tokenizer))


def test_verls_sandbox_fusion_partial(tokenizer, caplog):
    class Sandbox(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            run = {"status": "Finished", "return_code": 0, "stdout": "4\n", "stderr": "", "execution_time": 0.1}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"status": "Success", "compile_result": None, "run_result": run}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Sandbox) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"reward.sandbox_fusion.url='http://127.0.0.1:{server.server_port}/run_code'"
        truths = [json.dumps({"inputs": ["2"], "outputs": [output]}) for output in ("4", "5")]
        batch = make_batch(tokenizer, ["```python\nprint(4)\n```"] * 2, sources=["apps"] * 2, truths=truths)
        with load_reward_manager(stock_config("+reward_manager=prime", url, VERLS_FUNCTION), tokenizer) as manager:
            rewards, infos = score(manager, "loop", batch)
            assert manager.scorer.verifier.for_source("apps").place == "thread"
        server.shutdown()
    assert (rewards.sum(1).tolist(), column(infos, "status")) == ([1, 0], ["ok", "ok"])
    assert "cannot be sent" not in caplog.text


def test_a_run_that_does_not_select_us_never_imports_us():
    program = """
import sys
from hydra import compose, initialize_config_module
from verl.trainer.ppo.reward import resolve_reward_manager_cls
with initialize_config_module("verl.trainer.config", version_base=None):
    config = compose("ppo_trainer", ["reward.reward_manager.name=dapo"])
assert resolve_reward_manager_cls(config).__module__.startswith("verl.")
assert "reward_manager" not in config and "reward_managers" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_tensor_demo(capsys):
    tensor_demo.main()
    shown = capsys.readouterr().out
    assert "[0.   0.   0.   0.   0.   0.   0.   0.   0.25 0.  ]" in shown
    assert "status=empty" in shown
