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
    """The discounted sum of rewards from each step to its chunk's end, bootstrapped from `values` if they are given."""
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

    `log_ratios` are the learner's log-probabilities minus those of the policy that acted. The importance ratios are
    clipped at `clip` where they weight a TD error (ρ), and at 1 where they carry it back to earlier steps (c).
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
    """Compute n-step returns from padded windows of `size + n - 1` steps, as `(steps, returns, discounts, later)`.

    `steps` are the first `size` steps, and their targets are `returns + discounts * value(later)`. Near an episode's
    end fewer rewards are summed, and the discount is zero only if the episode terminated. It runs in any framework.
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
    """The share of the targets' variance that is explained: 1 for perfect predictions, and 0 for constant ones. It is
    None if the targets do not vary."""
    variance = np.var(targets)
    return float(1 - np.var(targets - predictions) / variance) if variance > 0 else None


def novelty(features: Array) -> Array:
    """How unusual each row of `features` is: the root mean square of its values, once each feature is standardised."""
    squares = (features - np.mean(features, axis=0, dtype=np.float64)).reshape(len(features), -1) ** 2
    return np.sqrt(np.mean(squares / (np.mean(squares, axis=0) + 1e-12), axis=1))
