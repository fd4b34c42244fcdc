"""Gymnasium spaces as nested columns, and as JSON."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from swath import nested
from swath.errors import InputError
from swath.frameworks import namespace
from swath.nested import Array, Nested

MASK_KEY = "action_mask"
"""Where an env puts its legal actions, in a Dict observation or in the info."""


def fields(space: spaces.Space[Any], name: str) -> Nested:
    """A space as plain dicts and tuples of leaf spaces, each of which becomes one column."""
    if isinstance(space, spaces.Dict) and len(space):
        return {key: fields(part, f"{name}.{key}") for key, part in space.items()}
    if isinstance(space, spaces.Tuple) and len(space):
        return tuple(fields(part, f"{name}.{index}") for index, part in enumerate(space))
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return space
    if type(space).__module__.startswith("gym."):
        raise InputError(f"{name} has a space of the old gym; use gymnasium.spaces, or wrap the env with shimmy")
    raise InputError(
        f"{name} has the unsupported space {space}; Swath takes Box, Discrete, MultiDiscrete and "
        "MultiBinary, alone or in a Dict or Tuple. Convert or drop it with a wrapper"
    )


def zeros(leaf_spaces: Nested, *leading: int) -> Nested:
    """Zeroed columns of shape `(*leading, ...)` for the result of `fields`."""
    return nested.map_leaves(lambda leaf: np.zeros((*leading, *leaf.shape), leaf.dtype), leaf_spaces)


def choices(leaf: spaces.Space[Any]) -> list[tuple[int, int]]:
    """The count and first value of each categorical choice in a leaf space; none for other leaves."""
    if isinstance(leaf, spaces.Discrete):
        return [(int(leaf.n), int(leaf.start))]
    if isinstance(leaf, spaces.MultiDiscrete):
        return list(zip(leaf.nvec.ravel().tolist(), leaf.start.ravel().tolist(), strict=True))
    return []


def outline(space: spaces.Space[Any]) -> Nested:
    """What a model's shapes depend on, for telling whether it fits an env."""
    return nested.map_leaves(lambda leaf: [type(leaf), leaf.shape, choices(leaf)], fields(space, "observation"))


def require_same(own: tuple[Any, Any], observation_space: Any, action_space: Any) -> None:
    """Refuse an env that a policy with the spaces `own` was not made for. The bounds of observations may differ."""
    if outline(observation_space) != outline(own[0]) or action_space != own[1]:
        raise InputError(
            f"the policy was made for observations {own[0]} and actions {own[1]}, "
            f"but the env has {observation_space} and {action_space}"
        )


def middle_and_radius(box: spaces.Box) -> tuple[Array, Array]:
    """Halved first, so that the widest bounds do not overflow."""
    return box.high / 2 + box.low / 2, box.high / 2 - box.low / 2


def mask_sizes(action_fields: Nested) -> list[int]:
    """The length of each choice's part of a flat action mask."""
    return [count for leaf in nested.leaves(action_fields) for count, _ in choices(leaf)]


def split_last_axis(flat: Array, sizes: Nested) -> Nested:
    """Cut the last axis into a nested value, in the order of `nested.leaves`. A size of 0 gives None."""
    if isinstance(sizes, int):
        return flat if sizes else None
    named = dict(nested.named_leaves(sizes, "field"))
    ends = dict(zip(named, itertools.accumulate(named.values()), strict=True))
    return nested.map_named(
        lambda name, size: flat[..., ends[name] - size : ends[name]] if size else None, sizes, "field"
    )


def split_masks(masks: Array | None, action_fields: Nested) -> Nested:
    """Flat action masks as one per action field, or None for a field without one."""
    sizes = nested.map_leaves(lambda leaf: 0 if masks is None else sum(mask_sizes(leaf)), action_fields)
    return split_last_axis(masks, sizes)


def flat_mask(mask: Any) -> Array:
    """One env's mask, in any container and perhaps nested like its actions, as flat booleans."""
    return legal(np.concatenate([np.zeros(0, bool), *_mask_parts(mask)]))


def _mask_parts(mask: Any) -> list[Array]:
    if isinstance(mask, Mapping):
        by_action = all(map(np.isscalar, mask.values()))
        if by_action and not all(isinstance(key, int | np.integer) for key in mask):
            raise InputError(f"{MASK_KEY} has the keys {list(mask)}; give a list with one entry for each action")
        mask = [mask[key] for key in sorted(mask, key=None if by_action else str)]
    try:
        values = np.asarray(mask)
    except ValueError:  # its parts differ in length
        values = np.empty(0, object)
    if values.dtype.kind in "biuf":
        return [values.ravel()]
    if values.dtype == object and (values.ndim or isinstance(mask, Sequence)):
        return [part for each in mask if each is not None for part in _mask_parts(each)]
    raise InputError(f"{MASK_KEY} is {mask!r}; give a list or an array, with 1 for a legal action and 0 for any other")


def legal(masks: Array) -> Array:
    """Numbers as booleans. A mask that is made to be added to logits has 0 where legal, so it is refused."""
    kind = masks.dtype.kind if masks.size else "b"
    if kind in "if" and not (np.minimum.reduce(masks, None) >= 0 and (kind == "i" or masks.max() < math.inf)):
        value = masks[(masks < 0) | ~np.isfinite(masks)][0]
        raise InputError(f"{MASK_KEY} holds {value}; give 1 for a legal action and 0 for any other")
    return masks.astype(bool)


def action_masks(columns: dict[str, Nested], rows: Any = ...) -> Array | None:
    """The legal actions at `rows` as flat booleans, whether the observation or the info gave them."""
    if "action_masks" in columns:
        return columns["action_masks"][rows]
    observations = columns["observations"]
    if type(observations) is not dict or MASK_KEY not in observations:
        return None
    parts = nested.leaves(observations[MASK_KEY])
    xp = namespace(parts[0])
    parts = [(x if x.ndim == 2 else xp.reshape(x, (-1, math.prod(x.shape[1:]))))[rows] != 0 for x in parts]
    return parts[0] if len(parts) == 1 else xp.concat(parts, axis=-1)


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """For the shape of one image, its channel axis: 0, 2, or -1 if it has none. None if it is no image."""
    if len(shape) == 2 and min(shape) >= 32:
        return -1
    if len(shape) == 3:
        axis = 0 if shape[0] != shape[1] and (shape[1] == shape[2] or shape[0] < shape[2]) else 2
        if min(size for index, size in enumerate(shape) if index != axis) >= 5:
            return axis
    return None


def to_json(space: spaces.Space[Any]) -> dict[str, Any]:
    """A space as plain values. Box bounds stay arrays, which the file format keeps apart."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [to_json(part) for part in space]}
    if isinstance(space, spaces.Box):
        return {"type": "Box", "low": space.low, "high": space.high, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start, "dtype": str(space.dtype)}
    assert isinstance(space, spaces.MultiBinary)
    return {"type": "MultiBinary", "n": space.n}


def from_json(data: dict[str, Any]) -> spaces.Space[Any]:
    """The inverse of `to_json`."""
    if data["type"] == "Dict":
        return spaces.Dict([(key, from_json(part)) for key, part in data["parts"]])
    if data["type"] == "Tuple":
        return spaces.Tuple([from_json(part) for part in data["parts"]])
    kinds: dict[str, type[spaces.Space[Any]]] = {
        kind.__name__: kind for kind in (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    }
    return kinds[data["type"]](**{key: value for key, value in data.items() if key != "type"})
