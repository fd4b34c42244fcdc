"""Infos as sparse columns: for each key, the rows that have it and their values."""

import copy
from collections.abc import Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from swath.errors import InputError
from swath.nested import Array

_IMMUTABLE = frozenset({int, float, bool, str, type(None), np.float64, np.float32, np.int64, np.bool_})
_FLOATS = ({float}, {np.float64}, {np.float32})


class InfoColumn(NamedTuple):
    rows: Array
    values: Array


Infos = dict[Any, InfoColumn]


def copy_info(info: dict[Any, Any]) -> dict[Any, Any]:
    """A copy that the env cannot change later. What cannot be copied, such as a handle, is shared."""
    copied = dict(info)
    for key, value in info.items():
        if type(value) not in _IMMUTABLE:
            copied[key] = _copy(value)
    return copied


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
    if kinds in _FLOATS:  # the commonest case, in a third of the time
        return np.fromiter(values, type(first), len(values))
    alike = len(kinds) == 1 and (kinds != {np.ndarray} or len(set(map(attrgetter("shape", "dtype"), values))) == 1)
    if alike and isinstance(first, int | float | np.number | np.bool_ | np.ndarray):
        column = np.array(values)
        if type(values[0]) is not int or column.dtype == np.int64:
            return column
    return np.fromiter(values, object, len(values))


def from_dicts(rows: Sequence[int], dicts: Sequence[dict[Any, Any]]) -> Infos:
    """Columns from the infos at `rows`."""
    if not dicts:
        return {}
    if sum(map(len, dicts)) == len(set().union(*dicts)) * len(dicts):  # each has every key, as is usual
        at = np.array(rows)
        return {key: InfoColumn(at, as_column(list(map(itemgetter(key), dicts)))) for key in dicts[0]}
    groups: dict[tuple[Any, ...], list[int]] = {}
    for place, info in enumerate(dicts):
        groups.setdefault(tuple(info), []).append(place)
    return concatenate((0, from_dicts([rows[i] for i in own], [dicts[i] for i in own])) for own in groups.values())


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
        entry = entry[rows]
        if len(places := (entry >= 0).nonzero()[0]):
            taken[key] = InfoColumn(places, column.values.take(entry[places], axis=0))
    return taken


def concatenate(parts: Iterable[tuple[int, Infos]]) -> Infos:
    """Join (first row, infos) pairs."""
    found: dict[Any, list[InfoColumn]] = {}
    for offset, infos in parts:
        for key, (rows, values) in infos.items():
            found.setdefault(key, []).append(InfoColumn(rows + offset, values))
    return {key: _join(columns) for key, columns in found.items()}


def _join(columns: list[InfoColumn]) -> InfoColumn:
    if len(columns) == 1:
        return columns[0]
    rows = np.concatenate([column.rows for column in columns])
    if len({(values.dtype, values.shape[1:]) for _, values in columns}) == 1:
        return InfoColumn(rows, np.concatenate([values for _, values in columns]))
    return InfoColumn(rows, as_column([item for _, values in columns for item in _items(values)]))


def info_number(info: dict[str, Any], key: str) -> float:
    value = np.asarray(info[key])
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise InputError(f"the info's {key} is {info[key]!r}, and only a number can be averaged")
    return float(value.item())
