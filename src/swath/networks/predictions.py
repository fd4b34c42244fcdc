"""A model as a loss sees it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from swath.episodes.windows import Windows
from swath.frameworks import framework_of, namespace, stop_gradient
from swath.frameworks.maths import clip, integers
from swath.nested import Array, Nested, Weights
from swath.networks.network import VALUE_SCALE, Network

TARGET = "<target>"
"""The prefix of the target network's weights. It is no path, so that a user's own `target/` stays apart."""


@dataclass(eq=False)
class BoundModel:
    """A model bound to the weights that are being differentiated. A loss gets one as its `model` argument."""

    network: Network
    weights: Weights
    """The weights and the statistics, by name."""
    written: Weights = field(default_factory=dict, repr=False)
    _unrolled: dict[int, tuple[Array, Array]] = field(default_factory=dict, repr=False)

    @property
    def xp(self) -> Any:
        """The learner's array API namespace."""
        return namespace(next(iter(self.weights.values())))

    @property
    def value_scale(self) -> Array:
        """With `normalize_values`, the usual size of a value, by which a loss divides its errors. Otherwise 1."""
        return self.weights.get(VALUE_SCALE, 1.0)

    @cached_property
    def frozen(self) -> "BoundModel":
        """The current network, with gradients stopped at its weights."""
        stop = framework_of(next(iter(self.weights.values()))).stop_gradient
        weights = {name: x if name.startswith(TARGET) else stop(x) for name, x in self.weights.items()}
        return BoundModel(self.network, weights, self.written)

    @cached_property
    def target(self) -> "BoundModel":
        """The target network. Weights that have no target copy are the current ones, with gradients stopped."""
        own, stop = self.weights, framework_of(next(iter(self.weights.values()))).stop_gradient
        names = (name for name in own if not name.startswith(TARGET))
        weights = {name: own[TARGET + name] if TARGET + name in own else stop(own[name]) for name in names}
        return BoundModel(self.network, weights, self.written)

    def __call__(self, windows: Windows) -> "Prediction":
        """Apply the model to `windows`."""
        return Prediction(self, windows)

    def write(self, name: str, value: Array) -> None:
        """Set one of the learner's `statistics` to a new value, which holds from the next gradient step on."""
        self.written[name] = value

    def features(self, windows: Windows) -> Array:
        if self.network.memory is None or windows.span is None:
            return self.network.features(self.weights, windows)
        if id(windows.span) not in self._unrolled:  # a step and what follows it share one pass
            self._unrolled[id(windows.span)] = windows.span, self.network.span_features(self.weights, windows)
        places = windows.rows - windows.span[:, windows.burn_in, None]
        return self._unrolled[id(windows.span)][1][integers(0, len(places), like=places)[:, None], places]


@dataclass(eq=False)
class Prediction:
    """A model's outputs for some windows. Fields have the shape `(N, size, ...)`, and are computed when first read."""

    bound: BoundModel
    windows: Windows
    source: "Prediction | None" = None
    """Whose features it shares, with gradients stopped."""

    @cached_property
    def inputs(self) -> Nested:
        """The network's inputs: the observations after the connectors."""
        return self.bound.network.inputs.connected(self.bound.weights, self.windows)

    @cached_property
    def features(self) -> Array:
        """The output of the encoder, the trunk and the memory. For vector observations and none of these, the
        inputs."""
        return stop_gradient(self.source.features) if self.source else self.bound.features(self.windows)

    @cached_property
    def hidden(self) -> Array:
        """The actor's last hidden layer, or the features if it has none. A loss on it trains the policy."""
        actor = self.bound.network.actor
        return self.features if actor is None else actor.layers(self.bound.weights, self.features, False)

    @cached_property
    def policy(self) -> Any:
        """The action distribution that the head gives."""
        if (masks := self.windows.action_masks) is not None:
            # A final observation may allow nothing, yet a time-out must bootstrap from it.
            masks = masks | ~self.bound.xp.any(masks, axis=-1, keepdims=True)
        network, weights = self.bound.network, self.bound.weights
        return network.head(weights, network.outputs(weights, self.features), masks)

    @property
    def outputs(self) -> Nested:
        """The distribution's parameters: logits, means followed by log standard deviations, or Q-values."""
        return self.policy.outputs

    @cached_property
    def mode(self) -> Nested:
        """The greedy actions."""
        return self.policy.mode()

    def log_prob(self, actions: Nested) -> Array:
        return self.policy.log_prob(actions)

    def entropy(self) -> Array:
        return self.policy.entropy()

    def value_of(self, actions: Array) -> Array:
        """The Q-values of these Discrete actions, for a model that outputs Q-values."""
        return self._of_actions(self.outputs, actions)

    def quantiles_of(self, actions: Array) -> Array:
        """For a model with `quantiles`: those of these actions' returns, along a new last axis."""
        return self._of_actions(self.policy.quantiles, actions[..., None])

    @cached_property
    def values(self) -> Array:
        """The state values of an `actor_critic` model."""
        return self.bound.network.values(self.bound.weights, self._critic_features)

    def critics(self, name: str, actions: Nested = None, noise: Array | None = None) -> Array:
        """The estimates `(count, N, size)` of the critics that `setup.model` was given under this name.

        `noise` is added to bounded actions, in units of half their range, and the result is clipped to their bounds.
        """
        network = self.bound.network
        vectors = None if actions is None else network.action_vectors(actions)
        vectors = vectors if noise is None else clip(vectors + noise, -1.0, 1.0)
        return network.estimates(name, self.bound.weights, self._critic_features, vectors)[0]

    def fit_critics(self, name: str, actions: Nested = None) -> Array:
        """As `critics`, through their part's `fit(weights, x, mask)`, which also gives their new statistics."""
        network, weights = self.bound.network, self.bound.weights
        vectors = None if actions is None else network.action_vectors(actions)
        estimates, written = network.estimates(name, weights, self._critic_features, vectors, self.windows.mask)
        self.bound.written.update(written)
        return estimates

    def min_q(self, actions: Nested, noise: Array | None = None) -> Array:
        """The minimum over the critics named `q` of their Q-values for `actions`."""
        return self.bound.xp.min(self.critics("q", actions, noise), axis=0)

    @cached_property
    def frozen(self) -> "Prediction":
        """The same as `model.frozen(windows)`, without a second pass through the encoder."""
        return Prediction(self.bound.frozen, self.windows, self)

    @cached_property
    def detached(self) -> "Prediction":
        """The same prediction, with gradients stopped before they reach the layers that actor and critics share."""
        return replace(self, source=self) if self.bound.network.shares_features else self

    def _of_actions(self, values: Array, actions: Array) -> Array:
        first = int(self.bound.network.action_space.start)  # type: ignore[attr-defined]
        # Padding holds zeros, which need not be among the actions.
        return framework_of(values).pick(values, clip(actions - first, 0, values.shape[-1] - 1) if first else actions)

    @cached_property
    def _critic_features(self) -> Array:
        if self.source:
            return stop_gradient(self.source._critic_features)
        network = self.bound.network
        if network.critic_inputs is None:
            return self.features
        own = network.critic_inputs.at(self.bound.weights, self.windows.columns, self.windows.rows)
        return self.bound.xp.concat([self.features, own], axis=-1) if network.shares_features else own
