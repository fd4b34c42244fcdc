"""The tasks of untuned.py. This file needs only Gymnasium, so that a peer can import it too."""

import importlib
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))  # for the examples
EPISODES, SEED = 100, 1000
"""Of every score."""


class OtherUnits(gymnasium.Wrapper):
    """Each observation has a scale from 0.01 to 1,000 and lies 50 such units from 0. Actions go from 200 to 900."""

    def __init__(self, env, rewards):
        super().__init__(env)
        size = env.observation_space.shape[0]
        self._scales, self._rewards = np.geomspace(1000, 0.01, size), rewards
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        if isinstance(env.action_space, gymnasium.spaces.Box):
            self.action_space = gymnasium.spaces.Box(200, 900, env.action_space.shape, np.float32)

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self._converted(observation), info

    def step(self, action):
        if isinstance(own := self.env.action_space, gymnasium.spaces.Box):
            action = own.low + (action - 200) / 700 * (own.high - own.low)
        observation, reward, *rest = self.env.step(action)
        return self._converted(observation), reward * self._rewards, *rest

    def _converted(self, observation):
        return ((observation + np.float64(50)) * self._scales).astype(np.float32)


@dataclass(frozen=True)
class Task:
    algorithm: str
    env: str
    """An id, or the name of an example."""
    steps: int
    zoo: float | None = None
    """RL Baselines3 Zoo's score with settings tuned for the task. An example has its rule instead."""
    rewards: float | None = None
    """If the env is in `OtherUnits`: what its rewards are multiplied by. Scores are given in the first units."""
    seeds: int = 5
    target: float | None = None
    """A score that the median must reach, beside its share."""

    @property
    def example(self):
        return None if self.zoo is not None else importlib.import_module(f"examples.{self.env.lower()}")

    def make(self):
        if self.example:
            return getattr(self.example, self.env)(discrete=self.algorithm == "dqn")
        env = gymnasium.make(self.env)
        return OtherUnits(env, self.rewards) if self.rewards else env


SUITE = {
    "ppo_pendulum": Task("ppo", "Pendulum-v1", 100_000, -172, seeds=20),
    "ppo_mountaincar": Task("ppo", "MountainCar-v0", 1_000_000, -110),
    "ppo_lunarlander": Task("ppo", "LunarLander-v3", 1_000_000, 242, target=220),
    "ppo_lunarlander_continuous": Task("ppo", "LunarLanderContinuous-v3", 1_000_000, 271),
    "ppo_swimmer": Task("ppo", "Swimmer-v5", 1_000_000, 282),
    "ppo_halfcheetah": Task("ppo", "HalfCheetah-v5", 1_000_000, 5819),
    "ppo_hopper": Task("ppo", "Hopper-v5", 1_000_000, 2410, target=2000),
    "ppo_walker": Task("ppo", "Walker2d-v5", 1_000_000, 3479),
    "dqn_cartpole": Task("dqn", "CartPole-v1", 50_000, 500, seeds=20, target=475),
    "dqn_acrobot": Task("dqn", "Acrobot-v1", 100_000, -77, seeds=20, target=-90),
    "dqn_mountaincar": Task("dqn", "MountainCar-v0", 120_000, -101, target=-120),
    "dqn_lunarlander": Task("dqn", "LunarLander-v3", 100_000, 154),
    "sac_pendulum": Task("sac", "Pendulum-v1", 20_000, -157, seeds=20, target=-180),
    "sac_mountaincar": Task("sac", "MountainCarContinuous-v0", 50_000, 95),
}
MORE_SEEDS = {
    "ppo_cartpole": Task("ppo", "CartPole-v1", 100_000, 500, seeds=20, target=495),
    "ppo_acrobot": Task("ppo", "Acrobot-v1", 100_000, -74, seeds=20),
}
RAW_STEPS = {"ppo": 200_000, "dqn": 50_000, "sac": 15_000}


def in_other_units(task, rewards):
    return replace(task, steps=RAW_STEPS[task.algorithm], rewards=rewards, seeds=5, target=None)


RAW = {
    **{
        f"raw_{algorithm}_{env.lower()}": Task(algorithm, env, steps)
        for env in ("Warehouse", "Battery", "Greenhouse")
        for algorithm, steps in RAW_STEPS.items()
    },
    "raw_ppo_pendulum": in_other_units(SUITE["ppo_pendulum"], 1000),
    "raw_ppo_cartpole": in_other_units(MORE_SEEDS["ppo_cartpole"], 0.001),
    "raw_dqn_cartpole": in_other_units(SUITE["dqn_cartpole"], 1000),
    "raw_dqn_acrobot": in_other_units(SUITE["dqn_acrobot"], 0.001),
    "raw_sac_pendulum": in_other_units(SUITE["sac_pendulum"], 0.001),
}
TASKS = SUITE | MORE_SEEDS | RAW
