"""What an env of pure JAX functions is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import gymnasium

from swath.envs.setters.routes import Rule
from swath.nested import Array, Nested


class JaxEnv(ABC):
    """A single env, written as pure JAX functions. Swath vectorizes it, resets it and applies its time limit.

    It may also have `render(state)`, which gives an RGB frame, and `metadata["render_fps"]`.
    """

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    parameters: Mapping[str, Any] = {}
    """The default values of the env's parameters, by name. Environment parameters can vary the numbers and booleans."""
    max_episode_length: int | None = None
    """An episode is truncated after this many steps."""

    @abstractmethod
    def reset(self, key: Array, parameters: dict[str, Any]) -> tuple[Any, Nested]:
        """Return the initial state, which is any tree of arrays, and the first observation."""

    @abstractmethod
    def step(self, key: Array, state: Any, action: Nested, parameters: dict[str, Any]) -> tuple[Any, ...]:
        """Return the next state, the observation, the reward, `terminated`, and optionally an info dict of arrays."""


class AdaptedEnv(JaxEnv):
    """Another package's env, of whose parameters more is known than their defaults."""

    parameter_rules: Mapping[str, Rule] = {}
    refused: Mapping[str, str] = {}
    """Why a likely name would do nothing."""


class JaxGame(JaxEnv):
    """A game of turns. Observations and rewards have a first axis with an entry for each of the `players`."""

    players: int

    @abstractmethod
    def mover(self, state: Any) -> Array:
        """The number of the player whose turn it is."""
