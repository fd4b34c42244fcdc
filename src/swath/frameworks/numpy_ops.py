"""NumPy's side of the seam: acting, with no gradients and no learning framework."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from swath import nested
from swath.frameworks import LEAST_VARIANCE
from swath.nested import Array, Nested, Weights

xp = np
matmul = np.matmul
tanh = np.tanh
_ZERO = np.zeros((), np.float32)


def dense(x: Array, weight: Array, bias: Array) -> Array:
    result = x.dot(weight) if x.ndim == weight.ndim == 2 else x @ weight  # dot is the cheaper call, but slow on stacks
    result += bias
    return result


def stacked(layers: Callable[[Weights, Array], Array], weights: Weights, x: Array) -> Array:
    return layers(weights, x)


def standardized(x: Array) -> Array:
    centred = x - np.add.reduce(x, -1, keepdims=True) / x.shape[-1]  # without the Python around `mean`
    return centred / np.sqrt(np.add.reduce(centred * centred, -1, keepdims=True) / x.shape[-1] + LEAST_VARIANCE)


def relu(x: Array) -> Array:
    return np.maximum(x, _ZERO)


def log_softmax(logits: Array) -> Array:
    logits = np.asfortranarray(logits)  # NumPy is ten times slower along a short axis that comes last in memory
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def sigmoid(x: Array) -> Array:
    return 0.5 * np.tanh(0.5 * x) + 0.5  # 1 / (1 + exp(-x)) overflows


def huber(errors: Array) -> Array:
    return np.where(np.abs(errors) < 1, 0.5 * errors * errors, np.abs(errors) - 0.5)


def pick(values: Array, indices: Array) -> Array:
    if values.ndim == 2 and indices.shape == values.shape[:1]:
        return values[np.arange(len(values)), indices]
    if indices.ndim != values.ndim - 1:
        shape = np.broadcast_shapes(indices.shape, values.shape[:-1])
        values, indices = np.broadcast_to(values, (*shape, values.shape[-1])), np.broadcast_to(indices, shape)
    return np.take_along_axis(values, indices[..., None], axis=-1)[..., 0]


def split(x: Array, parts: int) -> list[Array]:
    size = x.shape[-1] // parts
    return [x[..., index * size : (index + 1) * size] for index in range(parts)]


def split_sizes(x: Array, sizes: Sequence[int]) -> list[Array]:
    return [x[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


def convolve(x: Array, kernel: Array, bias: Array, stride: int, padding: int) -> Array:
    x = np.pad(x, [(0, 0), *[(padding, padding)] * 2, (0, 0)]) if padding else x
    patches = sliding_window_view(x, kernel.shape[:2], axis=(1, 2))[:, ::stride, ::stride]
    return np.tensordot(patches, kernel, axes=((4, 5, 3), (0, 1, 2))) + bias


def stop_gradient(x: Array) -> Array:
    return x


def scan(step: Callable[[Array, Nested], Array], state: Array, inputs: Nested) -> Array:
    return np.stack([state := step(state, each) for each in nested.unbatch(inputs)])


def shared_count(count: Array) -> Array:
    return count


def zeros(like: Nested, size: int, device: Any) -> Nested:
    return nested.map_leaves(lambda x: np.zeros((size, *x.shape[1:]), x.dtype), like)


def take(array: Array, rows: Array) -> Array:
    return array.take(rows, axis=0)


gather = nested.gather


def assign(columns: Nested, rows: Array, values: Nested) -> Nested:
    nested.put(columns, rows, values)
    return columns


def compiled(function: Callable[..., Any], convolves_on: Any = None) -> Callable[..., Any]:
    return function


def find_device(name: str) -> None:
    return None


own_device = find_device


def to_device(value: Nested, device: Any) -> Nested:
    return value


def to_numpy(value: Nested) -> Nested:
    return value
