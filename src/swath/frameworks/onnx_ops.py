"""ndonnx's side of the seam. Its arrays record a graph, so only what acting needs is here."""

from types import SimpleNamespace
from typing import Any

import ndonnx
from spox.opset.ai.onnx import v21

from swath.frameworks import LEAST_VARIANCE, numpy_ops
from swath.nested import Array


def _zeros_like(x: Array, **options: Any) -> Array:
    """ndonnx's own forgets the sizes, which connectors and layers read."""
    zeros = ndonnx.zeros_like(x, **options)
    return zeros if None in x.shape[1:] or not x.ndim else ndonnx.reshape(zeros, (-1, *x.shape[1:]))


xp = SimpleNamespace(**vars(ndonnx) | {"zeros_like": _zeros_like})
operators: Any = v21
stacked = numpy_ops.stacked
split = numpy_ops.split
stop_gradient = numpy_ops.stop_gradient


def matmul(x: Array, weight: Array) -> Array:
    # ndonnx's own product branches on empty inputs, which hides the result's width.
    return xp.asarray(operators.matmul(x.unwrap_spox(), weight.unwrap_spox()))


def dense(x: Array, weight: Array, bias: Array) -> Array:
    return matmul(x, weight) + bias


def standardized(x: Array) -> Array:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + LEAST_VARIANCE)


def relu(x: Array) -> Array:
    return xp.asarray(operators.relu(x.unwrap_spox()))


def sigmoid(x: Array) -> Array:
    return xp.asarray(operators.sigmoid(x.unwrap_spox()))


def convolve(x: Array, kernel: Array, bias: Array, stride: int, padding: int) -> Array:
    x = xp.astype(x, kernel.dtype)
    arguments = xp.permute_dims(x, (0, 3, 1, 2)), xp.permute_dims(kernel, (3, 2, 0, 1)), bias
    images = operators.conv(*(each.unwrap_spox() for each in arguments), strides=(stride, stride), pads=[padding] * 4)
    return xp.permute_dims(xp.asarray(images), (0, 2, 3, 1))


def tanh(x: Array) -> Array:
    return xp.tanh(x)
