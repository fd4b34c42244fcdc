"""One copy of a `JaxGame` as a PettingZoo env of turns."""

from typing import Any

import numpy as np
from pettingzoo import AECEnv

from swath import nested
from swath.envs.functional.copies import Copies
from swath.envs.functional.protocol import JaxGame
from swath.envs.functional.single import OneCopy


class SingleGame(OneCopy, AECEnv[str, Any, Any]):  # type: ignore[misc]
    def __init__(self, copies: Copies) -> None:
        super().__init__(copies)
        assert isinstance(copies.env, JaxGame)
        self.possible_agents = [f"player_{number}" for number in range(copies.env.players)]
        self.metadata, self._rng = {"name": copies.name}, np.random.default_rng()

    def observation_space(self, agent: str) -> Any:
        return self.copies.env.observation_space

    def action_space(self, agent: str) -> Any:
        return self.copies.env.action_space

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._seen, self.agents = self._begin(self._rng), list(self.possible_agents)
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0.0), dict.fromkeys(self.agents, 0.0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos: dict[str, Any] = {agent: {} for agent in self.agents}
        self.agent_selection = self.agents[self._seen.movers]

    def step(self, action: Any) -> None:
        if self.terminations[mover := self.agent_selection] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        (self._seen, rewards, terminated, _), truncated = self._advance(action)
        self.rewards, self._cumulative_rewards[mover] = dict(zip(self.agents, rewards.tolist(), strict=True)), 0.0
        self.terminations = dict.fromkeys(self.agents, bool(terminated))
        self.truncations = dict.fromkeys(self.agents, truncated)
        self.agent_selection = self.agents[self._seen.movers]
        self._accumulate_rewards()

    def observe(self, agent: str) -> Any:
        return self._typed(nested.take(self._seen.observations, self.possible_agents.index(agent)))

    def render(self) -> Any:
        return self._frame()

    def close(self) -> None:
        pass
