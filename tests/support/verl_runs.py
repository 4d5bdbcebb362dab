"""Runs verl as a user does, in a folder of its own, and watches its processes from outside."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support import python_path as paths

ROOT = Path(__file__).resolve().parents[2]
# No recipe: the primary config is verl's own.
STOCK_MAIN_PPO = """
import sys
from recipes.train import start_on_cpu
with start_on_cpu("ppo_trainer", sys.argv[1:]) as run:
    sys.exit(run.wait())
"""
# The same for another of verl's commands. The first two arguments are its module and its primary config.
OTHER_MAIN = """
import sys
from recipes import train
ppo_command = train.main_ppo_command
train.main_ppo_command = lambda *args: [sys.executable, "-m", sys.argv[1], *ppo_command(*args)[3:]]
with train.start_on_cpu(sys.argv[2], sys.argv[3:]) as run:
    sys.exit(run.wait())
"""
_LIMIT_SECONDS = 1200
_RAY_STARTS = 3


def read_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Run:
    """Runs `python ARGS` to its end. `on_step(run, step)` is called for each step that verl logs."""

    def __init__(self, folder, args, on_step=lambda run, step: None, metrics="metrics.jsonl", python_path=ROOT):
        self.folder = folder
        self._python_path = paths.python_path(python_path)
        self.notes = []
        self.listeners = set()
        self.process_names = set()
        self._metrics = folder / metrics
        # Ray gives itself a fixed 30 s to start, which an overloaded machine can miss. Nothing has run by then.
        for _ in range(_RAY_STARTS):
            self._run(args, on_step)
            if "The current node timed out during startup" not in self.output:
                break
        self.steps = {entry["step"]: entry["data"] for entry in read_lines(self._metrics)}
        self.survivors = self._survivors()

    @property
    def ledger(self):
        """The run's one ledger, in its default place."""
        (path,) = self.folder.glob("**/checkpoints/**/ledger*.db")
        return path

    def press_ctrl_c(self):
        os.killpg(self._process.pid, signal.SIGINT)

    def _run(self, args, on_step):
        self._metrics.unlink(missing_ok=True)
        env = {**os.environ, "PYTHONPATH": self._python_path, "VERL_FILE_LOGGER_PATH": str(self._metrics)}
        with (self.folder / "output.log").open("w") as log:
            # A test runner in the background ignores Ctrl-C, and so would its children.
            command = ["env", "--default-signal=INT", sys.executable, *args]
            self._process = subprocess.Popen(
                command, cwd=self.folder, env=env, stdout=log, stderr=log, start_new_session=True
            )
        try:
            self._watch(on_step)
        finally:
            self._process.terminate()
            self.status = self._process.wait()
        self.output = (self.folder / "output.log").read_text(errors="replace")

    def _watch(self, on_step):
        deadline, seen = time.monotonic() + _LIMIT_SECONDS, 0
        while self._process.poll() is None and time.monotonic() < deadline:
            for entry in read_lines(self._metrics)[seen:]:
                seen += 1
                self._look_at_processes()
                on_step(self, entry["step"])
            time.sleep(0.2)

    def _processes(self):
        found = psutil.process_iter(["cwd", "status", "name"])
        return [p for p in found if p.info["cwd"] == str(self.folder) and p.info["status"] != psutil.STATUS_ZOMBIE]

    def _look_at_processes(self):
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                self.process_names.add(process.name())
                listening = [c for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
                self.listeners |= {(process.name(), connection.laddr.ip) for connection in listening}

    def _survivors(self):
        # A scoring worker ends when it sees its parent gone, which takes it a moment.
        psutil.wait_procs(self._processes(), timeout=10)
        return [process.info["name"] for process in self._processes()]
