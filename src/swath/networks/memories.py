"""The built-in recurrent cells, and how any cell is run along a sequence."""

import numpy as np

from swath.frameworks import framework_of, namespace
from swath.frameworks.maths import sigmoid
from swath.nested import Array, Weights
from swath.networks.layers import orthogonal
from swath.networks.parts import Memory, Mounted


class _Gated(Memory):
    gates: int

    def __init__(self, input_size: int, size: int) -> None:
        self._input_size, self.size = input_size, size

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        def per_gate(inputs: int) -> Array:
            return np.concatenate([orthogonal(rng, inputs, self.size, 1.0) for _ in range(self.gates)], axis=1)

        bias = np.zeros(self.gates * self.size, np.float32)
        bias[: self.size] = 1.0  # both cells' first gate keeps the old state, so they start by remembering
        return {"input": per_gate(self._input_size), "recurrent": per_gate(self.size), "bias": bias}

    def project(self, weights: Weights, features: Array) -> Array:
        return framework_of(features).dense(features, weights["input"], weights["bias"])


class LSTM(_Gated):
    gates = 4

    @property
    def state_size(self) -> int:
        return 2 * self.size

    def __call__(self, weights: Weights, x: Array, state: Array) -> Array:
        ops = framework_of(state)
        output, cell = ops.split(state, 2)
        keep, write, read, candidate = ops.split(ops.dense(output, weights["recurrent"], x), 4)
        cell = sigmoid(keep) * cell + sigmoid(write) * ops.xp.tanh(candidate)
        return ops.xp.concat([sigmoid(read) * ops.xp.tanh(cell), cell], axis=-1)


class GRU(_Gated):
    gates = 3

    def __call__(self, weights: Weights, x: Array, state: Array) -> Array:
        ops = framework_of(state)
        (keep, read, candidate), own = ops.split(x, 3), ops.split(ops.matmul(state, weights["recurrent"]), 3)
        candidate = ops.xp.tanh(candidate + sigmoid(read + own[1]) * own[2])
        return candidate + sigmoid(keep + own[0]) * (state - candidate)


MEMORIES = {"lstm": LSTM, "gru": GRU}


class Recurrence(Mounted):
    """A network's memory, for one step or for sequences."""

    def __init__(self, cell: Memory) -> None:
        super().__init__(cell, "memory", "memory/", "x", "state")
        self.state_size: int = getattr(cell, "state_size", self.size)
        self._project = getattr(cell, "project", None)

    def step(self, weights: Weights, features: Array, state: Array) -> Array:
        return self(weights, features, state, method=self._step)

    def unroll(self, weights: Weights, x: Array, stored: Array, carry: Array, first: Array | None = None) -> Array:
        """The state after each of `(N, T, ...)` steps. Where `carry` is false, a step starts from `stored`."""
        return self(weights, x, stored, carry, stored[:, 0, :] if first is None else first, method=self._unroll)

    def _step(self, own: Weights, features: Array, state: Array) -> Array:
        return self.part(own, self._project(own, features) if self._project else features, state)

    def _unroll(self, own: Weights, x: Array, stored: Array, carry: Array, first: Array) -> Array:
        ops = framework_of(x)

        def step(state: Array, inputs: tuple[Array, ...]) -> Array:
            projected, stored, carry = inputs
            return self.part(own, projected, ops.xp.where(carry, state, stored))

        x = self._project(own, _swap(x)) if self._project else _swap(x)
        return _swap(ops.scan(step, first, (x, _swap(stored), _swap(carry[..., None]))))


def _swap(x: Array) -> Array:
    return namespace(x).permute_dims(x, (1, 0, 2))
