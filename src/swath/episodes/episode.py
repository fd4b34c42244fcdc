"""`Episode`: one chunk of one agent's episode, with getters that reach into its lookback."""

import builtins
import uuid
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Self, Unpack

import numpy as np
from gymnasium import Space

from swath import nested
from swath.episodes.lookback import Get, Index, Series, Set, as_reward, copy_items, same_values
from swath.errors import InputError, suggest, whole_number
from swath.nested import Nested

_DATA = ("observations", "actions", "rewards", "infos", "extra_model_outputs", "frames")


class Episode:
    """One agent's episode, or a chunk of it. It may also hold `lookback` earlier steps, which do not count as its own.

    Step i is observation i, the action taken on it, the reward that followed and the model's extra outputs.
    Observations, infos and frames have one item more, for what was seen after the last step. Lists given to
    the constructor are copied, and their first `len_lookback_buffer` items are the lookback.

    Index 0 is the chunk's first item, and negative indices run from its end back into the lookback. Asked for
    several items, a getter gives a list, or batched arrays after `to_numpy`. Change items through setters.

    >>> episode = Episode(observations=[10, 11, 12], actions=[0, 1], rewards=[0.5, 2], len_lookback_buffer=1)
    >>> len(episode), episode.get_return(), episode.get_observations(), episode.get_observations(-3)
    (1, 2.0, [11, 12], 10)
    """

    is_terminated: bool
    is_truncated: bool

    def __init__(
        self,
        id_: str | None = None,
        *,
        agent_id: Any = None,
        observations: Any = None,
        actions: Any = None,
        rewards: Any = None,
        infos: Any = None,
        extra_model_outputs: Mapping[str, Any] | None = None,
        frames: Any = None,
        terminated: bool = False,
        truncated: bool = False,
        t_started: int = 0,
        len_lookback_buffer: int = 0,
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        self.id_ = uuid.uuid4().hex if id_ is None else str(id_)
        self.agent_id = agent_id
        self.t_started = whole_number(t_started, "t_started", 0)
        """The time step in the whole episode at which this chunk starts."""
        self.is_terminated, self.is_truncated = bool(terminated), bool(truncated)
        self.parameters = deepcopy(dict(parameters)) if parameters else {}
        """The episode's environment parameters, by name."""
        self.observations = Series("observations", [], space=observation_space)
        self.actions = Series("actions", [], space=action_space)
        self._load(
            len_lookback_buffer,
            observations=copy_items("observations", observations),
            actions=copy_items("actions", actions),
            rewards=[as_reward(reward) for reward in copy_items("rewards", rewards)],
            infos=None if infos is None else copy_items("infos", infos),
            extra_model_outputs={key: copy_items(key, v) for key, v in (extra_model_outputs or {}).items()},
            frames=None if frames is None else copy_items("frames", frames),
        )

    @classmethod
    def from_arrays(cls, *, len_lookback_buffer: int = 0, **keywords: Any) -> Self:
        """An episode in NumPy form, from the constructor's keywords with batched arrays in place of lists.

        The arrays include the lookback. They are not copied, and the setters never write to them.
        """
        data = {name: keywords.pop(name, None) for name in _DATA}
        infos, data["infos"] = data["infos"], None
        data = nested.map_leaves(np.asarray, data)
        episode = cls(**keywords)
        for name in ("observations", "actions", "rewards"):
            if data[name] is None:
                data[name] = getattr(episode, name).arrays()
        episode._load(len_lookback_buffer, **data | {"infos": None if infos is None else list(infos)})
        return episode

    def _load(self, lookback: int, **data: Any) -> None:
        lookback = whole_number(lookback, "len_lookback_buffer", 0)
        self.observations = Series("observations", data["observations"], lookback, self.observation_space)
        self.actions = Series("actions", data["actions"], lookback, self.action_space)
        self.rewards = Series("rewards", data["rewards"], lookback)
        infos = [{} for _ in range(self.observations.size)] if data["infos"] is None else data["infos"]
        self.infos = Series("infos", infos, lookback, opaque=True)
        self.frames = None if data["frames"] is None else Series("frames", data["frames"], lookback)
        extras = data["extra_model_outputs"] or {}
        self.extra_model_outputs = {key: Series(key, values, lookback) for key, values in extras.items()}
        self.validate()

    def validate(self) -> None:
        """Raise `InputError` unless the numbers of observations, actions, rewards and other items fit together."""
        steps = self.actions.size
        rows = steps + 1 if steps or self.is_reset else 0
        for side, size in ((self._observation_side(), rows), (self._action_side(), steps)):
            for series in side:
                if series.size != size:
                    raise InputError(f"{steps} actions need {size} {series.name}, not {series.size}")
        if self.lookback > steps:
            raise InputError(f"len_lookback_buffer is {self.lookback}, but there are only {steps} steps")

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        agent = "" if self.agent_id is None else f", agent={self.agent_id!r}"
        end = ", terminated" * self.is_terminated + ", truncated" * self.is_truncated
        steps = f"t={self.t_started}..{self.t}, lookback={self.lookback}"
        return f"Episode({self.id_!r}{agent}, {steps}, return={self.get_return():g}{end})"

    def env_steps(self) -> int:
        """The number of steps, without the lookback."""
        return len(self)

    @property
    def t(self) -> int:
        """The time step of the last observation, counted from the reset."""
        return self.t_started + len(self)

    @property
    def lookback(self) -> int:
        """The number of steps held from before `t_started`."""
        return self.rewards.lookback

    @property
    def is_reset(self) -> bool:
        """Whether the episode has its first observation."""
        return self.observations.size > 0

    @property
    def is_done(self) -> bool:
        return self.is_terminated or self.is_truncated

    @property
    def is_numpy(self) -> bool:
        """Whether the data is held in batched arrays, as after `to_numpy`, and not in lists."""
        return self.rewards.is_numpy

    @property
    def observation_space(self) -> Space[Any] | None:
        return self.observations.space

    @observation_space.setter
    def observation_space(self, space: Space[Any] | None) -> None:
        self.observations.space = space

    @property
    def action_space(self) -> Space[Any] | None:
        return self.actions.space

    @action_space.setter
    def action_space(self, space: Space[Any] | None) -> None:
        self.actions.space = space

    def add_env_reset(self, observation: Nested, infos: Any = None, *, frame: Any = None) -> None:
        """Store a copy of what `env.reset` returned. With a `frame` here, every step needs one too."""
        self._need(not self.is_reset, "was already reset; start a new Episode")
        self._need(not self.is_numpy, "is in NumPy form, so nothing can be added")
        observation, infos, frame = deepcopy((observation, {} if infos is None else infos, frame))
        self.observations.data.append(observation)
        self.infos.data.append(infos)
        self.frames = None if frame is None else Series("frames", [frame])

    def add_env_step(
        self,
        observation: Nested,
        action: Nested,
        reward: float,
        infos: Any = None,
        *,
        terminated: bool = False,
        truncated: bool = False,
        extra_model_outputs: Mapping[str, Nested] | None = None,
        frame: Any = None,
    ) -> None:
        """Store a copy of one step: `action`, the model's extra outputs for it, and what `env.step` returned."""
        self._need_open()
        self._need(not self.is_numpy, "is in NumPy form, so nothing can be added; continue on its cut()")
        given = extra_model_outputs or {}
        self._need((frame is None) == (self.frames is None), "needs a frame with every observation, or none")
        extras = self._extras_for(given)
        new = [(self.observations, observation), (self.actions, action), (self.rewards, as_reward(reward))]
        new += [(self.infos, {} if infos is None else infos), *((extras[key], given[key]) for key in extras)]
        new += [] if self.frames is None else [(self.frames, frame)]
        # All is copied before anything is stored, so that a failure leaves the episode as it was.
        for series, value in [(series, deepcopy(value)) for series, value in new]:
            series.data.append(value)
        self.extra_model_outputs = extras
        self.is_terminated, self.is_truncated = bool(terminated), bool(truncated)

    def get_observations(self, indices: Index = None, *, one_hot_discrete: bool = False, **options: Unpack[Get]) -> Any:
        """Return the observations at `indices`. One-hot parts are float32 vectors, and all zeros where `fill`
        applies."""
        return self.observations.get(indices, one_hot_discrete=one_hot_discrete, **options)

    def get_actions(self, indices: Index = None, *, one_hot_discrete: bool = False, **options: Unpack[Get]) -> Any:
        """Return the actions at `indices`. One-hot parts are float32 vectors, and all zeros where `fill` applies."""
        return self.actions.get(indices, one_hot_discrete=one_hot_discrete, **options)

    def get_rewards(self, indices: Index = None, **options: Unpack[Get]) -> Any:
        return self.rewards.get(indices, **options)

    def get_infos(self, indices: Index = None, **options: Unpack[Get]) -> Any:
        """Return the infos at `indices`. Several come as a list, even after `to_numpy`."""
        return self.infos.get(indices, **options)

    def get_extra_model_outputs(self, key: str, indices: Index = None, **options: Unpack[Get]) -> Any:
        """Return the extra model output `key`, such as `log_probs`, at `indices`."""
        return self._extra(key).get(indices, **options)

    def get_frames(self, indices: Index = None, **options: Unpack[Get]) -> Any:
        """Return the rendered frames at `indices`. There is one for each observation."""
        return self._frames().get(indices, **options)

    def get_return(self) -> float:
        """The undiscounted sum of the chunk's rewards."""
        return float(np.sum(self.rewards.data[self.lookback :], dtype=np.float64))

    def set_observations(self, *, new_data: Any, **options: Unpack[Set]) -> None:
        self.observations.set(new_data, **options)

    def set_actions(self, *, new_data: Any, **options: Unpack[Set]) -> None:
        self.actions.set(new_data, **options)

    def set_rewards(self, *, new_data: Any, **options: Unpack[Set]) -> None:
        self.rewards.set(new_data, **options)

    def set_infos(self, *, new_data: Any, **options: Unpack[Set]) -> None:
        self.infos.set(new_data, **options)

    def set_frames(self, *, new_data: Any, **options: Unpack[Set]) -> None:
        self._frames().set(new_data, **options)

    def set_extra_model_outputs(self, *, key: str, new_data: Any, **options: Unpack[Set]) -> None:
        """Overwrite an extra model output, or add a new `key` with a value for each step and zeros in its lookback."""
        if key in self.extra_model_outputs or options.get("at_indices") is not None:
            self._extra(key).set(new_data, **options)
            return
        items = copy_items(key, nested.unbatch(new_data) if isinstance(new_data, tuple) else new_data)
        self._need(len(items) == len(self), f"has {len(self)} steps, but {key} has {len(items)} values")
        padded = Series(key, items).get(slice(-self.lookback, None), neg_index_as_lookback=True, fill=0)
        data = Series(key, padded).arrays() if self.is_numpy else padded
        self.extra_model_outputs[key] = Series(key, data, self.lookback)

    def cut(self, len_lookback_buffer: int = 0) -> Self:
        """Return the empty chunk that continues this one, in list form, with up to `len_lookback_buffer` steps of
        lookback."""
        self._need_open()
        return self._part(len(self), len(self), len_lookback_buffer, as_list=True)

    def __getitem__(self, steps: builtins.slice) -> Self:
        return self.slice(steps)

    def slice(self, steps: builtins.slice, *, len_lookback_buffer: int | None = None) -> Self:
        """Return a copy of a range of steps. By default its lookback is as long as this chunk's."""
        if not isinstance(steps, slice) or steps.step not in (None, 1):
            raise InputError(f"an episode takes a slice of consecutive steps, such as [2:5], not {steps!r}")
        self._need(self.is_reset, "has no observation; call add_env_reset first")
        start, stop, _ = steps.indices(len(self))
        lookback = self.lookback if len_lookback_buffer is None else len_lookback_buffer
        return self._part(start, max(start, stop), lookback, as_list=False)

    def _part(self, start: int, stop: int, lookback: int, as_list: bool) -> Self:
        lookback = min(whole_number(lookback, "len_lookback_buffer", 0), self.lookback + start)
        part = type(self)(**self._header())
        part.t_started += start
        if stop < len(self):
            part.is_terminated = part.is_truncated = False
        for series in self._observation_side():
            setattr(part, series.name, series.part(start, stop + 1, lookback, as_list))
        part.actions, part.rewards, *extras = (
            series.part(start, stop, lookback, as_list) for series in self._action_side()
        )
        part.extra_model_outputs = {series.name: series for series in extras}
        return part

    def concat_episode(self, other: "Episode") -> None:
        """Append a copy of the steps of `other`, which must start where this chunk ends. It may hold lists or
        arrays."""
        self._need_open()
        self._need(other.id_ == self.id_, f"cannot be joined to a chunk with the id {other.id_}")
        self._need(other.agent_id == self.agent_id, f"is not of the next chunk's agent, {other.agent_id!r}")
        self._need(other.t_started == self.t, f"ends at t={self.t}; the next starts at t={other.t_started}")
        meet = other.is_reset and same_values(self.observations[-1], other.observations[0])
        self._need(meet, "ends on another observation than the next chunk starts with")
        self._need((other.frames is None) == (self.frames is None), "needs frames in both chunks, or neither")
        if len(other):
            extras = self._extras_for(other.extra_model_outputs)
            joins = [(ours, getattr(other, ours.name), 1) for ours in self._observation_side()]
            joins += [(self.actions, other.actions, 0), (self.rewards, other.rewards, 0)]
            joins += [(ours, other.extra_model_outputs[key], 0) for key, ours in extras.items()]
            for ours, data in [(ours, ours.joined(theirs, start)) for ours, theirs, start in joins]:
                ours.data = data
            self.extra_model_outputs = extras
        self.is_terminated, self.is_truncated = other.is_terminated, other.is_truncated

    def to_numpy(self) -> Self:
        """Turn every list but the infos into batched arrays, in place. No step can be added afterwards."""
        every = self._observation_side() + self._action_side()
        for series, arrays in [(series, series.arrays()) for series in every]:
            series.data = arrays
        return self

    def to_arrays(self) -> dict[str, Any]:
        """The data as `from_arrays` takes it, lookback included. In NumPy form, the arrays are not copies."""
        return self._data(as_arrays=True)

    def get_state(self) -> dict[str, Any]:
        """A copy of everything that `from_state` needs."""
        state = self._header() | deepcopy(self._data(as_arrays=False) | {"parameters": self.parameters})
        return state | {"len_lookback_buffer": self.lookback, "is_numpy": self.is_numpy}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild an episode from the result of `get_state`, with lists or arrays as it had before."""
        keywords = dict(state)
        return cls.from_arrays(**deepcopy(keywords)) if keywords.pop("is_numpy") else cls(**keywords)

    def _header(self) -> dict[str, Any]:
        names = ("id_", "agent_id", "t_started", "observation_space", "action_space", "parameters")
        ending = {"terminated": self.is_terminated, "truncated": self.is_truncated}
        return {name: getattr(self, name) for name in names} | ending

    def _data(self, as_arrays: bool) -> dict[str, Any]:
        def data(series: Series) -> Any:
            return series.arrays() if as_arrays else series.data

        fields = nested.map_leaves(data, {name: getattr(self, name) for name in _DATA})
        return {**fields, "infos": list(self.infos.data)}

    def _observation_side(self) -> list[Series]:
        return [self.observations, self.infos, *([] if self.frames is None else [self.frames])]

    def _action_side(self) -> list[Series]:
        return [self.actions, self.rewards, *self.extra_model_outputs.values()]

    def _extra(self, key: str) -> Series:
        if key not in self.extra_model_outputs:
            raise InputError(f"unknown extra model output {key}; {suggest(key, self.extra_model_outputs)}")
        return self.extra_model_outputs[key]

    def _extras_for(self, given: Mapping[str, Any]) -> dict[str, Series]:
        """The series that take the `given` extra model outputs. The first step decides the keys."""
        have = self.extra_model_outputs
        if not have and not self.actions.size:
            return {key: Series(key, np.zeros(0) if self.is_numpy else []) for key in given}
        problem = f"needs the extra model outputs {list(have)} on every step, but got {list(given)}"
        self._need(have.keys() == given.keys(), problem)
        return have

    def _frames(self) -> Series:
        if self.frames is None:
            raise InputError(f"episode {self.id_} has no frames; pass frame= with the reset and every step")
        return self.frames

    def _need_open(self) -> None:
        self._need(self.is_reset, "has no observation; call add_env_reset first")
        self._need(not self.is_done, "has ended, so nothing can follow it; start a new Episode")

    def _need(self, condition: bool, problem: str) -> None:
        if not condition:
            raise InputError(f"episode {self.id_} {problem}")
