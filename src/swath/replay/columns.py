"""A batch's columns, made fit for a replay buffer's stores."""

from dataclasses import replace
from typing import Any

import numpy as np

from swath import nested
from swath.episodes.batch import EpisodeBatch
from swath.episodes.rows import OBSERVATION_SIDE, STATE
from swath.errors import InputError
from swath.nested import Array, Nested
from swath.replay.storage import dtype_of


def kind(leaf: Array) -> tuple[tuple[int, ...], Any]:
    return leaf.shape[1:], leaf.dtype


def sides(columns: dict[str, Nested]) -> tuple[dict[str, Nested], dict[str, Nested]]:
    """The columns that belong to observations, and those that belong to actions."""
    seen: dict[str, Nested] = {}
    acted: dict[str, Nested] = {}
    for name, column in columns.items():
        if name != STATE:
            (seen if name in OBSERVATION_SIDE else acted)[name] = column
    return seen, acted


def per_row(batch: EpisodeBatch, name: str, values: Any) -> Array:
    values = np.asarray(values)
    if values.dtype.kind not in "biuf" or (values.ndim and len(values) != batch.num_steps):
        raise InputError(f"{name} must be one number, or one entry for each of the batch's {batch.num_steps} steps")
    return nested.spread(values, batch.chunks.step_rows, batch.num_rows)


def with_or_without_versions(batch: EpisodeBatch) -> EpisodeBatch:
    """Sampled steps have a version and others do not, which must not keep them apart. An unknown one is -1."""
    if "versions" not in batch.columns:
        return batch.with_columns(versions=np.full(batch.num_rows, -1, np.int32))
    return replace(batch, columns={name: column for name, column in batch.columns.items() if name != "versions"})


def require_held(name: str, column: Array, values: Array) -> None:
    """A column of floats may drop a value's last digits. No other change is allowed."""
    dtype = dtype_of(column)
    with np.errstate(all="ignore"):
        held = values.astype(dtype) if values.dtype.kind in "biuf" else None
    if held is None or np.any(np.isinf(held) != np.isinf(values) if dtype.kind == "f" else held != values):
        raise InputError(f"the column {name} holds {dtype}, and would round or overflow with these values")
