"""Tabular control: Q-learning, Sarsa and expected Sarsa (Sutton and Barto, chapters 6, 7, 10 and 12)."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from swath import InputError, Setup, TableStep, TableValues, TabularControl, TileSettings, TraceSettings, Trainer


class _Control(TileSettings, TraceSettings, TabularControl):
    def learning(self, setup: Setup, target: str, **rule: bool) -> Trainer:
        """`target` is the explorer whose values are learned."""
        td = self.td(self.gamma, **rule)

        def learn(values: TableValues, steps: Iterable[TableStep], settings: dict[str, float]) -> list[float]:
            means = [_MEANS[target](amount) for amount in self.amounts(settings, setup.workers)]
            worth = [mean for mean in means for _ in range(setup.envs // len(means))]
            return td.learn(values, steps, settings["learning_rate"], worth)

        return self.trainer(setup, self.table(setup), learn, td)


class QLearning(_Control):
    """Tabular Q-learning. Eligibility traces and n-step returns stop at a non-greedy action, as in Watkins's Q(λ)."""

    def start(self, setup: Setup) -> Trainer:
        return self.learning(setup, "greedy", stops_at_exploration=True)


class Sarsa(_Control):
    """Tabular Sarsa. Each step is updated once the next action is known."""

    def start(self, setup: Setup) -> Trainer:
        # A time-out leaves no next action, so the mean over those that might have come stands in for it.
        explorer = self.explorer if _is_built_in(self.explorer) else "greedy"
        return self.learning(setup, explorer, samples_next_action=True)


class ExpectedSarsa(_Control):
    """Tabular expected Sarsa: it bootstraps from the expected value of the explorer's next action, not the one
    taken."""

    def start(self, setup: Setup) -> Trainer:
        trainer = self.learning(setup, self.explorer)
        if not _is_built_in(self.explorer):
            raise InputError(f"expected_sarsa knows the probabilities of only {', '.join(_MEANS)}; try sarsa")
        return trainer


def _softmax_mean(temperature: float, values: list[float]) -> float:
    best = max(values)
    weights = [math.exp((value - best) / temperature) if temperature else value == best for value in values]
    return sum(weight * value for weight, value in zip(weights, values, strict=True)) / sum(weights)


def _epsilon_mean(epsilon: float, values: list[float]) -> float:
    return (best := max(values)) + epsilon * (sum(values) / len(values) - best)


_MEANS: dict[str, Callable[[float], Callable[[list[float]], float]]] = {
    "greedy": lambda amount: max,
    "epsilon_greedy": lambda amount: partial(_epsilon_mean, amount),
    "softmax": lambda amount: partial(_softmax_mean, amount),
    "stochastic": lambda amount: partial(_softmax_mean, 1.0),
}
"""For an explorer and its amount: the mean value of its choice, from the values of the legal actions."""


def _is_built_in(explorer: Any) -> bool:
    return isinstance(explorer, str) and explorer in _MEANS
