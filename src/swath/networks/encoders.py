"""The built-in encoder."""

import math
from collections.abc import Mapping

import numpy as np

from swath import nested
from swath.connectors.observations import flatten
from swath.episodes.spaces import channel_axis
from swath.frameworks import namespace
from swath.frameworks.maths import as_float
from swath.nested import Array, Nested, Weights
from swath.networks.cnns import CNNS, is_large
from swath.networks.parts import Encoder, Mounted, make_part
from swath.networks.settings import NetworkSettings


class FieldEncoder(Encoder):
    """Each image goes through a CNN of its own, as bytes if it is bytes. All else is flattened, and all are joined."""

    def __init__(self, example: Nested, settings: NetworkSettings, backgrounds: Mapping[str, Array]) -> None:
        self._cnns: dict[str, Mounted] = {}
        self.size = 0
        for path, leaf in nested.named_leaves(example, "input"):
            if channel_axis(shape := leaf.shape[1:]) is not None:
                kind = settings.cnn or ("nature" if is_large(shape) else "small")
                cnn = make_part(kind, "cnn", CNNS, input_shape=shape, layer_norm=settings.layer_norm)
                field = "observation" + path.removeprefix("input")
                # A history with actions puts the observation's fields under a key of its own.
                cnn.background = backgrounds.get(field, backgrounds.get(field.replace(".observations", "", 1)))
                self._cnns[path] = Mounted(cnn, "cnn", f"{path}/", "images")
            self.size += self._cnns[path].size if path in self._cnns else math.prod(shape)
        self.convolves = bool(self._cnns)

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        return {name: value for cnn in self._cnns.values() for name, value in cnn.start(rng)[0].items()}

    def __call__(self, weights: Weights, inputs: Nested) -> Array:
        def encode(path: str, x: Array) -> Array:
            if path not in self._cnns:
                return x
            return self._cnns[path](weights, x if x.dtype == namespace(x).uint8 else as_float(x))

        return flatten(nested.map_named(encode, inputs, "input"))
