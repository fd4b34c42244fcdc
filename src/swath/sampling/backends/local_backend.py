"""Workers in this process. An error is raised as it is, with its traceback, and nothing can time out."""

import copy
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from swath.envs import global_generators
from swath.nested import Frozen
from swath.sampling.worker import Worker


class Backend:
    def __init__(self, timeout: float) -> None:
        self.workers: dict[int, Worker] = {}
        self._calls: dict[int, tuple[str, tuple[Any, ...]] | None] = {}
        self._generators: dict[int, global_generators.Separate] = {}
        self._blas = ThreadpoolController().select(user_api="blas").lib_controllers

    def start(self, index: int, factory: Any, policies: Any, generation: int) -> None:
        self._generators[index], self._is_stock = global_generators.Separate(), factory.is_stock
        with self._generators[index].in_use():
            self.workers[index] = factory(index, policies.get(), generation)
        self._calls[index] = None

    def send(self, index: int, method: str, *arguments: Any) -> None:
        self._calls[index] = method, arguments

    def share(self, value: Any) -> Any:
        return _Copy(value, is_shared=len(self.workers) != 1)

    def wait(self, indices: Collection[int]) -> tuple[int, Any]:
        index = next(iter(indices))
        if (call := self._calls.pop(index)) is None:
            return index, self.workers[index].why_not_compiled
        # One BLAS thread, as in any other worker: idle ones spin, and take the cores that the learner needs.
        threads = [(library, count) for library in self._blas if (count := library.get_num_threads()) > 1]
        for library, _ in threads:
            library.set_num_threads(1)
        try:
            with self._generators[index].in_use(only_numpy=self._is_stock and call[0] == "fulfil"):
                return index, getattr(self.workers[index], call[0])(*call[1])
        finally:
            for library, count in threads:
                library.set_num_threads(count)

    def stop(self, index: int) -> None:
        self.workers.pop(index).close()

    def close(self) -> None:
        with ExitStack() as closing:
            for index in self.workers:
                closing.callback(self.stop, index)


class _Copy:
    """Each worker gets a copy of its own, as it would in another process."""

    def __init__(self, value: Any, is_shared: bool) -> None:
        self._value, self._is_shared = self._copy(value), is_shared

    def get(self) -> Any:
        return self._copy(self._value) if self._is_shared else self._value

    @staticmethod
    def _copy(value: Any) -> Any:
        if type(value) is dict:  # mostly weights, for which deepcopy is several times slower
            return {name: x.copy() if type(x) is np.ndarray else copy.deepcopy(x) for name, x in value.items()}
        return value if type(value) is Frozen else copy.deepcopy(value)
