"""`ReplayBuffer`: steps stored once, and windows built from them when they are drawn."""

import os
import warnings
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from swath import nested
from swath.episodes import rows as row_arithmetic
from swath.episodes.batch import EpisodeBatch
from swath.episodes.links import STEP, Links
from swath.episodes.rows import RESERVED, STATE
from swath.episodes.windows import Windows
from swath.errors import InputError, suggest, whole_number
from swath.files.states import load_state, save_state
from swath.frameworks import Framework, framework_of, load_framework
from swath.nested import Array, Nested
from swath.replay.columns import kind, per_row, require_held, sides, with_or_without_versions
from swath.replay.priorities import Prioritized, Uniform
from swath.replay.resizing import resized
from swath.replay.storage import Pool, Store, require_memory

FUTURE = "future"
_TRIES = 8
_UNIFORM = Uniform()


class NoWindowError(InputError):
    """The buffer holds nothing of the kind that was asked for."""


class ReplayBuffer:
    """A replay buffer of the newest `capacity` steps. It stores one observation a step, however short the fragments.

    `alpha` is the exponent of prioritized replay. Recurrent state is stored every `state_interval` steps. With `device`
    (`jax` or `torch`, optionally followed by `:cpu` or `:gpu`), the data and sampled windows stay there.
    """

    def __init__(
        self,
        capacity: int = 1_000_000,
        prioritized: bool = False,
        seed: int = 0,
        *,
        alpha: float = 0.6,
        state_interval: int = 8,
        device: Any = None,
    ) -> None:
        self.capacity = capacity = whole_number(capacity, "capacity", 1)
        self.state_interval = whole_number(state_interval, "state_interval", 1)
        if not 0 <= alpha < np.inf:
            raise InputError(f"alpha must be 0 or more, not {alpha!r}")
        self._ops, self._device = device if isinstance(device, tuple) else _find(device)
        self._read = self._ops.compiled(_read)
        self._bookkeeping = capacity * (STEP.itemsize + 9 * prioritized)
        require_memory(self._bookkeeping, f"even the index of a replay buffer of {capacity:,} steps")
        self._settings = {
            "capacity": capacity,
            "prioritized": prioritized,
            "alpha": alpha,
            "state_interval": state_interval,
        }
        self._links, self._rng = Links(capacity), np.random.default_rng(seed)
        self._selection = Prioritized(capacity, alpha) if prioritized else _UNIFORM
        self._stores: dict[str, Any] = {}
        """`seen` and `acted` by row; `ends`, what followed steps that have no stored next one; `states`."""
        self._state_slots: Array | None = None
        self._kinds: Nested = None
        """Of the columns of the last batch that fitted."""

    def __len__(self) -> int:
        return len(self._links)

    def __repr__(self) -> str:
        return f"ReplayBuffer({len(self):,} of {self.capacity:,} steps, {self.nbytes / 2**20:,.1f} MiB)"

    @property
    def nbytes(self) -> int:
        """The buffer's size in bytes when it is full, estimated from the steps so far."""
        return self._bookkeeping + sum(store.nbytes for store in self._stores.values())

    @property
    def indices(self) -> Array:
        """The indices of the stored steps, oldest first. They count all steps ever added, so a step keeps its index."""
        return np.arange(self._links.oldest, self._links.total)

    def require_room(self, example: dict[str, Nested]) -> None:
        """Refuse now if `capacity` rows of columns like these could never fit."""
        row = sum(leaf[:1].nbytes for leaf in nested.leaves(example))
        what = f"a replay buffer of {self.capacity:,} steps, at {row:,} bytes each,"
        require_memory(self._bookkeeping + self.capacity * row, what, self._device)

    # Writing

    def add(self, batch: EpisodeBatch, priorities: Any = None, **columns: Any) -> None:
        """Store a batch's steps. `priorities` and each custom column are one value for all steps, or one for each."""
        if not len((batch := batch.without_empty_chunks()).chunks):
            return
        if columns or priorities is not None:
            for name in RESERVED.intersection(columns):
                raise InputError(f"a column of your own cannot be named {name}")
            batch = batch.with_columns(**{name: per_row(batch, name, values) for name, values in columns.items()})
            priorities = None if priorities is None else per_row(batch, "priorities", self._checked(priorities))
        if nested.map_leaves(kind, batch.columns) != self._kinds:
            batch = self._fitted(batch)
        if self._device is not None:  # a device may have no 64-bit numbers
            for name in batch.columns.keys() - {STATE}:
                nested.map_leaves(partial(require_held, name), self._holder(name)[name], batch.columns[name])
        seen, acted = sides(batch.columns)
        stores, leaves = self._stores, nested.leaves(seen["observations"])
        placed = self._links.add(batch.chunks, lambda row: sum([zlib.crc32(x[row].tobytes()) for x in leaves]))
        stores["seen"].write(placed.rows, nested.gather(seen, placed.sources))
        stores["acted"].write(placed.rows, nested.gather(acted, placed.sources))
        stores["ends"].release(placed.freed)
        slots = stores["ends"].put(nested.gather(seen, placed.sources[placed.open_ends] + 1), len(placed.open_ends))
        self._links.later[placed.rows[placed.open_ends]] = -slots
        if self._state_slots is not None:
            self._store_states(placed.rows, batch.columns[STATE][placed.sources])
        self._selection.added(placed.rows, None if priorities is None else priorities[placed.sources])

    def update_priorities(self, indices: Any, priorities: Any) -> None:
        """Set the priorities of the steps at `indices`. Steps that have since been overwritten are ignored."""
        if not isinstance(self._selection, Prioritized):
            warnings.warn("this buffer draws uniformly; to use priorities, make it with prioritized=True", stacklevel=2)
            return
        self._selection.update(*self._still_stored(indices, self._checked(priorities)))

    def get(self, name: str, indices: Any) -> Nested:
        """Return the values of the column `name` at `indices`. Those steps must still be stored."""
        indices = np.asarray(indices)
        if len(rows := self._still_stored(indices, indices)[0]) != indices.size:
            raise InputError("some of these steps are not stored; they may have been overwritten")
        return self._ops.gather(self._holder(name)[name], rows)

    def set(self, name: str, indices: Any, values: Any) -> None:
        """Set a column's values at `indices`. It must not be nested. Steps that have been overwritten are ignored."""
        columns, values = self._holder(name), np.asarray(values)
        if isinstance(columns[name], dict | tuple):
            raise InputError(f"the column {name} is nested, and cannot be set")
        if values.shape not in ((), (shape := (np.size(indices), *columns[name].shape[1:]))[1:], shape):
            raise InputError(f"expected one value for each of the steps, of shape {shape}, not {values.shape}")
        require_held(name, columns[name], values)
        rows, values = self._still_stored(indices, np.broadcast_to(values, shape))
        if len(rows):
            columns[name] = self._ops.assign(columns[name], rows, values)

    # Drawing

    def sample(
        self,
        count: int,
        window: int = 1,
        *,
        pad: bool = False,
        lookback: int = 0,
        burn_in: int | None = None,
        beta: float = 0.4,
        uniform: bool = False,
        future: tuple[str, int] | None = None,
    ) -> Windows:
        """Sample `count` windows of `window` consecutive steps, as a copy. Their `indices` are those of their first
        steps.

        `pad` also allows windows that run past the last stored step of an episode. Each window comes with `lookback`
        earlier steps for connectors. With `burn_in`, it also comes with the steps since a stored recurrent state at
        least that far back. A window whose earlier steps have been overwritten is not sampled. `beta` is the exponent
        of the importance-sampling `weights`.

        `future=(key, steps)` adds the column `future`: for each window, that key of an observation 1 to `steps` steps
        after its first, drawn uniformly from those stored of its episode.
        """
        count, window = whole_number(count, "count", 1), whole_number(window, "window", 1)
        lookback, burn_in = whole_number(lookback, "lookback", 0), burn_in and whole_number(burn_in, "burn_in", 0)
        if not len(self):
            raise NoWindowError("the replay buffer is empty")
        if burn_in is not None and self._state_slots is None:
            raise InputError(f"burn_in needs recurrent state, and the stored steps have no {STATE}")
        longest = 0 if burn_in is None else burn_in + self.state_interval - 1
        before = lookback if burn_in is None else longest + max(lookback, 1)

        def candidates(starts: Array) -> tuple[Array, Array, Array, Array]:
            rows, stored, lengths = self._links.around(starts, before, window)
            if not before:
                return rows, lengths, lengths, (lengths == window) | pad
            t = self._links.t[starts]
            warm_up = 0 * t if burn_in is None else row_arithmetic.since_stored_state(t, burn_in, self.state_interval)
            has_past = stored >= np.minimum(t, warm_up + before - longest)
            return rows, lengths, warm_up, has_past & ((lengths == window) | pad)

        selection = _UNIFORM if uniform else self._selection
        if before or selection is not _UNIFORM or not (window == 1 or pad):
            rows, lengths, warm_up = self._draw(count, selection, candidates, f"window of {window} steps")
        else:  # every stored step qualifies
            rows, warm_up, lengths = self._links.around(selection.draw(count, len(self), self._rng), 0, window)
        at, mask = row_arithmetic.block(count, before, window, lengths)
        span = None if burn_in is None else row_arithmetic.spans(at[:, 0], warm_up, longest, window)
        at, mask, span = self._ops.to_device((at, mask, span), self._device)
        starts = rows[:, before]
        indices, weights = self._links.numbers(starts), selection.weights(starts, beta)
        columns = self._gather(rows, before) | (self._future(starts, rows.shape[1], *future) if future else {})
        return Windows(columns, at, mask, indices, weights, span, longest, window == 1 or not pad)

    def following(self, indices: Any, window: int) -> Windows:
        """Return padded windows that start at these stored steps, and go on as far as their episodes are stored."""
        if len(starts := self._still_stored(indices := np.ravel(indices), indices)[0]) != indices.size:
            raise InputError("some of these steps are not stored; they may have been overwritten")
        rows, _, lengths = self._links.around(starts, 0, whole_number(window, "window", 1))
        at, mask = self._ops.to_device(row_arithmetic.block(len(starts), 0, window, lengths), self._device)
        return Windows(self._gather(rows, 0), at, mask, indices)

    def _draw(self, count: int, selection: Any, candidates: Any, what: str) -> Any:
        """Draw and reject, which is exact and nearly always quick; failing that, list all that qualify."""
        found, missing = [], count
        for attempt in range(_TRIES):
            *parts, valid = candidates(selection.draw(missing << attempt, len(self), self._rng))
            found.append(
                tuple(parts)
                if len(valid) == missing and valid.all()
                else nested.take(tuple(parts), valid.nonzero()[0][:missing])
            )
            if not (missing := missing - len(found[-1][0])):
                return found[0] if attempt == 0 else nested.concatenate(found)
        blocks = np.array_split(np.arange(len(self)), len(self) // 65536 + 1)
        qualified = np.concatenate([block[candidates(block)[-1]] for block in blocks])
        if not len(starts := selection.draw_among(qualified, count, self._rng)):
            raise NoWindowError(f"the replay buffer has no {what} with its past stored and a priority above 0")
        return candidates(starts)[:-1]

    def _future(self, starts: Array, run: int, key: str, steps: int) -> dict[str, Nested]:
        seen, ends = (self._stores[name].columns["observations"] for name in ("seen", "ends"))
        if not isinstance(seen, dict) or key not in seen:
            raise InputError(f"future names the key {key}, which the observations lack")
        rows = self._links.ahead(starts, whole_number(steps, "future's steps", 1), self._rng.random(len(starts)))
        steps_and_ends = [self._ops.gather(x[key], np.maximum(at, 0)) for x, at in ((seen, rows), (ends, -rows))]
        places = np.arange(len(rows)) + len(rows) * (rows < 0)
        found = nested.take(nested.concatenate(steps_and_ends), places.repeat(run))
        return {FUTURE: self._ops.to_device(found, self._device)}

    def _gather(self, rows: Array, before: int) -> dict[str, Nested]:
        """Packed columns with one run of rows per window."""
        flat = rows.ravel()
        steps, stores = np.maximum(flat, 0), {name: store.columns for name, store in self._stores.items()}
        flags = self._links.boundaries(rows, before, steps)
        slots = None if self._state_slots is None else self._state_slots[steps]
        if self._device is not None:
            *at, flags = self._ops.to_device((steps, np.maximum(-flat, 0), slots, flags), self._device)
            return self._read(stores, *at) | flags  # type: ignore[no-any-return]
        columns = nested.gather(stores["seen"], steps)
        if len(ends := (flat < 0).nonzero()[0]):
            self._ops.assign(columns, ends, nested.gather(stores["ends"], -flat[ends]))
        if slots is not None:
            columns[STATE] = nested.gather(stores["states"], slots)
        return columns | nested.gather(stores["acted"], steps) | flags  # type: ignore[no-any-return]

    # Saving

    def get_state(self) -> dict[str, Any]:
        return {
            "settings": self._settings,
            "links": self._links.get_state(),
            "rng": self._rng.bit_generator.state,
            "selection": self._selection.get_state(len(self)),
            "stores": {name: store.get_state(len(self)) for name, store in self._stores.items()},
            "outline": self._outline if self._stores else None,
            "state_slots": None if self._state_slots is None else self._state_slots[: len(self)],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Restore a state from `get_state`. If its capacity differs, the newest steps are kept. Steps that were saved
        without priorities get a priority of 1."""
        if (interval := (settings := state["settings"])["state_interval"]) != self.state_interval:
            raise InputError(f"the saved replay buffer has a state_interval of {interval}, not {self.state_interval}")
        if settings["capacity"] != self.capacity:
            state = resized(state, self.capacity)
        self._links.set_state(state["links"])
        selection = state["selection"] or {"masses": np.ones(len(self)), "highest": 1.0}
        self._selection.set_state(selection | {"alpha": settings["alpha"]})
        self._rng.bit_generator.state = state["rng"]
        if stores := state["stores"]:
            self._allocate(stores["seen"], stores["acted"], stores.get("states", {}).get("rows"), state["outline"])
            for name, saved in stores.items():
                self._stores[name].set_state(saved)
        if self._state_slots is not None:
            self._state_slots[: len(self)] = state["state_slots"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the buffer as one safetensors file."""
        save_state(Path(path), {"replay": self.get_state()})

    @staticmethod
    def load(path: str | os.PathLike[str], device: str | None = None) -> "ReplayBuffer":
        """Load a buffer from a file that `save` wrote."""
        if not isinstance(saved := load_state(Path(path)), dict) or "replay" not in saved:
            raise InputError(f"{path} is not a saved replay buffer")
        buffer = ReplayBuffer(**saved["replay"]["settings"], device=device)
        buffer.set_state(saved["replay"])
        return buffer

    def _fitted(self, batch: EpisodeBatch) -> EpisodeBatch:
        """The batch with the columns of those stored. The first one decides what they are, and any may widen them."""
        if self._stores and ("versions" in batch.columns) != ("versions" in self._stores["acted"].columns):
            batch = with_or_without_versions(batch)
        outline = [(name, leaf.shape[1:], leaf.dtype.kind) for name, leaf in nested.named_leaves(batch.columns)]
        seen, acted = sides(batch.columns)
        if not self._stores:
            self._allocate(seen, acted, batch.columns.get(STATE), outline)
        elif outline != self._outline:
            odd = sorted({name for name, *_ in set(outline) ^ set(self._outline)})
            raise InputError(f"this batch differs from those stored in its columns {', '.join(odd)}")
        self.require_room(seen | acted)
        for name, store in self._stores.items():
            store.widen({"acted": acted, "states": batch.columns.get(STATE)}.get(name, seen))
        self._kinds = nested.map_leaves(kind, batch.columns)
        return batch

    def _allocate(self, seen: Nested, acted: Nested, states: Array | None, outline: list[Any]) -> None:
        self.require_room(seen | acted)
        where = self.capacity, self._ops, self._device
        self._stores = {"seen": Store(seen, *where), "acted": Store(acted, *where)}
        self._stores["ends"], self._outline, self._kinds = Pool(seen, *where), outline, None
        if states is not None:
            self._stores["states"], self._state_slots = Pool(states, *where), np.zeros(self.capacity, np.int32)

    def _store_states(self, rows: Array, states: Array) -> None:
        assert self._state_slots is not None
        old, pool = self._state_slots[rows], self._stores["states"]
        pool.release(old[old > 0].tolist())
        kept = ((self._links.t[rows] + 1) % self.state_interval == 0).nonzero()[0]
        self._state_slots[rows] = 0
        self._state_slots[rows[kept]] = pool.put(states[kept], len(kept))

    def _holder(self, name: str) -> dict[str, Nested]:
        tables = [self._stores[side].columns for side in ("seen", "acted") if self._stores]
        for table in tables:
            if name in table:
                return table  # type: ignore[no-any-return]
        raise InputError(f"there is no column {name}; {suggest(name, [key for table in tables for key in table])}")

    def _still_stored(self, indices: Any, values: Array) -> tuple[Array, Array]:
        indices = np.asarray(indices).ravel()
        if indices.dtype.kind not in "iu" or len(indices) != len(values := np.atleast_1d(values)):
            raise InputError(f"expected whole indices and one value for each, not {len(indices)} and {np.size(values)}")
        stored = (indices >= self._links.oldest) & (indices < self._links.total)
        return (indices % self.capacity, values) if stored.all() else (indices[stored] % self.capacity, values[stored])

    @staticmethod
    def _checked(priorities: Any) -> Array:
        values = np.asarray(priorities, np.float64)
        if not (values.min(initial=0.0) >= 0 and values.max(initial=0.0) < np.inf):
            raise InputError("priorities must be finite and not negative")
        return values.ravel() if values.ndim else values


def _find(device: str | None) -> tuple[Framework, Any]:
    framework, _, place = (device or "numpy").partition(":")
    if framework not in ("numpy", "jax", "torch") or place not in ("", "auto", "cpu", "gpu"):
        raise InputError(f"device is jax or torch, then perhaps :cpu or :gpu; not {device}")
    return (ops := load_framework(framework)), ops.find_device(place or "auto")


def _read(stores: dict[str, Nested], steps: Array, ends: Array, slots: Array | None) -> dict[str, Nested]:
    """A draw on a device, with shapes that do not depend on how many of its rows are among the `ends`."""
    ops = framework_of(steps)

    def seen(leaf: Array, final: Array) -> Array:
        is_end = (ends > 0).reshape(-1, *[1] * (leaf.ndim - 1))
        return ops.xp.where(is_end, ops.take(final, ends), ops.take(leaf, steps))

    columns: dict[str, Nested] = nested.map_leaves(lambda leaf: ops.take(leaf, steps), stores["acted"])
    columns |= nested.map_leaves(seen, stores["seen"], stores["ends"])
    return columns if slots is None else columns | {STATE: ops.take(stores["states"], slots)}
