"""PettingZoo envs as a group. Each agent's episode takes a slot of its policy, so acting is batched by policy."""

import copy
import math
import warnings
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

import numpy as np

from swath import nested, seeds
from swath.envs.action_log import MAX_STEPS
from swath.envs.calls import frame_of, own_copy
from swath.envs.checks import BadValueError, as_rewards, store
from swath.envs.group import EnvGroup, Event
from swath.envs.multi_agent.assignment import STATE_KEY, PolicyAssignment, beside_state
from swath.envs.multi_agent.mapping import PolicyMapping
from swath.envs.multi_agent.turns import AgentStep, turns_of
from swath.episodes.infos import copy_info
from swath.episodes.spaces import MASK_KEY, zeros
from swath.errors import EnvOutputError
from swath.nested import Array, Nested


@dataclass
class Game:
    """One env's running episode. Every reset has a seed of its own, so `actions` can repeat it."""

    number: int = 0
    """How many episodes the env has begun."""
    seats: dict[Any, tuple[str, int]] = field(default_factory=dict)
    """Each living agent's policy and slot."""
    movers: list[Any] = field(default_factory=list)
    early: dict[Any, float] = field(default_factory=dict)
    """Rewards from before an agent's first action, which that action is credited with."""
    gone: dict[Any, None] = field(default_factory=dict)
    """A set that can be saved."""
    actions: list[dict[Any, Nested]] = field(default_factory=list)


