"""Runs the command in this process, on files made on the spot."""

import json
import sys
import textwrap
from dataclasses import dataclass

from reward_managers.cli.main import main

COMMAND = [sys.executable, "-m", "reward_managers"]
IN_THREADS = "reward.reward_kwargs.isolation=thread"


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.split("\n") if line]

    def column(self, name):
        return [row[name] for row in self.rows]

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def refusal(self):
        """The one message of a run that ended on bad usage or input."""
        assert (self.status, self.out) == (2, ""), self.err
        assert self.err.count("\n") == 1 and "Traceback" not in self.err, self.err
        return self.err


def run_in_process(capsys, *words):
    capsys.readouterr()
    return Result(main([str(word) for word in words]), *capsys.readouterr())


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def gsm8k(response, ground_truth="18", **columns):
    return {"data_source": "openai/gsm8k", "response": response, "ground_truth": ground_truth, **columns}


def reward_file(folder, body, preamble=""):
    """The override for a `compute_score` with this body."""
    path = folder / "my_reward.py"
    header = "def compute_score(data_source, solution_str, ground_truth, extra_info):\n"
    path.write_text(f"{textwrap.dedent(preamble)}\n{header}{textwrap.indent(textwrap.dedent(body), '    ')}\n")
    return f"reward.custom_reward_function.path={path}"
