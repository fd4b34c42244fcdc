"""Noisy networks (Fortunato et al., 2018): factorised Gaussian noise on dense layers, of a size that is learnt."""

import itertools
import math

import numpy as np

from swath.frameworks import framework_of
from swath.nested import Array, Weights

DEVIATION = "deviation/"
"""The prefix of the sizes. They are the learner's and not the policy's, which therefore acts without noise."""


class WeightNoise:
    """For the built-in dense layers among a policy's `weights`."""

    def __init__(self, weights: Weights) -> None:
        own = {name: x for name, x in weights.items() if name.startswith(("actor/", "trunk/")) or "/dense/" in name}
        self._shapes = {name[: -len("weight")]: x.shape for name, x in own.items() if name.endswith("/weight")}
        self._sizes = list(itertools.chain(*self._shapes.values()))

    def initial_weights(self) -> Weights:
        return {
            DEVIATION + layer + name: np.full(shape, 0.5 / math.sqrt(inputs), np.float32)
            for layer, (inputs, outputs) in self._shapes.items()
            for name, shape in (("weight", (inputs, outputs)), ("bias", outputs))
        }

    def draw(self, rng: np.random.Generator, *axes: int) -> Array:
        """A factor for each input and output of each layer."""
        normal = rng.standard_normal((*axes, sum(self._sizes)), np.float32)
        return np.copysign(np.sqrt(np.abs(normal)), normal)

    def applied(self, weights: Weights, factors: Array, prefix: str = "") -> Weights:
        """The noisy layers' weights, if there are any with this prefix."""
        noisy, parts = {}, framework_of(factors).split_sizes(factors, self._sizes)
        for layer, inputs, outputs in zip(self._shapes, parts[::2], parts[1::2], strict=True):
            for name, noise in (("weight", inputs[:, None] * outputs), ("bias", outputs)):
                if (deviation := weights.get(prefix + DEVIATION + layer + name)) is not None:
                    noisy[prefix + layer + name] = weights[prefix + layer + name] + deviation * noise
        return noisy
