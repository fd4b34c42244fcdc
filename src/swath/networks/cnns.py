"""The built-in convolutional encoders. Each turns images of one shape, of bytes or floats, into `size` features."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from swath.episodes.spaces import channel_axis
from swath.errors import InputError, whole_number
from swath.frameworks import framework_of, namespace
from swath.frameworks.maths import constant
from swath.nested import Array, Weights
from swath.networks.layers import MAX_WEIGHTS, Trunk, orthogonal
from swath.networks.parts import Encoder

LARGE = 36
"""The least side of an image that the Nature network's strides leave anything of."""
CONTRAST = 64
"""The distance in bytes from the background that counts as 1."""
_NATURE = (8, 4), (4, 2)
"""The size and stride of its first kernels. Later ones are 3 × 3, and move by one."""


class CNN(Encoder):
    """Convolutions and then a dense layer, each followed by a ReLU. `layer_norm` comes before those."""

    background: Array | None = None
    """By channel: the bytes that count as 0. Otherwise bytes go from 0 to 1."""

    def __init__(self, input_shape: Sequence[int], filters: Sequence[int], size: int, layer_norm: bool) -> None:
        if not isinstance(filters, list | tuple) or not filters:
            raise InputError(f"the filters of network.cnn are a list with a number for each layer, not {filters!r}")
        self._axis, self._layer_norm = channel_axis(tuple(input_shape)), layer_norm
        self._image = tuple(input_shape) if self._axis == 2 else (*input_shape[-2:], math.prod(input_shape[:-2]))
        self._filters = [whole_number(each, "the filters of network.cnn", 1, 2048) for each in filters]
        self.size = whole_number(size, "the size of network.cnn", 1, MAX_WEIGHTS)
        self._kernels, sides = self._plan(np.array(self._image[:2]))
        if min(sides) < 1:
            raise InputError(f"images of the shape {tuple(input_shape)} are too small for this network.cnn; use small")
        self._flat = int(sides.prod()) * self._filters[-1]
        self._dense = Trunk("dense", [self._flat, size], activation="relu", gain=1.0, layer_norm=layer_norm)

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        weights, channels = dict[str, Array](), self._image[2]
        for index, (filters, size, _, gain) in enumerate(self._kernels):
            kernel, zeros = orthogonal(rng, size * size * channels, filters, gain), np.zeros(filters, np.float32)
            own = {"kernel": kernel.reshape(size, size, channels, filters), "bias": zeros}
            own |= {"scale": zeros + 1, "shift": zeros} if self._layer_norm and self._is_normalized(index) else {}
            weights, channels = weights | {f"{index}/{name}": x for name, x in own.items()}, filters
        if self.background is not None:  # unequal thresholds, or a brighter thing would only scale the same features
            weights["0/bias"] = np.linspace(0, -0.3, len(weights["0/bias"]), dtype=np.float32)
        return weights | self._dense.initial_weights(rng)

    def __call__(self, weights: Weights, x: Array) -> Array:
        xp = namespace(x)
        if self._axis != 2:
            x = x[..., None] if self._axis == -1 else xp.permute_dims(x, (0, 2, 3, 1))
        return self._dense(weights, xp.reshape(self._maps(weights, x), (-1, self._flat)))

    def _plan(self, sides: Array) -> tuple[list[tuple[int, int, int, float]], Array]:
        """The filters, size, stride and first gain of each kernel; and the sides of what comes out."""
        shapes = itertools.chain(self._first_kernels(), itertools.repeat((3, 1)))
        kernels = [(filters, *shape, math.sqrt(2)) for filters, shape in zip(self._filters, shapes, strict=False)]
        for _, size, stride, _ in kernels:
            sides = (sides - size) // stride + 1
        return kernels, sides

    def _first_kernels(self) -> Sequence[tuple[int, int]]:
        return _NATURE

    def _is_normalized(self, index: int) -> bool:
        return True

    def _maps(self, weights: Weights, x: Array) -> Array:
        for index in range(len(self._kernels)):
            x = framework_of(x).relu(self._convolved(weights, index, x))
        return x

    def _convolved(self, weights: Weights, index: int, x: Array, padding: int = 0) -> Array:
        kernel, bias, ops = weights[f"{index}/kernel"], weights[f"{index}/bias"], framework_of(x)
        if x.dtype == ops.xp.uint8:  # scaling and shifting the weights spares a pass over the images
            kernel = kernel * (1 / 255 if self.background is None else 1 / CONTRAST)
            if self.background is not None:
                shift = constant(np.resize(self.background, (self._image[2], 1)), kernel)
                bias = bias - ops.xp.sum(kernel * shift, axis=(0, 1, 2))
        x = ops.convolve(x, kernel, bias, self._kernels[index][2], padding)
        if f"{index}/scale" not in weights:
            return x
        return framework_of(x).standardized(x) * weights[f"{index}/scale"] + weights[f"{index}/shift"]


