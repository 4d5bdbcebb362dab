"""Reward functions that misbehave on request, and say where they ran."""

import asyncio
import ctypes
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path


def obey(data_source, solution_str, ground_truth, extra_info):
    here = node()
    match solution_str:
        case "raise":
            raise KeyError("no such key")
        case "nan":
            return float("nan")
        case "loop":
            while True:
                pass
        case "exit":
            with open(extra_info["tally"], "a") as tally:
                tally.write("x")
            os._exit(1)
        case "exit there" if here == extra_info["node"]:
            os._exit(1)
        case "wait":
            Path(extra_info["folder"], f"on-{here}").touch()
            while not Path(extra_info["folder"], "go").exists():
                time.sleep(0.02)
    return {"score": ground_truth, "node": here}


async def obey_in_the_actor(data_source, solution_str, ground_truth, extra_info):
    """Async, so it runs in the actor's own process, and can take that down."""
    await asyncio.sleep(0.05)
    if solution_str == "freeze":
        ctypes.PyDLL(None).sleep(600)  # keeps the interpreter's lock
    return obey(data_source, solution_str, ground_truth, extra_info)


@cache
def node():
    """The pid of the raylet above this process."""
    import psutil

    with suppress(psutil.NoSuchProcess):  # a test has killed it
        return next((parent.pid for parent in psutil.Process().parents() if parent.name() == "raylet"), 0)
    return 0
