"""An algorithm's loss and its extra losses as one sum, and what each must return."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from swath.episodes.windows import Windows
from swath.errors import InputError
from swath.frameworks import framework_of, namespace, stop_gradient
from swath.learning.extra_losses import ExtraLoss
from swath.learning.optimizer import WRITTEN
from swath.nested import Array, Nested, Weights
from swath.networks.network import Network
from swath.networks.predictions import TARGET, BoundModel
from swath.networks.weight_noise import WeightNoise

log = logging.getLogger("swath")
Loss = Callable[[BoundModel, Windows, dict[str, Array]], Array | tuple[Array, dict[str, Array]]]
"""`(model, windows, settings)` to a loss and metrics. A metric `stop` above 0 ends the update before that step."""
INPUTS = -1
"""The key in a minibatch of whatever else the loss needs for each window, such as its noise."""
FACTORS = -2
"""The key of the noise of a noisy network."""
_FEATURES = "<features>"


class _Probed(BoundModel):
    """A stand-in weight shows whether a gradient reaches the features."""

    def features(self, windows: Windows) -> Array:
        return super().features(windows) + self.weights[_FEATURES]


@dataclass(frozen=True)
class TotalLoss:
    """A minibatch has the windows of the algorithm's loss at 0, and those of each extra loss from 1 on."""

    network: Network
    loss: Loss
    extras: list[ExtraLoss]
    trained: list[str]
    private: set[str]
    """The weights that belong to extra losses."""
    statistics: list[str]
    """Those that a loss may write."""
    noise: WeightNoise | None = None
    unchecked: set[str] = field(default_factory=set)
    """The names of the terms whose effect is to be checked when they are next computed."""
    is_of_group: bool = False

    def __call__(
        self, weights: Weights, tables: Nested, minibatch: Nested, settings: dict[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        if self.is_of_group:
            weights = {name: x if name in self.trained else stop_gradient(x) for name, x in weights.items()}
        if self.noise:
            own, target = minibatch[FACTORS][0]
            weights = weights | self.noise.applied(weights, own) | self.noise.applied(weights, target, TARGET)
        bound, data = BoundModel(self.network, weights), (tables, minibatch, settings)
        total, metrics = self._checked(0, weights, data) or self._term(0, bound, *data)
        for index, extra in enumerate(self.extras, 1):
            if index in minibatch:
                value, own = self._checked(index, weights, data) or self._term(index, bound, *data)
                total, metrics[f"loss/{extra.name}"] = total + extra.weight_in(settings) * value, value
                metrics |= {key if key.startswith(WRITTEN) else f"{extra.name}/{key}": x for key, x in own.items()}
        return total, metrics

    def of_group(self, loss: Loss, names: list[str]) -> "TotalLoss":
        """A group's own loss, which trains only the weights with these `names`."""
        return replace(self, loss=loss, extras=[], trained=names, unchecked=set(), is_of_group=True)

    def name(self, index: int) -> str:
        if index:
            return f"the extra loss {self.extras[index - 1].name}"
        return "a group's loss" if self.is_of_group else "the loss"

    def _checked(self, index: int, weights: Weights, data: tuple[Any, ...]) -> Any:
        """Refuse a term that cannot train what it is meant to. Returns the term, if the check computed it."""
        if not self.unchecked or (name := self.name(index)) not in self.unchecked:
            return None
        own, ops = {key: weights[key] for key in self.trained}, framework_of(some := weights[self.trained[0]])
        own[_FEATURES] = ops.xp.sum(ops.xp.zeros_like(some))
        found, term = ops.reached(lambda each: self._term(index, _Probed(self.network, weights | each), *data), own)
        if _FEATURES in found and found <= self.private | {_FEATURES}:
            raise InputError(
                f"{name} cannot train the policy through features, since this network computes them "
                "with no trained weights; read model(windows).hidden, or set network.trunk or network.memory. "
                "To train only the loss's own weights, read model(windows).inputs"
            )
        if not found:
            message = f"the gradient of {name} reaches no weight, so it trains nothing"
            cure = "compute it from model(windows), and not only from discrete actions, model.frozen or model.target"
            if not index:
                raise InputError(f"{message}; {cure}")
            log.warning("%s; %s. To only log it, give it a weight of 0", message, cure)
        self.unchecked.remove(name)
        return term

    def _term(
        self, index: int, bound: BoundModel, tables: Nested, minibatch: Nested, settings: dict[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        windows = Windows.at(tables.get(index, tables[0]), *minibatch[index])
        if index:
            result = self.extras[index - 1].loss(bound, windows)
        else:
            result = self.loss(bound, windows, settings | minibatch.get(INPUTS, {}))
        value, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        is_scalar = getattr(value, "shape", None) == () and namespace(value) is bound.xp and "float" in str(value.dtype)
        if not is_scalar or not isinstance(metrics, Mapping):
            raise InputError(
                f"{self.name(index)} must return one scalar float, computed with model.xp, "
                "or that and a dict of metrics"
            )
        metrics = {name: _metric(name, x, value) for name, x in metrics.items()}
        while bound.written:
            name, new = bound.written.popitem()
            if name not in self.statistics:
                cure = "declare it as setup.learner(..., statistics={name: first_value})"
                raise InputError(f"{self.name(index)} writes {name}, which is no statistic; {cure}")
            if (new := _metric(name, new, value)).shape != (old := bound.weights[name]).shape:
                raise InputError(f"the statistic {name} has the shape {tuple(old.shape)}, not {tuple(new.shape)}")
            metrics[WRITTEN + name] = bound.xp.astype(stop_gradient(new), old.dtype)
        return value, metrics


def _metric(name: str, value: Any, loss: Array) -> Array:
    if isinstance(value, Real | np.bool_):
        value = namespace(loss).asarray(float(value), device=getattr(loss, "device", None))
    if type(name) is not str or namespace(value) is not namespace(loss) or (name == "stop" and value.ndim):
        raise InputError(f"the loss's metric {name!r} must be named by a string, and be one number from model.xp")
    return value


def scalars(metrics: Any) -> dict[str, Any]:
    """An update's metrics, if each can be logged."""
    if not isinstance(metrics, dict):
        raise InputError(f"an algorithm's update must return a dict of metrics, not {metrics!r}")
    for name, value in metrics.items():
        if type(value) not in (float, int) and np.ndim(value):
            raise InputError(f"the metric {name} is an array; return a scalar, such as its mean")
    return metrics
