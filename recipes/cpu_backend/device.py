"""The CPU as a verl platform. Every process of a run imports this with verl, so it stays light."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ray
import torch
from verl.plugin.platform import PlatformBase, PlatformRegistry

_DEVICE_MODULE = SimpleNamespace(
    is_available=lambda: True,
    get_device_name=lambda: "CPU",
    set_device=lambda index: None,
    set_rng_state=torch.set_rng_state,
    synchronize=lambda: None,
    empty_cache=lambda: None,
    memory_allocated=lambda: 0,
    memory_reserved=lambda: 0,
    max_memory_allocated=lambda: 0,
    max_memory_reserved=lambda: 0,
    mem_get_info=lambda: (0, 0),
)


class CpuPlatform(PlatformBase):  # type: ignore[misc]
    """Answers verl's questions about its device, for workers on the CPU."""

    device_name = "cpu"
    vendor_name = "cpu"
    device_module = _DEVICE_MODULE

    def communication_backend_name(self) -> str:
        """Return `gloo`. In a training worker, first create its process group."""
        # A training worker asks this just before it creates its process group. It would ask torch
        # for "cpu:gloo,cpu:gloo", which is refused, unless a group exists.
        if "RANK" in os.environ and not torch.distributed.is_initialized():
            # The ranks meet in a file, since torch's TCP store listens on every address.
            name = f"gloo-{ray.get_runtime_context().get_node_id()}-{os.environ['MASTER_PORT']}"
            torch.distributed.init_process_group(
                "gloo",
                init_method=Path(os.environ.get("RAY_TMPDIR", tempfile.gettempdir()), name).as_uri(),
                rank=int(os.environ["RANK"]),
                world_size=int(os.environ["WORLD_SIZE"]),
            )
            # The critic's engine is built next, before anything in this process has read `external_lib`.
            import_module("recipes.cpu_backend.verl_private")
        return "gloo"

    def ray_resource_name(self) -> str:
        """Return the Ray resource that stands for a device."""
        # verl's placement groups always ask for an accelerator, so the profile gives Ray some that are only a number.
        return "GPU"

    def visible_devices_envvar(self) -> str:
        """Return the variable that Ray sets for that resource."""
        return "CUDA_VISIBLE_DEVICES"

    def ray_noset_envvars(self) -> list[str]:
        """Return no variables, since Ray may set any."""
        return []

    def is_available(self) -> bool:
        """Return true: there is always a CPU."""
        return True

    def is_ipc_supported(self) -> bool:
        """Return false: weights travel through Ray."""
        return False

    def current_device(self) -> str:
        """Return the device's name."""
        # verl passes this to `Tensor.to`, which reads a number as a GPU.
        return "cpu"

    def device_count(self) -> int:
        """Return 1."""
        return 1

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        """Return no CUDA capability."""
        return None, None

    def manual_seed(self, seed: int) -> None:
        """Seed torch."""
        torch.manual_seed(seed)

    manual_seed_all = manual_seed

    @contextmanager
    def nvtx_range(self, msg: str) -> Iterator[None]:
        """Run the block without profiling it."""
        yield

    def _nothing_to_do(self, *args: Any, **kwargs: Any) -> None:
        return None

    set_device = synchronize = empty_cache = set_allocator_settings = _nothing_to_do
    profiler_start = profiler_stop = cudart = _nothing_to_do


PlatformRegistry.register("cpu")(CpuPlatform)
