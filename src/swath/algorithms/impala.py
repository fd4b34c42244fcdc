"""IMPALA (Espeholt et al., 2018): workers never wait for the learner, and V-trace corrects for their lag."""

from typing import Any, ClassVar

import numpy as np

from swath import (
    Algorithm,
    Array,
    BoundModel,
    Count,
    EpisodeBatch,
    Fraction,
    Learner,
    Positive,
    Schedule,
    Scheduled,
    Setup,
    Trainer,
    Windows,
    explained_variance,
    vtrace,
)


class IMPALA(Algorithm):
    """An actor-critic whose workers never wait, corrected by V-trace."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    gamma: Fraction = 0.99
    vtrace_lambda: Fraction = 1.0
    vtrace_clip: Positive = 1.0
    """The largest importance ratio that weighs an error."""
    minibatch_size: Count | None = None
    """In steps. By default each worker's batch is one gradient step."""
    entropy_weight: Scheduled = 0.01
    value_weight: Scheduled = 0.5
    max_grad_norm: Positive | None = 0.5
    normalize_rewards: bool | None = None
    """As in PPO."""
    sequence_length: Count = 16
    """With memory: how many steps gradients flow back through."""
    extra_losses: tuple[Any, ...] = ()
    """Functions of `(model, windows)` to add to the loss."""

    defaults: ClassVar[dict[str, Any]] = {
        "connectors": ["normalize"],
        "network": {"log_std": -0.5},
        "sampling": {"fragment_length": 32},
    }
    asynchronous: ClassVar[bool] = True

    def start(self, setup: Setup) -> Trainer:
        model = setup.model("actor_critic", setup.reward_normalizer(self.gamma, self.normalize_rewards))
        learner = setup.learner(
            model, loss, extra_losses=self.extra_losses, max_grad_norm=self.max_grad_norm, adam_epsilon=1e-5
        )
        return setup.trainer(learner, self.update)

    def update(self, learner: Learner, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        data = learner.load(batch)
        chunks, columns = data.batch.chunks, data.batch.columns
        values, log_probs = learner.predict(values_and_log_probs, data)
        log_ratios, steps = log_probs - columns["log_probs"], chunks.step_rows
        targets, advantages = vtrace(
            chunks, columns["rewards"], values, log_ratios, self.gamma, self.vtrace_lambda, self.vtrace_clip
        )
        metrics = learner.fit(
            data,
            settings,
            minibatch_size=self.minibatch_size,
            sequence_length=self.sequence_length,
            columns={"advantages": advantages, "value_targets": targets},
        )
        return metrics | {
            "kl": float(-np.mean(log_ratios[steps])),
            "value_mean": np.mean(values[steps]),
            "explained_variance": explained_variance(values[steps], targets[steps]),
        }


def loss(model: BoundModel, steps: Windows, settings: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
    prediction = model(steps)
    policy_loss = -steps.mean(steps["advantages"] * prediction.log_prob(steps.actions))
    value_loss = steps.mean((prediction.values - steps["value_targets"]) ** 2)
    entropy = steps.mean(prediction.entropy())
    total = policy_loss + settings["value_weight"] * value_loss - settings["entropy_weight"] * entropy
    return total, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}


def values_and_log_probs(model: BoundModel, steps: Windows) -> tuple[Array, Array]:
    prediction = model(steps)
    return prediction.values, prediction.log_prob(steps.actions)
