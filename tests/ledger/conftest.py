from contextlib import closing

import pytest

from reward_managers.ledger.store import Store


@pytest.fixture(autouse=True)
def spool(tmp_path, monkeypatch):
    monkeypatch.setenv("REWARD_MANAGERS_SPOOL", str(tmp_path / "spool"))
    monkeypatch.delenv("REWARD_MANAGERS_TOKEN", raising=False)
    return tmp_path / "spool"


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "ledger.db")) as opened:
        yield opened
