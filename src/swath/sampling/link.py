"""`Link`: what lies between an env and a policy. It delays and disturbs what passes, and may show the parameters."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.envs.calibration import action_range, is_continuous, is_pixels
from swath.envs.checks import Checker
from swath.envs.setters.built_in import ACTION_DELAY, ACTION_NOISE, OBSERVATION_DELAY, OBSERVATION_NOISE
from swath.episodes import spaces
from swath.errors import InputError
from swath.frameworks import namespace
from swath.frameworks.maths import where_rows
from swath.nested import Array, Nested
from swath.networks.noise import Noise
from swath.networks.settings import PARAMETERS_KEY
from swath.policies.history import pushed
from swath.policies.protocol import View, random_actions

State = dict[str, Any]
"""Arrays with an entry for each slot: parameters by name, what was `seen` and `sent`, and `normal` numbers."""


class Link:
    """Its methods are pure functions of a state, on the array API, so that they serve compiled sampling too.

    `shown` names the parameters that the policy sees. `spreads` gives the unit of noise for each field.
    """

    def __init__(self, env: Checker, shown: Sequence[str], spreads: Callable[[], Mapping[str, Array]]) -> None:
        self._env, self._measure_spreads, space = env, spreads, env.observation_space
        self._actions = spaces.fields(env.action_space, "action")
        named = nested.named_leaves(env.fields, "observation")
        self._noisy = {name: x for name, x in named if can_be_noisy(x) and not name.endswith(spaces.MASK_KEY)}
        self._size = sum(math.prod(each.shape) for each in self._noisy.values())
        fields = dict(space) if isinstance(space, gymnasium.spaces.Dict) else {"observation": space}
        self.shown = () if PARAMETERS_KEY in fields else shown
        boxes = gymnasium.spaces.Dict({name: gymnasium.spaces.Box(-np.inf, np.inf, (1,)) for name in self.shown})
        shows = gymnasium.spaces.Dict(fields | {PARAMETERS_KEY: boxes})
        self.checker = Checker(shows, env.action_space) if self.shown else env
        """With the spaces that the policy has."""

    def require_fit(self, names: Collection[str], is_masked: bool) -> None:
        if OBSERVATION_NOISE in names and not self._noisy:
            space = self._env.observation_space
            raise InputError(f"{OBSERVATION_NOISE} disturbs floats and images, and the observations are {space}")
        if ACTION_DELAY in names and is_masked:
            raise InputError(
                f"with {ACTION_DELAY}, an action could arrive when the env's mask forbids it; leave it out"
            )

    def fitted(self, state: State, values: Mapping[str, Array], noise: Noise, count: int) -> State:
        """In NumPy: the state with room for episodes that have any of these values."""
        state = {name: np.zeros(count, np.float32) for name in values.keys() - state.keys()} | state
        for name, key, fields in ((OBSERVATION_DELAY, "seen", self._env.fields), (ACTION_DELAY, "sent", self._actions)):
            held = nested.leaves(state[key])[0].shape[1] if key in state else 0
            if name in values and (more := int(values[name].max()) + 1 - held) > 0:
                older = spaces.zeros(fields, count, more)
                state[key] = nested.map_leaves(lambda *x: np.concatenate(x, 1), older, state[key]) if held else older
        if "sent" in state and "is_first" not in state:
            state["is_first"] = np.zeros(count, bool)
        if np.max(values.get(ACTION_NOISE, 0)) > 1 and not any(map(is_continuous, nested.leaves(self._actions))):
            raise InputError(f"{ACTION_NOISE} is the chance of a random action here, so it must be from 0 to 1")
        if OBSERVATION_NOISE in values:
            self.require_fit([OBSERVATION_NOISE], False)
            if "normal" not in state:
                state["normal"] = noise.several("normal", 2 * self._size, 1)[0].copy()
        return state

    def prepare(self, state: State) -> None:
        """Do beforehand what cannot be compiled."""
        if "normal" in state and not hasattr(self, "_spreads"):
            self._spreads = self._measure_spreads()

    def begun(self, state: State, observations: Nested, values: Mapping[str, Array]) -> tuple[State, Nested]:
        """Until a later observation arrives, the policy goes on seeing the first."""
        state = state | {name: x.astype(np.float32) for name, x in values.items() if name in state}
        if "seen" in state:
            state["seen"] = nested.map_leaves(_filled, state["seen"], observations)
        if "sent" in state:
            state["is_first"] = state["is_first"] | True
        return state, self._observed(state, observations, 0)

    def sent(self, state: State, actions: Nested, view: View) -> tuple[State, Nested]:
        """The actions as the env gets them. It too goes on with the first until another arrives."""
        self.require_fit(state, view.action_masks is not None)
        state, is_first = dict(state), state.get("is_first")
        if "normal" in state:  # for what this step shows, and for the first observation of the next episode
            state["normal"] = view.noise.normal(2 * self._size)
        if is_first is not None:
            first = nested.map_leaves(_filled, state["sent"], actions)
            state["sent"] = where_rows(is_first, first, pushed(state["sent"], actions))
            state["is_first"], actions = is_first & False, _earlier(state["sent"], state[ACTION_DELAY])
        if ACTION_NOISE in state:
            actions = self._shaken(actions, state[ACTION_NOISE], replace(view, action_space=self._env.action_space))
        return state, actions

    def advanced(self, state: State, observations: Nested) -> tuple[State, Nested]:
        if "seen" in state:
            state = state | {"seen": pushed(state["seen"], observations)}
            late = _earlier(state["seen"], state[OBSERVATION_DELAY])
            has_mask = isinstance(late, dict) and spaces.MASK_KEY in late
            observations = late | {spaces.MASK_KEY: observations[spaces.MASK_KEY]} if has_mask else late
        return state, self._observed(state, observations, self._size)

    def beside(self, observations: Nested, parameters: Nested) -> Nested:
        if not self.shown:
            return observations
        fields = observations if isinstance(self._env.fields, dict) else {"observation": observations}
        return fields | {PARAMETERS_KEY: parameters}

    def _observed(self, state: State, observations: Nested, start: int) -> Nested:
        if "normal" in state:
            xp, noisy = namespace(state["normal"]), dict(nested.named_leaves(observations, "observation"))
            for name, space in self._noisy.items():
                normal = state["normal"][:, start : (start := start + math.prod(space.shape))]
                x = (
                    noisy[name]
                    + (state[OBSERVATION_NOISE][:, None] * normal).reshape(-1, *space.shape) * self._spreads[name]
                )
                x = x if space.dtype.kind == "f" else xp.round(x).clip(0, 255)
                noisy[name] = x.astype(noisy[name].dtype)
            observations = nested.map_named(noisy.get, observations, "observation")
        return self.beside(observations, {name: state[name][:, None].copy() for name in self.shown})

    def _shaken(self, actions: Nested, amounts: Array, view: View) -> Nested:
        def one(space: Any, x: Array, random: Array) -> Array:
            if not is_continuous(space):
                return where_rows(view.noise.uniform(1)[:, 0] < amounts, random, x).astype(x.dtype)
            noise = amounts[:, None] * action_range(space)[1] * view.noise.normal(math.prod(space.shape))
            return (x + noise.reshape(x.shape)).clip(space.low, space.high).astype(x.dtype)

        has_choices = not all(map(is_continuous, nested.leaves(self._actions)))
        return nested.map_leaves(one, self._actions, actions, random_actions(view) if has_choices else actions)


def can_be_noisy(space: Any) -> bool:
    return is_continuous(space) or (isinstance(space, gymnasium.spaces.Box) and is_pixels(space, stacks=True))


def _filled(history: Array, newest: Array) -> Array:
    return namespace(newest).repeat(newest[:, None].astype(history.dtype), history.shape[1], axis=1)


def _earlier(histories: Nested, delays: Array) -> Nested:
    return nested.map_leaves(lambda x: x[np.arange(len(x)), x.shape[1] - 1 - delays.astype(np.int32)], histories)
