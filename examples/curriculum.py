"""A curriculum opens a combination lock that direct training, in the same steps, never opens.

python examples/curriculum.py [--steps N] [--seeds N]
"""

import argparse
import tempfile

import gymnasium
import numpy as np

import swath

COMBINATION = (2, 0, 3, 3, 1, 0, 2, 1, 3, 0, 1, 2)


class Lock(gymnasium.Env):
    """Press the first `digits` keys of the combination for a reward of 1. A wrong key ends the episode.

    With all twelve, random play is rewarded once in 17 million episodes, which leaves nothing to learn from.
    """

    observation_space = gymnasium.spaces.Box(0, 1, (len(COMBINATION) + 1,), np.float32)
    action_space = gymnasium.spaces.Discrete(4)
    digits = len(COMBINATION)  # a public attribute is a parameter as it stands

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._pressed = 0
        return self.observe(), {}

    def step(self, action):
        right = action == COMBINATION[self._pressed]
        self._pressed += 1
        opened = right and self._pressed == self.digits
        return self.observe(), float(opened), opened or not right, False, {}

    def observe(self):
        return np.eye(len(COMBINATION) + 1, dtype=np.float32)[self._pressed]


CRITERIA = {"measure": "reward", "threshold": 0.5, "min_lesson_length": 50}
LESSONS = [*({"value": digits, "completion_criteria": CRITERIA} for digits in range(1, 12)), {"value": 12}]


def opens_the_lock(digits, steps, seed):
    """Train with `digits` as the parameter's value or lessons. Returns the greedy score on the whole lock."""
    config = {
        "env": Lock,
        "seed": seed,
        "environment_parameters": {"digits": digits},
        "algorithm": {"learning_rate": 0.05, "epochs": 4, "entropy_weight": 0.02},
        "network": {"hidden": []},  # with no hidden layer, what is learnt of one digit does not bias the next
        "connectors": [],
        "sampling": {"fragment_length": 32},
        "evaluation": {"episodes": 0},
        "stop": {"steps": steps},
    }
    with tempfile.TemporaryDirectory() as folder:
        swath.train(config, out=folder)
        return swath.evaluate(folder, 10, parameters={"digits": 12}, env=Lock).return_mean


def main(steps, seeds):
    for seed in range(seeds):
        direct, taught = opens_the_lock(12, steps, seed), opens_the_lock({"curriculum": LESSONS}, steps, seed)
        print(f"seed {seed}: direct {direct:.0%}, curriculum {taught:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--seeds", type=int, default=3)
    main(**vars(parser.parse_args()))
