"""The units in which a network estimates values, so that learning is the same for rewards of any size.

A state value is `offset + scale * output`, and a Q-value `scale * output`. Offset and scale are statistics
beside the weights, and follow the data.
"""

import math

import numpy as np

from swath.episodes.batch import EpisodeBatch
from swath.episodes.windows import Windows
from swath.frameworks import framework_of
from swath.nested import Array, Weights
from swath.networks.network import VALUE_OFFSET, VALUE_SCALE, VALUE_SUMS

KEPT = 0.9
"""How much of their weight earlier targets keep with each batch."""


def after_targets(statistics: Weights, batch: EpisodeBatch, targets: Array) -> Weights:
    """For state values: the mean and deviation of the latest targets, once rewards have varied or an episode has
    terminated.

    Until then targets differ only by the critic's errors, which a scale would magnify.
    """
    steps = batch.chunks.step_rows
    if not (statistics[VALUE_SUMS][0] or np.ptp(batch.columns["rewards"][steps]) or batch.chunks.terminated.any()):
        return {}
    # Sums that have given no offset are not of targets: those that IQL leaves are of rewards.
    sums = KEPT * bool(statistics[VALUE_OFFSET]) * statistics[VALUE_SUMS] + _sums(targets[steps], 0)
    mean, variance = _moments(sums)
    # Where all states are worth the same, what is left to vary is the rounding of float32.
    scale = math.hypot(math.sqrt(variance), mean / 1000)
    return _statistics(statistics, sums, scale) | {VALUE_OFFSET: np.array(mean, np.float32)}


def after_rewards(statistics: Weights, windows: Windows, gamma: float) -> Weights:
    """For Q-values: about the size of a discounted return, if it were made of rewards like all those drawn so far.

    Replay's own targets would not do, since they are made of the network's values, and so of this scale.
    """
    arrays = windows.columns["rewards"], windows.columns["terminated"], windows.rows, windows.mask
    rewards, terminated, rows, mask = framework_of(arrays[0]).to_numpy(arrays)
    rows = rows[mask]
    sums = statistics[VALUE_SUMS] + _sums(rewards[rows], int(terminated[rows].sum()))
    (mean, variance), ending = _moments(sums), sums[3] / sums[0]
    horizon = 1 / max(1 - gamma * (1 - ending), 1e-3)
    return _statistics(statistics, sums, math.hypot(mean * horizon / 3, math.sqrt(variance * horizon / 2)))


def _sums(values: Array, terminations: int) -> Array:
    values = values.astype(np.float64)
    return np.array([len(values), values.sum(), values @ values, terminations])


def _moments(sums: Array) -> tuple[float, float]:
    count, total, squares, _ = sums.tolist()
    return total / count, max(squares / count - (total / count) ** 2, 0.0)


def _statistics(before: Weights, sums: Array, scale: float) -> Weights:
    """Until there is a reward, there is nothing to take a scale from."""
    return {VALUE_SUMS: sums, VALUE_SCALE: np.array(scale or before[VALUE_SCALE], np.float32)}
