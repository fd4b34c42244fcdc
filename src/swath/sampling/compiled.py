"""Compiled sampling: a fragment of resets, connectors, policy, explorer and env as one `scan`."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from swath import nested
from swath.envs.checks import store
from swath.envs.functional.copies import States, Values, as_pairs, narrow, where
from swath.envs.functional.group import JaxEnvs
from swath.episodes import spaces
from swath.episodes.rows import STATE
from swath.errors import InputError
from swath.frameworks import jax_ops
from swath.nested import Array, Nested
from swath.networks.noise import Noise
from swath.policies.history import Past
from swath.policies.protocol import arrays_of
from swath.sampling.link import State
from swath.sampling.runner import PolicyRunner
from swath.sampling.variation import Variation

_BELOW_ONE = np.nextafter(np.float32(1), np.float32(0))


class Carry(NamedTuple):
    states: States
    values: Values
    past: Past
    linked: State
    ids: Array
    t: Array
    waiting: Array
    resets: Array
    """How many each env has had in this fragment."""


class CompiledFragments:
    """Takes the steps that `Worker.step` would, from the same random streams, and leaves the same records.

    Making one raises an `InputError` that says why, if the runner's policy cannot be compiled.
    """

    def __init__(self, envs: JaxEnvs, runner: PolicyRunner, variation: Variation) -> None:
        self._envs, self._runner, self._variation = envs, runner, variation
        self.policy, self._link, self._checker = runner.policy, runner.link, runner.link.checker
        self._noise_calls: dict[Any, Counter[tuple[str, int]]] = {}
        model = getattr(getattr(self.policy, "policy", self.policy), "model", None)  # perhaps inside an explorer
        convolves_on = envs.batch.device if getattr(model, "convolves", False) else None
        self._scan = jax_ops.compiled(self._fragment, convolves_on, static_argnames="limit")
        self._calls_of(arrays_of(self.policy))

    def run(self, steps: int, total_envs: int) -> None:
        envs, runner, batch = self._envs, self._runner, self._envs.batch
        arrays, upcoming = arrays_of(self.policy), self._variation.ahead(steps, total_envs)
        coming, linked = upcoming.shared | upcoming.own, self._variation.linked(self._link.shown)
        unset = {name: np.array(self._variation.default(name)) for name in linked if name not in coming}
        runner.make_room({name: (coming | unset)[name] for name in linked})
        noise = {call: _numbers(runner.noise, *call, steps, count) for call, count in self._calls_of(arrays).items()}
        for name, column in (coming | unset).items():
            batch.make_room(name, column.dtype)
        waiting, zeros = np.zeros(envs.count, bool), np.zeros(envs.count, np.int32)
        waiting[envs.waiting] = True
        times = as_pairs(envs.episode_ids), envs.t.astype(np.int32), waiting, zeros
        carry = Carry(batch.states, batch.values, runner.history.past, runner.linked, *times)
        with jax.default_device(batch.device), _in_32_bits():
            by_step = noise, upcoming.shared, upcoming.truncates
            carry, results = self._scan(arrays, carry, upcoming.own, by_step, limit=envs.max_episode_length)
        began, first, outcome, truncated, actions, extras, shown = nested.map_leaves(np.asarray, results)
        batch.states, batch.values = carry.states, nested.map_leaves(np.array, carry.values)

        begun, stepped = envs.catch_up(began, first, outcome, truncated)
        if runner.linked:
            runner.linked = nested.map_leaves(np.array, carry.linked)
            for event, seen, rows in zip((begun, stepped), shown, (began, np.ones_like(began)), strict=True):
                event.columns = {"observations": self._checker.empty(len(event.slots))}
                store(event.columns["observations"], ..., nested.take(seen, rows))
        runner.history.continue_from(carry.past, self._masks(nested.take(outcome.seen.observations, -1)))
        moments, by_env = np.flatnonzero(began) // envs.count, begun.slots.argsort(kind="stable")
        ids = envs.episode_ids[begun.slots] + 1
        ids[by_env] += np.arange(len(ids)) - begun.slots[by_env].searchsorted(begun.slots[by_env])
        envs.episode_ids += np.asarray(carry.resets)
        records = self._variation.catch_up(begun.slots, upcoming.periods[moments])
        whose = {"episode_id": ids, "env": begun.slots + envs.indices[0]}
        flat = nested.map_leaves(lambda x: x.reshape(steps * envs.count, *x.shape[2:]), (actions, extras))
        runner.record_fragment(begun, moments, records, whose, stepped, *flat)

    def _fragment(self, arrays: Nested, carry: Carry, drawn: Values, by_step: Nested, limit: int | None) -> Any:
        carry = carry._replace(states=self._envs.batch.copies.fitted(carry.states, carry.values))
        return jax.lax.scan(partial(self._step, arrays, drawn, limit), carry, by_step)

    def _step(self, arrays: Nested, drawn: Values, limit: int | None, carry: Carry, now: Nested) -> tuple[Carry, Any]:
        copies, (noise, shared, truncates) = self._envs.batch.copies, now
        states, values, past, linked, ids, t, begins, resets = carry

        def reset() -> Any:
            lower = ids[:, 1] + begins
            new_ids = jnp.stack([ids[:, 0] + (lower < ids[:, 1]), lower], axis=1)
            fresh = shared | {name: x[jnp.arange(len(x)), resets] for name, x in drawn.items()}
            own = values | {
                name: jnp.where(begins, x, values[name]).astype(values[name].dtype) for name, x in fresh.items()
            }
            return new_ids, own, *copies.reset(states, new_ids, own, begins)

        def go_on() -> Any:
            return ids, values, states, jax.tree.map(jnp.zeros_like, jax.eval_shape(reset)[-1])

        # A reset may cost as much as a step, and in many envs most steps need none.
        ids, values, states, first = jax.lax.cond(begins.any(), reset, go_on)
        begun, opening = self._link.begun(linked, first.observations, values)
        past, linked = where(begins, (past.begun(opening), begun), (past, linked))
        actions, extras, linked, given = self._act(arrays, past, linked, _Dealt(noise))
        t = jnp.where(begins, 0, t)
        states, outcome = copies.step(states, ids, t, given, values)
        linked, seen = self._link.advanced(linked, outcome.seen.observations)
        past = past.advanced(actions, extras.get(STATE), seen, outcome.rewards)
        truncated = ~outcome.terminated & (truncates if limit is None else truncates | (t + 1 >= limit))
        carry = Carry(states, values, past, linked, ids, t + 1, outcome.terminated | truncated, resets + begins)
        return carry, (begins, first, outcome, truncated, actions, extras, (opening, seen) if linked else None)

    def _act(self, arrays: Nested, past: Past, linked: State, noise: Any) -> tuple[Nested, ...]:
        """The actions and extras to store, the link's new state, and the actions for the env."""
        policy, space = self.policy.with_arrays(arrays), self._checker.action_space
        actions, extras = policy.act(view := past.view(self._masks(past.present), cast(Noise, noise), space))
        fields = spaces.fields(space, "action")
        actions = nested.map_leaves(lambda field, x: jnp.asarray(x, narrow(field.dtype)), fields, actions)
        to_env = getattr(policy, "to_env", None)
        return actions, extras, *self._link.sent(linked, actions if to_env is None else to_env(actions), view)

    def _masks(self, observations: Nested) -> Array | None:
        return spaces.action_masks({"observations": observations}) if self._checker.mask_sizes else None

    def _calls_of(self, arrays: Nested) -> Counter[tuple[str, int]]:
        """How often a step asks for noise of each kind and size, which is found by tracing one."""
        if (structure := jax.tree.structure((arrays, self._runner.linked))) not in self._noise_calls:
            noise = _Dealt(None, self._envs.count)
            try:
                with _in_32_bits():
                    jax.eval_shape(
                        partial(self._act, noise=noise), arrays, self._runner.history.past, self._runner.linked
                    )
            except InputError:
                raise
            except Exception as error:
                words = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
                raise InputError(f"acting needs NumPy, and fails under JAX with {words}") from None
            self._noise_calls[structure] = noise.calls
        return self._noise_calls[structure]


