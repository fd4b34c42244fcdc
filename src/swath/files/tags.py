"""YAML tags for the Python values that YAML has no form for. None imports or runs anything."""

from collections.abc import Callable
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np


def _array(data: Any, dtype: Any, shape: Any = None) -> Any:
    # A bound on an item's size keeps the array's in proportion to its text.
    if (kind := np.dtype(str(dtype))).kind not in "biufcSUmM" or not 0 < kind.itemsize <= 400:
        raise ValueError("the dtype must be of numbers, booleans, times, or text of a width up to U100")
    with np.errstate(over="raise"):
        array = np.array(data := _items(data, kind.kind), kind)
    if kind.kind not in "fcmM" and array.tolist() != data:
        raise ValueError(f"the dtype {kind} cannot hold this data")
    return array if shape is None else array.reshape(_items(shape, "i"))


def _items(data: Any, kind: str) -> Any:
    # NumPy would spell out a range, however long, and make NaN of None.
    if isinstance(data, range | np.ndarray) or (data is None and kind not in "mM"):
        raise ValueError(f"expected lists of items, not {type(data).__name__}")
    return [_items(each, kind) for each in data] if isinstance(data, list | tuple) else data


def _fields(value: Any) -> dict[str, Any]:
    shape = {"shape": list(value.shape)} if value.ndim > 1 else {}
    return {"dtype": str(np.asarray(value).dtype), **shape, "data": (value.ravel() if shape else value).tolist()}


TAGS: dict[str, tuple[type, type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "!array": (np.ndarray, dict, lambda fields: _array(**fields), _fields),
    "!scalar": (np.generic, dict, lambda fields: _array(**fields).reshape(())[()], _fields),
    "!tuple": (tuple, list, tuple, list),
    "!set": (set, list, set, lambda items: sorted(items, key=repr)),
    "!frozenset": (frozenset, list, frozenset, lambda items: sorted(items, key=repr)),
    "!complex": (complex, list, lambda parts: complex(*parts), lambda z: [z.real, z.imag]),
    "!range": (range, list, lambda parts: range(*parts), lambda r: [r.start, r.stop, r.step]),
    "!path": (Path, str, Path, str),
    "!datetime": (datetime, str, datetime.fromisoformat, datetime.isoformat),
    "!date": (date, str, date.fromisoformat, date.isoformat),
    "!timedelta": (timedelta, list, lambda parts: timedelta(*parts), lambda t: [t.days, t.seconds, t.microseconds]),
}
"""Each tag's type, the type of the data after it, and the ways from and to that data. The first that fits writes."""
