"""A running mean and deviation."""

from typing import NamedTuple

import numpy as np

from swath.nested import Array

LEAST_STD = 1e-20


class Moments(NamedTuple):
    count_: Array
    mean: Array
    std: Array

    @staticmethod
    def empty(shape: tuple[int, ...] = ()) -> "Moments":
        """Before any data, these change nothing that they standardise."""
        return Moments(np.zeros(()), np.zeros(shape, np.float32), np.ones(shape, np.float32))

    @property
    def varies(self) -> Array:
        """Whether the deviation is more than the rounding of the mean."""
        return self.std > 1e-6 * abs(self.mean) + 2 * LEAST_STD

    def including(self, values: Array) -> "Moments":
        """The moments after `values` too, whose first axis counts samples."""
        if len(values) == 0:
            return self
        return self.merged(Moments(len(values), values.mean(0, dtype=np.float64), values.std(0, dtype=np.float64)))

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both samples together (Chan et al., 1979)."""
        total = self.count_ + other.count_
        share, shift = other.count_ / total, np.subtract(other.mean, self.mean, dtype=np.float64)
        variance = (1 - share) * (np.square(self.std, dtype=np.float64) + share * shift**2)
        variance += share * np.square(other.std, dtype=np.float64)
        mean, std = self.mean + share * shift, np.maximum(np.sqrt(variance), LEAST_STD)
        return Moments(np.asarray(total), np.asarray(mean, np.float32), np.asarray(std, np.float32))

    def named(self, name: str) -> dict[str, Array]:
        return {f"{name}.count": self.count_, f"{name}.mean": self.mean, f"{name}.std": self.std}

    @staticmethod
    def find(statistics: dict[str, Array], name: str) -> "Moments":
        return Moments(*(statistics[f"{name}.{part}"] for part in ("count", "mean", "std")))
