"""A user's encoder, memory and heads, written on the array API, in a module that other processes can import."""

from dataclasses import dataclass

import numpy as np

import swath


@dataclass
class Waves:
    """It is no subclass of `swath.Encoder`, and need not be."""

    input_shape: list
    size: int = 6
    pitch: float = 1.0

    def initial_weights(self, rng):
        return {"frequencies": rng.normal(size=(self.input_shape[0], self.size))}

    def __call__(self, weights, inputs):
        return swath.namespace(inputs).sin(self.pitch * inputs @ weights["frequencies"])


class Average:
    def __init__(self, input_size, size):
        self.size, self.layer = size, swath.MLP("in", [input_size, size])

    def initial_weights(self, rng):
        return self.layer.initial_weights(rng) | {"keep": np.zeros(self.size)}

    def __call__(self, weights, x, state):
        keep = swath.sigmoid(weights["keep"])
        return keep * state + (1 - keep) * self.layer(weights, x)


@dataclass
class Laplace(swath.Distribution):
    middle: swath.Array
    log_scale: swath.Array

    def mode(self):
        return self.middle

    def sample(self, noise):
        return (self.middle + np.exp(self.log_scale) * noise.generator().laplace(size=self.middle.shape)).astype("f")

    def log_prob(self, actions):
        xp = swath.namespace(actions)
        return xp.sum(-xp.abs(actions - self.middle) * xp.exp(-self.log_scale) - self.log_scale - 0.693147, axis=-1)

    def entropy(self):
        return swath.namespace(self.middle).sum(0 * self.middle + self.log_scale + 1.693147, axis=-1)


class LaplaceHead(swath.Head):
    def __init__(self, action_space):
        self.size = action_space.shape[0]

    def initial_weights(self, rng):
        return {"log_scale": np.zeros(self.size)}

    def __call__(self, weights, outputs, masks):
        return Laplace(outputs, weights["log_scale"])


@dataclass
class Quantiles:
    quantiles: swath.Array

    @property
    def outputs(self):
        return swath.namespace(self.quantiles).mean(self.quantiles, axis=-1)

    def mode(self):
        return swath.namespace(self.quantiles).argmax(self.outputs, axis=-1)


class QuantileHead(swath.Head):
    replaces = "q"

    def __init__(self, action_space, count=4):
        self.shape, self.size = (int(action_space.n), count), int(action_space.n) * count

    def __call__(self, weights, outputs, masks):
        return Quantiles(swath.namespace(outputs).reshape(outputs, (-1, *outputs.shape[1:-1], *self.shape)))


PARTS = {"encoder": {Waves: {"pitch": 0.5}}, "memory": Average, "head": LaplaceHead}
