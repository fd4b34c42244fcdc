"""`JaxBatch`: the running episodes of a `JaxEnv`'s copies, on their device."""

from typing import Any

import jax
import numpy as np

from swath import nested
from swath.envs.functional.copies import Copies, Outcome, Seen, Values, as_pairs, narrow
from swath.envs.functional.protocol import AdaptedEnv
from swath.envs.setters.built_in import BUILT_IN
from swath.envs.setters.routes import NUMBER, Route, Rule, one_of
from swath.episodes import spaces
from swath.frameworks import load_framework
from swath.nested import Array, Nested

_NUMBER = Rule(
    "a number that fits 32 bits", lambda x: NUMBER.holds(x) and abs(x) < (2**31 if isinstance(x, int) else 3e38)
)


class JaxBatch:
    def __init__(self, copies: Copies, count: int, device: str = "cpu") -> None:
        self.copies, self.count = copies, count
        self.device = load_framework("jax").own_device(device)
        self.values: Values = {}
        """Only parameters that have been set are arrays. The others stay as they are, and may be shapes or text."""
        self.states = copies.blank(count, {})
        self._actions = spaces.zeros(spaces.fields(copies.env.action_space, "action"), count)

    def set_values(self, envs: Array, values: Values) -> None:
        for name, column in values.items():
            self.make_room(name, column.dtype)[envs] = column

    def make_room(self, name: str, dtype: Any) -> Array:
        """A parameter's array, made to hold this dtype too: a default of 10 may be given 9.8."""
        held = (
            self.values[name] if name in self.values else np.full(self.count, self.copies.env.parameters.get(name, 0))
        )
        wide = self.values[name] = held.astype(narrow(np.promote_types(held.dtype, dtype)))
        return wide

    def reset(self, envs: Array, ids: Array) -> Seen:
        """What these copies see first. `ids` are those of all copies' episodes."""
        with jax.default_device(self.device):
            self.states, seen = self.copies.reset_some(self.states, as_pairs(ids), self.values, self._among(envs))
        return rows_of(seen, envs)  # type: ignore[no-any-return]

    def step(self, envs: Array, ids: Array, t: Array, actions: Nested) -> Outcome:
        """`actions` are those of `envs`, and `ids` and `t` those of all copies."""
        nested.put(self._actions, envs, actions)
        arguments = as_pairs(ids), t.astype(np.int32), self._actions, self.values
        with jax.default_device(self.device):
            self.states, outcome = self.copies.step_some(self._among(envs), self.states, *arguments)
        return rows_of(outcome, envs)  # type: ignore[no-any-return]

    def get_state(self) -> dict[str, Any]:
        return {"states": [np.asarray(leaf) for leaf in self.states], "values": dict(self.values)}

    def set_state(self, state: dict[str, Any]) -> bool:
        """Whether it fits the env, which may have been edited since."""
        if not state["values"].keys() <= {*self.copies.env.parameters, *BUILT_IN.unlisted}:
            return False
        if [x.shape for x in state["states"]] != [x.shape for x in self.states]:
            return False
        self.states, self.values = list(state["states"]), dict(state["values"])
        return True

    def _among(self, envs: Array) -> Array:
        which = np.zeros(self.count, bool)
        which[envs] = True
        return which


def rows_of(arrays: Nested, rows: Any) -> Any:
    """In NumPy."""
    return nested.map_leaves(lambda leaf: np.asarray(leaf)[rows], arrays)


def route_of(copies: Copies, apply: Any) -> Route:
    """The parameters that a `JaxEnv` takes."""
    env = copies.env
    scalars = {name: np.asarray(x).item() for name, x in env.parameters.items() if _is_number(x)}
    rules = {name: one_of(True, False) if isinstance(x, bool) else _NUMBER for name, x in scalars.items()}
    refused = dict.fromkeys(env.parameters.keys() - scalars.keys(), "only a number or a boolean can vary in a JaxEnv")
    if isinstance(env, AdaptedEnv):
        refused, rules = refused | dict(env.refused), rules | dict(env.parameter_rules)
    return Route(tuple(scalars), apply, refused, rules=rules, defaults=scalars)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_) or getattr(value, "shape", None) == ()
