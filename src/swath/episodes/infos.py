"""Infos as sparse columns: for each key, the rows that have it and their values."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from swath.nested import Array


class InfoColumn(NamedTuple):
    rows: Array
    values: Array


Infos = dict[Any, InfoColumn]


def as_column(values: Sequence[Any]) -> Array:
    """Numbers, or arrays of one shape, as one array; anything else as objects, so that no value changes."""
    kinds = {(type(v), v.shape, v.dtype) if isinstance(v, np.ndarray) else type(v) for v in values}
    if len(kinds) == 1 and isinstance(values[0], int | float | np.number | np.bool_ | np.ndarray):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def from_dicts(dicts: Iterable[tuple[int, dict[Any, Any]]]) -> Infos:
    """Columns from (row, info) pairs."""
    found: dict[Any, list[tuple[int, Any]]] = {}
    for row, info in dicts:
        for key, value in info.items():
            found.setdefault(key, []).append((row, value))
    return {
        key: InfoColumn(np.array([row for row, _ in pairs]), as_column([value for _, value in pairs]))
        for key, pairs in found.items()
    }


def to_dicts(infos: Infos, count: int) -> list[dict[Any, Any]]:
    """One info for each of `count` rows."""
    dicts: list[dict[Any, Any]] = [{} for _ in range(count)]
    for key, (rows, values) in infos.items():
        for row, value in zip(rows.tolist(), _items(values), strict=True):
            dicts[row][key] = value
    return dicts


def _items(values: Array) -> list[Any]:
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
