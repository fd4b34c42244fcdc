"""Planning with a tabular model: Dyna-Q, Dyna-Q+ and prioritized sweeping (Sutton and Barto, chapter 8)."""

import heapq
from collections.abc import Iterable
from typing import Any

from swath import (
    Count,
    NonNegative,
    Positive,
    Setup,
    TableStep,
    TableValues,
    TabularControl,
    TabularModel,
    Trainer,
    Whole,
)

Pair = tuple[int, int]
"""A state and an action."""


class _Planning(TabularControl):
    planning_steps: Whole = 10
    """The number of planning updates, on steps drawn from the model, after each real step."""
    outcomes: Count = 1
    """How many recent outcomes the model keeps for each state-action pair. A stochastic env needs several."""


class DynaQ(_Planning):
    """Dyna-Q: tabular Q-learning from each real step, and then from steps simulated by a learnt model of the env."""

    def start(self, setup: Setup) -> Trainer:
        return _dyna(self, setup, bonus=0.0)


class DynaQPlus(_Planning):
    """Dyna-Q+: Dyna-Q with an exploration bonus for actions not tried for long, so it notices when the env changes."""

    bonus: Positive = 1e-3
    """The exploration bonus κ: a simulated reward grows by κ times the square root of the number of steps since its
    action was last tried."""

    def start(self, setup: Setup) -> Trainer:
        return _dyna(self, setup, self.bonus)


class PrioritizedSweeping(_Planning):
    """Prioritized sweeping: planning that works backwards from changed values, the largest TD error first."""

    planning_steps: Count = 10
    """The maximum number of planning updates after each real step. These are the only updates."""
    threshold: NonNegative = 1e-4
    """The threshold θ: a state-action pair joins the priority queue only if its TD error is larger."""

    def start(self, setup: Setup) -> Trainer:
        model = TabularModel(policy := self.table(setup), self.outcomes, 0.0, setup.seed)
        sweeping = Sweeping(self, model)
        return self.trainer(setup, policy, sweeping.learn, sweeping)


def q_error(values: TableValues, step: TableStep, gamma: float) -> float:
    later = 0.0 if step.terminated else max(values.options(step.next_state, step.next_legal))
    return step.reward + gamma * later - values.options(step.state)[step.action]


def _dyna(planning: _Planning, setup: Setup, bonus: float) -> Trainer:
    model = TabularModel(policy := planning.table(setup), planning.outcomes, bonus, setup.seed)

    def learn(values: TableValues, steps: Iterable[TableStep], settings: dict[str, float]) -> list[float]:
        errors = []
        # Planning after each step, not after the batch, keeps the result from depending on the cuts.
        for real in steps:
            model.remember(real)
            for step in (real, *model.draw(planning.planning_steps)):
                errors.append(error := q_error(values, step, planning.gamma))
                values.move(values.entries(step), settings["learning_rate"] * error)
        return errors

    return planning.trainer(setup, policy, learn, model)


class Sweeping:
    """A queue of pairs by the size of their errors. An error is the mean over the outcomes in the model."""

    def __init__(self, method: PrioritizedSweeping, model: TabularModel) -> None:
        self._method, self.model = method, model
        self._priorities: dict[Pair, float] = {}
        self._heap: list[tuple[float, Pair]] = []
        """Of negated priorities. An entry that `_priorities` does not agree with is stale."""

    def learn(self, values: TableValues, steps: Iterable[TableStep], settings: dict[str, float]) -> list[float]:
        errors = []
        for step in steps:
            self.model.remember(step)
            self._offer(values, (step.state[0], step.action))
            for _ in range(self._method.planning_steps):
                if not self._priorities:
                    break
                pair = self._pop()
                errors.append(error := self._error(values, pair))
                values.move(values.entries(self.model.outcomes[pair][0]), settings["learning_rate"] * error)
                for earlier in self.model.predecessors[pair[0]]:
                    self._offer(values, earlier)
            if len(self._heap) > 2 * len(self._priorities) + 64:
                self._rebuild()
        return errors

    def get_state(self) -> dict[str, Any]:
        return {"model": self.model.get_state(), "priorities": dict(self._priorities)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.model.set_state(state["model"])
        self._priorities = dict(state["priorities"])
        self._rebuild()

    def _error(self, values: TableValues, pair: Pair) -> float:
        outcomes = self.model.outcomes[pair]
        return sum(q_error(values, step, self._method.gamma) for step in outcomes) / len(outcomes)

    def _offer(self, values: TableValues, pair: Pair) -> None:
        if (priority := abs(self._error(values, pair))) > self._priorities.get(pair, self._method.threshold):
            self._priorities[pair] = priority
            heapq.heappush(self._heap, (-priority, pair))

    def _pop(self) -> Pair:
        while True:
            negated, pair = heapq.heappop(self._heap)
            if self._priorities.get(pair) == -negated:
                del self._priorities[pair]
                return pair

    def _rebuild(self) -> None:
        self._heap = sorted((-priority, pair) for pair, priority in self._priorities.items())
