"""The hook that notes how the untrained policy played, so that others can tell whether a run has learnt."""

import math
from collections.abc import Sequence
from statistics import fmean, pvariance
from typing import Any

import numpy as np

from swath.training.run import Run

FIRST_EPISODES, MOST_EPISODES, LEAST_EPISODES = 16, 1000, 4
EARLY, LATE = 0.02, 0.1
"""Shares of the run. All episodes that end before the first count, and after the second one more of each env."""


def standard_errors(later: Sequence[float], earlier: Sequence[float]) -> float:
    """By how many the mean of one sample lies above that of another."""
    means = fmean(later), fmean(earlier)
    error = math.sqrt(sum(pvariance(each) / len(each) for each in (later, earlier)))
    return (means[0] - means[1]) / (error + 1e-6 * max(map(abs, means)) or 1)


class Outset:
    """Every env gives some of its first episodes, since the first to end of all are the shortest."""

    state_name = "outset"

    def __init__(self) -> None:
        self.returns: list[float] = []
        self.lengths: list[int] = []
        self._wanted: list[int] | None = None
        """By env: how many more of its episodes count. None if the run was begun without this hook."""

    @property
    def is_known(self) -> bool:
        return self._wanted == []

    def on_run_start(self, run: Run) -> None:
        envs = run.sampler.factory.total_envs
        if not run.env_steps:
            self._wanted = [math.ceil(FIRST_EPISODES / envs)] * envs
        elif self._wanted and len(self._wanted) != envs:
            self._wanted = None

    def after_sampling(self, run: Run) -> None:
        if not (wanted := self._wanted) or (batch := run.batches.get(next(iter(run.trainees)))) is None:
            return
        if not len(ended := batch.chunks.done.nonzero()[0]):
            return
        chunks, returns = batch.chunks, batch.returns()
        progress = run.env_steps / (run.config.horizon or run.config.algorithm.usual_steps)
        is_early = progress <= EARLY or not run.iterations
        for index in ended.tolist():
            if wanted[env := chunks.env[index]]:
                if not is_early or len(self.returns) >= MOST_EPISODES:
                    wanted[env] = 0 if progress > LATE else wanted[env] - 1
                self.returns.append(float(returns[index]))
                self.lengths.append(int(chunks.t_started[index] + chunks.length[index]))
        self._wanted = wanted if any(wanted) else []

    def is_surpassed(self, run: Run) -> bool | None:
        """Whether the latest episodes earn more, or as much in clearly another time. None while there are too few."""
        count = (run.episodes - len(self.returns)) // 2
        if not self.is_known or count < LEAST_EPISODES:
            return None
        returns, lengths, _ = zip(*list(next(iter(run.trainees.values())).recent)[-count:], strict=True)
        gain = standard_errors(returns, self.returns)
        return gain > 2.5 or (gain > -1 and abs(standard_errors(lengths, self.lengths)) > 3)

    def get_state(self) -> tuple[Any, ...]:
        return np.array(self.returns), np.array(self.lengths), self._wanted

    def set_state(self, state: tuple[Any, ...]) -> None:
        self.returns, self.lengths, self._wanted = state[0].tolist(), state[1].tolist(), state[2]
