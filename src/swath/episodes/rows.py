"""The chunk table, and all index arithmetic on packed rows: the one module that knows episode boundaries.

    row          0    1    2    3  |  4    5    6
    observation  a6   a7   a8   a9 |  b0   b1   b2
    role         look step step end|  step step end

A step row holds an observation, the action taken on it and the reward that followed. The end row holds
what was seen after the chunk's last step, so a step's next observation is always in the next row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from swath import nested
from swath.errors import InputError
from swath.frameworks import namespace
from swath.frameworks.maths import integers
from swath.nested import Array, Nested

OBSERVATION_SIDE = ("observations", "action_masks", "frames", "inputs", "centred", "env_t")
"""Columns that fill the end row too. All others belong to actions, and are zero there."""
RESERVED = frozenset({*OBSERVATION_SIDE, "actions", "rewards", "versions", "t", "terminated", "truncated"})
STATE = "state_out"
"""The column of a policy's memory after each step, which it is handed back as `View.state` at the next."""


def ranges(starts: Array, counts: Array) -> Array:
    """`arange(start, start + count)` for each pair, joined."""
    if len(starts) == 1:
        return np.arange(start := int(starts[0]), start + int(counts[0]))
    return (starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())


@lru_cache(8)
def unbroken(count: int, steps: int) -> tuple[Array, Array, Array, Array]:
    """For `count` chunks of `steps` steps that were logged by time: the observation that each row holds, and the
    row and the chunk of each action, and the step rows.
    """
    rows = np.arange(count * (steps + 1)).reshape(count, -1).T.ravel()
    return rows.argsort(), rows[: count * steps], np.tile(np.arange(count), steps), np.sort(rows[: count * steps])


def join_tables(tables: Sequence[dict[str, Nested]], sizes: Sequence[int]) -> dict[str, Nested]:
    """Join tables of named columns. Where one lacks a column, floats are NaN, objects None and the rest zero."""

    def blank(leaf: Array, size: int) -> Array:
        filler = np.nan if leaf.dtype.kind == "f" else None if leaf.dtype == object else leaf.dtype.type()
        return np.full((size, *leaf.shape[1:]), filler, leaf.dtype)

    def column(name: str, example: Nested, table: dict[str, Nested], size: int) -> Nested:
        if name == "action_masks" and name not in table:
            return np.ones((size, *example.shape[1:]), bool)
        return table[name] if name in table else nested.map_leaves(lambda leaf: blank(leaf, size), example)

    examples = {name: values for table in tables for name, values in table.items()}
    return {
        name: nested.concatenate([column(name, example, *pair) for pair in zip(tables, sizes, strict=True)])
        for name, example in examples.items()
    }


