"""Policies whose values are a table: action values that act, and state values of a policy that is fixed."""

import copy
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Self

import gymnasium
import numpy as np

from swath import nested
from swath.envs.group import Spaces
from swath.episodes.spaces import require_same
from swath.errors import InputError
from swath.nested import Array, Nested
from swath.networks.distributions import ILLEGAL, Categorical, Independent
from swath.policies.network_policy import checked_weights
from swath.policies.player import Player
from swath.policies.protocol import View
from swath.policies.tiles import Tiling

MAX_ENTRIES = 10_000_000
"""Workers get a copy of the whole table before each fragment."""


class Table:
    """`table` has a row for each state or tile, and an observation's values are the sum of its rows."""

    def __init__(self, env: Spaces, tiling: Tiling, width: int, initial_value: float) -> None:
        if tiling.size * width > MAX_ENTRIES:
            cure = "use fewer tiles, or a network" if tiling.is_tiled else "use a network"
            raise InputError(
                f"a table for {env.observation} would have {Decimal(tiling.size * width):.2g} entries, "
                f"and the limit is {MAX_ENTRIES:,}; {cure}, as dqn does"
            )
        self.spaces, self.tiling = env, tiling
        self.table = np.full((tiling.size, width), initial_value / tiling.active)

    @property
    def weights(self) -> dict[str, Array]:
        return {"table": self.table}

    def get_weights(self) -> dict[str, Array]:
        return {"table": self.table.copy()}

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        self.table = np.ascontiguousarray(checked_weights(weights, self.weights)["table"])

    def check_spaces(self, observation_space: Any, action_space: Any) -> None:
        require_same((self.spaces.observation, self.spaces.action), observation_space, action_space)

    def _look_up(self, observations: Nested) -> Array:
        parts = self.table.take(self.tiling(observations).T, axis=0)
        return np.add.reduce(parts) if len(parts) > 1 else parts[0]


class TabularPolicy(Table):
    """A policy with a table of action values. It takes the legal action of highest value, and breaks ties at random."""

    def __init__(self, env: Spaces, tiling: Tiling, initial_value: float = 0.0) -> None:
        if not isinstance(env.action, gymnasium.spaces.Discrete):
            raise InputError(f"a table of action values needs Discrete actions, not {env.action}; try ppo or sac")
        super().__init__(env, tiling, int(env.action.n), initial_value)
        self.action_space, self._field = env.action, Categorical(env.action)

    def values(self, observations: Any) -> Array:
        """The action values `(B, actions)` of a sequence of observations."""
        return self._look_up(self.tiling.checked(nested.batch(observations)))

    def greedy(self) -> Self:
        """Return a copy that later training does not change."""
        twin = copy.copy(self)
        twin.table = self.table.copy()
        return twin

    def player(self, greedy: bool = True, seed: int = 0) -> Player:
        """Make a `Player`, which runs this policy one episode at a time, with its current values. `seed` decides
        ties."""
        return Player(self.greedy(), self.spaces, seed)

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        """Return the greedy actions for a batch of agents, and an empty dict of extra model outputs."""
        return self.decide(view)[0].mode(), {}

    def decide(self, view: View) -> tuple[Independent, dict[str, Nested]]:
        """Action values. One of the best, at random, is a bit higher, so that every explorer breaks ties."""
        values = self._look_up(view.observations)
        if view.action_masks is not None:
            values = np.where(view.action_masks, values, ILLEGAL)
        best = np.maximum.reduce(values, axis=1, keepdims=True)
        winners = ((values == best) + view.noise.uniform(values.shape[1])).argmax(axis=1)
        values[np.arange(len(values)), winners] = np.nextafter(best[:, 0], np.inf)
        return Independent(self._field, values), {}


class StateValues(Table):
    """The state values of `followed`, which does the acting. It is None if a file could not hold it."""

    def __init__(self, env: Spaces, tiling: Tiling, followed: Any, initial_value: float = 0.0) -> None:
        super().__init__(env, tiling, 1, initial_value)
        self.followed = followed

    def values(self, observations: Any) -> Array:
        """The values `(B,)` of a sequence of observations."""
        return self._look_up(self.tiling.checked(nested.batch(observations)))[:, 0]

    def greedy(self) -> Any:
        """The followed policy as it is, so that an evaluation measures what was predicted."""
        if self.followed is None:
            raise InputError("these values are of a policy that lives only in Python, so they cannot act")
        return self.followed

    def player(self, greedy: bool = True, seed: int = 0) -> Player:
        return Player(self.greedy(), self.spaces, seed)
