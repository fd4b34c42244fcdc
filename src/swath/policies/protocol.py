"""What a worker needs from a policy, and the simplest policy there is."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import gymnasium
import numpy as np

from swath import nested
from swath.envs.calibration import true_bounds
from swath.episodes import spaces
from swath.episodes.rows import Recent
from swath.errors import InputError
from swath.nested import Array, Nested
from swath.networks.noise import Noise


@dataclass(slots=True)
class View:
    """What a policy sees of the `B` agents that are to act."""

    observations: Nested
    """`(B, ...)`, raw."""
    action_masks: Array | None
    """`(B, choices)`, true where legal, if the env gives masks."""
    recent: Recent | None
    """The last steps, if the policy has a `lookback`."""
    state: Array | None
    """`(B, state_size)`, if the policy has a `state_size`. Zeros at an episode's start."""
    noise: Noise
    action_space: gymnasium.Space[Any]

    def __len__(self) -> int:
        return len(nested.leaves(self.observations)[0])


@runtime_checkable
class Policy(Protocol):
    """Anything that chooses actions for a batch of agents. It may also have:

    - `lookback` and `state_size`, to be given `View.recent` and `View.state`;
    - `to_env(actions)`, whose result the env gets in place of the stored action;
    - `join(worker_index)`, which a worker calls before the policy first acts there;
    - `finish(columns)`, which maps `actions` and the extras of a whole fragment to the columns to store.
    """

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        """Actions `(B, ...)`, and extra outputs to store beside them."""

    def get_weights(self) -> dict[str, Array]: ...

    def set_weights(self, weights: dict[str, Array]) -> None: ...


class RandomPolicy:
    """Picks uniformly among the legal actions. An unbounded action is drawn from a standard normal."""

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        return random_actions(view), {}

    def get_weights(self) -> dict[str, Array]:
        return {}

    def set_weights(self, weights: dict[str, Array]) -> None:
        pass


class ScriptedPolicy(RandomPolicy):
    """A function from one agent's observation, and its action mask if it takes one, to its action."""

    def __init__(self, script: Callable[..., Nested]) -> None:
        if not callable(script):
            raise InputError(f"a script is random, a function of an observation, or a policy; not {script!r}")
        self._script = script
        self._takes_mask = sum(each.default is each.empty for each in inspect.signature(script).parameters.values()) > 1

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        masks = [None] * len(view) if view.action_masks is None else view.action_masks
        seen = zip(nested.unbatch(view.observations), masks, strict=True)
        return nested.batch([self._script(*each[: 1 + self._takes_mask]) for each in seen]), {}


def random_actions(view: View) -> Nested:
    if type(space := view.action_space) is gymnasium.spaces.Discrete:  # the commonest case, directly
        if view.action_masks is None:
            return (view.noise.uniform(1)[:, 0] * space.n).astype(np.int64) + space.start
        return np.where(view.action_masks, view.noise.uniform(int(space.n)), -1).argmax(axis=1) + space.start
    fields = spaces.fields(view.action_space, "action")
    masks = spaces.split_masks(view.action_masks, fields)
    return nested.map_leaves(lambda space, mask: _random(space, mask, view.noise), fields, masks)


def _random(space: Any, mask: Array | None, noise: Noise) -> Array:
    size = int(np.prod(space.shape))
    if choices := spaces.choices(space):
        counts, starts = np.array(choices).T
        if mask is None:
            values = (noise.uniform(size) * counts).astype(np.int64) + starts
        else:
            scores = np.split(np.where(mask, noise.uniform(mask.shape[1]), -1), np.cumsum(counts)[:-1], axis=1)
            values = np.stack([part.argmax(axis=1) for part in scores], axis=1) + starts
    elif isinstance(space, gymnasium.spaces.MultiBinary):
        values = noise.uniform(size) < 0.5
    else:
        low, high = map(np.ravel, true_bounds(space))
        bounded, share = np.isfinite(low) & np.isfinite(high), noise.uniform(size)
        whole = space.dtype.kind != "f"
        values = np.where(bounded, low, 0) * (1 - share) + np.where(bounded, high + whole, 0) * share
        if not bounded.all():
            normal = noise.normal(size)
            one_sided = np.where(np.isfinite(low), low + np.abs(normal), high - np.abs(normal))
            values = np.where(bounded, values, np.where(np.isfinite(one_sided), one_sided, normal))
        values = np.clip(np.floor(values) if whole else values, low, high)
    return values.astype(space.dtype).reshape(-1, *space.shape)
