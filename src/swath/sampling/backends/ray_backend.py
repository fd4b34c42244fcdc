"""Workers as Ray actors, on a running cluster or a private one."""

import os
import pickle
import sys
import time
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import cloudpickle
import numpy as np

from swath.errors import InputError, SwathError, WorkerError
from swath.nested import Array
from swath.sampling.backends import Failure
from swath.sampling.backends.channel import pickled_apart
from swath.sampling.backends.cluster import connect, resource_options
from swath.sampling.backends.host import ENVIRONMENT, START_SECONDS, Host, pickled, silent, unsendable

GRACE_SECONDS = 3.0
_WATCH = "watch"
"""The concurrency group in which a pulse is taken, so that it is answered while an env hangs."""


@dataclass(eq=False)
class _Actor:
    handle: Any
    recipe: tuple[Any, Any, int]
    nodes: set[str]
    """Those that Ray took for alive when it was asked for this actor."""
    calls: deque[Any] = field(default_factory=deque)
    answered: bool = False
    """Whether the first of `calls` is known to have a result."""
    started: bool = False
    pulse: Any = None
    since: float = field(default_factory=time.monotonic)
    """When the latest call or pulse was sent."""

    def take_pulse(self) -> None:
        self.pulse, self.since = self.handle.pulse.options(concurrency_group=_WATCH).remote(), time.monotonic()


