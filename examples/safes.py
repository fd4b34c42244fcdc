"""An env whose seeds are levels of very unequal difficulty, for level replay: python examples/safes.py"""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import swath

MOST_WHEELS, DIGITS = 60, 4
OFFSETS = np.random.default_rng(0).integers(DIGITS, size=MOST_WHEELS)


class Safes(swath.JaxEnv):
    """Each wheel shows a digit, and wants that plus its own secret offset. A safe has from 1 to 60 wheels.

    It opens, and pays 1, only if all were right. So a small safe is soon mastered, and a large one teaches nothing yet.
    """

    observation_space, action_space = spaces.MultiDiscrete([MOST_WHEELS + 1, DIGITS]), spaces.Discrete(DIGITS)

    def reset(self, key, parameters):
        for_wheels, for_digits = jax.random.split(key)
        wheels = jax.random.randint(for_wheels, (), 1, MOST_WHEELS + 1)
        digits = jax.random.randint(for_digits, (MOST_WHEELS + 1,), 0, DIGITS)
        return (wheels, digits, 0, True), jnp.array([0, digits[0]])

    def step(self, key, state, action, parameters):
        wheels, digits, wheel, is_right = state
        is_right &= action == (digits[wheel] + jnp.asarray(OFFSETS)[wheel]) % DIGITS
        wheel, is_last = wheel + 1, wheel + 1 == wheels
        return (wheels, digits, wheel, is_right), jnp.array([wheel, digits[wheel]]), is_last & is_right, is_last


config = {"env": Safes, "sampling": {"envs_per_worker": 64, "fragment_length": 32}, "stop": {"steps": 500_000}}

if __name__ == "__main__":
    print(swath.train(config | {"teacher": "level_replay", "evaluation": {"episodes": 1000}}).evaluation)
