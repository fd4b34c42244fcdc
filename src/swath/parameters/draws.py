"""The values that a worker's envs get.

A value is a pure function of the seed, the parameter's name, its lesson, the env's global index and how many
draws that env has had. So neither other parameters nor the layout of workers can change it, and the whole
random state is one count for each env. That holds for a user's class that keeps state too: each stream has an
instance of its own, which is brought to a count by drawing that many values.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import SeedSequence

from swath.envs.setters.routes import Value
from swath.errors import InputError
from swath.nested import Array
from swath.parameters.distributions import ParameterDistribution, StatefulParameter, draw_values
from swath.parameters.plan import DistributionSpec, Plan

BLOCK = 128  # values drawn at once: starting a generator costs as much as hundreds of draws

_PER_ENV, _SHARED = 0, 1


@dataclass(slots=True)
class _Stream:
    """A sequence of draws. A block has a row for each draw, and a column for each parameter."""

    key: tuple[int, int, int]
    blocks: dict[int, list[tuple[Value, ...]]] = field(default_factory=dict)
    """The one in use, and any that `ahead` has looked into."""


class Draws:
    """Draws for the envs with these global indices. A restarted worker takes the next `generation`."""

    _window: tuple[Array, dict[str, Array]]
    """For `ahead`: the numbers of each env's next blocks, and their values."""

    def __init__(self, plan: Plan, seed: int, env_indices: Iterable[int], generation: int = 0) -> None:
        self.plan, self.seed, self.generation = plan, seed, generation
        self.env_indices = [int(index) for index in env_indices]
        self.lessons = (0,) * len(plan.curricula)
        self._names = plan.names
        self._counts = [0] * len(self.env_indices)
        self._instances: dict[tuple[Any, ...], tuple[StatefulParameter, int, list[Value]]] = {}
        """By parameter, lesson and stream: an instance that keeps state, and its latest block's number and values."""
        self._keeps_instances = True
        self._start_streams()

    def set_lessons(self, lessons: Sequence[int]) -> None:
        """Draw from these lessons from now on: one index for each curriculum."""
        sizes = [len(curriculum.lessons) for curriculum in self.plan.curricula]
        if len(lessons) != len(sizes) or not all(0 <= i < n for i, n in zip(lessons, sizes, strict=True)):
            raise InputError(f"lessons {list(lessons)} do not fit curricula with {sizes} lessons")
        if tuple(lessons) != self.lessons:
            self.lessons = tuple(map(int, lessons))
            self._start_streams()

    def for_env(self, index: int) -> dict[str, Value]:
        """The values for the next episode of the worker's env number `index`."""
        count = self._counts[index]
        self._counts[index] = count + 1
        return self._draw(self._per_env[index], count)

    def ahead(self, draws: int) -> dict[str, Array]:
        """The numbers `(envs, draws)` that the next calls of `for_env` will give, by name."""
        first, offsets = np.divmod(self._counts, BLOCK)
        blocks = (draws + BLOCK - 2) // BLOCK + 1
        if self._window[0].shape != (len(first), blocks):
            self._window = np.full((len(first), blocks), -1), {}
        held, columns = self._window
        for env in np.flatnonzero(held[:, 0] != first).tolist():
            held[env] = first[env] + np.arange(blocks)
            rows = [row for block in held[env].tolist() for row in self._block(self._per_env[env], block)]
            for name, values in zip(self._names, map(np.array, zip(*rows, strict=True)), strict=True):
                column = columns[name] if name in columns else np.zeros((len(first), len(rows)), bool)
                columns[name] = column.astype(np.promote_types(column.dtype, values.dtype), copy=False)
                columns[name][env] = values
        views = {name: sliding_window_view(column, draws, axis=1) for name, column in columns.items()}
        return {name: view[np.arange(len(first)), offsets] for name, view in views.items()}

    def for_period(self, period: int) -> dict[str, Value]:
        """The values that all envs of all workers share during the resampling interval of this number."""
        return self._draw(self._shared, period)

    def get_state(self) -> dict[str, Any]:
        return {
            "generation": self.generation,
            "lessons": list(self.lessons),
            "counts": list(self._counts),
            "keeps_instances": self._keeps_instances,
            # No file can hold these, which is what marks a resume as inexact.
            "unrepeatable": [instance.cls for instance, *_ in self._instances.values() if not instance.repeats],
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        if (saved := len(state["counts"])) != len(self._counts):
            raise InputError(f"draws were saved for {saved} envs, but this worker has {len(self._counts)}")
        self.set_lessons(state["lessons"])
        self.generation, self._counts = state["generation"], list(state["counts"])
        self._keeps_instances = state.get("keeps_instances", False)
        self._start_streams()

    def _start_streams(self) -> None:
        self._per_env = [_Stream((_PER_ENV, index, self.generation)) for index in self.env_indices]
        self._shared = _Stream((_SHARED, 0, 0))
        self._window = np.zeros(0), {}

    def _draw(self, stream: _Stream, position: int) -> dict[str, Value]:
        block, row = divmod(position, BLOCK)
        if not row or block not in stream.blocks:
            stream.blocks = {number: rows for number, rows in stream.blocks.items() if number >= block}
        return dict(zip(self._names, self._block(stream, block)[row], strict=False))

    def _block(self, stream: _Stream, block: int) -> list[tuple[Value, ...]]:
        if block not in stream.blocks:
            stream.blocks[block] = self._rows(stream.key, block)
        return stream.blocks[block]

    def _rows(self, stream: tuple[int, ...], block: int) -> list[tuple[Value, ...]]:
        columns = [
            self._column(spec, (_stable_hash(name), lesson, *stream), block)
            for curriculum, lesson in zip(self.plan.curricula, self.lessons, strict=True)
            for name, spec in zip(curriculum.names, curriculum.lessons[lesson].specs, strict=True)
        ]
        return list(zip(*columns, strict=True)) or [()] * BLOCK

    def _column(self, spec: DistributionSpec, key: tuple[int, ...], block: int) -> list[Value]:
        def values_of(source: ParameterDistribution, number: int) -> list[Value]:
            seed = self.seed if spec.seed is None else spec.seed
            return draw_values(source, np.random.default_rng(SeedSequence(seed, spawn_key=(*key, number))), BLOCK)

        if not isinstance(recipe := spec.distribution, StatefulParameter):
            return values_of(recipe, block)
        if not self._keeps_instances:
            return values_of(replace(recipe), block)
        kept = self._instances.get(key)
        instance, latest, values = kept if kept and kept[1] <= block else (replace(recipe), -1, [])
        for number in range(latest + 1, block + 1):
            values = values_of(instance, number)
        self._instances[key] = instance, block, values
        return values


def lesson_draws(plan: Plan, count: int, seed: int, lessons: Sequence[int] = ()) -> dict[str, list[Value]]:
    """The first `count` values of each parameter that a run's first env would get in `lessons`, or the first."""
    draws = Draws(plan, seed, [0])
    draws.set_lessons(lessons or draws.lessons)
    rows = [draws.for_period(index) if plan.interval else draws.for_env(0) for index in range(count)]
    return {name: [row[name] for row in rows] for name in plan.names}


def _stable_hash(name: str) -> int:
    """Python's own `hash` of a string differs between processes."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")
