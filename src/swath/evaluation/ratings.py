"""Ratings on Elo's scale, on which a lead of 400 means odds of ten to one. A draw is half a win."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from swath.evaluation.estimates import Estimate
from swath.nested import Array

USUAL = 1000.0
_SCALE = 400 / math.log(10)


def fit_ratings(points: Array) -> list[Estimate]:
    """The likeliest under Bradley and Terry's model, with a mean of `USUAL`. `points[a, b]` are a's against b.

    Each player also gets one draw, spread over the others, so that one who wins every game has a finite rating.
    """
    points = points + (1 - np.eye(len(points))) / (2 * (len(points) - 1))
    games, strengths = points + points.T, np.zeros(len(points))
    for _ in range(200):
        chances = 1 / (1 + np.exp(strengths - strengths[:, None]))
        weights = games * chances * chances.T
        covariance = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, hermitian=True)
        step = covariance @ (points - games * chances).sum(axis=1)
        strengths += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-9:
            break
    values, reaches = USUAL + _SCALE * (strengths - strengths.mean()), 1.96 * _SCALE * np.sqrt(np.diag(covariance))
    return [Estimate(x, x - reach, x + reach) for x, reach in zip(values.tolist(), reaches.tolist(), strict=True)]


def performance(results: Sequence[tuple[float, float, float]]) -> float:
    """The rating that explains a player's `(opponent's rating, points, games)`."""
    opponents, points, games = np.transpose(results)
    hundredths = range(int(opponents.min() - 4000) * 100, int(opponents.max() + 4000) * 100)

    def expected_points(rating: int) -> float:
        return float(games @ (1 / (1 + np.exp((opponents - rating / 100) / _SCALE))))

    return (hundredths.start + bisect_left(hundredths, points.sum(), key=expected_points)) / 100
