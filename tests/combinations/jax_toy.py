"""The rules of `toys.Solo` as a `JaxEnv`. It cannot raise, so what breaks a rule earns NaN, which stops the run."""

import jax
import jax.numpy as jnp
from combinations.toys import Solo, choices
from gymnasium import spaces

import swath


def draw(key, space):
    if isinstance(space, spaces.Dict):
        return {name: draw(jax.random.fold_in(key, i), part) for i, (name, part) in enumerate(space.items())}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(jax.random.fold_in(key, i), part) for i, part in enumerate(space))
    if isinstance(space, spaces.Box):
        return jax.random.uniform(key, space.shape, float, space.low, space.high).astype(space.dtype)
    return space.start + jax.random.randint(key, space.shape, 0, space.nvec if space.shape else space.n)


class Toy(swath.JaxEnv):
    parameters = {"pay": 1.0}  # noqa: RUF012
    max_episode_length = 5

    def __init__(self, agents, needs_pay, **rules):
        self.rules, self._needs_pay, self._is_masked = Solo(**rules), needs_pay, rules["mask"] != "none"
        self.observation_space, self.action_space = self.rules.observations, self.rules.actions

    def reset(self, key, parameters):
        return self._show(key, 0)

    def step(self, key, state, action, parameters):
        (t, legal), is_right = state, (parameters["pay"] != 1.0) == self._needs_pay
        for (index, _), allowed in zip(choices(self.action_space, action), legal, strict=False):
            is_right &= allowed[index] | (not self._is_masked)
        paying, ending, showing = jax.random.split(key, 3)
        reward = jnp.where(is_right, parameters["pay"] * jax.random.uniform(paying), jnp.nan)
        terminated = (t >= 2) & jax.random.bernoulli(ending, 0.3)
        return *self._show(showing, t + 1), reward, terminated, {"pay": parameters["pay"]}

    def _show(self, key, t):
        seeing, *keys = jax.random.split(key, 1 + len(self.rules._sizes))
        legal = [jax.random.permutation(x, int(n)) < n / 2 for x, n in zip(keys, self.rules._sizes, strict=True)]
        seen = draw(seeing, self.rules.seen)
        return (t, legal), {"observation": seen, "action_mask": jnp.concat(legal)} if self._is_masked else seen