class Backend:
    """`resources` are each worker's, one CPU by default. A private cluster does not count CPUs."""

    def __init__(
        self,
        timeout: float,
        address: str | None = None,
        resources: Mapping[str, float] | None = None,
        runtime_env: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(resources := resources or {}, Mapping) or not all(
            isinstance(amount, Real) and amount >= 0 for amount in resources.values()
        ):
            raise InputError(f"resources must map names to amounts, such as {{'CPU': 1}}, not {resources!r}")
        self._connection = connect(address, runtime_env)
        wanted = {"CPU": 1, **resources} | ({"CPU": 0} if self._connection.private else {})
        self._resources = {name: amount for name, amount in wanted.items() if amount}
        self._timeout, self._pulse_seconds = timeout, min(max(timeout / 20, 0.2), 10)
        self._class = self._connection.ray.remote(concurrency_groups={_WATCH: 1}, enable_task_events=False)(RayHost)
        self.actors: dict[int, _Actor] = {}
        self._mentioned: list[Any] = []
        self._replacing = False

    def start(self, index: int, factory: Any, policies: Any, generation: int) -> None:
        variables = ENVIRONMENT | self._connection.runtime_env["env_vars"]
        try:  # in no placement group: one that is sent over a dead link blocks all of the cluster's groups for good
            host = self._class.options(**resource_options(self._resources), runtime_env={"env_vars": variables})
            handle = host.remote(self._timeout, [str(each) for each in sys.path])
        except (TypeError, ValueError) as error:
            raise InputError(f"Ray refuses a worker's resources or runtime_env: {error}") from error
        self.actors[index] = _Actor(handle, (factory, policies, generation), set(self._connection.nodes()))
        self.send(index, "start", factory, index, policies, generation)

    def send(self, index: int, method: str, *arguments: Any) -> None:
        _, actor = self._connection.ray, self.actors[index]  # the first raises if Ray has been shut down
        try:
            body = pickled(arguments)
            actor.calls.append(actor.handle.call.remote(method, body, *self._mentioned))
        finally:
            self._mentioned.clear()
        actor.pulse, actor.since = None, time.monotonic()

    def share(self, value: Any) -> Any:
        return _Stored(self._connection.ray.put(pickled(value)), self._mentioned)

    def wait(self, indices: Collection[int]) -> tuple[int, Any]:
        """Until Ray notices that a node is lost, it sends new actors there. They start again, and are no failures."""
        while True:
            index, reply = self._first_reply(indices)
            if (actor := self.actors[index]).started or actor.nodes.issubset(self._connection.nodes()):
                return index, reply
            self.stop(index)
            self.start(index, *actor.recipe)

    def _first_reply(self, indices: Collection[int]) -> tuple[int, Any]:
        ray, actors = self._connection.ray, {index: self.actors[index] for index in indices}
        while True:
            for index, actor in actors.items():
                if actor.answered:
                    return index, self._reply(actor)
            calls = {actor.calls[0]: actor for actor in actors.values()}
            ready = ray.wait(list(calls), timeout=0.2, fetch_local=False)[0]
            if ready and len(calls) > 1:  # Ray picks any one, so take note of all, or some could starve
                ready += ray.wait(list(calls), num_returns=len(calls), timeout=0, fetch_local=False)[0]
            for call in ready:
                calls[call].answered = True
            for index, actor in actors.items():
                if not actor.answered and (failure := self._check(actor)):
                    return index, failure

    def stop(self, index: int) -> None:
        self._replacing = True
        self._connection.ray.kill(self.actors.pop(index).handle)

    def close(self) -> None:
        """Workers get a moment to close their envs."""
        try:
            with suppress(Exception):  # the cluster may have gone already
                ray = self._connection.ray
                try:
                    if closing := [actor.handle.close.remote() for actor in self.actors.values() if actor.started]:
                        ray.wait(closing, num_returns=len(closing), timeout=GRACE_SECONDS)
                finally:
                    for index in list(self.actors):
                        self.stop(index)
        finally:
            self._connection.close()

    def _reply(self, actor: _Actor) -> Any:
        actor.answered = False
        if isinstance(reply := self._get(actor.calls.popleft()), Failure):
            return reply
        actor.started = True
        return pickle.loads(reply[0], buffers=reply[1])

    def _get(self, call: Any) -> Any:
        ray = self._connection.ray
        try:
            return ray.get(call, timeout=max(self._timeout, START_SECONDS))
        except ray.exceptions.RuntimeEnvSetupError as error:
            return Failure(InputError, f"Ray could not set up the runtime_env: {error}")
        except ray.exceptions.RayError as error:  # a dead actor, a lost node, a lost object, no memory left, ...
            return Failure(WorkerError, f"it died or was lost ({type(error).__name__}): {error}")

    def _check(self, actor: _Actor) -> Failure | None:
        """Ask after a worker whose call is taking long. Quick calls cost nothing here."""
        if (quiet := time.monotonic() - actor.since) < self._pulse_seconds:
            return None
        if actor.pulse is None:
            actor.take_pulse()
        elif self._connection.ray.wait([actor.pulse], timeout=0)[0]:
            pulse = actor.pulse
            actor.take_pulse()
            return self._get(pulse)  # type: ignore[no-any-return]
        elif actor.started:
            return silent(quiet) if quiet > self._timeout + GRACE_SECONDS else None
        elif (late := quiet - GRACE_SECONDS - (0 if self._connection.private else self._timeout)) > 0:  # it may grow
            return self._unplaced(actor, quiet, late)
        return None

    def _unplaced(self, actor: _Actor, quiet: float, late: float) -> Failure | None:
        cluster, count = self._connection, list(self.actors.values()).index(actor) + 1  # Ray serves them in order
        if late <= cluster.time_to_start(self._resources, count):
            return None
        cure = "" if cluster.private else ", or raise the timeout to wait for more nodes"
        kind: type[SwathError] = WorkerError if self._replacing else InputError
        return Failure(kind, f"{cluster.not_started(self._resources, quiet)}; ask for fewer workers or resources{cure}")


@dataclass
class _Stored:
    """A value in the object store.

    Ray never frees an object whose reference it finds in a pickle that is not its own. So this is pickled as
    a number, and its reference is noted in `mentioned`, to travel as an argument of the call.
    """

    reference: Any
    mentioned: list[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        self.mentioned.append(self.reference)
        return _Received, (len(self.mentioned) - 1,)


class _Received:
    values: tuple[bytes, ...] = ()
    """Those that came with this process's present call."""

    def __init__(self, number: int) -> None:
        self._data = self.values[number]

    def get(self) -> Any:
        return cloudpickle.loads(self._data)


class RayHost:
    """A `Host` as a Ray actor."""

    def __init__(self, timeout: float, paths: list[str]) -> None:
        sys.path += [path for path in paths if path not in sys.path]
        os.dup2(2, 1)  # what an env prints must not spoil the driver's own output
        self._host = Host(timeout)

    def call(self, method: str, arguments: bytes, *shared: bytes) -> tuple[bytes, list[Array]] | Failure:
        """The reply's pickle, and its large arrays, which the driver reads where Ray has put them."""
        _Received.values = shared
        reply = self._host.call(method, arguments)
        try:
            body, large = pickled_apart(reply)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            return unsendable(error)
        return body, [np.frombuffer(each, np.uint8) for each in large]

    def pulse(self) -> Failure | None:
        return self._host.hang()

    def close(self) -> None:
        self._host.close()
