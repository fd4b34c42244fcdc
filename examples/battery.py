"""An env of one's own, in raw units: a grid battery that buys and sells power each hour, for a week."""

import math

import gymnasium
import numpy as np

CAPACITY, POWER, EFFICIENCY, WEAR = 4000.0, 1000.0, 0.93, 0.004  # kWh, kW, each way, and dollars for each kWh moved


class Battery(gymnasium.Env):
    """It shows the charge in kWh, the price in dollars per MWh and the hour. An action above 0 charges, in kW."""

    def __init__(self, discrete=False):
        self.discrete = discrete
        self.action_space = gymnasium.spaces.Discrete(5) if discrete else gymnasium.spaces.Box(-POWER, POWER, (1,))
        self.observation_space = gymnasium.spaces.Box(np.float32([0, 0, 0]), np.float32([CAPACITY, 1000, 23]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.charge, self.surprise = 0, 0.0, self.np_random.normal(0, 0.2)
        return self._observe(), {}

    def step(self, action):
        power = POWER * (action / 2 - 1) if self.discrete else float(action[0])
        moved = min(max(power, -self.charge), CAPACITY - self.charge)
        bought = moved / EFFICIENCY if moved > 0 else moved * EFFICIENCY
        profit = -bought * self.price / 1000 - WEAR * abs(moved)
        self.charge, self.hour = self.charge + moved, self.hour + 1
        self.surprise = 0.9 * self.surprise + self.np_random.normal(0, 0.09)
        return self._observe(), profit, False, self.hour == 168, {}

    @property
    def price(self):
        """Cheap at night, with a peak in the morning and a higher one in the evening."""
        hour = self.hour % 24
        usual = 55 + 45 * math.exp(-(((hour - 8) / 2) ** 2)) + 90 * math.exp(-(((hour - 19) / 2.5) ** 2))
        return min(usual * math.exp(self.surprise), 1000)

    def _observe(self):
        return np.float32([self.charge, self.price, self.hour % 24])


def rule(observation, cheap=65, dear=85):
    """Charge when power is cheap, and sell when it is dear."""
    return np.float32([POWER if observation[1] < cheap else -POWER if observation[1] > dear else 0])
