"""PettingZoo's two contracts as one: after each step, who has seen what."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from swath.envs.checks import BadValueError, as_info, as_reward
from swath.episodes.infos import copy_info
from swath.nested import Nested


class Sighting(NamedTuple):
    """An agent that is not done acts next. `reward` is all that it has earned since its last sighting."""

    agent: Any
    observation: Nested
    reward: float
    terminated: bool
    truncated: bool
    info: dict[Any, Any]

    @property
    def is_done(self) -> bool:
        return self.terminated or self.truncated

    def copy(self) -> "Sighting":
        """One that outlasts further calls to an env that reuses its arrays."""
        return self._replace(observation=copy.deepcopy(self.observation), info=copy_info(self.info))


def turns_of(env: Any) -> "ParallelTurns | AlternatingTurns | None":
    """None if `env` is no PettingZoo env."""
    kinds = {kind.__name__ for kind in type(env).__mro__ if kind.__module__.startswith("pettingzoo.")}
    return ParallelTurns(env) if "ParallelEnv" in kinds else AlternatingTurns(env) if "AECEnv" in kinds else None


class ParallelTurns:
    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int, options: Any) -> list[Sighting]:
        result = self.env.reset(seed=seed, options=options)
        if not isinstance(result, tuple) or len(result) != 2:
            raise BadValueError("reset must return (observations, infos), as in PettingZoo")
        observations, infos = result[0], as_info(result[1])
        self._done: set[Any] = set()
        self._early: dict[Any, float] = {}
        """What agents have been paid before they joined."""
        return [
            _sighting(agent, _entry(observations, agent, "observation"), 0.0, False, False, infos.get(agent))
            for agent in self.env.agents
        ]

    def step(self, actions: dict[Any, Nested]) -> list[Sighting]:
        result = self.env.step(dict(actions))
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise BadValueError("step must return five dicts, as in PettingZoo")
        observations, rewards, terminations, truncations, infos = result
        infos, living, sightings = as_info(infos), dict.fromkeys(self.env.agents), []
        for agent in actions | living:
            terminated = bool(_entry(terminations, agent, "termination"))
            truncated = bool(_entry(truncations, agent, "truncation"))
            if (agent in living) == (terminated or truncated):
                fault = "is done but still in" if agent in living else "is not done but has gone from"
                raise BadValueError(f"agent {agent} {fault} env.agents")
            seen = _entry(observations, agent, "observation"), _entry(rewards, agent, "reward")
            sighting = _sighting(agent, *seen, terminated, truncated, infos.get(agent))
            if agent in self._early:
                sighting = sighting._replace(reward=sighting.reward + self._early.pop(agent))
            if terminated or truncated:
                self._done.add(agent)
            sightings.append(sighting)
        if len(rewards) > len(sightings) and isinstance(rewards, Mapping):
            absent = rewards.keys() - actions.keys() - living.keys()
            known = self._done.union(getattr(self.env, "possible_agents", ()))  # other keys are no agents
            _add_up(self._early, {agent: rewards[agent] for agent in absent & known}, self._done)
        return sightings


class AlternatingTurns:
    """The AEC contract. A finished agent is selected once more, to be told its last reward."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int, options: Any) -> list[Sighting]:
        self.env.reset(seed=seed, options=options)
        self._done: set[Any] = set()
        self._paid: dict[Any, float] = {}
        """The sum of each agent's entries in `env.rewards`."""
        self._told: dict[Any, tuple[float, float]] = {}
        """At each agent's last turn: what `last` gave as its reward, and what it had been `_paid`."""
        return self._until_a_turn()

    def step(self, actions: dict[Any, Nested]) -> list[Sighting]:
        (action,) = actions.values()
        self.env.step(action)
        _add_up(self._paid, getattr(self.env, "rewards", {}), self._done)
        return self._until_a_turn()

    def look(self, agent: Any) -> Sighting:
        """What an agent that is waiting for its turn would be told now."""
        env = self.env
        if agent not in env.agents:
            raise BadValueError(f"agent {agent} has gone from env.agents without being done")
        seen = env.observe(agent), env._cumulative_rewards[agent]
        sighting = _sighting(agent, *seen, env.terminations[agent], env.truncations[agent], env.infos[agent])
        # `parallel_to_aec` clears what an agent has been told only when the round ends.
        if (sighting.reward, self._paid.get(agent, 0.0)) == self._told.get(agent):
            return sighting._replace(reward=0.0).copy()
        return self._credited(sighting).copy()

    def _credited(self, sighting: Sighting) -> Sighting:
        """An env that never clears `_cumulative_rewards` tells of each reward again at every turn."""
        paid = self._paid.get(sighting.agent, 0.0)
        told, before = self._told.get(sighting.agent, (0.0, 0.0))
        self._told[sighting.agent] = sighting.reward, paid
        if before and math.isclose(told, before, rel_tol=1e-5) and math.isclose(sighting.reward, paid, rel_tol=1e-5):
            return sighting._replace(reward=paid - before)
        return sighting

    def _until_a_turn(self) -> list[Sighting]:
        env = self.env
        sightings: list[Sighting] = []
        while env.agents:
            if (agent := env.agent_selection) not in env.agents:
                raise BadValueError(f"agent {agent} is selected but is not in env.agents")
            sighting = self._credited(_sighting(agent, *env.last()))
            if not sighting.is_done:
                return [*sightings, sighting]
            sightings.append(sighting.copy())
            self._done.add(agent)
            env.step(None)
            if agent in env.agents:
                raise BadValueError(f"agent {agent} is done, but step(None) left it in env.agents")
        return sightings


def _sighting(agent: Any, observation: Nested, reward: Any, terminated: Any, truncated: Any, info: Any) -> Sighting:
    try:
        info = info if type(info) is dict else as_info(info)
        return Sighting(agent, observation, as_reward(reward), bool(terminated), bool(truncated), info)
    except BadValueError as error:
        raise BadValueError(f"for agent {agent}, {error}") from None


def _add_up(sums: dict[Any, float], rewards: Mapping[Any, Any], done: set[Any]) -> None:
    for agent, given in rewards.items():
        if reward := given if type(given) in (int, float) else _sighting(agent, None, given, 0, 0, {}).reward:
            if agent in done:
                raise BadValueError(
                    f"agent {agent} is paid {reward:g} after it was done, when no step of its own can earn that; "
                    "keep it in the game until its last reward, or pay it nothing more"
                )
            sums[agent] = sums.get(agent, 0.0) + reward


def _entry(values: Any, agent: Any, what: str) -> Any:
    try:
        return values[agent]
    except (KeyError, TypeError, IndexError):
        raise BadValueError(f"agent {agent} has no {what}") from None
