"""What an earlier learner trained, for this one to start from or to go on with."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from swath.errors import InputError
from swath.learning.optimizer import Layout
from swath.nested import Array, Weights
from swath.networks.network import SHARED
from swath.policies.network_policy import checked_weights

log = logging.getLogger("swath")
_PACKED = "\n"
"""Ends each name in the key of a vector that holds several weights, whose shapes only a learner can tell."""
_VECTORS = ("weights", "targets", "mean", "variance")


def trained_weights(trainer_state: Any) -> Weights:
    """For `start_from`: all the learner's weights in a built-in trainer's state, and none for any other state."""
    state = trainer_state
    for holder in ("soft", "learner"):
        state = state.get(holder, state) if isinstance(state, Mapping) else state
    if not isinstance(state, Mapping) or not state.keys() >= {"names", "optimizer", "statistics"}:
        return {}
    names, vector = state["names"], state["optimizer"]["weights"]
    if "shapes" not in state:  # format 1
        return {_PACKED.join([*names, ""]): vector, **state["statistics"]}
    trained = _cut(vector, dict(zip(names, state["shapes"], strict=True)))
    return {**trained, **state["statistics"], **state["optimizer"].get("statistics", {})}


def taken_over(given: Mapping[str, Array], like: Weights, of_policy: Sequence[str]) -> Weights:
    """The policy's weights, which must fit `like`, and each other part of `given` that fits as a whole."""
    found, shapes = {name: x for name, x in given.items() if _PACKED not in name}, {k: x.shape for k, x in like.items()}
    for key in given.keys() - found.keys():
        found = _of_format_1(given[key], key.split(_PACKED)[:-1], shapes) | found
    # Without one of the weights that it acted with, the earlier policy would be another function.
    acting = {
        name for name in found.keys() - like.keys() if name.startswith((*SHARED, "connectors/", "actor/", "head/"))
    }
    own = {name: like[name] for name in of_policy}
    # A fresh scale of the values changes nothing.
    found = {name: x for name, x in own.items() if name.startswith("value_scale/")} | found
    try:
        policy = checked_weights({name: x for name, x in found.items() if name in acting or name in own}, own)
    except InputError as error:
        raise InputError(f"init_from does not fit this env, network and connectors: {error}") from None
    ours, theirs = (_parts({k: x for k, x in each.items() if k not in own}) for each in (like, found))
    if unlike := [part for part in ours if theirs.get(part, ours[part]) != ours[part]]:
        log.warning("init_from: %s had other layers in the earlier run, and starts untrained", " and ".join(unlike))
    return {name: found[name] for part, names in ours.items() if theirs.get(part) == names for name in names} | policy


def _parts(weights: Mapping[str, Array]) -> dict[str, dict[str, tuple[int, ...]]]:
    """The shapes, by the first word of their names."""
    parts: dict[str, dict[str, tuple[int, ...]]] = {}
    for name, x in weights.items():
        parts.setdefault(name.partition("/")[0], {})[name] = np.shape(x)
    return parts


def upgraded(state: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """A learner's state in the present format."""
    if "rules" in state:
        return state
    names, optimizer = state["names"], state["optimizer"] | {"statistics": {}, "rules": None}
    shapes = dict(zip(layout.names, layout.shapes, strict=True))
    if names != layout.names and _of_format_1(optimizer["weights"], names, shapes).keys() == shapes.keys():
        for key in _VECTORS:
            whole = np.concatenate([optimizer[key], optimizer["weights"][len(optimizer[key]) :]])
            optimizer[key] = layout.pack(_of_format_1(whole, names, shapes))[: len(optimizer[key])]
        names = layout.names
    return state | {"names": names, "optimizer": optimizer, "rules": []}


def _of_format_1(vector: Array, names: list[str], shapes: dict[str, tuple[int, ...]]) -> Weights:
    """The weights in a vector, or none if they do not fit. SAC's critics were apart then, as `q1/` and `q2/`."""
    stacked = {name[2:]: shape for name, shape in shapes.items() if name.startswith("q/") and name not in names}
    known = shapes | {f"q{i}/{name}": shape[1:] for name, shape in stacked.items() for i in (1, 2)}
    if not known.keys() >= set(names) or len(vector) != sum(np.prod(known[name], dtype=int) for name in names):
        return {}
    found = _cut(vector, {name: known[name] for name in names})
    for name in (name for name in stacked if f"q1/{name}" in found):
        found[f"q/{name}"] = np.stack([found.pop(f"q{i}/{name}") for i in (1, 2)])
    return found


def _cut(vector: Array, shapes: dict[str, tuple[int, ...]]) -> Weights:
    parts = np.split(vector, np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()]))
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=False)}
