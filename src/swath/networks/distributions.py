"""The built-in action distributions, field by field. Arrays may have any leading axes."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from swath import nested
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
_EDGE = 0.99
_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


class Field:
    """One field of an action space. `size` is how many outputs it needs from the network."""

    size: int
    sample: Callable[..., Array]
    mode: Callable[..., Array]

    def __init__(self, space: Any) -> None:
        self.space, self.count = space, int(np.prod(space.shape))

    def _flat(self, actions: Array) -> Array:
        leading = actions.shape[: actions.ndim - len(self.space.shape)]
        return namespace(actions).reshape(actions, (*leading, self.count))

    def _shaped(self, flat: Array) -> Array:
        if len(self.space.shape) == 1:
            return flat
        return namespace(flat).reshape(flat, (-1, *flat.shape[1:-1], *self.space.shape))


class Categorical(Field):
    """Discrete, MultiDiscrete and whole-numbered Box actions, from the logits of each choice side by side."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self._choices = spaces.choices(space) or _whole_values(space)
        ends = list(itertools.accumulate(count for count, _ in self._choices))
        self._parts = [slice(end - count, end) for end, (count, _) in zip(ends, self._choices, strict=True)]
        self.size, self._is_multi = ends[-1], bool(space.shape)
        self._is_plain = not self._is_multi and not self._choices[0][1]
        """One choice, counted from 0: the commonest case by far, which takes the quickest calls."""

    def sample(self, logits: Array, noise: Noise) -> Array:
        scores = logits + noise.gumbel(self.size)
        return scores.argmax(-1) if self._is_plain else self.mode(scores)

    def mode(self, logits: Array) -> Array:
        if self._is_plain and hasattr(logits, "argmax"):
            return logits.argmax(-1)
        xp, pairs = namespace(logits), zip(self._parts, self._choices, strict=True)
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


class Bernoulli(Field):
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


class Gaussian(Field):
    """Box actions, from means followed by log deviations. The network gives only the means."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.size = self.count

    def sample(self, outputs: Array, noise: Noise) -> Array:
        mean, log_std = self._split(outputs)
        return self._shaped(mean + namespace(outputs).exp(log_std) * noise.normal(self.count))

    def draw(self, outputs: Array, normal: Array) -> tuple[Array, Array]:
        mean, log_std = self._split(outputs)
        actions = self._shaped(mean + namespace(outputs).exp(log_std) * normal)
        return actions, self.log_prob(outputs, actions)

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


class Tanh(Field):
    """Bounded Box actions with no randomness: the tanh of the outputs, stretched to the bounds."""

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.size = self.count
        self._middle, self._radius = map(np.ravel, spaces.middle_and_radius(space))
        self._is_unit = not self._middle.any() and (self._radius == 1).all()

    def sample(self, outputs: Array, noise: Noise) -> Array:
        return self.mode(outputs)

    def mode(self, outputs: Array) -> Array:
        return self._stretched(namespace(outputs).tanh(outputs[..., : self.count]))

    def _stretched(self, unit: Array) -> Array:
        return self._shaped(
            unit if self._is_unit else constant(self._middle, unit) + constant(self._radius, unit) * unit
        )


class SquashedGaussian(Tanh):
    """Bounded Box actions as the tanh of a Gaussian (Haarnoja et al., 2018), stretched to the bounds.

    The network gives means and log deviations. Densities are those of the action between -1 and 1.
    """

    def __init__(self, space: Any) -> None:
        super().__init__(space)
        self.size = 2 * self.count

    def draw(self, outputs: Array, normal: Array) -> tuple[Array, Array]:
        """An action and its log-probability, both differentiable in `outputs`."""
        xp = namespace(outputs)
        log_std = clip(outputs[..., self.count :], -20.0, 2.0)
        raw = outputs[..., : self.count] + xp.exp(log_std) * normal
        return self._stretched(xp.tanh(raw)), _squashed_log_prob(raw, normal, log_std)

    def sample(self, outputs: Array, noise: Noise) -> Array:
        xp = namespace(outputs)
        deviation = xp.exp(clip(outputs[..., self.count :], -20.0, 2.0))
        return self._stretched(xp.tanh(outputs[..., : self.count] + deviation * noise.normal(self.count)))

    def log_prob(self, outputs: Array, actions: Array) -> Array:
        """An action at a bound would be infinitely far out, so it counts as a little within."""
        xp, radius = namespace(outputs), np.where(self._radius > 0, self._radius, 1)
        unit = (as_float(self._flat(actions)) - constant(self._middle, outputs)) / constant(radius, outputs)
        raw, log_std = xp.atanh(clip(unit, -_EDGE, _EDGE)), clip(outputs[..., self.count :], -20.0, 2.0)
        return _squashed_log_prob(raw, (raw - outputs[..., : self.count]) * xp.exp(-log_std), log_std)


@dataclass(slots=True)
class Independent:
    """A distribution for each field of the actions. `fields` and their `outputs` are nested like the actions."""

    fields: Any
    outputs: Nested

    def sample(self, noise: Noise) -> Nested:
        if isinstance(self.fields, Field):
            return self.fields.sample(self.outputs, noise)
        return nested.map_leaves(lambda field, part: field.sample(part, noise), self.fields, self.outputs)

    def mode(self) -> Nested:
        if isinstance(self.fields, Field):
            return self.fields.mode(self.outputs)
        return nested.map_leaves(lambda field, part: field.mode(part), self.fields, self.outputs)

    def log_prob(self, actions: Nested) -> Array:
        each = nested.map_leaves(lambda field, *parts: field.log_prob(*parts), self.fields, self.outputs, actions)
        return _total(nested.leaves(each))

    def entropy(self) -> Array:
        each = nested.map_leaves(lambda field, part: field.entropy(part), self.fields, self.outputs)
        return _total(nested.leaves(each))

    def draw(self, normal: Array) -> tuple[Nested, Array]:
        """Continuous actions and their log-probabilities, as differentiable functions of standard normal noise."""
        fields = nested.named_leaves(self.fields, "action")
        drawn, start = {}, 0
        for (name, field), part in zip(fields, nested.leaves(self.outputs), strict=True):
            drawn[name] = field.draw(part, normal[..., start : (start := start + field.count)])
        actions = nested.map_named(lambda name, _: drawn[name][0], self.fields, "action")
        return actions, _total(log_prob for _, log_prob in drawn.values())


@dataclass(slots=True)
class Quantiles(Independent):
    quantiles: Array
    """Of each action's return: `(..., quantiles, actions)`."""


def _squashed_log_prob(raw: Array, normal: Array, log_std: Array) -> Array:
    # log(1 - tanh(raw)²), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))
    return namespace(raw).sum(-0.5 * normal * normal - log_std - _LOG_SQRT_TAU - log_slope, axis=-1)


def _whole_values(box: gymnasium.spaces.Box) -> list[tuple[int, int]]:
    choices = [(int(high) - int(low) + 1, int(low)) for low, high in zip(box.low.flat, box.high.flat, strict=True)]
    if (total := sum(count for count, _ in choices)) > MAX_WHOLE_ACTIONS:
        raise InputError(
            f"the actions {box} take {total:,} values, and the limit for whole numbers is {MAX_WHOLE_ACTIONS:,}; "
            "make it a Box of floats, and round them in the env"
        )
    return choices


def _total(terms: Any) -> Array:
    first, *rest = terms
    return sum(rest, first)
