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


def crowd(agents):
    """A PettingZoo env whose own cost is in proportion to its agents."""
    from pettingzoo import ParallelEnv

    class Crowd(ParallelEnv):
        metadata, possible_agents = {"name": "crowd"}, [f"agent_{index}" for index in range(agents)]

        def __init__(self):
            self.one = Constant([8], "float32", length=50)

        def observation_space(self, agent):
            return self.one.observation_space

        def action_space(self, agent):
            return self.one.action_space

        def reset(self, seed=None, options=None):
            self.agents = list(self.possible_agents)
            return tuple(dict.fromkeys(self.agents, each) for each in self.one.reset())

        def step(self, actions):
            results = self.one.step(0)
            self.agents = [] if results[2] else self.agents
            return tuple(dict.fromkeys(self.possible_agents, each) for each in results)

    return Crowd()


class ExitAtFirstStep(gymnasium.Wrapper):
    def step(self, action):
        os._exit(0)


class TellTimeOfFirstStep(gymnasium.Wrapper):
    """For a program that must clean up before it ends. All processes read the same monotonic clock."""

    def step(self, action):
        print(f"first step at {time.monotonic()}", flush=True)
        sys.exit()
