"""The weights that a learner trained, by name, for another learner to start from."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from swath.nested import Array, Weights

_PACKED = "\n"
"""Ends each name in the key of a vector that holds several weights, whose shapes only a learner can tell."""


def trained_weights(trainer_state: Any) -> Weights:
    """For `start_from`: all the learner's weights in a built-in trainer's state, and none for any other state."""
    state = trainer_state
    for holder in ("soft", "learner"):
        state = state.get(holder, state) if isinstance(state, Mapping) else state
    if not isinstance(state, Mapping) or not state.keys() >= {"names", "optimizer", "statistics"}:
        return {}
    names, vector = state["names"], state["optimizer"]["weights"]
    trained = _cut(vector, names, state["shapes"]) if "shapes" in state else {_PACKED.join([*names, ""]): vector}
    return trained | dict(state["statistics"])


def fitting(given: Mapping[str, Array], like: Weights) -> Weights:
    """Those of `given` that have a name and a shape of `like`."""
    found = dict(given)
    for key, vector in given.items():
        names = key.split(_PACKED)[:-1]
        if names and like.keys() >= set(names) and len(vector) == sum(like[name].size for name in names):
            found = _cut(vector, names, [like[name].shape for name in names]) | found
    return {name: x for name, x in found.items() if name in like and np.shape(x) == like[name].shape}


def is_acting(name: str) -> bool:
    return name.startswith(("connectors/", "encoder/", "network/", "memory/", "actor/")) and _PACKED not in name


def _cut(vector: Array, names: list[str], shapes: list[tuple[int, ...]]) -> Weights:
    parts = np.split(vector, np.cumsum([np.prod(shape, dtype=int) for shape in shapes]))
    return {name: part.reshape(shape) for name, shape, part in zip(names, shapes, parts, strict=False)}
