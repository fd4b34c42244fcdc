"""Small functions whose obvious forms overflow, or differ between frameworks in their gradients."""

from typing import Any

import numpy as np

from swath import nested
from swath.frameworks import framework_of, namespace
from swath.nested import Array, Nested


def clip(x: Array, low: Any, high: Any) -> Array:
    """Clip `x` to the bounds. The gradient at a bound is 1, where the frameworks' own `clip` functions disagree."""
    if type(x) is np.ndarray and x.dtype.kind == "f":
        return np.minimum(np.maximum(x, low), high)
    xp = namespace(x)
    return xp.where(x < low, low, xp.where(x > high, high, x))


def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`, with finite gradients far from zero."""
    return framework_of(x).sigmoid(x)


def huber(errors: Array) -> Array:
    """The Huber loss of each error: half its square up to a size of 1, and linear beyond."""
    return framework_of(errors).huber(errors)


def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`, finite for every finite `x`."""
    xp = namespace(x)
    positive = x > 0
    return xp.where(positive, x, 0.0) + xp.log1p(xp.exp(xp.where(positive, -x, x)))


def one_hot(values: Array, size: int, start: int = 0) -> Array:
    """Booleans with a new last axis of `size`, true at `values - start`."""
    return values[..., None] == integers(start, start + size, like=values)


def integers(start: int, stop: int, like: Array) -> Array:
    """`arange(start, stop)` in the framework and on the device of `like`."""
    return namespace(like).arange(start, stop, device=getattr(like, "device", None))


def constant(values: Any, like: Array) -> Array:
    """Convert NumPy `values` to the framework, dtype and device of `like`."""
    if type(like) is np.ndarray:
        return np.asarray(values, like.dtype)
    return namespace(like).asarray(values, dtype=like.dtype, device=getattr(like, "device", None))


def as_float(x: Array) -> Array:
    """`x` as float32, not copied if it is already."""
    if type(x) is np.ndarray:
        return x.astype(np.float32, copy=False)
    xp = namespace(x)
    return x if x.dtype == xp.float32 else xp.astype(x, xp.float32)


def where_rows(which: Array, chosen: Nested, others: Nested) -> Nested:
    """The rows of `chosen` where `which`, of the shape `(B,)`, is true, and elsewhere those of `others`."""

    def one(x: Array, other: Array) -> Array:
        xp = namespace(other if type(which) is np.ndarray else which)
        return xp.where(which.reshape(-1, *[1] * (x.ndim - 1)), x, other)

    return nested.map_leaves(one, chosen, others)


def masked(x: Array, mask: Array) -> Array:
    """`x` with zeros where `mask`, which covers its leading axes, is false."""
    xp = namespace(x)
    return xp.where(mask[(..., *[None] * (x.ndim - mask.ndim))], x, xp.zeros_like(x))


def masked_mean(x: Array, mask: Array) -> Array:
    """The mean of `x` where `mask`, of the same shape, is true; zero if it is true nowhere."""
    xp = namespace(x)
    count = framework_of(x).shared_count(xp.sum(as_float(mask)))
    return xp.sum(xp.where(mask, x, 0.0)) / xp.where(count > 0, count, 1.0)
