"""An env in JAX, trained with randomized physics and exported: python examples/jax_lander.py [STEPS]"""

import sys

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box

import swath


class Lander(swath.JaxEnv):
    """Bring a rocket straight down, in metres and seconds. Fuel costs, and so does speed at touchdown."""

    observation_space = Box(-jnp.inf, jnp.inf, (3,))  # height, speed upwards, and the last acceleration
    action_space = Box(0, 1, (1,))  # the throttle
    parameters = {"gravity": 9.8, "thrust": 25.0}  # noqa: RUF012
    max_episode_length = 200

    def reset(self, key, parameters):
        state = jnp.array([jax.random.uniform(key, minval=20, maxval=60), 0, -parameters["gravity"]])
        return state, state

    def step(self, key, state, action, parameters):
        acceleration = action[0] * parameters["thrust"] - parameters["gravity"] + jax.random.normal(key)
        speed = state[1] + 0.1 * acceleration
        state = jnp.array([state[0] + 0.1 * speed, speed, acceleration])
        has_landed = state[0] <= 0
        reward = jnp.where(has_landed, 100 + 3 * speed, -0.2 * action[0] - 0.01 * state[0])
        return state, state, reward, has_landed


config = {
    "env": Lander,
    "environment_parameters": {"gravity": {"uniform": [3, 12]}, "thrust": {"uniform": [18, 35]}},
    "stop": {"steps": 500_000},
}

if __name__ == "__main__":
    run = swath.train(config | ({"stop": {"steps": int(sys.argv[1])}} if sys.argv[1:] else {}))
    for cell in swath.evaluate_grid(run.folder, {"gravity": [1.6, 3.7, 9.8, 14]}, env=Lander).cells:
        print(f"gravity {cell.parameters['gravity']:4}: return {cell.return_mean:.0f}")
    swath.export_onnx(run.policy, "lander.onnx")
