"""Prioritized replay spread over Ray actors. Workers write to a shard directly, and the learner reads ahead."""

import logging
import time
import uuid
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from swath import nested
from swath.episodes.batch import EpisodeBatch
from swath.episodes.windows import Windows
from swath.errors import InputError, WorkerError
from swath.nested import Array, Nested
from swath.replay.buffer import NoWindowError, ReplayBuffer
from swath.replay.storage import require_memory
from swath.sampling.backends.cluster import connect, resource_options

log = logging.getLogger("swath")
AHEAD = 2
"""Draws of each kind that are under way while the learner works."""
PATIENCE_SECONDS = 60
ABSENCE_SECONDS = 600
"""How long a lost shard may take to come back."""


class Shard:
    """Ray restarts a lost shard empty. Its new `life` tells everyone that old indices mean nothing now."""

    def __init__(self, capacity: int, alpha: float, seed: int) -> None:
        self.buffer, self.life = ReplayBuffer(capacity, True, seed, alpha=alpha), uuid.uuid4().hex

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self.buffer, method)(*arguments)

    def sample(self, count: int, window: int, options: dict[str, Any]) -> tuple[str, int, Windows | None]:
        try:
            return self.life, len(self.buffer), self.buffer.sample(count, window, **options)
        except NoWindowError:
            return self.life, len(self.buffer), None

    def update_priorities(self, life: str, indices: Array, priorities: Array) -> None:
        if life == self.life:
            self.buffer.update_priorities(indices, priorities)


class Writer:
    """A worker keeps to one shard, so that its chunks join there."""

    def __init__(self, actors: list[Any]) -> None:
        self._actors, self._last = actors, None

    def add(self, worker: int, batch: EpisodeBatch, priorities: Array) -> None:
        import ray  # a worker of this backend is inside Ray already

        if self._last is not None:  # waiting for the one before bounds what a slow shard has queued
            _result(ray, self._last)
        self._last = self._actors[worker % len(self._actors)].call.remote("add", batch, priorities)


class Shards:
    """The part of `ReplayBuffer` that a learner uses. Each draw comes from one shard, and they take turns."""

    def __init__(self, count: int, capacity: int, alpha: float, seed: int, cluster: Mapping[str, Any]) -> None:
        connection = connect(cluster.get("address"), cluster.get("runtime_env"))
        self._connection, self._each = connection, (-(-capacity // count), alpha)
        self._seeds = np.random.SeedSequence(seed).generate_state(count).tolist()
        self.actors: list[Any] = []
        self.close = weakref.finalize(self, _close, self.actors, connection)
        self.restarts = self._turn = 0
        self._sizes, self._lives, self._lost_at = [0] * count, dict[int, str](), dict[int, float]()
        self._ahead: dict[Any, deque[tuple[int, Any]]] = {}
        self._source: tuple[int, str] = 0, ""

    def __len__(self) -> int:
        return sum(self._sizes)

    @property
    def _ray(self) -> Any:
        return self._connection.ray

    def writer(self) -> Writer:
        return Writer(self.actors)

    def require_room(self, example: dict[str, Nested]) -> None:
        """This starts the shards, because only now is it known how much memory they must ask for."""
        cluster, count = self._connection, len(self._seeds)
        row = sum(leaf[:1].nbytes for leaf in nested.leaves(example)) + ReplayBuffer(1, True).nbytes
        needs = {"CPU": 1, "memory": self._each[0] * row}
        if cluster.private:  # it counts neither, and its shards share this machine
            require_memory(count * needs["memory"], f"a replay buffer of {count * self._each[0]:,} steps")
            needs = {}
        options = resource_options(needs) | {"runtime_env": cluster.runtime_env, "scheduling_strategy": "SPREAD"}
        remote = self._ray.remote(Shard).options(max_restarts=-1, **options)
        self.actors += [remote.remote(*self._each, seed) for seed in self._seeds]
        calls = [actor.call.remote("require_room", example) for actor in self.actors]
        seconds = PATIENCE_SECONDS + cluster.time_to_start(needs, count)
        if self._ray.wait(calls, num_returns=count, timeout=seconds)[1]:
            raise InputError(f"a replay shard: {cluster.not_started(needs, seconds)}; lower shards or buffer_size")
        for call in calls:
            _result(self._ray, call)

    def sample(self, count: int, window: int = 1, **options: Any) -> Windows:
        ray, queue = self._ray, self._ahead.setdefault((count, window, options.get("uniform")), deque())
        for _ in range(AHEAD + len(self.actors)):
            while len(queue) <= AHEAD:
                self._turn = (self._turn + 1) % len(self.actors)
                queue.append((self._turn, self.actors[self._turn].sample.remote(count, window, options)))
            index, pending = queue.popleft()
            if (answer := _result(ray, pending)) is None:
                if time.monotonic() - self._lost_at.setdefault(index, time.monotonic()) > ABSENCE_SECONDS:
                    raise WorkerError(f"replay shard {index} was lost, and the cluster has had no room to restart it")
                continue
            self._lost_at.pop(index, None)
            life, self._sizes[index], windows = answer
            if self._lives.setdefault(index, life) != life:
                self._lives[index], self.restarts = life, self.restarts + 1
                log.warning("replay shard %d was lost with its steps, and has been restarted", index)
            if windows is not None:
                if not options.get("uniform"):
                    self._source = index, life
                return windows  # type: ignore[no-any-return]
        raise NoWindowError("no replay shard has a window to give")

    def update_priorities(self, indices: Array, priorities: Array) -> None:
        """For the latest draw. It does not wait for the shard."""
        self.actors[self._source[0]].update_priorities.remote(self._source[1], indices, priorities)

    def get_state(self) -> dict[str, Any]:
        return {"shards": self._on_each("get_state", [()] * len(self.actors))}

    def set_state(self, state: dict[str, Any]) -> None:
        for index, (actor, saved) in enumerate(zip(self.actors, state["shards"], strict=False)):
            if saved is None:
                log.warning("replay shard %d was lost when the checkpoint was taken, so it starts empty", index)
            else:
                _result(self._ray, actor.call.remote("set_state", saved), patience=None)

    def _on_each(self, method: str, arguments: list[tuple[Any, ...]]) -> list[Any]:
        calls = [actor.call.remote(method, *each) for actor, each in zip(self.actors, arguments, strict=True)]
        return [_result(self._ray, call, patience=None) for call in calls]


def _result(ray: Any, pending: Any, patience: float | None = PATIENCE_SECONDS) -> Any:
    """None if the shard has been lost. An error of its own code is raised as it was."""
    try:
        return ray.get(pending, timeout=patience)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError:
        return None


def _close(actors: list[Any], connection: Any) -> None:
    connection.kill(*actors)
    connection.close()
