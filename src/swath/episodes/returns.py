"""Return estimators, as pure functions of columns with one entry per row.

`values` estimates every row's observation, end rows included: a chunk that was truncated or cut bootstraps
from its end row, and one that terminated does not. Only the results in step rows have a meaning.
"""

import numpy as np

from swath.episodes.rows import Chunks, next_values, scan_back
from swath.episodes.windows import Windows
from swath.frameworks import namespace
from swath.frameworks.maths import as_float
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


def vtrace(
    chunks: Chunks,
    rewards: Array,
    values: Array,
    log_ratios: Array,
    gamma: float,
    lambda_: float = 1.0,
    clip: float = 1.0,
) -> tuple[Array, Array]:
    """V-trace value targets and policy advantages (Espeholt et al., 2018).

    `log_ratios` are the learner's log-probabilities less those that acted. The ratios are cut off at `clip`
    where they weigh an error, and at 1 where they pass one back.
    """
    steps = chunks.step_rows
    ratios = np.exp(np.minimum(log_ratios[steps], np.log(max(clip, 1.0))))
    weights = np.minimum(ratios, clip)
    errors = weights * (rewards[steps] + gamma * next_values(chunks, values) - values[steps])
    targets = values + scan_back(chunks, errors, gamma * lambda_ * np.minimum(ratios, 1.0))
    advantages = np.zeros(len(values))
    advantages[steps] = weights * (rewards[steps] + gamma * next_values(chunks, targets) - values[steps])
    return targets, advantages


def n_step(windows: Windows, n: int, gamma: float) -> tuple[Windows, Array, Array, Windows]:
    """From padded windows of `size + n - 1` steps: the first `size`, and the parts of their n-step targets.

    A step's target is `returns + discounts * value(later)`. Near an episode's end fewer rewards are summed,
    and the discount is zero only if the episode terminated. This one runs in any framework.
    """
    xp, size = namespace(windows.rows), windows.rows.shape[1] - n + 1
    if n == 1:
        return windows, as_float(windows.rewards), ~windows.terminated * gamma, windows.next
    shifts = [slice(shift, shift + size) for shift in range(n)]
    returns = sum(gamma**shift * as_float(windows.rewards[:, part]) for shift, part in enumerate(shifts))
    reach = xp.sum(xp.stack([xp.astype(windows.mask[:, part], windows.rows.dtype) for part in shifts]), axis=0)
    terminated = xp.any(xp.stack([windows.terminated[:, part] for part in shifts]), axis=0)
    steps = windows.first(size)
    return steps, returns, xp.where(terminated, 0.0, gamma ** as_float(reach)), steps.later(reach)


def explained_variance(predictions: Array, targets: Array) -> float | None:
    """1 for perfect predictions, 0 for a constant's; None if the targets do not vary."""
    variance = np.var(targets)
    return float(1 - np.var(targets - predictions) / variance) if variance > 0 else None


def novelty(features: Array) -> Array:
    """How far each row lies from the mean of all: the root mean square of its standardised numbers."""
    squares = (features - np.mean(features, axis=0, dtype=np.float64)).reshape(len(features), -1) ** 2
    return np.sqrt(np.mean(squares / (np.mean(squares, axis=0) + 1e-12), axis=1))