@dataclass(eq=False)
class Chunks:
    """The table of a batch's chunks, with one entry per chunk. A chunk is consecutive steps of one agent's episode."""

    episode_id: Array
    env: Array
    """The index, over all workers, of the env that played the episode."""
    t_started: Array
    """The episode's time step at the chunk's first step."""
    lookback: Array
    """The number of lookback rows before the first step. They count towards no length, return or loss."""
    length: Array
    """The number of steps in each chunk."""
    terminated: Array
    truncated: Array
    """Whether the chunk ends in a truncation. If it is neither terminated nor truncated, the sampler cut it."""
    earlier_return: Array
    """What the episode earned before this chunk."""
    agent_id: Array | None = None
    parameters: dict[str, Array] = field(default_factory=dict)
    """The environment parameters of each chunk's episode, by name."""
    lessons: Array | None = None
    """`(chunks, curricula)`: the lessons in force when each episode began."""

    def __len__(self) -> int:
        return len(self.length)

    def take(self, index: Array) -> "Chunks":
        return Chunks(**nested.take(self.table(), index))

    def changed(self, **fields: Array) -> "Chunks":
        """As `dataclasses.replace`, in a fraction of its time."""
        vars(twin := Chunks(*_FIELDS(self))).update(fields)
        return twin

    @staticmethod
    def concatenate(parts: Sequence["Chunks"]) -> "Chunks":
        sizes = [len(part) for part in parts]
        tables = [part.table() for part in parts]
        parameters = [table.pop("parameters") for table in tables]
        if not any(parameters) and all(table.keys() == tables[0].keys() and "lessons" not in table for table in tables):
            return Chunks(**nested.concatenate(tables))
        if len({tuple((name, column.dtype) for name, column in each.items()) for each in parameters}) > 1:
            parameters = [nested.map_leaves(lambda column: column.astype(object), each) for each in parameters]
        if curricula := max(np.shape(table.get("lessons", [[]]))[1] for table in tables):
            for table, size in zip(tables, sizes, strict=True):  # an episode outside the curriculum is in no lesson
                if np.shape(table.get("lessons", ())) != (size, curricula):
                    table["lessons"] = np.full((size, curricula), -1)
        return Chunks(**join_tables(tables, sizes), parameters=join_tables(parameters, sizes))

    def table(self) -> dict[str, Nested]:
        table = dict(zip(self.__dataclass_fields__, _FIELDS(self), strict=True))
        for name in ("agent_id", "lessons"):
            if table[name] is None:
                del table[name]
        return table

    @cached_property
    def num_steps(self) -> int:
        return sum(self.length.tolist())

    @cached_property
    def sizes(self) -> Array:
        """The rows that each chunk fills."""
        return self.lookback + self.length + 1

    @cached_property
    def end_rows(self) -> Array:
        """The row of each chunk's last observation."""
        return self.sizes.cumsum() - 1

    @cached_property
    def first_rows(self) -> Array:
        """The row of each chunk's first step."""
        return self.end_rows - self.length

    @cached_property
    def step_rows(self) -> Array:
        """The row index of every step, in order."""
        return ranges(self.first_rows, self.length)

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated

    @property
    def new_observation_rows(self) -> Array:
        """Rows whose observation is in no other chunk: a cut's end row is the next chunk's first."""
        return ranges(self.first_rows, self.length + self.done)

    @property
    def offsets(self) -> Array:
        """For each row, how many of its chunk's rows precede it."""
        return ranges(np.zeros_like(self.sizes), self.sizes)

    def rows_of(self, index: Array) -> Array:
        """All rows of the chunks at `index`, lookback and end rows included."""
        return ranges((self.first_rows - self.lookback)[index], self.sizes[index])

    def per_step(self, values: Array) -> Array:
        """One value per chunk, repeated for each of its steps."""
        return values.repeat(self.length, axis=0)

    def sums(self, column: Array) -> Array:
        """The sum of a column over each chunk's steps."""
        chunk = self.per_step(np.arange(len(self)))
        return np.bincount(chunk, column[self.step_rows], minlength=len(self))

    def boundaries(self) -> dict[str, Array]:
        """The table spread over rows: `t`, and whether the row's step `terminated` or `truncated`."""
        columns = {"t": ranges(self.t_started - self.lookback, self.sizes)}
        for name, flags in (("terminated", self.terminated), ("truncated", self.truncated)):
            columns[name] = np.zeros(len(columns["t"]), bool)
            columns[name][self.end_rows[flags & (self.sizes > 1)] - 1] = True
        return columns

    def require_lookback(self, needed: int) -> None:
        """Refuse chunks in which reading `needed` rows back would leave the chunk but not the episode."""
        if needed and (short := self.lookback < np.minimum(self.t_started, needed)).any():
            index = int(short.argmax())
            raise InputError(
                f"the model looks {needed} steps back, but the chunk of episode {self.episode_id[index]} "
                f"that starts at step {self.t_started[index]} has a lookback of {self.lookback[index]}"
            )


_FIELDS = attrgetter(*Chunks.__dataclass_fields__)


