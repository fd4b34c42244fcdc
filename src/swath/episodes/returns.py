"""Return estimators, as pure functions of columns with one entry per row.

`values` estimates every row's observation, end rows included: a chunk that was truncated or cut bootstraps
from its end row, and one that terminated does not. Results are zero in lookback and end rows.
"""

import numpy as np

from swath.episodes.rows import Chunks, next_values, scan_back
from swath.nested import Array


def gae(chunks: Chunks, rewards: Array, values: Array, gamma: float, lambda_: float) -> Array:
    """Generalized advantage estimates (Schulman et al., 2016). Add `values` for the λ-returns."""
    steps = chunks.step_rows
    errors = rewards[steps] + gamma * next_values(chunks, values) - values[steps]
    return scan_back(chunks, errors, gamma * lambda_)


def discounted_returns(chunks: Chunks, rewards: Array, gamma: float, values: Array | None = None) -> Array:
    """The discounted sum of rewards to each chunk's end, bootstrapped from `values` if they are given."""
    at_ends = np.zeros(len(rewards))
    if values is not None:
        at_ends[chunks.end_rows] = values[chunks.end_rows]
    return scan_back(chunks, rewards[chunks.step_rows] + gamma * next_values(chunks, at_ends), gamma)


def explained_variance(predictions: Array, targets: Array) -> float | None:
    """1 for perfect predictions, 0 for a constant's; None if the targets do not vary."""
    variance = np.var(targets)
    return float(1 - np.var(targets - predictions) / variance) if variance > 0 else None
