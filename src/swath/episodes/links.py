"""`Links`: episode boundaries in a ring of steps, where the steps of many envs lie interleaved."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from swath.episodes.rows import Chunks
from swath.nested import Array

STEP = np.dtype(
    [("earlier", np.int64), ("later", np.int64), ("t", np.int32), ("terminated", bool), ("truncated", bool)], align=True
)
"""`earlier` is the number of the episode's step before, or -1. `later` is the row of the one after; or, if
that is not stored, minus the slot that holds the observation which followed."""


class Placed(NamedTuple):
    """Where a batch's steps went."""

    sources: Array
    """The batch's rows that are stored."""
    rows: Array
    """Their rows in the ring."""
    open_ends: Array
    """Those of `sources` that are followed by no stored step, by position."""
    freed: list[int]
    """Slots of observations that are no longer needed."""


class Links:
    """Step number `n` lies in row `n % capacity`. A chunk that continues a stored one is linked to it, so
    neither lookback nor a cut's end row is stored again.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.total = capacity, 0
        self._steps = steps = np.zeros(capacity, STEP)
        self.earlier, self.later, self.t = steps["earlier"], steps["later"], steps["t"]
        self.terminated, self.truncated = steps["terminated"], steps["truncated"]
        self._tails: dict[Hashable, tuple[int, int, int]] = {}
        """For each cut episode: its last step's number, its time at the cut, and that observation's mark."""
        self._prune_at = 1024

    def __len__(self) -> int:
        return min(self.total, self.capacity)

    @property
    def oldest(self) -> int:
        return self.total - len(self)

    def numbers(self, rows: Array) -> Array:
        """The step now in each row."""
        return (rows - self.oldest) % self.capacity + self.oldest

    def add(self, chunks: Chunks, mark: Callable[[int], int]) -> Placed:
        """Link in the steps of chunks that each have some.

        `mark(row)` is a checksum of an observation: two chunks are joined only if theirs agree.
        The caller stores the observations after `open_ends`, and sets `later` there.
        """
        sources, first, freed = chunks.step_rows, self.total, []
        numbers = np.arange(first, first + len(sources))
        ends = chunks.length.cumsum()
        starts, new = ends - chunks.length, np.zeros(len(sources), STEP)
        new["earlier"], new["later"] = numbers - 1, (numbers + 1) % self.capacity
        new["t"] = sources + chunks.per_step(chunks.t_started - chunks.first_rows)
        new["earlier"][starts], new["later"][ends - 1] = -1, -1
        new["terminated"][ends - 1], new["truncated"][ends - 1] = chunks.terminated, chunks.truncated

        done = chunks.done
        for index in (~done | (chunks.t_started > 0)).nonzero()[0].tolist():
            key = str(chunks.episode_id[index]), None if chunks.agent_id is None else chunks.agent_id[index]
            t, start, tail = int(chunks.t_started[index]), int(starts[index]), self._tails.pop(key, None)
            if tail and tail[0] >= self.oldest and tail[1:] == (t, mark(sources[start])):
                new["earlier"][start] = tail[0]
                if tail[0] < first:
                    freed.append(-int(self.later[tail[0] % self.capacity]))
                    self.later[tail[0] % self.capacity] = (first + start) % self.capacity
                else:
                    new["later"][tail[0] - first] = (first + start) % self.capacity
            if not done[index]:
                end = int(ends[index])
                self._tails[key] = first + end - 1, t + end - start, mark(sources[end - 1] + 1)

        kept = slice(-self.capacity, None)
        rows, new = numbers[kept] % self.capacity, new[kept]
        self.total += len(sources)
        if self.total > self.capacity:
            evicted = self.later[rows]
            freed += (-evicted[evicted < 0]).tolist()
        self._steps[rows] = new
        if len(self._tails) > self._prune_at:
            self._tails = {key: tail for key, tail in self._tails.items() if tail[0] >= self.oldest}
            self._prune_at = 2 * len(self._tails) + 1024
        return Placed(sources[kept], rows, (new["later"] < 0).nonzero()[0], freed)

    def around(self, starts: Array, before: int, after: int) -> tuple[Array, Array, Array]:
        """For each start: the rows from `before` steps earlier to `after` steps later, `(N, before + 1 + after)`.

        Also how many earlier steps are stored, and how many steps there are from the start on. Beyond these
        the nearest entry repeats; the entry after a last step is minus the slot of what was seen then.
        """
        rows = np.empty((before + 1 + after, len(starts)), np.int64)
        rows[before], stored = starts, np.zeros(len(starts), np.int64)
        for place in range(before - 1, -1, -1):
            earlier = self.earlier[rows[place + 1]]
            present = earlier >= self.oldest
            rows[place] = np.where(present, earlier % self.capacity, rows[place + 1])
            stored += present
        rows[before + 1] = self.later[starts]
        for place in range(before + 2, len(rows)):
            row = rows[place - 1]
            rows[place] = np.where(row >= 0, self.later[np.maximum(row, 0)], row)
        length = (rows[before:-1] >= 0).sum(axis=0) if after > 1 else np.ones(len(starts), np.int64)
        return rows.T, stored, length

    def get_state(self) -> dict[str, Any]:
        steps = self._steps[: len(self)].view(np.uint8)
        return {"steps": steps, "total": self.total, "tails": self._tails}

    def set_state(self, state: dict[str, Any]) -> None:
        self.total, self._tails = state["total"], dict(state["tails"])
        self._steps[: len(self)] = state["steps"].view(STEP)
