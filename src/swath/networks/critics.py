"""Critics: estimates of a state's or an action's worth, which only the learner computes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.connectors.observations import as_numbers
from swath.envs.calibration import true_bounds
from swath.episodes import spaces
from swath.errors import whole_number
from swath.frameworks import namespace
from swath.frameworks.maths import as_float, constant
from swath.nested import Array, Nested
from swath.networks.layers import MLP


@dataclass(frozen=True)
class Critics:
    """An ensemble of `count` critics of one shape, sized by the model. Their weights are stacked along the first
    axis."""

    count: int = 1
    reads_actions: bool = False
    """Whether the critics take an action and estimate Q-values. Otherwise they estimate state values."""
    outputs: int | None = None
    """The length of each estimate, if it is a vector, such as quantiles."""

    def __post_init__(self) -> None:
        whole_number(self.count, "the count of critics", 1)

    def build(self, input_size: int, hidden: Sequence[int], **layers: Any) -> Any:
        """Build the layers that map `(..., input_size)` to `(count, ..., size)`. Override it for custom layers.

        `layers` are the network's `activation`, `layer_norm` and `residual`.
        """
        return MLP("", [input_size, *hidden, self.outputs or 1], count=self.count, **layers)


class ActionVectors:
    """Actions as a critic reads them: one-hot if they are discrete, and between -1 and 1 if they have bounds."""

    def __init__(self, space: gymnasium.Space[Any]) -> None:
        fields = spaces.fields(space, "action")
        self._fields = nested.map_leaves(lambda each: [each, _scale(each)], fields)
        self.size: int = self(spaces.zeros(fields, 1)).shape[-1]

    def __call__(self, actions: Nested) -> Array:
        parts = nested.leaves(nested.map_leaves(lambda field, x: _vector(x, *field), self._fields, actions))
        return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts, axis=-1)


def _scale(space: Any) -> tuple[Array, Array] | None:
    if not isinstance(space, gymnasium.spaces.Box) or not np.isfinite(true_bounds(space)).all():
        return None
    middle, radius = map(np.ravel, spaces.middle_and_radius(space))
    return (middle, np.where(radius > 0, radius, 1)) if middle.any() or (radius != 1).any() else None


def _vector(actions: Array, space: Any, scale: tuple[Array, Array] | None) -> Array:
    leading, x = actions.shape[: actions.ndim - len(space.shape)], as_float(as_numbers(actions, space))
    if x.ndim != len(leading) + 1:
        x = namespace(x).reshape(x, (*leading, math.prod(x.shape[len(leading) :])))
    return x if scale is None else (x - constant(scale[0], x)) / constant(scale[1], x)
