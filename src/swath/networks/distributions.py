"""Action distributions, as pure functions of a network's outputs. Arrays may have any leading axes."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.envs.calibration import is_continuous
from swath.episodes import spaces
from swath.errors import InputError
from swath.frameworks import framework_of, namespace
from swath.frameworks.maths import as_float, clip, constant, sigmoid, softplus
from swath.nested import Array, Nested
from swath.networks.noise import Noise

ILLEGAL = -1e9
"""The logit of a masked action. With -inf, entropy and its gradient would be NaN."""
MAX_WHOLE_ACTIONS = 10_000
"""The most values that the entries of a Box of whole numbers may take together. Each gets a logit."""
_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


class _Field:
    """One field of an action space. `size` is how many outputs it needs from the network."""

    size: int

    def __init__(self, space: Any) -> None:
        self.space, self.count = space, int(np.prod(space.shape))

    def _flat(self, actions: Array) -> Array:
        leading = actions.shape[: actions.ndim - len(self.space.shape)]
        return namespace(actions).reshape(actions, (*leading, self.count))

    def _shaped(self, flat: Array) -> Array:
        if len(self.space.shape) == 1:
            return flat
        return namespace(flat).reshape(flat, (-1, *flat.shape[1:-1], *self.space.shape))


class Categorical(_Field):
    """Discrete, MultiDiscrete and whole-numbered Box actions, from the logits of each choice side by side."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self._choices = spaces.choices(space) or _whole_values(space)
        ends = list(itertools.accumulate(count for count, _ in self._choices))
        self._parts = [slice(end - count, end) for end, (count, _) in zip(ends, self._choices, strict=True)]
        self.size, self._is_multi = ends[-1], bool(space.shape)

    def sample(self, logits: Array, noise: Noise) -> Array:
        scores = logits + noise.gumbel(self.size)
        if self._is_multi:
            return self.mode(scores)
        start = self._choices[0][1]  # the commonest case by far, without the calls that `mode` makes
        return scores.argmax(-1) + start if start else scores.argmax(-1)

    def mode(self, logits: Array) -> Array:
        xp, start = namespace(logits), self._choices[0][1]
        if not self._is_multi:
            best = logits.argmax(-1) if xp is np else xp.argmax(logits, axis=-1)  # the method is the quicker call
            return best + start if start else best
        pairs = zip(self._parts, self._choices, strict=True)
        best = [xp.argmax(logits[..., part], axis=-1) + start for part, (_, start) in pairs]
        return self._shaped(xp.stack(best, axis=-1))

    def log_prob(self, logits: Array, actions: Array) -> Array:
        pick, flat, xp = framework_of(logits).pick, self._flat(actions), namespace(logits)
        if self.space.dtype.itemsize < 4:  # an action's place may not fit its dtype
            flat = xp.astype(flat, xp.int32)
        return _total(
            # Padding holds zeros, which need not be among the actions.
            pick(logs, clip(flat[..., i] - start, 0, count - 1) if start else flat[..., i])
            for i, (logs, (count, start)) in enumerate(zip(self._logs(logits), self._choices, strict=True))
        )

    def entropy(self, logits: Array) -> Array:
        xp = namespace(logits)
        return -_total(xp.sum(xp.exp(each) * each, axis=-1) for each in self._logs(logits))

    def _logs(self, logits: Array) -> list[Array]:
        log_softmax = framework_of(logits).log_softmax
        return [log_softmax(logits[..., part]) for part in self._parts] if self._is_multi else [log_softmax(logits)]


