"""An env that vectorises itself, in any of Gymnasium's autoreset modes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from swath import nested
from swath.envs.action_log import generator_state, set_generator
from swath.envs.batched.arrays import as_columns, on_host, placed_like, restored, rows_where
from swath.envs.batched.controls import Controls
from swath.envs.calls import mask_method
from swath.envs.checks import BadValueError, Checker, as_info, as_rewards, store
from swath.envs.closing import close_envs
from swath.envs.group import DEFAULT, EnvGroup, Event
from swath.episodes import infos as info_columns
from swath.episodes import spaces
from swath.episodes.infos import InfoColumn, Infos
from swath.errors import EnvOutputError, InputError
from swath.nested import Array, Nested

ALL = -1
"""The env being called, when one call serves them all."""


def holds_single_envs(env: Any) -> bool:
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


class _Options(dict[str, Any]):
    """An env that reads these may give anything for the envs that it leaves alone, such as new noise or zeros."""

    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read = True
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, default: Any = None) -> Any:
        self.was_read = True
        return super().pop(key, default)


class VectorEnvs(EnvGroup):
    """The modes differ in when a first observation arrives. It is held here until the worker asks to reset."""

    can_idle = False

    def __init__(self, env: Any, seed: int | list[int], **options: Any) -> None:
        """`seed` is a list for Gymnasium's classes that hold single envs."""
        super().__init__(**options)
        name = self.name
        if env.num_envs != self.count:
            raise InputError(f"{name} has {env.num_envs} envs, so set vector: true and envs_per_worker: {env.num_envs}")
        self.env, self.batched = env, Controls(env, name)
        self._seed: int | list[int] | None = seed
        self.has_own_streams = isinstance(seed, list)
        # Some classes write the mode into metadata that all their instances share.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if mode is None:
            raise InputError(f"{name} does not say when it resets: set its metadata['autoreset_mode']")
        self._mode = AutoresetMode(mode)
        self._resets_some = self._mode is AutoresetMode.DISABLED or holds_single_envs(env)
        # Without shared memory, Gymnasium's class resets an ended env at the next step even if it has been reset.
        self._forgets_resets = isinstance(env.unwrapped, AsyncVectorEnv) and not env.unwrapped.shared_memory
        if type(env) is AsyncVectorEnv and self._mode is AutoresetMode.NEXT_STEP and not self._forgets_resets:
            self._mode = AutoresetMode.DISABLED  # no env then sits out a step
        if self.max_episode_length is not None and not self._resets_some:
            raise InputError(f"{name} cannot reset one env alone, so max_episode_length cannot truncate it")
        self._checker = self.checkers[DEFAULT] = Checker(env.single_observation_space, env.single_action_space)
        self._mask_method = mask_method(env) if self._reads_masks and not self._checker.holds_masks else None
        self._reads_masks &= bool(self._checker.mask_sizes)
        self._has_masks: bool | None = None
        self._actions = nested.map_leaves(
            lambda space: np.repeat(np.asarray(space.sample(), space.dtype)[None], self.count, axis=0),
            spaces.fields(env.single_action_space, "action"),
        )
        self._example: Any = None
        """An array that the env has returned, beside which its actions go."""
        self._held: tuple[Nested, Infos] | None = None
        """The newest observations and infos, which are the first ones of envs that are `_restarted`."""
        self._restarted = np.zeros(self.count, bool)
        self._restarting = np.zeros(self.count, bool)
        """Envs that will spend the next step on a reset."""

    @property
    def ready(self) -> Array:
        is_capped = self.max_episode_length and not self._resets_some  # an env that was cut off waits for the others
        if is_capped and (len(self.playing) or (self._restarted | self._restarting).any()):
            return self.waiting[self._restarted[self.waiting]]
        return self.waiting[~self._restarting[self.waiting]]

    def abandon(self) -> None:
        super().abandon()
        self._restarted[:] = False
        self._restarting &= self._forgets_resets

    def reset(self, envs: Array) -> list[Event]:
        held, checking = self._restarted[envs], envs
        self.calls += 1
        try:
            events = [self._event(envs[held], *self._held)] if self._held and held.any() else []
            if not held.all():
                events.append(self._event(envs[~held], *self._reset_now(envs[~held])))
            for event in events:
                checking = event.slots
                self._checked(event)
        except (Exception, SystemExit) as error:
            raise self._failure(error, checking)  # noqa: B904
        self._restarted[envs] = False
        self._set_playing(envs, True)
        return events

    def step(self, actions: dict[str, Nested], truncate: bool = False) -> list[Event]:
        playing = self.playing
        if DEFAULT in actions:
            nested.put(self._actions, playing, actions[DEFAULT])
        self.ticks += 1
        self.calls += 1
        try:
            self.calling = ALL
            if self.varies and len(restarting := self._restarting.nonzero()[0]):
                self.batched.set_parameters(self._values_for(restarting), restarting)
            *result, infos = on_host(self.env.step(placed_like(self._actions, self._example)))
            infos = self._with_masks(infos)
            self.calling = None
            event = self._read_step(truncate, infos, *result)
        except (Exception, SystemExit) as error:
            raise self._failure(error, playing)  # noqa: B904
        if event.ended is not None:
            self._set_playing(playing[event.ended], False)
        return [event] if len(playing) else []

    def close(self) -> None:
        close_envs({self.name: self.env})

    def get_state(self) -> dict[str, Any] | str:
        if self.batched.stateful is None:
            return f"{self.name} is a vector env without the methods get_state and set_state"
        observations, infos = self._held or (None, {})
        held = observations, {key: tuple(column) for key, column in infos.items()}
        return {
            "own": on_host(self.batched.stateful.get_state()),
            "generator": generator_state(self.env.unwrapped),
            "times": dict(zip(self.playing.tolist(), self.t[self.playing].tolist(), strict=True)),
            "resets": (self._seed, self._restarted, self._restarting),
            "held": held if self._restarted.any() else None,
            "actions": self._actions,
        }

    def set_state(self, state: dict[str, Any], prepare: Callable[[int], Any]) -> str | None:
        if self.batched.stateful is None or "own" not in state:
            return f"{self.name} is not the kind of env that it was"
        try:
            for env in range(self.count):
                values = {name: np.array([value]) for name, value in (prepare(env) or {}).items()}
                self.batched.set_parameters(values, np.array([env]))
            self._take_first(*self.env.reset(seed=0))
            self.batched.stateful.set_state(restored(state["own"], self.batched.stateful.get_state()))
        except Exception as error:
            return f"restoring {self.name} raised {type(error).__name__}: {error}"
        set_generator(self.env.unwrapped, state["generator"])
        (self._seed, self._restarted, self._restarting), self._actions = state["resets"], state["actions"]
        if held := state["held"]:
            self._held = held[0], {key: InfoColumn(*column) for key, column in held[1].items()}
        self._continue_from(state["times"])
        return None

    def where(self, env: int | None) -> str:
        return f"{self.name} at batched step {self.ticks}" if env == ALL else super().where(env)

    def _reset_now(self, envs: Array) -> tuple[Nested, Infos]:
        mask = np.zeros(self.count, bool)
        mask[envs] = True
        seed, self._seed, self.calling = self._seed, None, ALL
        self.batched.set_parameters(self._values_for(envs), envs)
        options = None if mask.all() else _Options(reset_mask=mask)
        first = self._take_first(*self.env.reset(seed=seed, options=options))
        if options is not None and not options.was_read and self._held is not None:
            pairs = zip(nested.leaves(first[0]), nested.leaves(self._held[0]), strict=True)
            if not all(np.array_equal(now[self.playing], before[self.playing]) for now, before in pairs):
                why = "" if self._resets_some else "Swath resets an ended env again, with its parameters, so "
                raise InputError(
                    f"{self.name} has reset envs in the middle of their episodes; {why}its reset must leave alone "
                    'those that are not in options["reset_mask"]'
                )
        return first

    def _take_first(self, observations: Nested, infos: Any) -> tuple[Nested, Infos]:
        self._example = next(iter(nested.leaves(observations)), None)
        infos, self.calling = self._with_masks(on_host(infos)), None
        return self._copy(on_host(observations)), as_columns(infos)

    def _with_masks(self, given: Any) -> dict[Any, Any]:
        infos = as_info(given)
        if self._mask_method and spaces.MASK_KEY not in infos:
            infos[spaces.MASK_KEY] = on_host(self._mask_method())
        if self._has_masks is None:
            self._has_masks = self._reads_masks and spaces.MASK_KEY in infos
        elif self._reads_masks and not self._has_masks and spaces.MASK_KEY in infos:
            raise BadValueError(f"the info has an {spaces.MASK_KEY}, but that of the first reset had none")
        return infos

    def _read_step(
        self, truncate: bool, infos: Any, observations: Nested, rewards: Array, terminated: Array, truncated: Array
    ) -> Event:
        playing = self.playing
        rewards = np.ravel(rewards)
        terminated, truncated = _flags(terminated, "terminated"), _flags(truncated, "truncated")
        if not rewards.shape == terminated.shape == truncated.shape == (self.count,):
            raise BadValueError(f"rewards, terminated and truncated must each have shape ({self.count},)")
        done = terminated | truncated
        self._held = seen = self._copy(observations), as_columns(infos)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._restarted, self._restarting = self._restarting, done
        elif self._mode is AutoresetMode.SAME_STEP and done.any():
            self._restarted, seen = done & (not self.varies), self._with_finals(*seen, infos, done)
        if truncate and not self._resets_some:  # so that all are reset together
            self._restarted, self._restarting = np.zeros((2, self.count), bool)

        event = self._event(playing, *seen)
        event.rewards = as_rewards(rewards[playing], len(playing))
        terminated, truncated = terminated[playing], truncated[playing]
        if (at_limit := self._at_limit(playing, truncate)) is not None:
            truncated |= at_limit & ~terminated
        event.end(terminated, truncated)
        if event.ended is not None and self._has_masks:  # a final observation without a mask allows every action
            given = info_columns.take(seen[1], playing, self.count).get(spaces.MASK_KEY, [()])[0]
            event.columns["action_masks"][np.setdiff1d(event.ended, given)] = True
        return self._checked(event)

    def _with_finals(self, observations: Nested, columns: Infos, infos: Any, done: Array) -> tuple[Nested, Infos]:
        """Put each ended episode's last observation and info in the place of the reset's."""
        observations, finals = nested.map_leaves(np.array, observations), infos.get("final_obs", ())
        if {len(leaf) for leaf in nested.leaves(finals)} != {self.count}:
            raise BadValueError(
                'an episode ended, so in the mode SAME_STEP info["final_obs"] must have the observations from '
                f"before the reset, with a row for each of the {self.count} envs"
            )
        if all(type(leaf) is np.ndarray and leaf.dtype != object for leaf in nested.leaves(finals)):
            store(last := self._checker.empty(done.sum()), ..., nested.take(finals, done), "final_obs")
            nested.put(observations, done, last)
        else:
            for index in done.nonzero()[0]:
                store(observations, index, nested.take(finals, index), "final_obs")
        running = {key: rows_where(column, ~done) for key, column in columns.items()}
        last = {key: rows_where(column, done) for key, column in as_columns(infos.get("final_info", {})).items()}
        return observations, info_columns.concatenate([(0, running), (0, last)])

    def _copy(self, observations: Nested) -> Nested:
        copied = self._checker.empty(self.count)
        store(copied, ..., observations)
        return copied

    def _event(self, envs: Array, observations: Nested, infos: Infos) -> Event:
        columns = {"observations": nested.map_leaves(lambda leaf: leaf.take(envs, axis=0), observations)}
        infos = info_columns.take(infos, envs, self.count)
        if self._has_masks:
            columns["action_masks"] = np.zeros((len(envs), sum(self._checker.mask_sizes)), bool)
            if spaces.MASK_KEY in infos:
                rows, values = infos[spaces.MASK_KEY]
                try:
                    columns["action_masks"][rows] = self._checker.read_masks(values)
                except BadValueError as error:
                    raise EnvOutputError(f"{self.where(envs[rows[error.position]])}: {error}") from None
        return Event(DEFAULT, envs, columns, infos if self._keep_infos else {})


def _flags(given: Any, name: str) -> Array:
    if (flags := np.ravel(given)).dtype != bool and len(wrong := np.flatnonzero((flags != 0) & (flags != 1))):
        raise BadValueError(f"{name} is {flags[wrong[0]]} in row {wrong[0]}, and must be true or false")
    return flags.astype(bool)
