"""What can be said from some episodes, with 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from swath.evaluation.infos import figure
from swath.nested import Array

RESAMPLINGS = 2000


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval. `low` and `high` are None if there is too little data."""

    value: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return figure(self.value)
        return f"{figure(self.value)} (95% interval {figure(self.low)} to {figure(self.high)})"


def worst_tenth(returns: Sequence[Sequence[float]]) -> Estimate:
    """The mean of the lowest tenth of `(cells, episodes)`. Cells share their seeds, so those are what is resampled."""
    table, rng = np.array(returns), np.random.default_rng(0)
    count, seeds = math.ceil(table.size / 10), table.shape[1]

    def of(columns: Array) -> float:
        return float(np.partition(table[:, columns], count - 1, axis=None)[:count].mean())

    if seeds < 2:
        return Estimate(of(np.arange(seeds)))
    resampled = [of(rng.integers(seeds, size=seeds)) for _ in range(min(RESAMPLINGS, 200 + 10**7 // table.size))]
    return Estimate(of(np.arange(seeds)), *np.percentile(resampled, (2.5, 97.5)).tolist())


def estimate_mean(values: Sequence[float] | Array) -> Estimate:
    """With Student's interval."""
    from scipy.special import stdtrit

    mean, error = float(np.mean(values)), standard_error(values)
    if error is None:
        return Estimate(mean)
    reach = float(stdtrit(len(values) - 1, 0.975)) * error
    return Estimate(mean, mean - reach, mean + reach)


def standard_error(values: Sequence[float] | Array) -> float | None:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else None
