"""Nested values: dicts and tuples whose leaves are arrays or scalars."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from swath.errors import InputError

Nested: TypeAlias = Any
"""A leaf, or a dict or tuple of nested values."""

Array: TypeAlias = Any
"""For annotations: a NumPy, JAX or PyTorch array."""

Weights: TypeAlias = dict[str, Array]
"""By name."""


class Frozen(dict[str, Array]):
    """A learner's weights on their way to workers. Nothing changes these arrays, so nothing need copy them."""


def map_leaves(function: Callable[..., Any], value: Nested, *others: Nested) -> Nested:
    """Apply `function` to each leaf of `value`, with the leaves at the same place in `others`."""
    if type(value) is np.ndarray:
        return function(value, *others)
    if isinstance(value, dict):
        if not others:
            return {key: function(x) if type(x) is np.ndarray else map_leaves(function, x) for key, x in value.items()}
        if len(others) == 1:  # spelt out, as in `take`
            other = others[0]
            return {
                key: function(x, other[key]) if type(x) is np.ndarray else map_leaves(function, x, other[key])
                for key, x in value.items()
            }
        return {key: map_leaves(function, part, *[o[key] for o in others]) for key, part in value.items()}
    if isinstance(value, tuple):
        parts = [map_leaves(function, *group) for group in zip(value, *others, strict=True)]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return None if value is None else function(value, *others)


def map_named(function: Callable[[str, Any], Any], value: Nested, name: str) -> Nested:
    """Apply `function` to the dotted name and the value of each leaf."""
    if isinstance(value, dict):
        return {key: map_named(function, part, f"{name}.{key}") for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map_named(function, part, f"{name}.{index}") for index, part in enumerate(value))
    return function(name, value)


def named_leaves(value: Nested, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf with its dotted name, such as `observations.arm.0`.

    Dict keys come sorted, as JAX sorts them, so that every framework sees one order.
    """
    if isinstance(value, dict | tuple):
        for key in sorted(value, key=str) if isinstance(value, dict) else range(len(value)):
            part, path = value[key], f"{name}.{key}" if name else str(key)
            yield from ((path, part),) if type(part) is np.ndarray else named_leaves(part, path)
    elif value is not None:
        yield name, value


def leaves(value: Nested) -> list[Any]:
    """The leaves, in the order of `named_leaves`."""
    return [value] if type(value) is np.ndarray else [leaf for _, leaf in named_leaves(value)]


def take(value: Nested, index: Any) -> Nested:
    """Index the first axis of every leaf."""
    if type(value) is np.ndarray:
        return value[index]
    if type(value) is dict:  # spelt out, because workers and replay call this in their inner loops
        return {key: part[index] if type(part) is np.ndarray else take(part, index) for key, part in value.items()}
    return map_leaves(lambda leaf: leaf[index], value)


def put(value: Nested, index: Any, new: Nested) -> None:
    """`leaf[index] = new` for every leaf, in place."""
    map_leaves(lambda leaf, part: operator.setitem(leaf, index, part), value, new)


def gather(value: Nested, rows: Array) -> Nested:
    """`take` for NumPy leaves and an array of whole numbers, which this does several times faster."""
    if type(value) is dict:
        return {key: x.take(rows, axis=0) if type(x) is np.ndarray else gather(x, rows) for key, x in value.items()}
    return map_leaves(lambda leaf: leaf.take(rows, axis=0), value)


def spread(value: Nested, rows: Array, count: int) -> Nested:
    """NumPy leaves of `count` rows, with these entries at `rows` and zeros elsewhere."""

    def column(leaf: Array) -> Array:
        whole = np.zeros((count, *leaf.shape[1:]), leaf.dtype)
        whole[rows] = leaf
        return whole

    return map_leaves(column, value)


def concatenate(values: Sequence[Nested]) -> Nested:
    """Join values of one structure along the first axis of their leaves."""
    if type(first := values[0]) is np.ndarray:
        return np.concatenate(values)
    if isinstance(first, dict):
        return {key: concatenate([each[key] for each in values]) for key in first}
    if isinstance(first, tuple):
        parts = [concatenate(group) for group in zip(*values, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)
    return None if first is None else np.concatenate(values)


def batch(values: Sequence[Nested]) -> Nested:
    """Stack values of one structure into one value whose leaves have a new first axis.

    >>> batch([{"x": 1, "y": (2, 3)}, {"x": 4, "y": (5, 6)}])
    {'x': array([1, 4]), 'y': (array([2, 5]), array([3, 6]))}
    """
    if len(values) == 0:
        raise InputError("batch needs at least one value")
    names = [name for name, _ in named_leaves(values[0])]
    if isinstance(values[0], dict | tuple):
        for index, value in enumerate(values):
            if (found := [name for name, _ in named_leaves(value)]) != names:
                raise InputError(f"cannot batch: value 0 has the fields {names}, value {index} has {found}")
    try:
        return map_leaves(lambda *parts: np.array(parts), *values)
    except ValueError as error:
        raise InputError(f"cannot batch values of different shapes: {error}") from None


def unbatch(value: Nested) -> list[Nested]:
    """Split the first axis of every leaf into a list of values: the inverse of `batch`."""
    lengths = {name: len(leaf) for name, leaf in named_leaves(value)}
    if len(set(lengths.values())) != 1:
        raise InputError(f"cannot unbatch: the fields need one common length, and have {lengths}")
    return [take(value, index) for index in range(max(lengths.values()))]
