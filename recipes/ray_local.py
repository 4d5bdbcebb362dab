"""Gives a recipe a Ray cluster."""

import os
import sys
from pathlib import Path

from recipes.local_run import local_run


def join_or_start_ray(module: str) -> None:
    """Join the cluster that RAY_ADDRESS names. Without one, run `module` again on a new loopback-only Ray, and exit."""
    if os.environ.get("RAY_ADDRESS"):
        import ray

        ray.init(**({"include_dashboard": False} if os.environ["RAY_ADDRESS"] == "local" else {}))
        return
    models = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    with local_run([sys.executable, "-m", module, *sys.argv[1:]], {"RAY_ADDRESS": "local", "HF_HOME": models}) as run:
        sys.exit(run.wait())
