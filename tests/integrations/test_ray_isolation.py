"""`isolation=ray` on a real local cluster of two nodes."""

import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil
import pytest

from reward_managers import ConfigError, Sample, Scorer, ScoringError, audit_reward
from tests.support.ray_nodes import add_node
from tests.support.ray_rewards import obey, obey_in_the_actor
from tests.support.waiting import is_gone, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.extended]

WAIT_SECONDS = 180


def scorer(function=obey, **options):
    return Scorer(function, **{"isolation": "ray", **options})


def samples(words, **info):
    return [Sample("orders", word, row, info) for row, word in enumerate(words)]


def command_of(process):
    """Empty for a process that has ended, which it may do at any moment."""
    try:
        return " ".join(process.cmdline()) if process.is_running() else ""
    except psutil.NoSuchProcess:
        return ""


class TestWithoutACluster:
    def test_none_is_started(self, monkeypatch):
        import ray

        monkeypatch.setenv("RAY_ADDRESS", "local")
        with pytest.raises(ConfigError, match="needs a running Ray cluster"):
            scorer()
        with socket.socket() as unheard:
            unheard.bind(("127.0.0.1", 0))
            monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{unheard.getsockname()[1]}")
            with pytest.raises(ConfigError, match=r"no Ray cluster at '127\.0\.0\.1"):
                scorer()
        assert not ray.is_initialized()

    def test_none_is_found(self, monkeypatch):
        def init(address, **_):  # the real one could find somebody's cluster on this machine
            raise ConnectionError(f"nothing at {address}")

        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        monkeypatch.setattr("ray.init", init)
        with pytest.raises(ConfigError, match=r"nothing at auto.*ray start"):
            scorer()

    def test_a_reward_that_cannot_travel(self):
        lock = threading.Lock()
        with pytest.raises(ConfigError, match="cannot send"):
            scorer(lambda *_: lock.locked())


@pytest.fixture(scope="module")
def second_node(cluster):
    return add_node(cluster)


