"""An env whose seeds are levels of very unequal difficulty: python examples/mazes.py"""

import jax
import jax.numpy as jnp
from gymnasium import spaces

import swath

SIDE, SIGHT = 11, 2
MOVES = jnp.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


class Mazes(swath.JaxEnv):
    """Walk to the goal, seeing its direction and the walls nearby. Some have no walls, and some no way through."""

    observation_space = spaces.Box(-1, 1, ((2 * SIGHT + 1) ** 2 + 4,))
    action_space = spaces.Discrete(4)
    max_episode_length = 50

    def reset(self, key, parameters):
        for_share, for_walls, for_places = jax.random.split(key, 3)
        walls = jax.random.uniform(for_walls, (SIDE, SIDE)) < jax.random.uniform(for_share, maxval=0.8)
        places = jnp.stack(jnp.divmod(jax.random.choice(for_places, SIDE**2, (2,), replace=False), SIDE), axis=1)
        walls = jnp.pad(walls.at[places[:, 0], places[:, 1]].set(False), SIGHT, constant_values=True)
        return self._show(walls, *places + SIGHT)

    def step(self, key, state, action, parameters):
        walls, place, goal = state
        ahead = place + MOVES[action]
        place = jnp.where(walls[ahead[0], ahead[1]], place, ahead)
        has_arrived = (place == goal).all()
        return *self._show(walls, place, goal), has_arrived, has_arrived

    def _show(self, walls, place, goal):
        nearby, way = jax.lax.dynamic_slice(walls, place - SIGHT, (2 * SIGHT + 1,) * 2), goal - place
        return (walls, place, goal), jnp.concat([nearby.ravel(), way / SIDE, jnp.sign(way)])


config = {"env": Mazes, "sampling": {"envs_per_worker": 64, "fragment_length": 32}, "stop": {"steps": 500_000}}

if __name__ == "__main__":
    run = swath.train(config | {"teacher": "level_replay"})
    print(swath.evaluate(run, 2000, env=Mazes, sampled=True))
