"""`Windows`: steps picked from packed rows, as losses read them."""

from dataclasses import dataclass, replace
from functools import cached_property

from swath import nested
from swath.episodes import spaces
from swath.errors import InputError, suggest
from swath.frameworks import framework_of
from swath.frameworks.maths import masked, masked_mean
from swath.nested import Array, Nested


@dataclass(frozen=True)
class Windows:
    """`N` runs of consecutive steps. Each field is a copy, `(N, size, ...)`, with zeros as padding.

    A field is gathered when it is first read, by whichever framework holds the columns. A minibatch of
    single steps is the same type without the `size` axis.
    """

    columns: dict[str, Nested]
    rows: Array
    mask: Array
    """False for padding."""
    indices: Array | None = None
    """From replay: what `update_priorities` takes."""
    weights: Array | None = None
    """From replay: importance weights."""
    span: Array | None = None
    """From replay, for memory: `(N, C)` consecutive rows from a stored state to the last next observation."""
    burn_in: int = 0
    """How many of `span` precede the window."""
    is_full: bool = False
    """Whether it is known that there is no padding, which saves masking."""

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Windows(shape={tuple(self.rows.shape)}, columns={sorted(self.columns)})"

    def __getitem__(self, name: str) -> Nested:
        """Any column, such as an extra model output."""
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
        """Each step's time in its episode."""
        return self["t"]

    @cached_property
    def action_masks(self) -> Array | None:
        return spaces.action_masks(self.columns, self.rows)

    @property
    def next(self) -> "Windows":
        """The same windows one observation later, for a model to read."""
        return self.later(1)

    def first(self, size: int) -> "Windows":
        """The first `size` steps of each window."""
        whole = size == self.rows.shape[1]
        return self if whole else replace(self, rows=self.rows[:, :size], mask=self.mask[:, :size])

    def later(self, steps: Array) -> "Windows":
        """The same windows with each entry moved on by its number of `steps`, for a model to read."""
        return Windows(self.columns, self.rows + steps, self.mask, None, None, self.span, self.burn_in, self.is_full)

    def mean(self, values: Array) -> Array:
        """The mean of one value per step, leaving out padding."""
        return values.mean() if self.is_full else masked_mean(values, self.mask)

    def masked(self, values: Array) -> Array:
        """`values` with zeros in the padding."""
        return values if self.is_full else masked(values, self.mask)
