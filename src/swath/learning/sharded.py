"""`ShardedTrainer`: replay whose first priorities come from the workers, and which Ray actors may hold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from swath.connectors.learner import LearnerPipeline
from swath.episodes.batch import EpisodeBatch
from swath.episodes.rows import next_values
from swath.errors import InputError
from swath.learning.algorithm import Setup
from swath.learning.hindsight import with_goals_of_both_kinds
from swath.learning.learner import Learner
from swath.learning.off_policy import OffPolicy, ReplayTrainer, for_replay
from swath.nested import Array, Weights
from swath.networks.network import VALUE_SCALE
from swath.policies.explorers import Exploring


def with_priorities(batch: EpisodeBatch, gamma: float, weights: Weights) -> tuple[EpisodeBatch, Array]:
    """Each step's one-step error, from the values that its worker computed anyway in order to act."""
    columns, chunks = dict(batch.columns), batch.chunks
    best, taken, steps = columns.pop("best_values").copy(), columns.pop("action_values"), chunks.step_rows
    best[chunks.end_rows] = best[chunks.end_rows - 1]  # nothing has acted on an end row; its neighbour is close
    errors = columns["rewards"][steps] + gamma * next_values(chunks, best) - taken[steps]
    return replace(batch, columns=columns), np.abs(errors) / weights.get(VALUE_SCALE, 1.0) + 1e-6


@dataclass
class ToShard:
    """Runs in a worker: sends its steps to its shard, and leaves the driver only what hooks and logs need."""

    writer: Any
    gamma: float
    has_hindsight: bool

    def __call__(self, worker: Any, name: str, batch: EpisodeBatch) -> EpisodeBatch:
        policy = worker.policies[name].policy
        model = policy.model
        connected = LearnerPipeline(model.learner_connectors, model.pipeline.lookback > 0)(batch, for_replay=True)
        stored, priorities = with_priorities(for_replay(model, connected), self.gamma, policy.weights)
        self.writer.add(worker.index, stored, priorities)
        at = stored.chunks.new_observation_rows
        table = with_goals_of_both_kinds(stored.table, model.pipeline) if self.has_hindsight else stored.table
        statistics = model.pipeline.updated_statistics(policy.weights, table, at, alone=True)
        return replace(batch, columns={"rewards": batch.columns["rewards"]}, notes={"statistics": statistics})


class ShardedTrainer(ReplayTrainer):
    """A trainer for Q-learning with sharded prioritized replay, as in Ape-X. A new step's priority is its TD error
    under the Q-values that chose its action.

    On Ray, workers send their steps straight to `shards` buffers, at most one per worker. Other backends use one
    buffer.
    """

    def __init__(self, algorithm: OffPolicy, setup: Setup, learner: Learner, shards: int) -> None:
        self.learner, self._shards = learner, None
        try:
            if (cluster := setup.placement.cluster) is not None:
                from swath.replay.shards import Shards

                if algorithm.replay_on_device:
                    raise InputError("replay shards live in Ray actors, so replay_on_device cannot be used with them")
                count, seed = min(shards, setup.workers), setup.seed_for("replay")
                self._shards = Shards(count, algorithm.buffer_size, algorithm.priority_exponent, seed, cluster)
                self.sink = ToShard(self._shards.writer(), algorithm.gamma, algorithm.hindsight is not None)
            super().__init__(algorithm, setup, learner, replay=self._shards)
        except BaseException:
            self.close()
            raise
        self.behaviour = Exploring(self.policy, algorithm.explorer, records_values=True)

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        if self._shards is None:
            self.replay.add(*with_priorities(self.observed(batch), self.algorithm.gamma, self.policy.weights))
            return self.learn(batch, settings)
        if self._relabel:
            self._relabel.note_endings(batch)
        merged = self.learner.model.pipeline.merged_statistics(self.policy.weights, batch.notes["statistics"])
        self.learner.set_statistics(merged)
        return self.learn(batch, settings) | {"shard_restarts": self._shards.restarts}

    def set_state(self, state: dict[str, Any]) -> None:
        """Each buffer takes the steps of one saved buffer, since those of two cannot be merged."""
        saved = state["replay"].get("shards", [state["replay"]])
        if len(saved) != (count := 1 if self._shards is None else len(self._shards.actors)):
            self.inexact_resume = f"the number of replay shards was {len(saved)}, and is {count}, so steps may be lost"
        replay = {"shards": saved} if self._shards is not None else next(filter(None, saved), self.replay.get_state())
        super().set_state(state | {"replay": replay})

    def close(self) -> None:
        super().close()
        if self._shards is not None:
            self._shards.close()
