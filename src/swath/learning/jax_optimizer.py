"""Gradient steps under JAX: all the minibatches of an update in one compiled loop."""

import inspect
import math
from collections.abc import Callable
from functools import cache, partial, wraps
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from swath.errors import InputError
from swath.frameworks import jax_ops
from swath.learning.optimizer import WRITTEN, Layout, Objective, Term
from swath.learning.rules import OTHER_RULE, Adam, LibraryRule, Move
from swath.nested import Array, Nested, Weights
from swath.networks.predictions import TARGET

Places = tuple[tuple[str, int, tuple[int, ...]], ...]
"""The name, first column and shape of each metric."""
Table = dict[Places, Array]
"""Metrics in one array, since each transfer costs."""
_TURN = "<turn>"
"""The prefix of a column that says at which steps a delayed loss gave its metric."""


class State(NamedTuple):
    weights: Array
    targets: Array
    mean: Array
    variance: Array
    steps: Array
    statistics: Weights
    rules: tuple[Any, ...]


def _compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    @wraps(function)
    def traced(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except jax.errors.JAXTypeError as error:
            cure = "take array functions from model.xp, not NumPy, and use xp.where in place of if"
            raise InputError(f"JAX cannot compile a function of the model; {cure}. {error}") from error

    return jax.jit(traced, **options)


class JaxOptimizer:
    """With several `learners`, each device takes a share of every minibatch and XLA joins the gradients."""

    _state: State

    def __init__(self, objective: Objective, layout: Layout, device: str, learners: int) -> None:
        self._objective, self._layout = objective, layout
        devices = _devices(jax_ops.own_device(device).platform, learners)
        self.device = self._first = devices[0]
        self._shares = None
        self._on_cpu = on_cpu = self._first.platform == "cpu"
        self._small = 1 << 18 if on_cpu and learners == 1 else 0
        if learners > 1:
            mesh = jax.sharding.Mesh(np.array(devices), ("learners",))
            self.device = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
            self._shares = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "learners"))
        options = jax_ops.compiler_options(on_cpu, objective.convolves)
        self._call_options = {} if on_cpu and not objective.convolves else options
        self._loop = _compiled(self._steps, static_argnums=0, compiler_options=options)
        self._functions: dict[Callable[..., Nested], Callable[..., Nested]] = {}

    def put(self, value: Nested) -> Nested:
        # On the CPU a compiled call takes a small NumPy array ten times faster than device_put does.
        return jax.tree.map(lambda x: x if x.nbytes < self._small else jax.device_put(x, self.device), value)

    def run(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> tuple[dict[str, Array], bool]:
        if self._on_cpu and any(type(x) is not np.ndarray for x in jax.tree.leaves(minibatches)):
            data, minibatches = jax_ops.to_numpy((data, minibatches))  # they may be with another client
        if self._shares is not None:
            data, minibatches = jax.device_put((data, minibatches), (self.device, self._shares))
        if not (self._on_cpu and self._objective.convolves_natively):
            places, table = self._run(fixed, data, minibatches, count, settings)
        else:  # XLA on the CPU runs the gradients of its own convolutions many times slower inside a loop
            tables: list[Array] = []
            while len(tables) < count and (not tables or tables[-1][0, 0] > 0):
                one = jax.tree.map(itemgetter(slice(len(tables), len(tables) + 1)), minibatches)
                places, table = self._run(fixed, data, one, 1, settings)
                tables.append(table)
            table = np.concatenate(tables)
        history = {
            name: table[:, start : start + math.prod(shape)].reshape(-1, *shape) if shape else table[:, start]
            for name, start, shape in places
        }
        if len(self._objective.terms) > 1:
            turns = {name[len(_TURN) :]: history.pop(name) > 0 for name in list(history) if name.startswith(_TURN)}
            history |= {name: history[name][turn] for name, turn in turns.items()}
            history = {name: x for name, x in history.items() if len(x)}
        return history, bool(table[-1, 1])

    def call(self, function: Callable[..., Nested], fixed: Weights, *arguments: Nested) -> Nested:
        if function not in self._functions:
            self._functions[function] = _compiled(
                lambda s, f, *rest: function(self._named(s.weights, s, f), *rest),
                compiler_options=self._call_options,
                keep_unused=True,  # or one that reads no weight runs on the default device
            )
        return self._functions[function](self._state, fixed, *arguments)

    def keep(self) -> Callable[[], None]:
        return partial(setattr, self, "_state", self._state)

    def weights(self) -> Weights:
        statistics = {name: np.asarray(x) for name, x in self._state.statistics.items()}
        return self._layout.unpack(np.asarray(self._state.weights)) | statistics

    def get_state(self) -> dict[str, Any]:
        rules = [_by_path(each) for each in self._state.rules]
        return dict(jax.tree.map(np.array, self._state._replace(rules=()))._asdict()) | {"rules": rules}

    def set_state(self, state: dict[str, Any]) -> None:
        vectors = [np.array(state[name], np.float32) for name in State._fields[:4]]
        steps = np.array(state["steps"], np.int32)
        new = jax.device_put(State._make([*vectors, steps, dict(state["statistics"]), ()]), self.device)
        rules = [self._first_state(move, new.weights) for move in self._objective.library_moves]
        for index, saved in enumerate(state["rules"] or ()):
            leaves, structure = jax.tree.flatten(rules[index])
            shapes = {path: x.shape for path, x in _by_path(rules[index]).items()}
            if shapes != jax.tree.map(np.shape, saved):
                raise InputError(OTHER_RULE)
            with jax.default_device(self._first):
                rules[index] = jax.tree.unflatten(structure, map(_restored, map(saved.get, shapes), leaves))
        self._state = new._replace(rules=jax.device_put(tuple(rules), self.device))

    def close(self) -> None:
        pass

    def _named(self, weights: Array, state: State, fixed: Weights) -> Weights:
        return self._layout.unpack(weights) | self._layout.unpack(state.targets, TARGET) | state.statistics | fixed

    def _run(
        self, fixed: Weights, data: Nested, minibatches: Nested, count: int, settings: dict[str, float]
    ) -> tuple[Places, Array]:
        numbers = np.array([count, *settings.values()], np.float32)
        self._state, result = self._loop(tuple(settings), self._state, fixed, data, minibatches, numbers)
        ((places, table),) = result.items()
        table = np.asarray(table)
        return places, table[: count if table[count - 1, 0] else np.count_nonzero(table[:, 0])]

    def _steps(
        self, names: tuple[str, ...], state: State, fixed: Weights, data: Nested, minibatches: Nested, numbers: Array
    ) -> tuple[State, Table]:
        """The new state, and a row of metrics per step. `numbers` are the count of steps and the settings.

        A row begins with 1 for a step taken, -1 for one that stopped the update, and 0 if it was not reached.
        Its second number says whether the last state is finite.
        """
        step: Any = partial(self._step, fixed, data, dict(zip(names, numbers[1:], strict=True)))
        capacity, first = len(jax.tree.leaves(minibatches)[0]), jax.tree.map(lambda x: x[0], minibatches)

        def body(carry: tuple[Array, State, Table]) -> tuple[Array, State, Table]:
            index, state, table = carry
            state, result = step(state, jax.tree.map(lambda x: x[index], minibatches))
            ((places, row),) = result.items()
            return jnp.where(row[0] > 0, index + 1, capacity), state, {places: table[places].at[index].set(row)}

        if capacity == 1:
            state, row = step(state, first)
            table = jax.tree.map(lambda x: x[None], row)
        else:
            step = jax.jit(step)  # so that it is traced once, for its shapes and for the loop
            table = jax.tree.map(lambda row: jnp.zeros((capacity, *row.shape)), jax.eval_shape(step, state, first)[1])
            start = jnp.int32(0), state, table
            _, state, table = jax.lax.while_loop(lambda carry: carry[0] < numbers[0], body, start)
        is_finite = sum(jnp.sum(0 * x) for x in (state.weights, *state.statistics.values())) == 0
        return state, jax.tree.map(lambda x: x.at[:, 1].set(jnp.float32(is_finite)), table)

    def _step(
        self, fixed: Weights, data: Nested, settings: dict[str, Array], state: State, minibatch: Nested
    ) -> tuple[State, Table]:
        objective, steps = self._objective, state.steps + 1

        def differentiated(term: Term) -> Any:
            def loss(weights: Array) -> tuple[Array, dict[str, Array]]:
                return term(self._named(weights, state, fixed), data, minibatch, settings)

            return jax.value_and_grad(loss, has_aux=True)(state.weights)

        (value, metrics), gradient = differentiated(objective.terms[0][0])
        for term, every in objective.terms[1:]:
            is_due, compute = steps % every == 0, jax.jit(partial(differentiated, term))
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(compute))
            (more, own), its_gradient = jax.lax.cond(is_due, compute, lambda zeros=zeros: zeros)
            value, gradient = value + more, gradient + its_gradient
            for name, x in own.items():
                if name in metrics or name.startswith(WRITTEN):
                    before = metrics[name] if name in metrics else state.statistics[name[len(WRITTEN) :]]
                    metrics[name] = jnp.where(is_due, x, before)
                else:
                    metrics[name], metrics[_TURN + name] = x, is_due
        statistics = {name: metrics.pop(WRITTEN + name, old) for name, old in state.statistics.items()}
        metrics["loss"] = value
        if objective.max_grad_norm is not None:
            metrics["grad_norm"] = norm = jnp.sqrt(gradient @ gradient)
            gradient = gradient * jnp.minimum(1.0, objective.max_grad_norm / (norm + 1e-6))

        new = state._replace(steps=steps, statistics=statistics)
        for move in objective.moves:
            moved = partial(self._moved, move, gradient, value, move.rate_in(settings))
            new = moved(new) if move.every == 1 else jax.lax.cond(steps % move.every == 0, moved, lambda x: x, new)
        if len(state.targets):
            tau = jnp.where(steps % objective.target_every == 0, objective.target_tau, 0.0)
            new = new._replace(targets=(1 - tau) * state.targets + tau * new.weights[: len(state.targets)])
        if (stop := metrics.get("stop", 0) > 0) is not False:
            new = jax.tree.map(partial(jnp.where, stop), state, new)
        parts = [jnp.ravel(x).astype(jnp.float32) for x in (jnp.full(2, jnp.where(stop, -1, 1)), *metrics.values())]
        places = zip(metrics, accumulate(map(len, parts)), map(jnp.shape, metrics.values()), strict=False)
        row = jnp.concatenate(parts)
        if self._shares is not None:  # XLA would split it like a metric for each window, and then misplace writes to it
            row = jax.lax.with_sharding_constraint(row, self.device)
        return new, {tuple(places): row}

    def _moved(self, move: Move, gradient: Array, loss: Array, rate: Array, state: State) -> State:
        weights, mean, variance, rules = state.weights, state.mean, state.variance, list(state.rules)
        for at in self._layout.spans(move.names) if move.weight_decay else ():
            weights = _with(weights, at, weights[at] * (1 - rate * move.weight_decay))
        if isinstance(rule := move.rule, Adam):
            adam = optax.scale_by_adam(*rule.betas, eps=rule.eps)
            for at in self._layout.spans(move.names):
                before = optax.ScaleByAdamState(state.steps // move.every - 1, mean[at], variance[at])
                update, after = adam.update(gradient[at], before)
                weights = _with(weights, at, weights[at] - rate * update)
                mean, variance = _with(mean, at, after.mu), _with(variance, at, after.nu)
        else:
            index, arrays = self._objective.library_moves.index(move), self._arrays(move, weights)
            update = _transformation(rule, rate).update
            changes, rules[index] = update(self._arrays(move, gradient), rules[index], arrays, value=loss)
            arrays = optax.apply_updates(arrays, changes)
            for name, (at, _) in self._layout.places(move.names).items():
                weights = _with(weights, at, jnp.ravel(arrays[name]))
        return state._replace(weights=weights, mean=mean, variance=variance, rules=tuple(rules))

    def _arrays(self, move: Move, vector: Array) -> Weights:
        return {name: vector[at].reshape(shape) for name, (at, shape) in self._layout.places(move.names).items()}

    def _first_state(self, move: Move, weights: Array) -> Any:
        """With the dtypes that a step gives it, which a compiled loop must start from."""
        rule = cast(LibraryRule, move.rule)

        def start(weights: Array) -> Any:
            transformation = _transformation(rule, jnp.float32(1e-3))
            first = transformation.init(arrays := self._arrays(move, weights))
            later = jax.eval_shape(partial(transformation.update, value=jnp.float32(0)), arrays, first, arrays)[1]
            return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), first, later)

        try:
            return jax.jit(start, keep_unused=True)(weights)  # or it may run on the default device
        except (TypeError, ValueError, AttributeError) as error:
            raise error if isinstance(error, InputError) else rule.refusal(error) from error


