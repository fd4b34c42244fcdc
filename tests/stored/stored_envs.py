"""The envs that stored runs name. Like those runs, they never change."""

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

import swath

LENGTH = 7


class Guess(gymnasium.Env):
    """Shows a number from 0 to 2, and pays for the action of that number."""

    observation_space = Box(0, 2, (1,), np.float32)
    action_space = Discrete(3)
    bonus = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.number = 0, int(self.np_random.integers(3))
        return self.show().astype(self.observation_space.dtype), {}

    def step(self, action):
        reward = self.pay(action) + self.bonus
        self.t, self.number = self.t + 1, int(self.np_random.integers(3))
        return self.show().astype(self.observation_space.dtype), reward, self.t == LENGTH, False, {}

    def show(self):
        return np.array([self.number])

    def pay(self, action):
        return float(action == self.number)


class Thermostat(Guess):
    action_space = Box(16, 30, (1,), np.float32)

    def pay(self, action):
        return -abs(float(action[0]) - 20 - self.number)


class Codes(Guess):
    observation_space = Box(0, 255, (7, 7, 3), np.uint8)

    def show(self):
        return self.np_random.integers(3, size=self.observation_space.shape) + self.number


class Frames(Guess):
    observation_space = Box(0, 255, (2, 8, 8, 3), np.uint8)

    def show(self):
        return (np.indices(self.observation_space.shape).sum(0) + self.t) % 2 * 60 + 90 * self.number


class Clock(Guess):
    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def show(self):
        return np.array([1.7e9 + 50 + 15 * self.number, self.t])


class Goal(Guess):
    def __init__(self, goal):
        self.goal = tuple(goal)

    def pay(self, action):
        return float((self.number, action) == self.goal)


class Forbidding(Guess):
    """It takes a forbidden action all the same."""

    def action_masks(self):
        return np.arange(3) != (self.number + 1) % 3


def normalized():
    return gymnasium.wrappers.NormalizeObservation(Guess())


class Rooms(ParallelEnv):
    """Two agents with a thermostat each."""

    metadata = {"name": "rooms"}  # noqa: RUF012
    possible_agents = ("north", "south")

    def __init__(self):
        self.rooms = {agent: Thermostat() for agent in self.possible_agents}

    def observation_space(self, agent):
        return Thermostat.observation_space

    def action_space(self, agent):
        return Thermostat.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None, None] if seed is None else [seed, seed + 1]
        return self._by_agent(room.reset(seed=each) for room, each in zip(self.rooms.values(), seeds, strict=True))

    def step(self, actions):
        results = self._by_agent(room.step(actions[agent]) for agent, room in self.rooms.items())
        self.agents = [agent for agent in self.agents if not results[2][agent]]
        return results

    def _by_agent(self, results):
        return tuple(dict(zip(self.rooms, column, strict=True)) for column in zip(*results, strict=True))


class Slide(swath.JaxEnv):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2)
    parameters, max_episode_length = {"push": 0.5}, LENGTH

    def reset(self, key, parameters):
        return (jax.random.uniform(key, (1,)),) * 2

    def step(self, key, place, action, parameters):
        place = place + parameters["push"] * action - jax.random.uniform(key)
        return place, place, place[0], place[0] < -1
