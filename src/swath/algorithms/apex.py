"""Ape-X (Horgan et al., 2018): many workers, each with its own ε, feed sharded prioritized replay."""

from typing import Any, ClassVar, Literal

import numpy as np

from swath import DQN, Count, NonNegative, Positive, Scheduled, Setup, ShardedTrainer, Trainer


class ApeX(DQN):
    """Ape-X: DQN with asynchronous workers, each with its own ε. On Ray, the replay buffer is sharded."""

    exploration: Scheduled = 0.4
    """The exploration rate ε of the first worker. `ladder` gives those of the others."""
    ladder: NonNegative = 7.0
    """How fast ε falls from worker to worker: worker `i` of `N` uses ε to the power `1 + ladder * i / (N - 1)`."""
    shards: Count = 2
    """The number of Ray actors that share `buffer_size`, at most one per worker. Other backends use one local
    buffer."""
    prioritized: Literal[True] = True
    """Ape-X always uses prioritized experience replay."""
    dueling: bool = True
    batch_size: Count = 256
    updates_per_step: Positive = 1 / 32

    learns_from: ClassVar[tuple[str, ...]] = ("env",)
    usual_steps: ClassVar[int] = 1_000_000
    defaults: ClassVar[dict[str, Any]] = DQN.defaults | {
        "sampling": {"workers": 4, "envs_per_worker": 4, "fragment_length": 32},
    }
    asynchronous: ClassVar[bool] = True

    def start(self, setup: Setup) -> Trainer:
        return ShardedTrainer(self, setup, self.learner(setup), self.shards)

    def amounts(self, settings: dict[str, float], workers: int) -> list[float]:
        amounts = super().amounts(settings, workers)
        return amounts if self.worker_exploration else list(amounts[0] ** (1 + np.linspace(0, self.ladder, workers)))
