"""Policies that are a function of one observation."""

import copy
import inspect
import random
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.connectors.protocol import name_of
from swath.episodes import rows
from swath.errors import InputError, SwathError
from swath.nested import Nested
from swath.policies.protocol import RandomPolicy, View

Script = Callable[..., Nested]
MOST_COPIES = 1024
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random


class ScriptedPolicy(RandomPolicy):
    """A function from one agent's observation, and its action mask if it takes one, to its action."""

    def __init__(self, script: Script) -> None:
        if not callable(script):
            raise InputError(f"a script is random, a function of an observation, or a policy; not {script!r}")
        self.script, self._title = script, f"the script {name_of(script)}"
        others = [x for x in inspect.signature(script).parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD][1:2]
        self._takes_mask = any(each.default is each.empty or each.name.endswith("mask") for each in others)

    def arrays(self) -> Nested:
        raise InputError(f"{self._title} acts in Python")

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        return self._actions([self.script] * len(view), view), {}

    def _actions(self, scripts: list[Script], view: View) -> Nested:
        masks = [None] * len(view) if view.action_masks is None else view.action_masks
        seen = zip(scripts, nested.unbatch(view.observations), masks, strict=True)
        return nested.batch([self._action(*each, view.action_space) for each in seen])

    def _action(self, script: Script, observation: Nested, mask: Any, space: Any) -> Nested:
        try:
            action = script(observation, mask) if self._takes_mask else script(observation)
        except Exception as error:
            given = f"{observation!r:.200}{', with None for a mask' * (self._takes_mask and mask is None)}"
            raise SwathError(f"{self._title} raised {type(error).__name__}: {error}; it was given {given}") from error
        if type(space) is gymnasium.spaces.Box and np.size(action) == 1 == space.low.size:
            return np.reshape(action, space.shape)
        if (type(space) is gymnasium.spaces.Box and np.shape(action) != space.shape) or (
            type(space) is gymnasium.spaces.Discrete
            and (np.ndim(action) or action not in range(space.start, space.start + space.n))
        ):
            raise InputError(f"{self._title} chose {action!r:.80}, and the actions are {space}")
        return action


class ScriptPerEpisode(ScriptedPolicy):
    """For an object that may keep state: each episode has a fresh copy. All share its random generators."""

    state_size = 1
    """The number of the episode's copy."""

    def __init__(self, script: Script) -> None:
        super().__init__(script)
        self._copies: dict[int, Script] = {}
        """The least recently used comes first. Nothing tells a policy that an episode has ended."""
        self._count = 0

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        assert view.state is not None
        numbers = [int(number) or self._new() for number in view.state[:, 0]]
        self._copies |= {number: self._copies.pop(number) for number in numbers}
        while len(self._copies) > MOST_COPIES + len(numbers):
            del self._copies[next(iter(self._copies))]
        actions = self._actions([self._copies[number] for number in numbers], view)
        return actions, {rows.STATE: np.array(numbers, np.float32)[:, None]}

    def _new(self) -> int:
        attributes = getattr(getattr(self.script, "__self__", self.script), "__dict__", {}).values()
        self._count = self._count % 2**24 + 1  # whole in float32
        try:
            shared = {id(each): each for each in attributes if isinstance(each, _GENERATORS)}
            self._copies[self._count] = copy.deepcopy(self.script, shared)
        except TypeError as error:
            raise InputError(
                f"{self._title} cannot be copied for each episode ({error}); call it from a function"
            ) from None
        return self._count
