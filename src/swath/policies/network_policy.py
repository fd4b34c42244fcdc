"""`NetworkPolicy`: a model and its weights, acting."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from swath import nested
from swath.episodes.rows import STATE
from swath.episodes.spaces import require_same
from swath.errors import InputError
from swath.frameworks import load_framework
from swath.nested import Array, Nested, Weights
from swath.networks.network import Model
from swath.policies.player import Player
from swath.policies.protocol import View


class NetworkPolicy:
    """A network with its connectors. Small built-in ones act in NumPy, and others through their framework."""

    def __init__(self, model: Model, weights: Weights, framework: str = "numpy", device: str = "cpu") -> None:
        self.model, self.weights, self.device = model, weights, device
        self.framework = model.encoder.framework or (framework if model.encoder.heavy else "numpy")
        self.lookback = model.pipeline.lookback
        self.row_lookback = model.lookback
        """What a learner needs before each chunk in order to see what this policy saw."""
        self.state_size = model.memory.state_size if model.memory else 0
        self.is_greedy = model.head in ("q", "dueling")
        self.distribution, self.action_space = model.distribution, model.action_space
        self.to_env = model.to_env if model.action_connectors else None
        self._compiled: Callable[..., Any] | None = None
        self._on_device: tuple[Any, Weights] | None = None

    def __repr__(self) -> str:
        count = sum(each.size for each in self.weights.values())
        return f"NetworkPolicy({self.model.head}, {count:,} weights, actions {self.model.spaces.action})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": None, "_on_device": None}

    def get_weights(self) -> Weights:
        """A copy of the network's weights and the connectors' statistics."""
        return {name: value.copy() for name, value in self.weights.items()}

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        self.adopt(checked_weights(weights, self.weights))

    def adopt(self, weights: Weights) -> None:
        """Take weights that are known to fit and will not be changed in place, without a copy."""
        self.weights, self._on_device = weights, None

    def greedy(self) -> "NetworkPolicy":
        """A copy that takes the likeliest action."""
        twin = copy.copy(self)
        twin.is_greedy = True
        return twin

    def player(self, greedy: bool = True, seed: int = 0) -> Player:
        """Something to play single episodes with, on the present weights."""
        policy = self.greedy() if greedy else copy.copy(self)
        return Player(policy, self.model.spaces, seed, self.model.network.critic_only)

    def check_spaces(self, observation_space: Any, action_space: Any) -> None:
        require_same((self.model.spaces.observation, self.model.spaces.action), observation_space, action_space)

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        outputs, extras = self.outputs(view)
        if self.is_greedy:
            return self.model.distribution.mode(outputs), extras
        if self.model.head == "actor_critic":
            extras["outputs"] = outputs
        return self.model.distribution.sample(outputs, view.noise), extras

    def outputs(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        """The network's outputs, and the extras that must be stored whatever action is taken."""
        raw = self.model.pipeline.present(view.observations, view.recent)
        if self.framework == "numpy":
            outputs, state = self.model.step(self.weights, raw, view.state, view.action_masks)
        else:
            outputs, state = self._step_in_framework(raw, view.state, view.action_masks)
        return outputs, {} if state is None else {STATE: state}

    def finish(self, columns: dict[str, Nested]) -> dict[str, Nested]:
        """Log-probabilities are worked out for a whole fragment at once, which halves a single env's step."""
        if "outputs" in columns:
            columns["log_probs"] = self.model.distribution.log_prob(columns.pop("outputs"), columns["actions"])
        return columns

    def _step_in_framework(self, *arguments: Nested) -> tuple[Nested, Array | None]:
        ops = load_framework(self.framework)
        if self._compiled is None:
            self._compiled = ops.compiled(self.model.step)
        if self._on_device is None:
            device = ops.find_device(self.device)
            self._on_device = device, ops.to_device(self.weights, device)
        count = len(nested.leaves(arguments)[0])
        # A batch of a power of two bounds how often a compiler sees a new shape.
        padded = np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)
        arguments = nested.map_leaves(lambda x: _narrow(x[padded]), arguments)
        result = self._compiled(self._on_device[1], *ops.to_device(arguments, self._on_device[0]))
        outputs, state = nested.take(ops.to_numpy(result), slice(count))
        return outputs, state


def _narrow(x: Array) -> Array:
    """Whole numbers that JAX would wrap, or PyTorch refuse, come from a Box and are used as floats."""
    if x.dtype.kind in "iu" and x.itemsize > 1 and (x.dtype.kind == "u" or np.abs(x).max(initial=0) >= 2**31):
        return x.astype(np.float32)
    return x


def checked_weights(weights: Mapping[str, Array], like: Weights) -> Weights:
    """A copy of `weights`, which must have the names and shapes of `like`."""
    if weights.keys() != like.keys():
        missing, extra = sorted(like.keys() - weights.keys()), sorted(weights.keys() - like.keys())
        raise InputError(f"the weights do not fit the policy: missing {missing or 'none'}, extra {extra or 'none'}")
    copied = {name: np.array(weights[name], own.dtype) for name, own in like.items()}
    for name, value in copied.items():
        if value.shape != like[name].shape:
            raise InputError(f"the weight {name} has shape {value.shape}, and the policy's has {like[name].shape}")
    return copied
