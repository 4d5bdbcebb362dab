"""A worker imports the user's file again, and must still run the function that was given."""

import importlib
import importlib.util
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.scoring.test_function_kinds import rewards

pytestmark = pytest.mark.slow

SETTINGS = """
FACTOR = 1
def factor():
    return FACTOR
"""
REWARD = """
import argparse, dataclasses, functools, numpy
import user_settings
from user_settings import factor

SCALE = 1
MODEL = None
ARGS = argparse.Namespace(scale=1)
WEIGHTS = numpy.ones(1)

def one():
    return 1

def two():
    return 2

RULES = {"first": one}

@dataclasses.dataclass(frozen=True)
class Rubric:
    scale: float = 1
    BONUS = 1

    def __call__(self):
        return self.scale * self.BONUS * SCALE

RUBRIC = Rubric()

@functools.lru_cache
def cached():
    return RUBRIC() * ARGS.scale * factor()

def reward(source, text, truth, info):
    rules = max(rule() for rule in RULES.values())
    return float(text) * cached() * one() * rules * WEIGHTS[0] * (MODEL() if MODEL else 1)

def closure():
    return lambda source, text, truth, info: float(text) * user_settings.FACTOR
"""


@pytest.fixture
def user(tmp_path, monkeypatch):
    (tmp_path / "user_settings.py").write_text(SETTINGS)
    (tmp_path / "user_reward.py").write_text(REWARD)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("user_reward")
    del sys.modules["user_reward"], sys.modules["user_settings"]


def by_path(file, source, name="custom_module"):
    file.write_text(source)
    module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location(name, file))
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "change", ["SCALE = 2", "ARGS.scale = 2", "RUBRIC = Rubric(2)", "Rubric.BONUS = 2", "user_settings.FACTOR = 2"]
)
def test_a_plain_value_set_after_import_reaches_the_worker(user, change, caplog):
    exec(change, vars(user))
    assert rewards(user.reward) == [4, 6]
    assert not caplog.records


def test_a_closure_sees_a_value_set_in_another_module(user, caplog):
    user.user_settings.FACTOR = 2
    assert rewards(user.closure()) == [4, 6]
    assert not caplog.records


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("MODEL = two", "MODEL"),
        ("one = two", "one"),
        ("RULES['late'] = two", "RULES.late"),
        ("WEIGHTS *= 2", "WEIGHTS"),
    ],
)
def test_an_object_set_after_import_keeps_the_function_here(user, change, name, caplog):
    exec(change, vars(user))
    assert rewards(user.reward) == [4, 6]
    assert f"{name} was set or changed after its module was imported" in caplog.text


def asserting(source, text, truth, info):
    assert text.isdigit()
    return float(text)


def test_a_function_that_pytest_rewrote_runs_in_a_worker(caplog):
    assert rewards(asserting) == [2, 3]
    assert not caplog.records


@pytest.mark.parametrize("name", ["custom_module", "colorsys"])
def test_files_loaded_under_one_name_stay_apart(tmp_path, name, caplog):
    first, second = (by_path(tmp_path / f"{n}.py", f"def part():\n    return {n}\n", name).part for n in (1, 10))
    assert rewards(lambda *_: first() + second()) == [11, 11]
    assert not caplog.records


@pytest.mark.parametrize(
    ("pool", "cause"),
    [
        ("ProcessPoolExecutor(2)", "opens a pipe"),
        ("ThreadPoolExecutor(2); POOL.submit(int).result()", "starts threads"),
    ],
)
def test_a_pool_made_at_import_is_not_shared_by_workers(tmp_path, pool, cause, caplog):
    source = (
        f"from concurrent.futures import *\nPOOL = {pool}\ndef f(*row):\n    return POOL.submit(int, row[1]).result()"
    )
    module = by_path(tmp_path / "pooled.py", source)
    with module.POOL:
        assert rewards(module.f, map(str, range(12)), concurrency=3, compute_score_timeout=120) == list(range(12))
    assert cause in caplog.text


def test_a_connection_opened_at_import_is_not_shared_by_workers(tmp_path, caplog):
    class ClientPort(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            ports.append(self.client_address[1])
            self.send_response(204)
            self.end_headers()

    ports = []
    with ThreadingHTTPServer(("127.0.0.1", 0), ClientPort) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = (
            f"import urllib3\nCLIENT = urllib3.HTTPConnectionPool('127.0.0.1', {server.server_port})\n"
            "def f(*_):\n    return CLIENT.request('GET', '/').status\nf()"
        )
        assert rewards(by_path(tmp_path / "client.py", source).f, concurrency=2) == [204, 204]
        server.shutdown()
    assert not set(ports[:2]) & set(ports[2:])
    assert not caplog.records


def test_torch_used_at_import_still_works_in_a_worker(tmp_path, caplog):
    source = "import torch\ntorch.set_num_threads(2)\ndef f(*_):\n    return torch.ones(10**6).sum()\nf()"
    assert rewards(by_path(tmp_path / "model.py", source).f, compute_score_timeout=120) == [10**6] * 2
    assert not caplog.records
