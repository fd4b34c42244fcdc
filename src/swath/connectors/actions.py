"""Built-in connectors from model to env. The stored action, which losses see, is the one before them."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.envs.calibration import is_continuous, true_bounds
from swath.envs.group import Spaces
from swath.episodes.spaces import fields, middle_and_radius
from swath.errors import InputError
from swath.frameworks import namespace
from swath.frameworks.maths import constant
from swath.nested import Array, Nested


@dataclass
class ClipActions:
    """Keep continuous actions within their bounds. Every policy ends with this."""

    place = "model_to_env"

    def setup(self, observation_space: gymnasium.Space[Any], action_space: gymnasium.Space[Any]) -> None:
        self._fields = fields(action_space, "action")

    def __call__(self, actions: Nested) -> Nested:
        return nested.map_leaves(_clip, actions, self._fields)


def _clip(actions: Array, space: Any) -> Array:
    if not is_continuous(space):
        return actions
    if type(actions) is np.ndarray:  # a worker's path, without the conversions that export needs
        return np.minimum(np.maximum(actions, space.low), space.high).astype(space.dtype, copy=False)
    xp = namespace(actions)
    # In the space's own dtype, since a float64 bound may have no float32 equal.
    actions = xp.astype(actions, getattr(xp, space.dtype.name))
    return xp.minimum(xp.maximum(actions, constant(space.low, actions)), constant(space.high, actions))


@dataclass
class RescaleActions:
    """Map continuous actions from the range -1 to 1 onto their bounds."""

    place = "model_to_env"

    def setup(self, observation_space: gymnasium.Space[Any], action_space: gymnasium.Space[Any]) -> None:
        self._fields = fields(action_space, "action")
        for name, space in nested.named_leaves(self._fields, "action"):
            if is_continuous(space) and not np.isfinite([space.low, space.high]).all():
                raise InputError(f"cannot rescale {name} to its bounds, because {space} is unbounded")

    def __call__(self, actions: Nested) -> Nested:
        return nested.map_leaves(_rescale, actions, self._fields)


def _rescale(actions: Array, space: Any) -> Array:
    if not is_continuous(space):
        return actions
    middle, radius = middle_and_radius(space)
    return constant(middle, actions) + constant(radius, actions) * actions


def unit_space(space: Any) -> gymnasium.Space[Any]:
    """The space of the actions that `RescaleActions` is given."""
    if isinstance(space, gymnasium.spaces.Dict):
        return gymnasium.spaces.Dict([(key, unit_space(part)) for key, part in space.items()])
    if isinstance(space, gymnasium.spaces.Tuple):
        return gymnasium.spaces.Tuple([unit_space(part) for part in space])
    return gymnasium.spaces.Box(-1, 1, space.shape, space.dtype.type) if is_continuous(space) else space


def require_bounds(env: Spaces) -> None:
    for name, space in nested.named_leaves(fields(env.action, "action"), "action"):
        if name in env.calibration.action_ranges and not np.isfinite(true_bounds(space)).all():
            raise InputError(
                f"this algorithm or rescale_actions needs continuous, bounded actions, and {name} is {space}, which is "
                "as good as unbounded; give the env the bounds that matter, or use ppo without that connector"
            )
