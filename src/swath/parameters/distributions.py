"""The distributions that environment parameters are drawn from. `specs` checks the type of each argument."""

import copy
import inspect
import math
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, Protocol

import numpy as np

from swath.envs.setters.routes import Value
from swath.errors import InputError

Range = tuple[Any, Any]
"""Low and high. A single value, of any type, is both."""


class ParameterDistribution(Protocol):
    """A source of values. It may also have `support`, the (low, high) ranges that its values lie in."""

    def draw(self, rng: np.random.Generator, count: int) -> Any:
        """A sequence or array of `count` values. Take all randomness from `rng`, or runs will not repeat."""


@dataclass(frozen=True)
class ConstantParameter:
    """Always the same number, boolean or text."""

    value: Value

    @property
    def support(self) -> list[Range]:
        return [(self.value, self.value)]

    def draw(self, rng: np.random.Generator, count: int) -> list[Value]:
        return [self.value] * count


@dataclass(frozen=True)
class UniformParameter:
    """Even between two bounds."""

    min_value: float
    max_value: float

    def __post_init__(self) -> None:
        _check_order(self.min_value, self.max_value)
        _check_width(self.max_value - self.min_value)

    @property
    def support(self) -> list[Range]:
        return [(self.min_value, self.max_value)]

    def draw(self, rng: np.random.Generator, count: int) -> Any:
        return rng.uniform(self.min_value, self.max_value, count)


@dataclass(frozen=True)
class LogUniformParameter(UniformParameter):
    """Even in the logarithm: each factor of ten between the bounds is equally likely."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_value <= 0:
            raise InputError(f"min_value must be above 0 for log_uniform, not {self.min_value}")

    def draw(self, rng: np.random.Generator, count: int) -> Any:
        logarithms = rng.uniform(math.log(self.min_value), math.log(self.max_value), count)
        return np.exp(logarithms).clip(self.min_value, self.max_value)


@dataclass(frozen=True)
class IntegersParameter(UniformParameter):
    """Whole numbers, with both bounds among them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(x != int(x) or abs(x) > 2**53 for x in (self.min_value, self.max_value)):
            raise InputError(f"integers needs whole numbers as its bounds, not {self.min_value} and {self.max_value}")

    def draw(self, rng: np.random.Generator, count: int) -> Any:
        return rng.integers(int(self.min_value), int(self.max_value), count, endpoint=True)


@dataclass(frozen=True)
class GaussianParameter:
    """A normal distribution. Bounds cut its tails off; no value is moved onto a bound."""

    mean: float
    st_dev: float
    min_value: float | None = None
    max_value: float | None = None

    def __post_init__(self) -> None:
        low, high = self._bounds
        _check_order(low, high)
        if max(low - self.mean, self.mean - high) > 30 * self.st_dev:
            raise InputError(f"mean {self.mean} is too far outside the bounds for any value to be drawn")

    @property
    def _bounds(self) -> tuple[float, float]:
        low, high = self.min_value, self.max_value
        return -math.inf if low is None else low, math.inf if high is None else high

    @property
    def support(self) -> list[Range]:
        """An open side ends three deviations out, so that the range can be drawn."""
        return self.within(3)

    def within(self, deviations: float) -> list[Range]:
        low, high = self._bounds
        peak, reach = min(max(self.mean, low), high), deviations * self.st_dev
        return [(peak - reach if math.isinf(low) else low, peak + reach if math.isinf(high) else high)]

    def draw(self, rng: np.random.Generator, count: int) -> Any:
        low, high = self._bounds
        if self.st_dev == 0 or (math.isinf(low) and math.isinf(high)):
            return rng.normal(self.mean, self.st_dev, count)
        # Floats resolve probabilities near 0 but not near 1, so an upper tail is drawn as its mirror image.
        scale = -self.st_dev if low > self.mean else self.st_dev
        ends = sorted(math.erfc((self.mean - bound) / scale / math.sqrt(2)) / 2 for bound in (low, high))
        quantiles = rng.uniform(ends[0], ends[1], count).clip(1e-300, 1 - 1e-16)
        deviations = np.array(list(map(NormalDist().inv_cdf, quantiles.tolist())))
        return (self.mean + scale * deviations).clip(low, high)


