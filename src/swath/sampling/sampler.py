"""`Sampler`: the one scheduler of workers, whichever backend they run on."""

import logging
import math
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, Self

from swath.envs.group import DEFAULT
from swath.errors import EnvOutputError, InputError, suggest, whole_number
from swath.files.states import can_save
from swath.parameters.plan import Plan
from swath.sampling.backends import Failure, make_backend
from swath.sampling.factory import WorkerFactory
from swath.sampling.updates import EnvUpdate
from swath.sampling.worker import Batches, Order, join_batches

log = logging.getLogger("swath")
Result = tuple[Batches, int]
"""With the env steps that they took."""


@dataclass
class _Updates:
    """Updates in their shortest form: for each policy the last whole one, and the last weights after it."""

    agents: dict[tuple[str, bool], tuple[str, int, Any]] = field(default_factory=dict)
    env: EnvUpdate | None = None

    def add(self, later: "_Updates") -> None:
        for (name, whole), update in later.agents.items():
            self.agents.pop((name, False), None)
            self.agents[name, whole] = update
        self.env = later.env if self.env is None else self.env.then(later.env)


@dataclass
class _Seat:
    """What the sampler knows of one worker, which is enough to replace it."""

    generation: int
    applied: _Updates = field(default_factory=_Updates)
    sent: _Updates = field(default_factory=_Updates)
    unsent: _Updates = field(default_factory=_Updates)
    order: Order = field(default_factory=Order)
    version: int = 0
    """The newest that had been published when the order was sent."""

    @property
    def parameters(self) -> Plan:
        """All that have been published for the factory's env."""
        update = EnvUpdate().then(self.applied.env).then(self.sent.env).then(self.unsent.env)
        return (update.env is None and update.parameters) or Plan()


