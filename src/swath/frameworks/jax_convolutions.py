"""Convolutions under JAX. A GPU gets XLA's own.

On a CPU, XLA is quick only at those with its usual layout, and inside a loop it does not rewrite a gradient into that
layout. So the gradients are written out here. Images go through a few at a time, which keeps them in the cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from swath.frameworks.folding import folded_images, folded_kernel
from swath.nested import Array

_SLICE_BYTES = 1 << 20


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    own = partial(_native, stride=stride, padding=padding)
    return jax.lax.platform_dependent(x, kernel, cpu=partial(_forward, stride, padding), default=own)


def _native(x: Array, kernel: Array, stride: int = 1, padding: int = 0) -> Array:
    layout, sides = ("NHWC", "HWIO", "NHWC"), [(padding, padding)] * 2
    return jax.lax.conv_general_dilated(x.astype(kernel.dtype), kernel, (stride,) * 2, sides, dimension_numbers=layout)


def _forward(stride: int, padding: int, x: Array, kernel: Array) -> Array:
    size, kernel = len(kernel), folded_kernel(kernel, stride)
    return _in_slices(lambda _, x: (None, _native(folded_images(x, size, stride), kernel, 1, padding)), None, x)[1]


def _backward(stride: int, padding: int, x: Array, kernel: Array, gradient: Array) -> tuple[Array, Array]:
    fold = partial(folded_images, size=len(kernel), stride=stride)
    kernel, unfold_kernel = jax.vjp(partial(folded_kernel, stride=stride), kernel)

    def add(total: Array, x: Array, gradient: Array) -> tuple[Array, Array]:
        # The images take the place of channels, and the gradient that of the kernel.
        total += _native(fold(x).transpose(3, 1, 2, 0), gradient.transpose(1, 2, 0, 3), 1, padding)
        if x.dtype != gradient.dtype:
            return total, None
        return total, jax.linear_transpose(fold, x)(_spread(gradient, kernel, padding))[0]

    total, of_images = _in_slices(add, jnp.zeros_like(kernel.transpose(2, 0, 1, 3)), x, gradient)
    return of_images, unfold_kernel(total.transpose(1, 2, 0, 3))[0]


def _spread(gradient: Array, kernel: Array, padding: int) -> Array:
    """The gradient of the images. Without padding, a convolution would spend much of its work on zeros."""
    size, _, channels, filters = kernel.shape
    if padding:
        return _native(gradient, kernel[::-1, ::-1].transpose(0, 1, 3, 2), 1, size - 1 - padding)
    patches = (gradient.reshape(-1, filters) @ kernel.reshape(-1, filters).T).reshape(*gradient.shape[:3], -1, channels)
    sides = [(shift, size - 1 - shift) for shift in range(size)]
    places = enumerate((rows, columns) for rows in sides for columns in sides)
    return sum(jnp.pad(patches[:, :, :, index], ((0, 0), *place, (0, 0))) for index, place in places)


def _gradients(stride: int, padding: int, inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, ...]:
    def native(x: Array, kernel: Array, gradient: Array) -> tuple[Array, Array]:
        of_images, of_kernel = jax.vjp(partial(_native, stride=stride, padding=padding), x, kernel)[1](gradient)
        return of_images if x.dtype == gradient.dtype else None, of_kernel

    return tuple(jax.lax.platform_dependent(*inputs, gradient, cpu=partial(_backward, stride, padding), default=native))


convolve.defvjp(lambda x, kernel, *options: (convolve(x, kernel, *options), (x, kernel)), _gradients)


def _in_slices(function: Callable[..., Any], carry: Any, *arrays: Array) -> tuple[Any, Any]:
    """A scan over equal slices of the first axis, whose results are joined again."""
    count, most = len(arrays[0]), max(_SLICE_BYTES * len(arrays[0]) // (4 * arrays[0].size), 8)
    size = max(each for each in range(1, min(count, most) + 1) if count % each == 0)
    if size == count or 4 * size < most:
        return function(carry, *arrays)  # type: ignore[no-any-return]
    slices = [x.reshape(-1, size, *x.shape[1:]) for x in arrays]
    carry, results = jax.lax.scan(lambda carry, each: function(carry, *each), carry, slices)
    return carry, jax.tree.map(lambda x: x.reshape(count, *x.shape[2:]), results)