@pytest.mark.usefixtures("second_node")
class TestOnTwoNodes:
    def test_same_verdicts_in_the_same_order_as_on_one_machine(self, tmp_path):
        batch = samples(["fine"] * 9 + ["raise", "nan", "loop", "exit", ""] + ["fine"] * 9, tally=tmp_path / "tally")
        with scorer(compute_score_timeout=3) as spread, scorer(compute_score_timeout=3, isolation="auto") as local:
            there, here = spread.score(batch), local.score(batch)
            nodes = {verdict.extras["node"] for verdict in there if verdict.has_reward}
            moved = spread.score(samples(["exit there"] * 6, node=min(nodes)))
            workers = [child for pid in nodes for child in psutil.Process(pid).children(recursive=True)]
            actors = [child for child in workers if "RewardActor" in command_of(child)]
            ours = [*actors, *(child for actor in actors for child in actor.children(recursive=True))]

        assert [(v.status, v.reward, v.cause) for v in there] == [(v.status, v.reward, v.cause) for v in here]
        assert [verdict.status for verdict in there[9:14]] == ["error", "invalid", "timeout", "error", "empty"]
        assert (tmp_path / "tally").read_text() == "xxx"  # once here, and once on each node
        assert [verdict.extras.get("node") for verdict in moved] == [max(nodes)] * 6
        assert len(nodes) == len(actors) == 2
        wait_until(lambda: all(map(is_gone, ours)), WAIT_SECONDS)

    def test_built_in_verifiers_and_their_sources(self):
        rows = [Sample("math_dapo", r"Answer: \frac{\sqrt{8}}{2}", r"\sqrt{2}"), Sample("math_dapo", "Answer: 3", "4")]
        with scorer(None) as spread:
            assert [verdict.reward for verdict in spread.score(rows)] == [1, -1]
            with pytest.raises(ConfigError, match="openai/gsm8k"):
                spread.score([Sample("my/gsm8k", "#### 1", "1")])

    def test_an_audit_still_checks_the_ground_truths(self):
        rows = [{"data_source": "openai/gsm8k", "ground_truth": truth} for truth in ("18", "\\frac{1}{")]
        (finding,) = audit_reward(rows, isolation="ray").findings
        assert (finding["kind"], finding["examples"][0]["row"]) == ("unparseable ground truth", 2)

    def test_a_scorer_that_is_closed_midway_starts_no_actor_until_it_is_used_again(self, tmp_path):
        with scorer(concurrency=1) as spread, ThreadPoolExecutor(1) as thread:
            scoring = thread.submit(spread.score, samples(["wait"] * 3, folder=tmp_path))
            wait_until(lambda: list(tmp_path.glob("on-*")), WAIT_SECONDS)
            with mock.patch("reward_managers.execution.ray.fleet.NodeActor", side_effect=OSError) as start:
                spread.close()
                with pytest.raises(ScoringError, match="closed"):
                    scoring.result()
            start.assert_not_called()
            assert [verdict.cause or verdict.reward for verdict in spread.score(samples(["fine"] * 3))] == [0, 1, 2]

    def test_a_sample_that_kills_its_actor_fails_alone_and_in_the_end(self, tmp_path):
        batch = samples(["fine"] * 10 + ["exit"] + ["fine"] * 10, tally=tmp_path / "tally")
        with scorer(obey_in_the_actor) as spread:
            verdicts = spread.score(batch)
        culprit = verdicts.pop(10)
        assert (culprit.status, culprit.cause.partition(":")[0]) == ("error", "its Ray actor died")
        assert not culprit.excluded
        assert [verdict.reward for verdict in verdicts] == [*range(10), *range(11, 21)]
        assert len((tmp_path / "tally").read_text()) <= 4

    def test_a_sample_whose_last_node_is_gone_is_excused(self, tmp_path, monkeypatch):
        monkeypatch.setattr("reward_managers.execution.ray.verifier.scoring_nodes", list)
        with scorer(obey_in_the_actor) as spread:
            (verdict,) = spread.score(samples(["exit"], tally=tmp_path / "tally"))
        assert verdict.excluded and verdict.cause.startswith("its Ray node was lost")

    def test_a_sample_that_freezes_its_actor_times_out(self, monkeypatch):
        monkeypatch.setattr("reward_managers.execution.ray.node_actor._GRACE_SECONDS", 1)
        with scorer(obey_in_the_actor, compute_score_timeout=3) as spread:
            verdicts = spread.score(samples(["fine", "fine", "freeze", "fine"]))
        assert [verdict.status for verdict in verdicts] == ["ok", "ok", "timeout", "ok"]

    def test_a_reward_that_no_node_can_load(self):
        class Stranded:
            def __call__(self, *_):
                return 1

            def __reduce__(self):
                return __import__, ("a_package_that_the_nodes_lack",)

        with scorer(Stranded()) as spread, pytest.raises(ConfigError, match="a_package_that_the_nodes_lack"):
            spread.score(samples(["fine"]))

    def test_a_process_joins_by_address_and_may_forget_to_close(self):
        script = """
import sys
from reward_managers.config import Options
from reward_managers import Scorer
from reward_managers import Sample

scorer = Scorer(lambda *_: 3, isolation="ray")
assert scorer.score([Sample("s", "text", None)])[0].reward == 3
sys.modules["ray"].init = lambda *_, **__: print("started again")
"""
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=400)
        assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (0, "", False), done.stderr

    def test_the_recipe(self, pytestconfig):
        command = [sys.executable, "-m", "recipes.ray_cluster"]
        printed = subprocess.run(
            command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, text=True, check=True
        ).stdout
        rows = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
        assert [(row["status"], row["reward"]) for row in rows] == [("ok", 1)] * 30 + [("ok", 0), ("timeout", 0)]

    def test_no_row_is_lost_with_a_node(self, cluster, second_node, tmp_path, caplog):
        batch = samples(["wait"] * 40, folder=tmp_path)
        with scorer(concurrency=8) as spread, ThreadPoolExecutor(1) as thread:
            scoring = thread.submit(spread.score, batch)
            try:
                wait_until(lambda: len(list(tmp_path.glob("on-*"))) == 2, WAIT_SECONDS)
                cluster.remove_node(second_node, allow_graceful=False)
                wait_until(lambda: "Lost the reward actor" in caplog.text, WAIT_SECONDS)
            finally:
                (tmp_path / "go").touch()
            verdicts = scoring.result()
        assert [(verdict.status, verdict.reward) for verdict in verdicts] == [("ok", row) for row in range(40)]
        assert len({verdict.extras["node"] for verdict in verdicts}) == 1
