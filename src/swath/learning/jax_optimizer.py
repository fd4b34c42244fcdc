"""Gradient steps under JAX: all the minibatches of an update in one compiled loop."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from swath.errors import InputError
from swath.frameworks import jax_ops
from swath.learning.optimizer import TARGET, Layout, Objective
from swath.nested import Array, Nested
from swath.policies.layers import Weights


class State(NamedTuple):
    weights: Array
    targets: Array
    mean: Array
    variance: Array
    steps: Array


class JaxOptimizer:
    """With several `learners`, each device takes a share of every minibatch and XLA joins the gradients."""

    _state: State

    def __init__(self, objective: Objective, layout: Layout, device: str, learners: int) -> None:
        self._objective, self._layout = objective, layout
        self.device = jax_ops.find_device(device)
        self._shares = None
        on_cpu = self.device.platform == "cpu"
        self._small = 1 << 18 if on_cpu and learners == 1 else 0
        if learners > 1:
            mesh = jax.sharding.Mesh(np.array(_devices(self.device.platform, learners)), ("learners",))
            self.device = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
            self._shares = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "learners"))
        self._adam = optax.scale_by_adam(eps=objective.adam_epsilon)
        self._loop = jax.jit(
            self._steps, static_argnums=0, donate_argnums=1, compiler_options=_cpu_options() if on_cpu else {}
        )
        self._functions: dict[Callable[..., Nested], Callable[..., Nested]] = {}
        self._metrics: dict[Any, dict[str, tuple[int, ...]]] = {}
        """The shapes in a row of metrics, by the shapes of the minibatch that it was compiled for."""

    def put(self, value: Nested) -> Nested:
        # On the CPU a compiled call takes a small NumPy array ten times faster than device_put does.
        return jax.tree.map(lambda x: x if x.nbytes < self._small else jax.device_put(x, self.device), value)

    def run(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> dict[str, Array]:
        if self._shares is not None:
            minibatches = jax.device_put(minibatches, self._shares)
        # XLA on the CPU runs convolutions many times slower inside a loop, so those are stepped from here.
        single = self._objective.heavy and count > 1
        calls = (
            [jax.tree.map(lambda x, i=i: x[i : i + 1], minibatches) for i in range(count)] if single else [minibatches]
        )
        numbers, tables = np.array([1 if single else count, *settings.values()], np.float32), []
        for each in calls:
            self._state, table = self._loop(tuple(settings), self._state, fixed, data, each, numbers)
            tables.append(np.asarray(table)[:count])
            if tables[-1][0, 0] < 0:
                break
        table, metrics, start = np.concatenate(tables), {}, 1
        table = table[table[:, 0] != 0]
        for name, shape in self._metrics[_outline(minibatches, 1)].items():
            size = math.prod(shape)
            metrics[name], start = table[:, start : start + size].reshape(-1, *shape), start + size
        return metrics

    def call(self, function: Callable[..., Nested], fixed: Weights, *arguments: Nested) -> Nested:
        if function not in self._functions:
            self._functions[function] = jax.jit(lambda w, t, f, *rest: function(self._named(w, t, f), *rest))
        return self._functions[function](self._state.weights, self._state.targets, fixed, *arguments)

    def vector(self) -> Array:
        return np.array(self._state.weights)  # a copy, because the next update reuses the buffer

    def get_state(self) -> dict[str, Any]:
        return {name: np.array(value) for name, value in self._state._asdict().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        vectors = [jnp.array(state[name], jnp.float32) for name in State._fields[:-1]]
        self._state = jax.device_put(State._make([*vectors, jnp.array(state["steps"], jnp.int32)]), self.device)

    def close(self) -> None:
        pass

    def _named(self, weights: Array, targets: Array, fixed: Weights) -> Weights:
        return self._layout.unpack(weights) | self._layout.unpack(targets, TARGET) | fixed

    def _steps(
        self, names: tuple[str, ...], state: State, fixed: Weights, data: Nested, minibatches: Nested, numbers: Array
    ) -> tuple[State, Array]:
        """The new state, and a row of metrics per step. Each transfer costs, so numbers travel together.

        A row begins with 1 for a step taken, -1 for one that stopped the update, and 0 if it was not reached.
        """
        step = partial(self._step, fixed, data, dict(zip(names, numbers[1:], strict=True)))
        capacity, first = len(jax.tree.leaves(minibatches)[0]), jax.tree.map(lambda x: x[0], minibatches)
        if capacity == 1:
            state, row = step(state, first)
            return state, row[None]

        def body(carry: tuple[Array, State, Array]) -> tuple[Array, State, Array]:
            index, state, table = carry
            state, row = step(state, jax.tree.map(lambda x: x[index], minibatches))
            return jnp.where(row[0] > 0, index + 1, capacity), state, table.at[index].set(row)

        table = jnp.zeros((capacity, *jax.eval_shape(step, state, first)[1].shape))
        _, state, table = jax.lax.while_loop(lambda carry: carry[0] < numbers[0], body, (jnp.int32(0), state, table))
        return state, table

    def _step(
        self, fixed: Weights, data: Nested, settings: dict[str, Array], state: State, minibatch: Nested
    ) -> tuple[State, Array]:
        objective = self._objective

        def loss(weights: Array) -> tuple[Array, dict[str, Array]]:
            return objective.loss(self._named(weights, state.targets, fixed), data, minibatch, settings)

        (value, metrics), gradient = jax.value_and_grad(loss, has_aux=True)(state.weights)
        metrics = metrics | {"loss": value}
        if objective.max_grad_norm is not None:
            metrics["grad_norm"] = norm = jnp.sqrt(gradient @ gradient)
            gradient = gradient * jnp.minimum(1.0, objective.max_grad_norm / (norm + 1e-6))
        update, adam = self._adam.update(gradient, optax.ScaleByAdamState(state.steps, state.mean, state.variance))
        weights, targets = state.weights - settings["learning_rate"] * update, state.targets
        if objective.targets:
            tau = jnp.where(adam.count % objective.target_every == 0, objective.target_tau, 0.0)
            targets = (1 - tau) * targets + tau * weights[: len(targets)]
        new, stop = State(weights, targets, adam.mu, adam.nu, adam.count), metrics.get("stop", 0) > 0
        if stop is not False:
            new = jax.tree.map(partial(jnp.where, stop), state, new)
        self._metrics[_outline(minibatch, 0)] = {name: each.shape for name, each in metrics.items()}
        parts = jnp.where(stop, -1.0, 1.0), *metrics.values()
        return new, jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in parts])


def _outline(minibatches: Nested, axis: int) -> tuple[Any, ...]:
    arrays, structure = jax.tree.flatten(minibatches)
    return structure, *(x.shape[axis:] for x in arrays)


@cache
def _cpu_options() -> dict[str, Any]:
    """Worth about a tenth of an update with small networks. Not every version of XLA knows them."""
    options = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_enable_concurrency_optimized_scheduler": False}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except RuntimeError:
        return {}
    return options


def _devices(platform: str, count: int) -> list[Any]:
    if len(devices := jax.devices(platform)) < count:
        cure = f"; set JAX_NUM_CPU_DEVICES={count} before JAX starts" if platform == "cpu" else ""
        raise InputError(f"learners is {count}, but JAX has {len(devices)} {platform} devices{cure}")
    return list(devices[:count])


def make(objective: Objective, layout: Layout, device: str, learners: int, **cluster: Any) -> JaxOptimizer:
    # Every result is needed at once, so handing a step to another thread only adds two switches.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if learners > 1:
        with suppress(RuntimeError):  # JAX has started already; `_devices` says so if it has too few
            jax.config.update("jax_num_cpu_devices", max(learners, jax.config.values["jax_num_cpu_devices"]))
    return JaxOptimizer(objective, layout, device, learners)