class GameEnvs(EnvGroup):
    """`with_state` names the policies whose observations get `env.state()` added."""

    def __init__(
        self,
        envs: Sequence[Any],
        seeds: Sequence[int],
        mapping: PolicyMapping,
        policies: Collection[str],
        with_state: Collection[str],
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.envs, self._seeds = envs, list(seeds)
        self._apis: list[Any] = [turns_of(env) for env in envs]
        self._assignment = PolicyAssignment(envs[0], mapping, policies, with_state)
        self.checkers = self._assignment.checkers
        self._games = [Game() for _ in envs]
        self._latest: list[list[AgentStep]] = [[] for _ in envs]
        self._states: list[Nested] = [None] * len(envs)
        self._has_masks: dict[str, bool] = {}
        """By policy: whether its infos have masks. Its first observations decide."""

    def reset(self, envs: Array) -> list[Event]:
        self.calls += 1
        try:
            for index in envs.tolist():
                self.calling = index
                self._games[index] = Game(self._games[index].number + 1)
                self._latest[index] = self._reset(index, self.before_reset(index))
                if all(each.is_done for each in self._latest[index]):
                    raise BadValueError("no agent is there to act")
            self._set_playing(envs, True)
            return self._events(envs)
        except (Exception, SystemExit) as error:
            raise self._failure(error, envs)  # noqa: B904

    def step(self, actions: dict[str, Nested], truncate: bool = False) -> list[Event]:
        playing = self.playing
        chosen: dict[tuple[str, int], Nested] = {}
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

    def expects_masks(self, policy: str) -> bool:
        """In a game of turns, the infos of the agents that are waiting tell."""
        checker, env, episode = self.checkers[policy], self.envs[0], int(self.episode_ids[0])
        infos = getattr(env, "infos", {}) if self._reads_masks else {}
        masked = (agent for agent in env.agents if MASK_KEY in (infos.get(agent) or ()))
        in_infos = any(self._assignment.policy_of(agent, env, episode) == policy for agent in masked)
        in_observations = isinstance(checker.fields, dict) and MASK_KEY in checker.fields
        return bool(checker.mask_sizes) and (in_observations or in_infos)

    def get_state(self) -> dict[str, Any] | str:
        if any(len(game.actions) > MAX_STEPS for game in self._games):
            return f"an episode of {self.name} had run for over {MAX_STEPS:,} steps"
        games = [vars(game) | {"actions": _packed(game.actions)} for game in self._games]
        marks = [_checksum(self._latest[index]) if playing else None for index, playing in enumerate(self._is_playing)]
        policies = self.slots, self._has_masks, self._assignment.get_state()
        return {"games": games, "marks": marks, "seeds": self._seeds, "policies": policies}

    def set_state(self, state: dict[str, Any], prepare: Callable[[int], Any]) -> str | None:
        self._games = [Game(**game | {"actions": _unpacked(game["actions"])}) for game in state["games"]]
        self._seeds = state["seeds"]
        self.slots, self._has_masks, assignment = state["policies"]
        playing = [index for index, mark in enumerate(state["marks"]) if mark is not None]
        try:
            self._assignment.set_state(assignment)
            for index in playing:
                self._latest[index] = self._reset(index, prepare(index))
                for actions in self._games[index].actions:
                    self._latest[index] = self._play(index, actions)
                self._read_state(index)
                if _checksum(self._latest[index]) != state["marks"][index]:
                    return f"repeating the actions of a running episode led {self.name} somewhere else"
        except Exception as error:
            return f"restoring {self.name} raised {type(error).__name__}: {error}"
        self._continue_from({index: len(self._games[index].actions) for index in playing})
        self._list_turns()
        return None

    # Playing

    def _reset(self, index: int, options: Any) -> list[AgentStep]:
        seed = seeds.integer(self._seeds[index], "episode", self._games[index].number)
        return self._apis[index].reset(self.reset_seeds.get(index, seed), own_copy(options))  # type: ignore[no-any-return]

    def _play(self, index: int, actions: dict[Any, Nested]) -> list[AgentStep]:
        # An env may change the action that it is given, which must not change the stored one.
        copies = {agent: x if np.isscalar(x) else nested.map_leaves(copy.copy, x) for agent, x in actions.items()}
        return self._apis[index].step(copies)  # type: ignore[no-any-return]

    def _cut_short(self, index: int) -> list[AgentStep]:
        latest = {each.agent: each.copy() for each in self._latest[index]}
        waiting = [self._apis[index].look(agent) for agent in self._games[index].seats if agent not in latest]
        return [each._replace(truncated=each.truncated or not each.terminated) for each in (*latest.values(), *waiting)]

    def _assign_slot(self, game: Game, agent: Any, index: int) -> None:
        if agent in game.gone:
            raise BadValueError(f"agent {agent} has come back after it was done")
        name = self._assignment.policy_of(agent, self.envs[index], int(self.episode_ids[index]))
        taken = set(game.seats.values())
        slot = next(slot for slot in count(index, self.count) if (name, slot) not in taken)
        game.seats[agent] = name, slot
        self.slots[name] = max(self.slots.get(name, 0), slot - index + self.count)

    def _list_turns(self) -> None:
        turns: dict[str, list[int]] = {}
        for index in self.playing.tolist():
            for name, slot in map(self._games[index].seats.__getitem__, self._games[index].movers):
                turns.setdefault(name, []).append(slot)
        self.turns = {name: np.array(sorted(slots)) for name, slots in turns.items()}

    # From agents' steps to events

    def _events(self, envs: Array) -> list[Event]:
        groups: dict[tuple[bool, str], list[tuple[int, AgentStep]]] = {}
        over = []
        for index in envs.tolist():
            self.calling, game = index, self._games[index]
            game.movers = []
            for each in self._latest[index]:
                agent, done, begins = each.agent, each.is_done, each.agent not in game.seats
                if begins and done:
                    if each.reward:
                        warn_of_unearned_pay(self.name)
                    continue
                if begins:
                    self._assign_slot(game, agent, index)
                    if not math.isfinite(each.reward):
                        raise BadValueError(f"for agent {agent}, reward is {each.reward}")
                    if each.reward:
                        game.early[agent] = each.reward
                elif agent in game.early:
                    each = each._replace(reward=each.reward + game.early.pop(agent))
                name, slot = game.seats[agent]
                if done:
                    del game.seats[agent]
                    game.gone[agent] = None
                else:
                    game.movers.append(agent)
                groups.setdefault((begins, name), []).append((slot, each))
            if not game.movers:
                for agent in game.seats:
                    raise BadValueError(f"agent {agent} has gone from env.agents without being done")
                over.append(index)
            self._read_state(index)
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

    def _event(self, name: str, entries: list[tuple[int, AgentStep]], begins: bool) -> Event:
        slots, steps = np.array([slot for slot, _ in entries]), [each for _, each in entries]
        envs = slots % self.count
        infos = [copy_info(each.info) for each in steps] if self._keep_infos else []
        event = Event(name, slots, {}, infos if any(infos) else [])
        if ended := [i for i, each in enumerate(steps) if each.is_done]:
            event.ended = np.array(ended)
            event.terminated = np.array([steps[i].terminated for i in ended])
            event.truncated = np.array([steps[i].truncated for i in ended])
        try:
            event.columns = self._columns(name, envs, steps)
            if begins:
                event.agents = np.fromiter((each.agent for each in steps), object)
            else:
                event.rewards = as_rewards([each.reward for each in steps], len(slots))
            return self._checked(event)
        except BadValueError as error:
            at = error.position or 0
            raise EnvOutputError(f"{self.where(envs[at])}: for agent {steps[at].agent}, {error}") from None

    def _columns(self, name: str, envs: Array, steps: list[AgentStep]) -> dict[str, Nested]:
        checker = self.checkers[name]
        columns = {"observations": checker.empty(len(envs)), "env_t": self.t[envs].astype(np.int32)}
        reads_masks = self._reads_masks and bool(checker.mask_sizes)
        if name not in self._has_masks:
            self._has_masks[name] = reads_masks and any(MASK_KEY in each.info for each in steps)
        if has_masks := self._has_masks[name]:
            columns["action_masks"] = np.ones((len(envs), sum(checker.mask_sizes)), bool)
        if self._keep_frames:
            columns["frames"] = self._stacked_frames(self._frames(envs))
        states = [self._states[index] for index in envs.tolist()] if name in self._assignment.with_state else None
        for position, each in enumerate(steps):
            try:
                seen = each.observation if states is None else beside_state(each.observation, states[position])
                store(columns["observations"], position, seen)
                if not reads_masks or each.is_done:
                    continue
                if has_masks != (MASK_KEY in each.info):
                    raise BadValueError(f"some infos have an {MASK_KEY} and some have none")
                if has_masks:
                    columns["action_masks"][position] = checker.read_masks([each.info[MASK_KEY]])[0]
            except BadValueError as error:
                raise BadValueError(str(error), position) from None
        return columns

    def _frames(self, envs: Array) -> list[Any]:
        """An env that is listed several times renders once."""
        frames = {}
        for index in dict.fromkeys(envs.tolist()):
            self.calling = index
            frames[index] = frame_of(self.envs[index], self.name)
        return [frames[index] for index in envs.tolist()]

    def _read_state(self, index: int) -> None:
        """Some games have no `state()` once their agents are gone. The one before then stands in for it."""
        for name in self._assignment.with_state & self.checkers.keys():
            state = zeros(self.checkers[name].fields[STATE_KEY])
            try:
                store(state, ..., self.envs[index].state(), "state()")
                self._states[index] = state
            except Exception:
                if self._games[index].movers:
                    raise
            return


def warn_of_unearned_pay(name: str) -> None:
    problem = f"an agent of {name} can be paid and done before it has acted"
    warnings.warn(f"{problem}; its mean return leaves such games out", stacklevel=1)


def _packed(steps: list[dict[Any, Nested]]) -> dict[str, Any]:
    """A few arrays, however many steps and agents there are. Actions of one layout are stacked together."""
    agents: dict[Any, tuple[int, str]] = {}
    stacks: dict[str, list[Nested]] = {}
    movers = []
    for step in steps:
        for agent, action in step.items():
            if agent not in agents:
                agents[agent] = len(agents), str(nested.map_leaves(lambda x: (np.shape(x), np.result_type(x)), action))
            number, layout = agents[agent]
            movers.append(number)
            stacks.setdefault(layout, []).append(action)
    return {
        "agents": [(agent, layout) for agent, (_, layout) in agents.items()],
        "counts": np.array(list(map(len, steps)), np.int32),
        "movers": np.array(movers, np.int32),
        "stacks": {layout: nested.batch(actions) for layout, actions in stacks.items()},
    }


def _unpacked(packed: Any) -> list[dict[Any, Nested]]:
    if isinstance(packed, list):  # as the first format has them
        return packed
    stacks = {layout: iter(nested.unbatch(stack)) for layout, stack in packed["stacks"].items()}
    movers = map(packed["agents"].__getitem__, packed["movers"].tolist())
    return [{agent: next(stacks[layout]) for agent, layout in islice(movers, n)} for n in packed["counts"].tolist()]


def _checksum(steps: list[AgentStep]) -> int:
    leaves = (leaf for each in steps for leaf in nested.leaves((each.observation, each.reward)))
    return sum(zlib.crc32(np.asarray(leaf).tobytes()) for leaf in leaves)
