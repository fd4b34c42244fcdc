"""Envs of pure JAX functions. Worker processes import them from here."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import swath
from swath.envs.functional.protocol import JaxGame


class Count(swath.JaxEnv):
    """Shows its step and its `pay`, earns that, and terminates after `end` steps."""

    observation_space, action_space = spaces.Box(0, 99, (2,)), spaces.Discrete(2)
    parameters = {"pay": 1.0, "end": 3, "name": "count"}  # noqa: RUF012

    def __init__(self, limit=None):
        self.max_episode_length = limit

    def reset(self, key, parameters):
        return 0, jnp.array([0.0, parameters["pay"]])

    def step(self, key, t, action, parameters):
        pay = parameters["pay"]
        return t + 1, jnp.array([t + 1.0, pay]), pay, t + 1 >= parameters["end"], {"twice": 2 * (t + 1)}

    def render(self, t):
        return np.full((16, 16, 3), 50 * t, np.uint8)


class Drift(swath.JaxEnv):
    """A noisy walk between walls, in which everything depends on the action, the key and the parameters."""

    parameters = {"pull": 0.5, "wall": 2, "windy": False}  # noqa: RUF012

    def __init__(self, action="discrete", limit=None):
        self.max_episode_length, self._is_masked = limit, action == "masked"
        self.action_space = spaces.Box(-1, 3, (2,)) if action == "box" else spaces.Discrete(3, start=-1)
        self.observation_space = spaces.Dict(place=spaces.Box(-9, 9, (2,)), side=spaces.Discrete(2))
        if self._is_masked:
            self.observation_space["action_mask"] = spaces.MultiBinary(3)

    def reset(self, key, parameters):
        return self._show(key, jax.random.uniform(key, (2,), minval=-1))

    def step(self, key, place, action, parameters):
        place = place + parameters["pull"] * action + jax.random.normal(key, (2,)) * (0.5 + parameters["windy"])
        return *self._show(key, place), place[0], abs(place[0]) > parameters["wall"], {"far": abs(place).max()}

    def _show(self, key, place):
        seen = {"place": place, "side": (place[1] > 0).astype(int)}
        return place, seen | ({"action_mask": jax.random.permutation(key, 3) > 0} if self._is_masked else {})


class Nim(JaxGame):
    """Take one, which costs the next player, or two and move again. Whoever empties the pile wins."""

    players, action_space, max_episode_length = 3, spaces.Discrete(2), 5
    observation_space = spaces.Dict(observation=spaces.Box(0, 9, (2,)), action_mask=spaces.MultiBinary(2))

    def mover(self, state):
        return state[1]

    def reset(self, key, parameters):
        return self._show(*jax.random.randint(key, (2,), jnp.array([6, 0]), jnp.array([10, 3])))

    def step(self, key, state, action, parameters):
        (pile, mover), each = state, jnp.arange(3)
        pile -= action + 1
        rewards = (each == mover) * (pile == 0) - 0.25 * (each == (mover + 1) % 3) * (action == 0)
        return *self._show(pile, (mover + 1 - action) % 3), rewards, pile == 0

    def _show(self, pile, mover):
        seen = jnp.stack([jnp.full(3, pile), jnp.arange(3)], axis=1)
        return (pile, mover), {"observation": seen, "action_mask": jnp.tile(jnp.array([True, pile > 1]), (3, 1))}
