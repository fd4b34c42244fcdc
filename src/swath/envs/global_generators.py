"""The generators that `np.random`, `random` and `torch` share across a process, from which many envs draw."""
# ruff: noqa: NPY002

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from swath import seeds


def seed_all(seed: int, *key: int) -> None:
    number = seeds.integer(seed, "global generators", *key, bits=32)
    np.random.seed(number)
    random.seed(number)
    if (generator := _of_torch()) is not None:
        generator.manual_seed(number)


def forget_spare_normal() -> None:
    """NumPy draws normals in pairs. `Separate` cannot keep the second, so no backend may."""
    set_bit_generator(get_bit_generator())


def get_state() -> dict[str, Any]:
    (version, words, spare), generator = random.getstate(), _of_torch()
    return {
        "numpy": np.random.get_state(legacy=False),
        "random": (version, np.array(words, np.uint32), spare),
        "torch": None if generator is None else generator.get_state().numpy(),
    }


def set_state(state: dict[str, Any]) -> None:
    np.random.set_state(state["numpy"])
    version, words, spare = state["random"]
    random.setstate((version, tuple(words.tolist()), spare))
    if state["torch"] is not None and (generator := _of_torch()) is not None:
        generator.set_state(sys.modules["torch"].from_numpy(state["torch"]))


class Separate:
    """One worker's own generators, as it would have them in a process of its own."""

    def __init__(self) -> None:
        self._numpy: Any = np.random.MT19937(0)
        self._random, self._torch = random.getstate(), None

    @contextmanager
    def in_use(self, only_numpy: bool = False) -> Iterator[None]:
        """NumPy's is swapped in a microsecond, and the others in tens."""
        self._swap(only_numpy)
        try:
            yield
        finally:
            self._swap(only_numpy)

    def _swap(self, only_numpy: bool) -> None:
        self._numpy, waiting = get_bit_generator(), self._numpy
        set_bit_generator(waiting)
        if not only_numpy:
            self._random, waiting = random.getstate(), self._random
            random.setstate(waiting)
            if (generator := _of_torch()) is not None:
                self._torch, waiting = generator.get_state(), self._torch
                if waiting is not None:
                    generator.set_state(waiting)


def _of_torch() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)
