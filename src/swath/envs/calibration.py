"""`Calibration`: what a run finds out about its env's numbers when it starts, and keeps for good."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.episodes import spaces
from swath.nested import Array, Nested

FAR = 32
"""A number this far from zero may vary by too little for float32 to show."""
MAX_CODE = 31
"""No picture is so dark. A grid of categories that claims the range of bytes, as MiniGrid's does, stays below it."""


@dataclass(frozen=True)
class Calibration:
    """It is saved with the policy, which is another function without it. An empty one changes nothing."""

    action_ranges: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    """By field of continuous actions: the middle and radius that a network's outputs from -1 to 1 stand for."""
    origins: dict[str, Array] = field(default_factory=dict)
    """By field of observations: what to subtract before they are rounded to float32."""
    codes: tuple[str, ...] = ()
    """The fields that are declared as images of bytes, and hold categories."""
    backgrounds: dict[str, Array] = field(default_factory=dict)
    """By field of images: the mean of each channel in the first, which a CNN subtracts."""
    joins_frames: bool = False
    """Whether a stack of images is read as one with more channels."""
    is_settled: bool = False
    """Whether a model has already left out what does not suit the user's own parts."""

    @staticmethod
    def measure(observation_space: Any, action_space: Any, observations: Nested | None) -> "Calibration":
        """`observations` are a batch of first ones, if there are any."""
        actions = nested.named_leaves(spaces.fields(action_space, "action"), "action")
        seen = dict(nested.named_leaves(observations, "observation"))
        origins, codes, backgrounds = {}, [], {}
        for name, space in nested.named_leaves(spaces.fields(observation_space, "observation"), "observation"):
            if name not in seen or not isinstance(space, gymnasium.spaces.Box):
                continue
            if is_pixels(space, stacks=True) and 0 < seen[name].max() <= MAX_CODE:
                codes.append(name)
            elif is_pixels(space, stacks=True):
                image = seen[name][0, -1] if is_stack(space.shape) else seen[name][0]
                axis = spaces.channel_axis(image.shape)
                channels = image[None] if axis == -1 else np.moveaxis(image, axis or 0, 0)
                backgrounds[name] = channels.mean(axis=(1, 2)).astype(np.float32)
            first = seen[name][0].astype(np.float32)
            far = np.abs(first) >= (FAR if space.dtype.kind == "f" else 2**20)
            if not np.can_cast(space.dtype, np.float32) and far.any():
                origins[name] = np.where(far, first, np.float32(0))
        ranges = {name: action_range(space) for name, space in actions if is_continuous(space)}
        return Calibration(ranges, origins, tuple(codes), backgrounds, joins_frames=True)


def is_continuous(space: Any) -> bool:
    return isinstance(space, gymnasium.spaces.Box) and space.dtype.kind == "f"


def is_pixels(space: Any, stacks: bool = False) -> bool:
    """Whether a field is declared as an image of bytes or, with `stacks`, as several."""
    is_image = spaces.channel_axis(space.shape) is not None or (stacks and is_stack(space.shape))
    return bool(is_image and space.dtype == np.uint8 and space.high.flat[0] == 255)


def is_stack(shape: tuple[int, ...]) -> bool:
    """Whether this is the shape of several images with channels, as `FrameStackObservation` gives."""
    return len(shape) == 4 and spaces.channel_axis(shape[1:]) is not None


def true_bounds(box: gymnasium.spaces.Box) -> tuple[Array, Array]:
    """The bounds, with infinity for one that only stands in for it, such as 1e10 or the largest float."""
    low, high = box.low.astype(np.float64), box.high.astype(np.float64)

    def stands_in(bound: Array, other: Array) -> Array:  # 1e9 to 2e9 is a true range, and 0 to 1e9 is none
        return (bound >= 1e8) & (bound / 1e6 >= other) & (box.dtype.kind == "f")

    return np.where(stands_in(-low, -high), -np.inf, low), np.where(stands_in(high, low), np.inf, high)


def action_range(box: gymnasium.spaces.Box) -> tuple[Array, Array]:
    """The whole range of a bounded action. Any other gets the unit range nearest to zero that it allows."""
    low, high = (each.ravel() for each in true_bounds(box))
    bounded = np.isfinite(low) & np.isfinite(high)
    middle, radius = (np.where(bounded, x, 0) / 2 for x in (high, low))
    middle, radius = np.where(bounded, middle + radius, np.clip(0, low + 1, high - 1)), middle - radius
    return middle.astype(np.float32), np.where(radius > 0, radius, 1).astype(np.float32)
