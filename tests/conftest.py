import atexit
import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.loopback import loopback_env

# Ray reads these when it is imported, and verl imports it, so they are set before any test module loads.
_home = Path(tempfile.mkdtemp(prefix="reward-managers-home-"))
atexit.register(shutil.rmtree, _home, ignore_errors=True)
os.environ.setdefault("PYENV_ROOT", str(Path.home() / ".pyenv"))
os.environ.update(loopback_env(_home))


def pytest_collection_finish():
    # A full collection of torch's and verl's objects can stop every thread for longer than a test's deadline.
    gc.freeze()


@pytest.fixture(scope="session")
def tokenizer():
    """A real byte-level BPE tokenizer with a chat template."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
