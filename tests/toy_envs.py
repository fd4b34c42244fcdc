"""Small envs with known answers. Worker processes import them from here."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces


class CountingEnv(gymnasium.Env):
    """Observes (env, episode, step), so that any stored row shows where it came from.

    The env's number is drawn from its seed. Episodes take their lengths from `lengths` in turn, and `ending`
    is "terminated", "truncated" or "both". A step pays `reward`, or by default the number of the step.
    """

    def __init__(self, lengths=(5,), ending="terminated", reward=None, action_space=None):
        self.observation_space = spaces.Box(0, 2**24, (3,), np.float32)
        self.action_space = action_space or spaces.Discrete(2)
        self.lengths, self.ending, self.reward = lengths, ending, reward
        self.number, self.episode, self.t = None, -1, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.number is None:
            self.number = int(self.np_random.integers(1, 2**24))
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        over = self.t >= self.lengths[self.episode % len(self.lengths)]
        reward = float(self.t if self.reward is None else self.reward)
        return self.observe(), reward, over and self.ending != "truncated", over and self.ending != "terminated", {}

    def observe(self):
        return np.array([self.number, self.episode, self.t], np.float32)


class SpacesEnv(gymnasium.Env):
    """Random observations from any space. It refuses an action outside its own."""

    def __init__(self, observation_space, action_space, length=6):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return self.observation_space.sample(), float(self.np_random.random()), self.t >= self.length, False, {}


class MaskedEnv(gymnasium.Env):
    """A few of many actions are legal at each step, and any other raises. The final mask is all false."""

    def __init__(self, actions=8, legal=3, source="observation", start=0, length=5):
        self.action_space = spaces.Discrete(actions, start=start)
        self.observation_space = spaces.Box(0, 1, (2,), np.float32)
        if source == "observation":
            parts = {"observation": self.observation_space, "action_mask": spaces.MultiBinary(actions)}
            self.observation_space = spaces.Dict(parts)
        self.legal, self.source, self.length = legal, source, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.mask[action - self.action_space.start], f"illegal action {action}"
        self.t += 1
        observation, info = self.observe()
        return observation, 1.0, self.t >= self.length, False, info

    def observe(self):
        self.mask = np.zeros(self.action_space.n, np.int8)
        if self.t < self.length:
            self.mask[self.np_random.choice(len(self.mask), self.legal, replace=False)] = 1
        observation = self.np_random.random(2, np.float32)
        if self.source == "observation":
            return {"observation": observation, "action_mask": self.mask.copy()}, {}
        return observation, {"action_mask": self.mask.copy()}


class ConstantEnv(gymnasium.Env):
    """One observation, a reward of 1 and a time limit, so that every true value is 1 / (1 - gamma)."""

    def __init__(self, limit=4, continuous=False):
        self.observation_space = spaces.Box(-1, 1, (1,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(2)
        self.limit = limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.ones(1, np.float32), 1.0, False, self.t >= self.limit, {}
