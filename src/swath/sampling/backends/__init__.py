"""Backends start workers, send them calls, wait for replies and stop them. Scheduling is the sampler's."""

import importlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol

from swath.errors import InputError, SwathError, suggest

BACKENDS = ("local", "process", "ray")


@dataclass
class Failure:
    """A reply from a worker that raised, hung or died."""

    kind: type[SwathError]
    message: str


class Backend(Protocol):
    """Each call of `start` or `send` is answered by one reply, in order."""

    def start(self, index: int, factory: Any, policies: Any, generation: int) -> None: ...

    def send(self, index: int, method: str, *arguments: Any) -> None: ...

    def share(self, value: Any) -> Any:
        """`value` in a form that is serialised once, however many workers it is sent to.

        Its method `get` gives a worker a copy of its own.
        """

    def wait(self, indices: Collection[int]) -> tuple[int, Any]:
        """The first reply of any of these workers, preferring those listed first."""

    def stop(self, index: int) -> None:
        """End a worker at once."""

    def close(self) -> None: ...


def make_backend(name: str, timeout: float, **options: Any) -> Backend:
    if name not in BACKENDS:
        raise InputError(f"unknown backend {name}; {suggest(name, BACKENDS)}")
    if options and name != "ray":
        raise InputError(f"{' and '.join(options)} can be set only with the ray backend")
    backend: Backend = importlib.import_module(f"{__name__}.{name}_backend").Backend(timeout, **options)
    return backend
