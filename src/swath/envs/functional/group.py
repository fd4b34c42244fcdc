"""The copies of a `JaxEnv` as a worker's group, stepped from Python or told what a compiled fragment did."""

from collections.abc import Callable
from typing import Any

import numpy as np

from swath import nested
from swath.envs.checks import BadValueError, Checker, as_rewards, store
from swath.envs.functional.batch import JaxBatch, rows_of
from swath.envs.functional.copies import Outcome, Seen
from swath.envs.functional.single import OneCopy
from swath.envs.group import DEFAULT, EnvGroup, Event
from swath.episodes.infos import InfoColumn
from swath.nested import Array, Nested


class JaxGroup(EnvGroup):
    """No call is timed, since it may be compiling, or be a whole fragment."""

    def __init__(self, single: OneCopy, device: str, **options: Any) -> None:
        super().__init__(**options)
        self.batched, self.batch = single, JaxBatch(single.copies, self.count, device)
        self.max_episode_length = min(filter(None, (self.max_episode_length, single.copies.time_limit)), default=None)

    def close(self) -> None:
        pass

    def get_state(self) -> dict[str, Any] | str:
        return self.batch.get_state() | {"playing": self.playing, "t": self.t[self.playing]}

    def set_state(self, state: dict[str, Any], prepare: Callable[[int], Any]) -> str | None:
        if "states" not in state or not self.batch.set_state(state):
            return f"the state of {self.name} has other fields than it had"
        self._continue_from(dict(zip(state["playing"].tolist(), state["t"].tolist(), strict=True)))
        return None

    def _reset_copies(self, envs: Array) -> Seen:
        self.batch.set_values(envs, self._values_for(envs))
        return self.batch.reset(envs, self.episode_ids)

    def _step_copies(self, actions: Nested, truncate: bool) -> tuple[Outcome, Array]:
        """With which of the playing envs are truncated."""
        outcome = self.batch.step(self.playing, self.episode_ids, self.t, actions)
        self.ticks += 1
        at_limit = self._at_limit(self.playing, truncate)
        return outcome, ~outcome.terminated & (False if at_limit is None else at_limit)

    def _event(
        self, policy: str, slots: Array, observations: Nested, endings: tuple[Array, Array, Array] | None = None
    ) -> Event:
        """`endings` are the rewards, `terminated` and `truncated` of a step."""
        event = Event(policy, slots, {"observations": self.checkers[policy].empty(len(slots))}, {})
        store(event.columns["observations"], ..., observations)
        if endings is not None:
            rewards, terminated, truncated = endings
            event.rewards = as_rewards(rewards, len(slots))
            event.end(terminated, truncated)
        return self._checked(event)


class JaxEnvs(JaxGroup):
    is_functional = True

    def __init__(self, single: OneCopy, device: str, **options: Any) -> None:
        super().__init__(single, device, **options)
        self.checkers[DEFAULT] = Checker(single.copies.env.observation_space, single.copies.env.action_space)

    def reset(self, envs: Array) -> list[Event]:
        return [self._begun(envs, self._reset_copies(envs))]

    def step(self, actions: dict[str, Nested], truncate: bool = False) -> list[Event]:
        return [self._stepped(*self._step_copies(actions[DEFAULT], truncate))]

    def catch_up(self, began: Array, first: Seen, outcome: Outcome, truncated: Array) -> tuple[Event, Event]:
        """Take in `(T, B, ...)` results of steps before each of which the waiting envs `began` new episodes.

        Returns all first observations as one event, and all steps as another, each in the order of time.
        """
        (steps, count), openings = began.shape, np.flatnonzero(began)
        flat = nested.map_leaves(lambda x: x.reshape(steps * count, *x.shape[2:]), (first, outcome, truncated))
        try:
            begun = self._event(DEFAULT, openings % count, nested.gather(flat[0].observations, openings))
            stepped = self._step_event(np.tile(np.arange(count, dtype=np.int32), steps), *flat[1:])
        except BadValueError:
            for step in range(steps):  # to name the first that is wrong
                self._begun(envs := np.flatnonzero(began[step]), rows_of(first, (step, envs)))
                self.ticks += 1
                self._stepped(*rows_of((outcome, truncated), step))
            raise
        self._began[begun.slots] = self.ticks + openings // count
        self.ticks += steps
        self._is_playing[:] = True
        self._set_playing(outcome.terminated[-1] | truncated[-1], False)
        return begun, stepped

    def _begun(self, envs: Array, seen: Seen) -> Event:
        try:
            event = self._event(DEFAULT, envs, seen.observations)
        except BadValueError as error:
            raise self._failure(error, envs)  # noqa: B904
        self._set_playing(envs, True)
        return event

    def _stepped(self, outcome: Outcome, truncated: Array) -> Event:
        try:
            event = self._step_event(self.playing, outcome, truncated)
        except BadValueError as error:
            raise self._failure(error, self.playing)  # noqa: B904
        if event.ended is not None:
            self._set_playing(self.playing[event.ended], False)
        return event

    def _step_event(self, envs: Array, outcome: Outcome, truncated: Array) -> Event:
        event = self._event(DEFAULT, envs, outcome.seen.observations, (outcome.rewards, outcome.terminated, truncated))
        if self._keep_infos:
            event.infos = {key: InfoColumn(np.arange(len(envs)), x) for key, x in outcome.infos.items()}
        return event
