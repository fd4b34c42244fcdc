"""`Noise`: the randomness behind actions, from each env's own stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from swath import seeds
from swath.nested import Array

_HOLDS = np.arange(1, 51)
_HOLD_CHANCES = _HOLDS**-1.5 / np.sum(_HOLDS**-1.5)


def _held(rng: np.random.Generator, shape: tuple[int, int, int]) -> Array:
    steps, width, _ = shape
    changes = np.zeros((steps + 1, width), int)
    changes[np.minimum(rng.choice(_HOLDS, (steps, width), p=_HOLD_CHANCES).cumsum(axis=0), steps), np.arange(width)] = 1
    return rng.random(shape)[changes[:steps].cumsum(axis=0), np.arange(width)]


_DRAW: dict[str, Callable[[np.random.Generator, Any], Array]] = {
    "held": _held,
    "uniform": lambda rng, shape: rng.random(shape),
    "normal": lambda rng, shape: rng.standard_normal(shape, np.float32),
    "gumbel": lambda rng, shape: -np.log(rng.standard_exponential(shape, np.float32) + np.float32(1e-30)),
}


@dataclass(slots=True)
class _Block:
    generators: list[np.random.Generator]
    states: list[Any]
    """Of the generators, just before `values` were drawn."""
    values: Array
    used: int


class Noise:
    """A policy's source of randomness. Each call returns `(B, size)` new numbers, for the `B` agents that are
    acting."""

    def __init__(self, seed: int, keys: Sequence[tuple[int, ...]], count: int) -> None:
        """Numbers are drawn in blocks of many steps. `keys` has one entry per slot, so that a slot's numbers do not
        depend on which others share its worker; or a single entry, for one stream that serves all `count`.
        """
        self._seed, self._keys, self._count = seed, keys, count
        self._blocks: dict[tuple[str, int], _Block] = {}
        self.slots: Array | slice = slice(None)

    def uniform(self, size: int) -> Array:
        """Draw uniform numbers from 0 to 1."""
        return self._next("uniform", size)

    def normal(self, size: int) -> Array:
        """Draw standard normal numbers."""
        return self._next("normal", size)

    def gumbel(self, size: int) -> Array:
        """Draw Gumbel noise. The argmax of logits plus this noise is a sample from their softmax."""
        return self._next("gumbel", size)

    def held(self, size: int) -> Array:
        """Uniform numbers that each agent keeps from call to call: mostly for a few, and now and then for up to 50."""
        return self._next("held", size)

    def generator(self) -> np.random.Generator:
        """Return a NumPy generator for this step, for any other distribution. It is slower, and all `B` agents share
        it."""
        return np.random.default_rng(self.uniform(1).view(np.uint64).ravel())

    def several(self, kind: str, size: int, calls: int) -> Array:
        """What so many calls of the method `kind` would give all slots, stacked."""
        parts = []
        while calls:
            block = self._unspent(kind, size)
            parts.append(block.values[block.used : block.used + calls])
            block.used, calls = block.used + len(parts[-1]), calls - len(parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def get_state(self) -> dict[tuple[str, int], Any]:
        return {kind: (block.states, block.used) for kind, block in self._blocks.items()}

    def set_state(self, state: dict[tuple[str, int], Any]) -> None:
        self._blocks = {}
        for (kind, size), (states, used) in state.items():
            generators = self._generators(kind, size)
            for generator, each in zip(generators, states, strict=True):
                generator.bit_generator.state = each
            self._draw(kind, size, generators).used = used

    def _next(self, kind: str, size: int) -> Array:
        block = self._unspent(kind, size)
        block.used += 1
        return block.values[block.used - 1, self.slots]

    def _unspent(self, kind: str, size: int) -> _Block:
        block = self._blocks.get((kind, size))
        if block is None or block.used == len(block.values):
            return self._draw(kind, size, block.generators if block else self._generators(kind, size))
        return block

    def _generators(self, kind: str, size: int) -> list[np.random.Generator]:
        return [seeds.generator(self._seed, f"noise {kind} {size}", *key) for key in self._keys]

    def _draw(self, kind: str, size: int, generators: list[np.random.Generator]) -> _Block:
        states = [generator.bit_generator.state for generator in generators]
        width = self._count // len(generators)
        shape = (max(128 if kind == "held" else 8, 2048 // (size * width)), width, size)
        values = np.concatenate([_DRAW[kind](generator, shape) for generator in generators], axis=1)
        block = self._blocks[kind, size] = _Block(generators, states, values, 0)
        return block
