"""What a worker sees of its envs: a group that is stepped as one and reports events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from swath.envs.calibration import Calibration
from swath.envs.checks import BadValueError, Checker
from swath.envs.closing import close_envs
from swath.envs.setters.binding import Setter, bind, rule_finder
from swath.envs.setters.routes import Rule
from swath.episodes import spaces
from swath.episodes.infos import Infos
from swath.errors import EnvError, EnvOutputError, InputError, SwathError
from swath.nested import Array, Nested

DEFAULT = "default"
"""The name of the policy, where there is only one."""


@dataclass(slots=True)
class Event:
    """New observations for some of one policy's slots. A slot holds one agent's running episode."""

    policy: str
    slots: Array
    columns: dict[str, Nested]
    """`observations`, and `action_masks` from the infos and `frames` if there are any."""
    infos: list[dict[Any, Any]] | Infos
    """One for each of `slots`, or none if all are empty; or columns, by position in `slots`."""
    rewards: Array | None = None
    """What each slot's last action earned. None if these are the first observations of episodes."""
    ended: Array | None = None
    """The positions whose episodes ended, if any did."""
    terminated: Array | None = None
    truncated: Array | None = None
    """For each of `ended`."""
    agents: Array | None = None
    """With first observations in a game of several agents: whose they are."""
    action_masks: Array | None = None
    """Flat booleans, whether the observation or the info gave them."""

    def end(self, terminated: Array, truncated: Array) -> None:
        """From flags for each of `slots`."""
        if len(ended := (terminated | truncated).nonzero()[0]):
            self.ended, self.terminated, self.truncated = ended, terminated[ended], truncated[ended]

    @property
    def offers_masks(self) -> bool:
        """Whether the observations or the infos have masks, be they of use or not."""
        holders = self.infos if isinstance(self.infos, list) else [self.infos]
        return any(isinstance(x, dict) and spaces.MASK_KEY in x for x in (self.columns["observations"], *holders))


@dataclass(frozen=True)
class Spaces:
    """What a policy must know of an env."""

    observation: gymnasium.Space[Any]
    action: gymnasium.Space[Any]
    masked: bool = False
    """Whether the env gives action masks."""
    calibration: Calibration = field(default_factory=Calibration, compare=False)


def _nothing(env: int) -> None:
    """Comes before a reset where nothing varies."""


