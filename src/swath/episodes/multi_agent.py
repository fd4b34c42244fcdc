"""`MultiAgentEpisode`: one chunk of a game, as each agent's `Episode` and the env step of each observation."""

import uuid
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, Self, Unpack

import numpy as np
from gymnasium import Space

from swath.episodes.batch import EpisodeBatch
from swath.episodes.episode import Episode
from swath.episodes.lookback import Get, Index, Series, as_reward
from swath.errors import InputError, suggest, whole_number

ALL = "__all__"
"""Among the flags of a step, this key ends every agent."""
ByAgent = Mapping[Any, Any]
Batches = EpisodeBatch | Mapping[str, EpisodeBatch]


class GetByAgent(Get, total=False):
    env_steps: bool  # indices count the env's steps, as by default, or each agent's own


class MultiAgentEpisode:
    """An episode of a multi-agent env, or a chunk of one, held as an `Episode` for each agent.

    An agent's step runs from one of its observations to its next, and is pending until then. Its reward is the sum of
    all that the agent gets meanwhile, and for the first step, before it too. Getters return `{agent: value}`, and see
    only complete steps. A step is indexed by the env step at which its action was taken.

    >>> game = MultiAgentEpisode()
    >>> game.add_env_reset({"a": 0})
    >>> game.add_env_step({"b": 1}, actions={"a": 7}, rewards={"a": 0.25})
    >>> game.add_env_step({"a": 2, "b": 2}, {"b": 8}, {"a": -1, "b": 1}, terminateds={"__all__": True})
    >>> game.get_rewards(), game.get_actions(1)
    ({'a': [-0.75], 'b': [1.0]}, {'b': 8})
    """

    observation_space: Any
    action_space: Any

    def __init__(
        self,
        id_: str | None = None,
        *,
        observation_space: Mapping[Any, Space[Any]] | None = None,
        action_space: Mapping[Any, Space[Any]] | None = None,
    ) -> None:
        self.id_ = uuid.uuid4().hex if id_ is None else str(id_)
        self.observation_space, self.action_space = dict(observation_space or {}), dict(action_space or {})
        self.agent_episodes: dict[Any, Episode] = {}
        """Each agent's own `Episode`, by agent id."""
        self.env_t_started = self.env_t = 0
        """`env_t_started` is the env step at which this chunk starts, and `env_t` the one that it has reached."""
        self.pending_actions: dict[Any, Any] = {}
        """By agent, the action of a step that is still waiting for its next observation."""
        self.pending_rewards: dict[Any, float] = {}
        """By agent, the sum of the rewards that belong to no complete step yet."""
        self._pending_outputs: dict[Any, dict[str, Any]] = {}
        self._times: dict[Any, list[int]] = {}
        """The env step of each of an agent's observations, lookback included."""
        self._endings: dict[Any, tuple[bool, bool]] = {}
        """Terminated and truncated, of every agent that is done, in this chunk or before."""
        self._is_sampled = False

    @classmethod
    def from_batches(cls, batches: Batches | Iterable[Batches]) -> list[Self]:
        """Build one `MultiAgentEpisode` for each episode in a sampler's result, or in a list of consecutive results.

        Pending steps stay in the workers, so an episode that was cut lacks them, and `add_env_step` cannot continue it.
        """
        games: dict[str, Self] = {}
        for result in [batches] if isinstance(batches, EpisodeBatch | Mapping) else batches:
            for batch in result.values() if isinstance(result, Mapping) else [result]:
                if "env_t" not in getattr(batch, "columns", ()):
                    raise InputError(f"from_batches takes what a sampler gives for a PettingZoo env, not {batch!r}")
                all_times = np.split(batch.columns["env_t"], batch.chunks.end_rows + 1)[:-1]
                for episode, times in zip(batch.episodes(), all_times, strict=True):
                    if episode.id_ not in games:
                        games[episode.id_] = cls(episode.id_)
                    games[episode.id_]._append(episode, times.tolist())
        for game in games.values():
            game._is_sampled = True
            game.env_t_started = min(game._times[agent][x.lookback] for agent, x in game.agent_episodes.items())
            game.env_t = max(times[-1] for times in game._times.values())
        return list(games.values())

    def __len__(self) -> int:
        return self.env_t - self.env_t_started

    def __repr__(self) -> str:
        steps = f"env_t={self.env_t_started}..{self.env_t}"
        return f"MultiAgentEpisode({self.id_!r}, {steps}, returns={self.get_agent_returns()}{', done' * self.is_done})"

    def env_steps(self) -> int:
        """The number of env steps in this chunk."""
        return len(self)

    def agent_steps(self) -> int:
        """The number of complete steps in this chunk, summed over the agents."""
        return sum(map(len, self.agent_episodes.values()))

    @property
    def agent_ids(self) -> list[Any]:
        return list(self.agent_episodes)

    @property
    def is_reset(self) -> bool:
        return bool(self.agent_episodes)

    @property
    def is_done(self) -> bool:
        """Whether every agent that has been seen is done."""
        return self.is_reset and not self._living()

    @property
    def is_terminated(self) -> bool:
        return self.is_done and all(terminated for terminated, _ in self._endings.values())

    @property
    def is_truncated(self) -> bool:
        return self.is_done and any(truncated for _, truncated in self._endings.values())

    def get_agents_to_act(self) -> list[Any]:
        """The agents that act next: those that got an observation in the last step, and are not done."""
        return [agent for agent in self._living() if self._times[agent][-1] == self.env_t]

    # Building

    def add_env_reset(self, observations: ByAgent, infos: ByAgent | None = None) -> None:
        """Store a copy of the observations and infos of the agents that act first."""
        self._need(not self.is_reset, "was already reset; start a new MultiAgentEpisode")
        observations, infos = _by_agent(observations=observations, infos=infos)
        self._need(bool(observations), "needs an observation for at least one agent")
        for agent, observation in observations.items():
            self._join(agent, observation, infos.get(agent))

    def add_env_step(
        self,
        observations: ByAgent,
        actions: ByAgent,
        rewards: ByAgent,
        infos: ByAgent | None = None,
        *,
        terminateds: ByAgent | None = None,
        truncateds: ByAgent | None = None,
        extra_model_outputs: Mapping[Any, Mapping[str, Any]] | None = None,
    ) -> None:
        """Store a copy of one env step: the `actions` of the agents in `get_agents_to_act`, and what the env returned.

        `observations` are for the agents that act next, including new ones, and for those that end. An agent that ends
        without an observation repeats its last one. An agent that ends before it has acted gets no episode.
        """
        self._need_open()
        observations, actions, rewards, infos = _by_agent(
            observations=observations, actions=actions, rewards=rewards, infos=infos
        )
        terminateds, truncateds, outputs = _by_agent(
            terminateds=terminateds, truncateds=truncateds, extra_model_outputs=extra_model_outputs
        )
        rewards = {agent: _reward_of(agent, reward) for agent, reward in rewards.items()}
        self._check_step(observations, actions, rewards, outputs)

        self.env_t += 1
        self.pending_actions |= deepcopy(actions)
        self._pending_outputs |= {agent: deepcopy(dict(outputs.get(agent, {}))) for agent in actions}
        for agent, reward in rewards.items():
            if agent not in self._endings:
                self.pending_rewards[agent] = self.pending_rewards.get(agent, 0.0) + reward
        for agent in self.pending_actions | observations | terminateds | truncateds:
            if agent == ALL or agent in self._endings:
                continue
            terminated, truncated = (bool(flags.get(agent) or flags.get(ALL)) for flags in (terminateds, truncateds))
            if done := terminated or truncated:
                self._endings[agent] = terminated, truncated
            if agent in self.pending_actions and (done or agent in observations):
                episode = self.agent_episodes[agent]
                episode.add_env_step(
                    observations.get(agent, episode.observations[-1]),
                    self.pending_actions.pop(agent),
                    self.pending_rewards.pop(agent, 0.0),
                    infos.get(agent),
                    terminated=terminated,
                    truncated=truncated,
                    extra_model_outputs=self._pending_outputs.pop(agent),
                )
                self._times[agent].append(self.env_t)
            elif agent in observations and not done:
                self._join(agent, observations[agent], infos.get(agent))

    def _check_step(self, observations: ByAgent, actions: ByAgent, rewards: ByAgent, outputs: ByAgent) -> None:
        """All that can be wrong is found before anything is stored."""
        for agent in (*observations, *actions, *(agent for agent, reward in rewards.items() if reward)):
            self._need(agent not in self._endings, f"takes nothing more for agent {agent}, which is done")
        movers = self.get_agents_to_act()
        for agent in (*actions, *outputs):
            self._need(agent in movers, f"has no observation for agent {agent} to act on; {movers} are to act")
        for agent in movers:
            self._need(agent in actions, f"needs an action of agent {agent}, which was given an observation")
            episode, given = self.agent_episodes[agent], set(outputs.get(agent, ()))
            known = set(episode.extra_model_outputs)
            problem = f"needs the extra model outputs {sorted(known)} of agent {agent}, but got {sorted(given)}"
            self._need(given == known or not episode.t, problem)

    def _join(self, agent: Any, observation: Any, info: Any) -> None:
        episode = Episode(self.id_, agent_id=agent)
        episode.observation_space = self.observation_space.get(agent)
        episode.action_space = self.action_space.get(agent)
        episode.add_env_reset(observation, info)
        self._append(episode, [self.env_t])

    # Reading

    def get_observations(
        self,
        indices: Index = None,
        agent_ids: Any = None,
        *,
        one_hot_discrete: bool = False,
        **options: Unpack[GetByAgent],
    ) -> dict[Any, Any]:
        """Return observations by agent, for one or a list of `agent_ids`. Without `fill`, agents that have nothing at
        `indices` are left out."""
        return self._get(lambda episode: episode.observations, indices, agent_ids, 1, one_hot_discrete, **options)

    def get_actions(
        self,
        indices: Index = None,
        agent_ids: Any = None,
        *,
        one_hot_discrete: bool = False,
        **options: Unpack[GetByAgent],
    ) -> dict[Any, Any]:
        return self._get(lambda episode: episode.actions, indices, agent_ids, 0, one_hot_discrete, **options)

    def get_rewards(
        self, indices: Index = None, agent_ids: Any = None, **options: Unpack[GetByAgent]
    ) -> dict[Any, Any]:
        return self._get(lambda episode: episode.rewards, indices, agent_ids, 0, **options)

    def get_infos(self, indices: Index = None, agent_ids: Any = None, **options: Unpack[GetByAgent]) -> dict[Any, Any]:
        return self._get(lambda episode: episode.infos, indices, agent_ids, 1, **options)

    def get_extra_model_outputs(
        self, key: str, indices: Index = None, agent_ids: Any = None, **options: Unpack[GetByAgent]
    ) -> dict[Any, Any]:
        """Return the extra model output `key`, for each agent whose model gives it."""
        known = {name for episode in self.agent_episodes.values() for name in episode.extra_model_outputs}
        if key not in known:
            raise InputError(f"unknown extra model output {key}; {suggest(key, known)}")
        return self._get(lambda episode: episode.extra_model_outputs.get(key), indices, agent_ids, 0, **options)

    def get_agent_returns(self, include_pending: bool = False) -> dict[Any, float]:
        """The undiscounted sum of each agent's rewards in this chunk."""
        returns = {agent: episode.get_return() for agent, episode in self.agent_episodes.items()}
        for agent, reward in self.pending_rewards.items() if include_pending else ():
            returns[agent] = returns.get(agent, 0.0) + reward
        return returns

    def get_return(self, include_pending: bool = False) -> float:
        """The undiscounted sum of all agents' rewards in this chunk."""
        return float(sum(self.get_agent_returns(include_pending).values()))

    def _get(
        self,
        series_of: Callable[[Episode], Series | None],
        indices: Index,
        agent_ids: Any,
        end_rows: int,
        one_hot_discrete: bool = False,
        *,
        env_steps: bool = True,
        neg_index_as_lookback: bool = False,
        fill: Any = None,
    ) -> dict[Any, Any]:
        """`end_rows` is 1 for a series with an item after the last step, and otherwise 0."""
        options = {"neg_index_as_lookback": neg_index_as_lookback, "fill": fill, "one_hot_discrete": one_hot_discrete}
        times = None
        if env_steps and indices is not None:
            clock = Series("env steps", np.arange(self.env_t + end_rows), self.env_t_started)
            times = clock.get(indices, neg_index_as_lookback=neg_index_as_lookback, fill=None if fill is None else -1)
            options["neg_index_as_lookback"] = True
        found = {}
        for agent in self._chosen(agent_ids):
            if (series := series_of(self.agent_episodes[agent])) is None:
                continue
            if times is None:
                with suppress(IndexError):
                    found[agent] = series.get(indices, **options)
                continue
            own = [_index_at(time, self._times[agent], series) for time in np.ravel(times).tolist()]
            if own := [index for index in own if index < len(series) or fill is not None]:
                found[agent] = series.get(own if np.ndim(times) else own[0], **options)
        return found

    def _chosen(self, agent_ids: Any) -> list[Any]:
        if agent_ids is None:
            return self.agent_ids
        several = isinstance(agent_ids, list | set) or (type(agent_ids) is tuple and agent_ids not in self._times)
        for agent in (chosen := list(agent_ids) if several else [agent_ids]):
            if agent not in self.agent_episodes:
                raise InputError(f"episode {self.id_} has no agent {agent}; {suggest(agent, self.agent_episodes)}")
        return chosen

    # Cutting, joining and saving

    def cut(self, len_lookback_buffer: int = 0) -> Self:
        """Return the chunk that continues this one, with the pending steps and up to `len_lookback_buffer` of each
        agent's own steps as lookback."""
        self._need_open()
        lookback, chunk = whole_number(len_lookback_buffer, "len_lookback_buffer", 0), type(self)()
        vars(chunk).update(self._copy_without("agent_episodes", "_times"), env_t_started=self.env_t)
        for agent in self._living():
            episode = self.agent_episodes[agent].cut(lookback)
            chunk._append(episode, self._times[agent][-episode.lookback - 1 :])
        return chunk

    def concat_episode(self, other: "MultiAgentEpisode") -> None:
        """Append a copy of `other`, the chunk that follows this one."""
        self._need(other.id_ == self.id_, f"cannot be joined to a chunk with the id {other.id_}")
        self._need(other._is_sampled == self._is_sampled, "needs both chunks from batches, or neither")
        if not self._is_sampled:
            self._need_open()
        # In batches a step lies where it was completed, so the env steps of consecutive chunks overlap.
        follows = other.env_t > self.env_t if self._is_sampled else other.env_t_started == self.env_t
        self._need(follows, f"ends at env_t={self.env_t}; the next starts at env_t={other.env_t_started}")
        for agent, theirs in other.agent_episodes.items():
            if (ours := self.agent_episodes.get(agent)) is not None:
                problem = f"has agent {agent} up to t={ours.t}; the next chunk has it from t={theirs.t_started}"
                self._need(ours.t == theirs.t_started and not ours.is_done, problem)
        for agent, theirs in other.agent_episodes.items():
            self._append(theirs[:], other._times[agent])
        self._endings |= other._endings
        self.env_t_started = min(self.env_t_started, other.env_t_started)
        vars(self).update(other._copy_without("agent_episodes", "_times", "_endings", "env_t_started"))

    def get_state(self) -> dict[str, Any]:
        """A copy of everything that `from_state` needs."""
        episodes = {agent: episode.get_state() for agent, episode in self.agent_episodes.items()}
        return self._copy_without("agent_episodes") | {"agent_episodes": episodes}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        game = cls()
        vars(game).update({name: deepcopy(state[name]) for name in vars(game) if name != "agent_episodes"})
        game.agent_episodes = {agent: Episode.from_state(each) for agent, each in state["agent_episodes"].items()}
        return game

    def _append(self, episode: Episode, times: list[int]) -> None:
        """Take over an agent's first or next chunk, whose observations came at `times`."""
        if (agent := episode.agent_id) in self.agent_episodes:
            self.agent_episodes[agent].concat_episode(episode)
            self._times[agent] += times[episode.lookback + 1 :]
        else:
            self.agent_episodes[agent], self._times[agent] = episode, list(times)
        if episode.is_done:
            self._endings[agent] = episode.is_terminated, episode.is_truncated

    def _living(self) -> list[Any]:
        return [agent for agent in self.agent_episodes if agent not in self._endings]

    def _copy_without(self, *names: str) -> dict[str, Any]:
        return deepcopy({name: value for name, value in vars(self).items() if name not in names})

    def _need_open(self) -> None:
        self._need(self.is_reset, "has no observation; call add_env_reset first")
        self._need(not self.is_done, "has ended, so nothing can follow it; start a new MultiAgentEpisode")
        self._need(not self._is_sampled, "comes from batches, which lack pending steps; add more with concat_episode")

    def _need(self, condition: bool, problem: str) -> None:
        if not condition:
            raise InputError(f"episode {self.id_} {problem}")


def _index_at(time: int, times: list[int], series: Series) -> int:
    """The index of an agent's item at an env step: negative in the lookback, and past the end if it has none."""
    position = bisect_left(times, time)
    return position - series.lookback if times[position : position + 1] == [time] else len(series)


def _by_agent(**arguments: Any) -> list[dict[Any, Any]]:
    for name, value in arguments.items():
        if not isinstance(value, Mapping | None):
            raise InputError(f"{name} must be a dict keyed by agent, not {value!r}")
    return [dict(value or {}) for value in arguments.values()]


def _reward_of(agent: Any, reward: Any) -> float:
    try:
        return as_reward(reward)
    except InputError as error:
        raise InputError(f"for agent {agent}, {error}") from None
