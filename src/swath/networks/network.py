"""`Model`: connectors, an encoder, memory and heads, as pure functions of weights and raw rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import gymnasium
import numpy as np

from swath import nested
from swath.connectors.actions import ClipActions, RescaleActions
from swath.connectors.calibrating import applicable
from swath.connectors.observations import Normalize
from swath.connectors.pipeline import Pipeline
from swath.connectors.protocol import place_of
from swath.connectors.registry import make_connectors
from swath.envs.calibration import is_continuous, true_bounds
from swath.envs.group import Spaces
from swath.episodes import rows
from swath.episodes.batch import EpisodeBatch
from swath.episodes.rows import STATE
from swath.episodes.spaces import MASK_KEY, fields
from swath.episodes.windows import Windows
from swath.errors import InputError, suggest
from swath.frameworks import framework_of, load_framework, namespace, stop_gradient
from swath.nested import Array, Nested, Weights
from swath.networks.distributions import ActionDistribution
from swath.networks.encoders import BuiltInEncoder, Encoder, TorchEncoder, user_encoder
from swath.networks.layers import MLP, Memory

Head = Literal["actor_critic", "squashed", "q", "dueling"]


@dataclass(frozen=True)
class Network:
    """The shape of a network. Actor and critic share the encoder and the memory, and have an MLP each."""

    hidden: Sequence[int] = (64, 64)
    activation: str = "tanh"
    memory: str = "none"
    memory_size: int = 64
    log_std: float = 0.0
    """The first log deviation of continuous actions, in units of half their range."""
    critic_only: Sequence[str] = ()
    """Keys of a Dict observation that only the critic sees."""
    module: Any = None
    """The user's own encoder or whole network."""


