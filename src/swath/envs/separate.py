"""Separate Gymnasium envs, stepped one after another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from swath import nested
from swath.envs.action_log import MAX_STEPS, ActionLog
from swath.envs.calls import frame_of, mask_method, own_copy
from swath.envs.checks import FROM_OLD_GYM, BadValueError, Checker, as_info, as_rewards, store
from swath.envs.group import DEFAULT, EnvGroup, Event
from swath.episodes.infos import copy_info
from swath.episodes.spaces import MASK_KEY, outline
from swath.errors import InputError
from swath.nested import Array, Nested


class SeparateEnvs(EnvGroup):
    def __init__(self, envs: Sequence[Any], seeds: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        self.envs = envs
        if missing := [each for each in ("observation_space", "action_space") if not hasattr(envs[0], each)]:
            raise InputError(f"{self.name} has no {missing[0]}; set it in __init__")
        self.seeds: list[int | None] = list(seeds)
        """The seed of each env's next reset: only its first has one."""
        self._checker = self.checkers[DEFAULT] = Checker(envs[0].observation_space, envs[0].action_space)
        methods = list(map(mask_method, envs))
        self._mask_methods = methods if self._reads_masks and all(methods) and not self._checker.holds_masks else []
        self._reads_masks &= bool(self._checker.mask_sizes)
        if len({str((outline(env.observation_space), outline(env.action_space))) for env in envs}) > 1:
            raise InputError(f"the envs of {self.name} have different spaces")
        self._has_masks: bool | None = None
        self._log = ActionLog(envs)
        floats = getattr(self._checker.fields, "dtype", np.dtype(int)).kind == "f"
        self._shape = self._checker.fields.shape if floats else None
        self._scalar = int if isinstance(self._checker.fields, Discrete) and self._checker.fields.dtype == int else None
        """With `_shape`: the observations that can be stored with no further check."""

    def reset(self, envs: Array) -> list[Event]:
        observations, infos = self._checker.empty(len(envs)), []
        self.calls += 1
        try:
            for position, index in enumerate(envs.tolist()):
                self.calling = index
                seed, self.seeds[index] = self.seeds[index], None
                options = self.before_reset(index)
                seed = self.reset_seeds.get(index, seed)
                self._log.resetting(index, seed, options)
                given = {} if options is None else {"options": own_copy(options)}
                result = self.envs[index].reset(seed=seed, **given)
                if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
                    raise BadValueError(f"reset must return (observation, info); for an old gym env, {FROM_OLD_GYM}")
                store(observations, position, result[0])
                infos.append(copy_info(result[1]))
            event = self._completed(Event(DEFAULT, envs, {"observations": observations}, infos if any(infos) else []))
        except (Exception, SystemExit) as error:
            raise self._failure(error, envs)  # noqa: B904
        self._set_playing(envs, True)
        return [event]

    def step(self, actions: dict[str, Nested], truncate: bool = False) -> list[Event]:
        playing, envs, shape, chosen = self.playing, self.envs, self._shape, actions[DEFAULT]
        observations, rewards, endings = self._checker.empty(count := len(playing)), [], []
        infos: list[dict[Any, Any]] = []
        # An env may change the action that it is given, which must not change the stored one.
        chosen = chosen.copy() if type(chosen) is np.ndarray else nested.unbatch(nested.map_leaves(np.array, chosen))
        ndarray, scalar, keeps_infos = np.ndarray, self._scalar, self._keep_infos
        self.ticks += 1
        self.calls += 1
        try:
            for position, index in enumerate(playing.tolist()):
                self.calling = index
                result = envs[index].step(chosen[position])
                try:
                    observation, reward, terminated, truncated, info = result
                except ValueError:
                    raise BadValueError("step must return (observation, reward, terminated, truncated, info)") from None
                if observation.shape == shape if type(observation) is ndarray else type(observation) is scalar:
                    observations[position] = observation
                else:
                    store(observations, position, observation)
                rewards.append(reward.copy() if type(reward) is ndarray else reward)
                if terminated or truncated:
                    endings.append((position, bool(terminated), bool(truncated)))
                if type(info) is not dict:
                    info = as_info(info)
                if info and (keeps_infos or MASK_KEY in info):
                    infos = infos or [{} for _ in range(count)]
                    infos[position] = copy_info(info if keeps_infos else {MASK_KEY: info[MASK_KEY]})
            self.calling = None
            event = Event(DEFAULT, playing, {"observations": observations}, infos, as_rewards(rewards, count))
            if endings or truncate or self.max_episode_length:
                self._mark_endings(event, endings, truncate)
            if infos or self._has_masks is not False or self._keep_frames or self._checker.holds_masks:
                self._completed(event)
            else:
                self._checker.check(observations)
        except (Exception, SystemExit) as error:
            raise self._failure(error, playing)  # noqa: B904
        self._log.stepped(playing, actions[DEFAULT], event.rewards, observations)
        if self.ticks % 256 == 0:
            self._log.forget_all_but(int(self.t[playing].max()))
        if event.ended is not None:
            self._set_playing(playing[event.ended], False)
        return [event]

    def get_state(self) -> dict[str, Any] | str:
        times = [t if playing else None for t, playing in zip(self.t.tolist(), self._is_playing, strict=True)]
        if (envs := self._log.get_state(times)) is None:
            return f"an episode of {self.name} had run for over {MAX_STEPS:,} steps"
        return {"envs": envs, "seeds": self.seeds, "has_masks": self._has_masks}

    def set_state(self, state: dict[str, Any], prepare: Callable[[int], Any]) -> str | None:
        def read(observation: Nested) -> Nested:
            store(column := self._checker.empty(1), 0, observation)
            return column

        try:
            for index, each in enumerate(state["envs"]):
                prepare(index)
                if not self._log.restore(index, each, read):
                    return f"repeating the actions of a running episode led {self.name} somewhere else"
        except Exception as error:
            return f"restoring {self.name} raised {type(error).__name__}: {error}"
        self._log.continue_from(state["envs"])
        self.seeds, self._has_masks = list(state["seeds"]), state["has_masks"]
        self._continue_from({index: each["t"] for index, each in enumerate(state["envs"]) if each["t"] is not None})
        return None

    def _mark_endings(self, event: Event, endings: list[tuple[int, Any, Any]], truncate: bool) -> None:
        if (at_limit := self._at_limit(event.slots, truncate)) is not None:
            at_limit[[ending[0] for ending in endings]] = False
            endings += [(position, False, True) for position in at_limit.nonzero()[0].tolist()]
        if endings:
            ended, terminated, truncated = zip(*endings, strict=True)
            event.ended = np.array(ended)
            event.terminated, event.truncated = np.array(terminated, bool), np.array(truncated, bool)

    def _completed(self, event: Event) -> Event:
        """Add masks and frames, and check everything."""
        if self._mask_methods and self._has_masks is not False:
            self._ask_for_masks(event)
        if self._has_masks is None:
            self._has_masks = self._reads_masks and any(MASK_KEY in info for info in event.infos)
        if self._has_masks or (event.infos and self._reads_masks):
            self._read_masks(event)
        if self._keep_frames:
            event.columns["frames"] = self._stacked_frames([frame_of(self.envs[i], self.name) for i in event.slots])
        if not self._keep_infos:
            event.infos = []
        self.calling = None
        return self._checked(event)

    def _ask_for_masks(self, event: Event) -> None:
        """An env need not answer once its episode is over, since sb3-contrib never asks then."""
        assert isinstance(event.infos, list)
        event.infos = event.infos or [{} for _ in event.slots]
        for position, (index, info) in enumerate(zip(event.slots.tolist(), event.infos, strict=True)):
            if MASK_KEY not in info:
                self.calling = index
                try:
                    info |= copy_info({MASK_KEY: self._mask_methods[index]()})
                except Exception:
                    if event.ended is None or position not in event.ended:
                        raise

    def _read_masks(self, event: Event) -> None:
        assert isinstance(event.infos, list)
        if not self._has_masks:
            for position, info in enumerate(event.infos):
                if MASK_KEY in info:
                    raise BadValueError(f"the info has an {MASK_KEY}, but that of the first reset had none", position)
            return
        given = [info.get(MASK_KEY) for info in event.infos or [{}] * len(event.slots)]
        for position in [position for position, mask in enumerate(given) if mask is None]:
            if event.ended is None or position not in event.ended:
                raise BadValueError(f"the info has no {MASK_KEY}, but that of the first reset had", position)
            given[position] = np.ones(sum(self._checker.mask_sizes), bool)
        event.columns["action_masks"] = self._checker.read_masks(given)
