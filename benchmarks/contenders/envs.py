"""Envs and wrappers that exist only to be measured on."""

import os
import sys
import time

import gymnasium
import numpy as np


class Constant(gymnasium.Env):
    """Episodes of `length` steps that cost next to nothing, to fill replay with."""

    def __init__(self, shape, dtype, length=500):
        self.observation_space = gymnasium.spaces.Box(0, 255, tuple(shape), np.dtype(dtype))
        self.action_space = gymnasium.spaces.Discrete(4)
        self._observation, self._length, self._t = np.ones(shape, dtype), length, 0

    def reset(self, *, seed=None, options=None):
        self._t = 0
        return self._observation, {}

    def step(self, action):
        self._t += 1
        return self._observation, 1.0, self._t == self._length, False, {}


class ExitAtFirstStep(gymnasium.Wrapper):
    def step(self, action):
        os._exit(0)


class TellTimeOfFirstStep(gymnasium.Wrapper):
    """For a program that must clean up before it ends. All processes read the same monotonic clock."""

    def step(self, action):
        print(f"first step at {time.monotonic()}", flush=True)
        sys.exit()
