"""`Traces`: how much each entry of a table is to blame for the present error."""

from typing import Any

import numpy as np

from swath.nested import Array

NEGLIGIBLE = 1e-12


class Traces:
    """The eligibility traces of one episode. Only visited entries are kept, so the table's size costs nothing.

    A trace is its stored size times `_scale`, which makes the decay of all of them one multiplication.
    """

    def __init__(self) -> None:
        self.set_state(((), (), 1.0))

    def __len__(self) -> int:
        return len(self._slots)

    def visit(self, entries: tuple[int, ...], decay: float, replacing: bool) -> None:
        """Decay every trace, and then raise those of `entries` by 1, or with `replacing` to 1."""
        self._scale *= decay
        if self._scale < NEGLIGIBLE or len(self._slots) + len(entries) > len(self._sizes):
            self._tidy(len(entries))
        slots, one, (places, sizes) = self._slots, 1 / self._scale, self._numbers
        for entry in entries:
            if entry not in slots:
                slots[entry] = slot = len(slots)
                places[slot], sizes[slot] = entry, one
            elif replacing:
                sizes[slots[entry]] = one
            else:
                sizes[slots[entry]] += one

    def add_to(self, table: Array, change: float) -> None:
        """Add `change` times its trace to each entry of a flat table."""
        count = len(self._slots)
        table[self._entries[:count]] += self._sizes[:count] * (change * self._scale)

    def clear(self) -> None:
        self._slots.clear()

    def get_state(self) -> tuple[Array, Array, float]:
        return self._entries[: len(self)].copy(), self._sizes[: len(self)].copy(), self._scale

    def set_state(self, state: tuple[Any, Any, float]) -> None:
        entries, sizes, self._scale = state
        self._hold(np.array(entries, np.int64), np.array(sizes, np.float64))
        self._slots = {entry: slot for slot, entry in enumerate(self._entries.tolist())}

    def _tidy(self, room: int) -> None:
        if self._scale < NEGLIGIBLE:
            entries, sizes, scale = self.get_state()
            kept = sizes * scale >= NEGLIGIBLE
            self.set_state((entries[kept], sizes[kept] * scale, 1.0))
        capacity = 2 * (len(self) + room) + 256
        self._hold(np.resize(self._entries, capacity), np.resize(self._sizes, capacity))

    def _hold(self, entries: Array, sizes: Array) -> None:
        self._entries, self._sizes, self._numbers = entries, sizes, (entries.data, sizes.data)
