"""The learner's step, `step(state, minibatch, settings) → state, metrics`, as each framework must provide it.

The state is the weights, their target copies, the statistics that a loss writes and the rules' own. It stays on its
device. A minibatch is any tree of arrays.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol

import numpy as np

from swath.errors import InputError, LearningError, whole_number
from swath.frameworks import framework_of
from swath.learning.rules import LibraryRule, Move
from swath.nested import Array, Nested, Weights

WRITTEN = "<written>"
"""The prefix of those of a term's metrics that are new values of statistics."""
Term = Callable[[Weights, Nested, Nested, dict[str, Array]], tuple[Array, dict[str, Array]]]
"""`(weights, data, minibatch, settings)` to a loss and metrics. A metric `stop` above 0 ends the update."""


@dataclass(frozen=True)
class Placement:
    """Where a learner runs."""

    framework: str = "jax"
    device: str = "auto"
    learners: int = 1
    acting_device: str = "cpu"
    cluster: dict[str, Any] | None = None
    """The options of the Ray backend, if it is in use."""


@dataclass(frozen=True)
class Objective:
    terms: Sequence[tuple[Term, int]]
    """Each with its period in steps. The first has a period of 1."""
    moves: Sequence[Move]
    max_grad_norm: float | None = None
    target_tau: float = 1.0
    target_every: int = 1
    """After every so many steps, the target copies move `target_tau` of the way to the weights."""
    convolves: bool = False
    convolves_natively: bool = False

    def __post_init__(self) -> None:
        whole_number(self.target_every, "target_every", 1)
        require_number(self.max_grad_norm or 0, "max_grad_norm")
        require_number(self.target_tau, "target_tau", 1)

    @property
    def library_moves(self) -> list[Move]:
        return [move for move in self.moves if isinstance(move.rule, LibraryRule)]


def require_number(x: Any, name: str, most: float = math.inf) -> None:
    if not (isinstance(x, Real) and 0 <= float(x) <= most):
        raise InputError(f"{name} must be a number from 0 to {most}, not {x!r}")


class Layout:
    """Weights as one vector, so that clipping, Adam and the target copies each take one pass.

    `targets` are the prefixes of those that have copies, and `stacked` of those that hold several networks.
    """

    def __init__(self, weights: Weights, targets: tuple[str, ...] = (), stacked: tuple[str, ...] = ()) -> None:
        self.names = sorted(weights, key=lambda name: (not name.startswith(targets), name))
        self.shapes = [weights[name].shape for name in self.names]
        self.sizes = [weights[name].size for name in self.names]
        self.target_size = sum(weights[name].size for name in self.names if name.startswith(targets))
        self._ends, self._stacked = list(itertools.accumulate(self.sizes)), stacked
        self._whole = list(zip(self.names, map(slice, [0, *self._ends], self._ends), self.shapes, strict=True))

    def pack(self, weights: Weights) -> Array:
        return np.concatenate([np.ravel(weights[name]) for name in self.names], dtype=np.float32)

    def unpack(self, vector: Array, prefix: str = "") -> Weights:
        """The weights in a whole vector, or in the start of one that holds the target copies."""
        if type(vector) is np.ndarray and len(vector) == self._ends[-1]:  # as before every fragment
            return {prefix + name: vector[at].reshape(shape) for name, at, shape in self._whole}
        count = self._ends.index(len(vector)) + 1 if len(vector) else 0
        parts = framework_of(vector).split_sizes(vector, self.sizes[:count]) if count else []
        named = zip(self.names, parts, self.shapes, strict=False)
        return {prefix + name: part.reshape(shape) if len(shape) != 1 else part for name, part, shape in named}

    def places(self, names: Iterable[str]) -> dict[str, tuple[slice, tuple[int, ...]]]:
        """Where each weight lies, and its shape. Stacked networks come apart, as a library's rule expects them."""
        places, wanted = dict[str, tuple[slice, tuple[int, ...]]](), set(names)
        for name, shape, size, end in zip(self.names, self.shapes, self.sizes, self._ends, strict=True):
            if name in wanted and name.startswith(self._stacked) and len(shape) == 3:
                each, own = size // shape[0], shape[1:] if name.endswith("weight") else (size // shape[0],)
                places |= {
                    f"{name}/{i}": (slice(at, at + each), own) for i, at in enumerate(range(end - size, end, each))
                }
            elif name in wanted:
                places[name] = slice(end - size, end), shape
        return places

    def spans(self, names: Iterable[str]) -> list[slice]:
        """The fewest stretches of the vector that hold these weights."""
        spans: list[slice] = []
        for at, _ in self.places(names).values():
            spans.append(slice(spans.pop().start, at.stop) if spans and spans[-1].stop == at.start else at)
        return spans


class Optimizer(Protocol):
    """Its state is `weights`, `targets` and Adam's `mean` and `variance` as vectors, the count of `steps`,
    `statistics` by name, and the state of each library's rule among `rules`.
    """

    device: Any

    def put(self, value: Nested) -> Nested:
        """NumPy arrays on the learner's device."""

    def run(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> tuple[dict[str, Array], bool]:
        """One step for each of the first `count` minibatches.

        Returns each metric's values at the steps that gave it, and whether the state is still finite.
        """

    def call(self, function: Callable[..., Nested], fixed: Weights, *arguments: Nested) -> Nested:
        """`function(weights, *arguments)` without gradients, left on the device."""

    def keep(self) -> Callable[[], None]:
        """What brings the present state back after later steps."""

    def weights(self) -> Weights:
        """With the statistics, on the host. They must not be changed in place."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None:
        """`rules` may be None, for their first state."""

    def close(self) -> None: ...


def take_steps(
    optimizer: Optimizer, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
) -> dict[str, Any]:
    """Scalar metrics are averaged over the steps, and others keep an entry for each. A failure changes nothing."""
    undo = optimizer.keep()
    try:
        history, is_finite = optimizer.run(fixed, data, minibatches, count, settings)
        stopped = history.pop("stop", [0])[-1] > 0
        metrics = {name: sum(x.tolist()) / len(x) if x.ndim == 1 else x for name, x in history.items()}
        if not (is_finite and math.isfinite(metrics["loss"])):
            shown = ", ".join(f"{name} {value:.3g}" for name, value in metrics.items() if isinstance(value, float))
            raise LearningError(f"an update was not finite ({shown}); lower the learning rate, or scale the data")
    except BaseException:
        undo()
        raise
    return metrics | {"gradient_steps": len(history["loss"]) - int(stopped)}
