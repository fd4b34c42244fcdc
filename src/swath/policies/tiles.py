"""`Tiling`: from observations to rows of a table."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.episodes import spaces
from swath.errors import InputError
from swath.nested import Array, Nested

_UNBOUNDED = 1e30
"""Some envs write the largest float32 for infinity."""


class Tiling:
    """Whole-numbered fields pick a row directly. The others are tile-coded together (Sutton and Barto, 9.5.4).

    There are `tilings` grids with `tiles` tiles between the bounds of each real number, and an observation lies
    in one tile of each grid. `bounds` replaces those of the space. An action mask is no part of the state.
    """

    def __init__(
        self, space: Any, tilings: int = 8, tiles: int = 8, bounds: Sequence[Sequence[float]] | None = None
    ) -> None:
        self.arguments = {"tilings": tilings, "tiles": tiles, "bounds": bounds}
        self._fields = spaces.fields(space, "observation")
        self._state_fields, self._real = _state_fields(space), real_fields(space)
        self._whole = {name: _choices(leaf) for name, leaf in self._state_fields.items() if name not in self._real}
        choices = [choice for each in self._whole.values() for choice in each]
        self._counts, self._starts = [count for count, _ in choices], np.array([start for _, start in choices])
        self.is_tiled = bool(self._real)
        self.active = tilings if self.is_tiled else 1
        """How many rows an observation has."""

        low, high = _bounds(self._real, bounds).T
        self._grid = (tiles + 1) ** len(low)  # shifted grids overhang the bounds by a tile
        self.size: int = math.prod(self._counts) * self.active * self._grid
        self._low, self._scale, self._tiles = low[:, None], (tiles / (high - low))[:, None], float(tiles)
        # Shifts in the ratio 1 : 3 : 5 ... keep generalization from following the diagonal.
        self._shifts = np.outer(2 * np.arange(len(low)) + 1, np.arange(tilings))[..., None] % tilings / tilings
        self._strides, self._tilings = (tiles + 1) ** np.arange(len(low)), np.arange(self.active)
        self._is_discrete = isinstance(space, gymnasium.spaces.Discrete)

    def checked(self, observations: Nested) -> Nested:
        """Refuse a batch that holds what is no state. Numbers beyond a Box's bounds count as at them."""
        named = dict(nested.named_leaves(observations, "observation"))
        for name, leaf in self._state_fields.items():
            if name not in named:
                raise InputError(f"{name} is missing: the observations have {', '.join(named)}")
            column = named[name]
            if column.dtype.kind not in "biuf" or math.prod(column.shape[1:]) != math.prod(leaf.shape):
                raise InputError(f"{name} is {column.dtype} of shape {column.shape[1:]}, which does not fit {leaf}")
            flat = column.reshape(len(column), math.prod(leaf.shape))
            wrong = np.isnan(flat) if name in self._real else flat != np.floor(flat)
            if not isinstance(leaf, gymnasium.spaces.Box):
                counts, starts = np.array(self._whole[name]).T
                wrong |= (flat < starts) | (flat >= starts + counts)
            if wrong.any():
                raise InputError(f"{name} is {column[wrong.any(axis=1).argmax()]}, outside {leaf}")
        return observations

    def __call__(self, observations: Nested) -> Array:
        """The rows `(B, active)` of `B` observations, which come from envs or have been `checked`."""
        if self._is_discrete:
            return observations.astype(np.int64, copy=False).reshape(-1, 1) - self._starts
        is_flat = type(observations) is np.ndarray
        named = {"observation": observations} if is_flat else dict(nested.named_leaves(observations, "observation"))
        states: Array = 0
        if self._whole:
            digits = _side_by_side([named[name] for name in self._whole]).astype(np.int64) - self._starts
            states = np.ravel_multi_index(tuple(digits.T), self._counts, mode="clip")[:, None]
        if not self.is_tiled:
            return states if self._whole else np.zeros((len(next(iter(named.values()))), 1), np.int64)
        # One axis of dimensions, one of tilings, and the batch last, along which NumPy is quickest.
        places = (_side_by_side([named[name] for name in self._real]).T - self._low) * self._scale
        cells = (np.minimum(np.maximum(places, 0.0), self._tiles)[:, None] + self._shifts).astype(np.int64)
        rows = self._strides.dot(cells.reshape(len(cells), -1)).reshape(self.active, -1).T
        return rows + (states * self.active + self._tilings) * self._grid

    def observations(self, rows: Array, masks: Array) -> Nested:
        """Without tiles, the observations of `(B,)` rows. `masks` fill in the action mask, if they have one."""
        digits = np.stack(np.unravel_index(rows, self._counts), axis=1) + self._starts
        parts = spaces.split_last_axis(digits, tuple(map(len, self._whole.values())))
        columns = dict(zip(self._whole, parts, strict=True))

        def field(name: str, leaf: Any) -> Array:
            return np.asarray(columns.get(name, masks), leaf.dtype).reshape(len(rows), *leaf.shape)

        return nested.map_named(field, self._fields, "observation")


def real_fields(space: Any) -> dict[str, Any]:
    """The fields of an observation that need tiles, by name."""
    return {name: leaf for name, leaf in _state_fields(space).items() if leaf.dtype.kind == "f"}


def _state_fields(space: Any) -> dict[str, Any]:
    named = nested.named_leaves(spaces.fields(space, "observation"), "observation")
    return {name: leaf for name, leaf in named if name.split(".")[1:2] != [spaces.MASK_KEY]}


def _choices(leaf: Any) -> list[tuple[int, int]]:
    if isinstance(leaf, gymnasium.spaces.Box):
        return [(int(high) - int(low) + 1, int(low)) for low, high in zip(leaf.low.flat, leaf.high.flat, strict=True)]
    return spaces.choices(leaf) or [(2, 0)] * math.prod(leaf.shape)


def _bounds(boxes: dict[str, Any], given: Sequence[Sequence[float]] | None) -> Array:
    own = [pair for box in boxes.values() for pair in zip(box.low.flat, box.high.flat, strict=True)]
    bounds = np.array(own if given is None else given, np.float64).reshape(-1, 2)
    if len(bounds) != len(own):
        raise InputError(f"algorithm.bounds has {len(bounds)} pairs, and the observation has {len(own)} real numbers")
    names = [f"{name}[{index}]" for name, box in boxes.items() for index in range(box.low.size)]
    for name, (low, high) in zip(names, bounds, strict=True):
        if not -_UNBOUNDED < low < high < _UNBOUNDED:
            raise InputError(
                f"cannot lay tiles over {name}, which runs from {low:g} to {high:g}; "
                f"give algorithm.bounds, a [low, high] for each of the {len(own)} real numbers"
            )
    return bounds


def _side_by_side(columns: list[Array]) -> Array:
    flat = [column.reshape(len(column), -1) for column in columns]
    return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)
