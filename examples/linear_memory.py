"""A memory of one's own: a linear recurrence. Usage: python examples/linear_memory.py [STEPS]

The env shows a cue at its first step, and pays for repeating it five steps later. Guessing scores 0.5.
"""

import sys
from dataclasses import dataclass

import gymnasium
import numpy as np

import swath


@dataclass
class LinearRecurrence(swath.Memory):
    """Each unit is a moving average of its input, with a time scale that is learnt (Orvieto et al., 2023)."""

    input_size: int
    size: int
    longest: float = 50.0

    def initial_weights(self, rng):
        scales = np.geomspace(2, self.longest, self.size)  # in steps
        return {"input": rng.normal(size=(self.input_size, self.size)), "keep": np.log(scales - 1)}

    def project(self, weights, features):
        return features @ weights["input"]

    def __call__(self, weights, x, state):
        keep = swath.sigmoid(weights["keep"])
        return keep * state + swath.namespace(x).sqrt(1 - keep * keep) * x


class Recall(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([0, self.t == 5]), float(self.t == 6 and action == self.cue), self.t == 6, False, {}


config = {"env": Recall, "network": {"memory": LinearRecurrence, "memory_size": 16}}

if __name__ == "__main__":
    run = swath.train(config | {"stop": {"steps": float(sys.argv[1]) if len(sys.argv) > 1 else 20_000}})
    player = swath.load_policy(run, network={"memory": LinearRecurrence}).player()
    actions = [player.act(seen) for seen in ([1, 0], [0, 0], [0, 0], [0, 0], [0, 0], [0, 1])]
    print(f"{run.evaluation}; after the cue 1, it answers {actions[-1]}")
