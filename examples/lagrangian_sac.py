"""SAC under a constraint: drive fast on a budget of fuel. Usage: python examples/lagrangian_sac.py [STEPS]

The reward loses a multiple of each step's cost, and the multiplier rises while the cost is over its limit.
Replay applies it as windows are drawn, so old steps are judged by the present multiplier.
"""

import sys

import gymnasium
import numpy as np

import swath

LIMIT = 0.25  # the mean cost of a step


class Cart(gymnasium.Env):
    """The reward is the speed. Full throttle is fastest, and costs 1 a step."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed, self.fuel, self.t = self.np_random.uniform(), 0.0, 0
        return np.float32([self.speed]), {}

    def step(self, action):
        throttle = float(action[0])
        self.speed, self.fuel, self.t = (self.speed + throttle) / 2, self.fuel + throttle**2, self.t + 1
        info = {"cost": throttle**2, "mean_cost": self.fuel / self.t}
        return np.float32([self.speed]), self.speed, False, self.t == 50, info


class Multiplier:
    """Both a replay connector, which uses the multiplier, and a hook, which tunes it (Stooke et al., 2020)."""

    place = "replay"

    def __init__(self):
        self.integral = self.value = 0.0

    def __call__(self, windows):
        return windows.with_columns(rewards=windows.rewards - self.value * windows["cost"])

    def on_episode_end(self, run, episode):
        excess = episode.info["mean_cost"] - 0.9 * LIMIT  # aiming a little lower keeps the swings under the limit
        self.integral = max(self.integral + 0.2 * excess, 0.0)
        self.value = max(self.integral + excess, 0.0)
        run.log(multiplier=self.value, cost=episode.info["mean_cost"])

    def get_state(self):
        return self.integral, self.value

    def set_state(self, state):
        self.integral, self.value = state


def train(steps, out=None, resume=False):
    multiplier = Multiplier()
    sac = swath.SAC(gamma=0.9, learning_rate=3e-3, entropy_weight=0.01, batch_size=64, explorer="stochastic")
    config = {
        "env": Cart,
        "algorithm": sac,
        "network": {"hidden": [32, 32]},
        "connectors": [{"info_column": {"key": "cost"}}, multiplier],
        "logging": {"info_keys": ["mean_cost"]},
        "stop": {"steps": steps},
    }
    return swath.train(config, out, hooks=[multiplier], resume=resume)


if __name__ == "__main__":
    run = train(float(sys.argv[1]) if len(sys.argv) > 1 else 8000)
    throttle = swath.load_policy(run).player().act([0.5])
    print(f"{run.evaluation}; the limit is {LIMIT}, and at half speed the throttle is {throttle}")
