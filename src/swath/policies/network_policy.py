"""`NetworkPolicy`: a model and its weights, acting."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from swath import nested
from swath.episodes.rows import STATE
from swath.episodes.spaces import require_same
from swath.errors import InputError
from swath.frameworks import load_framework
from swath.frameworks.maths import as_float
from swath.nested import Array, Frozen, Nested, Weights
from swath.networks.distributions import Independent
from swath.networks.network import Network
from swath.policies.player import Player
from swath.policies.protocol import View, require_pure


class NetworkPolicy:
    """A neural-network policy with its connectors. Small built-in networks act in NumPy, and others in their
    framework."""

    def __init__(self, model: Network, weights: Weights, framework: str = "numpy", device: str = "cpu") -> None:
        self.model, self.weights, self.device = model, weights, device
        module = model.inputs.module
        self.framework = module.framework if module else framework if model.inputs.convolves else "numpy"
        self.lookback = model.pipeline.lookback
        self.row_lookback = model.lookback
        """What a learner needs before each chunk in order to see what this policy saw."""
        self.state_size = model.memory.state_size if model.memory else 0
        self.is_greedy, self.action_space = "sample" not in model.use.needs, model.action_space
        self.to_env = model.to_env if model.action_connectors else None
        self._compiled: Callable[..., Any] | None = None
        self._on_device: tuple[Any, Weights] | None = None
        self._fetch: Callable[[], Weights] = dict

    def __repr__(self) -> str:
        count = sum(each.size for each in self.weights.values())
        return f"NetworkPolicy({self.model.head_name}, {count:,} weights, actions {self.model.spaces.action})"

    def __getstate__(self) -> dict[str, Any]:
        return {"weights": self.weights} | vars(self) | {"_compiled": None, "_on_device": None, "_fetch": dict}

    @cached_property
    def weights(self) -> Weights:
        """They are never changed in place."""
        return self._fetch()

    def follow(self, fetch: Callable[[], Weights]) -> None:
        """Take new weights when they are next needed, and not before, since they may have to come from a device."""
        vars(self).pop("weights", None)
        self._fetch, self._on_device = fetch, None

    def get_weights(self) -> Weights:
        """A copy of the network's weights and the connectors' statistics."""
        return {name: value.copy() for name, value in self.weights.items()}

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        is_shared = type(weights) is Frozen and self.framework == "numpy" and weights.keys() == self.weights.keys()
        self.weights, self._on_device = dict(weights) if is_shared else checked_weights(weights, self.weights), None

    def arrays(self) -> Weights:
        if self.model.pipeline.runs_on_host:
            raise InputError("a connector that is on_episodes runs in Python")
        if (module := self.model.inputs.module) and module.framework != "jax":
            raise InputError("the network is a PyTorch module")
        for part in self.model.action_connectors:
            require_pure(part, "connector")
        return self.weights

    def with_arrays(self, weights: Weights) -> "NetworkPolicy":
        twin = copy.copy(self)
        twin.weights, twin.framework = weights, "numpy"  # which is to compute in whatever the arrays are
        return twin

    def greedy(self) -> "NetworkPolicy":
        """Return a deterministic copy, which takes the most likely action."""
        twin = copy.copy(self)
        twin.is_greedy = True
        return twin

    def player(self, greedy: bool = True, seed: int = 0) -> Player:
        """Make a `Player`, which runs this policy one episode at a time, with its current weights."""
        policy = self.greedy() if greedy else copy.copy(self)
        return Player(policy, self.model.spaces, seed, self.model.settings.critic_only)

    def check_spaces(self, observation_space: Any, action_space: Any) -> None:
        require_same((self.model.spaces.observation, self.model.spaces.action), observation_space, action_space)

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        """Return actions for a batch of agents, and extra model outputs to store with them."""
        distribution, extras = self.decide(view)
        if self.is_greedy:
            return distribution.mode(), extras
        actions = distribution.sample(view.noise)
        if self.model.use.on_policy and self.model.settings.head is None:
            extras["outputs"] = distribution.outputs
        elif self.model.use.on_policy:
            extras["log_probs"] = as_float(distribution.log_prob(actions))
        return actions, extras

    def decide(self, view: View) -> tuple[Any, dict[str, Nested]]:
        """The head's distribution, and the extras that must be stored whatever action is taken."""
        model, weights = self.model, self.weights
        raw = model.pipeline.present(view.observations, view.recent)
        if self.framework == "numpy":
            outputs, state = model.step(weights, raw, view.state)
        else:
            outputs, state = self._step_in_framework(raw, view.state)
        return model.head(weights, outputs, view.action_masks), {} if state is None else {STATE: state}

    def finish(self, columns: dict[str, Nested]) -> dict[str, Nested]:
        """The built-in head's log-probabilities are worked out for a whole fragment at once, which halves a step."""
        if "outputs" in columns:
            distribution = Independent(self.model.head.part.fields, columns.pop("outputs"))
            columns["log_probs"] = distribution.log_prob(columns["actions"])
        return columns

    def _step_in_framework(self, *arguments: Nested) -> tuple[Nested, Array | None]:
        ops = load_framework(self.framework)
        if self._on_device is None:
            device = ops.own_device(self.device)
            self._on_device = device, ops.to_device(self.weights, device)
        if self._compiled is None:
            self._compiled = ops.compiled(self.model.step, self._on_device[0] if self.model.convolves else None)
        count = len(nested.leaves(arguments)[0])
        # A batch of a power of two bounds how often a compiler sees a new shape.
        padded = np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)
        arguments = nested.map_leaves(lambda x: _narrow(x[padded]), arguments)
        if self.framework != "jax":  # whose compiled call moves them to the weights sooner than device_put does
            arguments = ops.to_device(arguments, self._on_device[0])
        result = self._compiled(self._on_device[1], *arguments)
        outputs, state = nested.take(ops.to_numpy(result), slice(count))
        return outputs, state


def _narrow(x: Array) -> Array:
    """Whole numbers that JAX would wrap, or PyTorch refuse, come from a Box and are used as floats."""
    if x.dtype.kind in "iu" and x.itemsize > 1 and (x.dtype.kind == "u" or np.abs(x).max(initial=0) >= 2**31):
        return x.astype(np.float32)
    return x


def _aligned_copy(x: Any, dtype: Any) -> Array:
    """On a CPU, JAX reads an array that starts at a multiple of 64 bytes in place, and copies any other."""
    if (x := np.asarray(x, dtype)).nbytes < 1 << 18:
        return x.copy("K")
    room = np.empty(x.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: x.nbytes].view(dtype).reshape(x.shape)
    copy[...] = x
    return copy


def checked_weights(weights: Mapping[str, Array], like: Weights) -> Weights:
    """A copy of `weights`, which must have the names and shapes of `like`."""
    if weights.keys() != like.keys():
        missing, extra = sorted(like.keys() - weights.keys()), sorted(weights.keys() - like.keys())
        raise InputError(f"the weights do not fit the policy: missing {missing or 'none'}, extra {extra or 'none'}")
    copied = {name: _aligned_copy(weights[name], own.dtype) for name, own in like.items()}
    for name, value in copied.items():
        if value.shape != like[name].shape:
            raise InputError(f"the weight {name} has shape {value.shape}, and the policy's has {like[name].shape}")
    return copied
