from functools import partial

import pytest

from tests.support.cli import run_in_process


@pytest.fixture
def cli(capsys):
    return partial(run_in_process, capsys)