class EnvGroup(ABC):
    """A worker's envs. Each is playing an episode or waiting for a reset. Slot `s` is in env `s % count`."""

    can_idle = True
    """Whether an env can wait while the others step."""
    has_own_streams = True
    """Whether each env has random streams of its own, which do not depend on the others in its worker."""
    is_functional = False
    """Whether these are copies of a `JaxEnv` with one agent."""

    def __init__(
        self,
        name: str,
        indices: range,
        max_episode_length: int | None,
        action_masks: bool,
        keep_infos: bool,
        keep_frames: bool = False,
    ) -> None:
        self.name, self.indices, self.count = name, indices, len(indices)
        self.max_episode_length = max_episode_length
        self._reads_masks, self._keep_infos, self._keep_frames = action_masks, keep_infos, keep_frames
        self.checkers: dict[str, Checker] = {}
        self.slots: dict[str, int] = {}
        """How many slots a policy needs, where that is not one for each env."""
        self.episode_ids = np.zeros(self.count, np.int64)
        """Of each env's latest episode. The worker keeps count."""
        self.envs: Sequence[Any] = ()
        """The single envs, if each can be reached."""
        self.batched: Any = None
        """Or else the one object that stands for them all."""
        self.before_reset: Callable[[int], dict[str, Any] | None] = _nothing
        """Called with an env's index. Gives the options of its reset, or in a batch its parameters."""
        self.reset_seeds: dict[int, int] = {}
        """By env: the seed that `before_reset` has chosen for its next reset, if any."""
        self.ticks = 0
        """How many times the group has stepped."""
        self.calling: int | None = None
        """The env whose call is under way, for errors and for the watchdog."""
        self.calls = 0
        """With `calling`, changes whenever a call returns."""
        self._began = np.zeros(self.count, np.int64)
        self._is_playing = np.zeros(self.count, bool)
        self._set_playing([], False)

    @abstractmethod
    def reset(self, envs: Array) -> list[Event]:
        """Start episodes in these waiting envs."""

    @abstractmethod
    def step(self, actions: dict[str, Nested], truncate: bool = False) -> list[Event]:
        """Step every playing env, given each policy's actions for its `turns`. `truncate` ends every episode."""

    def close(self) -> None:
        close_envs({f"{self.name} (env {index})": env for index, env in zip(self.indices, self.envs, strict=True)})

    @abstractmethod
    def get_state(self) -> dict[str, Any] | str:
        """What brings a fresh group to this point, or else why nothing can."""

    @abstractmethod
    def set_state(self, state: dict[str, Any], prepare: Callable[[int], Any]) -> str | None:
        """Call `prepare` for each env and bring it to the saved point. Returns why, if that fails."""

    @property
    def varies(self) -> bool:
        return self.before_reset is not _nothing

    @property
    def simulator(self) -> Any:
        """An env that shows which parameters they all take."""
        return self.envs[0] if self.envs else self.batched

    def setters(self, names: Sequence[str]) -> list[Setter]:
        """For each env, what gives it the values of these parameters before a reset."""
        return [bind(env, names) for env in self.envs] or [dict] * self.count

    def check_values(self, name: str, values: Array) -> None:
        """Refuse values for a parameter, if they make no sense."""
        if (rule := self._rule_of(name)) is not None:
            has_ends = values.dtype.kind in "biu" or (values.dtype.kind == "f" and not rule.is_whole)
            for value in (values.min(), values.max()) if has_ends else np.unique(values):
                rule.check(name, value.item())

    @cached_property
    def _rule_of(self) -> Callable[[str], Rule | None]:
        return rule_finder(self.simulator)

    @property
    def ready(self) -> Array:
        """The waiting envs that can be reset now."""
        return self.waiting

    @property
    def t(self) -> Array:
        """How many steps each env's episode has had."""
        return self.ticks - self._began

    def expects_masks(self, policy: str) -> bool:
        """Whether a policy that has not been shown an observation yet will get action masks."""
        return False

    def abandon(self) -> None:
        """Give up every running episode."""
        self._set_playing(self.playing, False)

    def where(self, env: int | None) -> str:
        """An env and its present step, for messages."""
        if env is None:
            return self.name
        moment = f"step {self.t[env]} of its episode" if self._is_playing[env] else "reset"
        return f"{self.name} (env {self.indices[env]}) at {moment}"

    def _set_playing(self, envs: Any, playing: bool) -> None:
        self._is_playing[envs] = playing
        if playing:
            self._began[envs] = self.ticks
        self.playing, self.waiting = self._is_playing.nonzero()[0], (~self._is_playing).nonzero()[0]
        self.turns: dict[str, Array] = {DEFAULT: self.playing} if len(self.playing) else {}

    def _values_for(self, envs: Array) -> dict[str, Array]:
        """In a batch: the parameters of the episodes that these envs are about to begin."""
        rows = [self.before_reset(env) or {} for env in envs.tolist()] if self.varies else []
        columns = {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}
        for name, column in columns.items():
            self.check_values(name, column)
        return columns

    def _continue_from(self, times: dict[int, int]) -> None:
        """These envs have been brought to so many steps into an episode."""
        self._set_playing(list(times), True)
        self._began[list(times)] -= np.array(list(times.values()), np.int64)

    def _at_limit(self, envs: Array, truncate: bool) -> Array | None:
        """Which of `envs` must be truncated now, or None if none can be."""
        if truncate:
            return np.ones(len(envs), bool)
        return None if self.max_episode_length is None else self.t[envs] >= self.max_episode_length

    def _stacked_frames(self, frames: Sequence[Any]) -> Array:
        if not all(isinstance(frame, np.ndarray) for frame in frames):
            raise InputError(f"{self.name} renders no frames; make it with render_mode='rgb_array'")
        return np.array(frames)

    def _checked(self, event: Event) -> Event:
        checker = self.checkers[event.policy]
        checker.check(event.columns["observations"])
        if checker.mask_sizes and (masks := spaces.action_masks(event.columns)) is not None:
            checker.check_masks(masks, event.ended)
            event.action_masks = masks
        return event

    def _failure(self, error: BaseException, envs: Array) -> BaseException:
        """The error to raise for one caught while stepping or checking `envs`."""
        env, self.calling = self.calling, None
        if isinstance(error, SwathError):
            return error
        if not isinstance(error, BadValueError):
            failure = EnvError(f"{self.where(env)} raised {type(error).__name__}: {error}")
            failure.__cause__ = error
            return failure
        env = env if error.position is None else envs[error.position] % self.count
        return EnvOutputError(f"{self.where(env)}: {error}")
