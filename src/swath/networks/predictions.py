"""A model as a loss sees it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from swath import nested
from swath.episodes.windows import Windows
from swath.frameworks import framework_of, namespace, stop_gradient
from swath.frameworks.maths import integers
from swath.nested import Array, Nested, Weights
from swath.networks.network import Model, per_row

TARGET = "<target>"
"""The prefix of the slow copies of weights. It is no path, so that a user's own `target/` stays apart."""


@dataclass(frozen=True)
class BoundModel:
    """A model with the weights that are being differentiated: what a loss is given."""

    model: Model
    weights: Weights
    _unrolled: dict[int, tuple[Array, Array]] = field(default_factory=dict, repr=False)

    @property
    def xp(self) -> Any:
        """The learner's array API namespace."""
        return namespace(next(iter(self.weights.values())))

    @cached_property
    def frozen(self) -> "BoundModel":
        """The same model, through which no gradient reaches the weights."""
        return BoundModel(self.model, nested.map_leaves(stop_gradient, self.weights))

    @cached_property
    def target(self) -> "BoundModel":
        """The model with the slow copies of its weights, where it has any."""
        own = {name: x for name, x in self.weights.items() if not name.startswith(TARGET)}
        slow = {name: self.weights[TARGET + name] for name in own if TARGET + name in self.weights}
        return BoundModel(self.model, {name: stop_gradient(x) for name, x in own.items() if name not in slow} | slow)

    def __call__(self, windows: Windows) -> "Prediction":
        return Prediction(self, windows)

    def features(self, windows: Windows) -> Array:
        if self.model.memory is None or windows.span is None:
            return self.model.features(self.weights, windows)
        if id(windows.span) not in self._unrolled:  # a step and what follows it share one pass
            self._unrolled[id(windows.span)] = windows.span, self.model.span_features(self.weights, windows)
        places = windows.rows - windows.span[:, windows.burn_in, None]
        return self._unrolled[id(windows.span)][1][integers(0, len(places), like=places)[:, None], places]


@dataclass(frozen=True)
class Prediction:
    """What a model makes of windows. Fields are `(N, size, ...)`, and computed when first read."""

    bound: BoundModel
    windows: Windows

    @property
    def model(self) -> Model:
        return self.bound.model

    @property
    def weights(self) -> Weights:
        return self.bound.weights

    @cached_property
    def inputs(self) -> Nested:
        """What the connectors gave."""
        return per_row(self.windows.rows, lambda at: self.model.inputs(self.weights, self.windows.columns, at))

    @cached_property
    def features(self) -> Array:
        """What the encoder and the memory gave. For vectors and no memory, these are the inputs."""
        return self.bound.features(self.windows)

    @cached_property
    def hidden(self) -> Array:
        """The actor's last hidden layer, through which a loss trains the policy. Without one, the features."""
        x, network, ops = self.features, self.model.network, framework_of(self.windows.rows)
        for index in range(len(network.hidden) if "actor/0/bias" in self.weights else 0):
            x = ops.dense(x, self.weights[f"actor/{index}/weight"], self.weights[f"actor/{index}/bias"])
            x = getattr(ops, network.activation)(x)
        return x

    @cached_property
    def outputs(self) -> Nested:
        """Logits, means followed by log deviations, or Q-values."""
        if (masks := self.windows.action_masks) is not None:
            # A final observation may allow nothing, yet a time-out must bootstrap from it.
            masks = masks | ~self.bound.xp.any(masks, axis=-1, keepdims=True)
        return self.model.outputs(self.weights, self.features, masks)

    @cached_property
    def critic_features(self) -> Array:
        return self.model.critic_features(self.weights, self.windows, self.features)

    @cached_property
    def values(self) -> Array:
        """The critic's."""
        return self.model.values(self.weights, self.critic_features)

    @cached_property
    def mode(self) -> Nested:
        """The greedy actions."""
        return self.model.distribution.mode(self.outputs)

    def log_prob(self, actions: Nested) -> Array:
        return self.model.distribution.log_prob(self.outputs, actions)

    def entropy(self) -> Array:
        return self.model.distribution.entropy(self.outputs)
