"""Ape-X (Horgan et al., 2018): many workers, each with its own ε, feed sharded prioritized replay."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from swath.algorithms.dqn import QSettings, q_learner
from swath.connectors.learner import LearnerPipeline
from swath.envs import streams
from swath.episodes.batch import EpisodeBatch
from swath.episodes.rows import next_values
from swath.errors import InputError
from swath.learning.algorithm import Setup
from swath.learning.off_policy import ReplayTrainer
from swath.learning.replaying import for_replay
from swath.nested import Array
from swath.policies.explorers import Exploring
from swath.settings import Count, NonNegative, Positive, Scheduled


class ApeX(QSettings):
    """DQN with asynchronous workers, each with its own ε, and on Ray with sharded replay."""

    exploration: Scheduled = 0.4
    """The first worker's ε."""
    ladder: NonNegative = 7.0
    """Worker `i` of `N` has ε to the power `1 + ladder * i / (N - 1)`."""
    shards: Count = 2
    """Ray actors that share `buffer_size`, at most one per worker. Other backends use one local buffer."""
    prioritized: Literal[True] = True
    dueling: bool = True
    n_step: Count = 3
    batch_size: Count = 256
    updates_per_step: Positive = 1 / 32

    learns_from: ClassVar[tuple[str, ...]] = ("env",)
    defaults: ClassVar[dict[str, Any]] = QSettings.defaults | {
        "sampling": {"workers": 4, "envs_per_worker": 4, "fragment_length": 32},
    }
    asynchronous: ClassVar[bool] = True

    def start(self, setup: Setup) -> "ApeXTrainer":
        return ApeXTrainer(self, setup)


def with_priorities(batch: EpisodeBatch, gamma: float) -> tuple[EpisodeBatch, Array]:
    """Each step's one-step error, from the values that its worker computed anyway in order to act."""
    columns, chunks = dict(batch.columns), batch.chunks
    best, taken, steps = columns.pop("best_values").copy(), columns.pop("action_values"), chunks.step_rows
    best[chunks.end_rows] = best[chunks.end_rows - 1]  # nothing has acted on an end row; its neighbour is close
    errors = columns["rewards"][steps] + gamma * next_values(chunks, best) - taken[steps]
    return replace(batch, columns=columns), np.abs(errors) + 1e-6


@dataclass
class ToShard:
    """Runs in a worker: sends its steps to its shard, and leaves the driver only what hooks and logs need."""

    writer: Any
    gamma: float

    def __call__(self, worker: Any, name: str, batch: EpisodeBatch) -> EpisodeBatch:
        policy = worker.policies[name].policy
        model = policy.model
        connected = LearnerPipeline(model.learner_connectors, model.pipeline.lookback > 0)(batch)
        stored, priorities = with_priorities(for_replay(model, connected), self.gamma)
        self.writer.add(worker.index, stored, priorities)
        at = stored.chunks.new_observation_rows
        statistics = model.pipeline.updated_statistics(policy.weights, stored.table, at, alone=True)
        return replace(batch, columns={"rewards": batch.columns["rewards"]}, notes={"statistics": statistics})


class ApeXTrainer(ReplayTrainer):
    def __init__(self, apex: ApeX, setup: Setup) -> None:
        self.apex, self.learner, self._shards = apex, q_learner(apex, setup), None
        if (cluster := setup.placement.cluster) is not None:
            from swath.replay.shards import Shards

            if apex.replay_on_device:
                raise InputError("replay shards live in Ray actors, so replay_on_device cannot be used with them")
            count, seed = min(apex.shards, setup.workers), streams.integer(setup.seed, "replay")
            self._shards = Shards(count, apex.buffer_size, apex.priority_exponent, seed, cluster)
        try:
            super().__init__(apex, setup, self.learner, replay=self._shards)
        except BaseException:
            self.close()
            raise
        if self._shards is not None:
            self.sink = ToShard(self._shards.writer(), apex.gamma)
        self.behaviour = Exploring(self.policy, apex.explorer, records_values=True)

    def agent_update(self, settings: dict[str, float]) -> dict[str, Array]:
        amounts = self.apex.amounts(settings, self.workers)
        if not self.apex.worker_exploration:
            amounts = (amounts[0] ** (1 + np.linspace(0, self.apex.ladder, self.workers))).tolist()
        return self.behaviour.update(amounts, self.replaying.warming_up)

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        learner = self.learner
        if self._shards is not None:
            statistics = batch.notes["statistics"]
            learner.set_statistics(learner.model.pipeline.merged_statistics(learner.policy.weights, statistics))
            return self.replaying.learn(batch, settings) | {"shard_restarts": self._shards.restarts}
        stored, priorities = with_priorities(for_replay(learner.model, learner.connectors(batch)), self.apex.gamma)
        learner.observe(stored.table, stored.chunks)
        self.replay.add(stored, priorities)
        return self.replaying.learn(batch, settings)

    def close(self) -> None:
        super().close()
        if self._shards is not None:
            self._shards.close()
