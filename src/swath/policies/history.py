"""`AgentHistory`: the last few steps of running episodes, as a policy needs them for acting."""

from typing import Any, NamedTuple

import numpy as np

from swath import nested
from swath.episodes import spaces
from swath.episodes.rows import STATE, Recent
from swath.frameworks import namespace
from swath.nested import Array, Nested
from swath.networks.noise import Noise
from swath.policies.protocol import View

Slots = Any
"""An array of slot numbers, or a slice."""


class Past(NamedTuple):
    """An `AgentHistory` of all slots as a value, for compiled code. The first three have the shape `(B, time, ...)`."""

    observations: Nested
    actions: Nested
    rewards: Array
    t: Array
    state: Array | None

    @property
    def present(self) -> Nested:
        return nested.take(self.observations, np.s_[:, -1])

    def begun(self, observations: Nested) -> "Past":
        t, state = nested.map_leaves(namespace(self.t).zeros_like, (self.t, self.state))
        return self._replace(observations=pushed(self.observations, observations), t=t, state=state)

    def view(self, masks: Array | None, noise: Noise, action_space: Any) -> View:
        lookback = self.rewards.shape[1]
        recent = Recent(*self[:3], self.t[:, None] + np.arange(-lookback, 1)) if lookback else None
        return View(self.present, masks, recent, self.state, noise, action_space)

    def advanced(self, actions: Nested, state: Array | None, observations: Nested, rewards: Array) -> "Past":
        observations, actions, rewards = pushed(self[:3], (observations, actions, rewards))
        return Past(observations, actions, rewards, self.t + 1, state)


class AgentHistory:
    """Workers and players both act through this, so a deployed policy sees what it saw in training."""

    def __init__(self, policy: Any, observation_space: Any, action_space: Any, count: int) -> None:
        self._lookback, self._action_space = getattr(policy, "lookback", 0), action_space
        state_size = getattr(policy, "state_size", 0)
        self._state = np.zeros((count, state_size), np.float32) if state_size else None
        self._observations = spaces.zeros(spaces.fields(observation_space, "observation"), self._lookback + 1, count)
        self._actions = spaces.zeros(spaces.fields(action_space, "action"), self._lookback, count)
        self._rewards = np.zeros((self._lookback, count))
        self._t = np.zeros(count, np.int64)
        self._masks: Array | None = None

    def begin(self, slots: Slots, observations: Nested, masks: Array | None) -> None:
        self._t[slots] = 0
        if self._state is not None:
            self._state[slots] = 0.0
        self._see(slots, observations, masks)

    def view(self, slots: Slots, noise: Noise) -> View:
        recent, noise.slots = None, slots
        if self._lookback:
            steps = nested.map_leaves(
                lambda leaf: leaf[:, slots].swapaxes(0, 1), (self._observations, self._actions, self._rewards)
            )
            recent = Recent(steps[0], steps[1], steps[2], self._t[slots, None] + np.arange(-self._lookback, 1))
        present = self._observations
        return View(
            present[-1, slots] if type(present) is np.ndarray else nested.take(present, (-1, slots)),
            None if self._masks is None else self._masks[slots],
            recent,
            None if self._state is None else self._state[slots],
            noise,
            self._action_space,
        )

    def act(self, slots: Slots, actions: Nested, extras: dict[str, Nested]) -> None:
        if self._state is not None:
            self._state[slots] = extras[STATE]
        if self._lookback:
            nested.map_leaves(lambda leaf, new: _push(leaf, slots, new), self._actions, actions)

    def advance(self, slots: Slots, observations: Nested, masks: Array | None, rewards: Array) -> None:
        if self._lookback:
            self._t[slots] += 1
            _push(self._rewards, slots, rewards)
        self._see(slots, observations, masks)

    @property
    def past(self) -> Past:
        observations, actions, rewards = nested.map_leaves(lambda x: x.swapaxes(0, 1), self._by_time)
        return Past(observations, actions, rewards, self._t, self._state)

    def continue_from(self, past: Past, masks: Array | None) -> None:
        nested.put(self.past, ..., past)
        self._masks = masks

    def grow(self, count: int) -> None:
        def wider(axis: int) -> Any:
            return lambda x: np.pad(x, [(0, count - len(self._t) if each == axis else 0) for each in range(x.ndim)])

        self._observations, self._actions, self._rewards = nested.map_leaves(wider(1), self._by_time)
        self._state, self._masks, self._t = nested.map_leaves(wider(0), (self._state, self._masks, self._t))

    def get_state(self) -> dict[str, Any]:
        return {
            name: getattr(self, f"_{name}") for name in ("observations", "actions", "rewards", "t", "state", "masks")
        }

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update({f"_{name}": nested.map_leaves(np.array, value) for name, value in state.items()})

    @property
    def _by_time(self) -> tuple[Nested, Nested, Array]:
        return self._observations, self._actions, self._rewards

    def _see(self, slots: Slots, observations: Nested, masks: Array | None) -> None:
        if type(observations) is np.ndarray and not self._lookback:
            self._observations[0, slots] = observations
        else:
            nested.map_leaves(lambda leaf, new: _push(leaf, slots, new), self._observations, observations)
        if masks is not None:
            if self._masks is None:
                self._masks = np.ones((len(self._t), masks.shape[1]), bool)
            self._masks[slots] = masks


def pushed(histories: Nested, newest: Nested) -> Nested:
    """`(B, time, ...)` with the newest at the end, and without the oldest."""

    def one(history: Array, new: Array) -> Array:
        return namespace(new).concat([history, new[:, None].astype(history.dtype)], axis=1)[:, 1:]

    return nested.map_leaves(one, histories, newest)


def _push(history: Array, slots: Slots, newest: Array) -> None:
    if len(history) > 1:
        history[:-1, slots] = history[1:, slots]
    history[-1, slots] = newest
