"""One copy of a `JaxEnv` as a Gymnasium env, for wrappers, videos and `make_env`."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.envs.checks import store
from swath.envs.functional.batch import JaxBatch, route_of
from swath.envs.functional.copies import Copies, Outcome, Seen
from swath.episodes import spaces
from swath.errors import InputError
from swath.nested import Nested

_ONLY = np.zeros(1, int)


class OneCopy:
    """What the Gymnasium and the PettingZoo form share."""

    def __init__(self, copies: Copies) -> None:
        self.copies, self.parameter_route = copies, route_of(copies, self._take)
        self.swath_name = copies.name
        self._batch, self._given = JaxBatch(copies, 1), dict[str, Any]()
        self._fields = spaces.fields(copies.env.observation_space, "observation")
        self._id, self._t = np.zeros(1, np.int64), np.zeros(1, int)

    def _begin(self, rng: np.random.Generator) -> Seen:
        self._id[0], self._t[0] = rng.integers(2**62), 0
        self._batch.set_values(_ONLY, {name: np.array([x]) for name, x in self._given.items()})
        return nested.take(self._batch.reset(_ONLY, self._id), 0)  # type: ignore[no-any-return]

    def _advance(self, action: Nested) -> tuple[Outcome, bool]:
        """With whether the episode is truncated."""
        outcome: Outcome = nested.take(self._batch.step(_ONLY, self._id, self._t, action), 0)
        self._t += 1
        return outcome, bool(self._t[0] == self.copies.time_limit and not outcome.terminated)

    def _typed(self, observation: Nested) -> Nested:
        store(typed := spaces.zeros(self._fields, 1), 0, observation)
        return nested.take(typed, 0)

    def _frame(self) -> Any:
        if not hasattr(env := self.copies.env, "render"):
            raise InputError(f"{self.copies.name} cannot be filmed, because it has no method render(state)")
        return np.asarray(env.render(self.copies.state_of(self._batch.states, 0, self._batch.values)))

    def _take(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.parameter_route.rules[name].check(name, value)
        self._given |= values


class SingleEnv(OneCopy, gymnasium.Env[Any, Any]):
    def __init__(self, copies: Copies) -> None:
        super().__init__(copies)
        env = copies.env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.render_mode = "rgb_array" if hasattr(env, "render") else None
        self.metadata = {"render_modes": ["rgb_array"] * hasattr(env, "render"), **getattr(env, "metadata", {})}
        for name in ("compute_reward", "compute_terminated"):  # of a goal env
            if hasattr(env, name):
                setattr(self, name, getattr(env, name))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        gymnasium.Env.reset(self, seed=seed)
        return self._typed(self._begin(self.np_random).observations), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        (seen, reward, terminated, info), truncated = self._advance(action)
        return self._typed(seen.observations), float(reward), bool(terminated), truncated, info

    def render(self) -> Any:
        return self._frame()
