"""`TabularModel`: what followed each action in each state."""

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from swath import nested, seeds
from swath.episodes.batch import EpisodeBatch
from swath.episodes.rollouts import pack_rollouts
from swath.errors import InputError, whole_number
from swath.policies.tabular import TabularPolicy
from swath.tabular.values import TableStep, steps_of

Pair = tuple[int, int]
"""A state's row and an action's column."""


class TabularModel:
    """A `Model` that keeps the latest `outcomes` transitions of each state-action pair in the table of `policy`.

    With a `bonus` it is the model of Dyna-Q+: an imagined reward grows by `bonus` times the square root of the steps
    since its pair was last tried, and untried actions of a visited state stay in that state and earn nothing.
    """

    def __init__(self, policy: TabularPolicy, outcomes: int = 1, bonus: float = 0.0, seed: int = 0) -> None:
        if policy.tiling.is_tiled:
            raise InputError(f"a tabular model needs whole-numbered observations, not {policy.spaces.observation}")
        self._policy, self._kept, self._bonus = policy, outcomes, bonus
        self._rng, self._time = seeds.generator(seed, "tabular model"), 0
        self._forget()

    def learn(self, batch: EpisodeBatch) -> dict[str, Any]:
        """Remember the transitions of a batch, and return the metric `model_size`: the number of known pairs."""
        self._policy.tiling.checked(batch.table["observations"])
        for step in steps_of(batch, self._policy):
            self.remember(step)
        return {"model_size": len(self.outcomes)}

    def imagine(self, steps: int, policy: Any = None) -> EpisodeBatch:
        """Return `steps` imagined episodes of one step each, truncated unless they terminate. No policy is needed."""
        drawn, env = self.draw(whole_number(steps, "steps", 1)), self._policy.spaces
        everything, space = (True,) * self._policy.table.shape[1], self._policy.action_space
        states, actions, rewards, next_states, legal, next_legal, terminated, *_ = zip(*drawn, strict=True)
        masks = np.array([each or everything for each in legal + next_legal])
        seen = {"observations": self._policy.tiling.observations(np.ravel(states + next_states), masks)}
        seen = nested.map_leaves(
            lambda x: x.reshape(2, len(drawn), *x.shape[1:]), seen | ({"action_masks": masks} if env.masked else {})
        )
        acted = {"actions": np.array([actions], space.dtype) + space.start}
        ids = self._rng.integers(2**62) + np.arange(len(drawn))
        columns, chunks = pack_rollouts(ids, seen, acted, np.array([rewards]), np.array([terminated]))
        return EpisodeBatch(columns, chunks, {}, env.observation, env.action)

    def remember(self, step: TableStep) -> None:
        """With `draw`, this is for one who plans between the steps of a batch."""
        (state,), self._time = step.state, self._time + 1
        if self._bonus and state not in self._actions:
            for action in range(self._policy.table.shape[1]):
                if step.legal is None or step.legal[action]:
                    self._store(TableStep(step.state, action, 0.0, step.state, step.legal, step.legal), tried=0)
        self._store(TableStep(*step[:7]), self._time)  # a time-out is no property of the state

    def draw(self, count: int) -> list[TableStep]:
        """Each is from a visited state, then one of its known actions, then one of that pair's outcomes."""
        if not self._states:
            raise InputError("the model has seen no steps yet; call learn(batch) first")
        drawn = []
        for first, second, third in self._rng.random((count, 3)).tolist():
            actions = self._actions[state := self._states[int(first * len(self._states))]]
            outcomes = self.outcomes[pair := (state, actions[int(second * len(actions))])]
            step = outcomes[int(third * len(outcomes))]
            if self._bonus:
                bonus = self._bonus * math.sqrt(self._time - self._tried[pair])
                step = TableStep(step.state, step.action, step.reward + bonus, *step[3:7])
            drawn.append(step)
        return drawn

    def get_state(self) -> dict[str, Any]:
        steps = [(step[:7], self._tried[pair]) for pair, outcomes in self.outcomes.items() for step in outcomes]
        return {"steps": steps, "time": self._time, "rng": self._rng.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self._forget()
        for step, tried in state["steps"]:
            self._store(TableStep(*step), tried)
        self._time, self._rng.bit_generator.state = state["time"], state["rng"]

    def _forget(self) -> None:
        self.outcomes: dict[Pair, list[TableStep]] = {}
        self.predecessors: defaultdict[int, Counter[Pair]] = defaultdict(Counter)
        """For each state, the pairs that lead to it, and in how many of their outcomes."""
        self._states: list[int] = []
        self._actions: dict[int, list[int]] = {}
        self._tried: dict[Pair, int] = {}

    def _store(self, step: TableStep, tried: int) -> None:
        state, action = pair = step.state[0], step.action
        if state not in self._actions:
            self._states.append(state)
        if pair not in self.outcomes:
            self._actions.setdefault(state, []).append(action)
        outcomes = self.outcomes.setdefault(pair, [])
        if len(outcomes) >= self._kept or self._tried.get(pair) == 0:  # a guess gives way to the first real outcome
            leading = self.predecessors[outcomes.pop(0).next_state[0]]
            leading[pair] -= 1
            if not leading[pair]:
                del leading[pair]
        outcomes.append(step)
        self.predecessors[step.next_state[0]][pair] += 1
        self._tried[pair] = tried
