"""One series of an episode, such as its actions, and the index rules that reach into its lookback.

With lookback 10 11 and chunk 12 13 14 15:

    value                                  10  11  12  13  14  15
    index                                           0   1   2   3
    negative index                         -6  -5  -4  -3  -2  -1
    the same with neg_index_as_lookback    -2  -1
    position in `data`                      0   1   2   3   4   5
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, TypeAlias, TypedDict

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from swath import nested
from swath.errors import InputError
from swath.nested import Nested

Index: TypeAlias = int | np.integer[Any] | Sequence[int] | NDArray[np.integer[Any]] | slice | None
"""One item (an integer), several (a list, an array or a slice), or the whole chunk (None)."""


class Get(TypedDict, total=False):
    """The options of every getter."""

    neg_index_as_lookback: bool  # -1 is the last item of the lookback, not of the chunk
    fill: Any  # stands in for items that do not exist, so that a slice has the length asked for


class Set(TypedDict, total=False):
    """The options of every setter."""

    at_indices: Index
    neg_index_as_lookback: bool


class Series:
    """Items in time order, of which the first `lookback` precede the chunk.

    `data` is a list of items or, in NumPy form, one nested value whose leaves have time as their first axis.
    It is kept without a copy, and arrays are copied before the first write, so their owner sees no change.
    `opaque` items (infos) have no common structure, and stay in a list.
    """

    def __init__(
        self, name: str, data: Any, lookback: int = 0, space: Space[Any] | None = None, opaque: bool = False
    ) -> None:
        self.name, self.data, self.lookback, self.space, self.opaque = name, data, lookback, space, opaque
        self._example: Nested = None  # shapes the fill while the series is empty
        self._owns_arrays = False

    @property
    def is_numpy(self) -> bool:
        return not isinstance(self.data, list)

    @property
    def size(self) -> int:
        """The number of items, lookback included."""
        if not self.is_numpy or isinstance(self.data, np.ndarray):
            return len(self.data)
        sizes = {name: len(leaf) for name, leaf in nested.named_leaves(self.data)}
        if len(set(sizes.values())) != 1:
            raise InputError(f"the fields of {self.name} need one common length, and have {sizes}")
        return max(sizes.values())

    def __len__(self) -> int:
        return self.size - self.lookback

    def __getitem__(self, indices: Index) -> Any:
        return self.get(indices)

    def __setitem__(self, indices: Index, new_data: Any) -> None:
        self.set(new_data, at_indices=indices)

    def __iter__(self) -> Iterator[Any]:
        return (self._item(position) for position in range(self.lookback, self.size))

    def __repr__(self) -> str:
        lookback = self.get(slice(-self.lookback, 0), neg_index_as_lookback=True)
        return f"Series({self.name}, lookback={lookback!r}, chunk={self.get()!r})"

    def get(
        self,
        indices: Index = None,
        *,
        neg_index_as_lookback: bool = False,
        fill: Any = None,
        one_hot_discrete: bool = False,
    ) -> Any:
        """One item, or several: a list of them in list form, and one batched value in NumPy form."""
        if one_hot_discrete and self.space is None:
            raise InputError(f"one-hot {self.name} need a space: give Episode {self.name[:-1]}_space=")
        positions, single = self._locate(indices, neg_index_as_lookback, strict=fill is None)
        size = self.size
        present = [0 <= position < size for position in positions]
        if single or not self.is_numpy:
            items = [self._item(p) if 0 <= p < size else self._filler(fill) for p in positions]
            if one_hot_discrete:
                items = [_one_hot(item, self.space, has) for item, has in zip(items, present, strict=True)]
            return items[0] if single else items
        rows, mask = np.array(positions, dtype=np.intp), np.array(present, dtype=bool)

        def gather(leaf: Any) -> Any:
            if all(present):
                return leaf[rows]
            filled = _full((len(rows), *leaf.shape[1:]), leaf.dtype, fill)
            filled[mask] = leaf[rows[mask]]
            return filled

        values = nested.map_leaves(gather, self.data)
        return _one_hot(values, self.space, mask) if one_hot_discrete else values

    def set(self, new_data: Any, *, at_indices: Index = None, neg_index_as_lookback: bool = False) -> None:
        """Overwrite one item, or several from a list of items or one batched value."""
        positions, single = self._locate(at_indices, neg_index_as_lookback, strict=True)
        if not single and isinstance(new_data, tuple) and isinstance(self._any_item(), tuple):
            new_data = nested.unbatch(new_data)
        items = copy_items(self.name, [new_data] if single else new_data)
        if len(items) != len(positions):
            raise InputError(f"cannot set {len(positions)} {self.name} from {len(items)} values")
        if not self.is_numpy:
            for position, item in zip(positions, items, strict=True):
                self.data[position] = item
        elif items:
            values = self._check_fit(nested.batch(items))

            def write(leaf: Any, new: Any) -> Any:
                leaf = leaf.astype(_dtype_to_hold(leaf.dtype, new), copy=not self._owns_arrays)
                leaf[list(positions)] = new
                return leaf

            self.data, self._owns_arrays = nested.map_leaves(write, self.data, values), True

    def part(self, start: int, stop: int, lookback: int, as_list: bool = False) -> "Series":
        """A copy of the items from index `start` up to `stop`, with `lookback` items before them."""
        positions = range(self.lookback + start - lookback, self.lookback + stop)
        if self.is_numpy and not as_list:
            data = nested.take(self.data, np.array(positions, dtype=np.intp))
        else:
            data = [deepcopy(self._item(position)) for position in positions]
        part = Series(self.name, data, lookback, self.space, self.opaque)
        if not positions:
            part._example = deepcopy(self._any_item())
        return part

    def joined(self, other: "Series", start: int) -> Any:
        """This series' `data`, followed by a copy of the other's items from index `start` on."""
        tail = other.part(start, len(other), 0, as_list=not self.is_numpy)
        if not self.is_numpy:
            return self.data + tail.data
        if self.size and tail.size:
            return nested.concatenate([self.data, self._check_fit(tail.arrays())])
        return tail.arrays() if tail.size else self.data

    def arrays(self) -> Any:
        """`data` as it is in NumPy form."""
        if self.is_numpy or self.opaque:
            return self.data
        if not self.data:
            example = self._any_item()
            return np.zeros(0) if example is None else nested.take(nested.batch([example]), slice(0))
        try:
            return nested.batch(self.data)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def _locate(self, indices: Index, into_lookback: bool, strict: bool) -> tuple[Sequence[int], bool]:
        """The positions in `data` that `indices` means, and whether it asks for a single item.

        If `strict`, all of them exist: a slice is clipped as a list's is, and any other index raises.
        """
        size = self.size

        def position(index: Any) -> int:
            if isinstance(index, bool) or not isinstance(index, int | np.integer):
                raise InputError(f"indices of {self.name} must be integers or a slice, not {indices!r}")
            return int(index) + (self.lookback if index >= 0 or into_lookback else size)

        if indices is None:
            return range(self.lookback, size), False
        if isinstance(indices, slice):
            step = 1 if indices.step is None else indices.step
            if not isinstance(step, int | np.integer) or step == 0:
                raise InputError(f"a slice's step must be an integer other than 0, not {step!r}")
            start, stop = (self.lookback, size) if step > 0 else (size - 1, self.lookback - 1)
            start = start if indices.start is None else position(indices.start)
            stop = stop if indices.stop is None else position(indices.stop)
            if strict:
                low, high = (0, size) if step > 0 else (-1, size - 1)
                start, stop = min(max(start, low), high), min(max(stop, low), high)
            return range(start, stop, step), False
        asked = indices.tolist() if isinstance(indices, np.ndarray) else indices
        several = asked if isinstance(asked, Sequence) else [asked]
        positions = [position(index) for index in several]
        for index, at in zip(several, positions, strict=True):
            if strict and not 0 <= at < size:
                raise IndexError(
                    f"index {index} is outside the {len(self)} {self.name} and their lookback of "
                    f"{self.lookback}; getters take fill= to pad"
                )
        return positions, not isinstance(asked, Sequence)

    def _item(self, position: int) -> Any:
        return nested.take(self.data, position) if self.is_numpy else self.data[position]

    def _any_item(self) -> Nested:
        """A value with the structure, shapes and dtypes of an item, or None if nothing tells them."""
        if self.is_numpy:
            return nested.map_leaves(lambda leaf: np.zeros(leaf.shape[1:], leaf.dtype), self.data)
        if self.data:
            return self.data[0]
        return _zeros(self.space) if self._example is None and self.space is not None else self._example

    def _filler(self, fill: Any) -> Any:
        """An item with `fill` in every element."""
        if self.opaque or (example := self._any_item()) is None:
            return deepcopy(fill)
        return nested.map_leaves(lambda x: _full(np.shape(x), np.asarray(x).dtype, fill)[()], example)

    def _check_fit(self, values: Nested) -> Nested:
        """Return batched `values` if their items have the fields and shapes of those in `data`."""
        have, got = (
            {name or self.name: leaf.shape[1:] for name, leaf in nested.named_leaves(value)}
            for value in (self.data, values)
        )
        if have != got:
            raise InputError(f"the episode's {self.name} have the shapes {have}, and the new ones {got}")
        return values


def as_reward(value: Any) -> float:
    """A reward as a Python float."""
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"a reward must be one number, not {value!r}") from None


def copy_items(name: str, values: Any) -> list[Any]:
    """A list with a copy of each item of a sequence, an array or a batched dict. None has no items."""
    if values is None:
        return []
    if not np.iterable(values):
        raise InputError(f"{name} must be a list with one value for each step, not {values!r}")
    # One by one, because a deep copy of the list would keep repeats of one array as one array.
    return [deepcopy(item) for item in (nested.unbatch(values) if isinstance(values, dict) else values)]


def same_values(first: Nested, second: Nested) -> bool:
    """Whether two items have the same fields and numbers. NaN equals NaN."""
    ours, theirs = ({name: np.asarray(leaf) for name, leaf in nested.named_leaves(value)} for value in (first, second))
    return ours.keys() == theirs.keys() and all(
        np.array_equal(leaf, theirs[name], equal_nan=leaf.dtype.kind == theirs[name].dtype.kind == "f")
        for name, leaf in ours.items()
    )


def _dtype_to_hold(dtype: np.dtype[Any], values: Any) -> np.dtype[Any]:
    """`dtype`, widened only where it would mangle `values`, as uint8 would -1 or 0.5."""
    values = np.asarray(values)
    if dtype.kind not in "biuf" or values.dtype.kind not in "biuf":
        return np.promote_types(dtype, values.dtype) if dtype.kind == values.dtype.kind else np.dtype(object)
    with np.errstate(invalid="ignore"):
        fits = dtype.kind == "f" or np.array_equal(values.astype(dtype), values)
    return dtype if fits else np.promote_types(dtype, values.dtype)


def _full(shape: tuple[int, ...], dtype: np.dtype[Any], fill: Any) -> NDArray[Any]:
    return np.full(shape, fill, _dtype_to_hold(dtype, fill))


def _zeros(space: Space[Any]) -> Nested:
    if isinstance(space, spaces.Dict):
        return {key: _zeros(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_zeros(part) for part in space.spaces)
    return np.zeros(space.shape or (), space.dtype)


def _one_hot(value: Nested, space: Space[Any] | None, present: Any) -> Nested:
    """Turn Discrete and MultiDiscrete parts into float32 vectors, which are all zeros where not `present`.

    `present` is one bool for an item, and has shape (N,) for a batch. A MultiDiscrete's vectors are joined.
    """
    if isinstance(space, spaces.Dict):
        return {key: _one_hot(part, space[key], present) for key, part in value.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_one_hot(part, each, present) for part, each in zip(value, space.spaces, strict=True))
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return value
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    present = np.asarray(present)
    if np.size(value) == present.size * len(sizes):
        codes = np.reshape(value, (*present.shape, len(sizes))) - np.ravel(space.start)
        hot = np.concatenate([codes[..., i, None] == np.arange(n) for i, n in enumerate(sizes)], axis=-1)
        hot &= present[..., None]
        if hot.sum() == present.sum() * len(sizes):
            return hot.astype(np.float32)
    raise InputError(f"cannot make {value!r} one-hot: it is not in {space}")
