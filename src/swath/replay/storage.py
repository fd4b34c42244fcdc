"""Columns of a fixed or growing size, in NumPy or on a learner's device."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from swath import nested
from swath.errors import InputError
from swath.frameworks import Framework, numpy_ops
from swath.nested import Array, Nested

BLOCK_BYTES = 1 << 20


def require_memory(needed: int, what: str, device: Any = None) -> None:
    """Refuse what cannot fit. Pages are only taken when written, so the failure would come hours later."""
    if needed > (available := _memory(device)):
        raise InputError(
            f"{what} needs {needed / 2**30:,.1f} GiB, but there are only {available / 2**30:,.1f} GiB of memory; "
            "lower its capacity, which in a run is algorithm.buffer_size"
        )


def _memory(device: Any) -> int:
    if getattr(device, "type", None) == "cuda":
        import torch

        return int(torch.cuda.get_device_properties(device).total_memory)
    if hasattr(device, "memory_stats") and (limit := (device.memory_stats() or {}).get("bytes_limit")):
        return int(limit)
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if file.is_file() and (text := file.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def dtype_of(column: Array) -> np.dtype[Any]:
    return np.dtype(str(column.dtype).removeprefix("torch."))


class Store:
    """`size` rows of nested columns shaped like `example`."""

    def __init__(self, example: Nested, size: int, ops: Framework, device: Any) -> None:
        self.ops, self.device, self.size, self.columns = ops, device, size, ops.zeros(example, size, device)

    @property
    def nbytes(self) -> int:
        return sum(leaf.nbytes for leaf in nested.leaves(self.columns))

    def widen(self, example: Nested) -> None:
        """Give each column a dtype that holds the values of `example`'s as well as its own."""

        def widened(leaf: Array, new: Array) -> Array:
            dtype = self.ops.to_device(np.zeros(0, np.promote_types(dtype_of(leaf), new.dtype)), self.device).dtype
            return leaf if dtype == leaf.dtype else self.ops.xp.astype(leaf, dtype)

        self.columns = nested.map_leaves(widened, self.columns, example)

    def write(self, rows: Array, values: Nested) -> None:
        if len(rows):
            self.columns = self.ops.assign(self.columns, rows, values)

    def get_state(self, count: int) -> Nested:
        """The first `count` rows. From NumPy these are read-only views, so saving them needs no second copy."""
        if self.device is None:
            rows = nested.take(self.columns, slice(count))
        else:
            rows = nested.map_leaves(lambda x: np.empty((count, *x.shape[1:]), dtype_of(x)), self.columns)
            for block in self._blocks(count):
                numpy_ops.assign(rows, block, self.ops.gather(self.columns, block))
        nested.map_leaves(lambda leaf: leaf.setflags(write=False), rows)
        return rows

    def set_state(self, rows: Nested) -> None:
        """Writable arrays of the full size, as a file gives them, are taken over without a copy."""
        leaves = nested.leaves(rows)
        if self.device is None and all(x.flags.writeable and len(x) == self.size for x in leaves):
            self.columns = nested.map_leaves(lambda x: x, rows)
        else:
            for block in self._blocks(len(leaves[0])):
                self.write(block, nested.gather(rows, block))

    def _blocks(self, count: int) -> Iterator[Array]:
        """The first `count` rows, a few at a time, so that moving them takes little memory and has one shape."""
        size = min(1 << (BLOCK_BYTES * self.size // max(self.nbytes, 1)).bit_length(), self.size)
        return (np.minimum(np.arange(start, start + size), count - 1) for start in range(0, count, size))


class Pool(Store):
    """Rows that are handed out and given back. It grows as needed, and slot 0 stays zeros."""

    def __init__(self, example: Nested, capacity: int, ops: Framework, device: Any) -> None:
        # On a device each new size is compiled for, so it starts with room for one step in 32, and doubles.
        super().__init__(example, 8 if device is None else 8 + capacity // 32, ops, device)
        self._free = list(range(self.size - 1, 0, -1))

    def put(self, values: Nested, count: int) -> Array:
        if count > len(self._free):
            self._grow(max(self.size + count - len(self._free), self.size * (5 if self.device is None else 8) // 4))
        slots = np.array([self._free.pop() for _ in range(count)], np.int64)
        self.write(slots, values)
        return slots

    def release(self, slots: list[int]) -> None:
        self._free += slots

    def get_state(self, count: int = 0) -> dict[str, Any]:
        return {"rows": super().get_state(self.size), "free": np.array(self._free, np.int64)}

    def set_state(self, rows: Nested) -> None:
        self._resize(len(nested.leaves(rows["rows"])[0]), rows["rows"])
        self._free = rows["free"].tolist()

    def _grow(self, size: int) -> None:
        self._free[:0] = range(size - 1, self.size - 1, -1)
        self._resize(size, super().get_state(self.size))

    def _resize(self, size: int, rows: Nested) -> None:
        self.columns, self.size = self.ops.zeros(rows, size, self.device), size
        super().set_state(rows)
