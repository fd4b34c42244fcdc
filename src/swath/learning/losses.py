"""An algorithm's loss and its extra losses as one sum, and what each must return."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from swath.episodes.windows import Windows
from swath.errors import InputError
from swath.frameworks import framework_of, namespace
from swath.learning.extra_losses import ExtraLoss
from swath.nested import Array, Nested, Weights
from swath.networks.network import Model
from swath.networks.predictions import BoundModel

log = logging.getLogger("swath")
Loss = Callable[[BoundModel, Windows, dict[str, Array]], Array | tuple[Array, dict[str, Array]]]
"""`(model, windows, settings)` to a loss and metrics. A metric `stop` above 0 ends the update before that step."""
_FEATURES = "<features>"


class _Probed(BoundModel):
    """A stand-in weight shows whether a gradient reaches the features."""

    def features(self, windows: Windows) -> Array:
        return super().features(windows) + self.weights[_FEATURES]


@dataclass(frozen=True)
class TotalLoss:
    """`groups` has the windows of the algorithm's loss at 0, and those of each extra loss from 1 on."""

    model: Model
    loss: Loss
    extras: list[ExtraLoss]
    trained: list[str]
    private: set[str]
    """The weights that belong to extra losses."""
    unchecked: set[str] = field(default_factory=set)
    """The names of the terms whose effect is to be checked when they are next computed."""

    def __call__(
        self, weights: Weights, tables: Nested, groups: Nested, settings: dict[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        bound, data = BoundModel(self.model, weights), (tables, groups, settings)
        total, metrics = self._checked(0, weights, data) or self._term(0, bound, *data)
        for index, extra in enumerate(self.extras, 1):
            if index in groups:
                value, _ = self._checked(index, weights, data) or self._term(index, bound, *data)
                total, metrics[f"loss/{extra.name}"] = total + extra.weight * value, value
        return total, metrics

    def name(self, index: int) -> str:
        return f"the extra loss {self.extras[index - 1].name}" if index else "the loss"

    def _checked(self, index: int, weights: Weights, data: tuple[Any, ...]) -> Any:
        """Refuse a term that cannot train what it is meant to. Returns the term, if the check computed it."""
        if not self.unchecked or (name := self.name(index)) not in self.unchecked:
            return None
        own, ops = {key: weights[key] for key in self.trained}, framework_of(some := weights[self.trained[0]])
        own[_FEATURES] = ops.xp.sum(ops.xp.zeros_like(some))
        found, term = ops.reached(lambda each: self._term(index, _Probed(self.model, weights | each), *data), own)
        if _FEATURES in found and found <= self.private | {_FEATURES}:
            raise InputError(
                f"{name} cannot train the policy through features, since this network computes them "
                "with no trained weights; read model(windows).hidden, or set network.memory or network.module. "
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
        self, index: int, bound: BoundModel, tables: Nested, groups: Nested, settings: dict[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        (at, mask, inputs, span), xp = groups[index], bound.xp
        burn_in = 0 if span is None else span.shape[1] - at.shape[1] - 1
        columns, full = tables.get(index, tables[0]), mask is None
        windows = Windows(columns, at, at >= 0 if full else mask, span=span, burn_in=burn_in, is_full=full)
        if index:
            value, metrics = self.extras[index - 1].loss(bound, windows), {}
        else:
            result = self.loss(bound, windows, settings | inputs)
            value, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        is_scalar = getattr(value, "shape", None) == () and namespace(value) is xp and "float" in str(value.dtype)
        if not is_scalar or not isinstance(metrics, Mapping):
            more = "" if index else ", or that and a dict of metrics"
            raise InputError(f"{self.name(index)} must return one scalar float, computed with model.xp{more}")
        return value, {name: _metric(name, x, value) for name, x in metrics.items()}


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
        if type(value) is not float and np.ndim(value):
            raise InputError(f"the metric {name} is an array; return a scalar, such as its mean")
    return metrics
