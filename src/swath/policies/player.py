"""`Player`: a policy in one episode at a time, for deployment and for trying things out."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from swath import nested
from swath.envs.checks import BadValueError, Checker, as_info, as_rewards, store
from swath.envs.group import Spaces
from swath.episodes import spaces
from swath.errors import InputError
from swath.nested import Nested
from swath.networks.noise import Noise
from swath.policies.history import AgentHistory

_ALL = slice(None)


class Player:
    """Runs a policy for one episode at a time, and keeps the episode's history and recurrent state."""

    def __init__(self, policy: Any, env: Spaces, seed: int = 0, optional: Sequence[str] = ()) -> None:
        """`optional` names observation keys that may be left out."""
        self._policy, self._env, self._optional = policy, env, optional
        self._checker = Checker(env.observation, env.action)
        self._history = AgentHistory(policy, env.observation, env.action, 1)
        self._noise = Noise(seed, [()], 1)
        self._started = False

    def __repr__(self) -> str:
        return f"Player({self._policy!r})"

    def reset(self) -> None:
        """Forget the last episode. Call it whenever the env is reset."""
        self._started = False

    def act(self, observation: Nested, reward: float = 0.0, info: dict[str, Any] | None = None) -> Nested:
        """Return the action for the env, given the raw observation and the reward and info that came with it.

        For an env with an `action_masks()` method, pass `info={"action_mask": env.action_masks()}`.
        """
        try:
            observations, masks = self._read(observation, as_info(info))
            rewards = as_rewards([reward], 1)
        except BadValueError as error:
            raise InputError(str(error)) from None
        if self._started:
            self._history.advance(_ALL, observations, masks, rewards)
        else:
            self._history.begin(_ALL, observations, masks)
        self._started = True
        actions, extras = self._policy.act(self._history.view(_ALL, self._noise))
        self._history.act(_ALL, actions, extras)
        if getattr(self._policy, "to_env", None):
            actions = self._policy.to_env(actions)
        fields = spaces.fields(self._env.action, "action")
        return nested.map_leaves(lambda space, leaf: np.array(leaf, space.dtype)[0], fields, actions)

    def _read(self, observation: Nested, info: dict[str, Any]) -> tuple[Nested, Any]:
        observations = self._checker.empty(1)
        wanted = observations
        if self._optional:
            wanted = {key: column for key, column in observations.items() if key not in self._optional}
            if list(wanted) == ["observation"] and not isinstance(observation, dict):
                # A multi-agent env's state or the parameters were put beside it for the critic.
                observation = {"observation": observation}
        store(wanted, 0, observation)
        self._checker.check(observations)
        if not self._env.masked:
            return observations, None
        masks = spaces.action_masks({"observations": observations})
        if masks is None and spaces.MASK_KEY not in info:
            cure = 'pass info= to act: the info of the env, or {"action_mask": env.action_masks()}'
            warnings.warn(f"this policy was trained with action masks from the info; {cure}", stacklevel=3)
            return observations, np.ones((1, sum(self._checker.mask_sizes)), bool)
        masks = self._checker.read_masks([info[spaces.MASK_KEY]]) if masks is None else masks
        self._checker.check_masks(masks, None)
        return observations, masks
