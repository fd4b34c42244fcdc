"""Proximal policy optimization (Schulman et al., 2017)."""

from collections.abc import Mapping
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
    clip,
    explained_variance,
    gae,
    novelty,
    stop_gradient,
)


class PPO(Algorithm):
    """Proximal policy optimization."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    """The optimizer's learning rate."""
    gamma: Fraction = 0.99
    """The discount factor."""
    gae_lambda: Fraction = 0.95
    """GAE's lambda, which trades bias for variance: 0 gives one-step TD errors, and 1 Monte Carlo advantages."""
    epochs: Count = 10
    """The number of passes over each batch of experience."""
    minibatch_size: Count = 256
    """The number of steps in each minibatch."""
    clip_range: Scheduled = 0.2
    """The clipping parameter ε: the objective clips each probability ratio to between 1 - ε and 1 + ε."""
    entropy_weight: Scheduled = 0.007
    """The coefficient of the entropy bonus in the loss."""
    value_weight: Scheduled = 0.5
    """The coefficient of the value loss."""
    max_grad_norm: Positive | None = 1.0
    """Gradients are clipped to this global norm. `null` turns clipping off."""
    target_kl: Positive | None = None
    """Stop an update early once a minibatch's KL divergence from the policy that acted exceeds 1.5 times this."""
    normalize_advantages: bool = True
    """Normalize the advantages of each batch to a mean of 0 and a standard deviation of 1."""
    normalize_rewards: bool | None = None
    """Divide rewards by the running standard deviation of returns, for learning only. By default this is on, unless a
    connector scales or normalizes the rewards."""
    normalize_values: bool = True
    """Have the critic learn values standardized by the mean and standard deviation of its latest targets."""
    seek_novelty: bool = True
    """Explore by preferring actions that lead to unusual observations, until rewards vary or an episode terminates. It
    needs `normalize_values`, and is off by default with `init_from`."""
    sequence_length: Count = 16
    """With a recurrent network (`network.memory`), the number of steps that gradients flow back through."""
    extra_losses: tuple[Any, ...] = ()
    """Auxiliary losses to add to the algorithm's own. Each is a function of `(model, windows)`."""

    defaults: ClassVar[dict[str, Any]] = {
        "connectors": ["normalize"],
        "network": {"activation": "relu", "log_std": -0.5},
    }

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """A short run uses smaller batches, so that it still makes hundreds of updates: `sampling.fragment_length`
        defaults to 32 in a run of under 300,000 steps, and to 64 under 600,000. In a longer run, `gamma` defaults to
        0.995."""
        settings = {"seek_novelty": not given.get("init_from")}
        if steps >= 600_000:
            return {"algorithm": settings | {"gamma": 0.995}}
        return {"algorithm": settings, "sampling": {"fragment_length": 32 if steps < 300_000 else 64}}

    def start(self, setup: Setup) -> Trainer:
        rewards = setup.reward_normalizer(self.gamma, self.normalize_rewards, clips=not self.normalize_values)
        model = setup.model("actor_critic", rewards, normalize_values=self.normalize_values)
        learner = setup.learner(
            model, self.loss, extra_losses=self.extra_losses, max_grad_norm=self.max_grad_norm, adam_epsilon=1e-5
        )
        return setup.trainer(learner, self.update)

    def update(self, learner: Learner, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        data = learner.load(batch)
        chunks, rewards = data.batch.chunks, data.batch.columns["rewards"]
        # Workers run only the actor. Values for all rows, the end rows too, take one pass here.
        values = learner.predict(state_values, data)
        advantages = gae(chunks, rewards, values, self.gamma, self.gae_lambda)
        value_targets, steps = advantages + values, chunks.step_rows
        learner.count_targets(data.batch, value_targets)
        if self.seek_novelty and learner.awaits_signal:  # the advantages would be only the critic's errors
            advantages = gae(chunks, 0 * rewards, novelty(learner.predict(features, data)), 1.0, self.gae_lambda)
        if self.normalize_advantages:
            advantages = (advantages - np.mean(advantages[steps])) / (np.std(advantages[steps]) + 1e-8)
        metrics = learner.fit(
            data,
            settings,
            epochs=self.epochs,
            minibatch_size=self.minibatch_size,
            sequence_length=self.sequence_length,
            columns={"advantages": advantages, "value_targets": value_targets},
        )
        return metrics | {
            "value_mean": np.mean(values[steps]),
            "explained_variance": explained_variance(values[steps], value_targets[steps]),
        }

    def loss(self, model: BoundModel, steps: Windows, settings: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        xp, prediction, clip_range = model.xp, model(steps), settings["clip_range"]
        advantages = steps["advantages"]
        # Padding gets a ratio of 1: junk there could overflow, and poison the gradient despite the mask.
        log_ratio = steps.masked(prediction.log_prob(steps.actions) - steps["log_probs"])
        ratio = xp.exp(log_ratio)
        clipped = clip(ratio, 1 - clip_range, 1 + clip_range)
        policy_loss = -steps.mean(xp.minimum(ratio * advantages, clipped * advantages))
        value_loss = steps.mean(((prediction.values - steps["value_targets"]) / model.value_scale) ** 2)
        entropy = steps.mean(prediction.entropy())
        loss = policy_loss + settings["value_weight"] * value_loss - settings["entropy_weight"] * entropy

        ratio, log_ratio = stop_gradient(ratio), stop_gradient(log_ratio)
        metrics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": steps.mean(ratio - 1 - log_ratio),
            "clip_fraction": steps.mean(xp.astype(xp.abs(ratio - 1) > clip_range, xp.float32)),
        }
        if self.target_kl is not None:
            metrics["stop"] = metrics["kl"] - 1.5 * self.target_kl
        return loss, metrics


def state_values(model: BoundModel, steps: Windows) -> Array:
    return model(steps).values


def features(model: BoundModel, steps: Windows) -> Array:
    return model(steps).features
