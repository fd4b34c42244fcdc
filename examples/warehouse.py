"""An env of one's own, in raw units: order stock each day, three days ahead of a demand that peaks at weekends.

swath check --env examples.warehouse:Warehouse
swath train --env examples.warehouse:Warehouse --steps 200000
"""

import gymnasium
import numpy as np

DEMAND = np.array([90, 80, 90, 110, 160, 240, 200])  # the mean on each weekday
PRICE, COST, STORAGE, DELIVERY = 40.0, 25.0, 1.5, 300.0  # dollars: three for each unit, and one for each order
MOST, ROOM, LEAD, DAYS = 400, 1500, 3, 91


class Warehouse(gymnasium.Env):
    """It shows the stock, the orders on their way and the weekday. With `discrete`, orders are in fifties."""

    def __init__(self, discrete=False):
        self.discrete = discrete
        self.action_space = gymnasium.spaces.Discrete(9) if discrete else gymnasium.spaces.Box(0, MOST, (1,))
        self.observation_space = gymnasium.spaces.Dict(
            stock=gymnasium.spaces.Box(0, ROOM, (1,)),
            ordered=gymnasium.spaces.Box(0, MOST, (LEAD,)),
            weekday=gymnasium.spaces.Discrete(7),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.ordered = 0, self.np_random.uniform(200, 500), [0.0] * LEAD
        return self._observe(), {}

    def step(self, action):
        order = 50.0 * action if self.discrete else float(action[0])
        self.stock = min(self.stock + self.ordered[0], ROOM)
        self.ordered = [*self.ordered[1:], order]
        demand = self.np_random.gamma(16, DEMAND[self.day % 7] / 16)
        sold = min(demand, self.stock)
        self.stock, self.day = self.stock - sold, self.day + 1
        profit = PRICE * sold - COST * order - STORAGE * self.stock - DELIVERY * (order > 0)
        return self._observe(), profit, False, self.day == DAYS, {"sold": sold, "missed": demand - sold}

    def _observe(self):
        return {"stock": np.float32([self.stock]), "ordered": np.float32(self.ordered), "weekday": self.day % 7}


def rule(observation, level=700):
    """Order up to a level of stock, counting what is on its way."""
    return np.clip(level - observation["stock"] - observation["ordered"].sum(), 0, MOST)
