"""Imagined episodes, which all begin together, as packed rows."""

import numpy as np

from swath import nested
from swath.episodes.rows import Chunks
from swath.nested import Array, Nested


def pack_rollouts(
    ids: Array, seen: dict[str, Nested], acted: dict[str, Nested], rewards: Array, terminations: Array
) -> tuple[dict[str, Nested], Chunks]:
    """The columns and chunks of `B` rollouts. Each stops at its first termination, and is truncated if it has none.

    The columns in `seen` are `(T + 1, B, ...)`, and everything else but `ids` is `(T, B, ...)`.
    """
    terminated, zeros = terminations.any(axis=0), np.zeros(len(ids), np.int64)
    lengths = np.where(terminated, terminations.argmax(axis=0) + 1, len(terminations))
    chunks = Chunks(ids, zeros, zeros, zeros, lengths, terminated, ~terminated, np.zeros(len(ids)))
    reached = np.arange(len(terminations) + 1) <= lengths[:, None]
    columns: dict[str, Nested] = nested.map_leaves(lambda x: x.swapaxes(0, 1)[reached], seen)
    acted = acted | {"rewards": rewards.astype(np.float64)}
    steps = nested.map_leaves(lambda x: x.swapaxes(0, 1)[reached[:, 1:]], acted)
    return columns | nested.spread(steps, chunks.step_rows, chunks.sizes.sum()), chunks
