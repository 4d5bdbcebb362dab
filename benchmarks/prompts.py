"""Whether `read_ledger().prompts()` scales: ten times the prompts should cost ten times the time, in flat memory."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import closing

from reward_managers.ledger.store import Store

_STEP_PROMPTS = 5000
_MEASURE = """
import re, sys, time
from reward_managers import read_ledger

start = time.process_time()
count = sum(prompt["n_solved"] for prompt in read_ledger(sys.argv[1]).prompts(order="hardest"))
print(count, time.process_time() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def add_step(store: Store, step: int) -> None:
    """Store one solved rollout for each of a step's new prompts."""
    same = {"step": step, "split": "train", "data_source": "math", "reward": 1, "components": {"acc": 1}}
    names = (f"{number * 7919 % _STEP_PROMPTS:04}-{step}" for number in range(_STEP_PROMPTS))
    records = [{"rollout_id": name, "prompt_id": name, "question": f"What is {name}?", **same} for name in names]
    store.add("run", json.dumps(records).encode())


def main() -> None:
    """Print the time and the peak memory at both sizes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--steps", type=int, default=20, help=f"of the smaller ledger, with {_STEP_PROMPTS} prompts each"
    )
    small = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        for steps in (range(small), range(small, 10 * small)):
            with closing(Store(f"{folder}/ledger.db", create=True)) as store:
                for step in steps:
                    add_step(store, step)
            count, seconds, peak = subprocess.check_output(
                [sys.executable, "-c", _MEASURE, f"{folder}/ledger.db"]
            ).split()
            if int(count) != steps.stop * _STEP_PROMPTS:
                raise SystemExit(f"{int(count)} prompts were read as solved.")
            print(f"{int(count):>9,} prompts {float(seconds):6.2f} CPU s {int(peak) / 1024:5.0f} MiB")


if __name__ == "__main__":
    main()
