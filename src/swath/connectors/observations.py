"""Built-in connectors from env to model.

Their input is already numbers: float32, booleans for one-hot and binary fields, and uint8 for images.
"""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.connectors.moments import Moments
from swath.connectors.protocol import MAX_LOOKBACK
from swath.envs.calibration import is_stack
from swath.episodes.rows import Recent
from swath.episodes.spaces import channel_axis, choices
from swath.errors import InputError, whole_number
from swath.frameworks import namespace
from swath.frameworks.maths import as_float, clip, one_hot
from swath.nested import Array, Nested


def as_numbers(values: Array, space: gymnasium.Space[Any]) -> Array:
    """One field of a space that is no image, as connectors see it, with any leading axes."""
    if isinstance(space, gymnasium.spaces.Box):
        return as_float(values)
    if isinstance(space, gymnasium.spaces.Discrete):
        return one_hot(values, int(space.n), int(space.start))
    if isinstance(space, gymnasium.spaces.MultiBinary):
        return values != 0
    pairs = zip(np.ndindex(space.shape or ()), choices(space), strict=True)
    return namespace(values).concat([one_hot(values[(..., *at)], *choice) for at, choice in pairs], axis=-1)


def join_frames(observations: Nested) -> Nested:
    """Each stack of images as one image with all their channels."""
    return nested.map_leaves(lambda x: _join_time(x) if is_stack(tuple(x.shape[1:])) else x, observations)


def to_float(x: Array) -> Array:
    """Numbers as a network takes them: float32, with images between 0 and 1."""
    xp = namespace(x)
    if x.dtype == xp.float32:
        return x
    return as_float(x) * (1 / 255) if x.dtype == xp.uint8 else as_float(x)


def flatten(observations: Nested) -> Array:
    """Every field in one float vector, in the order of their sorted names."""
    parts = [to_float(vectors(leaf)) for leaf in nested.leaves(observations)]
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts, axis=1)


def vectors(x: Array) -> Array:
    return x if x.ndim == 2 else namespace(x).reshape(x, (-1, int(np.prod(x.shape[1:]))))


@dataclass
class ScaleImages:
    """Map images of bytes to the range from `low` to `high`."""

    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if not all(isinstance(each, int | float) for each in (self.low, self.high)) or not self.low < self.high:
            raise InputError(f"scale_images needs numbers with low below high, not {self.low!r} and {self.high!r}")

    def __call__(self, observations: Nested) -> Nested:
        def scale(x: Array) -> Array:
            return to_float(x) * (self.high - self.low) + self.low if x.dtype == namespace(x).uint8 else x

        return nested.map_leaves(scale, observations)


@dataclass
class Normalize:
    """Standardise float fields by the mean and deviation of all observations learnt from."""

    clip: float = 10.0

    def __post_init__(self) -> None:
        if not isinstance(self.clip, int | float) or not self.clip > 0:
            raise InputError(f"normalize needs a positive clip, not {self.clip!r}")

    def initial_statistics(self, example: Nested) -> dict[str, Array]:
        statistics: dict[str, Array] = {}
        for name, leaf in self._floats(example):
            statistics |= Moments.empty(leaf.shape[1:]).named(name)
        return statistics

    def updated_statistics(self, statistics: dict[str, Array], observations: Nested) -> dict[str, Array]:
        updated: dict[str, Array] = {}
        for name, leaf in self._floats(observations):
            updated |= Moments.find(statistics, name).including(leaf).named(name)
        return updated

    def merged_statistics(self, first: dict[str, Array], second: dict[str, Array]) -> dict[str, Array]:
        merged: dict[str, Array] = {}
        for name in (key.removesuffix(".mean") for key in first if key.endswith(".mean")):
            merged |= Moments.find(first, name).merged(Moments.find(second, name)).named(name)
        return merged

    def __call__(self, observations: Nested, statistics: dict[str, Array]) -> Nested:
        def standardise(name: str, x: Array) -> Array:
            if f"{name}.mean" not in statistics:
                return x
            return clip((x - statistics[f"{name}.mean"]) / statistics[f"{name}.std"], -self.clip, self.clip)

        return nested.map_named(standardise, observations, "observation")

    @staticmethod
    def _floats(observations: Nested) -> list[tuple[str, Array]]:
        return [pair for pair in nested.named_leaves(observations, "observation") if pair[1].dtype.kind == "f"]


@dataclass
class History:
    """The last few observations (counting the present one), actions and rewards, oldest first.

    Zeros stand in before an episode's start. Images are joined along their channels and all else is
    flattened. With actions or rewards the result is a dict of `observations`, `actions` and `rewards`.
    """

    observations: int = 4
    actions: int = 0
    rewards: int = 0

    def __post_init__(self) -> None:
        for name, least in (("observations", 1), ("actions", 0), ("rewards", 0)):
            if not isinstance(count := getattr(self, name), int | float) or not count >= least:
                raise InputError(f"history needs a whole number of {name}, {least} or more, not {count!r}")
            setattr(self, name, whole_number(count, f"history.{name}", least, MAX_LOOKBACK))
        self.lookback = max(self.observations - 1, self.actions, self.rewards)
        self.reads_actions = bool(self.actions or self.rewards)

    def __call__(self, recent: Recent) -> Nested:
        if not self.lookback:
            return recent
        joined = {
            name: nested.map_leaves(_join_time, nested.take(getattr(recent, name), np.s_[:, -count:, ...]))
            for name in ("observations", "actions", "rewards")
            if (count := getattr(self, name))
        }
        return joined if len(joined) > 1 else joined["observations"]


def _join_time(x: Array) -> Array:
    xp, axis = namespace(x), channel_axis(tuple(x.shape[2:]))
    if axis is None:
        return vectors(x)
    return x if axis < 0 else xp.concat([x[:, index, ...] for index in range(x.shape[1])], axis=1 + axis)
