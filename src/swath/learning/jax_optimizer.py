"""Gradient steps under JAX: all the minibatches of an update in one compiled loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxlib import xla_client

from swath import nested
from swath.errors import InputError
from swath.frameworks import jax_ops
from swath.learning.optimizer import TARGET, Layout, Objective
from swath.nested import Array, Nested, Weights

Table = dict[tuple[tuple[str, int, tuple[int, ...]], ...], Array]
"""Metrics in one array, since each transfer costs. Its key has the name, first column and shape of each."""


class State(NamedTuple):
    weights: Array
    targets: Array
    mean: Array
    variance: Array
    steps: Array


@contextmanager
def _compiling() -> Iterator[None]:
    try:
        yield
    except jax.errors.JAXTypeError as error:
        cure = "take array functions from model.xp, not NumPy, and use xp.where in place of if"
        raise InputError(f"JAX cannot compile a function of the model; {cure}. {error}") from error


class JaxOptimizer:
    """With several `learners`, each device takes a share of every minibatch and XLA joins the gradients."""

    _state: State

    def __init__(self, objective: Objective, layout: Layout, device: str, learners: int) -> None:
        self._objective, self._layout = objective, layout
        devices = _devices(jax_ops.find_device(device).platform, learners)
        self.device = devices[0]
        self._shares = None
        self._on_cpu = on_cpu = self.device.platform == "cpu"
        self._small = 1 << 18 if on_cpu and learners == 1 else 0
        if learners > 1:
            mesh = jax.sharding.Mesh(np.array(devices), ("learners",))
            self.device = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
            self._shares = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "learners"))
        self._adam = optax.scale_by_adam(eps=objective.adam_epsilon)
        options = _cpu_options(objective.heavy) if on_cpu else {}
        self._loop = jax.jit(self._steps, static_argnums=0, compiler_options=options)
        self._functions: dict[Callable[..., Nested], Callable[..., Nested]] = {}

    def put(self, value: Nested) -> Nested:
        # On the CPU a compiled call takes a small NumPy array ten times faster than device_put does.
        return jax.tree.map(lambda x: x if x.nbytes < self._small else jax.device_put(x, self.device), value)

    @_compiling()
    def run(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> dict[str, Array]:
        if self._on_cpu and any(type(x) is not np.ndarray for x in jax.tree.leaves(minibatches)):
            data, minibatches = jax_ops.to_numpy((data, minibatches))  # they are with JAX's own client
        if self._shares is not None:
            minibatches = jax.device_put(minibatches, self._shares)
        # XLA on the CPU runs convolutions many times slower inside a loop, so those are stepped from here.
        if self._objective.heavy and count > 1:
            history = []
            for index in range(count):
                one = jax.tree.map(itemgetter(slice(index, index + 1)), minibatches)
                history.append(self.run(fixed, data, one, 1, settings))
                if history[-1].get("stop", [0])[0] > 0:
                    break
            return nested.concatenate(history)  # type: ignore[no-any-return]
        numbers = np.array([count, *settings.values()], np.float32)
        self._state, result = self._loop(tuple(settings), self._state, fixed, data, minibatches, numbers)
        ((places, table),) = result.items()
        table = np.asarray(table)
        table = table[: count if table[count - 1, 0] else np.count_nonzero(table[:, 0])]
        return {
            name: table[:, start : start + math.prod(shape)].reshape(-1, *shape) if shape else table[:, start]
            for name, start, shape in places
        }

    @_compiling()
    def call(self, function: Callable[..., Nested], fixed: Weights, *arguments: Nested) -> Nested:
        if function not in self._functions:
            self._functions[function] = jax.jit(lambda w, t, f, *rest: function(self._named(w, t, f), *rest))
        return self._functions[function](self._state.weights, self._state.targets, fixed, *arguments)

    def keep(self) -> Callable[[], None]:
        return partial(setattr, self, "_state", self._state)

    def vector(self) -> Array:
        return np.array(self._state.weights)

    def get_state(self) -> dict[str, Any]:
        return {name: np.array(value) for name, value in self._state._asdict().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        vectors = [np.array(state[name], np.float32) for name in State._fields[:-1]]
        self._state = jax.device_put(State._make([*vectors, np.array(state["steps"], np.int32)]), self.device)

    def close(self) -> None:
        pass

    def _named(self, weights: Array, targets: Array, fixed: Weights) -> Weights:
        return self._layout.unpack(weights) | self._layout.unpack(targets, TARGET) | fixed

    def _steps(
        self, names: tuple[str, ...], state: State, fixed: Weights, data: Nested, minibatches: Nested, numbers: Array
    ) -> tuple[State, Table]:
        """The new state, and a row of metrics per step. `numbers` are the count of steps and the settings.

        A row begins with 1 for a step taken, -1 for one that stopped the update, and 0 if it was not reached.
        """
        step: Any = partial(self._step, fixed, data, dict(zip(names, numbers[1:], strict=True)))
        capacity, first = len(jax.tree.leaves(minibatches)[0]), jax.tree.map(lambda x: x[0], minibatches)
        if capacity == 1:
            state, row = step(state, first)
            return state, jax.tree.map(lambda x: x[None], row)

        step = jax.jit(step)  # so that it is traced once, for its shapes and for the loop

        def body(carry: tuple[Array, State, Table]) -> tuple[Array, State, Table]:
            index, state, table = carry
            state, result = step(state, jax.tree.map(lambda x: x[index], minibatches))
            ((places, row),) = result.items()
            return jnp.where(row[0] > 0, index + 1, capacity), state, {places: table[places].at[index].set(row)}

        table = jax.tree.map(lambda row: jnp.zeros((capacity, *row.shape)), jax.eval_shape(step, state, first)[1])
        _, state, table = jax.lax.while_loop(lambda carry: carry[0] < numbers[0], body, (jnp.int32(0), state, table))
        return state, table

    def _step(
        self, fixed: Weights, data: Nested, settings: dict[str, Array], state: State, minibatch: Nested
    ) -> tuple[State, Table]:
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
        parts = [jnp.ravel(part).astype(jnp.float32) for part in (jnp.where(stop, -1.0, 1.0), *metrics.values())]
        places = zip(metrics, accumulate(map(len, parts)), map(jnp.shape, metrics.values()), strict=False)
        return new, {tuple(places): jnp.concatenate(parts)}


@cache
def _cpu_options(heavy: bool) -> dict[str, Any]:
    """The options that this version of XLA knows, of those that were measured to help."""
    options: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # small steps, one after another
    }
    if heavy:  # the default list has convolutions too, whose gradients then take twice as long
        kinds = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
        options["xla_cpu_experimental_ynn_fusion_type"] = kinds

    def known(name: str) -> bool:
        try:
            jax.jit(lambda: 0, compiler_options={name: options[name]})()
        except RuntimeError:
            return False
        return True

    return {name: value for name, value in options.items() if known(name)}


@cache
def _devices(platform: str, count: int) -> list[Any]:
    if platform == "cpu":
        # Every result is needed at once, so handing a step to another thread only adds two switches. JAX's own
        # client cannot be told so, or given more devices, without changing it for the whole process.
        client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=count)
        return list(client.devices())
    if len(devices := jax.devices(platform)) < count:
        raise InputError(f"learners is {count}, but JAX has {len(devices)} {platform} devices")
    return list(devices[:count])


def make(objective: Objective, layout: Layout, device: str, learners: int, **cluster: Any) -> JaxOptimizer:
    return JaxOptimizer(objective, layout, device, learners)
