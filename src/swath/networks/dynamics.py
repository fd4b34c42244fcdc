"""`Dynamics`: the networks of a learnt model of the env, as a pure function of their weights."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.envs.calibration import true_bounds
from swath.episodes import spaces
from swath.errors import InputError
from swath.frameworks import namespace
from swath.frameworks.maths import as_float, softplus
from swath.nested import Array, Nested, Weights
from swath.networks.layers import MLP

LOG_VARIANCES = (-10.0, 0.5)
"""Soft bounds, for changes that have been standardised."""


class Vectors:
    """Values of a space of float Boxes as flat vectors, and back."""

    def __init__(self, space: gymnasium.Space[Any], name: str) -> None:
        self.space, self._fields = space, spaces.fields(space, name)
        for field, leaf in nested.named_leaves(self._fields, name):
            if not isinstance(leaf, gymnasium.spaces.Box) or np.dtype(leaf.dtype).kind != "f":
                raise InputError(f"a model of the dynamics needs Boxes of floats, and {field} is {leaf}")
        self._sizes = nested.map_leaves(lambda leaf: math.prod(leaf.shape), self._fields)
        self.size = sum(nested.leaves(self._sizes))

    def flat(self, values: Nested) -> Array:
        def flatten(leaf: Any, x: Array) -> Array:
            return namespace(x).reshape(as_float(x), (*x.shape[: x.ndim - len(leaf.shape)], math.prod(leaf.shape)))

        parts = nested.leaves(nested.map_leaves(flatten, self._fields, values))
        return namespace(parts[0]).concat(parts, axis=-1)

    def shaped(self, flat: Array) -> Nested:
        """From NumPy vectors `(B, size)`, as float32 within the space's bounds."""

        def shape(leaf: Any, x: Array) -> Array:
            x = np.clip(x.reshape(-1, *leaf.shape), leaf.low, leaf.high).astype(np.float32)
            inwards = np.where(x > leaf.high, -np.inf, np.where(x < leaf.low, np.inf, x))  # a bound may round outwards
            return np.nextafter(x, inwards.astype(np.float32))

        return nested.map_leaves(shape, self._fields, spaces.split_last_axis(flat, self._sizes))

    def clipped(self, flat: Array) -> Array:
        return np.clip(flat, *self._bounds)

    @cached_property
    def _bounds(self) -> list[Array]:
        boxes = nested.leaves(self._fields)
        return [
            np.concatenate([np.ravel(x) for x in side], dtype=np.float32)
            for side in zip(*map(true_bounds, boxes), strict=True)
        ]


class Dynamics:
    """Each of its `members` gives a Gaussian over a step's change and reward, and its chance to terminate."""

    def __init__(
        self,
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        members: int,
        hidden: Sequence[int],
    ) -> None:
        self.observations, self.actions = Vectors(observation_space, "observation"), Vectors(action_space, "action")
        self.sizes = {"inputs": self.observations.size + self.actions.size, "outcomes": self.observations.size + 1}
        """An outcome is the observation's change followed by the reward."""
        self.mlp = MLP("", [self.sizes["inputs"], *hidden, 2 * self.sizes["outcomes"] + 1], "silu", count=members)

    def blank_weights(self) -> Weights:
        """Zeros in the shapes of the weights, and of the statistics that standardise inputs and outcomes."""
        shapes = {name: x.shape for name, x in self.mlp.initial_weights(np.random.default_rng(0)).items()}
        shapes |= {f"{name}/{moment}": size for name, size in self.sizes.items() for moment in ("mean", "std")}
        return {name: np.zeros(shape, np.float32) for name, shape in (shapes | {"log_odds": 1}).items()}

    def predict(self, weights: Weights, observations: Array, actions: Array) -> tuple[Array, Array, Array]:
        """From vectors `(members, B, ...)`: the mean and log variance of the standardised outcome, and the logit of
        terminating.
        """
        x, (low, high), size = self._outputs(weights, observations, actions), LOG_VARIANCES, self.sizes["outcomes"]
        log_variance = low + softplus(high - softplus(high - x[..., size:-1]) - low)
        return x[..., :size], log_variance, x[..., -1] + weights["log_odds"]

    def expect(self, weights: Weights, observations: Array, actions: Array) -> tuple[Array, Array]:
        """The same without the variance."""
        x = self._outputs(weights, observations, actions)
        return x[..., : self.sizes["outcomes"]], x[..., -1] + weights["log_odds"]

    def _outputs(self, weights: Weights, observations: Array, actions: Array) -> Array:
        x = namespace(observations).concat([observations, actions], axis=-1)
        return self.mlp.stack(weights, (x - weights["inputs/mean"]) / weights["inputs/std"])
