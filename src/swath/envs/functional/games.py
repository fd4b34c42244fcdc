"""The copies of a `JaxGame` as a worker's group. Player `p` of env `e` has the slot `p * count + e` of its policy."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from swath import nested
from swath.envs.checks import BadValueError
from swath.envs.functional.copies import Seen
from swath.envs.functional.group import JaxGroup
from swath.envs.group import Event
from swath.envs.multi_agent.assignment import PolicyAssignment
from swath.envs.multi_agent.games import warn_of_unearned_pay
from swath.envs.multi_agent.mapping import PolicyMapping
from swath.nested import Array, Nested


class JaxGames(JaxGroup):
    def __init__(
        self,
        single: Any,
        device: str,
        mapping: PolicyMapping,
        policies: Collection[str],
        with_state: Collection[str],
        **options: Any,
    ) -> None:
        super().__init__(single, device, **options)
        self._assignment = PolicyAssignment(single, mapping, policies, with_state)
        self.checkers, self._names = self._assignment.checkers, sorted(policies)
        self._agents = np.array(single.possible_agents, object)
        shape = len(self._agents), self.count
        self.slots = dict.fromkeys(policies, shape[0] * shape[1])
        self._policies = np.zeros(shape, int)
        self._has_moved = np.zeros(shape, bool)
        self._owed = np.zeros(shape)
        """What each player has earned since its last move, or before its first."""
        self._movers = np.zeros(self.count, int)

    def reset(self, envs: Array) -> list[Event]:
        seen, policy_of = self._reset_copies(envs), self._assignment.policy_of
        for number, agent in enumerate(self._agents):
            names = (policy_of(agent, self.batched, id_) for id_ in self.episode_ids[envs].tolist())
            self._policies[number, envs] = list(map(self._names.index, names))
        self._has_moved[:, envs], self._owed[:, envs] = False, 0.0
        self._set_playing(envs, True)
        return self._events(envs, seen, *np.zeros((2, len(envs)), bool))

    def step(self, actions: dict[str, Nested], truncate: bool = False) -> list[Event]:
        playing = self.playing
        in_turn = np.concatenate([self.turns[name] for name in actions]) % self.count
        chosen = nested.gather(nested.concatenate(list(actions.values())), in_turn.argsort())
        outcome, truncated = self._step_copies(chosen, truncate)
        self._owed[:, playing] += outcome.rewards.T
        return self._events(playing, outcome.seen, outcome.terminated, truncated)

    def expects_masks(self, policy: str) -> bool:
        return self.checkers[policy].holds_masks

    def get_state(self) -> dict[str, Any] | str:
        seats = self._policies, self._has_moved, self._owed, self._movers
        return {"copies": super().get_state(), "seats": seats, "names": self._names}

    def set_state(self, state: dict[str, Any], prepare: Callable[[int], Any]) -> str | None:
        if state.get("names") != self._names:
            return f"{self.name} has other policies than it had"
        self._policies, self._has_moved, self._owed, self._movers = state["seats"]
        why = super().set_state(state["copies"], prepare)
        self._list_turns()
        return why

    def _events(self, envs: Array, seen: Seen, terminated: Array, truncated: Array) -> list[Event]:
        """The next mover is told what has happened, and so is everyone whose game is over."""
        over, has_moved, policies = terminated | truncated, self._has_moved[:, envs], self._policies[:, envs]
        is_next = (np.arange(len(self._agents))[:, None] == seen.movers) & ~over
        if self._owed[:, envs][over & ~has_moved].any():
            warn_of_unearned_pay(self.name)
        events = []
        for begins, told in ((False, has_moved & (is_next | over)), (True, ~has_moved & is_next)):
            for number, name in enumerate(self._names):
                players, rows = (told & (policies == number)).nonzero()
                if not len(rows):
                    continue
                own = envs[rows]
                endings = None if begins else (self._owed[players, own], terminated[rows], truncated[rows])
                try:
                    observations = nested.take(seen.observations, (rows, players))
                    event = self._event(name, players * self.count + own, observations, endings)
                except BadValueError as error:
                    raise self._failure(error, own)  # noqa: B904
                event.columns["env_t"] = self.t[own].astype(np.int32)
                if begins:
                    event.agents, self._has_moved[players, own] = self._agents[players], True
                else:
                    self._owed[players, own] = 0.0
                events.append(event)
        self._movers[envs] = seen.movers
        self._set_playing(envs[over], False)
        self._list_turns()
        return events

    def _list_turns(self) -> None:
        slots = np.sort(self._movers[self.playing] * self.count + self.playing)
        policies = self._policies.ravel()[slots]
        self.turns = {self._names[number]: slots[policies == number] for number in np.unique(policies)}
