"""What a framework must do for the learner: run Adam over a stack of minibatches."""

import importlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol

import numpy as np

from swath.errors import InputError, whole_number
from swath.frameworks import framework_of, load_framework
from swath.nested import Array, Nested, Weights
from swath.networks.predictions import TARGET as TARGET


@dataclass(frozen=True)
class Objective:
    loss: Callable[[Weights, Nested, Nested, dict[str, Array]], tuple[Array, dict[str, Array]]]
    """`(weights, data, minibatch, settings)` to a loss and metrics. A metric `stop` above 0 ends the update."""
    max_grad_norm: float | None = None
    adam_epsilon: float = 1e-8
    targets: tuple[str, ...] = ()
    """Prefixes of the weights that have slow copies."""
    target_tau: float = 1.0
    target_every: int = 1
    """After every so many steps, the copies move `target_tau` of the way to the weights."""
    heavy: bool = False
    """Whether the network has convolutions, or is the user's."""

    def __post_init__(self) -> None:
        whole_number(self.target_every, "target_every", 1)
        for name, most in {"max_grad_norm": math.inf, "adam_epsilon": math.inf, "target_tau": 1}.items():
            if (x := getattr(self, name)) is not None and not (isinstance(x, Real) and 0 <= float(x) <= most):
                raise InputError(f"{name} must be a number from 0 to {most}, not {x!r}")


class Layout:
    """Weights as one vector, so that clipping, Adam and the slow copies each take one pass."""

    def __init__(self, weights: Weights, targets: tuple[str, ...]) -> None:
        self.names = sorted(weights, key=lambda name: (not name.startswith(targets), name))
        self.shapes = [weights[name].shape for name in self.names]
        self.sizes = [weights[name].size for name in self.names]
        self.target_size = sum(weights[name].size for name in self.names if name.startswith(targets))
        self._ends = list(itertools.accumulate(self.sizes))

    def pack(self, weights: Weights) -> Array:
        return np.concatenate([np.ravel(weights[name]) for name in self.names], dtype=np.float32)

    def unpack(self, vector: Array, prefix: str = "") -> Weights:
        """The weights in a whole vector, or in the start of one that holds the slow copies."""
        count = self._ends.index(len(vector)) + 1 if len(vector) else 0
        parts = framework_of(vector).split_sizes(vector, self.sizes[:count]) if count else []
        named = zip(self.names, parts, self.shapes, strict=False)
        return {prefix + name: part.reshape(shape) if len(shape) != 1 else part for name, part, shape in named}


class Optimizer(Protocol):
    """State is `weights`, `targets`, `mean` and `variance` as vectors, and `steps`, under either framework."""

    device: Any

    def put(self, value: Nested) -> Nested:
        """NumPy arrays on the learner's device."""

    def run(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> dict[str, Array]:
        """One step for each of the first `count` entries of `minibatches`. Metrics have one entry per step taken."""

    def call(self, function: Callable[..., Nested], fixed: Weights, *arguments: Nested) -> Nested:
        """`function(weights, *arguments)` without gradients, left on the device."""

    def keep(self) -> Callable[[], None]:
        """What brings the present state back after later steps."""

    def vector(self) -> Array:
        """The weights, in NumPy."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...

    def close(self) -> None: ...


def make_optimizer(framework: str, objective: Objective, layout: Layout, vector: Array, **placement: Any) -> Optimizer:
    load_framework(framework)
    module = importlib.import_module(f"swath.learning.{framework}_optimizer")
    optimizer: Optimizer = module.make(objective, layout, **placement)
    zeros = np.zeros_like(vector)
    state = {"weights": vector, "targets": vector[: layout.target_size], "mean": zeros, "variance": zeros}
    optimizer.set_state(state | {"steps": 0})
    return optimizer