class _Dealt:
    """The noise of one step, drawn beforehand. Without any, it gives zeros for `count` agents, and counts the calls."""

    def __init__(self, numbers: dict[tuple[str, int], Array] | None, count: int = 0) -> None:
        self._numbers, self._count, self.calls = numbers, count, Counter[tuple[str, int]]()
        kinds = "uniform", "normal", "gumbel", "held"
        self.uniform, self.normal, self.gumbel, self.held = (partial(self._next, kind) for kind in kinds)

    def generator(self) -> None:
        raise InputError("noise.generator() draws in NumPy")

    def _next(self, kind: str, size: int) -> Array:
        self.calls[call := (kind, int(size))] += 1
        return jnp.zeros((self._count, size)) if self._numbers is None else self._numbers[call][self.calls[call] - 1]


def _numbers(noise: Noise, kind: str, size: int, steps: int, calls: int) -> Array:
    numbers = noise.several(kind, size, steps * calls).astype(np.float32, copy=False)
    numbers = np.minimum(numbers, _BELOW_ONE) if kind in ("uniform", "held") else numbers
    return numbers.reshape(steps, calls, *numbers.shape[1:])


@contextmanager
def _in_32_bits() -> Iterator[None]:
    """Code that also runs in NumPy asks for the dtypes of spaces, which may have 64."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Explicitly requested dtype")
        yield
