"""Experience and values as tabular learning reads them: one step at a time, in plain Python numbers.

Each update must see the one before, so they cannot be batched, and on single numbers NumPy is slower than Python.
"""

from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from swath.episodes.batch import EpisodeBatch
from swath.episodes.rows import ranges
from swath.episodes.spaces import action_masks
from swath.policies.tabular import Table, TabularPolicy


class Step(NamedTuple):
    """A state is its rows of the table: one, or one for each tiling. Legal actions are None without masks."""

    state: list[int]
    action: int
    """A column of the table."""
    reward: float
    next_state: list[int]
    legal: list[bool] | None
    next_legal: list[bool] | None
    terminated: bool = False
    truncated: bool = False
    player: tuple[int, str] = (0, "")
    """The env and the agent, who play one episode after another."""
    episode: Any = None


def steps_of(batch: EpisodeBatch, policy: Table) -> Iterator[Step]:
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

    states, masks, actions = policy.tiling(columns["observations"]).tolist(), None, [0] * len(rows)
    if isinstance(policy, TabularPolicy):
        masks, actions = action_masks(columns), (columns["actions"][rows] - policy.action_space.start).tolist()
    legal = [None] * len(states) if masks is None else masks.tolist()
    now, then = rows.tolist(), (rows + 1).tolist()
    fields = zip(
        map(states.__getitem__, now),
        actions,
        columns["rewards"][rows].tolist(),
        map(states.__getitem__, then),
        map(legal.__getitem__, now),
        map(legal.__getitem__, then),
        columns["terminated"][rows].tolist(),
        columns["truncated"][rows].tolist(),
        map(players.__getitem__, owners),
        map(chunks.episode_id.tolist().__getitem__, owners),
        strict=True,
    )
    return map(Step._make, fields)


class Values:
    """Reads a policy's table and changes it in place."""

    def __init__(self, policy: Table) -> None:
        self.flat, self._table, self._width = policy.table.reshape(-1), policy.table, policy.table.shape[1]
        self._numbers: Any = self.flat.data

    def entries(self, step: Step) -> list[int]:
        """The places in `flat` whose sum is the value of a step's action."""
        action, width = step.action, self._width
        return [row * width + action for row in step.state]

    def of(self, entries: list[int]) -> float:
        return sum(map(self._numbers.__getitem__, entries))  # type: ignore[no-any-return]

    def row(self, state: list[int]) -> list[float]:
        """The value of each action."""
        row = self._table[state[0]] if len(state) == 1 else np.add.reduce(self._table.take(state, axis=0))
        return row.tolist()  # type: ignore[no-any-return]

    def options(self, state: list[int], legal: list[bool] | None) -> list[float]:
        """The value of each legal action. A final observation may have none, and is then worth nothing."""
        return self.row(state) if legal is None else list(compress(self.row(state), legal)) or [0.0]

    def move(self, entries: list[int], change: float) -> None:
        """Change their sum, in equal parts."""
        for entry in entries:
            self._numbers[entry] += change / len(entries)
