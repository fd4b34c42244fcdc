"""`pgx/connect_four`: pgx's games, in the form of PettingZoo's classic ones."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from swath.envs.functional.protocol import JaxEnv, JaxGame
from swath.episodes.spaces import MASK_KEY
from swath.errors import require
from swath.nested import Array

pgx = require("pgx", extra="pgx")
require("pettingzoo", extra="pgx")


def names() -> list[str]:
    return list(pgx.available_envs())


def source(name: str) -> Callable[..., JaxEnv]:
    return partial(Solitaire if pgx.make(name).num_players == 1 else Game, name)


class Solitaire(JaxEnv):
    def __init__(self, name: str, /) -> None:
        self._env = pgx.make(name)
        first = jax.eval_shape(self._env.init, jax.random.key(0))
        shape, is_binary = first.observation.shape, first.observation.dtype == bool
        board = (
            gymnasium.spaces.Box(0, 1, shape, np.int8) if is_binary else gymnasium.spaces.Box(-np.inf, np.inf, shape)
        )
        mask = gymnasium.spaces.Box(0, 1, first.legal_action_mask.shape, np.int8)
        self.observation_space = gymnasium.spaces.Dict({"observation": board, MASK_KEY: mask})
        self.action_space = gymnasium.spaces.Discrete(mask.shape[0])

    def reset(self, key: Array, parameters: dict[str, Any]) -> tuple[Any, Any]:
        state = self._env.init(key)
        return state, self._observe(state)

    def step(self, key: Array, state: Any, action: Array, parameters: dict[str, Any]) -> tuple[Any, ...]:
        state = self._env.step(state, action, key)
        return state, self._observe(state), state.rewards, state.terminated

    def _observe(self, state: Any) -> Any:
        return self._typed(state.observation, state)

    def _typed(self, board: Array, state: Any) -> dict[str, Array]:
        board = board.astype(np.int8) if board.dtype == bool else board
        return {"observation": board, MASK_KEY: state.legal_action_mask.astype(np.int8)}


class Game(Solitaire, JaxGame):
    """pgx draws which player begins."""

    def __init__(self, name: str, /) -> None:
        super().__init__(name)
        self.players = self._env.num_players

    def mover(self, state: Any) -> Array:
        return state.current_player

    def _observe(self, state: Any) -> Any:
        with warnings.catch_warnings():  # pgx has no other way to show the final board to both sides
            warnings.filterwarnings("ignore", ".*player_id", DeprecationWarning)
            views = [self._typed(self._env.observe(state, jnp.int32(each)), state) for each in range(self.players)]
        return jax.tree.map(lambda *each: jnp.stack(each), *views)
