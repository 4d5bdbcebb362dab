import tempfile
from contextlib import contextmanager

import pytest

from tests.support.python_path import python_path
from tests.support.ray_nodes import add_node


@contextmanager
def _cluster():
    import ray
    from ray.cluster_utils import Cluster

    # A folder of its own keeps this cluster's address from any other Ray here. Socket paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("VLLM_NO_USAGE_STATS", "1")
        patch.setenv("RAY_worker_register_timeout_seconds", "300")
        cluster = Cluster()
        add_node(cluster)
        patch.setenv("RAY_ADDRESS", cluster.address)
        try:
            ray.init(address=cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def cluster(request):
    """A new local Ray cluster of one node, whose workers can import `tests`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", python_path(request.config.rootpath))
        with _cluster() as started:
            yield started


@pytest.fixture
def ledger(tmp_path):
    return str(tmp_path / "ledger.db")
