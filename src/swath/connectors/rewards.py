"""Built-in connectors for the learner alone. Logged returns stay in the env's own units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from swath.connectors.moments import Moments
from swath.episodes.batch import EpisodeBatch
from swath.episodes.rows import joined, scan_forward
from swath.errors import InputError
from swath.nested import Array


@dataclass
class ScaleRewards:
    factor: float
    place = "learner"

    def __post_init__(self) -> None:
        if not isinstance(self.factor, int | float) or not np.isfinite(self.factor):
            raise InputError(f"scale_rewards needs a finite factor, not {self.factor!r}")

    def __call__(self, batch: EpisodeBatch) -> EpisodeBatch:
        return batch.with_columns(rewards=self.changed(batch.columns["rewards"]))

    def changed(self, rewards: Array) -> Array:
        return rewards * self.factor


@dataclass
class ClipRewards:
    low: float = -1.0
    high: float = 1.0
    place = "learner"

    def __post_init__(self) -> None:
        if not all(isinstance(each, int | float) for each in (self.low, self.high)) or not self.low < self.high:
            raise InputError(f"clip_rewards needs numbers with low below high, not {self.low!r} and {self.high!r}")

    def __call__(self, batch: EpisodeBatch) -> EpisodeBatch:
        return batch.with_columns(rewards=self.changed(batch.columns["rewards"]))

    def changed(self, rewards: Array) -> Array:
        return np.clip(rewards, self.low, self.high)


@dataclass
class NormalizeRewards:
    """Divide rewards by the deviation of each episode's running discounted sum (Engstrom et al., 2020)."""

    gamma: float = 0.99
    clip: float = 10.0
    place = "learner"

    def __post_init__(self) -> None:
        if not (isinstance(self.gamma, int | float) and 0 <= self.gamma <= 1 and self.clip > 0):
            raise InputError(f"normalize_rewards needs a gamma from 0 to 1 and a positive clip, not {self}")
        self._moments = Moments.empty()
        self._running: dict[tuple[int, str], float] = {}
        """By env and agent, the sum at the last cut."""

    def __call__(self, batch: EpisodeBatch) -> EpisodeBatch:
        whole, source = joined(batch.chunks)
        rewards = batch.columns["rewards"]
        agents = [""] * len(whole) if whole.agent_id is None else map(str, whole.agent_id)
        keys = list(zip(whole.env.tolist(), agents, strict=True))
        before = np.zeros(len(whole))
        for index in np.flatnonzero(whole.t_started).tolist():
            before[index] = self._running.pop(keys[index], 0.0)
        sums = scan_forward(whole, rewards[source[whole.step_rows]], self.gamma, before)
        last = np.cumsum(whole.length) - 1
        for index in np.flatnonzero(~whole.done & (whole.length > 0)).tolist():
            self._running[keys[index]] = float(sums[last[index]])
        self._moments = self._moments.including(sums)
        # Until the sums vary, there is no scale to divide by.
        scale = float(self._moments.std) if self._moments.varies else 1.0
        return batch.with_columns(rewards=np.clip(rewards / scale, -self.clip, self.clip))

    def get_state(self) -> dict[str, Any]:
        return {"moments": tuple(self._moments), "running": dict(self._running)}

    def set_state(self, state: dict[str, Any]) -> None:
        self._moments, self._running = Moments(*state["moments"]), dict(state["running"])
