"""Workers in processes of their own: what reaches them, and what comes back."""

import mmap
import os
import socket
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from sampling.probes import InPlaceEnv, contents, is_running, sample, sampler_of
from threadpoolctl import threadpool_info, threadpool_limits
from toy_envs import CountingEnv, SpacesEnv

from swath import InputError

SCRIPT = """
import sys, gymnasium, numpy as np, swath

print("the script ran")

class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(9)

    def __init__(self, reward):
        self.reward = reward

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        print("noise from the env")
        return action, self.reward, False, False, {}

class Sevens(swath.RandomPolicy):
    def act(self, view):
        return np.full(len(view), 7), {}

gymnasium.register("ByClass-v0", Mine, kwargs={"reward": 1}, max_episode_steps=2)
gymnasium.register("ByName-v0", "__main__:Mine", kwargs={"reward": 2})
sampler = swath.Sampler(swath.WorkerFactory("ByClass-v0", fragment_length=2), Sevens(), "process")
for env in (None, "ByName-v0", lambda: Mine(3)):
    steps = sampler.sample(env_update=env).steps()
    print(steps.actions[1], steps.rewards[1], steps.truncated[1])
print(sorted({"jax", "torch", "ray"} & sys.modules.keys()))
"""


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.parametrize(
    "env",
    [
        "Taxi-v4",
        {"id": "CartPole-v1", "vector": True},
        InPlaceEnv,
        partial(
            SpacesEnv,
            spaces.Dict(image=spaces.Box(0, 255, (64, 64, 3), np.uint8), pair=spaces.Tuple([spaces.Discrete(3)] * 2)),
            spaces.Dict(move=spaces.Box(-1, 1, (2,)), pick=spaces.MultiDiscrete([2, 5, 3])),
        ),
    ],
    ids=["masks", "vector", "in place", "nested and large"],
)
def test_the_backend_changes_nothing_in_the_batches(env):
    def play(backend):
        options = {"workers": 2, "envs_per_worker": 2, "fragment_length": 16, "max_episode_length": 12, "lookback": 2}
        with sampler_of(env, backend=backend, seed=3, **options) as sampler:
            return [contents(each) for each in (sampler.sample(128), sampler.sample(episodes=5), sampler.sample())]

    np.testing.assert_equal(play("process"), play("local"))


def test_an_unguarded_script_may_define_and_register_its_own_envs(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120, check=False)
    assert result.stdout.splitlines() == ["the script ran", "7 1.0 True", "7 2.0 False", "7 3.0 False", "[]"], result
    assert "the script ran" not in result.stderr


def test_a_worker_is_light_and_ends_with_its_sampler(monkeypatch, tmp_path):
    class Tidy(CountingEnv):
        def close(self):
            (tmp_path / "closed").touch()

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    with sampler_of(Tidy, backend="process") as sampler:
        sampler.sample()
        (pid,), (modules,) = sampler.call("pid"), sampler.call("modules")
        assert sampler.call("blas_threads") == [{1}]
        assert pid != os.getpid() and is_running(pid)
    sampler.close()
    assert not modules & {"jax", "torch", "optax", "ray", "matplotlib", "scipy", "pydantic"}
    assert os.environ["OMP_NUM_THREADS"] == os.environ["OPENBLAS_NUM_THREADS"] == "2"
    assert not is_running(pid) and (tmp_path / "closed").exists()


def test_a_local_worker_uses_one_blas_thread_and_gives_the_others_back():
    with threadpool_limits(2, "blas"), sampler_of(CountingEnv) as sampler:
        before = blas_threads()
        assert sampler.call("blas_threads") == [{1}]
        assert blas_threads() == before


def test_large_observations_arrive_in_shared_memory_and_stay_valid():
    class Screen(CountingEnv):
        def __init__(self):
            super().__init__(lengths=(1000,))
            self.observation_space = spaces.Box(0, 255, (400, 400), np.uint8)

        def observe(self):
            return np.full((400, 400), self.t, np.uint8)

    with sampler_of(Screen, backend="process", fragment_length=1) as sampler:
        descriptors = len(os.listdir("/dev/fd"))  # noqa: PTH208
        kept = [sampler.sample().columns["observations"] for _ in range(200)]
        owner = kept[0]
        while isinstance(owner, np.ndarray):
            owner = owner.base
        assert isinstance(owner.obj, mmap.mmap) and kept[0].flags.writeable
        assert all((each.reshape(2, -1) == [[t], [t + 1]]).all() for t, each in enumerate(kept))
        del kept, owner
        assert len(os.listdir("/dev/fd")) <= descriptors  # noqa: PTH208


def test_a_default_socket_timeout_does_not_disturb_workers():
    socket.setdefaulttimeout(30)
    try:
        assert sample(CountingEnv, steps=20_000, backend="process", max_restarts=0).num_steps >= 20_000
    finally:
        socket.setdefaulttimeout(None)


def test_a_recipe_that_cannot_be_pickled_is_explained():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"must be picklable.*lock"):
        sample(lambda: lock and CountingEnv(), backend="process")


def test_an_info_that_cannot_be_pickled_is_explained():
    class Locked(CountingEnv):
        def step(self, action):
            return *super().step(action)[:4], {"handle": threading.Lock()}

    with pytest.raises(InputError, match="keep_infos"):
        sample(Locked, backend="process")
