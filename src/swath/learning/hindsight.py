"""Hindsight (Andrychowicz et al., 2017): windows from replay, as if their goal had been one that was reached later."""

from dataclasses import replace
from typing import Any

import numpy as np

from swath import nested
from swath.connectors.pipeline import Pipeline
from swath.connectors.protocol import name_of, place_of
from swath.connectors.rewards import ClipRewards, ScaleRewards
from swath.envs.goals import ACHIEVED, DESIRED, GoalRules
from swath.envs.recipes import EnvRecipe
from swath.episodes.batch import EpisodeBatch
from swath.episodes.windows import Windows
from swath.errors import InputError
from swath.frameworks import framework_of
from swath.learning.learner import Learner
from swath.nested import Array, Nested
from swath.replay.buffer import FUTURE
from swath.settings import Count, Fraction, Settings


class Hindsight(Settings):
    """Hindsight experience replay (HER), for goal-conditioned envs: relabel steps with goals that were achieved
    later."""

    share: Fraction = 0.8
    """The share of each minibatch that is relabelled. The rest keeps its original goal."""
    reach: Count = 1000
    """The new goal is drawn uniformly from those achieved up to this many steps later in the same episode."""


class Relabeller:
    """Gives drawn windows their new goals, with the rewards and the endings that follow from them."""

    def __init__(self, settings: Hindsight, recipe: EnvRecipe | None, learner: Learner) -> None:
        self._settings, self._rng, self._pipeline = settings, learner.rng, learner.model.pipeline
        self._on_rewards = [part for part in learner.connectors.connectors if place_of(part) != "replay"]
        for part in self._on_rewards:
            if type(part) not in (ScaleRewards, ClipRewards):
                raise InputError(
                    f"hindsight changes goals and rewards after the connector {name_of(part)} has run; "
                    'give it place="replay", so that it sees the new ones'
                )
        if self._pipeline.runs_on_host:
            raise InputError("hindsight changes goals after a connector with on_episodes has run; write it on batches")
        self._rules = GoalRules(recipe)
        self.close = self._rules.close
        self.future = ACHIEVED, settings.reach
        """What to ask replay for."""
        self._seen = {"steps": 0, "differing": 0}
        self._going_on, self._endings = np.full(1, -np.inf), np.full(3, -np.inf)
        """The highest real reward of a step that did not terminate, and the three highest of those that did. One
        alone might be a crash on the way to the goal."""

    def check(self, batch: EpisodeBatch) -> None:
        """Refuse real steps that the rules do not give. A rare one is the rounding of a goal at its threshold."""
        self.note_endings(batch)
        seen, at = batch.columns["observations"], batch.chunks.step_rows
        if len(at):
            goals = nested.take(seen[ACHIEVED], at + 1), nested.take(seen[DESIRED], at)
            messages = self._rules.differing(*goals, batch.columns["rewards"][at], batch.table["terminated"][at])
            self._count(steps=len(at), differing=len(messages))
            if self._seen["differing"] > 2 + self._seen["steps"] / 10_000 and messages:
                raise InputError(messages[0])

    def note_endings(self, batch: EpisodeBatch) -> None:
        rewards, terminated = (batch.table[name][batch.chunks.step_rows] for name in ("rewards", "terminated"))
        self._going_on = np.maximum(self._going_on, rewards[~terminated].max(initial=-np.inf))
        self._endings = np.sort(np.concatenate([self._endings, rewards[terminated]]))[-3:]

    def __call__(self, windows: Windows) -> Windows:
        """Each window lies in a run of rows of its own, with its lookback. A chosen run gets one goal throughout."""
        arrays = windows.columns, windows.rows, windows.mask, windows.span
        columns, rows, mask, span = framework_of(windows.rows).to_numpy(arrays)
        columns, run = dict(columns), len(columns["rewards"]) // len(rows)
        seen, future = columns["observations"], columns.pop(FUTURE)
        for_goal = self._ended_for_goal(columns, rows[mask])

        chosen = np.flatnonzero(self._rng.random(len(rows)) < self._settings.share)
        if not len(chosen):
            return replace(windows, columns=columns, rows=rows, mask=mask, span=span)
        runs = rows[chosen, :1] // run * run + np.arange(run)
        desired = nested.map_leaves(lambda old, new: _with(old, runs, new[runs]), seen[DESIRED], future)
        columns = _desiring(columns, desired, self._pipeline)

        steps = runs[:, :-1].ravel()
        rewards = self._rules.rewards(*_goals(columns, steps))
        if "raw_rewards" in columns:  # which history reads
            columns["raw_rewards"] = _with(columns["raw_rewards"], steps, rewards)
        for part in self._on_rewards:
            rewards = part.changed(rewards)
        columns["rewards"] = _with(columns["rewards"], steps, rewards)

        # An episode that ended for its old goal was merely cut short. One that reaches its new goal ends there.
        steps = rows[chosen][mask[chosen]]
        ends = self._end_for_goal(columns, steps) | (columns["terminated"][steps] & ~for_goal[steps])
        columns["terminated"] = _with(columns["terminated"], steps, ends)
        columns["truncated"] = _with(columns["truncated"], steps, columns["truncated"][steps] | for_goal[steps] & ~ends)
        ended = columns["terminated"][rows] & mask
        mask = mask & (np.cumsum(ended, axis=1) == ended)
        rows = np.minimum(rows, rows[:, :1] + mask.sum(axis=1, keepdims=True, dtype=rows.dtype) - 1)
        return replace(windows, columns=columns, rows=rows, mask=mask, span=span)

    def get_state(self) -> dict[str, Any]:
        return self._seen | {"going_on": self._going_on, "endings": self._endings}

    def set_state(self, state: dict[str, Any]) -> None:
        self._seen = {name: state[name] for name in self._seen}
        self._going_on, self._endings = state["going_on"], state["endings"]

    def _ended_for_goal(self, columns: dict[str, Nested], steps: Array) -> Array:
        """By row: whether a real episode terminated there because of its goal, and not for some other reason."""
        steps = steps[columns["terminated"][steps]]
        return _with(np.zeros(len(columns["terminated"]), bool), steps, self._end_for_goal(columns, steps))

    def _end_for_goal(self, columns: dict[str, Nested], steps: Array) -> Array:
        """Where the env does not say, the real steps do: if those with the highest rewards all terminated, so does
        any step that earns more than one which went on ever has."""
        ends = np.zeros(len(steps), bool)
        if len(steps) and self._rules.says_when_to_end:
            ends = self._rules.terminated(*_goals(columns, steps))
        if len(steps) and not self._rules.ends_at_goal and self._endings[0] > (most := self._going_on[0]):
            rewards = self._rules.rewards(*_goals(columns, steps))
            ends = ends | (rewards > most) & ~np.isclose(rewards, most, atol=0)  # real rewards have been rounded
        return ends

    def _count(self, **more: int) -> None:
        self._seen = {name: count + more.get(name, 0) for name, count in self._seen.items()}


def with_goals_of_both_kinds(columns: dict[str, Nested], pipeline: Pipeline) -> dict[str, Nested]:
    """For the statistics of observations: every other row desires what it has achieved, as relabelled ones will."""
    seen, odd = columns["observations"], np.s_[1::2]
    desired = nested.map_leaves(lambda old, new: _with(old, odd, new[odd]), seen[DESIRED], seen[ACHIEVED])
    return _desiring(columns, desired, pipeline)


def _desiring(columns: dict[str, Nested], desired: Nested, pipeline: Pipeline) -> dict[str, Nested]:
    columns = columns | {"observations": columns["observations"] | {DESIRED: desired}}
    if "centred" in columns:
        moved = pipeline.centred_fields(columns["observations"])
        columns["centred"] = {name: moved[name] if DESIRED in name else x for name, x in columns["centred"].items()}
    return columns


def _goals(columns: dict[str, Nested], steps: Array) -> tuple[Nested, Nested]:
    """What each step achieved, and what it was meant to."""
    seen = columns["observations"]
    return nested.take(seen[ACHIEVED], steps + 1), nested.take(seen[DESIRED], steps)


def _with(column: Array, rows: Any, values: Array) -> Array:
    column = column.copy()
    column[rows] = values
    return column
