"""JAX's side of the seam."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from swath.errors import InputError
from swath.frameworks import numpy_ops
from swath.nested import Array, Nested, Weights

xp = jnp
matmul = jnp.matmul
tanh = jnp.tanh
relu = jax.nn.relu
log_softmax = jax.nn.log_softmax
stop_gradient = jax.lax.stop_gradient
compiled = jax.jit
stacked = numpy_ops.stacked
split_sizes = jax.lax.split


def dense(x: Array, weight: Array, bias: Array) -> Array:
    return x @ weight + bias


def sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def huber(errors: Array) -> Array:
    return jnp.where(jnp.abs(errors) < 1, 0.5 * errors * errors, jnp.abs(errors) - 0.5)


def pick(values: Array, indices: Array) -> Array:
    # The gradient of a gather is a scatter, which is slower on the CPU than this.
    return jnp.where(indices[..., None] == jnp.arange(values.shape[-1]), values, 0.0).sum(axis=-1)


def split(x: Array, parts: int) -> list[Array]:
    return jnp.split(x, parts, axis=-1)


def convolve(x: Array, kernel: Array, bias: Array, stride: int) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), "VALID", dimension_numbers=layout) + bias


def reached(function: Callable[[Weights], Nested], weights: Weights) -> tuple[set[str], None]:
    names: set[str] = set()

    def note(_: None, gradients: Weights) -> tuple[None]:
        names.update(name for name, x in gradients.items() if not isinstance(x, jax.custom_derivatives.SymbolicZero))
        return (None,)

    watched = jax.custom_vjp(lambda each: each)
    watched.defvjp(lambda each: ({name: x.value for name, x in each.items()}, None), note, symbolic_zeros=True)
    jax.eval_shape(jax.grad(lambda each: function(watched(each))[0]), weights)
    return names, None


def scan(step: Callable[[Array, Nested], Array], state: Array, inputs: Nested) -> Array:
    return jax.lax.scan(lambda carried, each: (step(carried, each),) * 2, state, inputs)[1]


def shared_count(count: Array) -> Array:
    return count  # a sharded array is whole already


def zeros(shape: tuple[int, ...], dtype: Any, device: Any) -> Array:
    return jnp.zeros(shape, jax.dtypes.canonicalize_dtype(dtype), device=device)


def take(array: Array, rows: Array) -> Array:
    return array[rows]


def gather(array: Array, rows: Array) -> Array:
    return _gather(array, rows[_rounded_up(len(rows))])[: len(rows)]


def assign(array: Array, rows: Array, values: Array) -> Array:
    entries = _rounded_up(len(rows))
    return _assign(
        array, rows[entries], values[entries] if isinstance(values, np.ndarray) else _gather(values, entries)
    )


def _rounded_up(count: int) -> Array:
    """Indices that repeat the last entry up to a power of two, so that few shapes are compiled."""
    return np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)


_gather = jax.jit(lambda array, rows: array[rows])
_assign = jax.jit(lambda array, rows, values: array.at[rows].set(values.astype(array.dtype)), donate_argnums=0)


def find_device(name: str) -> Any:
    try:
        return jax.devices(None if name == "auto" else name)[0]
    except RuntimeError:
        raise InputError(f"JAX finds no {name} device; use device: auto, or install JAX for it") from None


def to_device(value: Nested, device: Any) -> Nested:
    return jax.device_put(value, device)


def to_numpy(value: Nested) -> Nested:
    return jax.tree.map(np.asarray, value)