class Model:
    """`head` says what the network gives: a distribution and a value, a squashed Gaussian, or Q-values."""

    def __init__(
        self,
        spaces: Spaces,
        network: Network = Network(),
        connectors: Sequence[Any] = (),
        head: Head = "actor_critic",
        seed: int = 0,
    ) -> None:
        if head not in get_args(Head):
            raise InputError(f"unknown head {head}; {suggest(head, get_args(Head))}")
        self.spaces, self.network, self.head = spaces, network, head
        parts = make_connectors(connectors, spaces.observation, spaces.action)
        self._calibration = applicable(spaces, parts, network.module is not None)
        self.connectors = [each for each, part in zip(connectors, parts, strict=True) if place_of(part) != "learner"]
        self.learner_connectors = [part for part in parts if place_of(part) == "learner"]
        self.action_connectors = [part for part in parts if place_of(part) == "model_to_env"]
        self.action_space = spaces.action
        """The space of stored actions."""
        if any(isinstance(part, RescaleActions) for part in self.action_connectors):
            self.action_space = _unit_space(spaces.action)
        if head == "squashed" or self.action_space is not spaces.action:
            _require_bounds(spaces)
        self.distribution = ActionDistribution(self.action_space, head == "squashed")
        if any(is_continuous(part.space) for part in nested.leaves(self.distribution.fields)):
            self.action_connectors += make_connectors([ClipActions], spaces.observation, spaces.action)

        to_model = [part for part in parts if place_of(part) == "env_to_model"]
        hidden = [MASK_KEY, *network.critic_only]
        self.pipeline = Pipeline(to_model, spaces.observation, spaces.action, hidden, calibration=self._calibration)
        self.encoder: Encoder = (
            BuiltInEncoder("encoder", self.pipeline.example)
            if network.module is None
            else user_encoder(network.module, self.pipeline.example, seed)
        )
        self.size = sum(self.encoder.sizes)
        """The number of features that the heads read."""
        self.memory = None if network.memory == "none" else Memory(network.memory, self.size, network.memory_size)
        self.size = self.memory.size if self.memory else self.size
        self._critic_inputs = self._build_critic_inputs(to_model) if network.critic_only else None
        self.critic_size = self.size + (self._critic_inputs[1].sizes[0] if self._critic_inputs else 0)
        self._reads_raw_vectors = self.pipeline.changes_nothing and getattr(self.encoder, "changes_nothing", False)
        self._build_heads()
        if len(self.encoder.sizes) > 1 and self._calibration.action_ranges and not spaces.calibration.is_settled:
            self._calibration = replace(self._calibration, action_ranges=self._ranges_of_whole_network())
        if head == "actor_critic":
            self.distribution = ActionDistribution(self.action_space, ranges=self._calibration.action_ranges)
        self.spaces = replace(spaces, calibration=self._calibration)
        if network.critic_only and head in ("q", "dueling"):
            raise InputError("network.critic_only needs an algorithm with a critic apart from its actor")

    @property
    def lookback(self) -> int:
        """How many rows before a step the learner needs. Memory needs one, for the state that it left."""
        return max(self.pipeline.lookback, self.memory is not None)

    @property
    def heavy(self) -> bool:
        return self.encoder.heavy or bool(self._critic_inputs and self._critic_inputs[1].heavy)

    @property
    def has_statistics(self) -> bool:
        return bool(self.pipeline.initial_statistics or self._critic_inputs or self.encoder.framework)

    def initial_weights(self, rng: np.random.Generator) -> tuple[Weights, Weights]:
        """Those that gradients train, and the statistics that they do not."""
        trained, statistics = self.encoder.initial_weights(rng)
        statistics |= self.pipeline.initial_statistics
        if self._critic_inputs:
            statistics |= self._critic_inputs[0].initial_statistics
            trained |= self._critic_inputs[1].initial_weights(rng)[0]
        for layer in (self.memory, self._actor, self._critic):
            if isinstance(layer, MLP | Memory):
                trained |= layer.initial_weights(rng)
        return trained | self.distribution.initial_weights(self.network.log_std), statistics

    # Acting

    def step(self, weights: Weights, raw: Nested, state: Array, masks: Array) -> tuple[Nested, Array | None]:
        """Outputs and the next state, for a batch of agents. `raw` is what `pipeline.present` gives."""
        features = raw if self._reads_raw_vectors else self.encoder(weights, self.pipeline(weights, raw))
        if self.memory is not None:
            state = self.memory.step(weights, features, state)
            features = state[:, : self.size]
        return self.outputs(weights, features, masks), state

    def outputs(self, weights: Weights, features: Array, masks: Array | None) -> Nested:
        """Logits, means and log deviations, or Q-values, nested like the actions."""
        flat = self._actor(weights, features)
        if self.head == "dueling":
            advantages = flat[..., 1:]
            flat = flat[..., :1] + advantages - namespace(flat).mean(advantages, axis=-1, keepdims=True)
        return self.distribution.outputs(weights, flat, masks)

    def to_env(self, actions: Nested) -> Nested:
        if len(self.action_connectors) > 1 or (
            self.action_connectors and not isinstance(self.action_connectors[0], ClipActions)
        ):
            actions = nested.map_leaves(lambda leaf: leaf + 0, actions)  # a connector may work in place
        for part in self.action_connectors:
            actions = part(actions)
        return actions

    # Learning

    def prepare(self, batch: EpisodeBatch) -> dict[str, Nested]:
        """A batch's columns, ready to go to a device and be read through `Windows`."""
        batch.chunks.require_lookback(self.lookback)
        if self.memory and STATE not in batch.columns:
            raise InputError(f"a model with memory needs the column {STATE}, which its own policy records")
        columns = {name: column for name, column in batch.table.items() if name not in ("frames", "versions")}
        return self.pipeline.prepare(columns, batch.chunks)

    def features(self, weights: Weights, windows: Windows) -> Array:
        """What the heads read at each step of `windows`. Memory starts from the state that acted."""
        columns, at = windows.columns, windows.rows
        if self._reads_raw_vectors:
            features = framework_of(at).take(columns["observations"], at)
        else:
            features = per_row(at, lambda flat: self.encoder(weights, self.inputs(weights, columns, flat)))
        if self.memory is None:
            return features
        stored = rows.previous(columns, STATE, at)
        if at.ndim == 1:
            return self.memory.step(weights, features, stored)[:, : self.size]
        return self.memory.unroll(weights, features, stored, rows.continues(at))[..., : self.size]

    def span_features(self, weights: Weights, windows: Windows) -> Array:
        """Memory's output along replayed `windows` and one row further. No gradient reaches the burn-in."""
        assert self.memory is not None and windows.span is not None
        columns, span, cut = windows.columns, windows.span, windows.burn_in
        stored, carry = rows.previous(columns, STATE, span), rows.continues(span)

        def unroll(weights: Weights, part: slice, first: Array | None = None) -> Array:
            assert self.memory is not None
            x = per_row(span[:, part], lambda at: self.encoder(weights, self.inputs(weights, columns, at)))
            return self.memory.unroll(weights, x, stored[:, part, :], carry[:, part], first)

        warm = unroll(nested.map_leaves(stop_gradient, weights), slice(cut))[:, -1, :] if cut else None
        return unroll(weights, slice(cut, None), warm)[..., : self.size]

    def inputs(self, weights: Weights, columns: dict[str, Nested], at: Array) -> Nested:
        """What the connectors give the encoder, at `(B,)` rows."""
        return self.pipeline(weights, self.pipeline.gather(columns, at))

    def critic_features(self, weights: Weights, windows: Windows, features: Array) -> Array:
        """`features`, followed by those of the inputs that only the critic sees."""
        if self._critic_inputs is None:
            return features
        pipeline, encoder = self._critic_inputs
        own = per_row(
            windows.rows, lambda at: encoder(weights, pipeline(weights, pipeline.gather(windows.columns, at)))
        )
        return namespace(features).concat([features, own], axis=-1)

    def values(self, weights: Weights, critic_features: Array) -> Array:
        if self._critic is None:
            raise InputError("this algorithm's model has no state values")
        return self._critic(weights, critic_features)[..., 0]

    def updated_statistics(self, weights: Weights, columns: dict[str, Nested], chunks: rows.Chunks) -> Weights:
        """The statistics after counting each new observation of prepared NumPy columns once."""
        if not self.has_statistics:
            return {}
        at = chunks.new_observation_rows
        updated = self.pipeline.updated_statistics(weights, columns, at)
        if self._critic_inputs:
            updated |= self._critic_inputs[0].updated_statistics(weights, columns, at)
        if isinstance(self.encoder, TorchEncoder):
            sample = at[:: -(-len(at) // 1024)]
            updated |= self.encoder.updated_buffers(weights, self.inputs(weights | updated, columns, sample))
        return updated

    def _build_critic_inputs(self, connectors: list[Any]) -> tuple[Pipeline, Encoder]:
        """Of the connectors, only `normalize` applies to these: the others were written for the actor's."""
        space = self.spaces.observation
        keys = list(space.keys()) if isinstance(space, gymnasium.spaces.Dict) else []
        for key in set(self.network.critic_only) - set(keys):
            raise InputError(f"network.critic_only names {key}, which the observation lacks; {suggest(key, keys)}")
        normalize = [part for part in connectors if isinstance(part, Normalize)][:1]
        hidden = [key for key in keys if key not in self.network.critic_only]
        pipeline = Pipeline(normalize, space, self.spaces.action, hidden, "critic_connectors", self._calibration)
        return pipeline, BuiltInEncoder("critic_encoder", pipeline.example)

    def _ranges_of_whole_network(self) -> dict[str, tuple[Array, Array]]:
        """Means that start well within the bounds are taken to be in the env's own units."""
        ops, (trained, fixed) = (
            load_framework(str(self.encoder.framework)),
            self.initial_weights(np.random.default_rng(0)),
        )
        features = self.encoder(*ops.to_device((trained | fixed, self.pipeline.example), ops.find_device("cpu")))
        first = self.distribution.mode(self.outputs(trained, ops.to_numpy(features), None))
        means, ranges = dict(nested.named_leaves(first, "action")), self._calibration.action_ranges
        return {key: (m, r) for key, (m, r) in ranges.items() if (abs(means[key][0].ravel() - m) > 0.9 * r).any()}

    def _build_heads(self) -> None:
        hidden, activation, on_policy = (self.network.hidden, self.network.activation, self.head == "actor_critic")
        outputs = self.distribution.size + (self.head == "dueling")
        self._actor: Callable[[Weights, Array], Array]
        self._critic: Callable[[Weights, Array], Array] | None
        if len(self.encoder.sizes) == 1:
            self._actor = MLP("actor", [self.size, *hidden, outputs], activation, 0.01 if on_policy else None)
            self._critic = MLP("critic", [self.critic_size, *hidden, 1], activation, 1.0) if on_policy else None
            return
        if not on_policy or self.memory or self._critic_inputs:
            raise InputError(
                "a network that returns policy outputs and values is a whole actor and critic; to use it with "
                "memory, critic_only or an off-policy algorithm, return features alone"
            )
        if self.encoder.sizes[0] != outputs:
            raise InputError(f"the network gives {self.encoder.sizes[0]} policy outputs; the actions need {outputs}")
        self._actor, self._critic = (lambda _, x: x[..., :-1]), (lambda _, x: x[..., -1:])


def per_row(at: Array, function: Callable[[Array], Nested]) -> Nested:
    """Apply a function of `(B,)` rows to rows of any shape."""
    if at.ndim == 1:
        return function(at)
    xp = namespace(at)
    return nested.map_leaves(lambda x: xp.reshape(x, (*at.shape, *x.shape[1:])), function(xp.reshape(at, (-1,))))


def _unit_space(space: Any) -> gymnasium.Space[Any]:
    if isinstance(space, gymnasium.spaces.Dict):
        return gymnasium.spaces.Dict([(key, _unit_space(part)) for key, part in space.items()])
    if isinstance(space, gymnasium.spaces.Tuple):
        return gymnasium.spaces.Tuple([_unit_space(part) for part in space])
    return gymnasium.spaces.Box(-1, 1, space.shape, space.dtype.type) if is_continuous(space) else space


def _require_bounds(env: Spaces) -> None:
    for name, space in nested.named_leaves(fields(env.action, "action"), "action"):
        if name in env.calibration.action_ranges and not np.isfinite(true_bounds(space)).all():
            raise InputError(
                f"this algorithm or rescale_actions needs continuous, bounded actions, and {name} is {space}, which is "
                "as good as unbounded; give the env the bounds that matter, or use ppo without that connector"
            )
