"""The hook that makes metrics of rewards and actions, which an env has even if no episode ends."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import MultiBinary

from swath import nested
from swath.envs.calibration import true_bounds
from swath.episodes import spaces
from swath.episodes.batch import EpisodeBatch
from swath.nested import Array, Nested
from swath.runs.trainees import Trainee
from swath.training.run import Run

NEAR = 0.01
"""An action within this share of its range from a bound is at the bound."""
HELD = 1024
"""Small batches wait until they have this many steps, since counting costs the same for few."""


class StepTally:
    """Of one policy's steps since the last line of metrics."""

    def __init__(self, action_space: Any) -> None:
        self._fields = spaces.fields(action_space, "action")
        self._waiting: list[tuple[Array, Nested]] = []
        self._waiting_steps = 0
        self._sums: dict[str, Any] = {}
        self.steps, self.reward_range = 0, (math.inf, -math.inf)
        """Over the whole run, up to the last line."""
        self.stuck_share = 0.0
        """For the last line: the least share of steps that any continuous action spent at one and the same bound."""

    def add(self, batch: EpisodeBatch) -> None:
        rows, actions = batch.chunks.step_rows, batch.columns.get("actions")  # workers may have sent them elsewhere
        self._waiting.append((batch.columns["rewards"][rows], None if actions is None else nested.take(actions, rows)))
        self._waiting_steps += len(rows)
        if self._waiting_steps >= HELD:
            self._count()

    def take(self) -> dict[str, float]:
        self._count()
        sums, self._sums = self._sums, {}
        if not (steps := sums.get("steps")):
            return {}
        metrics, spreads = {"reward_mean": sums["rewards"] / steps}, []
        if "total" in sums:
            spreads += np.sqrt(np.maximum(sums["squares"] / steps - (sums["total"] / steps) ** 2, 0)).tolist()
            low, high = sums["low"] / steps, sums["high"] / steps
            metrics["action_at_bound"], self.stuck_share = np.mean(low + high), float(np.maximum(low, high).min())
        for name in (name for name in sums if name.startswith("counts/") and len(sums[name]) > 1):
            shares = sums[name][sums[name] > 0] / steps
            spreads.append(abs(shares @ np.log(shares)) / math.log(len(sums[name])))
        return {
            name: float(x) for name, x in (metrics | ({"action_spread": np.mean(spreads)} if spreads else {})).items()
        }

    def get_state(self) -> tuple[Any, ...]:
        waiting = [self._joined()] if self._waiting else []
        return waiting, self._waiting_steps, self._sums, self.steps, self.reward_range

    def set_state(self, state: tuple[Any, ...]) -> None:
        self._waiting, self._waiting_steps, self._sums, self.steps, self.reward_range = state

    def _joined(self) -> tuple[Array, Nested]:
        rewards, actions = zip(*self._waiting, strict=True)
        return np.concatenate(rewards), None if any(each is None for each in actions) else nested.concatenate(actions)

    def _count(self) -> None:
        if not (steps := self._waiting_steps):
            return
        (rewards, actions), (low, high) = self._joined(), self.reward_range
        self._waiting, self._waiting_steps, self.steps = [], 0, self.steps + steps
        self.reward_range = min(low, float(rewards.min())), max(high, float(rewards.max()))
        sums = {"steps": steps, "rewards": float(rewards.sum())}
        if actions is not None:
            sums |= self._action_sums(actions, steps)
        self._sums |= {name: self._sums.get(name, 0) + value for name, value in sums.items()}

    def _action_sums(self, actions: Nested, steps: int) -> dict[str, Any]:
        sums, boxes = {}, []
        for (name, space), values in zip(nested.named_leaves(self._fields), nested.leaves(actions), strict=True):
            values = values.reshape(steps, -1)
            if choices := [(2, 0)] * values.shape[1] if isinstance(space, MultiBinary) else spaces.choices(space):
                for index, (count, start) in enumerate(choices):
                    sums[f"counts/{name}/{index}"] = np.bincount(values[:, index].astype(int) - start, minlength=count)
            else:
                boxes.append(_in_half_ranges(values, space))
        if boxes:
            values, low, high = (np.hstack(each) for each in zip(*boxes, strict=True))
            sums |= {"total": values.sum(0), "squares": (values**2).sum(0), "low": low.sum(0), "high": high.sum(0)}
        return sums


def _in_half_ranges(values: Array, space: Any) -> tuple[Array, Array, Array]:
    """Actions as the env got them, from the middle of their range; and which were at the low and the high bound."""
    low, high = (each.ravel() for each in true_bounds(space))
    is_bounded = np.isfinite(high - low) & (high > low)
    values, width = np.clip(values, low, high), np.where(is_bounded, high - low, 2)
    centred = (values - np.where(is_bounded, low, -1)) / width * 2 - 1
    return centred, values <= low + NEAR * width, values >= high - NEAR * width


class LogSteps:
    """Logs `reward_mean`, `action_spread` and `action_at_bound`."""

    state_name = "steps"

    def __init__(self, trainees: Mapping[str, Trainee]) -> None:
        self.tallies = {name: StepTally(each.action_space) for name, each in trainees.items()}

    def after_sampling(self, run: Run) -> None:
        for name, batch in run.batches.items():
            if name in self.tallies:
                self.tallies[name].add(batch)

    def take(self) -> dict[str, float]:
        several = len(self.tallies) > 1
        return {
            f"{name}/{key}" if several else key: value
            for name, tally in self.tallies.items()
            for key, value in tally.take().items()
        }

    def get_state(self) -> dict[str, Any]:
        return {name: tally.get_state() for name, tally in self.tallies.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, tally in self.tallies.items():
            tally.set_state(state[name])
