"""Estimates from few runs, with stratified bootstrap intervals (Agarwal et al., 2021).

Scores come as strata: one sequence for each env, with an entry for each run. Strata may differ in length.
"""

import math
from collections.abc import Sequence

import numpy as np

from swath.evaluation.estimates import Estimate
from swath.nested import Array

Strata = Sequence[Sequence[float] | Array]


def interquartile_mean(scores: Array, axis: int = 0) -> Array:
    """The mean after dropping `n // 4` of `n` scores from each end."""
    ordered = np.sort(np.moveaxis(scores, axis, -1))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(axis=-1)


def estimate_iqm(strata: Strata, repetitions: int = 50_000) -> Estimate:
    """The interquartile mean of all scores, which must share a scale. Runs are resampled within each stratum.

    Strata weigh equally: it is as if each one's runs were repeated until all had the same number.
    """
    rng, arrays = np.random.default_rng(0), [np.sort(each) for each in strata]
    resampled = np.concatenate([rng.choice(each, (repetitions, len(each))) for each in arrays], axis=1)
    common = math.lcm(*map(len, arrays))
    copies = np.concatenate([np.full(len(each), float(common // len(each))) for each in arrays])
    return _estimate(_weighted_iqm(np.concatenate(arrays), copies), _weighted_iqm(resampled, copies), strata)


def _weighted_iqm(scores: Array, copies: Array) -> Array:
    order, total = np.argsort(scores), copies.sum()
    kept = np.diff(copies[order].cumsum(-1).clip(total // 4, total - total // 4), prepend=total // 4)
    return np.average(np.take_along_axis(scores, order, -1), axis=-1, weights=kept)


def estimate_improvement(strata: Strata, others: Strata, repetitions: int = 2_000) -> Estimate:
    """The chance that a run beats one of `others` in the same stratum, ties counting half, averaged over strata."""
    rng, shares, resampled = np.random.default_rng(0), [], []
    for own, other in zip(strata, others, strict=True):
        wins = (np.sign(np.subtract.outer(np.sort(own), np.sort(other))) + 1) / 2
        rows, columns = (rng.multinomial(n, np.full(n, 1 / n), repetitions) for n in wins.shape)
        shares.append(wins.mean())
        resampled.append(((rows @ wins) * columns).sum(axis=1) / wins.size)
    return _estimate(np.mean(shares), np.mean(resampled, axis=0), [*strata, *others])


def iqm_band(curves: Array, repetitions: int = 2_000) -> Array:
    """The lower and upper edge `(2, points)` of the interval around the interquartile mean of `(runs, points)`."""
    picks = np.random.default_rng(0).integers(len(curves), size=(repetitions, len(curves)))
    return np.percentile([interquartile_mean(point[picks], axis=1) for point in curves.T], (2.5, 97.5), axis=1)


def _estimate(value: Array, resampled: Array, strata: Strata) -> Estimate:
    if min(map(len, strata)) < 2:
        return Estimate(float(value))
    return Estimate(float(value), *np.percentile(resampled, (2.5, 97.5)).tolist())
