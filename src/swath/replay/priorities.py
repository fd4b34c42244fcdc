"""Selection: which stored steps to draw. It knows rows and nothing of what they hold."""

from typing import Any

import numpy as np

from swath.nested import Array

FAN = 16
TOP = 1024
_PREFIX = np.triu(np.ones((FAN, FAN)))


class Uniform:
    def added(self, rows: Array, priorities: Array | None) -> None:
        pass

    def draw(self, count: int, size: int, rng: np.random.Generator) -> Array:
        return (rng.random(count) * size).astype(np.int64)

    def draw_among(self, rows: Array, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(rows, count) if len(rows) else rows

    def weights(self, rows: Array, beta: float) -> Array:
        return np.ones(len(rows), np.float32)

    def get_state(self, size: int) -> Any:
        return None

    def set_state(self, state: Any) -> None:
        pass


class Prioritized:
    """Draws in proportion to priority to the power `alpha` (Schaul et al., 2016).

    The tree of sums is wide, so that a batch descends it in a few array operations. A sum is always
    recomputed from its children, never adjusted, so rounding cannot build up.
    """

    def __init__(self, capacity: int, alpha: float) -> None:
        self.alpha, self.highest = alpha, 1.0
        sizes = [capacity]
        while sizes[-1] > TOP:
            sizes.append(-(-sizes[-1] // FAN))
        self._levels = [np.zeros(size + -size % FAN) for size in sizes]
        self._groups = [level.reshape(-1, FAN) for level in self._levels]

    @property
    def masses(self) -> Array:
        """Each row's priority to the power `alpha`."""
        return self._levels[0]

    def added(self, rows: Array, priorities: Array | None) -> None:
        """New steps come with their priorities, or get the highest so far."""
        self.update(rows, np.full(len(rows), self.highest) if priorities is None else priorities)

    def update(self, rows: Array, priorities: Array) -> None:
        self.highest = max(self.highest, float(priorities.max(initial=0.0)))
        self._set(rows, priorities**self.alpha if self.alpha else priorities > 0)

    def draw(self, count: int, size: int, rng: np.random.Generator) -> Array:
        sums = self._levels[-1].cumsum()
        if not sums[-1] > 0:
            return np.zeros(0, np.int64)
        rows = sums.searchsorted(rng.random(count) * sums[-1], side="right")
        # A fresh number at each level leaves no remainder to be rounded into a row of priority zero.
        for groups in self._groups[-2::-1]:
            sums = groups.take(rows, axis=0) @ _PREFIX
            rows = rows * FAN + (sums > rng.random((count, 1)) * sums[:, -1:]).argmax(axis=1)
        return rows

    def draw_among(self, rows: Array, count: int, rng: np.random.Generator) -> Array:
        masses = self.masses[rows]
        return rng.choice(rows, count, p=masses / masses.sum()) if masses.any() else rows[:0]

    def weights(self, rows: Array, beta: float) -> Array:
        """Importance weights, the largest of which is 1."""
        masses = self.masses[rows]
        return ((masses.min() / masses) ** beta).astype(np.float32)

    def get_state(self, size: int) -> Any:
        return {"masses": self.masses[:size], "highest": self.highest}

    def set_state(self, state: Any) -> None:
        """Also from masses that were made with another `alpha`, which the state then gives."""
        self.highest, masses, alpha = state["highest"], state["masses"], state.get("alpha", self.alpha)
        self.masses[len(masses) :] = 0.0
        self.masses[: len(masses)] = (masses > 0) * masses ** (self.alpha / alpha if alpha else 1.0)
        for groups, parents in zip(self._groups, self._levels[1:], strict=False):
            parents[: len(groups)] = np.einsum("ij->i", groups)

    def _set(self, rows: Array, masses: Array) -> None:
        self._levels[0][rows] = masses
        for groups, parents in zip(self._groups, self._levels[1:], strict=False):
            rows = rows // FAN
            # Unlike BLAS, einsum adds each group in one order however many there are, so a reload is exact.
            parents[rows] = np.einsum("ij->i", groups.take(rows, axis=0))