class Bernoulli(_Field):
    """MultiBinary actions, from one logit each."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.size = self.count

    def sample(self, logits: Array, noise: Noise) -> Array:
        return self._shaped(noise.uniform(self.size) < sigmoid(logits))

    def mode(self, logits: Array) -> Array:
        return self._shaped(logits > 0)

    def log_prob(self, logits: Array, actions: Array) -> Array:
        return namespace(logits).sum(as_float(self._flat(actions)) * logits - softplus(logits), axis=-1)

    def entropy(self, logits: Array) -> Array:
        return namespace(logits).sum(softplus(logits) - sigmoid(logits) * logits, axis=-1)


class Gaussian(_Field):
    """Box actions, from means followed by log deviations. The network gives only the means."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.size = self.count

    def sample(self, outputs: Array, noise: Noise) -> Array:
        mean, log_std = self._split(outputs)
        return self._shaped(mean + np.exp(log_std) * noise.normal(self.count))

    def mode(self, outputs: Array) -> Array:
        return self._shaped(outputs[..., : self.count])

    def log_prob(self, outputs: Array, actions: Array) -> Array:
        xp, (mean, log_std) = namespace(outputs), self._split(outputs)
        distance = (as_float(self._flat(actions)) - mean) * xp.exp(-log_std)
        return xp.sum(-0.5 * distance * distance - log_std, axis=-1) - self.count * _LOG_SQRT_TAU

    def entropy(self, outputs: Array) -> Array:
        return namespace(outputs).sum(self._split(outputs)[1], axis=-1) + self.count * (0.5 + _LOG_SQRT_TAU)

    def _split(self, outputs: Array) -> tuple[Array, Array]:
        return outputs[..., : self.count], outputs[..., self.count :]


class SquashedGaussian(_Field):
    """Bounded Box actions as the tanh of a Gaussian (Haarnoja et al., 2018), stretched to the bounds.

    The network gives means and log deviations. Densities are those of the action between -1 and 1.
    """

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.size = 2 * self.count
        self._middle, self._radius = map(np.ravel, spaces.middle_and_radius(space))

    def draw(self, outputs: Array, normal: Array) -> tuple[Array, Array]:
        """A flat action between -1 and 1, and its log-probability, both differentiable in `outputs`."""
        xp = namespace(outputs)
        log_std = clip(outputs[..., self.count :], -20.0, 2.0)
        raw = outputs[..., : self.count] + xp.exp(log_std) * normal
        # log(1 - tanh(raw)²), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))
        return xp.tanh(raw), xp.sum(-0.5 * normal * normal - log_std - _LOG_SQRT_TAU - log_slope, axis=-1)

    def sample(self, outputs: Array, noise: Noise) -> Array:
        deviation = np.exp(np.clip(outputs[..., self.count :], -20.0, 2.0))
        return self._stretched(np.tanh(outputs[..., : self.count] + deviation * noise.normal(self.count)))

    def mode(self, outputs: Array) -> Array:
        return self._stretched(namespace(outputs).tanh(outputs[..., : self.count]))

    def to_unit(self, actions: Array) -> Array:
        """Stored actions as flat ones between -1 and 1."""
        flat = as_float(self._flat(actions))
        return (flat - constant(self._middle, flat)) / constant(np.where(self._radius > 0, self._radius, 1), flat)

    def _stretched(self, unit: Array) -> Array:
        return self._shaped(constant(self._middle, unit) + constant(self._radius, unit) * unit)


