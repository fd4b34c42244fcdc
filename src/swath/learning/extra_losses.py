"""`ExtraLoss`: a loss of the user's on windows, added to any gradient-based algorithm's own."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from swath.errors import InputError, suggest, whole_number
from swath.files import references
from swath.files.signatures import require_function
from swath.nested import Weights
from swath.networks.network import Network
from swath.networks.parts import float_weights
from swath.settings import Schedule, scheduled

MAX_STEPS = 1_000_000
"""In a window, a stride, or a minibatch's `count` of windows."""
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class ExtraLoss:
    """An auxiliary loss on windows, added to an algorithm's own loss. `extra_loss` is the same as a decorator."""

    loss: Callable[..., Any]
    """`loss(model, windows)` returns a scalar, or a scalar and a dict of metrics. Its windows have no padding."""
    window: int = 1
    stride: int = 1
    weight: float | Schedule | Mapping[str, Any] = 1.0
    """The loss's coefficient: a number or a schedule. Hooks can set it as `weight/<name>`."""
    count: int | None = None
    """The number of windows in each minibatch. The default is enough to see each window about once an epoch."""
    initial_weights: Mapping[str, Any] | Callable[[Network, np.random.Generator], Weights] | None = None
    """The initial values of the loss's own trainable arrays, by name. The loss finds them in `model.weights`."""
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or getattr(self.loss, "__name__", "extra").strip("<>"))
        require_function(self.loss, "an extra loss", "model", "windows")
        if callable(self.initial_weights):
            require_function(self.initial_weights, "initial_weights", "model", "rng")
        if not (isinstance(self.weight, Real) and math.isfinite(self.weight)):
            try:
                object.__setattr__(self, "weight", scheduled(self.weight))
            except ValueError:
                needed = "a finite number or a schedule"
                raise InputError(
                    f"the extra loss {self.name} needs {needed} as its weight, not {self.weight!r}"
                ) from None
        for key in ("window", "stride", *(() if self.count is None else ("count",))):
            if type(value := getattr(self, key)) is not int or value < 1:
                raise InputError(f"the extra loss {self.name} needs a whole {key} of 1 or more, not {value!r}")
            whole_number(
                value * (self.window if key == "count" else 1), f"the steps in {self.name}'s {key}", 1, MAX_STEPS
            )

    @property
    def setting(self) -> str:
        return f"weight/{self.name}"

    def weight_in(self, settings: Mapping[str, Any]) -> Any:
        if isinstance(self.weight, Schedule) and self.setting not in settings:
            raise InputError(f"the schedule of the extra loss {self.name} needs the settings that update was given")
        return settings.get(self.setting, self.weight)

    def own_weights(self, model: Network, rng: np.random.Generator) -> Weights:
        given = self.initial_weights(model, rng) if callable(self.initial_weights) else self.initial_weights or {}
        return float_weights(given, f"the initial_weights of the extra loss {self.name}")


def extra_loss(**options: Any) -> Callable[[Function], Function]:
    """Declare a function's `window`, `stride`, `weight`, `count` and `initial_weights`, as in `ExtraLoss`."""

    def declare(function: Function) -> Function:
        vars(function)["extra_loss_options"] = options
        make_extra_losses([function])
        return function

    return declare


def make_extra_losses(listed: Sequence[Any]) -> list[ExtraLoss]:
    """From functions, `ExtraLoss`es, `module:function` or `{module:function: options}`."""
    losses: list[ExtraLoss] = []
    for each in listed:
        loss, options = references.split(each)
        loss = references.resolve(loss, "extra loss", {}) if isinstance(loss, str) else loss
        options = (vars(loss) if isinstance(loss, ExtraLoss) else {"loss": loss} | _declared(loss)) | options
        for key in options.keys() - (known := [field.name for field in fields(ExtraLoss)]):
            raise InputError(f"an extra loss has no option {key}; {suggest(key, known)}")
        if (extra := ExtraLoss(**options)).name in [other.name for other in losses]:
            extra = replace(extra, name=f"{extra.name}_{len(losses) + 1}")
        losses.append(extra)
    return losses


def _declared(loss: Any) -> dict[str, Any]:
    return getattr(loss, "extra_loss_options", {})
