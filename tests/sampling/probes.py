"""Envs, policies and workers that show what the sampler did. Worker processes import them from here."""

import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from threadpoolctl import threadpool_info
from toy_envs import CountingEnv

import swath

MODES = ["NextStep", "SameStep", "Disabled"]


def sampler_of(env, policy=None, backend="local", timeout=60, max_restarts=5, **options):
    factory = swath.WorkerFactory(env, **{"worker_class": Probe} | options)
    return swath.Sampler(factory, policy or swath.RandomPolicy(), backend, timeout, max_restarts=max_restarts)


def sample(env, policy=None, steps=None, episodes=None, **options):
    with sampler_of(env, policy, **options) as sampler:
        return sampler.sample(steps, episodes=episodes)


def vector_of(env, mode, **options):
    """The recipe of a vector env, or with no `mode` of separate ones. Swath would take a bare one apart."""
    if mode is None:
        return env
    wrapper = gymnasium.vector.VectorWrapper
    return {
        "id": lambda num_envs: wrapper(SyncVectorEnv([env] * num_envs, autoreset_mode=mode, **options)),
        "vector": True,
    }


def contents(batch):
    return batch.columns, batch.chunks.table(), [episode.infos.data for episode in batch.episodes()]


def assert_true_transitions(batch):
    """Every row of a batch from `CountingEnv` is where the chunk table says that it is."""
    for episode in batch.episodes():
        data, times = episode.to_arrays(), list(range(episode.t_started - episode.lookback, episode.t + 1))
        assert data["observations"][:, 2].tolist() == times
        assert (data["observations"][:, :2] == data["observations"][0, :2]).all()
        assert data["rewards"].tolist() == times[1:]


def is_running(pid):
    """A zombie has ended, whether or not anything has collected it yet."""
    try:
        os.kill(pid, 0)
        return not Path("/proc").exists() or Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return met


class Always:
    """Its one weight is its action."""

    def __init__(self, action=0):
        self.action = action

    def act(self, view):
        return np.full((len(view), *view.action_space.shape), self.action), {}

    def get_weights(self):
        return {"action": np.array(self.action)}

    def set_weights(self, weights):
        self.action = weights["action"].item()


class Probe(swath.Worker):
    def pid(self):
        return os.getpid()

    def taken(self):
        return self.steps

    def modules(self):
        return {name.partition(".")[0] for name in sys.modules}

    def blas_threads(self):
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


class InPlaceEnv(gymnasium.Env):
    """Counts 0 1 2 3 in one array, one info, one reward and one frame, and spoils the action that it gets."""

    def __init__(self, render_mode=None):
        self.observation_space, self.action_space = spaces.Box(0, 9, (1,)), spaces.Box(-1, 1, (1,))
        self.render_mode, self.frame = render_mode, np.zeros((2, 2, 3), np.uint8)
        self.count, self.reward = np.zeros(1, np.float32), np.zeros(())
        self.info = {"array": self.count, "nested": {"list": [0]}}

    def reset(self, *, seed=None, options=None):
        return self.show(0), self.info

    def step(self, action):
        action[:] = 9
        return self.show(int(self.count[0]) + 1), self.reward, self.count[0] == 3, False, self.info

    def show(self, t):
        self.count[0] = self.reward[...] = self.frame[...] = self.info["t"] = self.info["nested"]["list"][0] = t
        return self.count

    def render(self):
        return self.frame if self.render_mode else None


def assert_unspoilt(batch):
    """For four episodes of `InPlaceEnv`, in which every action was 0.5."""
    assert len(batch.chunks) == 4
    for episode in batch.episodes():
        assert episode.get_observations()[:, 0].tolist() == [0, 1, 2, 3]
        assert (episode.get_rewards().tolist(), episode.get_actions().tolist()) == ([1, 2, 3], [[0.5]] * 3)
        infos = [{"t": t, "array": [t], "nested": {"list": [t]}} for t in range(4)]
        np.testing.assert_equal(episode.get_infos(), infos)


class FaultyEnv(CountingEnv):
    """Fails at its sixth step: always, or with a `token` only if it is the one to remove that file."""

    def __init__(self, fault, token=None):
        super().__init__(lengths=(100,))
        self.fault, self.token = fault, token

    def step(self, action):
        if self.t == 5 and self.takes_token():
            if self.fault == "raise":
                raise RuntimeError("the simulator broke")
            {"exit": sys.exit, "die": os._exit, "hang": lambda _: time.sleep(600)}[self.fault](7)
        return super().step(action)

    def takes_token(self):
        try:
            return self.token is None or not self.token.unlink()
        except FileNotFoundError:
            return False
