"""How many threads a framework computes with. Sums are split by it, so it decides the last bits of results."""

import os
import sys
from collections.abc import Callable
from functools import partial


def thread_count(framework: str) -> int:
    if framework == "torch":
        import torch

        return torch.get_num_threads()
    if "PJRT_NPROC" in os.environ:
        return int(os.environ["PJRT_NPROC"])
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def use_threads(framework: str, count: int) -> Callable[[], None]:
    """Compute as an earlier process did, until the result is called. JAX can be told only once, before it is loaded."""
    if (before := thread_count(framework)) != count:
        if framework == "torch":
            sys.modules["torch"].set_num_threads(count)
            return partial(sys.modules["torch"].set_num_threads, before)
        if "jax" not in sys.modules:
            os.environ["PJRT_NPROC"] = str(count)
    return lambda: None