@dataclass(frozen=True)
class MultirangeUniformParameter:
    """Even over several [low, high] intervals: each is picked in proportion to its width, if any has one."""

    intervals: Sequence[Sequence[float]]

    def __post_init__(self) -> None:
        _check_width(sum(high - low for low, high in self.intervals))

    @property
    def support(self) -> list[Range]:
        ranges = [(low, high) for low, high in self.intervals]
        return [(low, high) for low, high in ranges if low < high] or ranges

    def draw(self, rng: np.random.Generator, count: int) -> Any:
        lows, highs = np.array(self.intervals, dtype=float).T
        widths = highs - lows
        picks = rng.choice(len(lows), count, p=widths / widths.sum() if widths.any() else None)
        return rng.uniform(lows[picks], highs[picks])


@dataclass(frozen=True)
class ChoiceParameter:
    """One of some numbers, booleans or texts, with even odds or in proportion to `weights`."""

    values: Sequence[Value]
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.weights is not None and len(self.weights) != len(self.values):
            raise InputError(f"weights must be a list of {len(self.values)} numbers, not {self.weights!r}")
        if self.weights is not None and not 0 < sum(self.weights) < math.inf:
            raise InputError(f"weights must have a finite sum, and not all be 0: {list(self.weights)}")

    @property
    def support(self) -> list[Range]:
        weights = self.weights or [1] * len(self.values)
        return [(value, value) for value, weight in zip(self.values, weights, strict=True) if weight]

    def draw(self, rng: np.random.Generator, count: int) -> list[Value]:
        odds = None if self.weights is None else np.array(self.weights, dtype=float) / sum(self.weights)
        return [self.values[pick] for pick in rng.choice(len(self.values), count, p=odds).tolist()]


@dataclass
class StatefulParameter:
    """A user's class whose values may depend on earlier ones, as with ML-Agents' `sample_parameter()`.

    It is built at the first draw. It may use a generator of its own, seeded by its `seed` argument, or a global one.
    All of them are seeded from `rng`; otherwise every env's instance would give the same values.
    """

    cls: type
    arguments: Mapping[str, Any]
    support: Any = None
    repeats: bool = True
    """Whether a new instance with the same seeds gives the same values, which is how its state is restored."""
    instance: Any = field(default=None, init=False)

    def draw(self, rng: np.random.Generator, count: int) -> Any:
        seed = int(copy.deepcopy(rng).integers(2**31))
        numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        random.seed(seed)
        try:
            if self.instance is None:
                seeding = {"seed": seed} if "seed" in inspect.signature(self.cls).parameters else {}
                self.instance = _instance(self.cls, {**self.arguments, **seeding})
            if hasattr(self.cls, "draw"):
                return self.instance.draw(rng, count)
            return [self.instance.sample_parameter() for _ in range(count)]
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)


BUILT_IN: Mapping[str, type] = {
    "constant": ConstantParameter,
    "uniform": UniformParameter,
    "gaussian": GaussianParameter,
    "multirange_uniform": MultirangeUniformParameter,
    "log_uniform": LogUniformParameter,
    "choice": ChoiceParameter,
    "integers": IntegersParameter,
}
DISTRIBUTIONS = dict(BUILT_IN)


def register_distribution(name: str, cls: type) -> None:
    """Register a custom distribution class, so that config files can name it. Their arguments go to its constructor as
    keywords."""
    if spelling(name) in map(spelling, BUILT_IN):
        raise InputError(f"{name} is a built-in distribution; register yours under another name")
    check_distribution(cls)
    for earlier in [each for each in DISTRIBUTIONS if spelling(each) == spelling(name)]:
        del DISTRIBUTIONS[earlier]
    DISTRIBUTIONS[name] = cls


def check_distribution(cls: Any) -> None:
    """Refuse anything but a class that can give values."""
    if not isinstance(cls, type) or not (hasattr(cls, "draw") or hasattr(cls, "sample_parameter")):
        raise InputError(f"{cls!r} is not a distribution: expected a class with a method draw(rng, count)")


