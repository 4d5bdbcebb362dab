"""Takes the generator out of a run whose rollouts are scripted.

That saves a process, and lets the trainers that generate on devices of their own run on the CPU back end.
"""

import ray
from verl.checkpoint_engine import CheckpointEngineManager
from verl.checkpoint_engine.base import CheckpointEngineRegistry, ColocatedCheckpointEngine
from verl.utils.ray_utils import auto_await

from recipes.cpu_backend.verl_private import Replica


async def start_nothing(replica):
    replica._server_handle = ray.get_runtime_context().current_actor
    replica._server_address = f"unused_{replica.replica_rank}"


@auto_await
async def send_nothing(manager, global_steps=None):
    return {}


CheckpointEngineRegistry.register("unused")(ColocatedCheckpointEngine)
CheckpointEngineManager.update_weights = send_nothing
Replica.init_standalone = Replica.launch_servers = start_nothing
