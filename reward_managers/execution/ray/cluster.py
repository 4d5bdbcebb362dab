"""Finds the cluster and its nodes. Nothing here starts one."""

import os
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

import ray

from reward_managers.errors import ConfigError

ADDRESS_VARIABLE = "RAY_ADDRESS"
"""The cluster for `isolation=ray`, unless the process has joined one. By default, the one on this machine."""
_CONNECT_SECONDS = 10
_ADVICE = "Start one with `ray start --head` and set RAY_ADDRESS, call ray.init() first, or choose another isolation."


@dataclass(frozen=True, slots=True)
class Node:
    """A machine of the cluster."""

    id: str
    address: str
    cpus: float

    def __str__(self) -> str:
        return f"{self.address} ({self.id[:8]})"


def connect() -> None:
    """Join the cluster that `RAY_ADDRESS` names, unless this process has joined one."""
    if ray.is_initialized():
        return
    address = os.environ.get(ADDRESS_VARIABLE) or "auto"
    if address == "local":
        raise ConfigError(f"isolation=ray needs a running Ray cluster, and RAY_ADDRESS=local names none. {_ADVICE}")
    try:
        if address != "auto":
            _check_reachable(address)
        ray.init(address=address, ignore_reinit_error=True)
    except (OSError, ValueError) as error:
        raise ConfigError(f"isolation=ray found no Ray cluster at {address!r} ({error}). {_ADVICE}") from error


def _check_reachable(address: str) -> None:
    """Raise if nothing listens at the address. Ray would retry it for many minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.hostname and parts.port:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()


def scoring_nodes() -> list[Node]:
    """List the live nodes. A head that offers no CPUs is spared, unless nothing else is left."""
    nodes = [
        Node(node["NodeID"], node["NodeManagerAddress"], node["Resources"].get("CPU", 0))
        for node in ray.nodes()
        if node["Alive"]
    ]
    return [node for node in nodes if node.cpus] or [Node(node.id, node.address, 1) for node in nodes]