def build_distribution(cls: type, arguments: Mapping[str, Any]) -> ParameterDistribution:
    """An instance that all envs can share or, if drawing changes it, the recipe for one of each env's own."""
    support = None
    if hasattr(cls, "draw"):
        shared: ParameterDistribution = _instance(cls, arguments)
        if cls in BUILT_IN.values():
            return shared
        before, support = repr(getattr(shared, "__dict__", None)), getattr(shared, "support", None)
        _first_values(shared, 2)
        if _repeats(shared) and before == repr(getattr(shared, "__dict__", None)):
            return shared
    return StatefulParameter(cls, arguments, support, _repeats(StatefulParameter(cls, arguments)))


def _instance(cls: type, arguments: Mapping[str, Any]) -> Any:
    """With lists and mappings of its own, which it may use up or shuffle."""
    return cls(**{name: copy.deepcopy(x) if isinstance(x, list | dict) else x for name, x in arguments.items()})


def _repeats(distribution: ParameterDistribution) -> bool:
    return _first_values(distribution, 127) == _first_values(distribution, 127)  # a prime, so that cycles show


def _first_values(distribution: ParameterDistribution, count: int) -> list[Value]:
    unused = replace(distribution) if isinstance(distribution, StatefulParameter) else distribution
    return draw_values(unused, np.random.default_rng(0), count)


def draw_values(distribution: ParameterDistribution, rng: np.random.Generator, count: int) -> list[Value]:
    """Draw `count` plain Python values. Those of a user's distribution are checked."""
    drawn = distribution.draw(rng, count)
    values = drawn.tolist() if isinstance(drawn, np.ndarray) else drawn
    if type(distribution) in BUILT_IN.values():
        return list(values)
    cls = distribution.cls if isinstance(distribution, StatefulParameter) else type(distribution)
    name = f"{cls.__name__}.{'draw' if hasattr(cls, 'draw') else 'sample_parameter'}"
    if not isinstance(values, list | tuple) or len(values) != count:
        raise InputError(f"{name} must return a list or an array of `count` values, here {count}")
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    for value in values:
        check_value(f"what {name} returns", value)
    return values


def ranges_of(distribution: ParameterDistribution) -> list[Range]:
    """The ranges of its values. Without a `support`, draws tell."""
    support = getattr(distribution, "support", None)
    if support := support.tolist() if isinstance(support, np.ndarray) else support:
        try:
            return [(low, high) for low, high in support]
        except (TypeError, ValueError):
            raise InputError(f"a distribution's support is a list such as [(0, 1)], not {support!r}") from None
    values = list(dict.fromkeys(_first_values(distribution, 1000)))
    if len(values) <= 20 or not all(map(is_number, values)):
        return [(value, value) for value in values]
    return [(min(values), max(values))]


def extremes_of(distribution: ParameterDistribution) -> list[Value]:
    """The farthest values that a long run may meet. A range's own ends are as good as never drawn."""
    ranges = distribution.within(6) if isinstance(distribution, GaussianParameter) else ranges_of(distribution)
    extremes: list[Value] = []
    for low, high in ranges:
        extremes += [low] if low == high else [math.nextafter(low, high), math.nextafter(high, low)]
    return extremes


def spelling(name: object) -> str:
    """What is left of a name without its case, hyphens, underscores and spaces."""
    return re.sub(r"[-_\s]", "", str(name).lower())


def is_number(value: object) -> bool:
    """Whether this is a finite number. A boolean is not one."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308


def check_value(name: str, value: object) -> None:
    if not (isinstance(value, bool | str) or is_number(value)):
        raise InputError(f"{name} must be a finite number, true, false or text, not {value!r}")


def _check_width(width: float) -> None:
    if not is_number(width):
        raise InputError(f"the range must have a finite width, not {width}")


def _check_order(low: float, high: float) -> None:
    if low > high:
        raise InputError(f"min_value {low} is above max_value {high}")