def joined(chunks: Chunks) -> tuple[Chunks, Array]:
    """Chunks that continue each other as single chunks, and the row that each of their rows comes from."""
    agents = () if chunks.agent_id is None else (chunks.agent_id.astype(str),)
    order = np.lexsort((chunks.length, chunks.t_started, *agents, chunks.episode_id))
    keys = chunks.episode_id, *agents
    # Samplers with one seed reuse ids. The n-th chunk with some id and start goes with the n-th of the next.
    repeats = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in (*keys, chunks.t_started)])
    if (repeats & (chunks.length[order[:-1]] > 0)).any():
        order = np.lexsort((chunks.t_started, *agents, chunks.episode_id))
        places, copies = np.arange(len(order)), np.empty_like(order)
        copies[order] = places - np.maximum.accumulate(places * np.append(True, ~repeats))
        keys, order = (*keys, copies), np.lexsort((chunks.t_started, copies, *agents, chunks.episode_id))
    ordered = chunks.take(order)
    continues = np.zeros(len(chunks), bool)
    continues[1:] = (ordered.t_started + ordered.length)[:-1] == ordered.t_started[1:]
    continues[1:] &= ~ordered.done[:-1]
    for key in keys:
        continues[1:] &= key[order[1:]] == key[order[:-1]]

    # Each run of chunks takes the place of its first, so that episodes keep the batch's order.
    regrouped = np.argsort(order[~continues][np.cumsum(~continues) - 1], kind="stable")
    order, ordered, opens = order[regrouped], ordered.take(regrouped), ~continues[regrouped]
    closes = np.roll(opens, -1)
    lookback = ordered.lookback * opens
    rows = ranges(chunks.first_rows[order] - lookback, lookback + ordered.length + closes)
    whole = ordered.take(opens).changed(
        length=np.bincount(np.cumsum(opens) - 1, ordered.length).astype(np.int64),
        terminated=ordered.terminated[closes],
        truncated=ordered.truncated[closes],
    )
    return whole, rows


