"""Copying what envs return, and refusing what cannot be learnt from."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.episodes import spaces
from swath.errors import InputError
from swath.nested import Array, Nested

FROM_OLD_GYM = "port it to Gymnasium, or wrap it in shimmy's GymV21CompatibilityV0 or GymV26CompatibilityV0"
_FEW = 24
"""Up to so many numbers, Python sums them sooner than NumPy does."""


class BadValueError(Exception):
    """A field is wrong. Whoever stepped the envs adds which env and step."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


def store(target: Nested, place: Any, value: Any, name: str = "observation") -> None:
    """`target[place] = value`, field by field, without broadcasting and without rounding to whole numbers."""
    if isinstance(target, dict | tuple):
        for key in target if isinstance(target, dict) else range(len(target)):
            try:
                part = value[key]
            except (KeyError, IndexError, TypeError):
                wanted = "Dict" if isinstance(target, dict) else "Tuple"
                fits = isinstance(value, Mapping if wanted == "Dict" else Sequence)
                why = "" if fits else f": {name} is of type {type(value).__name__}, but its space is a {wanted}"
                raise BadValueError(f"{name}.{key} is missing{why}") from None
            store(target[key], place, part, f"{name}.{key}")
        return
    if isinstance(value, dict):
        raise BadValueError(f"{name} is a dict, but its space holds one array; make that a gymnasium.spaces.Dict")
    shape = target.shape if place is ... else target.shape[1:]
    exact = target.dtype.kind == "f" or type(value) is int or getattr(value, "dtype", None) is target.dtype
    try:
        found = value.shape if type(value) is np.ndarray else np.shape(value)
        if value is None:
            raise TypeError("it is None")
        if found == shape:
            target[place] = value if exact else np.nan_to_num(value, posinf=0, neginf=0)
    except (TypeError, ValueError, OverflowError) as error:
        raise BadValueError(f"{name} does not fit {target.dtype}: {error}") from None
    if found != shape:
        raise BadValueError(f"{name} has shape {found}, but its space has {shape}")
    if not exact and not np.array_equal(target[place], value):
        raise BadValueError(f"{name} is {np.asarray(value).dtype}, and does not fit its space's {target.dtype}")


def require_finite(values: Array, name: str) -> None:
    """Refuse NaN and infinity, naming the position along the first axis."""
    # One sum is the cheapest test that sees every entry; only its failure needs a closer look.
    total = sum(values.ravel().tolist()) if values.size <= _FEW else np.vdot(values, values)
    if not math.isfinite(total) and len(bad := np.argwhere(~np.isfinite(values))):
        index = f"[{', '.join(map(str, bad[0, 1:]))}]" if values.ndim > 1 else ""
        raise BadValueError(f"{name}{index} is {values[tuple(bad[0])]}", int(bad[0, 0]))


def as_reward(value: Any, position: int | None = None) -> float:
    """A number, perhaps alone in an array or a list."""
    try:
        return float(value if isinstance(value, int | float) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise BadValueError(f"reward is {value!r}, not one number", position) from None


def as_info(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping | None):
        raise BadValueError(f"the info is {value!r}, not a dict; give {{}} or {{name: value}}")
    return dict(value or {})


def as_rewards(values: Any, count: int) -> Array:
    """`count` finite rewards as float64."""
    try:
        rewards = np.array(values, np.float64)
    except (TypeError, ValueError):
        rewards = np.empty(0)
    if rewards.shape != (count,):
        rewards = np.array([as_reward(value, position) for position, value in enumerate(values)])
    if count > _FEW or not math.isfinite(sum(rewards.tolist())):
        require_finite(rewards, "reward")
    return rewards


class Checker:
    """Checks whole columns of observations and masks against one agent's spaces."""

    def __init__(self, observation_space: gymnasium.Space[Any], action_space: gymnasium.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.fields = spaces.fields(observation_space, "observation")
        self.mask_sizes = spaces.mask_sizes(spaces.fields(action_space, "action"))
        self._leaves = list(nested.named_leaves(self.fields, "observation"))
        self._nested = isinstance(self.fields, dict | tuple)
        self._only_floats = not self._nested and self.fields.dtype.kind == "f"
        self._range = None
        if isinstance(self.fields, gymnasium.spaces.Discrete):
            self._range = int(self.fields.start), int(self.fields.start + self.fields.n)
        self._layout = None if self._nested else (self.fields.shape, self.fields.dtype)
        self.holds_masks = isinstance(self.fields, dict) and spaces.MASK_KEY in self.fields
        self._mask_starts = np.cumsum([0, *self.mask_sizes[:-1]])

    def empty(self, count: int) -> Nested:
        if self._layout is None:
            return spaces.zeros(self.fields, count)
        return np.empty((count, *self._layout[0]), self._layout[1])

    def check(self, observations: Nested) -> None:
        if self._only_floats:
            require_finite(observations, "observation")
            return
        if (
            self._range is not None
            and len(values := observations.tolist())
            and self._range[0] <= min(values) <= max(values) < self._range[1]
        ):
            return
        for part in nested.leaves(observations[spaces.MASK_KEY]) if self.holds_masks and self.mask_sizes else ():
            if part.size and part.min() < 0:
                self.read_masks([nested.take(observations[spaces.MASK_KEY], row) for row in range(len(part))])
        for (name, space), column in zip(self._leaves, nested.leaves(observations), strict=True):
            if column.dtype.kind == "f":
                require_finite(column, name)
            elif isinstance(space, gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete):
                count = space.n if isinstance(space, gymnasium.spaces.Discrete) else space.nvec
                outside = (column < space.start) | (column - space.start >= count)
                if outside.any():
                    position = int(np.argwhere(outside)[0, 0])
                    raise BadValueError(f"{name} is {column[position]}, outside {space}", position)

    def read_masks(self, given: Any) -> Array:
        """A row of flat booleans for each of these masks."""
        shape = len(given), sum(self.mask_sizes)
        with suppress(ValueError):  # whatever is wrong or unusual is found mask by mask
            if (stacked := np.asarray(given)).shape == shape and stacked.dtype.kind in "biuf":
                return spaces.legal(stacked)
        masks = np.empty(shape, bool)
        for position, each in enumerate(given):
            try:
                mask = spaces.flat_mask(each)
            except InputError as error:
                raise BadValueError(str(error), position) from None
            self._require_size(len(mask), position)
            masks[position] = mask
        return masks

    def _require_size(self, size: int, position: int) -> None:
        if size != (needed := sum(self.mask_sizes)):
            raise BadValueError(f"action_mask has {size} entries, but {self.action_space} needs {needed}", position)

    def check_masks(self, masks: Array, ended: Array | None, position: int = 0) -> None:
        """Every choice needs a legal action, but not in a final observation."""
        self._require_size(masks.shape[1], position)
        allowed = np.logical_or.reduceat(masks, self._mask_starts, axis=1)
        if np.count_nonzero(allowed) == allowed.size:
            return
        playable: Array = allowed.all(axis=1)
        if ended is not None:
            playable[ended] = True
        if not playable.all():
            raise BadValueError("action_mask allows no action", int(playable.argmin()))