class Nature(CNN):
    """The network of Mnih et al. (2015)."""

    def __init__(
        self, input_shape: Sequence[int], layer_norm: bool, filters: Sequence[int] = (32, 64, 64), size: int = 512
    ) -> None:
        super().__init__(input_shape, filters, size, layer_norm)


class Small(CNN):
    """Kernels of 3 × 3 for a small image. For a large one, the network of Mnih et al. (2013)."""

    def __init__(
        self, input_shape: Sequence[int], layer_norm: bool, filters: Sequence[int] = (16, 32), size: int | None = None
    ) -> None:
        self._is_large = is_large(input_shape)
        super().__init__(input_shape, filters, (128 << self._is_large) if size is None else size, layer_norm)

    def _first_kernels(self) -> Sequence[tuple[int, int]]:
        return _NATURE if self._is_large else ()


class Impala(CNN):
    """The network of Espeholt et al. (2018): for each of `filters` a convolution, pooling and two residual blocks."""

    def __init__(
        self, input_shape: Sequence[int], layer_norm: bool, filters: Sequence[int] = (16, 32, 32), size: int = 256
    ) -> None:
        super().__init__(input_shape, filters, size, layer_norm)

    def _plan(self, sides: Array) -> tuple[list[tuple[int, int, int, float]], Array]:
        gains = 1.0, math.sqrt(2), 0.1, math.sqrt(2), 0.1  # a block starts by adding little, or features would swell
        kernels = [(filters, 3, 1, gain) for filters in self._filters for gain in gains]
        return kernels, -(-sides // 2 ** len(self._filters))

    def _is_normalized(self, index: int) -> bool:
        return index % 5 in (1, 3)

    def _maps(self, weights: Weights, x: Array) -> Array:
        relu = framework_of(x).relu
        for first in range(0, len(self._kernels), 5):
            x = _pooled(self._convolved(weights, first, x, 1))
            for block in (first + 1, first + 3):
                x = x + self._convolved(weights, block + 1, relu(self._convolved(weights, block, relu(x), 1)), 1)
        return relu(x)


CNNS: dict[str, Any] = {"small": Small, "nature": Nature, "impala": Impala}


def is_large(shape: Sequence[int]) -> bool:
    return min(shape[:2] if channel_axis(tuple(shape)) == 2 else shape[-2:]) >= LARGE


def _pooled(x: Array) -> Array:
    """The largest of 3 × 3 around every second pixel."""
    xp = namespace(x)
    for axis in (1, 2):
        side = x.shape[axis]

        def part(start: int, stop: int, step: int = 1, x: Array = x, axis: int = axis) -> Array:
            return x[(*[slice(None)] * axis, slice(start, stop, step), ...)]

        before = xp.concat([part(0, 1), part(1, side - 1, 2)], axis=axis) if side > 2 else part(0, 1)
        after = xp.concat([part(1, side, 2), part(side - 1, side)], axis=axis) if side % 2 else part(1, side, 2)
        x = xp.maximum(xp.maximum(before, part(0, side, 2)), after)
    return x
