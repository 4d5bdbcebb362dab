import gc
import multiprocessing
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pytest

from reward_managers import ConfigError, Sample, Status, Verdict, __version__, read_ledger
from reward_managers.errors import LedgerError
from reward_managers.ledger.client import Recorder, outbox
from reward_managers.ledger.client import recorder as client
from reward_managers.types import Origin
from tests.support.ledger import PATIENCE, reserved_port, results, serving, stored, wait_until

RUN = "team/exp ü 1"


@pytest.fixture(params=["path", "url"])
def ledger(request, store):
    if request.param == "path":
        yield str(store.path)
    else:
        with serving(store) as url:
            yield url


def record_one(store, sample, text_chars):
    with closing(Recorder(str(store.path), "run", text_chars=text_chars)) as recorder:
        recorder.record([sample], [Verdict(Status.OK, 1.0, 1.0)])
        assert recorder.flush(PATIENCE)
    return stored(store)[0]


def test_a_result_is_stored_whole_and_an_announcement_stays_missing(ledger):
    origin = Origin("a", np.int64(2), "val", "g", 1, np.int64(3), prompt_id="p")
    sample = Sample(
        "a/b", "x\0\ud800", {"n": np.arange(2)}, {"nan": float("nan")}, n_tokens=5, truncated=True, prompt="why?"
    )
    sample.origin = origin
    extras = {"format": True, "pred": "4", "unset": None, "huge": 1e300}
    with closing(Recorder(ledger, RUN, text_chars=10)) as recorder:
        recorder.announce([sample, Sample("c", "", None, origin=Origin("b", 2, "val", attempt=1))])
        recorder.record([sample], [Verdict(Status.ERROR, -1.0, -1.5, extras, "4", "KeyError: 'x'", 0.25)])
        assert recorder.flush(PATIENCE)
        assert recorder.metrics(2)["val/c/status/missing"] == 1
        assert recorder.metrics(2, "train") == {}
    assert next(read_ledger(ledger).rollouts(RUN)) == {
        "rollout_id": "a", "step": 2, "split": "val", "attempt": 1, "data_source": "a/b", "group_id": "g",
        "status": "error", "cause": "KeyError: 'x'", "has_reward": False, "reward": -1.5, "score": -1.0,
        "answer": "4", "components": {"acc": -1, "format": 1}, "seconds": 0.25, "version": __version__,
        "traces": [{"prompt_tokens": 3, "response_tokens": 5, "truncated": True}], "n_traces": 1,
        "prompt": "why?", "response": "x\0\ud800", "ground_truth": {"n": [0, 1]}, "extra_info": {"nan": None},
        "n_tokens": 5, "truncated": True, "cut": [], "prompt_id": "p", "reason": None, "excluded": False,
        "final": False, "has_text": True, "terms": None, "turn_rewards": None, "penalty": None,
    }  # fmt: skip


def test_a_resumed_run_does_not_double_its_step(ledger):
    for attempt in range(3):
        with closing(Recorder(ledger, RUN)) as recorder:
            assert (recorder.next_attempt(), recorder.last_step()) == (attempt, min(attempt, 1))
            assert bool(recorder.metrics(1)) == bool(attempt)
            recorder.record(*results([f"{attempt}-{i}" for i in range(600)], attempt=attempt))
            assert recorder.flush(PATIENCE)
            assert recorder.metrics(1)["training/n_rollouts"] == 600
    assert len(list(read_ledger(ledger).rollouts())) == 600


def test_one_bad_record_costs_only_itself(ledger, spool, caplog):
    samples, verdicts = results(range(9))
    samples[2].origin, samples[6].origin = Origin("negative", -1), Origin("no step", None)
    with closing(Recorder(ledger, RUN)) as recorder:
        recorder.record(samples, verdicts)
        recorder.record(samples[:1], verdicts)
        assert not recorder.flush(PATIENCE)
        assert recorder.metrics(1)["training/n_rollouts"] == 7
    assert "recording failed 3 times" in caplog.text
    assert ["negative" in file.read_text() for file in spool.rglob("*.refused")] == [True]


def test_the_caller_neither_builds_records_nor_has_to_keep_its_lists(store):
    readers = set()

    class Watched(Origin):
        @property
        def rollout_id(self):
            readers.add(threading.current_thread())
            return self[0]

    samples, verdicts = results("abc")
    for sample in samples:
        sample.origin = Watched(*sample.origin)
    with closing(Recorder(str(store.path), "run")) as recorder:
        recorder.record(samples, verdicts)
        verdicts.clear()
        assert recorder.flush(PATIENCE)
    assert len(stored(store)) == 3
    assert threading.current_thread() not in readers


def test_text_can_be_turned_off(store):
    assert not {"response", "prompt", "ground_truth"} & record_one(store, Sample("s", "r", "g", prompt="p"), 0).keys()


@pytest.mark.parametrize(("chars", "kept"), [(1, "…"), (2, "…9"), (5, "01…89"), (10, "0123456789")])
def test_long_text_loses_its_middle_and_is_marked(store, chars, kept):
    record = record_one(store, Sample("s", "0123456789", "a ground truth above the cap"), chars)
    assert (record["response"], record["cut"]) == (kept, ["response"] if chars < 10 else [])
    assert record["ground_truth"] == "a ground truth above the cap"


def test_what_cannot_be_stored_is_marked_and_the_rollout_still_counts(store):
    cycle = []
    cycle.append(cycle)
    record = record_one(store, Sample("s\ud800" * 999, "\0" * 600_000, "x" * 600_000, cycle), 10**9)
    assert (record["has_reward"], record["cut"]) == (True, ["response", "ground_truth", "extra_info"])
    assert not {"ground_truth", "extra_info"} & record.keys()


