"""The parallelised Q-network (Gallici et al., 2025): Q(λ) on fresh fragments, with no replay or target network."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from swath import (
    Algorithm,
    Array,
    BoundModel,
    Count,
    EpisodeBatch,
    ExplorationSettings,
    Fraction,
    InputError,
    Learner,
    Positive,
    Schedule,
    Scheduled,
    Setup,
    Trainer,
    Windows,
    gae,
)


class PQN(Algorithm, ExplorationSettings):
    """The parallelised Q-network: Q-learning from many envs at once, for Discrete actions. It has no replay buffer or
    target network, and layer normalization keeps it stable."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    """The optimizer's learning rate."""
    gamma: Fraction = 0.99
    """The discount factor."""
    q_lambda: Fraction = 0.65
    """The lambda of the Q(λ) targets: 0 bootstraps from the next step's best Q-value, and 1 sums the actual rewards."""
    epochs: Count = 4
    """The number of passes over each batch of experience."""
    minibatch_size: Count = 128
    """The number of steps in each minibatch."""
    explorer: Any = "persistent"
    exploration: Scheduled = Schedule(start=1.0, end=0.02, fraction=0.3)
    max_grad_norm: Positive | None = 10.0
    """Gradients are clipped to this global norm. `null` turns clipping off."""
    normalize_values: bool = True
    """Learn Q-values in units of a typical return, which is estimated from the rewards."""
    sequence_length: Count = 16
    """With a recurrent network (`network.memory`), the number of steps that gradients flow back through."""
    extra_losses: tuple[Any, ...] = ()
    """Auxiliary losses to add to the algorithm's own. Each is a function of `(model, windows)`."""

    defaults: ClassVar[dict[str, Any]] = {
        "connectors": ["normalize"],
        "network": {"hidden": [128, 128], "activation": "relu", "layer_norm": True},
    }

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """By default fragments have 32 steps, and a worker has 8 envs in a run of under 300,000 steps, 32 under 3
        million, and otherwise 128. With `init_from`, `exploration` defaults to a constant 0.02."""
        envs = 8 if steps < 300_000 else 32 if steps < 3_000_000 else 128
        settings = {"exploration": 0.02} if given.get("init_from") else {}
        return {"algorithm": settings, "sampling": {"envs_per_worker": envs, "fragment_length": 32}}

    def start(self, setup: Setup) -> Trainer:
        if not isinstance(setup.spaces.action, gymnasium.spaces.Discrete):
            raise InputError(f"Q-learning needs Discrete actions, not {setup.spaces.action}; try ppo or sac")
        model = setup.model("q", normalize_values=self.normalize_values)
        learner = setup.learner(model, self.loss, extra_losses=self.extra_losses, max_grad_norm=self.max_grad_norm)
        return setup.trainer(learner, self.update, exploration=self)

    def update(self, learner: Learner, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        data = learner.load(batch)
        chunks, rewards = data.batch.chunks, data.batch.columns["rewards"]
        learner.count_rewards(data.batch.steps(), self.gamma)
        best = learner.predict(best_values, data)
        metrics = learner.fit(
            data,
            settings,
            epochs=self.epochs,
            minibatch_size=self.minibatch_size,
            sequence_length=self.sequence_length,
            columns={"targets": best + gae(chunks, rewards, best, self.gamma, self.q_lambda)},  # the λ-returns
        )
        return metrics | {"q_mean": np.mean(best[chunks.step_rows])}

    def loss(self, model: BoundModel, steps: Windows, settings: dict[str, Array]) -> Array:
        errors = steps.masked(model(steps).value_of(steps.actions) - steps["targets"]) / model.value_scale
        return 0.5 * steps.mean(errors**2)


def best_values(model: BoundModel, steps: Windows) -> Array:
    return model.xp.max(model(steps).outputs, axis=-1)
