"""What a worker needs from a policy, and the simplest policy there is."""

import math
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, Protocol, runtime_checkable

import gymnasium
import numpy as np

from swath import nested
from swath.connectors.protocol import is_own, name_of
from swath.envs.calibration import true_bounds
from swath.episodes import spaces
from swath.episodes.rows import Recent
from swath.errors import InputError
from swath.frameworks import namespace
from swath.frameworks.maths import clip
from swath.nested import Array, Nested
from swath.networks.noise import Noise


@dataclass(slots=True)
class View:
    """What a policy sees of the `B` agents that are to act."""

    observations: Nested
    """The raw observations, `(B, ...)`."""
    action_masks: Array | None
    """The action masks, `(B, choices)`, if the env gives them. Legal actions are true."""
    recent: Recent | None
    """The episodes' last steps, if the policy has a `lookback`."""
    state: Array | None
    """The recurrent state, `(B, state_size)`, if the policy has a `state_size`. It is zero at an episode's start."""
    noise: Noise
    """The seeded source of random numbers for choosing actions."""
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
        """Return actions `(B, ...)`, and a dict of extra model outputs to store with them."""

    def get_weights(self) -> dict[str, Array]: ...

    def set_weights(self, weights: dict[str, Array]) -> None: ...


def arrays_of(policy: Any) -> Nested:
    """All that can change in how a policy acts, which its `with_arrays` takes as JAX's tracers.

    Raises an `InputError` that says why, if it cannot be compiled. One of the user's may keep state of any kind.
    """
    if is_own(policy) or not hasattr(policy, "with_arrays"):
        raise InputError(f"the policy {name_of(policy)} acts in Python")
    return policy.arrays()


def require_pure(part: Any, kind: str) -> None:
    """Compiling would freeze a counter or a draw from NumPy, and nothing can show that a function has none."""
    if is_own(part) and not getattr(part, "pure", False):
        raise InputError(
            f"the {kind} {name_of(part)} may keep state; if it does not, give it the attribute pure = True"
        )


class RandomPolicy:
    """Picks uniformly among the legal actions. An unbounded action is drawn from a standard normal."""

    def arrays(self) -> Nested:
        return None

    def with_arrays(self, arrays: Nested) -> "RandomPolicy":
        return self

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        return random_actions(view), {}

    def get_weights(self) -> dict[str, Array]:
        return {}

    def set_weights(self, weights: dict[str, Array]) -> None:
        pass


def random_actions(view: View) -> Nested:
    if type(space := view.action_space) is gymnasium.spaces.Discrete:  # the commonest case, directly
        if view.action_masks is None:
            return (view.noise.uniform(1)[:, 0] * space.n).astype(np.int64) + space.start
        scores = view.noise.uniform(int(space.n))
        return namespace(scores).where(view.action_masks, scores, -1).argmax(axis=1) + space.start
    fields = spaces.fields(view.action_space, "action")
    if view.action_masks is None:
        return nested.map_leaves(lambda space: _random(space, None, view.noise), fields)
    masks = spaces.split_masks(view.action_masks, fields)
    return nested.map_leaves(lambda space, mask: _random(space, mask, view.noise), fields, masks)


def _random(space: Any, mask: Array | None, noise: Noise) -> Array:
    size = math.prod(space.shape)
    if choices := spaces.choices(space):
        counts, starts = np.array(choices).T
        if mask is None:
            values = (noise.uniform(size) * counts).astype(np.int64) + starts
        else:
            xp, ends = namespace(mask), np.cumsum(counts)
            scores = xp.where(mask, noise.uniform(mask.shape[1]), -1)
            best = [scores[:, start:end].argmax(axis=1) for start, end in zip(ends - counts, ends, strict=True)]
            values = xp.stack(best, axis=1) + starts
    elif isinstance(space, gymnasium.spaces.MultiBinary):
        values = noise.uniform(size) < 0.5
    else:
        low, high, start, end, bounded = _ranges(_as_bytes(space.low), _as_bytes(space.high), space.dtype)
        xp, values = namespace(share := noise.uniform(size)), start * (1 - share) + end * share
        if bounded is not None:
            normal = noise.normal(size)
            one_sided = xp.where(np.isfinite(low), low + abs(normal), high - abs(normal))
            values = xp.where(bounded, values, xp.where(xp.isfinite(one_sided), one_sided, normal))
        values = clip(values if space.dtype.kind == "f" else xp.floor(values), low, high)
    return values.astype(space.dtype).reshape(-1, *space.shape)


def _as_bytes(bounds: Array) -> bytes:
    return np.asarray(bounds, np.float64).tobytes()


@lru_cache(64)
def _ranges(low_bytes: bytes, high_bytes: bytes, dtype: Any) -> tuple[Array, Array, Array, Array, Array | None]:
    """A Box's bounds, the ends of uniform draws, and which entries take such draws, unless all do."""
    box: Any = SimpleNamespace(low=np.frombuffer(low_bytes), high=np.frombuffer(high_bytes), dtype=dtype)
    low, high = true_bounds(box)
    bounded = np.isfinite(low) & np.isfinite(high)
    start, end = np.where(bounded, low, 0), np.where(bounded, high + (dtype.kind != "f"), 0)
    return low, high, start, end, None if bounded.all() else bounded