def test_records_are_sent_without_a_flush_from_many_threads(store):
    with closing(Recorder(str(store.path), "run")) as recorder:
        for thread in range(8):
            ids = [f"{thread}-{i}" for i in range(50)]
            threading.Thread(target=lambda ids=ids: [recorder.record(*results([i])) for i in ids]).start()
        wait_until(lambda: recorder.metrics(1).get("training/n_rollouts") == 400)


def test_recording_goes_on_while_another_process_holds_the_lock(store):
    with closing(sqlite3.connect(store.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with closing(Recorder(str(store.path), "run")) as recorder:
            recorder.record(*results("ab"))
            assert not recorder.flush(0.1)
            assert recorder.metrics(1) == {}
            other.execute("ROLLBACK")
            assert recorder.flush(PATIENCE)
    assert len(stored(store)) == 2


def test_records_are_spooled_while_the_daemon_is_down(store, spool, caplog):
    with reserved_port() as (listener, url), closing(Recorder(url, RUN)) as recorder:
        recorder.record(*results("ab"))
        wait_until(lambda: list(spool.rglob("*.batch")))
        assert not recorder.flush(0.05)
        with pytest.raises(LedgerError, match="cannot reach"):
            recorder.metrics(1)
        with serving(store, listener=listener):
            wait_until(lambda: not list(spool.rglob("*.batch")))
    assert len(stored(store, RUN)) == 2
    assert caplog.text.count("Records wait in") == 1


def test_the_next_recorder_delivers_what_a_hanging_daemon_left_spooled(store, spool, monkeypatch):
    monkeypatch.setattr(client, "_CLOSE_SECONDS", 0.1)
    monkeypatch.setattr(client, "_PROBE_SECONDS", 0.1)
    with reserved_port() as (listener, url):
        listener.listen()
        with closing(Recorder(url, RUN)) as recorder:
            recorder.record(*results("ab", attempt=4))
            listener.accept()[0].close()  # the probe
            unanswered, _ = listener.accept()
            recorder.record(*results("c", attempt=4))
        (folder,) = spool.iterdir()
        assert len(list(folder.iterdir())) == 2
        (folder / "0-damaged.batch").write_bytes(b"run\n[{")
        monkeypatch.setattr(client, "_PROBE_SECONDS", PATIENCE)
        with unanswered, serving(store, listener=listener), closing(Recorder(url, RUN)) as resumed:
            assert resumed.next_attempt() == 5
            assert len(stored(store, RUN)) == 3


def test_records_stay_in_memory_while_the_spool_fails_too(store, spool, caplog):
    spool.write_text("a file where the folder should be")
    with reserved_port() as (listener, url), closing(Recorder(url, "run")) as recorder:
        recorder.record(*results("ab"))
        wait_until(lambda: "Cannot write the spool" in caplog.text)
        with serving(store, listener=listener):
            assert recorder.flush(PATIENCE)
    assert len(stored(store)) == 2


def test_that_memory_is_bounded_and_the_loss_is_reported(spool, caplog, monkeypatch):
    monkeypatch.setattr(outbox, "_MAX_HELD_BYTES", 1000)
    spool.touch()
    with reserved_port() as (_, url), closing(Recorder(url, "run")) as recorder:
        recorder.record(*results(range(100)))
        wait_until(lambda: "dropped to bound memory" in caplog.text)


def test_a_wrong_token_is_an_error_at_construction(store, monkeypatch):
    monkeypatch.setattr(client, "_PROBE_SECONDS", PATIENCE)
    with serving(store, token="secret") as url:
        with pytest.raises(ConfigError, match="REWARD_MANAGERS_TOKEN"):
            Recorder(url, "run")
        monkeypatch.setenv("REWARD_MANAGERS_TOKEN", "secret")
        with closing(Recorder(url, "run", nodes=4)) as recorder:
            recorder.record(*results("a"))
    assert len(stored(store)) == 1


@pytest.mark.parametrize(
    ("ledger", "options", "message"),
    [
        ("ledger.db", {"nodes": 2}, "2 nodes.*daemon.*URL"),
        ("ledger.db", {"run": ""}, "run: a name"),
        (".", {}, "is a folder"),
        ("sqlite:///ledger.db", {}, "path, or a URL"),
        ("localhost:8765", {}, "http://localhost:8765"),
        ("http://", {}, "path, or a URL"),
        ("http://localhost:port", {}, "malformed"),
        ("http://me:secret@localhost", {}, "REWARD_MANAGERS_TOKEN"),
    ],
)
def test_bad_configuration(tmp_path, monkeypatch, ledger, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        Recorder(ledger, **{"run": "run", **options})
    assert not list(tmp_path.iterdir())


def test_a_forgotten_recorder_delivers_and_ends_its_thread(store):
    before = set(threading.enumerate())
    Recorder(str(store.path), "run").record(*results("a"))
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert len(stored(store)) == 1


def test_recording_works_after_close(store):
    recorder = Recorder(str(store.path), "run")
    for name in "ab":
        recorder.record(*results(name))
        recorder.close()
    assert len(stored(store)) == 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_recording_works_in_a_forked_child(store):
    with serving(store) as url, closing(Recorder(url, "run")) as recorder:
        child = multiprocessing.get_context("fork").Process(target=recorder.record, args=results("a"))
        child.start()
        child.join(PATIENCE)
    assert len(stored(store)) == 1


def test_a_daemon_that_would_refuse_every_record_is_an_error_at_construction(store, monkeypatch):
    monkeypatch.setattr(client, "_PROBE_SECONDS", PATIENCE)
    monkeypatch.setattr("reward_managers.ledger.server.daemon.FORMAT", 1)
    with serving(store) as url, pytest.raises(ConfigError, match=r"older release\. Upgrade"):
        Recorder(url, "run")
