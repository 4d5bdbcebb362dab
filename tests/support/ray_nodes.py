"""Starts the nodes of a local Ray cluster."""

import warnings

_TRIES = 4


def add_node(cluster, num_cpus=1):
    """Ray gives a node a fixed time to start, which a busy machine can overrun."""
    for tries_left in reversed(range(_TRIES)):
        try:
            return cluster.add_node(num_cpus=num_cpus, include_dashboard=False, object_store_memory=100 * 2**20)
        except Exception as error:
            if not tries_left or "timed out" not in str(error).lower():
                raise
            warnings.warn(f"Starting a Ray node again: {error}", stacklevel=1)
