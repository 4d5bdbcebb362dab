import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from recipes.local_run import local_run
from tests.support.verl_runs import ROOT
from tests.support.waiting import is_gone

# Like a Ray worker: a grandchild in a process group of its own, which Ctrl-C does not reach.
LEAVES_A_CHILD = """
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], preexec_fn=os.setpgrp)
print(os.getpid(), child.pid, flush=True)
time.sleep(float(sys.argv[1]))
"""
LAUNCHER = f"""
import sys
from recipes.local_run import local_run
with local_run([sys.executable, "-c", {LEAVES_A_CHILD!r}, sys.argv[1]], {{}}) as run:
    run.wait()
"""


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_no_process_is_left_however_the_run_ends(ending):
    command = [sys.executable, "-c", LAUNCHER, "600" if ending else "0"]
    # A test runner in the background ignores some signals, and its children would too.
    listen = lambda: ending and signal.signal(ending, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, preexec_fn=listen) as launcher:
        pids = [int(pid) for pid in launcher.stdout.readline().split()]
        if ending:
            assert not any(map(is_gone, pids))
            launcher.send_signal(ending)
    assert [is_gone(pid) for pid in pids] == [True, True]


def test_ray_is_kept_on_loopback_whatever_the_caller_has_set(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    show = "import json, os; print(json.dumps({**os.environ, 'files': os.listdir(os.environ['HOME'])}))"
    with (tmp_path / "log").open("wb") as log, local_run([sys.executable, "-c", show], {}, log) as run:
        assert run.wait() == 0
    seen = json.loads((tmp_path / "log").read_text())
    assert (seen["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"], seen["RAY_USAGE_STATS_ENABLED"]) == ("0", "0")
    assert seen["files"] == ["ray_bootstrap_config.yaml"]
    assert not Path(seen["HOME"]).exists()
    assert os.environ["HOME"] == str(tmp_path)
