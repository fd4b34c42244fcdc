"""PettingZoo envs as a group. Each agent's episode takes a slot of its policy, so acting is batched by policy."""

import copy
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.envs import streams
from swath.envs.casting import Casting
from swath.envs.checks import BadValueError, Checker, as_rewards, store
from swath.envs.group import EnvGroup, Event
from swath.envs.journal import MAX_STEPS
from swath.envs.turns import Sighting, turns_of
from swath.episodes.infos import copy_info
from swath.episodes.spaces import MASK_KEY, flat_mask, outline
from swath.errors import EnvOutputError, InputError, SwathError, suggest
from swath.nested import Array, Nested

STATE_KEY = "state"
"""The key under which a centralised critic finds `env.state()` in each observation."""


@dataclass
class Game:
    """One env's running episode. Every reset has a seed of its own, so `actions` can repeat it."""

    seed: int = 0
    seats: dict[Any, tuple[str, int]] = field(default_factory=dict)
    """Each living agent's policy and slot."""
    movers: list[Any] = field(default_factory=list)
    early: dict[Any, float] = field(default_factory=dict)
    """Rewards from before an agent's first action, which that action is credited with."""
    gone: list[Any] = field(default_factory=list)
    actions: list[dict[Any, Nested]] = field(default_factory=list)


