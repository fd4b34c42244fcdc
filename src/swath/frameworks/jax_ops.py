"""JAX's side of the seam."""

import signal
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxlib import xla_client

from swath.errors import InputError
from swath.frameworks import LEAST_VARIANCE, jax_convolutions
from swath.nested import Array, Nested, Weights

xp = jnp
matmul = jnp.matmul
tanh = jnp.tanh
relu = jax.nn.relu
log_softmax = jax.nn.log_softmax
stop_gradient = jax.lax.stop_gradient
split_sizes = jax.lax.split


def dense(x: Array, weight: Array, bias: Array) -> Array:
    is_narrow = x.ndim == weight.ndim == 2 and x.dtype == weight.dtype and 1 < weight.shape[1] <= weight.shape[0] // 4
    return (_narrowing(x, weight) if is_narrow else x @ weight) + bias


@jax.custom_jvp
def _narrowing(x: Array, weight: Array) -> Array:
    """On a CPU, the gradient of a layer with few outputs takes a tenth of the time if it is worked out transposed."""
    return x @ weight


@_narrowing.defjvp
def _narrowing_change(inputs: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    (x, weight), (of_x, of_weight) = inputs, changes
    apart: Any = jax.lax.optimization_barrier  # or XLA would fold the transposes back in
    return x @ weight, of_x @ weight + apart(apart(of_weight.T) @ x.T).T


@jax.custom_jvp
def standardized(x: Array) -> Array:
    return _standardized(x)[0]


def _standardized(x: Array) -> tuple[Array, Array]:
    centred = x - x.mean(-1, keepdims=True)
    factor = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + LEAST_VARIANCE)
    return centred * factor, factor


@standardized.defjvp
def _standardized_change(inputs: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    (y, factor), (change,) = _standardized(*inputs), changes
    return y, factor * (change - change.mean(-1, keepdims=True) - y * (change * y).mean(-1, keepdims=True))


def stacked(layers: Callable[[Weights, Array], Array], weights: Weights, x: Array) -> Array:
    count = len(next(iter(weights.values())))
    # Left to itself, XLA multiplies a common input by all weights side by side, and transposes in each later step.
    return layers(weights, jnp.broadcast_to(x, (count, *x.shape[-2:])))


def sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5


def huber(errors: Array) -> Array:
    return jnp.where(jnp.abs(errors) < 1, 0.5 * errors * errors, jnp.abs(errors) - 0.5)


def pick(values: Array, indices: Array) -> Array:
    # The gradient of a gather is a scatter, which is slower on the CPU than this.
    return jnp.where(indices[..., None] == jnp.arange(values.shape[-1]), values, 0.0).sum(axis=-1)


def split(x: Array, parts: int) -> list[Array]:
    return jnp.split(x, parts, axis=-1)


def convolve(x: Array, kernel: Array, bias: Array, stride: int, padding: int) -> Array:
    return jax_convolutions.convolve(x, kernel, stride, padding) + bias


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


def zeros(like: Nested, size: int, device: Any) -> Nested:
    leaves, structure = jax.tree.flatten(like)
    kinds = tuple(((size, *x.shape[1:]), jax.dtypes.canonicalize_dtype(x.dtype)) for x in leaves)
    return jax.tree.unflatten(structure, _zeros(kinds, jax.device_put(np.int32(0), device)))


@partial(jax.jit, static_argnums=0)
def _zeros(kinds: Any, zero: Array) -> list[Array]:
    """They are made where `zero` is. `jnp.zeros` would touch the default device, and compile for each."""
    return [jnp.full(shape, zero, dtype) for shape, dtype in kinds]


def take(array: Array, rows: Array) -> Array:
    return array[rows]


def gather(columns: Nested, rows: Array) -> Nested:
    return jax.tree.map(lambda x: np.asarray(x)[: len(rows)], _gather(columns, rows[_rounded_up(len(rows))]))


def assign(columns: Nested, rows: Array, values: Nested) -> Nested:
    entries = _rounded_up(len(rows))
    values = jax.tree.map(lambda x: x[entries] if isinstance(x, np.ndarray) else _gather(x, entries), values)
    return _assign(columns, rows[entries], values)


def _rounded_up(count: int) -> Array:
    """Indices that repeat the last entry up to a power of two, and at least 32, so that few shapes are compiled."""
    return np.minimum(np.arange(1 << max(count - 1, 31).bit_length()), count - 1)


@jax.jit
def _gather(columns: Nested, rows: Array) -> Nested:
    return jax.tree.map(lambda x: x[rows], columns)


@partial(jax.jit, donate_argnums=0)
def _assign(columns: Nested, rows: Array, values: Nested) -> Nested:
    return jax.tree.map(lambda x, new: x.at[rows].set(new.astype(x.dtype)), columns, values)


def compiled(function: Callable[..., Any], convolves_on: Any = None, **options: Any) -> Callable[..., Any]:
    for_xla = convolves_on and compiler_options(convolves_on.platform == "cpu", convolves=True)
    return jax.jit(function, compiler_options=for_xla, **options)


@cache
def compiler_options(on_cpu: bool, convolves: bool) -> dict[str, Any]:
    """Those that this version of XLA knows: on the CPU for speed, and on a GPU for results that repeat."""
    options: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # small steps, one after another
    }
    if convolves:  # the default list has convolutions too, which then take up to four times as long
        kinds = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
        options["xla_cpu_experimental_ynn_fusion_type"] = kinds
    if not on_cpu:
        options = {"xla_gpu_deterministic_ops": True}

    def known(name: str) -> bool:
        try:
            with jax.default_device(own_device("cpu")):
                jax.jit(lambda: 0, compiler_options={name: options[name]})()
        except RuntimeError:
            return False
        return True

    return {name: value for name, value in options.items() if known(name)}


def find_device(name: str) -> Any:
    try:
        return jax.devices(None if name == "auto" else name)[0]
    except RuntimeError as error:
        cure = "use device: cpu, or install JAX for it"
        raise InputError(f"JAX finds no {name.replace('auto', 'default')} device; {cure}. {error}") from None


def own_device(name: str) -> Any:
    return cpu_devices(1)[0] if name == "cpu" or find_device(name).platform == "cpu" else find_device(name)


@cache
def cpu_devices(count: int) -> list[Any]:
    """Of a client apart from JAX's, which opens every GPU too and can be set up only for the whole process."""
    # Its threads inherit this mask. A signal must not reach one in a matrix product; see `training/signals.py`.
    crashes = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - crashes)
    try:
        # Every result is needed at once, so handing a step to another thread only adds two switches.
        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=count)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return list(client.devices())


def name_of(device: Any) -> str:
    return str(device.device_kind)


def to_device(value: Nested, device: Any) -> Nested:
    return jax.device_put(value, device)


def to_numpy(value: Nested) -> Nested:
    return jax.tree.map(np.asarray, value)
