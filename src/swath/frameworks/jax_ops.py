"""JAX's side of the seam."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from swath.errors import InputError
from swath.nested import Array, Nested

xp = jnp
relu = jax.nn.relu
stop_gradient = jax.lax.stop_gradient
compiled = jax.jit
split_sizes = jax.lax.split


def dense(x: Array, weight: Array, bias: Array) -> Array:
    return x @ weight + bias


def sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def split(x: Array, parts: int) -> list[Array]:
    return jnp.split(x, parts, axis=-1)


def convolve(x: Array, kernel: Array, bias: Array, stride: int) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layout) + bias


def scan(step: Callable[[Array, Nested], Array], state: Array, inputs: Nested) -> Array:
    return jax.lax.scan(lambda carried, each: (step(carried, each),) * 2, state, inputs)[1]


def find_device(name: str) -> Any:
    try:
        return jax.devices(None if name == "auto" else name)[0]
    except RuntimeError:
        raise InputError(f"JAX finds no {name} device; use device: auto, or install JAX for it") from None


def to_device(value: Nested, device: Any) -> Nested:
    return jax.device_put(value, device)


def to_numpy(value: Nested) -> Nested:
    return jax.tree.map(np.asarray, value)
