"""What a vector env returns, as NumPy arrays and sparse columns."""

from typing import Any

import numpy as np

from swath import nested
from swath.episodes import infos as info_columns
from swath.episodes import spaces
from swath.episodes.infos import InfoColumn, Infos, copy_info
from swath.frameworks import framework_of
from swath.frameworks.maths import as_float
from swath.nested import Array, Nested


def on_host(value: Any) -> Any:
    """With NumPy arrays for PyTorch's and JAX's, at any depth."""
    if type(value) is np.ndarray:
        return (
            np.fromiter(map(on_host, value), object, len(value)) if value.dtype == object and value.ndim == 1 else value
        )
    if isinstance(value, dict):
        return {key: on_host(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(on_host, value))
    if not hasattr(value, "__dlpack__"):
        return value
    return framework_of(value).to_numpy(as_float(value) if "bfloat16" in str(value.dtype) else value)


def placed_like(arrays: Nested, example: Any) -> Nested:
    """Copies in the framework and on the device of `example`."""
    copies = nested.map_leaves(np.array, arrays)
    if isinstance(example, np.ndarray) or not hasattr(example, "__dlpack__"):
        return copies
    return framework_of(example).to_device(copies, example.device)


def restored(saved: Any, like: Any) -> Any:
    """The inverse of `on_host`, for what `like` has in the same places."""
    if isinstance(saved, dict) and isinstance(like, dict):
        return {key: restored(part, like.get(key)) for key, part in saved.items()}
    if type(saved) in (list, tuple) and type(like) is type(saved) and len(like) == len(saved):
        return type(saved)(map(restored, saved, like))
    return placed_like(saved, like) if isinstance(saved, np.ndarray) else saved


def rows_where(column: InfoColumn, wanted: Array) -> InfoColumn:
    keep = wanted[column.rows]
    return InfoColumn(column.rows[keep], column.values[keep])


def as_columns(infos: dict[str, Any]) -> Infos:
    """Gymnasium's batched infos, where `_key` says which envs have `key`, as sparse columns."""
    columns, skipped = {}, {"final_obs", "final_info", *(f"_{key}" for key in infos)}
    for key, values in infos.items():
        if key in skipped:
            continue
        if isinstance(values, tuple) and values and all(getattr(part, "ndim", 0) > 1 for part in values):
            values = list(zip(*values, strict=False))  # batched part by part, like a Tuple space
        if isinstance(values, dict):
            inner = as_columns(values)
            count = max((int(column.rows.max(initial=-1)) + 1 for column in inner.values()), default=0)
            values = np.array(info_columns.to_dicts(inner, count), object)
        elif isinstance(values, list | tuple):
            values = np.fromiter(values, object, len(values))
        elif key == spaces.MASK_KEY:
            values = np.asarray(values)
        if isinstance(values, np.ndarray) and values.ndim:
            rows = np.flatnonzero(infos[f"_{key}"]) if f"_{key}" in infos else np.arange(len(values))
            kept = values[rows[rows < len(values)]]
            if kept.dtype == object:
                kept = np.fromiter(copy_info(dict(enumerate(kept))).values(), object, len(kept))
            columns[key] = InfoColumn(rows[: len(kept)], kept)
    return columns
