"""The built-in heads. Each gives an independent distribution for every field of the actions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.envs.calibration import is_continuous
from swath.envs.group import Spaces
from swath.episodes import spaces
from swath.errors import InputError
from swath.frameworks import namespace
from swath.frameworks.maths import constant
from swath.nested import Array, Weights
from swath.networks.critics import ActionVectors
from swath.networks.distributions import (
    ILLEGAL,
    Bernoulli,
    Categorical,
    Field,
    Gaussian,
    Independent,
    Quantiles,
    SquashedGaussian,
    Tanh,
)
from swath.networks.noise import Noise
from swath.networks.parts import Head, Mounted, require_shape

Ranges = Mapping[str, tuple[Array, Array]]
"""By field, the middle and radius in whose units a Gaussian's outputs and deviation are."""


class Stochastic(Head):
    """Logits for choices, and means for continuous actions, whose deviations are the same for every observation."""

    def __init__(
        self, action_space: gymnasium.Space[Any], log_std: float = 0.0, ranges: Mapping[str, tuple[Array, Array]] = {}
    ) -> None:
        self._spaces, self._log_std = spaces.fields(action_space, "action"), log_std
        self.fields = nested.map_named(self._field, self._spaces, "action")
        self._sizes = nested.map_leaves(lambda field: field.size, self.fields)
        self.size = sum(nested.leaves(self._sizes))
        self._ranges = {name: (m, r, np.log(r)) for name, (m, r) in ranges.items() if m.any() or (r != 1).any()}

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        fields = nested.named_leaves(self.fields, "action")
        return {name: np.full(each.count, self._log_std) for name, each in fields if type(each) is Gaussian}

    def __call__(self, weights: Weights, outputs: Array, masks: Array | None) -> Independent:
        parts = outputs if type(self._sizes) is int else spaces.split_last_axis(outputs, self._sizes)
        if masks is not None:
            parts = nested.map_leaves(_mask, parts, spaces.split_masks(masks, self._spaces))
        if not weights:
            return Independent(self.fields, parts)

        def with_deviation(name: str, x: Array) -> Array:
            if (log_std := weights.get(name)) is None:
                return x
            if name in self._ranges:
                middle, radius, log_radius = (constant(each, x) for each in self._ranges[name])
                x, log_std = middle + radius * x, log_std + log_radius
            return _beside(x, log_std)

        return Independent(self.fields, nested.map_named(with_deviation, parts, "action"))

    def _field(self, name: str, space: Any) -> Field:
        if is_continuous(space):
            return Gaussian(space)
        return Bernoulli(space) if isinstance(space, gymnasium.spaces.MultiBinary) else Categorical(space)


def is_bounded(space: Any) -> bool:
    return is_continuous(space) and bool(np.isfinite([space.low, space.high]).all())


class Squashed(Stochastic):
    """Means and log deviations of a Gaussian that tanh squashes into the actions' bounds."""

    kind: type[Field] = SquashedGaussian

    def _field(self, name: str, space: Any) -> Field:
        if not is_bounded(space):
            raise InputError(f"this algorithm needs continuous, bounded actions, and {name} is {space}")
        return self.kind(space)


class Deterministic(Squashed):
    """Actions that tanh squashes into their bounds."""

    kind = Tanh


class QValues(Stochastic):
    """They take the place of logits, so their distribution is their softmax. With `quantiles` they are their means."""

    state_values = 0

    def __init__(self, action_space: gymnasium.Space[Any], quantiles: int | None = None) -> None:
        super().__init__(action_space)
        self._quantiles, self._width = quantiles, self.size + self.state_values
        self.size = (quantiles or 1) * self._width

    def __call__(self, weights: Weights, outputs: Array, masks: Array | None) -> Independent:
        if self._quantiles is None:
            return super().__call__(weights, self._values(outputs), masks)
        xp = namespace(outputs)
        quantiles = self._values(xp.reshape(outputs, (-1, *outputs.shape[1:-1], self._quantiles, self._width)))
        return Quantiles(self.fields, super().__call__(weights, xp.mean(quantiles, axis=-2), masks).outputs, quantiles)

    def _values(self, outputs: Array) -> Array:
        return outputs


class Dueling(QValues):
    """Q-values as a state's value plus the actions' advantages (Wang et al., 2016)."""

    state_values = 1

    def _values(self, outputs: Array) -> Array:
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - namespace(outputs).mean(advantages, axis=-1, keepdims=True)


@dataclass(frozen=True)
class Use:
    """What an algorithm does with a head. A head of the user's takes over the use of the one that it replaces."""

    head: type[Stochastic]
    needs: tuple[str, ...]
    """Of the distribution."""
    on_policy: bool = False
    """It has a critic of state values, starts close to uniform, and records the log-probabilities of its actions."""
    is_greedy: bool = False
    """Its outputs are values, so the best action is taken and there is no critic beside them."""
    needs_bounds: bool = False
    is_replaceable: bool = True

    def try_out(self, head: Mounted, weights: Weights, env: Spaces, has_windows: bool) -> None:
        """A result of the wrong shape would be broadcast in the loss, which would then silently mean something else."""
        fields = spaces.fields(env.action, "action")
        for axes in [(2,), (2, 3)][: 1 + has_windows]:
            masks = np.ones((*axes, sum(spaces.mask_sizes(fields))), bool) if env.masked else None
            given, blank = head(weights, np.zeros((*axes, head.size), "f"), masks), spaces.zeros(fields, *axes)
            cases = {
                "mode": ((), blank),
                "sample": ((Noise(0, [()], 2),), blank),
                "log_prob": ((blank,), np.zeros(axes)),
                "entropy": ((), np.zeros(axes)),
                "draw": ((np.zeros((*axes, ActionVectors(env.action).size), "f"),), (blank, np.zeros(axes))),
                "outputs": (None, np.zeros((*axes, *spaces.mask_sizes(fields)))),
            }
            for name in (each for each in self.needs if each != "sample" or axes == (2,)):
                (arguments, like), what = cases[name], f"{name} of the distribution of {head.title}"
                if (found := getattr(given, name, None)) is not None and arguments is not None:
                    with head.blamed():
                        found = found(*arguments)
                if len(nested.leaves(found)) != len(nested.leaves(like)):
                    raise InputError(f"this algorithm needs {what}, which is missing or returns something else")
                for result, wanted in zip(nested.leaves(found), nested.leaves(like), strict=True):
                    require_shape(result, wanted.shape, what)


HEADS = {
    "actor_critic": Use(Stochastic, ("mode", "sample", "log_prob", "entropy"), on_policy=True),
    "squashed": Use(Squashed, ("mode", "sample", "draw"), needs_bounds=True),
    "deterministic": Use(Deterministic, ("mode",), needs_bounds=True),
    "q": Use(QValues, ("mode", "outputs"), is_greedy=True),
    "dueling": Use(Dueling, ("mode", "outputs"), is_greedy=True, is_replaceable=False),
}


def _beside(means: Array, log_std: Array) -> Array:
    if type(means) is np.ndarray:  # a worker's path, in two calls fewer
        both = np.empty((*means.shape[:-1], 2 * len(log_std)), means.dtype)
        both[..., : len(log_std)], both[..., len(log_std) :] = means, log_std
        return both
    xp = namespace(means)
    return xp.concat([means, xp.zeros_like(means) + log_std], axis=-1)


def _mask(logits: Array, legal: Array | None) -> Array:
    return logits if legal is None else namespace(logits).where(legal, logits, ILLEGAL)
