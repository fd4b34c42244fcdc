"""The few built-in layers. Each holds only names and sizes; weights are passed in."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from swath.errors import InputError, suggest
from swath.frameworks import Framework, framework_of, load_framework, namespace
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


def _elu(x: Array) -> Array:
    xp = namespace(x)
    return xp.where(x > 0, x, xp.exp(xp.where(x > 0, 0.0, x)) - 1)


ACTIVATIONS: dict[str, Callable[[Array], Array] | None] = {
    **dict.fromkeys(("tanh", "relu")),  # each framework's own
    "elu": _elu,
    "gelu": lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),  # the tanh form
    "silu": lambda x: x * sigmoid(x),
}


class MLP:
    """A multilayer perceptron: dense layers of these `sizes`, the input's first, with an activation between them.

    If the last layer's `gain` is given, weights are initialized orthogonally, which suits policy gradients.
    `layer_norm` applies before each activation. `residual` adds a skip connection around each hidden layer that is as
    wide as the one before. `count` stacks that many networks along a new first axis of the weights and the result.
    """

    def __init__(
        self,
        name: str,
        sizes: Sequence[int],
        activation: str = "tanh",
        gain: float | None = None,
        *,
        layer_norm: bool = False,
        residual: bool = False,
        count: int | None = None,
    ) -> None:
        if activation not in ACTIVATIONS:
            raise InputError(f"unknown activation {activation}; {suggest(activation, ACTIVATIONS)}")
        self.size, self._shapes = sizes[-1], list(itertools.pairwise(sizes))
        if (total := (count or 1) * sum(map(math.prod, self._shapes))) > MAX_WEIGHTS:
            raise InputError(
                f"the layers of {name or 'a part'}, of sizes {list(sizes)}, would have {total:,} weights, and the "
                f"limit is {MAX_WEIGHTS:,}; lower network.hidden, or make the inputs smaller"
            )
        self._activation, self._gain, self._layer_norm, self._count = activation, gain, layer_norm, count
        self._layers: list[tuple[Any, ...]] = [
            (
                *(f"{name}/{i}/{key}".lstrip("/") for key in ("weight", "bias", "scale", "shift")),
                residual and i > 0 and a == b,
            )
            for i, (a, b) in enumerate(self._shapes)
        ]
        self._hidden, names = self._layers[:-1], [each[:2] for each in self._layers]
        is_plain = activation in ("tanh", "relu") and not (layer_norm or residual or count)
        self._plain = (self._activation_in(load_framework("numpy")), names[:-1], names[-1]) if is_plain else None

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        if self._count is None:
            return self._draw(rng)
        members = [self._draw(rng) for _ in range(self._count)]
        return {name: np.stack([np.atleast_2d(each[name]) for each in members]) for name in members[0]}

    def __call__(self, weights: Weights, x: Array) -> Array:
        if x.ndim > 2:  # folded once here, not in every layer
            *axes, size = x.shape
            folded = self(weights, x.reshape(-1, size))
            return folded.reshape(*axes, -1) if self._count is None else folded.reshape(self._count, *axes, -1)
        return self.layers(weights, x) if self._count is None else self.stack(weights, x)

    def stack(self, weights: Weights, x: Array) -> Array:
        """With a `count`: the outputs for common inputs `(B, n)`, or for each network's own, `(count, B, n)`."""
        own = {name: weights[name] for layer in self._layers for name in layer[:4] if name in weights}
        return framework_of(x).stacked(self.layers, own, x)

    def activate(self, x: Array) -> Array:
        return self._activation_in(framework_of(x))(x)

    def layers(self, weights: Weights, x: Array, to_the_end: bool = True) -> Array:
        """The output, or else that of the last hidden layer."""
        ops = framework_of(x)
        activation = self._activation_in(ops)
        for weight, bias, scale, shift, adds in self._hidden:
            y = ops.dense(x, weights[weight], weights[bias])
            if self._layer_norm:
                y = ops.standardized(y) * weights[scale] + weights[shift]
            x = x + activation(y) if adds else activation(y)
        last = self._layers[-1]
        return ops.dense(x, weights[last[0]], weights[last[1]]) if to_the_end else x

    def acting(self, weights: Weights, x: Array) -> Array:
        """`layers` for an actor's `(B, n)`, with a shorter path for a plain network in NumPy, as workers run it."""
        if type(x) is not np.ndarray or self._plain is None:
            return self.layers(weights, x)
        activation, hidden, (weight, bias) = self._plain
        y = x[0] if len(x) == 1 else x  # broadcasting a bias takes three times as long as adding it
        for inner, inner_bias in hidden:
            y = y.dot(weights[inner])
            y += weights[inner_bias]
            y = activation(y)
        y = y.dot(weights[weight])
        y += weights[bias]
        return y if y.ndim == 2 else y[None]

    def _activation_in(self, ops: Framework) -> Callable[[Array], Array]:
        return ACTIVATIONS[self._activation] or getattr(ops, self._activation)

    def _draw(self, rng: np.random.Generator) -> Weights:
        weights = {}
        for (weight, bias, scale, shift, _), (inputs, outputs) in zip(self._layers, self._shapes, strict=True):
            is_last, zeros = weight == self._layers[-1][0], np.zeros(outputs, np.float32)
            if self._gain is None:
                weights[weight], weights[bias] = uniform(rng, inputs, inputs, outputs), uniform(rng, inputs, outputs)
            elif outputs:
                weights[weight] = orthogonal(rng, inputs, outputs, self._gain if is_last else math.sqrt(2))
                weights[bias] = zeros
            if self._layer_norm and not is_last:
                weights[scale], weights[shift] = zeros + 1, zeros.copy()
        return weights


class Trunk(MLP):
    """Hidden layers with no output layer after them."""

    def __init__(self, name: str, sizes: Sequence[int], **options: Any) -> None:
        super().__init__(name, [*sizes, 0], **options)
        self.size = sizes[-1]

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        return {name: x for name, x in super().initial_weights(rng).items() if x.size}

    def __call__(self, weights: Weights, x: Array) -> Array:
        return self.layers(weights, x, to_the_end=False)
