"""The built-in encoder."""

import math

import numpy as np

from swath import nested
from swath.connectors.observations import flatten
from swath.episodes.spaces import channel_axis
from swath.nested import Array, Nested, Weights
from swath.networks.layers import CNN
from swath.networks.parts import Encoder


class FieldEncoder(Encoder):
    """Each image goes through a CNN of its own. Everything else is flattened, and all are joined."""

    def __init__(self, example: Nested) -> None:
        shapes = {path: leaf.shape[1:] for path, leaf in nested.named_leaves(example, "input")}
        self._cnns = {path: CNN(path, shape) for path, shape in shapes.items() if channel_axis(shape) is not None}
        self.size = sum(self._cnns[path].size if path in self._cnns else math.prod(shapes[path]) for path in shapes)
        self.convolves = bool(self._cnns)

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        return {name: value for cnn in self._cnns.values() for name, value in cnn.initial_weights(rng).items()}

    def __call__(self, weights: Weights, inputs: Nested) -> Array:
        def encode(path: str, x: Array) -> Array:
            return self._cnns[path](weights, x) if path in self._cnns else x

        return flatten(nested.map_named(encode, inputs, "input"))
