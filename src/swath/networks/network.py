"""`Network`: connectors, an encoder, memory, a head and critics, as pure functions of weights and raw rows.

```
connectors → encoder → trunk → memory ─┬→ actor's MLP → head → distribution
                                       └→ critics
```
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.connectors.actions import ClipActions, RescaleActions, require_bounds, unit_space
from swath.connectors.calibrating import applicable
from swath.connectors.observations import Normalize
from swath.connectors.pipeline import Pipeline
from swath.connectors.protocol import is_for_learner, place_of
from swath.connectors.registry import make_connectors
from swath.envs.calibration import is_continuous
from swath.envs.group import Spaces
from swath.episodes import rows
from swath.episodes.batch import EpisodeBatch
from swath.episodes.rows import STATE
from swath.episodes.spaces import MASK_KEY, fields
from swath.episodes.windows import Windows
from swath.errors import InputError, suggest
from swath.frameworks import load_framework, namespace, stop_gradient
from swath.nested import Array, Nested, Weights
from swath.networks.critics import ActionVectors, Critics
from swath.networks.encoders import FieldEncoder
from swath.networks.heads import HEADS, Ranges
from swath.networks.inputs import Inputs, floats
from swath.networks.layers import MLP, Trunk
from swath.networks.memories import MEMORIES, Recurrence
from swath.networks.modules import make_module
from swath.networks.parts import Mounted, make_part, require_shape
from swath.networks.settings import NetworkSettings
from swath.networks.weight_noise import DEVIATION

SHARED = ("encoder/", "network/", "trunk/", "memory/")
"""The prefixes of the weights before actor and critics part."""
COUNTED = ("connectors/", "critic_connectors/", "network/", "value_scale/")
"""The prefixes of the statistics that are counted on the host."""
RESERVED = (*SHARED, *COUNTED, "actor/", "head/", "log_std/", "critic/", "critic_encoder/", DEVIATION)
VALUE_OFFSET, VALUE_SCALE, VALUE_SUMS = (f"value_scale/{name}" for name in ("offset", "scale", "sums"))


class Network:
    """An algorithm's model: a network architecture with its connectors. It holds no weights. `Setup.model` makes
    one."""

    size: int
    """The number of features that the actor reads."""
    action_space: gymnasium.Space[Any]
    """The space of the actions as they are stored, before connectors convert them for the env."""

    def __init__(
        self,
        spaces: Spaces,
        settings: NetworkSettings = NetworkSettings(),  # noqa: B008
        connectors: Sequence[Any] = (),
        head: str = "actor_critic",
        seed: int = 0,
        critics: Mapping[str, Critics] = {},
        normalizes_values: bool = False,
        quantiles: int | None = None,
    ) -> None:
        if head not in HEADS:
            raise InputError(f"unknown head {head}; {suggest(head, HEADS)}")
        self.settings, self.head_name, self.use = settings, head, HEADS[head]
        if quantiles and (not self.use.is_greedy or settings.head is not None):
            raise InputError("quantiles are those of the built-in heads of Q-values, and so need q or dueling")
        self.normalizes_values, self.quantiles = normalizes_values, quantiles
        self._scales_outputs = normalizes_values and self.use.is_greedy and settings.head is None
        parts = make_connectors(connectors, spaces.observation, spaces.action)
        sees_inputs = settings.module is not None or settings.encoder is not None
        self.spaces = replace(spaces, calibration=applicable(spaces, parts, sees_inputs))
        self.connectors = [each for each, part in zip(connectors, parts, strict=True) if not is_for_learner(part)]
        self.learner_connectors = list(filter(is_for_learner, parts))
        self._build_actions(spaces, [part for part in parts if place_of(part) == "model_to_env"])
        self._build_features([part for part in parts if place_of(part) == "env_to_model"], seed)
        self._build_actor(is_calibrated=spaces.calibration.is_settled)
        self._build_critics(critics)
        if settings.encoder is not None or settings.head is not None or settings.memory not in ("none", *MEMORIES):
            self._try_out()

    @property
    def lookback(self) -> int:
        """How many rows before a step the learner needs. Memory needs one, for the state that it left."""
        return max(self.pipeline.lookback, self.memory is not None)

    @property
    def action_size(self) -> int:
        """The length of an action as a vector, with discrete parts one-hot encoded."""
        return self.action_vectors.size

    @property
    def critic_prefixes(self) -> tuple[str, ...]:
        """The name prefixes of the weights that only critics use. If the actor's MLP outputs Q-values, it is the
        critic."""
        own = ("actor/", "head/", DEVIATION) if self.use.is_greedy else ()
        return (*own, "critic/", "critic_encoder/", *(f"{name}/" for name in self.critics))

    @property
    def actor_prefixes(self) -> tuple[str, ...]:
        """Those of the weights that only the actor uses."""
        return ("actor/", "head/", "log_std/", *(() if self.shares_features else SHARED))

    @property
    def target_prefixes(self) -> tuple[str, ...]:
        """The name prefixes of all weights that the critics' estimates depend on, which a target network copies."""
        return (*self.critic_prefixes, *(SHARED if self.shares_features else ()))

    @property
    def convolves(self) -> bool:
        return any(each.convolves for each in self._all_inputs)

    @property
    def convolves_natively(self) -> bool:
        """Whether a module of the user's calls its framework's own convolutions."""
        return bool(self.inputs.module and self.inputs.convolves)

    @property
    def counts_observations(self) -> bool:
        return any(each.pipeline.initial_statistics or each.module for each in self._all_inputs)

    def initial_weights(self, rng: np.random.Generator) -> tuple[Weights, Weights]:
        """Of the policy: those that gradients train, and the statistics that they do not."""
        started = [each.start(rng) for each in (*self._all_inputs, self.memory) if each]
        started += [(each.initial_weights(rng), {}) for each in (self.actor, self._critic, self._trunk) if each]
        if self.normalizes_values:
            offset = {VALUE_OFFSET: np.zeros((), "f")} if self.use.on_policy else {}
            started.append(({}, offset | {VALUE_SCALE: np.ones((), "f"), VALUE_SUMS: np.zeros(4)}))
        return _joined([*started, self.head.start(rng)])

    def initial_critic_weights(self, rng: np.random.Generator) -> tuple[Weights, Weights]:
        """The same of the critics that the algorithm asked for, which are no part of the policy."""
        return _joined([each.start(rng) for _, each in self.critics.values()])

    # Acting

    def step(self, weights: Weights, raw: Nested, state: Array) -> tuple[Array, Array | None]:
        """What the head reads and the next state, for a batch of agents. `raw` is what `pipeline.present` gives."""
        features = raw if self.inputs.changes_nothing else self.inputs(weights, raw)
        if self._trunk is not None:
            features = self._trunk(weights, features)
        if self.memory is not None:
            state = self.memory.step(weights, features, state)
            features = state[:, : self.size]
        outputs = features[:, :-1] if self.actor is None else self.actor.acting(weights, features)
        return outputs * weights[VALUE_SCALE] if self._scales_outputs else outputs, state

    def outputs(self, weights: Weights, features: Array) -> Array:
        outputs = features[..., :-1] if self.actor is None else self.actor(weights, features)
        return outputs * weights[VALUE_SCALE] if self._scales_outputs else outputs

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
        """What the actor reads at each step of `windows`. Memory starts from the state that acted."""
        columns, at = windows.columns, windows.rows
        features = self._encoded(weights, columns, at)
        if self.memory is None:
            return features
        stored = rows.previous(columns, STATE, at)
        if at.ndim == 1:
            return self.memory.step(weights, features, stored)[:, : self.size]
        return self.memory.unroll(weights, features, stored, rows.continues(at))[..., : self.size]

    def span_features(self, weights: Weights, windows: Windows) -> Array:
        """Memory's output along replayed `windows` and one row further. No gradient reaches the burn-in."""
        assert self.memory is not None and windows.span is not None
        memory, columns, span, cut = self.memory, windows.columns, windows.span, windows.burn_in
        stored, carry = rows.previous(columns, STATE, span), rows.continues(span)

        def unroll(weights: Weights, part: slice, first: Array | None = None) -> Array:
            x = self._encoded(weights, columns, span[:, part])
            return memory.unroll(weights, x, stored[:, part, :], carry[:, part], first)

        warm = unroll(nested.map_leaves(stop_gradient, weights), slice(cut))[:, -1, :] if cut else None
        return unroll(weights, slice(cut, None), warm)[..., : self.size]

    def values(self, weights: Weights, features: Array) -> Array:
        if not self.use.on_policy:
            raise InputError("this algorithm's model has no state values")
        values = features[..., -1] if self._critic is None else self._critic(weights, features)[..., 0]
        return weights[VALUE_OFFSET] + weights[VALUE_SCALE] * values if self.normalizes_values else values

    def estimates(
        self, name: str, weights: Weights, features: Array, actions: Array | None, mask: Array | None = None
    ) -> tuple[Array, Weights]:
        """`actions` are vectors. With a `mask`, the critics `fit` the batch, and give their new statistics too."""
        if name not in self.critics:
            raise InputError(f"the model has no critics named {name}; give them to setup.model as critics=")
        critics, layers = self.critics[name]
        if critics.reads_actions == (actions is None):
            raise InputError(f"the critics {name} take {'actions' if critics.reads_actions else 'no actions'}")
        if critics.reads_actions:
            features = namespace(features).concat([features, actions], axis=-1)
        shape = critics.count, *features.shape[:-1], critics.outputs or 1
        if mask is None:
            estimates, written = layers(weights, features), {}
        else:
            estimates, written = layers(weights, features, mask, method=layers.part.fit)
        require_shape(estimates, shape, layers.title)
        if self.normalizes_values and name == "q":
            estimates = estimates * weights[VALUE_SCALE]
        return estimates if critics.outputs else estimates[..., 0], {f"{name}/{k}": x for k, x in written.items()}

    def updated_statistics(self, weights: Weights, columns: dict[str, Nested], chunks: rows.Chunks) -> Weights:
        """The statistics after counting each new observation of prepared NumPy columns once."""
        at = chunks.new_observation_rows
        return {k: x for each in self._all_inputs for k, x in each.updated_statistics(weights, columns, at).items()}

    def _encoded(self, weights: Weights, columns: dict[str, Nested], at: Array) -> Array:
        features = self.inputs.at(weights, columns, at)
        return features if self._trunk is None else self._trunk(weights, features)

    # Assembling

    def _build_actions(self, env: Spaces, connectors: list[Any]) -> None:
        rescales = any(isinstance(part, RescaleActions) for part in connectors)
        if self.use.needs_bounds or rescales:
            require_bounds(env)
        self.action_space, self.action_connectors = unit_space(env.action) if rescales else env.action, connectors
        if any(map(is_continuous, nested.leaves(fields(env.action, "action")))):
            self.action_connectors += make_connectors([ClipActions], env.observation, env.action)

    def _build_features(self, connectors: list[Any], seed: int) -> None:
        settings, env = self.settings, self.spaces
        keys = list(env.observation.keys()) if isinstance(env.observation, gymnasium.spaces.Dict) else []
        for name in ("actor_only", "critic_only"):
            for key in set(getattr(settings, name)) - set(keys):
                raise InputError(f"network.{name} names {key}, which the observation lacks; {suggest(key, keys)}")
            if getattr(settings, name) and self.use.is_greedy:
                raise InputError(f"network.{name} needs an algorithm with a critic apart from its actor")
        for key in set(settings.actor_only) & set(settings.critic_only):
            raise InputError(f"{key} is in both network.actor_only and network.critic_only")
        if settings.module is not None and settings.encoder is not None:
            raise InputError("network.module and network.encoder each replace the encoder; leave out one")

        hidden = [MASK_KEY, *settings.critic_only]
        self.pipeline = Pipeline(connectors, env.observation, env.action, hidden, calibration=env.calibration)
        if settings.module is not None:
            self.inputs = Inputs(
                self.pipeline, make_module(settings.module, floats(self.pipeline.example), seed), "network/"
            )
        else:
            example = self.pipeline.example
            shape = nested.map_leaves(lambda leaf: list(leaf.shape[1:]), example)
            own = settings.encoder and make_part(settings.encoder, "encoder", {}, input_shape=shape)
            self.inputs = Inputs(
                self.pipeline, own or FieldEncoder(example, settings, env.calibration.backgrounds), "encoder/"
            )
        self.size, self._trunk, self.memory = self.inputs.size, None, None
        if settings.trunk:
            self._trunk = Trunk("trunk", [self.size, *settings.trunk], gain=self._gain(1.0), **settings.layers)
            self.size = self._trunk.size
        if settings.memory != "none":
            cell = make_part(settings.memory, "memory", MEMORIES, input_size=self.size, size=settings.memory_size)
            self.memory = Recurrence(cell)
            self.size = self.memory.size

        self.shares_features, self.critic_inputs = not settings.actor_only, None
        if settings.actor_only or settings.critic_only:
            # Of the connectors, only `normalize` applies to these: the others were written for the actor's.
            normalize = [part for part in connectors if isinstance(part, Normalize)][:1]
            hidden = [MASK_KEY, *(settings.actor_only or set(keys) - set(settings.critic_only))]
            pipeline = Pipeline(normalize, env.observation, env.action, hidden, "critic_connectors", env.calibration)
            self.critic_inputs = Inputs(
                pipeline, FieldEncoder(pipeline.example, settings, env.calibration.backgrounds), "critic_encoder/"
            )
        self._all_inputs = [self.inputs, *filter(None, [self.critic_inputs])]
        if settings.cnn and not any(each.convolves and not each.module for each in self._all_inputs):
            raise InputError("network.cnn does nothing: no image reaches the built-in encoder; leave it out")

    def _build_actor(self, is_calibrated: bool) -> None:
        settings, ranges = self.settings, self.spaces.calibration.action_ranges
        self.head = self._head(ranges)
        self.actor: MLP | None = None
        self._critic: MLP | None = None
        if not (self.inputs.module and self.inputs.module.is_whole):
            hidden = self._critic_hidden if self.use.is_greedy else settings.hidden
            self.actor = MLP("actor", [self.size, *hidden, self.head.size], gain=self._gain(0.01), **settings.layers)
            return
        if not self.use.on_policy or self.memory or self.critic_inputs or self._trunk:
            raise InputError(
                "a network that returns policy outputs and values is a whole actor and critic; to use it with "
                "memory, trunk, actor_only, critic_only or an off-policy algorithm, return features alone"
            )
        if self.size - 1 != self.head.size:
            raise InputError(f"the network gives {self.size - 1} policy outputs; the actions need {self.head.size}")
        if ranges and not is_calibrated:
            ranges = self._ranges_of_whole_network(ranges)
            self.spaces = replace(self.spaces, calibration=replace(self.spaces.calibration, action_ranges=ranges))
            self.head = self._head(ranges)

    def _build_critics(self, critics: Mapping[str, Critics]) -> None:
        settings, self.action_vectors = self.settings, ActionVectors(self.action_space)
        size = self.size * self.shares_features + (self.critic_inputs.size if self.critic_inputs else 0)
        if self.use.on_policy and self.actor:
            self._critic = MLP("critic", [size, *self._critic_hidden, 1], gain=1.0, **settings.layers)
        self.critics: dict[str, tuple[Critics, Mounted]] = {}
        for name, each in critics.items():
            if f"{name}/" in RESERVED or not isinstance(each, Critics):
                raise InputError(f"critics are swath.Critics, by names that the model does not use; not {name}: {each}")
            layers = each.build(size + self.action_size * each.reads_actions, self._critic_hidden, **settings.layers)
            self.critics[name] = each, Mounted(layers, "critic", f"{name}/", "inputs")
        widths = (() if self.use.is_greedy else settings.hidden, self._critic_hidden, settings.trunk)
        if settings.residual and not any(a == b for each in widths for a, b in pairwise(each)):
            raise InputError(
                "network.residual needs an MLP with two layers of one width in a row, as in hidden: [256, 256]"
            )

    @property
    def _critic_hidden(self) -> Sequence[int]:
        return self.settings.hidden if self.settings.critic_hidden is None else self.settings.critic_hidden

    def _gain(self, on_policy: float) -> float | None:
        return on_policy if self.use.on_policy else None

    def _head(self, ranges: Ranges) -> Mounted:
        sizes: dict[str, Any] = {"action_space": self.action_space}
        if (own := self.settings.head) is not None and not self.use.is_replaceable:
            raise InputError(
                f"a head of your own would replace the {self.head_name} head; set algorithm.dueling to false"
            )
        if own is None:
            sizes |= {"log_std": self.settings.log_std, "ranges": ranges if self.use.on_policy else {}}
            sizes["quantiles"] = self.quantiles
        head = make_part(own or self.use.head, "head", {}, **sizes)
        return Mounted(head, "head", "head/" if own else "log_std/", "outputs", "masks")

    def _ranges_of_whole_network(self, ranges: Ranges) -> dict[str, tuple[Array, Array]]:
        """Means that start well within the bounds are taken to be in the env's own units."""
        self.head = self._head({})
        weights, outputs = self._first_features()
        means = dict(nested.named_leaves(self.head(weights, outputs[:, :-1], None).mode(), "action"))
        return {key: (m, r) for key, (m, r) in ranges.items() if (abs(means[key][0].ravel() - m) > 0.9 * r).any()}

    def _first_features(self) -> tuple[Weights, Array]:
        """Untrained weights, and the encoder's result for a blank batch of two."""
        weights, statistics = self.initial_weights(np.random.default_rng(0))
        ops = load_framework(self.inputs.module.framework if self.inputs.module else "numpy")
        arguments = ops.to_device((weights | statistics, floats(self.pipeline.example)), ops.own_device("cpu"))
        return weights | statistics, ops.to_numpy(ops.compiled(self.inputs.encoder.__call__)(*arguments))

    def _try_out(self) -> None:
        """Run the user's parts on blank data, so that they fail before training does."""
        with np.errstate(all="ignore"):
            weights, x = self._first_features()
            require_shape(x, (2, self.inputs.size), self.inputs.encoder.title)
            if self.memory:
                x, state = self._trunk(weights, x) if self._trunk else x, np.zeros((2, self.memory.state_size), "f")
                require_shape(self.memory.step(weights, x, state), state.shape, self.memory.title)
            if self.settings.head is not None:
                self.use.try_out(
                    self.head, weights, self.spaces, has_windows=bool(self.memory) or not self.use.on_policy
                )


def _joined(started: Sequence[tuple[Weights, Weights]]) -> tuple[Weights, Weights]:
    trained, statistics = ({name: x for each in started for name, x in each[side].items()} for side in (0, 1))
    return trained, statistics
