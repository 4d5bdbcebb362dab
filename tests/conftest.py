import atexit
import gc
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.loopback import loopback_env
from tests.support.python_path import python_path

# Ray reads these when it is imported, and verl imports it, so they are set before any test module loads.
_home = Path(tempfile.mkdtemp(prefix="reward-managers-home-"))
atexit.register(shutil.rmtree, _home, ignore_errors=True)
os.environ.setdefault("PYENV_ROOT", str(Path.home() / ".pyenv"))
os.environ.update(loopback_env(_home))
os.environ["PYTHONPATH"] = python_path(os.environ.get("PYTHONPATH"))
settings.register_profile(
    "steady", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("steady")

# The runs of verl that `make test` makes. A test that reads any other is `extended`.
MAIN_PATH = {"built_in", "own_function", "sync"}


def runs_read_by(item):
    """A test names its runs of `SCENARIOS` by a fixture of the same name, or by a parameter `scripted`."""
    if "started" not in item.fixturenames:
        return []
    from tests.support.verl_scenarios import SCENARIOS

    return [name for name in SCENARIOS if name in item.fixturenames or name == parameter(item, "scripted")]


def parameter(item, name):
    return item.callspec.params.get(name) if hasattr(item, "callspec") else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests of one run, or else of one file, in one process. The runs take longest, so they go first."""
    for item in items:
        runs = runs_read_by(item)
        if not MAIN_PATH.issuperset(runs):
            item.add_marker(pytest.mark.extended)
        older_verl = parameter(item, "version") if "launched" in item.fixturenames else None
        item.add_marker(pytest.mark.xdist_group(runs[0] if runs else older_verl or item.path.stem))
    items.sort(key=lambda item: not runs_read_by(item))


def pytest_collection_finish():
    # A full collection of torch's and verl's objects can stop every thread for longer than a test's deadline.
    gc.freeze()
    gc.set_threshold(2000)  # this process lives long, so it collects as usual once the imports are done


@pytest.fixture(scope="session")
def tokenizer():
    """A real byte-level BPE tokenizer with a chat template."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def started(tmp_path_factory):
    """`started[name].result()` is that run of `SCENARIOS`, or raises its error. It is made once, when first read."""
    from tests.support.verl_scenarios import SCENARIOS

    class Runs(dict):
        def __missing__(self, name):
            return self.setdefault(name, pool.submit(SCENARIOS[name], tmp_path_factory.mktemp(name)))

    with ThreadPoolExecutor(1) as pool:
        yield Runs()
