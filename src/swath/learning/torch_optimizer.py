"""Gradient steps under PyTorch."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from swath import nested
from swath.frameworks import torch_ops
from swath.learning.optimizer import TARGET, Layout, Objective
from swath.nested import Array, Nested, Weights

SMALL_STEP = 20_000_000
"""Rows times weights."""


class TorchOptimizer:
    def __init__(self, objective: Objective, layout: Layout, device: str) -> None:
        self._objective, self._layout = objective, layout
        self.device = torch_ops.find_device(device)

    def put(self, value: Nested) -> Nested:
        return torch_ops.to_device(value, self.device)

    def run(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> dict[str, Array]:
        with self._threads_for(math.prod(nested.leaves(minibatches)[0].shape[1:])):
            return self._steps_on(fixed, data, minibatches, count, settings)

    def _steps_on(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> dict[str, Array]:
        weights, history = self._named | self.put(fixed), []
        on_cpu, data = self.device.type == "cpu", self.put(data)
        minibatches = minibatches if on_cpu else self.put(minibatches)  # NumPy slices faster; a GPU wants one transfer
        for index in range(count):
            loss, metrics = self._objective.loss(weights, data, self.put(nested.take(minibatches, index)), settings)
            parts = torch.autograd.grad(loss, self._trained, materialize_grads=True)
            with torch.no_grad():  # in PyTorch 2.5 the zeros for an unused weight require a gradient
                gradient = torch.cat([part.ravel() for part in parts], out=self._gradient)
            gradient, metrics = self._agree(gradient, metrics | {"loss": loss})
            history.append(metrics)
            if (limit := self._objective.max_grad_norm) is not None:
                metrics["grad_norm"] = norm = torch.linalg.vector_norm(gradient)
                if not on_cpu or norm.item() + 1e-6 > limit:  # on a GPU, asking would wait for it
                    gradient *= (limit / (norm + 1e-6)).clamp(max=1.0)
            if metrics.get("stop", 0) > 0:
                break
            self._apply(gradient, settings["learning_rate"])
        names = {name: None for each in history for name in each}  # a loss may give a metric at only some steps
        found = {name: [each[name] for each in history if name in each] for name in names}
        if on_cpu:
            return {name: np.array([x.tolist() for x in values], np.float32) for name, values in found.items()}
        return {name: torch_ops.to_numpy(torch.stack(values)) for name, values in found.items()}

    def call(self, function: Callable[..., Nested], fixed: Weights, *arguments: Nested) -> Nested:
        with torch.no_grad(), self._threads_for(1024):
            return function(self._named | self.put(fixed), *self.put(arguments))

    def keep(self) -> Callable[[], None]:
        steps, kept = self._steps, {name: each.clone() for name, each in self._state.items()}
        return lambda: TorchOptimizer.set_state(self, torch_ops.to_numpy(kept) | {"steps": steps})

    def vector(self) -> Array:
        return self._state["weights"].cpu().numpy().copy()

    def get_state(self) -> dict[str, Any]:
        return {name: each.cpu().numpy().copy() for name, each in self._state.items()} | {"steps": self._steps}

    def set_state(self, state: dict[str, Any]) -> None:
        self._state = self.put({name: np.array(each, np.float32) for name, each in state.items()})
        self._steps, self._gradient = int(state["steps"]), torch.empty_like(self._state["weights"])
        # Each weight is a leaf of its own that shares the vector's memory, so no step has to cut the vector up.
        trained = {name: x.detach().requires_grad_() for name, x in self._layout.unpack(self._state["weights"]).items()}
        self._trained = list(trained.values())
        self._named = trained | self._layout.unpack(self._state["targets"], TARGET)

    def close(self) -> None:
        pass

    @contextmanager
    def _threads_for(self, rows: int) -> Iterator[None]:
        """Small steps gain nothing from more threads, and on a busy machine they wait for each other at length."""
        threads = torch.get_num_threads()
        if threads == 1 or self._objective.heavy or rows * sum(self._layout.sizes) > SMALL_STEP:
            yield
            return
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    def _agree(self, gradient: Array, metrics: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        """Where there are several learners, their joint gradient and metrics."""
        return gradient, metrics

    def _apply(self, gradient: Array, learning_rate: float) -> None:
        state, objective = self._state, self._objective
        self._adam(gradient, learning_rate)
        self._steps += 1
        if objective.targets and self._steps % objective.target_every == 0:
            state["targets"].lerp_(state["weights"][: len(state["targets"])], objective.target_tau)

    def _adam(self, gradient: Array, learning_rate: float) -> None:
        """The kernel behind `torch.optim.Adam(fused=True)`, which for a small network spends longer in Python."""
        state, epsilon = self._state, self._objective.adam_epsilon
        state["steps"].fill_(self._steps + 1)
        vectors: Any = [state["weights"]], [gradient], [state["mean"]], [state["variance"]], [], [state["steps"]]
        torch._fused_adam_(
            *vectors,
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=epsilon,
            amsgrad=False,
            maximize=False,
        )


def make(objective: Objective, layout: Layout, device: str, learners: int, cluster: Any = None) -> TorchOptimizer:
    if learners == 1:
        return TorchOptimizer(objective, layout, device)
    from swath.learning.torch_learners import Learners

    return Learners(objective, layout, device, learners, cluster)