class Sampler:
    """Runs workers that collect experience with `policy`, or with `{name: policy}` in a multi-agent env.

    `timeout` is the longest that one env call may take, in seconds. Outside the local backend, a worker
    that dies, raises or hangs is replaced, up to `max_restarts` times in all. `options` go to the backend.
    """

    factory: WorkerFactory

    def __init__(
        self,
        factory: WorkerFactory,
        policy: Any,
        backend: str = "local",
        timeout: float = 60,
        *,
        max_restarts: int = 5,
        generation: int = 0,
        **options: Any,
    ) -> None:
        self._named = isinstance(policy, Mapping)
        policies = dict(policy) if self._named else {DEFAULT: policy}
        for each in policies.values():
            _check_policy(each)
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        self.factory, self.max_restarts = factory, whole_number(max_restarts, "max_restarts", 0)
        self.version = 0
        """The policy version: the number of agent updates so far. Each step records the version that chose its
        action."""
        self.steps = self.restarts = self.dropped_steps = self.lag = 0
        """`steps` counts the env steps delivered, `dropped_steps` those dropped, and `restarts` the workers replaced.
        `lag` is how many policy versions behind the latest batch from `stream` or `ahead` was."""
        self.left = math.inf, math.inf
        """The steps and seconds until a run stops, for which whole episodes are not awaited for ever."""
        self._names = list(policies)
        self._seats = [_Seat(generation) for _ in range(factory.workers)]
        self._busy: deque[int] = deque()
        self._early: dict[int, tuple[Result, int]] = {}
        """By worker: a result that had to make way for a call and is yet to be taken, and its order's version."""
        self._backend = make_backend(backend, timeout, **options)
        self._finalizer = weakref.finalize(self, self._backend.close)
        try:
            self._policies = self._backend.share(policies)
            for index in range(factory.workers):
                self._backend.start(index, factory, self._policies, generation)
            for index in range(factory.workers):
                if isinstance(reply := self._backend.wait([index])[1], Failure):
                    raise reply.kind(f"worker {index} could not start: {reply.message}")
            if reply is not None:
                log.warning("%s is stepped from Python, which is slower than compiling it: %s", factory.env.name, reply)
        except BaseException:
            self.close()
            raise

    def __repr__(self) -> str:
        factory = self.factory
        return f"Sampler({factory.env.name}, {factory.workers} × {factory.envs_per_worker} envs, {self.steps:,} steps)"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the workers. Closing again does nothing."""
        self._finalizer()

    def sample(
        self, steps: int | None = None, *, episodes: int | None = None, agent_update: Any = None, env_update: Any = None
    ) -> Any:
        """Collect whole fragments of at least `steps` steps in all, or `episodes` complete episodes. The default is one
        fragment from each env.

        Updates are applied first; see `publish`. Results are joined in worker order, so the backend changes
        only the speed. Returns an `EpisodeBatch`, or one for each name if the policies have names.
        """
        if steps is not None and episodes is not None:
            raise InputError("ask for steps or for episodes, not both")
        order = _order(episodes)
        if steps is not None:
            per_round = self.factory.total_envs * self.factory.fragment_length
            order.fragments = math.ceil(whole_number(steps, "steps", 1) / per_round)
        self.publish(agent_update, env_update)
        self._drain()
        self._send_all(order)
        return self._joined(self._receive_all())

    def ahead(self, episodes: int | None = None) -> Iterator[Any]:
        """Yield batches like those of `sample`, but start the workers on the next one as soon as each is complete.

        Workers thus sample while the caller learns, and an update that it publishes takes effect one batch later.
        Unlike those of `stream`, the batches do not depend on timing.
        """
        return self._ahead(_order(episodes))

    def stream(self, max_lag: int | None = None, episodes: int | None = None) -> Iterator[Any]:
        """Sample asynchronously: yield one worker's fragments at a time, as they become ready, while all go on
        sampling.

        A worker starts its next fragment, with the newest published weights, when its last is taken, so at most one
        batch per worker ever waits. A batch more than `max_lag` versions behind is dropped, and counted in
        `dropped_steps`. With `episodes`, each batch is that many complete episodes.
        """
        order = _order(episodes, alone=True)
        return self._stream(order, None if max_lag is None else whole_number(max_lag, "max_lag", 0))

    def _ahead(self, order: Order) -> Iterator[Any]:
        self._require_open()
        self._drain()
        while True:
            self._send_all(order)
            parts, self.lag = self._receive_all(), self.version - self._seats[0].version
            self._send_all(order)
            yield self._joined(parts)

    def _stream(self, order: Order, max_lag: int | None) -> Iterator[Any]:
        while True:
            self._send_all(order)
            index, (batches, steps) = self._receive()
            lag = self.version - self._seats[index].version
            self._send(index, order)
            if max_lag is not None and lag > max_lag:
                self.dropped_steps += steps
            else:
                self.steps, self.lag = self.steps + steps, lag
                yield self._joined([batches])

    def publish(self, agent_update: Any = None, env_update: Any = None) -> None:
        """Send updates for the workers to apply before their next step. Give one for all, or a list with one per
        worker.

        An agent update is weights or a whole policy; or, if policies have names, `{name: update}`.
        An env update is a mapping of parameters, another env, or an `EnvUpdate`.
        """
        self._require_open()
        if agent_update is None and env_update is None:
            return
        agents = self._per_worker(agent_update, "agent_update", self._agent_updates)
        envs = self._per_worker(env_update, "env_update", EnvUpdate.of)
        self.version += any(agent is not None for agent in agents)
        for seat, agent, env in zip(self._seats, agents, envs, strict=True):
            seat.unsent.add(_Updates(agent or {}, env))

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of every worker, such as one that a `worker_class` adds, and list the results."""
        if not callable(getattr(self.factory.worker_class, method, None)):
            methods = [name for name in dir(self.factory.worker_class) if not name.startswith("_")]
            raise InputError(f"workers have no method {method}; {suggest(method, methods)}")
        return self._call_each(method, [arguments] * len(self._seats))

    def get_state(self, exact: bool = True) -> dict[str, Any]:
        """The counters and, if `exact`, what each worker needs to go on with its running episodes."""
        counters = {name: getattr(self, name) for name in ("version", "steps", "restarts", "dropped_steps")}
        workers = self.call("get_state") if exact else None
        state = {"counters": counters, "layout": self._layout, "workers": workers, "generation": self._generation}
        published = [seat.parameters.to_config() for seat in self._seats]
        return state | ({"parameters": published} if any(published) and can_save(published) else {})

    def set_state(self, state: dict[str, Any]) -> str | None:
        """Go on from `get_state`. Returns why, if running episodes had to be given up.

        Make the sampler with a `generation` above the state's, so that new episodes do not repeat old ones.
        """
        vars(self).update(state["counters"])
        self.max_restarts += self.restarts  # the bound counts afresh
        why = self._restore_workers(state)
        for seat, parameters in zip(self._seats, cycle(state.get("parameters", ()))):
            with suppress(InputError):  # a distribution that cannot be imported
                update = _Updates(env=EnvUpdate.of(EnvUpdate(parameters, reset=False)))
                (seat.unsent if why else seat.applied).add(update)  # a restored worker has them, but not its successor
        return why

    def _restore_workers(self, state: dict[str, Any]) -> str | None:
        if state["workers"] is None:
            return "the workers were sampling asynchronously or ahead, or had failed, when the state was saved"
        if state["layout"] != self._layout:
            return "the number of workers or of envs has changed"
        return next(filter(None, self._call_each("set_state", [(each,) for each in state["workers"]])), None)

    @property
    def published_parameters(self) -> list[Any]:
        """For each worker, the plan of parameters that updates have laid over the factory's, or None."""
        return [seat.applied.env and seat.applied.env.parameters for seat in self._seats]

    @property
    def _layout(self) -> tuple[int, int]:
        return self.factory.workers, self.factory.envs_per_worker

    @property
    def _generation(self) -> int:
        return max(seat.generation for seat in self._seats)

    # Orders and replies

    def _require_open(self) -> None:
        if not self._finalizer.alive:
            raise InputError("this sampler is closed")

    def _send(self, index: int, order: Order) -> None:
        seat = self._seats[index]
        seat.sent, seat.unsent, seat.version = seat.unsent, _Updates(), self.version
        updates = list(seat.sent.agents.values()), seat.sent.env
        seat.order = Order(*updates, order.fragments, order.episodes, self.steps, order.alone, *self.left)
        self._backend.send(index, "fulfil", seat.order)
        self._busy.append(index)

    def _send_all(self, order: Order) -> None:
        """To every worker that is idle."""
        self._require_open()
        if len(self._busy) + len(self._early) < len(self._seats):
            for index in sorted(set(range(len(self._seats))).difference(self._busy, self._early)):
                self._send(index, order)

    def _receive_all(self) -> list[Batches]:
        """In worker order."""
        results = dict(self._receive() for _ in self._seats)
        self.steps += sum(steps for _, steps in results.values())
        return [results[index][0] for index in sorted(results)]

    def _receive(self) -> tuple[int, Result]:
        """The first result. Workers that have waited longest come first, so none starves."""
        if self._early:
            index = next(iter(self._early))
            result, self._seats[index].version = self._early.pop(index)
            return index, result
        try:
            while isinstance((answer := self._backend.wait(self._busy))[1], Failure):
                self._replace(*answer)
                self._backend.send(answer[0], "fulfil", self._seats[answer[0]].order)
        except BaseException:
            self.close()  # workers are now at unknown points of their orders
            raise
        self._busy.remove(answer[0])
        self._seats[answer[0]].applied.add(self._seats[answer[0]].sent)
        return answer

    def _drain(self) -> None:
        """Wait for the fragments that a stream left under way, and drop them."""
        while self._busy or self._early:
            self.dropped_steps += self._receive()[1][1]

    def _call_each(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        self._require_open()
        under_way = [self._receive() for _ in range(len(self._busy) + len(self._early))]
        early = {index: (result, self._seats[index].version) for index, result in under_way}
        try:
            self._send_all(Order())  # published updates come first
            self._drain()
            return [self._call(index, method, each) for index, each in enumerate(arguments)]
        finally:
            self._early = early

    def _call(self, index: int, method: str, arguments: tuple[Any, ...]) -> Any:
        self._backend.send(index, method, *arguments)
        while isinstance(reply := self._backend.wait([index])[1], Failure):
            self._replace(index, reply)
            self._backend.send(index, method, *arguments)
        return reply

    def _replace(self, index: int, failure: Failure) -> None:
        """Start a new worker in a failed one's place, with all that the old one had been told."""
        seat, reply = self._seats[index], failure
        while isinstance(reply, Failure):
            if issubclass(reply.kind, InputError | EnvOutputError):
                raise reply.kind(f"worker {index}: {reply.message}")
            if self.restarts >= self.max_restarts:
                raise reply.kind(f"worker {index} failed, after {self.restarts} restarts: {reply.message}")
            self.restarts, seat.generation = self.restarts + 1, seat.generation + 1
            log.warning("restarting worker %d (%d of %d): %s", index, self.restarts, self.max_restarts, reply.message)
            self._backend.stop(index)
            self._backend.start(index, self.factory, self._policies, seat.generation)
            if not isinstance(reply := self._backend.wait([index])[1], Failure):
                self._backend.send(index, "fulfil", Order(list(seat.applied.agents.values()), seat.applied.env))
                reply = self._backend.wait([index])[1]

    # Updates

    def _per_worker(self, update: Any, name: str, convert: Any) -> list[Any]:
        if not isinstance(update, list | tuple):
            return [None if update is None else convert(update)] * len(self._seats)
        if len(update) != len(self._seats):
            raise InputError(f"{name} lists {len(update)} updates for {len(self._seats)} workers")
        return [None if each is None else convert(each) for each in update]

    def _agent_updates(self, update: Any) -> dict[tuple[str, bool], tuple[str, int, Any]]:
        if self._named and not isinstance(update, Mapping):
            raise InputError(f"the policies have names, so an agent update is a mapping from {self._names}")
        updates = {}
        for name, each in (update if self._named else {DEFAULT: update}).items():
            if name not in self._names:
                raise InputError(f"there is no policy {name}; {suggest(name, self._names)}")
            if whole := not isinstance(each, Mapping):
                _check_policy(each)
            updates[name, whole] = name, self.version + 1, self._backend.share(each)
        return updates

    def _joined(self, parts: list[Batches]) -> Any:
        batches = join_batches(parts)
        return batches if self._named else batches[DEFAULT]


def _order(episodes: int | None, alone: bool = False) -> Order:
    if episodes is None:
        return Order(fragments=1)
    return Order(episodes=whole_number(episodes, "episodes", 1), alone=alone)


def _check_policy(policy: Any) -> None:
    if isinstance(policy, type) or not all(hasattr(policy, name) for name in ("act", "get_weights", "set_weights")):
        raise InputError(f"a policy is an object with act, get_weights and set_weights, not {policy!r}")
