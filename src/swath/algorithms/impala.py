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
    """An asynchronous actor-critic: workers never wait for the learner, and V-trace corrects for their policy lag."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    """The optimizer's learning rate."""
    gamma: Fraction = 0.99
    """The discount factor."""
    vtrace_lambda: Fraction = 1.0
    """V-trace's lambda, which trades bias for variance as GAE's lambda does."""
    vtrace_clip: Positive = 1.0
    """The upper bound on the importance ratios that weight V-trace's TD errors."""
    minibatch_size: Count | None = None
    """The number of steps in each minibatch. By default each worker's batch makes one gradient step."""
    entropy_weight: Scheduled = 0.01
    """The coefficient of the entropy bonus in the loss."""
    value_weight: Scheduled = 0.5
    """The coefficient of the value loss."""
    max_grad_norm: Positive | None = 0.5
    """Gradients are clipped to this global norm. `null` turns clipping off."""
    normalize_rewards: bool | None = None
    """Divide rewards by the running standard deviation of returns, for learning only. By default this is on, unless a
    connector scales or normalizes the rewards."""
    sequence_length: Count = 16
    """With a recurrent network (`network.memory`), the number of steps that gradients flow back through."""
    extra_losses: tuple[Any, ...] = ()
    """Auxiliary losses to add to the algorithm's own. Each is a function of `(model, windows)`."""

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
