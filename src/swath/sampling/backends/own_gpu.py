"""Keeps Ray from giving the driver's GPU to an actor. Ray counts only what its own tasks and actors hold."""

import os
from contextlib import ExitStack, suppress
from typing import Any

from swath.sampling.backends.cluster import Connection

PATIENCE_SECONDS = 30
"""A GPU that is not granted in this time is held already, perhaps by the Ray job or task that is the driver."""


class Holder:
    def gpu(self) -> str:
        import ray  # an actor is inside Ray already

        return str(ray.get_gpu_ids()[0])


def reserve_own_gpu(connection: Connection, undo: ExitStack) -> None:
    """Until `undo` is closed. Ray takes no wish for a certain GPU, so ask for all on this node and keep one."""
    ray, own = connection.ray, os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    here = ray.get_runtime_context().get_node_id()
    count = int(connection.nodes().get(here, {}).get("GPU", 0))
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(here, soft=False)
    remote = ray.remote(Holder).options(num_cpus=0, num_gpus=1, scheduling_strategy=strategy)
    holders: dict[Any, Any] = {holder.gpu.remote(): holder for holder in [remote.remote() for _ in range(count)]}
    pending = list(holders)
    try:
        with suppress(ray.exceptions.RayError):  # the learners' actors will fail too, and say why
            while pending and (ready := ray.wait(pending, timeout=PATIENCE_SECONDS)[0]):
                pending.remove(ready[0])
                if ray.get(ready[0]) == own:
                    undo.callback(connection.kill, holders.pop(ready[0]))
                    break
    finally:
        connection.kill(*holders.values())