def windows(chunks: Chunks, size: int, stride: int = 1, pad: bool = False) -> tuple[Array, Array]:
    """The rows `(N, size)` and mask of each window whose last step lies in these chunks.

    Windows start where the episode's time is a multiple of `stride`. With `pad`, those that run past the
    episode's end are included; one that runs past a cut is left to the batch that completes it.
    """
    if size < 1 or stride < 1:
        raise InputError(f"a window's size and stride must be at least 1, not {size} and {stride}")
    chunks, source = joined(chunks)
    t_end = chunks.t_started + chunks.length
    first = -((np.minimum(chunks.lookback, size - 1) - chunks.t_started) // stride)
    last = (t_end - np.where(chunks.done & pad & (chunks.length > 0), 1, size)) // stride
    counts = np.maximum(last - first + 1, 0)
    starts = ranges(first, counts) * stride + np.repeat(chunks.first_rows - chunks.t_started, counts)
    rows, mask = _padded(starts, np.repeat(chunks.end_rows, counts), size)
    return source[rows], mask


def padded(chunks: Chunks, length: int | None = None) -> tuple[Array, Array]:
    """The rows `(episodes, length)` and mask of each episode's steps in these chunks."""
    chunks, source = joined(chunks)
    longest = int(chunks.length.max(initial=0))
    if length is not None and length < longest:
        raise InputError(f"cannot pad to {length} steps: the longest episode has {longest}")
    real = chunks.length > 0
    rows, mask = _padded(chunks.first_rows[real], chunks.end_rows[real], length or longest)
    return source[rows], mask


def _padded(starts: Array, end_rows: Array, size: int) -> tuple[Array, Array]:
    """Padding repeats the last step's row, so whatever reads it reads valid data."""
    rows = starts[:, None] + np.arange(size)
    return np.minimum(rows, end_rows[:, None] - 1), rows < end_rows[:, None]


def lanes(chunks: Chunks, size: int) -> tuple[Array, Array]:
    """Every step once, in order, folded into rows `(N, size)` with a mask.

    A lane may hold the end of one chunk and the start of the next, so only the last lane has padding.
    """
    steps = chunks.step_rows
    places = np.arange(-(-len(steps) // size) * size).reshape(-1, size)
    return steps[np.minimum(places, len(steps) - 1)], places < len(steps)


def continues(rows: Array) -> Array:
    """Whether each entry of `(N, size)` rows is the step after the entry to its left."""
    xp = namespace(rows)
    return rows == xp.concat([rows[:, :1], rows[:, :-1]], axis=1) + 1


class Recent(NamedTuple):
    """The last `lookback` steps of `B` episodes, and the observation that followed them, oldest first."""

    observations: Nested
    """The observations, `(B, lookback + 1, ...)`. The last is the current one."""
    actions: Nested
    """The actions, `(B, lookback, ...)`."""
    rewards: Array
    """The rewards, `(B, lookback)`."""
    t: Array
    """The time step of each observation, `(B, lookback + 1)`. It is negative before the episode's start."""

    @property
    def mask(self) -> Array:
        """Which observations belong to the episode and are not padding, `(B, lookback + 1)`."""
        return self.t >= 0


def recent(columns: dict[str, Nested], rows: Array, lookback: int) -> Recent:
    """What leads up to each of `(B,)` rows. Entries before an episode's start are junk: see `mask`."""
    offsets = integers(-lookback, 1, like=rows)
    t = columns["t"][rows][:, None] + offsets
    past = namespace(rows).where(t >= 0, rows[:, None] + offsets, rows[:, None])
    actions, rewards = nested.take((columns["actions"], columns.get("raw_rewards", columns["rewards"])), past[:, :-1])
    return Recent(nested.take(columns["observations"], past), actions, rewards, t)


def previous(columns: dict[str, Nested], name: str, rows: Array) -> Array:
    """The vectors of an action-side column one step before `rows`; zeros at an episode's start."""
    xp = namespace(rows)
    started = columns["t"][rows] > 0
    return xp.where(started[..., None], columns[name][xp.where(started, rows - 1, rows)], 0.0)


def scan_back(chunks: Chunks, terms: Array, factors: Array | float) -> Array:
    """`y[r] = terms[r] + factors[r] * y[r + 1]` within each chunk, as a column that is zero off its steps.

    `terms` and `factors` have one entry per step. Doubling the reach at each pass takes log(length)
    array operations in place of a Python loop over time.
    """
    total = np.array(terms, np.float64)
    reach = np.array(np.broadcast_to(factors, total.shape), np.float64)
    reach[np.cumsum(chunks.length[chunks.length > 0]) - 1] = 0.0
    shift, longest = 1, chunks.length.max(initial=0)
    while shift < longest:
        total[:-shift] += reach[:-shift] * total[shift:]
        reach[:-shift] *= reach[shift:].copy()
        shift *= 2
    column = np.zeros(chunks.sizes.sum())
    column[chunks.step_rows] = total
    return column


def scan_forward(chunks: Chunks, terms: Array, factor: float, before: Array) -> Array:
    """`y[i] = terms[i] + factor * y[i - 1]` over each chunk's steps, starting from its entry of `before`."""
    terms = np.array(terms, np.float64)
    real = chunks.length > 0
    terms[(np.cumsum(chunks.length) - chunks.length)[real]] += factor * before[real]
    mirrored = chunks.take(np.arange(len(chunks))[::-1])
    return scan_back(mirrored, terms[::-1], factor)[mirrored.step_rows][::-1]


def next_values(chunks: Chunks, values: Array) -> Array:
    """For each step, the value of the next row; zero where the episode terminated, but not at a time-out."""
    values = np.array(values, np.float64)
    values[chunks.end_rows[chunks.terminated]] = 0.0
    return values[chunks.step_rows + 1]


def block(count: int, before: int, size: int, lengths: Array) -> tuple[Array, Array]:
    """Rows `(count, size)` and mask of windows that each have `before` rows in front and one behind."""
    starts = np.arange(before, count * (before + size + 1), before + size + 1)
    return (starts[:, None], np.ones((count, 1), bool)) if size == 1 else _padded(starts, starts + lengths, size)


def since_stored_state(t: Array, burn_in: int, interval: int) -> Array:
    """How many steps before time `t` memory starts: at a multiple of `interval`, at least `burn_in` back."""
    return t - np.maximum(t - burn_in, 0) // interval * interval


def spans(starts: Array, warm_up: Array, longest: int, size: int) -> Array:
    """The rows that memory unrolls, `(N, longest + size + 1)`. A shorter warm-up repeats its first row."""
    return starts[:, None] + np.maximum(np.arange(-longest, size + 1), -warm_up[:, None])
