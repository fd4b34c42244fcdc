"""Two goal envs whose reward comes only at the goal, so that random play almost never finds it.

swath train --env examples.goal_envs:BitFlipping --algo dqn --steps 200000 --set algorithm.hindsight=true
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class BitFlipping(gymnasium.Env):
    """Flip one bit at a step until all are as desired (Andrychowicz et al., 2017)."""

    def __init__(self, bits=25):
        self.bits, self.action_space = bits, Discrete(bits)
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = Dict({key: MultiBinary(bits) for key in keys})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        goals = self.state, self.goal, {}
        reached = bool(self.compute_terminated(*goals))
        out_of_time = self.steps >= self.bits and not reached
        return self.observe(), float(self.compute_reward(*goals)), reached, out_of_time, {"is_success": reached}

    def observe(self):
        return {"observation": self.state.copy(), "achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.all(achieved_goal == desired_goal, axis=-1)


class Crane(gymnasium.Env):
    """Accelerate a hook along three axes, and hold it within 40 cm of a point in a hall. It is in metres."""

    HALL = np.array([10.0, 6.0, 4.0])

    def __init__(self):
        place = Box(0, self.HALL.astype(np.float32))
        motion = Box(-np.inf, np.inf, (6,))
        self.observation_space = Dict({"observation": motion, "achieved_goal": place, "desired_goal": place})
        self.action_space = Box(-2, 2, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(0, self.HALL, (2, 3))
        self.speed, self.steps = np.zeros(3), 0
        return self.observe(), {}

    def step(self, action):
        self.speed = 0.7 * self.speed + 0.4 * action
        self.place, self.steps = np.clip(self.place + 0.3 * self.speed, 0, self.HALL), self.steps + 1
        reward = float(self.compute_reward(self.place, self.goal, {}))
        return self.observe(), reward, False, self.steps >= 50, {"is_success": reward == 0}

    def observe(self):
        seen = {"observation": [*self.place, *self.speed], "achieved_goal": self.place, "desired_goal": self.goal}
        return {key: np.array(value, np.float32) for key, value in seen.items()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.4) - 1.0
