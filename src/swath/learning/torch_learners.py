"""Several learners under PyTorch: each finds the gradient of its share of a minibatch.

The driver is rank 0. It alone runs the update rules, and it broadcasts the weights, so the ranks cannot drift apart.
"""

import tempfile
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial
from typing import Any

import torch

from swath import nested
from swath.errors import InputError, WorkerError, require
from swath.frameworks import torch_ops
from swath.learning.optimizer import Layout, Objective
from swath.learning.torch_optimizer import TorchOptimizer
from swath.nested import Array, Nested, Weights
from swath.sampling.backends import Failure, make_backend
from swath.sampling.backends.cluster import connect
from swath.sampling.backends.noticeboard import put_up_noticeboard
from swath.sampling.backends.own_gpu import reserve_own_gpu

PATIENCE = timedelta(minutes=5)
"""How long ranks wait for one that is alive but silent. A dead one is noticed at once."""
SILENCE_SECONDS = 60
"""The backend's timeout: how long it waits for a place on the cluster, or for a sign of life."""
LOST = "lost contact with another learner"
_distributed: Any = torch.distributed


class RayStore(_distributed.Store):  # type: ignore[misc]
    """Where ranks on Ray post their addresses: the noticeboard of this name. PyTorch's own would send DNS queries."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._ray = require("ray", "ray")
        self._board = self._ray.get_actor(name)

    def set(self, key: str, value: bytes) -> None:
        self._ask(self._board.post, key, bytes(value))

    def get(self, key: str) -> Any:
        deadline = time.monotonic() + PATIENCE.total_seconds()
        while (value := self._ask(self._board.read, key)) is None:
            if time.monotonic() > deadline:
                raise WorkerError(f"{LOST}: it never gave its address")
            time.sleep(0.01)
        return value

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)

    def _ask(self, method: Any, *arguments: Any) -> Any:
        try:
            return self._ray.get(method.remote(*arguments), timeout=PATIENCE.total_seconds())
        except self._ray.exceptions.RayError as error:
            raise WorkerError(f"{LOST}: {error}") from None


class Rank(TorchOptimizer):
    """One of `size` learners, in a gloo group of their own. PyTorch's default group is left to the user."""

    def __init__(self, objective: Objective, layout: Layout, device: str, size: int, rank: int) -> None:
        super().__init__(objective, layout, device)
        if self.device.type == "cuda":
            self.device = torch.device("cuda", rank % torch.cuda.device_count())
        self._size, self._rank = size, rank
        self._group: Any = None

    def join(self, meeting: str, on_ray: bool) -> None:
        """Find the others on Ray's noticeboard named `meeting`, or else through the file of that name."""
        self._store = RayStore(meeting) if on_ray else _distributed.FileStore(meeting, self._size)
        host = require("ray", "ray").util.get_node_ip_address() if on_ray else "127.0.0.1"
        # PyTorch has no public way to give one group an address. Without one, gloo looks the machine's name up.
        gloo = _distributed.ProcessGroupGloo
        options = gloo._Options()
        options._devices, options._timeout = [gloo.create_device(hostname=host)], PATIENCE
        try:
            self._group = gloo(self._store, self._rank, self._size, options)
        except RuntimeError as error:
            raise WorkerError(f"{LOST}: {error}") from None

    def take_part(self, shared: Any, minibatches: Nested, count: int, settings: dict[str, float]) -> None:
        try:
            fixed, data = shared.get()
            with torch_ops.averaging(self._mean):
                self.run(fixed, data, minibatches, count, settings)
        except BaseException:
            self._group = None  # this closes its connections, so the others do not wait for it
            raise

    def _collective(self, name: str, *arguments: Any) -> None:
        try:
            getattr(self._group, name)(*arguments).wait()
        except RuntimeError as error:
            raise WorkerError(f"{LOST}: {error}") from None

    def _mean(self, x: Array) -> Array:
        self._collective("allreduce", total := x.detach().clone())
        return total / self._size

    def _agree(self, gradient: Array, metrics: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        """All in one sum: a per-window metric is zeros outside this rank's windows."""
        parts = {}
        for name, each in metrics.items():
            if each.ndim == 0:
                parts[name] = each.detach() / self._size
            else:
                parts[name] = gradient.new_zeros((self._size * len(each), *each.shape[1:]))
                parts[name].chunk(self._size)[self._rank].copy_(each.detach())
        joined = torch.cat([gradient / self._size, *(part.ravel().to(gradient.dtype) for part in parts.values())])
        self._collective("allreduce", joined)
        gradient, *sums = joined.split([len(gradient), *(part.numel() for part in parts.values())])
        # Clones, or the history of metrics would keep every step's gradient.
        return gradient, {name: x.reshape(parts[name].shape).clone() for name, x in zip(parts, sums, strict=True)}

    def _move(self, gradient: Array, settings: dict[str, float]) -> None:
        if self._rank == 0:
            super()._move(gradient, settings)
        self._collective("broadcast", self._state["weights"], 0)


class Learners(Rank):
    """Rank 0, which starts the others as processes, or as actors if it is given the options of a `cluster`."""

    def __init__(
        self, objective: Objective, layout: Layout, device: str, size: int, cluster: Mapping[str, Any] | None
    ) -> None:
        super().__init__(objective, layout, device, size, 0)
        self._others, undo = range(1, size), ExitStack()
        device = "cpu" if self.device.type == "cpu" else device  # or they would take GPUs that they did not ask for
        self._finalizer = weakref.finalize(self, undo.close)
        try:
            self._start(partial(_make_rank, objective, layout, device, size), cluster, undo)
        except BaseException:
            self.close()
            raise

    def run(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> tuple[dict[str, Array], bool]:
        for each in nested.leaves(minibatches):
            if each.shape[1] % self._size:
                raise InputError(f"a batch of {each.shape[1]} cannot be shared equally by {self._size} learners")
        self._require_others()
        shared, stacks = self.backend.share(_on_host((fixed, data))), _on_host(minibatches)
        shares = [nested.map_leaves(partial(_share, rank, self._size), stacks) for rank in range(self._size)]
        for rank in self._others:
            self.backend.send(rank, "take_part", shared, shares[rank], count, settings)
        with torch_ops.averaging(self._mean):
            history, is_finite = self._together(partial(super().run, fixed, data, shares[0], count, settings))
        return history, is_finite

    def set_state(self, state: dict[str, Any]) -> None:
        self._require_others()
        for rank in self._others:
            self.backend.send(rank, "set_state", dict(state) | {"mean": (), "variance": (), "rules": None})
        self._together(partial(super().set_state, state))

    def close(self) -> None:
        self._group = None
        self._finalizer()

    def _start(self, factory: Callable[..., Rank], cluster: Mapping[str, Any] | None, undo: ExitStack) -> None:
        if cluster is None:
            backend = make_backend("process", SILENCE_SECONDS)
            meeting = f"{undo.enter_context(tempfile.TemporaryDirectory())}/learners"
        else:
            options = {name: cluster.get(name) for name in ("address", "runtime_env")}
            connection = undo.enter_context(closing(connect(**options)))
            meeting = put_up_noticeboard(connection, undo)
            gpus = int(self.device.type == "cuda" and not connection.private)
            if gpus:
                reserve_own_gpu(connection, undo)
            backend = make_backend("ray", SILENCE_SECONDS, resources={"GPU": gpus}, **options)
        self.backend = undo.enter_context(closing(backend))
        for rank in self._others:
            backend.start(rank, factory, backend.share(None), 0)
        self._together(lambda: None)
        for rank in self._others:
            backend.send(rank, "join", meeting, cluster is not None)
        self._together(partial(self.join, meeting, cluster is not None))

    def _together(self, own_part: Callable[[], Any]) -> Any:
        """Do this rank's part of a call, and wait for the others'. If any fails, all are stopped."""
        result, failures = None, []
        try:
            try:
                result = own_part()
            except WorkerError as error:
                self._group, failures = None, [(0, Failure(WorkerError, str(error)))]
            replies = [self.backend.wait([rank]) for rank in self._others]
            if failures := [each for each in replies if isinstance(each[1], Failure)] + failures:
                rank, first = min(failures, key=lambda each: LOST in each[1].message)
                raise first.kind(f"learner {rank} failed: {first.message}")
        except BaseException:
            self.close()
            raise
        return result

    def _require_others(self) -> None:
        if not self._finalizer.alive:
            raise WorkerError("the other learners have been stopped")


def _make_rank(objective: Objective, layout: Layout, device: str, size: int, rank: int, *_: Any) -> Rank:
    return Rank(objective, layout, device, size, rank)


def _share(rank: int, size: int, stack: Array) -> Array:
    width = stack.shape[1] // size
    return stack[:, rank * width : (rank + 1) * width]


def _on_host(value: Nested) -> Nested:
    return nested.map_leaves(lambda x: x.cpu().numpy() if isinstance(x, torch.Tensor) else x, value)