class GameEnvs(EnvGroup):
    """`with_state` names the policies whose observations get `env.state()` added."""

    def __init__(
        self,
        envs: Sequence[Any],
        seeds: Sequence[int],
        casting: Casting,
        policies: Collection[str],
        *,
        name: str,
        indices: range,
        max_episode_length: int | None,
        action_masks: bool,
        keep_infos: bool,
        keep_frames: bool,
        with_state: Collection[str],
    ) -> None:
        super().__init__(name, indices, max_episode_length)
        self.envs, self.turns = envs, {}
        self._tables: list[Any] = [turns_of(env) for env in envs]
        self._casting, self._policies, self._with_state = casting, policies, with_state
        self._reads_masks, self._keep_infos, self._keep_frames = action_masks, keep_infos, keep_frames
        self._games = [Game(seed) for seed in seeds]
        self._latest: list[list[Sighting]] = [[] for _ in envs]
        self._first_agents: dict[str, tuple[Any, Any, Any]] = {}
        """For each policy: the agent that gave it its spaces, and those spaces."""
        self._has_masks: dict[str, bool] = {}
        for agent in getattr(envs[0], "possible_agents", ()):
            self._policy_of(agent, 0)

    def reset(self, envs: Array) -> list[Event]:
        self.calls += 1
        try:
            for index in envs.tolist():
                self.calling = index
                self._games[index] = game = Game(streams.integer(self._games[index].seed, "next episode"))
                self._latest[index] = self._tables[index].reset(game.seed, self.before_reset(index))
                if all(each.terminated or each.truncated for each in self._latest[index]):
                    raise BadValueError("no agent is there to act")
            self._set_playing(envs, True)
            return self._events(envs)
        except (Exception, SystemExit) as error:
            raise self._failure(error, envs)  # noqa: B904

    def step(self, actions: dict[str, Nested], truncate: bool = False) -> list[Event]:
        playing, chosen = self.playing, {}
        for name, slots in self.turns.items():
            each = actions[name] if type(actions[name]) is np.ndarray else nested.unbatch(actions[name])
            chosen.update(zip([(name, slot) for slot in slots.tolist()], each, strict=True))
        self.ticks += 1
        self.calls += 1
        at_limit = self._at_limit(playing, truncate)
        try:
            for position, index in enumerate(playing.tolist()):
                self.calling, game = index, self._games[index]
                own = {agent: chosen[game.seats[agent]] for agent in game.movers}
                if len(game.actions) <= MAX_STEPS:
                    game.actions.append(own)
                self._latest[index] = self._play(index, own)
                if at_limit is not None and at_limit[position]:
                    self._latest[index] = self._cut_short(index)
            return self._events(playing)
        except (Exception, SystemExit) as error:
            raise self._failure(error, playing)  # noqa: B904

    def abandon(self) -> None:
        super().abandon()
        self.turns = {}

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def get_state(self) -> dict[str, Any] | str:
        if any(len(game.actions) > MAX_STEPS for game in self._games):
            return f"an episode of {self.name} had run for over {MAX_STEPS:,} steps"
        games = [vars(game) | {"actions": _plain(game.actions)} for game in self._games]
        marks = [_mark(self._latest[index]) if playing else None for index, playing in enumerate(self._is_playing)]
        return {"games": games, "marks": marks, "slots": self.slots, "has_masks": self._has_masks}

    def set_state(self, state: dict[str, Any], prepare: Callable[[int], Any]) -> str | None:
        self._games, self._has_masks = [Game(**game) for game in state["games"]], state["has_masks"]
        playing = [index for index, mark in enumerate(state["marks"]) if mark is not None]
        try:
            for index in playing:
                game = self._games[index]
                self._latest[index] = self._tables[index].reset(game.seed, prepare(index))
                for agent, (name, _) in game.seats.items():
                    self._require_spaces(agent, name, index)
                for actions in game.actions:
                    self._latest[index] = self._play(index, actions)
                if _mark(self._latest[index]) != state["marks"][index]:
                    return f"repeating the actions of a running episode led {self.name} somewhere else"
        except Exception as error:
            return f"restoring {self.name} raised {type(error).__name__}: {error}"
        self.slots = state["slots"]
        self._set_playing(playing, True)
        self._began[playing] -= np.array([len(self._games[index].actions) for index in playing], np.int64)
        self._list_turns()
        return None

    # From sightings to events

    def _play(self, index: int, actions: dict[Any, Nested]) -> list[Sighting]:
        # An env may change the action that it is given, which must not change the stored one.
        copies = {agent: x if np.isscalar(x) else nested.map_leaves(copy.copy, x) for agent, x in actions.items()}
        return self._tables[index].step(copies)  # type: ignore[no-any-return]

    def _cut_short(self, index: int) -> list[Sighting]:
        sighted = {each.agent: each for each in self._latest[index]}
        waiting = [self._tables[index].look(agent) for agent in self._games[index].seats if agent not in sighted]
        return [
            each._replace(truncated=each.truncated or not each.terminated) for each in (*sighted.values(), *waiting)
        ]

    def _events(self, envs: Array) -> list[Event]:
        groups: dict[tuple[bool, str], list[tuple[int, Sighting]]] = {}
        over = []
        for index in envs.tolist():
            self.calling, game = index, self._games[index]
            game.movers = []
            for each in self._latest[index]:
                agent, done, begins = each.agent, each.terminated or each.truncated, each.agent not in game.seats
                if begins and done:
                    continue  # it never acted, so it has no steps
                if begins:
                    self._seat(game, agent, index)
                    game.early[agent] = self._reward(each)
                elif game.early.get(agent):
                    each = each._replace(reward=self._reward(each) + game.early.pop(agent))
                name, slot = game.seats.pop(agent) if done else game.seats[agent]
                (game.gone if done else game.movers).append(agent)
                groups.setdefault((begins, name), []).append((slot, each))
            if not game.movers:
                for agent in game.seats:
                    raise BadValueError(f"agent {agent} has gone from env.agents without being done")
                over.append(index)
        # Episodes end before others begin, since those may take over their slots.
        events = [
            self._event(name, sorted(groups[begins, name], key=lambda x: x[0]), begins)
            for begins, name in sorted(groups)
        ]
        self.calling = None
        if over:
            self._set_playing(over, False)
        self._list_turns()
        return events

    def _event(self, name: str, entries: list[tuple[int, Sighting]], begins: bool) -> Event:
        checker, slots = self.checkers[name], np.array([slot for slot, _ in entries])
        sightings, envs = [each for _, each in entries], slots % self.count
        columns = {"observations": checker.empty(len(slots)), "env_t": self.t[envs].astype(np.int32)}
        states = {env: self.envs[env].state() for env in set(envs.tolist())} if name in self._with_state else {}
        infos = [(i, copy_info(each.info)) for i, each in enumerate(sightings) if each.info and self._keep_infos]
        event, position = Event(name, slots, columns, infos), 0
        if ended := [i for i, each in enumerate(sightings) if each.terminated or each.truncated]:
            event.ended = np.array(ended)
            event.terminated, event.truncated = np.array([sightings[i][3:5] for i in ended]).T
        if self._has_masks.setdefault(
            name, self._reads_masks and bool(checker.mask_sizes) and MASK_KEY in sightings[0].info
        ):
            columns["action_masks"] = np.ones((len(slots), sum(checker.mask_sizes)), bool)
        if self._keep_frames:
            columns["frames"] = np.array([self.envs[env].render() for env in envs])
        try:
            for position, each in enumerate(sightings):
                seen = each.observation
                if states:
                    seen = {
                        **(seen if isinstance(seen, dict) else {"observation": seen}),
                        STATE_KEY: states[envs[position]],
                    }
                store(columns["observations"], position, seen)
                if "action_masks" in columns and position not in ended:
                    if MASK_KEY not in each.info:
                        raise BadValueError(f"the info has no {MASK_KEY}, but an earlier one had")
                    checker.check_masks((mask := flat_mask(each.info[MASK_KEY]))[None], None, position)
                    columns["action_masks"][position] = mask
            if begins:
                event.agents = np.fromiter((each.agent for each in sightings), object)
            else:
                event.rewards = as_rewards([each.reward for each in sightings], len(slots))
            return self._checked(event)
        except BadValueError as error:
            position = position if error.position is None else error.position
            raise EnvOutputError(
                f"{self.where(envs[position])}: for agent {sightings[position].agent}, {error}"
            ) from None

    def _list_turns(self) -> None:
        turns: dict[str, list[int]] = {}
        for index in self.playing.tolist():
            for name, slot in map(self._games[index].seats.__getitem__, self._games[index].movers):
                turns.setdefault(name, []).append(slot)
        self.turns = {name: np.array(sorted(slots)) for name, slots in turns.items()}

    @staticmethod
    def _reward(sighting: Sighting) -> float:
        try:
            return float(as_rewards([sighting.reward], 1)[0])
        except BadValueError as error:
            raise BadValueError(f"for agent {sighting.agent}, {error}") from None

    # Seats and spaces

    def _seat(self, game: Game, agent: Any, index: int) -> None:
        if agent in game.gone:
            raise BadValueError(f"agent {agent} has come back after it was done")
        name = self._policy_of(agent, index)
        taken = set(game.seats.values())
        slot = next(slot for slot in count(index, self.count) if (name, slot) not in taken)
        game.seats[agent] = name, slot
        self.slots[name] = max(self.slots.get(name, 0), slot - index + self.count)

    def _policy_of(self, agent: Any, index: int) -> str:
        if (name := self._casting(agent, int(self.episode_ids[index]))) is None:
            raise InputError(f"agent {agent} has no policy; the policies are {', '.join(self._policies)}")
        if name not in self._policies:
            raise InputError(f"agent {agent} is given the unknown policy {name}; {suggest(name, self._policies)}")
        self._require_spaces(agent, name, index)
        return name

    def _require_spaces(self, agent: Any, name: str, index: int) -> None:
        env = self.envs[index]
        spaces = env.observation_space(agent), env.action_space(agent)
        first, *known = self._first_agents.setdefault(name, (agent, *spaces))
        try:
            if name not in self.checkers:
                self.checkers[name] = Checker(
                    self._with_the_state(spaces[0]) if name in self._with_state else spaces[0], spaces[1]
                )
            if (spaces[0] is known[0] and spaces[1] is known[1]) or same_spaces(spaces, known):
                return
        except SwathError as error:
            raise InputError(f"for agent {agent}, {error}") from None
        raise InputError(
            f"agents {first} and {agent} cannot share the policy {name}: one has the spaces {known[0]} and "
            f"{known[1]}, the other {spaces[0]} and {spaces[1]}; give each a policy of its own"
        )

    def _with_the_state(self, space: gymnasium.Space[Any]) -> gymnasium.Space[Any]:
        parts = dict(space.items()) if isinstance(space, gymnasium.spaces.Dict) else {"observation": space}
        if (state_space := getattr(self.envs[0], "state_space", None)) is None:
            raise InputError(f"the critic is to read {self.name}'s state(), but it has no state_space")
        return gymnasium.spaces.Dict(parts | {STATE_KEY: state_space})


def same_spaces(one: Sequence[Any], other: Sequence[Any]) -> bool:
    """Whether one policy can serve both pairs of observation and action space."""
    return bool(outline(one[0]) == outline(other[0]) and one[1] == other[1])


def _plain(actions: list[dict[Any, Nested]]) -> list[dict[Any, Nested]]:
    """Python numbers go into a file's header; NumPy's would each be a tensor."""
    return [{agent: x.item() if isinstance(x, np.integer) else x for agent, x in step.items()} for step in actions]


def _mark(sightings: list[Sighting]) -> int:
    leaves = (leaf for each in sightings for leaf in nested.leaves((each.observation, float(each.reward))))
    return sum(zlib.crc32(np.asarray(leaf).tobytes()) for leaf in leaves)