class ActionDistribution:
    """Independent distributions for the fields of an action space. `outputs` are nested like the actions."""

    def __init__(
        self, space: gymnasium.Space[Any], squashed: bool = False, ranges: Mapping[str, tuple[Array, Array]] = {}
    ) -> None:
        """`ranges` has the middle and radius, by field, in whose units a Gaussian's outputs and deviation are."""
        self._spaces = spaces.fields(space, "action")
        self.fields = nested.map_named(lambda name, leaf: _field(name, leaf, squashed), self._spaces, "action")
        self._sizes = nested.map_leaves(lambda field: field.size, self.fields)
        self.size: int = sum(nested.leaves(self._sizes))
        self._gaussians = [pair for pair in nested.named_leaves(self.fields, "action") if type(pair[1]) is Gaussian]
        self._ranges = {name: (m, r, np.log(r)) for name, (m, r) in ranges.items() if m.any() or (r != 1).any()}

    def initial_weights(self, log_std: float) -> dict[str, Array]:
        """A Gaussian's deviation is a weight of its own, the same for every observation."""
        return {f"log_std/{name}": np.full(field.count, log_std, np.float32) for name, field in self._gaussians}

    def outputs(self, weights: dict[str, Array], flat: Array, masks: Array | None) -> Nested:
        """From the network's `(..., size)` outputs and flat action masks."""
        outputs = flat if type(self._sizes) is int else spaces.split_last_axis(flat, self._sizes)
        if masks is not None:
            outputs = nested.map_leaves(_mask, outputs, spaces.split_masks(masks, self._spaces))
        if not self._gaussians:
            return outputs

        def with_deviation(name: str, x: Array) -> Array:
            log_std = weights.get(f"log_std/{name}")
            if name in self._ranges:
                middle, radius, log_radius = (
                    e if type(x) is np.ndarray else constant(e, x) for e in self._ranges[name]
                )
                x, log_std = middle + radius * x, log_std + log_radius
            return _beside(x, log_std)

        return nested.map_named(with_deviation, outputs, "action")

    def sample(self, outputs: Nested, noise: Noise) -> Nested:
        if isinstance(self.fields, _Field):
            return self.fields.sample(outputs, noise)  # type: ignore[attr-defined]
        return nested.map_leaves(lambda field, part: field.sample(part, noise), self.fields, outputs)

    def mode(self, outputs: Nested) -> Nested:
        if isinstance(self.fields, _Field):
            return self.fields.mode(outputs)  # type: ignore[attr-defined]
        return nested.map_leaves(lambda field, part: field.mode(part), self.fields, outputs)

    def log_prob(self, outputs: Nested, actions: Nested) -> Array:
        each = nested.map_leaves(lambda field, *parts: field.log_prob(*parts), self.fields, outputs, actions)
        return _total(nested.leaves(each))

    def entropy(self, outputs: Nested) -> Array:
        return _total(nested.leaves(nested.map_leaves(lambda field, part: field.entropy(part), self.fields, outputs)))


def _field(name: str, space: Any, squashed: bool) -> _Field:
    is_box = is_continuous(space)
    if squashed and not (is_box and np.isfinite([space.low, space.high]).all()):
        raise InputError(f"this algorithm needs continuous, bounded actions, and {name} is {space}")
    if is_box:
        return SquashedGaussian(space) if squashed else Gaussian(space)
    return Bernoulli(space) if isinstance(space, gymnasium.spaces.MultiBinary) else Categorical(space)


def _whole_values(box: gymnasium.spaces.Box) -> list[tuple[int, int]]:
    choices = [(int(high) - int(low) + 1, int(low)) for low, high in zip(box.low.flat, box.high.flat, strict=True)]
    if (total := sum(count for count, _ in choices)) > MAX_WHOLE_ACTIONS:
        raise InputError(
            f"the actions {box} take {total:,} values, and the limit for whole numbers is {MAX_WHOLE_ACTIONS:,}; "
            "make it a Box of floats, and round them in the env"
        )
    return choices


def _beside(means: Array, log_std: Array | None) -> Array:
    if log_std is None:
        return means
    if type(means) is np.ndarray:  # a worker's path, in two calls fewer
        both = np.empty((*means.shape[:-1], 2 * len(log_std)), means.dtype)
        both[..., : len(log_std)], both[..., len(log_std) :] = means, log_std
        return both
    xp = namespace(means)
    return xp.concat([means, xp.zeros_like(means) + log_std], axis=-1)


def _mask(logits: Array, legal: Array | None) -> Array:
    return logits if legal is None else namespace(logits).where(legal, logits, ILLEGAL)


def _total(terms: Any) -> Array:
    first, *rest = terms
    return sum(rest, first)
