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
        self._bytes = steps.view(f"V{STEP.itemsize}")  # NumPy copies records field by field, and these at once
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
        return (rows - oldest) % self.capacity + oldest if (oldest := self.oldest) else rows.copy()

    def add(self, chunks: Chunks, mark: Callable[[int], int]) -> Placed:
        """Link in the steps of chunks that each have some.

        `mark(row)` is a checksum of an observation: two chunks are joined only if theirs agree.
        The caller stores the observations after `open_ends`, and sets `later` there.
        """
        sources, first, freed, start = chunks.step_rows, self.total, [], 0
        numbers, new = np.arange(first - 1, first + len(sources) + 1), np.zeros(len(sources), STEP)
        places, earlier, later, times = numbers % self.capacity, new["earlier"], new["later"], new["t"]
        earlier[:], later[:] = numbers[:-2], places[2:]
        agents = [None] * len(chunks) if chunks.agent_id is None else chunks.agent_id
        table = chunks.episode_id, chunks.t_started, chunks.length, chunks.terminated, chunks.truncated
        for agent, id_, t, length, terminated, truncated in zip(agents, *[x.tolist() for x in table], strict=True):
            key, end = (str(id_), agent), start + length
            times[start:end], earlier[start], later[end - 1] = np.arange(t, t + length), -1, -1
            tail = self._tails.pop(key, None)
            if tail and tail[0] >= self.oldest and tail[1:] == (t, mark(sources[start])):
                earlier[start] = tail[0]
                if tail[0] < first:
                    freed.append(-int(self.later[tail[0] % self.capacity]))
                    self.later[tail[0] % self.capacity] = places[start + 1]
                else:
                    later[tail[0] - first] = places[start + 1]
            if terminated or truncated:
                new["terminated"][end - 1], new["truncated"][end - 1] = terminated, truncated
            else:
                self._tails[key] = first + end - 1, t + length, mark(sources[end - 1] + 1)
            start = end

        kept = slice(-self.capacity, None)
        rows, new = places[1:-1][kept], new[kept]
        self.total += len(sources)
        if self.total > self.capacity:
            evicted = self.later[rows]
            freed += (-evicted[evicted < 0]).tolist()
        self._bytes[rows] = new.view(self._bytes.dtype)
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

    def ahead(self, starts: Array, most: int, shares: Array) -> Array:
        """For each start, an entry like those of `around`: one of the up to `most` observations stored after its own.

        `shares`, from 0 to under 1, say how far along those it lies.
        """
        walks, counts = [(np.arange(len(starts)), self.later[starts])], np.ones(len(starts), np.int64)
        while len(walks) < most and (goes_on := walks[-1][1] >= 0).any():
            walks.append((walks[-1][0][goes_on], self.later[walks[-1][1][goes_on]]))
            counts[walks[-1][0]] = len(walks)
        chosen, found = (shares * counts).astype(np.int64), np.empty(len(starts), np.int64)
        for distance, (walkers, rows) in enumerate(walks):
            there = chosen[walkers] == distance
            found[walkers[there]] = rows[there]
        return found

    def boundaries(self, rows: Array, before: int, steps: Array) -> dict[str, Array]:
        """`t`, `terminated` and `truncated` for rows from `around`. `steps` has them flat, and none negative."""
        found = self._steps.take(steps)
        t = found["t"][before :: rows.shape[1], None] + np.arange(-before, rows.shape[1] - before, dtype=np.int32)
        return {"t": t.ravel(), "terminated": found["terminated"].copy(), "truncated": found["truncated"].copy()}

    def get_state(self) -> dict[str, Any]:
        steps = self._steps[: len(self)].view(np.uint8)
        return {"steps": steps, "total": self.total, "tails": self._tails}

    def set_state(self, state: dict[str, Any]) -> None:
        self.total, self._tails = state["total"], dict(state["tails"])
        self._steps[: len(self)] = state["steps"].view(STEP)
