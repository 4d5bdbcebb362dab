"""Starts Ray so that it talks to loopback only."""

import os
from pathlib import Path


def loopback_env(scratch_home: Path) -> dict[str, str]:
    """Variables to set before Ray is imported.

    Left alone, a local head binds the machine's address and asks the cloud metadata addresses where it runs.
    It skips the question when the home folder holds a bootstrap config.
    """
    (scratch_home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "HOME": str(scratch_home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": "lo",
        # At their default of 15, workers starve on a busy machine.
        "RAY_worker_niceness": "0",
    }
