"""PettingZoo's two APIs as one: after each step, who has seen what."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from swath.envs.checks import BadValueError, as_info, as_reward
from swath.episodes.infos import copy_info
from swath.nested import Nested


class AgentStep(NamedTuple):
    """An agent that is not done acts next. `reward` is all that it has earned since its last step."""

    agent: Any
    observation: Nested
    reward: float
    terminated: bool
    truncated: bool
    info: dict[Any, Any]

    @property
    def is_done(self) -> bool:
        return self.terminated or self.truncated

    def copy(self) -> "AgentStep":
        """One that outlasts further calls to an env that reuses its arrays."""
        return self._replace(observation=copy.deepcopy(self.observation), info=copy_info(self.info))


def turns_of(env: Any) -> "ParallelTurns | AECTurns | None":
    """None if `env` is no PettingZoo env."""
    kinds = {kind.__name__ for kind in type(env).__mro__ if kind.__module__.startswith("pettingzoo.")}
    return ParallelTurns(env) if "ParallelEnv" in kinds else AECTurns(env) if "AECEnv" in kinds else None


class ParallelTurns:
    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int, options: Any) -> list[AgentStep]:
        result = self.env.reset(seed=seed, options=options)
        if not isinstance(result, tuple) or len(result) != 2:
            raise BadValueError("reset must return (observations, infos), as in PettingZoo")
        observations, infos = result[0], as_info(result[1])
        self._done: set[Any] = set()
        self._early: dict[Any, float] = {}
        """What agents have been paid before they joined."""
        return [
            _agent_step(agent, _entry(observations, agent, "observation"), 0.0, False, False, infos.get(agent))
            for agent in self.env.agents
        ]

    def step(self, actions: dict[Any, Nested]) -> list[AgentStep]:
        result = self.env.step(dict(actions))
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise BadValueError("step must return five dicts, as in PettingZoo")
        observations, rewards, terminations, truncations, infos = result
        infos, living, steps = as_info(infos), dict.fromkeys(self.env.agents), []
        for agent in actions | living:
            terminated = bool(_entry(terminations, agent, "termination"))
            truncated = bool(_entry(truncations, agent, "truncation"))
            if (agent in living) == (terminated or truncated):
                fault = "is done but still in" if agent in living else "is not done but has gone from"
                raise BadValueError(f"agent {agent} {fault} env.agents")
            seen = _entry(observations, agent, "observation"), _entry(rewards, agent, "reward")
            step = _agent_step(agent, *seen, terminated, truncated, infos.get(agent))
            if agent in self._early:
                step = step._replace(reward=step.reward + self._early.pop(agent))
            if terminated or truncated:
                self._done.add(agent)
            steps.append(step)
        if len(rewards) > len(steps) and isinstance(rewards, Mapping):
            absent = rewards.keys() - actions.keys() - living.keys()
            known = self._done.union(getattr(self.env, "possible_agents", ()))  # other keys are no agents
            _add_up(self._early, {agent: rewards[agent] for agent in absent & known}, self._done)
        return steps


class AECTurns:
    """The AEC API. A finished agent is selected once more, to be told its last reward."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int, options: Any) -> list[AgentStep]:
        self.env.reset(seed=seed, options=options)
        self._done: set[Any] = set()
        self._paid: dict[Any, float] = {}
        """The sum of each agent's entries in `env.rewards`."""
        self._told: dict[Any, tuple[float, float]] = {}
        """At each agent's last turn: what `last` gave as its reward, and what it had been `_paid`."""
        return self._until_a_turn()

    def step(self, actions: dict[Any, Nested]) -> list[AgentStep]:
        (action,) = actions.values()
        self.env.step(action)
        _add_up(self._paid, getattr(self.env, "rewards", {}), self._done)
        return self._until_a_turn()

    def look(self, agent: Any) -> AgentStep:
        """What an agent that is waiting for its turn would be told now."""
        env = self.env
        if agent not in env.agents:
            raise BadValueError(f"agent {agent} has gone from env.agents without being done")
        seen = env.observe(agent), env._cumulative_rewards[agent]
        step = _agent_step(agent, *seen, env.terminations[agent], env.truncations[agent], env.infos[agent])
        # `parallel_to_aec` clears what an agent has been told only when the round ends.
        if (step.reward, self._paid.get(agent, 0.0)) == self._told.get(agent):
            return step._replace(reward=0.0).copy()
        return self._credited(step).copy()

    def _credited(self, step: AgentStep) -> AgentStep:
        """An env that never clears `_cumulative_rewards` tells of each reward again at every turn."""
        paid = self._paid.get(step.agent, 0.0)
        told, before = self._told.get(step.agent, (0.0, 0.0))
        self._told[step.agent] = step.reward, paid
        if before and math.isclose(told, before, rel_tol=1e-5) and math.isclose(step.reward, paid, rel_tol=1e-5):
            return step._replace(reward=paid - before)
        return step

    def _until_a_turn(self) -> list[AgentStep]:
        env = self.env
        steps: list[AgentStep] = []
        while env.agents:
            if (agent := env.agent_selection) not in env.agents:
                raise BadValueError(f"agent {agent} is selected but is not in env.agents")
            step = self._credited(_agent_step(agent, *env.last()))
            if not step.is_done:
                return [*steps, step]
            steps.append(step.copy())
            self._done.add(agent)
            env.step(None)
            if agent in env.agents:
                raise BadValueError(f"agent {agent} is done, but step(None) left it in env.agents")
        return steps


def _agent_step(agent: Any, observation: Nested, reward: Any, terminated: Any, truncated: Any, info: Any) -> AgentStep:
    try:
        info = info if type(info) is dict else as_info(info)
        return AgentStep(agent, observation, as_reward(reward), bool(terminated), bool(truncated), info)
    except BadValueError as error:
        raise BadValueError(f"for agent {agent}, {error}") from None


def _add_up(sums: dict[Any, float], rewards: Mapping[Any, Any], done: set[Any]) -> None:
    for agent, given in rewards.items():
        if reward := given if type(given) in (int, float) else _agent_step(agent, None, given, 0, 0, {}).reward:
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
