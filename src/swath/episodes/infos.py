"""Infos as sparse columns: for each key, the rows that have it and their values."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from swath.nested import Array

_IMMUTABLE = frozenset({int, float, bool, str, type(None), np.float64, np.float32, np.int64, np.bool_})


class InfoColumn(NamedTuple):
    rows: Array
    values: Array


Infos = dict[Any, InfoColumn]


def copy_info(info: dict[Any, Any]) -> dict[Any, Any]:
    """A copy that the env cannot change later. What cannot be copied, such as a handle, is shared."""
    if _IMMUTABLE.issuperset(map(type, info.values())):
        return dict(info)
    return {key: value if type(value) in _IMMUTABLE else _copy(value) for key, value in info.items()}


def _copy(value: Any) -> Any:
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if isinstance(value, dict):
        return copy_info(value)
    if type(value) in (list, tuple):
        return type(value)(_copy(each) for each in value)
    try:
        return copy.deepcopy(value)
    except Exception:
        return value


def as_column(values: Sequence[Any]) -> Array:
    """Numbers, or arrays of one shape, as one array; anything else as objects, so that no value changes."""
    first, kinds = values[0], set(map(type, values))
    alike = len(kinds) == 1 and (
        kinds != {np.ndarray} or all(v.shape == first.shape and v.dtype is first.dtype for v in values)
    )
    if alike and isinstance(first, int | float | np.number | np.bool_ | np.ndarray):
        column = np.array(values)
        if type(values[0]) is not int or column.dtype == np.int64:
            return column
    return np.fromiter(values, object, len(values))


def from_dicts(dicts: Iterable[tuple[int, dict[Any, Any]]]) -> Infos:
    """Columns from (row, info) pairs."""
    by_keys: dict[tuple[Any, ...], list[tuple[int, dict[Any, Any]]]] = {}
    for pair in dicts:  # most infos have the same keys, and those can be turned into columns together
        by_keys.setdefault(tuple(pair[1]), []).append(pair)
    parts = []
    for keys, pairs in by_keys.items():
        rows, infos = zip(*pairs, strict=True)
        values = zip(*map(dict.values, infos), strict=True)
        parts.append((0, {key: InfoColumn(np.array(rows), as_column(x)) for key, x in zip(keys, values, strict=True)}))
    return concatenate(parts)


def to_dicts(infos: Infos, count: int) -> list[dict[Any, Any]]:
    """One info for each of `count` rows."""
    dicts: list[dict[Any, Any]] = [{} for _ in range(count)]
    for key, (rows, values) in infos.items():
        for row, value in zip(rows.tolist(), _items(values), strict=True):
            dicts[row][key] = value
    return dicts


def _items(values: Array) -> list[Any]:
    if values.dtype == object:
        return [_copy(each) for each in values]
    return list(values.tolist() if values.ndim == 1 else values.copy())


def take(infos: Infos, rows: Array, count: int) -> Infos:
    """The infos at `rows`, out of `count`, numbered by their place in `rows`."""
    taken = {}
    for key, column in infos.items():
        entry = np.full(count, -1)
        entry[column.rows] = np.arange(len(column.rows))
        if len(places := np.flatnonzero(entry[rows] >= 0)):
            taken[key] = InfoColumn(places, column.values[entry[rows[places]]])
    return taken


def concatenate(parts: Iterable[tuple[int, Infos]]) -> Infos:
    """Join (first row, infos) pairs."""
    found: dict[Any, list[InfoColumn]] = {}
    for offset, infos in parts:
        for key, (rows, values) in infos.items():
            found.setdefault(key, []).append(InfoColumn(rows + offset, values))
    return {key: _join(columns) for key, columns in found.items()}


def _join(columns: list[InfoColumn]) -> InfoColumn:
    rows = np.concatenate([column.rows for column in columns])
    if len({(values.dtype, values.shape[1:]) for _, values in columns}) == 1:
        return InfoColumn(rows, np.concatenate([values for _, values in columns]))
    return InfoColumn(rows, as_column([item for _, values in columns for item in _items(values)]))