def _transformation(rule: LibraryRule, rate: Array) -> Any:
    make = rule.found_in("Optax", _optimizers()) if isinstance(rule.make, str) else rule.make
    if callable(make):
        name = "lr" if "lr" in inspect.signature(make).parameters else "learning_rate"
        make = make(**{name: rate} | rule.arguments)
    return optax.with_extra_args_support(make)


@cache
def _optimizers() -> dict[str, Any]:
    functions = (each for module in (optax.contrib, optax) for each in inspect.getmembers(module, inspect.isfunction))
    return {name: f for name, f in functions if [*inspect.signature(f).parameters][:1] == ["learning_rate"]}


def _with(vector: Array, at: slice, values: Array) -> Array:
    return values if len(values) == len(vector) else jax.lax.dynamic_update_slice(vector, values, (at.start,))


def _by_path(state: Any) -> Weights:
    return {jax.tree_util.keystr(path): _storable(x) for path, x in jax.tree_util.tree_leaves_with_path(state)}


def _storable(x: Array) -> Array:
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        return np.array(jax.random.key_data(x))
    return np.array(x, np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else x.dtype)


def _restored(saved: Array, like: Array) -> Array:
    if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(saved, impl=jax.random.key_impl(like))
    return saved.astype(like.dtype)


def _devices(platform: str, count: int) -> list[Any]:
    if platform == "cpu":
        return jax_ops.cpu_devices(count)
    if len(devices := jax.devices(platform)) < count:
        raise InputError(f"learners is {count}, but JAX has {len(devices)} {platform} devices")
    return list(devices[:count])
