"""`PolicyAssignment`: the policy of each agent in a game, and the spaces of each policy."""

from collections.abc import Collection
from typing import Any

from gymnasium.spaces import Dict, Space

from swath.envs.checks import Checker
from swath.envs.multi_agent.mapping import PolicyMapping
from swath.episodes import spaces
from swath.errors import InputError, SwathError, suggest
from swath.nested import Nested

STATE_KEY = "state"
"""The key under which a centralised critic finds `env.state()` in each observation."""
_TRIAL_EPISODES = 64


class PolicyAssignment:
    """A policy takes the spaces of its first agent. `with_state` names those that are to see `env.state()`."""

    def __init__(
        self, env: Any, mapping: PolicyMapping, policies: Collection[str], with_state: Collection[str]
    ) -> None:
        self.checkers: dict[str, Checker] = {}
        self.with_state = set(with_state)
        self._mapping, self._policies = mapping, policies
        self._state_space = getattr(env, "state_space", None) if with_state else None
        self._first: dict[str, tuple[Any, Space[Any], Space[Any]]] = {}
        """For each policy: its first agent, and that agent's observation and action space."""
        for episode in range(_TRIAL_EPISODES):  # a mapping may keep a policy out of some episodes
            for agent in getattr(env, "possible_agents", ()):
                self.policy_of(agent, env, episode)
            if len(self.checkers) == len(policies):
                break

    def policy_of(self, agent: Any, env: Any, episode: int) -> str:
        try:
            name = self._mapping(agent, episode)
        except Exception as error:
            raise InputError(f"for agent {agent}, policy_for raised {type(error).__name__}: {error}") from error
        if name is None:
            raise InputError(f"agent {agent} has no policy; the policies are {', '.join(self._policies)}")
        if name not in self._policies:
            raise InputError(f"agent {agent} is given the unknown policy {name}; {suggest(name, self._policies)}")
        self._admit(name, agent, env.observation_space(agent), env.action_space(agent))
        return name

    def get_state(self) -> dict[str, Any]:
        return {name: (agent, *map(spaces.to_json, own)) for name, (agent, *own) in self._first.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, (agent, *own) in state.items():
            self._admit(name, agent, *map(spaces.from_json, own))

    def _admit(self, name: str, agent: Any, observations: Space[Any], actions: Space[Any]) -> None:
        if name not in self._first:
            kind_of(agent, observations, actions)
            self.checkers[name] = Checker(self._as_stored(name, observations), actions)
            self._first[name] = agent, observations, actions
        first, *known = self._first[name]
        if observations is known[0] and actions is known[1]:
            return
        if kind_of(agent, observations, actions) != kind_of(first, *known):
            raise InputError(
                f"agents {first} and {agent} cannot share the policy {name}: one has the spaces {known[0]} and "
                f"{known[1]}, the other {observations} and {actions}; give each a policy of its own"
            )

    def _as_stored(self, name: str, space: Space[Any]) -> Space[Any]:
        parts = dict(space.items()) if isinstance(space, Dict) else {"observation": space}
        if STATE_KEY in parts:  # the critic is to read the observation's own part of that name
            self.with_state.discard(name)
        if name not in self.with_state:
            return space
        if self._state_space is None:
            raise InputError(f"the critic of the policy {name} is to read the env's state(), but it has no state_space")
        return Dict(parts | {STATE_KEY: self._state_space})


def kind_of(agent: Any, observations: Space[Any], actions: Space[Any]) -> tuple[Nested, Space[Any]]:
    """Equal for agents that one policy can serve. The bounds of their observations may differ."""
    try:
        spaces.fields(actions, "action")
        return spaces.outline(observations), actions
    except SwathError as error:
        raise InputError(f"for agent {agent}, {error}") from None


def beside_state(observation: Nested, state: Nested) -> Nested:
    return {**(observation if isinstance(observation, dict) else {"observation": observation}), STATE_KEY: state}
