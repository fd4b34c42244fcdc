"""PettingZoo's two contracts as one: after each step, who has seen what."""

import copy
from typing import Any, NamedTuple

from swath.envs.checks import BadValueError
from swath.episodes.infos import copy_info
from swath.nested import Nested


class Sighting(NamedTuple):
    """An agent that is not done acts next. `reward` is all that it has earned since its last sighting."""

    agent: Any
    observation: Nested
    reward: Any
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
        observations, infos = result
        return [
            Sighting(agent, _entry(observations, agent, "observation"), 0.0, False, False, infos.get(agent) or {})
            for agent in self.env.agents
        ]

    def step(self, actions: dict[Any, Nested]) -> list[Sighting]:
        result = self.env.step(dict(actions))
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise BadValueError("step must return five dicts, as in PettingZoo")
        observations, rewards, terminations, truncations, infos = result
        living, sightings = dict.fromkeys(self.env.agents), []
        for agent in actions | living:
            terminated = bool(_entry(terminations, agent, "termination"))
            truncated = bool(_entry(truncations, agent, "truncation"))
            if (agent in living) == (terminated or truncated):
                fault = "is done but still in" if agent in living else "is not done but has gone from"
                raise BadValueError(f"agent {agent} {fault} env.agents")
            seen = _entry(observations, agent, "observation"), _entry(rewards, agent, "reward")
            sightings.append(Sighting(agent, *seen, terminated, truncated, infos.get(agent) or {}))
        return sightings


class AlternatingTurns:
    """The AEC contract. A finished agent is selected once more, to be told its last reward."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int, options: Any) -> list[Sighting]:
        self.env.reset(seed=seed, options=options)
        return self._until_a_turn()

    def step(self, actions: dict[Any, Nested]) -> list[Sighting]:
        (action,) = actions.values()
        self.env.step(action)
        return self._until_a_turn()

    def look(self, agent: Any) -> Sighting:
        """What an agent that is waiting for its turn would be told now."""
        env = self.env
        if agent not in env.agents:
            raise BadValueError(f"agent {agent} has gone from env.agents without being done")
        seen = env.observe(agent), env._cumulative_rewards[agent]
        flags = bool(env.terminations[agent]), bool(env.truncations[agent])
        return Sighting(agent, *seen, *flags, env.infos[agent] or {}).copy()

    def _until_a_turn(self) -> list[Sighting]:
        env = self.env
        sightings: list[Sighting] = []
        while env.agents:
            if (agent := env.agent_selection) not in env.agents:
                raise BadValueError(f"agent {agent} is selected but is not in env.agents")
            observation, reward, terminated, truncated, info = env.last()
            sighting = Sighting(agent, observation, reward, bool(terminated), bool(truncated), info or {})
            if not sighting.is_done:
                return [*sightings, sighting]
            sightings.append(sighting.copy())
            env.step(None)
            if agent in env.agents:
                raise BadValueError(f"agent {agent} is done, but step(None) left it in env.agents")
        return sightings


def _entry(values: Any, agent: Any, what: str) -> Any:
    try:
        return values[agent]
    except (KeyError, TypeError, IndexError):
        raise BadValueError(f"agent {agent} has no {what}") from None
