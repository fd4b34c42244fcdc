"""The few built-in layers. Each holds only names and sizes; weights are passed in."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from swath.episodes.spaces import channel_axis
from swath.errors import InputError, suggest
from swath.frameworks import framework_of, namespace
from swath.frameworks.maths import sigmoid
from swath.nested import Array, Weights

MAX_WEIGHTS = 250_000_000
"""In one MLP."""


def orthogonal(rng: np.random.Generator, inputs: int, outputs: int, gain: float) -> Array:
    """A random `(inputs, outputs)` matrix with orthonormal rows or columns, times `gain`."""
    q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
    q *= np.sign(np.diag(r))
    return np.ascontiguousarray(gain * (q if inputs >= outputs else q.T), np.float32)


def uniform(rng: np.random.Generator, inputs: int, *shape: int) -> Array:
    """Values within `1 / sqrt(inputs)` of zero."""
    return (rng.uniform(-1, 1, shape) / math.sqrt(inputs)).astype(np.float32)


class MLP:
    """Dense layers of these `sizes`, input first, with an activation between them.

    With a `gain` for the last layer, weights start orthogonal, which suits policy gradients.
    """

    def __init__(self, name: str, sizes: Sequence[int], activation: str = "tanh", gain: float | None = None):
        if activation not in (known := ("tanh", "relu")):
            raise InputError(f"unknown activation {activation}; {suggest(activation, known)}")
        self._shapes = list(itertools.pairwise(sizes))
        if (count := sum(map(math.prod, self._shapes))) > MAX_WEIGHTS:
            raise InputError(
                f"the layers of {name}, of sizes {list(sizes)}, would have {count:,} weights, and the limit is "
                f"{MAX_WEIGHTS:,}; lower network.hidden, or make the inputs smaller"
            )
        self._names = [(f"{name}/{i}/weight", f"{name}/{i}/bias") for i in range(len(self._shapes))]
        self._activation, self._gain = activation, gain

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        weights = {}
        for (weight, bias), (inputs, outputs) in zip(self._names, self._shapes, strict=True):
            if self._gain is None:
                weights[weight], weights[bias] = (uniform(rng, inputs, inputs, outputs), uniform(rng, inputs, outputs))
            else:
                gain = self._gain if weight == self._names[-1][0] else math.sqrt(2)
                weights[weight], weights[bias] = (orthogonal(rng, inputs, outputs, gain), np.zeros(outputs, np.float32))
        return weights

    def __call__(self, weights: Weights, x: Array) -> Array:
        ops = framework_of(x)
        if x.ndim > 2:  # folded once here, not in every layer
            return self(weights, x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)
        activation = ops.relu if self._activation == "relu" else ops.tanh
        for weight, bias in self._names[:-1]:
            x = activation(ops.dense(x, weights[weight], weights[bias]))
        weight, bias = self._names[-1]
        return ops.dense(x, weights[weight], weights[bias])


class CNN:
    """Images of one `shape` to `size` features: the network of Mnih et al. (2015), or a lesser one if small."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self._name, self._axis = name, channel_axis(shape)
        height, width, self._channels = shape if self._axis == 2 else (*shape[-2:], math.prod(shape[:-2]))
        large = min(height, width) >= 36
        self._layers = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if large else [(16, 3, 1), (32, 3, 1)]
        """Filters, kernel size and stride."""
        self.size = 512 if large else 128
        for _, kernel, stride in self._layers:
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self._flat = height * width * self._layers[-1][0]
        self._dense = MLP(f"{name}/dense", [self._flat, self.size], gain=math.sqrt(2))

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        weights, channels = {}, self._channels
        for index, (filters, size, _) in enumerate(self._layers):
            kernel = orthogonal(rng, size * size * channels, filters, math.sqrt(2))
            weights[f"{self._name}/{index}/kernel"] = kernel.reshape(size, size, channels, filters)
            weights[f"{self._name}/{index}/bias"] = np.zeros(filters, np.float32)
            channels = filters
        return weights | self._dense.initial_weights(rng)

    def __call__(self, weights: Weights, x: Array) -> Array:
        ops = framework_of(x)
        if self._axis != 2:
            x = x[..., None] if self._axis == -1 else ops.xp.permute_dims(x, (0, 2, 3, 1))
        for index, (_, _, stride) in enumerate(self._layers):
            kernel, bias = weights[f"{self._name}/{index}/kernel"], weights[f"{self._name}/{index}/bias"]
            x = ops.relu(ops.convolve(x, kernel, bias, stride))
        return ops.relu(self._dense(weights, ops.xp.reshape(x, (-1, self._flat))))


class Memory:
    """An LSTM or a GRU of `size` units. Its state is one vector, which begins with its output."""

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        self.size, self._inputs = size, inputs
        self.state_size, self._gates = (2 * size, 4) if kind == "lstm" else (size, 3)
        self._cell: Callable[[Array, Array, Array], Array] = _lstm if kind == "lstm" else _gru

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        def per_gate(inputs: int) -> Array:
            return np.concatenate([orthogonal(rng, inputs, self.size, 1.0) for _ in range(self._gates)], axis=1)

        bias = np.zeros(self._gates * self.size, np.float32)
        bias[: self.size] = 1.0  # both cells' first gate keeps the old state, so they start by remembering
        return {"memory/input": per_gate(self._inputs), "memory/recurrent": per_gate(self.size), "memory/bias": bias}

    def step(self, weights: Weights, x: Array, state: Array) -> Array:
        """The next state."""
        return self._cell(self._project(weights, x), state, weights["memory/recurrent"])

    def unroll(self, weights: Weights, x: Array, stored: Array, carry: Array, first: Array | None = None) -> Array:
        """The state after each of `(N, T, ...)` steps. Where `carry` is false, a step starts from `stored`."""
        ops = framework_of(x)

        def step(state: Array, inputs: tuple[Array, ...]) -> Array:
            projected, stored, carry = inputs
            return self._cell(projected, ops.xp.where(carry, state, stored), weights["memory/recurrent"])

        inputs = self._project(weights, _swap(x)), _swap(stored), _swap(carry[..., None])
        return _swap(ops.scan(step, stored[:, 0, :] if first is None else first, inputs))

    def _project(self, weights: Weights, x: Array) -> Array:
        return framework_of(x).dense(x, weights["memory/input"], weights["memory/bias"])


def _swap(x: Array) -> Array:
    return namespace(x).permute_dims(x, (1, 0, 2))


def _lstm(projected: Array, state: Array, recurrent: Array) -> Array:
    ops = framework_of(state)
    output, cell = ops.split(state, 2)
    keep, write, read, candidate = ops.split(ops.dense(output, recurrent, projected), 4)
    cell = sigmoid(keep) * cell + sigmoid(write) * ops.xp.tanh(candidate)
    return ops.xp.concat([sigmoid(read) * ops.xp.tanh(cell), cell], axis=-1)


def _gru(projected: Array, state: Array, recurrent: Array) -> Array:
    ops = framework_of(state)
    (keep, read, candidate), own = ops.split(projected, 3), ops.split(ops.matmul(state, recurrent), 3)
    candidate = ops.xp.tanh(candidate + sigmoid(read + own[1]) * own[2])
    return candidate + sigmoid(keep + own[0]) * (state - candidate)
