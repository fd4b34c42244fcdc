"""Memory that workers share cannot outlive them."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from sampling.probes import sampler_of
from toy_envs import SpacesEnv


def shared_files(pid="self"):
    """What a process has mapped for sharing and may write."""
    lines = (line.split(maxsplit=5) for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
    return {(line[4], line[5]) for line in lines if line[1] == "rw-s"}


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mappings")
def test_shared_memory_has_no_name_that_a_kill_could_leave_behind():
    env, before = partial(SpacesEnv, spaces.Box(0, 255, (400, 400), np.uint8), spaces.Discrete(2)), shared_files()
    with sampler_of(env, backend="process", fragment_length=4) as sampler:
        batch, (pid,) = sampler.sample(), sampler.call("pid")
        shared = (shared_files() | shared_files(pid)) - before
    assert batch.num_steps == 4
    assert shared
    assert all(name.endswith("(deleted)") for _, name in shared), shared
