"""The state values of a fixed policy, by TD(λ) or Monte Carlo (Sutton and Barto, chapters 5 to 7 and 12)."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import numpy as np

from swath import Setup, TableStep, TableValues, TabularPrediction, TraceSettings, Trainer


class TDPrediction(TraceSettings, TabularPrediction):
    """Estimate the state values of a fixed policy by TD(0), n-step TD or TD(λ)."""

    online: bool = True
    """Update the values at every step. Otherwise an episode's updates are applied when it ends, and accumulating traces
    then give exactly the updates of the λ-return."""

    def start(self, setup: Setup) -> Trainer:
        td = self.td(self.gamma, online=self.online)

        def learn(values: TableValues, steps: Iterable[TableStep], settings: dict[str, float]) -> list[float]:
            return td.learn(values, steps, settings["learning_rate"], [itemgetter(0)] * setup.envs)

        return self.trainer(setup, self.table(setup), learn, td)


class MonteCarlo(TabularPrediction):
    """Estimate the state values of a fixed policy from Monte Carlo returns. Only a truncated episode bootstraps."""

    first_visit: bool = False
    """Learn only from each episode's first visit to a state."""
    averages: bool = False
    """Use a step size of 1 / visits while that is above `learning_rate`. With a `learning_rate` of 0, each value is the
    mean of its returns."""

    def start(self, setup: Setup) -> Trainer:
        policy = self.table(setup)
        returns = Returns(self, policy.tiling.size)
        return self.trainer(setup, policy, returns.learn, returns)


class Returns:
    """Keeps each running episode, and learns from it when it ends."""

    def __init__(self, method: MonteCarlo, size: int) -> None:
        self._method, self._visits = method, np.zeros(size, np.int64)
        self._running: dict[tuple[int, str], list[TableStep]] = {}

    def learn(self, values: TableValues, steps: Iterable[TableStep], settings: dict[str, float]) -> list[float]:
        errors, rate = [], settings["learning_rate"]
        for step in steps:
            if step.player in self._running and self._running[step.player][0].episode != step.episode:  # abandoned
                errors += self._learn_from(self._running.pop(step.player), values, rate)
            self._running.setdefault(step.player, []).append(step)
            if step.terminated or step.truncated:
                errors += self._learn_from(self._running.pop(step.player), values, rate)
        return errors

    def get_state(self) -> dict[str, Any]:
        return {"visits": self._visits.copy(), "running": {key: list(each) for key, each in self._running.items()}}

    def set_state(self, state: dict[str, Any]) -> None:
        self._visits = np.array(state["visits"])
        self._running = {player: [TableStep(*step) for step in steps] for player, steps in state["running"].items()}

    def _learn_from(self, episode: list[TableStep], values: TableValues, rate: float) -> list[float]:
        returns = [0.0 if episode[-1].terminated else values.of(episode[-1].next_state)]
        for step in reversed(episode):
            returns.append(step.reward + self._method.gamma * returns[-1])
        errors, seen = [], set()
        for step, return_ in zip(episode, reversed(returns), strict=False):
            if self._method.first_visit and step.state in seen:
                continue
            seen.add(step.state)
            errors.append(error := return_ - values.of(step.state))
            for row in step.state:
                self._visits[row] += 1
                size = max(rate, 1 / self._visits[row]) if self._method.averages else rate
                values.move((row,), size * error / len(step.state))
        return errors
