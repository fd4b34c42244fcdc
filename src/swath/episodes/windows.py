"""`Windows`: steps picked from packed rows, as losses read them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from swath import nested
from swath.episodes import spaces
from swath.episodes.rows import RESERVED
from swath.errors import InputError, suggest
from swath.frameworks import framework_of
from swath.frameworks.maths import masked, masked_mean
from swath.nested import Array, Nested


@dataclass(frozen=True)
class Windows:
    """`N` sequences of consecutive steps. Each field is a copy with the shape `(N, size, ...)`, padded with zeros.

    A field is gathered when it is first read, by whichever framework holds the columns. A minibatch of
    single steps is the same type without the `size` axis.
    """

    columns: dict[str, Nested]
    rows: Array
    mask: Array
    """True for real steps, and false for padding."""
    indices: Array | None = None
    """For windows from a replay buffer, the indices to pass to `update_priorities`."""
    weights: Array | None = None
    """For windows from a replay buffer, the importance-sampling weights."""
    span: Array | None = None
    """From replay, for memory: `(N, C)` consecutive rows from a stored state to the last next observation."""
    burn_in: int = 0
    """How many of `span` precede the window."""
    is_full: bool = False
    """Whether it is known that there is no padding, which saves masking."""

    @staticmethod
    def at(columns: dict[str, Nested], rows: Array, mask: Array | None = None, span: Array | None = None) -> "Windows":
        """The inverse of `places`."""
        burn_in = 0 if span is None else span.shape[-1] - rows.shape[-1] - 1
        return Windows(columns, rows, rows >= 0 if mask is None else mask, None, None, span, burn_in, mask is None)

    @property
    def places(self) -> tuple[Array, Array | None, Array | None]:
        """The arrays that say where in the columns the windows lie. There is a mask only if it may be needed."""
        return self.rows, None if self.is_full else self.mask, self.span

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Windows(shape={tuple(self.rows.shape)}, columns={sorted(self.columns)})"

    def __getitem__(self, name: str) -> Nested:
        """Read any column by name, such as an extra model output."""
        if name not in self.columns:
            raise InputError(f"there is no column {name}; {suggest(name, self.columns)}")
        take = framework_of(self.rows).take
        return nested.map_leaves(lambda leaf: self.masked(take(leaf, self.rows)), self.columns[name])

    @cached_property
    def observations(self) -> Nested:
        return self["observations"]

    @cached_property
    def actions(self) -> Nested:
        return self["actions"]

    @cached_property
    def rewards(self) -> Array:
        return self["rewards"]

    @cached_property
    def next_observations(self) -> Nested:
        return self.next.observations

    @cached_property
    def terminated(self) -> Array:
        return self["terminated"]

    @cached_property
    def truncated(self) -> Array:
        return self["truncated"]

    @cached_property
    def t(self) -> Array:
        """Each step's time step in its episode."""
        return self["t"]

    @cached_property
    def action_masks(self) -> Array | None:
        return spaces.action_masks(self.columns, self.rows)

    @property
    def next(self) -> "Windows":
        """The same windows shifted by one step, so that a model reads the next observations."""
        return self.later(1)

    def first(self, size: int) -> "Windows":
        """The first `size` steps of each window."""
        whole = size == self.rows.shape[1]
        return self if whole else replace(self, rows=self.rows[:, :size], mask=self.mask[:, :size])

    def later(self, steps: Array) -> "Windows":
        """The same windows with each entry moved on by its number of `steps`, for a model to read."""
        return Windows(self.columns, self.rows + steps, self.mask, None, None, self.span, self.burn_in, self.is_full)

    def with_columns(self, **values: Array) -> "Windows":
        """Return a copy in which `rewards`, or columns of your own, have these values of shape `(N, size, ...)`."""
        ops, count = framework_of(self.rows), len(self.columns["rewards"])
        mask, rows = ops.to_numpy((self.mask, self.rows))
        rows = np.where(mask, rows, count).ravel()  # padding goes to a spare row

        def column(name: str, new: Array) -> Array:
            if name in RESERVED - {"rewards"}:
                raise InputError(f"of the columns that every batch has, only rewards can be replaced, not {name}")
            if tuple(np.shape(new)[: self.rows.ndim]) != tuple(self.rows.shape):
                raise InputError(f"{name} has the shape {np.shape(new)}, and the windows {tuple(self.rows.shape)}")
            flat = ops.xp.reshape(new, (len(rows), *new.shape[self.rows.ndim :]))
            whole = ops.zeros(flat, count + 1, flat.device)
            return ops.assign(whole, rows, flat)[:count]

        return replace(self, columns=self.columns | {name: column(name, new) for name, new in values.items()})

    def mean(self, values: Array) -> Array:
        """Average `values`, which has one value per step, leaving out the padding."""
        return values.mean() if self.is_full else masked_mean(values, self.mask)

    def masked(self, values: Array) -> Array:
        """Return `values` with zeros in the padding."""
        return values if self.is_full else masked(values, self.mask)
