"""An env of one's own, in raw units: heat a greenhouse through slow water pipes, each quarter of an hour."""

import math

import gymnasium
import numpy as np

TARGET, BOILER, GAS = 293.0, 60_000.0, 0.08  # kelvin, watts, and dollars for each kWh


class Greenhouse(gymnasium.Env):
    """It shows the air, the pipes and the outdoors in kelvin, and the sun in W/m². Frost ends the episode."""

    def __init__(self, discrete=False):
        self.discrete = discrete
        self.action_space = gymnasium.spaces.Discrete(5) if discrete else gymnasium.spaces.Box(0, BOILER, (1,))
        self.observation_space = gymnasium.spaces.Box(np.float32([250, 250, 250, 0]), np.float32([350, 400, 310, 600]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.quarter, self.season, self.clear = 0, self.np_random.uniform(272, 284), self.np_random.uniform(0.2, 1)
        self.air = self.pipes = self.np_random.uniform(288, 294)
        return self._observe(), {}

    def step(self, action):
        watts = BOILER * action / 4 if self.discrete else float(action[0])
        outdoors, sun = self._weather()
        given = 1500 * (self.pipes - self.air)
        self.pipes += 900 * (watts - given) / 6e6
        self.air += 900 * (given + 25 * sun - 1800 * (self.air - outdoors)) / 9e6 + self.np_random.normal(0, 0.1)
        self.quarter += 1
        is_frozen = bool(self.air < 275)
        cost = GAS * watts / 4000 + 0.5 * abs(self.air - TARGET) + 2000 * is_frozen
        return self._observe(), -cost, is_frozen, self.quarter == 192, {}

    def _weather(self):
        height = -math.cos(math.tau * self.quarter / 96)
        return self.season + 5 * height, 600 * self.clear * max(height, 0)

    def _observe(self):
        return np.float32([self.air, self.pipes, *self._weather()])


def rule(observation, gain=20_000, idle=20_000):
    """A proportional thermostat."""
    return np.float32([min(max(idle + gain * (TARGET - observation[0]), 0), BOILER)])
