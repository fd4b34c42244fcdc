"""Gradient steps under PyTorch."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, cast

import numpy as np
import torch

from swath import nested
from swath.errors import InputError
from swath.frameworks import torch_ops
from swath.learning.optimizer import WRITTEN, Layout, Objective
from swath.learning.rules import OTHER_RULE, Adam, LibraryRule, Move
from swath.nested import Array, Nested, Weights
from swath.networks.predictions import TARGET

SMALL_STEP = 20_000_000
"""Rows times weights."""


class TorchOptimizer:
    def __init__(self, objective: Objective, layout: Layout, device: str) -> None:
        self._objective, self._layout = objective, layout
        self.device = torch_ops.find_device(device)
        self._on_cpu = self.device.type == "cpu"

    def put(self, value: Nested) -> Nested:
        return torch_ops.to_device(value, self.device)

    def run(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> tuple[dict[str, Array], bool]:
        with self._context_for(minibatches):
            try:
                history = self._steps_on(fixed, data, minibatches, count, settings)
            except RuntimeError as error:
                if "numpy()" not in str(error):
                    raise
                raise InputError(
                    "a function of the model uses NumPy; take array functions from model.xp or swath.namespace(x)"
                ) from error
            kept = self._state["weights"], *self._state["statistics"].values()
            return history, all(math.isfinite(x.sum()) or bool(x.isfinite().all()) for x in kept)

    def _steps_on(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> dict[str, Array]:
        weights, history = self._named | self.put(fixed), []
        on_cpu, data, statistics = self._on_cpu, self.put(data), self._state["statistics"]
        minibatches = nested.map_leaves(lambda x: list(x.unbind()), self.put(minibatches))
        (first, _), *delayed = self._objective.terms
        for index in range(count):
            arguments = weights, data, nested.take(minibatches, index), settings
            loss, metrics = first(*arguments)
            for term, every in delayed:
                if (self._steps + 1) % every == 0:
                    value, own = term(*arguments)
                    loss, metrics = loss + value, metrics | own
            parts = torch.autograd.grad(loss, self._trained, materialize_grads=True)
            with torch.no_grad():  # in PyTorch 2.5 the zeros for an unused weight require a gradient
                torch._foreach_copy_(self._parts, parts)
            written = {name: metrics.pop(WRITTEN + name) for name in statistics if WRITTEN + name in metrics}
            gradient, metrics = self._agree(self._gradient, metrics | {"loss": loss})
            if (limit := self._objective.max_grad_norm) is not None:
                metrics["grad_norm"] = norm = torch.linalg.vector_norm(gradient)
                if not on_cpu or norm.item() + 1e-6 > limit:  # on a GPU, asking would wait for it
                    gradient *= (limit / (norm + 1e-6)).clamp(max=1.0)
            # Copied now, since a metric may be a view of a weight that is about to move.
            history.append({name: x.tolist() if on_cpu else x.detach().clone() for name, x in metrics.items()})
            if metrics.get("stop", 0) > 0:
                break
            # All are read before any is written, since one may be written with another's value.
            for name, value in [(name, self._mean(x).clone()) for name, x in written.items()] if written else ():
                statistics[name].copy_(value)
            self._apply(gradient, settings)
        names = {name: None for each in history for name in each}  # a loss may give a metric at only some steps
        found = {name: [each[name] for each in history if name in each] for name in names}
        if on_cpu:
            return {name: np.array(values, np.float32) for name, values in found.items()}
        return {name: torch_ops.to_numpy(torch.stack(values)) for name, values in found.items()}

    def call(self, function: Callable[..., Nested], fixed: Weights, *arguments: Nested) -> Nested:
        with torch.no_grad(), self._context_for(np.empty((0, 1024))):
            return function(self._named | self.put(fixed), *self.put(arguments))

    def keep(self) -> Callable[[], None]:
        whole, steps = self._whole.clone(), self._steps
        rules = [_tensors(torch.clone, rule.state_dict()["state"]) for rule in self._rules.values()]
        return lambda: TorchOptimizer.set_state(self, self._cut(whole) | {"steps": steps, "rules": rules})

    def weights(self) -> Weights:
        statistics = {name: _to_host(x) for name, x in self._state["statistics"].items()}
        (vector := _to_host(self._state["weights"])).setflags(write=False)  # since local workers share it
        return self._layout.unpack(vector) | statistics

    def get_state(self) -> dict[str, Any]:
        rules = [_tensors(_to_host, rule.state_dict()["state"]) for rule in self._rules.values()]
        return {**nested.map_leaves(_to_host, self._state), "steps": self._steps, "rules": rules}

    def set_state(self, state: dict[str, Any]) -> None:
        self._state = self.put({name: state[name] for name in ("weights", "targets", "mean", "variance", "statistics")})
        self._whole = torch.cat([x.ravel() for x in nested.leaves(self._state)])  # so that `keep` is one copy
        self._state = self._cut(self._whole)
        self._steps, self._gradient = int(state["steps"]), torch.zeros_like(self._state["weights"])
        # Each weight is a leaf of its own that shares the vector's memory, so no step has to cut the vector up.
        trained = {name: x.detach().requires_grad_() for name, x in self._layout.unpack(self._state["weights"]).items()}
        self._trained = list(trained.values())
        self._named = trained | self._layout.unpack(self._state["targets"], TARGET) | self._state["statistics"]
        self._parts = list(self._layout.unpack(self._gradient).values())
        self._turn = self._gradient.new_zeros(())
        self._spans = [self._layout.spans(move.names) for move in self._objective.moves]
        moves = self._objective.library_moves
        pairs = zip(moves, state["rules"] or [{}] * len(moves), strict=True)
        self._rules = {move.names: self._library_rule(move, saved) for move, saved in pairs}

    def close(self) -> None:
        pass

    def _context_for(self, minibatches: Nested) -> AbstractContextManager[None]:
        """Small steps gain nothing from more threads, and on a busy machine they wait for each other at length."""
        if not self._on_cpu:
            return _repeatable()
        if torch.get_num_threads() == 1 or self._objective.convolves:
            return nullcontext()
        rows = math.prod(nested.leaves(minibatches)[0].shape[1:])
        return nullcontext() if rows * len(self._gradient) > SMALL_STEP else _one_thread()

    def _agree(self, gradient: Array, metrics: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        """Where there are several learners, their joint gradient and metrics."""
        return gradient, metrics

    def _mean(self, x: Array) -> Array:
        """Over the learners."""
        return x

    def _cut(self, whole: Array) -> dict[str, Any]:
        """A state like the present one, as views of one vector."""
        leaves = dict(nested.named_leaves(self._state, "state"))
        parts = dict(zip(leaves, whole.split([x.numel() for x in leaves.values()]), strict=True))
        return dict(nested.map_named(lambda name, x: parts[name].view(x.shape), self._state, "state"))

    def _apply(self, gradient: Array, settings: dict[str, float]) -> None:
        state, objective = self._state, self._objective
        self._steps += 1
        self._move(gradient, settings)
        if (size := self._layout.target_size) and self._steps % objective.target_every == 0:
            state["targets"].lerp_(state["weights"][:size], objective.target_tau)

    def _move(self, gradient: Array, settings: dict[str, float]) -> None:
        for move, spans in zip(self._objective.moves, self._spans, strict=True):
            if self._steps % move.every:
                continue
            rate = move.rate_in(settings)
            for at in spans if move.weight_decay else ():
                self._state["weights"][at] *= 1 - rate * move.weight_decay
            if isinstance(move.rule, Adam):
                self._adam(move.rule, spans, gradient, rate, self._steps // move.every)
                continue
            rule = self._rules[move.names]
            for group in () if rate is None else rule.param_groups:
                group["lr"] = rate
            if gradient is not self._gradient:
                self._gradient.copy_(gradient)
            rule.step()

    def _adam(self, adam: Adam, spans: list[slice], gradient: Array, rate: float, turn: int) -> None:
        """The kernel behind `torch.optim.Adam(fused=True)`, which for a small network spends longer in Python."""
        whole = self._state["weights"], gradient, self._state["mean"], self._state["variance"]
        is_all = spans == [slice(0, gradient.numel())]
        vectors: Any = [[x] if is_all else [x[at] for at in spans] for x in whole]
        vectors += [[], [self._turn.fill_(turn)] * len(spans)]
        torch._fused_adam_(
            *vectors,
            lr=rate,
            beta1=adam.betas[0],
            beta2=adam.betas[1],
            weight_decay=0.0,
            eps=adam.eps or 0.0,
            amsgrad=False,
            maximize=False,
        )

    def _library_rule(self, move: Move, saved: dict[int, Any]) -> Any:
        """Its parameters and their gradients are views of the two vectors. A trial on copies finds a misfit now."""
        rule = cast(LibraryRule, move.rule)
        kinds = inspect.getmembers(torch.optim, lambda x: inspect.isclass(x) and x is not torch.optim.Optimizer)
        make = rule.found_in("torch.optim", {name.lower(): kind for name, kind in kinds})

        def made(weights: Array) -> Any:
            parameters = []
            for at, shape in self._layout.places(move.names).values():
                parameters.append(torch.nn.Parameter(weights[at].view(shape)))
                parameters[-1].grad = self._gradient[at].view(shape)
            return make(parameters, **({} if move.rate is None else {"lr": 1e-3}), **rule.arguments)

        try:
            (trial := made(self._state["weights"].clone())).step()
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise rule.refusal(error) from error
        if saved and saved[0].keys() != trial.state_dict()["state"].get(0, {}).keys():
            raise InputError(OTHER_RULE)
        saved = nested.map_leaves(lambda x: torch.tensor(x) if isinstance(x, np.ndarray) else x, saved)
        real = made(self._state["weights"])
        if saved:  # a first state is the rule's own, which its constructor may have made
            real.load_state_dict(real.state_dict() | {"state": saved})
        return real


@contextmanager
def _repeatable() -> Iterator[None]:
    """cuDNN's deterministic kernels. Its switches are the whole process's, so they are put back."""
    cudnn = torch.backends.cudnn
    before, cudnn.deterministic, cudnn.benchmark = (cudnn.deterministic, cudnn.benchmark), True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _tensors(function: Callable[[Array], Array], value: Nested) -> Nested:
    return nested.map_leaves(lambda x: function(x) if isinstance(x, torch.Tensor) else x, value)


def _to_host(x: Array) -> Array:
    return x.numpy(force=True).copy() if x.is_cpu else x.numpy(force=True)
