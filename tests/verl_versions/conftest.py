from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from huggingface_hub import snapshot_download

from tests.support.ray_nodes import add_node
from tests.verl_versions import runs


@pytest.fixture(scope="session")
def model():
    """The folder of a real model's tokenizer and config."""
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "merges.txt"])


@pytest.fixture(scope="module")
def launched(tmp_path_factory, model):
    """`launched(version)` is its folder and the future of its outcomes. Each runs once, and all on one Ray cluster."""
    from ray.cluster_utils import Cluster

    @cache
    def launch(version):
        folder = tmp_path_factory.mktemp(f"verl-{version}-")
        return folder, pool.submit(runs.launch, version, folder, model, cluster.address)

    cluster = Cluster()
    try:
        add_node(cluster, num_cpus=8)
        with ThreadPoolExecutor(1) as pool:
            yield launch
    finally:
        cluster.shutdown()
