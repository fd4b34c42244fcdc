"""An env that vectorises itself, in any of Gymnasium's autoreset modes."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from swath import nested
from swath.envs.calls import mask_method
from swath.envs.checks import BadValueError, Checker, as_info, as_rewards, store
from swath.envs.closing import close_envs
from swath.envs.group import DEFAULT, EnvGroup, Event
from swath.episodes import infos as info_columns
from swath.episodes import spaces
from swath.episodes.infos import InfoColumn, Infos, copy_info
from swath.errors import EnvOutputError, InputError
from swath.nested import Array, Nested

ALL = -1
"""The env being called, when one call serves them all."""


class VectorEnvs(EnvGroup):
    """The modes differ in when a first observation arrives. It is held here until the worker asks to reset."""

    can_idle = False

    def __init__(self, env: Any, seed: int, **options: Any) -> None:
        super().__init__(**options)
        name = self.name
        if env.num_envs != self.count:
            raise InputError(f"{name} has {env.num_envs} envs, so set vector: true and envs_per_worker: {env.num_envs}")
        self.env = env
        self._seed: int | None = seed
        # Some classes write the mode into metadata that all their instances share.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if mode is None:
            raise InputError(f"{name} does not say when it resets: set its metadata['autoreset_mode']")
        self._mode = AutoresetMode(mode)
        self._resets_some = self._mode is AutoresetMode.DISABLED or isinstance(
            env.unwrapped, SyncVectorEnv | AsyncVectorEnv
        )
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
        self._restarted[:] = self._restarting[:] = False

    def reset(self, envs: Array) -> list[Event]:
        held, checking = self._restarted[envs], envs
        self.calls += 1
        try:
            events = [self._event(envs[held], *self._held)] if self._held and held.any() else []
            if not held.all():
                mask = np.zeros(self.count, bool)
                mask[envs[~held]] = True
                seed, self._seed, self.calling = self._seed, None, ALL
                observations, infos = self.env.reset(seed=seed, options=None if mask.all() else {"reset_mask": mask})
                infos = self._with_masks(infos)
                self.calling = None
                events.append(self._event(envs[~held], self._copy(observations), _columns(infos)))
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
            nested.map_leaves(lambda full, part: full.__setitem__(playing, part), self._actions, actions[DEFAULT])
        self.ticks += 1
        self.calls += 1
        try:
            self.calling = ALL
            *result, infos = self.env.step(nested.map_leaves(np.array, self._actions))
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

    def where(self, env: int | None) -> str:
        return f"{self.name} at batched step {self.ticks}" if env == ALL else super().where(env)

    def _with_masks(self, given: Any) -> dict[Any, Any]:
        infos = as_info(given)
        if self._mask_method and spaces.MASK_KEY not in infos:
            infos[spaces.MASK_KEY] = self._mask_method()
        if self._has_masks is None:
            self._has_masks = self._reads_masks and spaces.MASK_KEY in infos
        elif self._reads_masks and not self._has_masks and spaces.MASK_KEY in infos:
            raise BadValueError(f"the info has an {spaces.MASK_KEY}, but that of the first reset had none")
        return infos

    def _read_step(
        self, truncate: bool, infos: Any, observations: Nested, rewards: Array, terminated: Array, truncated: Array
    ) -> Event:
        playing = self.playing
        rewards, terminated, truncated = np.ravel(rewards), np.ravel(terminated) != 0, np.ravel(truncated) != 0
        if not rewards.shape == terminated.shape == truncated.shape == (self.count,):
            raise BadValueError(f"rewards, terminated and truncated must each have shape ({self.count},)")
        done = terminated | truncated
        self._held = seen = self._copy(observations), _columns(infos)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._restarted, self._restarting = self._restarting, done
        elif self._mode is AutoresetMode.SAME_STEP and done.any():
            self._restarted, seen = done, self._with_finals(*seen, infos, done)

        event = self._event(playing, *seen)
        event.rewards = as_rewards(rewards[playing], len(playing))
        terminated, truncated = terminated[playing], truncated[playing]
        if (at_limit := self._at_limit(playing, truncate)) is not None:
            truncated |= at_limit & ~terminated
        if len(ended := (terminated | truncated).nonzero()[0]):
            event.ended, event.terminated, event.truncated = ended, terminated[ended], truncated[ended]
            if self._has_masks:  # as on separate envs, a final observation without a mask allows every action
                given = info_columns.take(seen[1], playing, self.count).get(spaces.MASK_KEY, [()])[0]
                event.columns["action_masks"][np.setdiff1d(ended, given)] = True
        return self._checked(event)

    def _with_finals(self, observations: Nested, columns: Infos, infos: Any, done: Array) -> tuple[Nested, Infos]:
        """Put each ended episode's last observation and info in the place of the reset's."""
        if "final_obs" not in infos:
            raise BadValueError("an episode ended, but the info has no final_obs")
        observations, finals = nested.map_leaves(np.array, observations), infos["final_obs"]
        for index in done.nonzero()[0]:
            store(observations, index, nested.take(finals, index), "final_obs")
        running = {key: _where(column, ~done) for key, column in columns.items()}
        last = {key: _where(column, done) for key, column in _columns(infos.get("final_info", {})).items()}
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


def _where(column: InfoColumn, wanted: Array) -> InfoColumn:
    keep = wanted[column.rows]
    return InfoColumn(column.rows[keep], column.values[keep])


def _columns(infos: dict[str, Any]) -> Infos:
    """Gymnasium's batched infos, where `_key` says which envs have `key`, as sparse columns."""
    columns, skipped = {}, {"final_obs", "final_info", *(f"_{key}" for key in infos)}
    for key, values in infos.items():
        if key in skipped:
            continue
        if isinstance(values, tuple) and values and all(getattr(part, "ndim", 0) > 1 for part in values):
            values = list(zip(*values, strict=False))  # batched part by part, like a Tuple space
        if isinstance(values, dict):
            inner = _columns(values)
            count = max((int(column.rows.max(initial=-1)) + 1 for column in inner.values()), default=0)
            values = np.array(info_columns.to_dicts(inner, count), object)
        elif isinstance(values, list | tuple):
            values = np.fromiter(values, object, len(values))
        elif key == spaces.MASK_KEY:
            values = np.asarray(values)
        if isinstance(values, np.ndarray) and values.ndim:
            rows = np.flatnonzero(infos[f"_{key}"]) if f"_{key}" in infos else np.arange(len(values))
            kept = values[rows[rows < len(values)]]
            if kept.dtype == object:
                kept = np.fromiter(copy_info(dict(enumerate(kept))).values(), object, len(kept))
            columns[key] = InfoColumn(rows[: len(kept)], kept)
    return columns
