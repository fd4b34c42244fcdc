"""Experience and values as tabular learning reads them: one step at a time, in plain Python numbers.

Each update must see the one before, so they cannot be batched, and on single numbers NumPy is slower than Python.
"""

import struct
from collections.abc import Iterator
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np

from swath.episodes.batch import EpisodeBatch
from swath.episodes.rows import ranges
from swath.episodes.spaces import action_masks
from swath.nested import Array
from swath.policies.tabular import Table, TabularPolicy

Rows = tuple[int, ...]
Legal = tuple[bool, ...] | None


class TableStep(NamedTuple):
    """One transition, as a tabular algorithm sees it."""

    state: Rows
    """The state, as its rows of the table: one row, or one for each tiling."""
    action: int
    """The action, as a column of the table."""
    reward: float
    next_state: Rows
    legal: Legal
    """Whether each action is legal in `state`, or None if the env has no action masks."""
    next_legal: Legal
    """Whether each action is legal in `next_state`, or None if the env has no action masks."""
    terminated: bool = False
    truncated: bool = False
    player: tuple[int, str] = (0, "")
    """The env's index and the agent's id. Each such pair plays one episode at a time."""
    episode: Any = None
    """The id of the step's episode."""
    entries: Rows = ()
    """For a real step, the result of `TableValues.entries`, already computed."""


def steps_of(batch: EpisodeBatch, policy: Table) -> Iterator[TableStep]:
    """Every env's first step, then every env's second, and so on: an order that cuts do not change."""
    chunks, columns = batch.chunks, batch.table
    agents = [""] * len(chunks) if chunks.agent_id is None else map(str, chunks.agent_id)
    players = list(zip(chunks.env.tolist(), agents, strict=True))
    taken, firsts = dict.fromkeys(players, 0), []
    for player, length in zip(players, chunks.length.tolist(), strict=True):
        firsts.append(taken[player])
        taken[player] += length
    order = np.lexsort((chunks.per_step(chunks.env), ranges(np.array(firsts), chunks.length)))
    rows, owners = chunks.step_rows[order], chunks.per_step(np.arange(len(chunks)))[order].tolist()

    states, masks, actions = policy.tiling(columns["observations"]), None, np.zeros(len(rows), np.int64)
    if isinstance(policy, TabularPolicy):
        masks, actions = action_masks(columns), columns["actions"][rows] - policy.action_space.start
    fields = zip(
        _tuples(states, rows),
        actions.tolist(),
        columns["rewards"][rows].tolist(),
        _tuples(states, rows + 1),
        _tuples(masks, rows),
        _tuples(masks, rows + 1),
        columns["terminated"][rows].tolist(),
        columns["truncated"][rows].tolist(),
        map(players.__getitem__, owners),
        map(chunks.episode_id.tolist().__getitem__, owners),
        _tuples(states.take(rows, axis=0) * policy.table.shape[1] + actions[:, None], np.arange(len(rows))),
        strict=True,
    )
    return map(tuple.__new__, repeat(TableStep), fields)  # `TableStep._make` without its call in Python


def _tuples(column: Array | None, rows: Array) -> Iterator[Any]:
    """Each is made when it is needed. Thousands at once would keep the garbage collector busy."""
    if column is None:
        return repeat(None, len(rows))
    return struct.iter_unpack(f"{column.shape[1]}{column.dtype.char}", column.take(rows, axis=0).tobytes())


class TableValues:
    """Reads a policy's table of values, and updates it in place."""

    def __init__(self, policy: Table) -> None:
        self.flat, self._table, self._width = policy.table.reshape(-1), policy.table, policy.table.shape[1]
        self._numbers: Any = self.flat.data

    def entries(self, step: TableStep) -> Rows:
        """The indices into the flattened table, `flat`, whose values sum to the value of a step's action."""
        return tuple(row * self._width + step.action for row in step.state)

    def of(self, entries: Rows) -> float:
        """The sum of the values at `entries`."""
        numbers, total = self._numbers, 0.0
        for entry in entries:
            total += numbers[entry]
        return total

    def options(self, state: Rows, legal: Legal = None) -> list[float]:
        """The value of each legal action in `state`. If none is legal, as at a final observation, the result is
        `[0.0]`."""
        if len(state) == 1:
            row = self._numbers[(first := state[0] * self._width) : first + self._width]
        else:
            row = np.add.reduce(self._table.take(state, axis=0)).data
        return row.tolist() if legal is None else list(compress(row, legal)) or [0.0]

    def move(self, entries: Rows, change: float) -> None:
        """Add `change` to the sum of the values at `entries`, split equally among them."""
        for entry in entries:
            self._numbers[entry] += change / len(entries)
