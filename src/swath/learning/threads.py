"""How many threads a framework computes with. Sums are split by it, so it decides the last bits of results."""

import os
import sys


def thread_count(framework: str) -> int:
    if framework == "torch":
        import torch

        return torch.get_num_threads()
    if "PJRT_NPROC" in os.environ:
        return int(os.environ["PJRT_NPROC"])
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_threads(framework: str, count: int) -> None:
    """Compute as an earlier process did. JAX can be told only before it is loaded."""
    if thread_count(framework) == count:
        return
    if framework == "torch":
        sys.modules["torch"].set_num_threads(count)
    elif "jax" not in sys.modules:
        os.environ["PJRT_NPROC"] = str(count)
