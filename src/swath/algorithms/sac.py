"""Soft actor-critic (Haarnoja et al., 2018), with the entropy weight tuned as it goes."""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np

from swath import nested
from swath.envs import streams
from swath.episodes.returns import n_step
from swath.episodes.windows import Windows
from swath.frameworks import namespace, stop_gradient
from swath.learning.algorithm import Setup, Trainer
from swath.learning.learner import Learner
from swath.learning.off_policy import Inputs, OffPolicy
from swath.nested import Array, Nested
from swath.networks.layers import MLP
from swath.networks.network import Model
from swath.networks.predictions import BoundModel
from swath.settings import Count, Fraction, NonNegative, Number, Positive, Scheduled, Whole


class SoftSettings(OffPolicy):
    tau: Fraction = 0.005
    """How far the target critics move towards the trained ones after each update."""
    entropy_weight: NonNegative | None = None
    """Null tunes it, from `initial_entropy_weight`, to hold the policy's entropy at `target_entropy`."""
    initial_entropy_weight: Positive = 1.0
    target_entropy: Number | None = None
    """By default minus the number of action dimensions."""
    max_grad_norm: Positive | None = None
    batch_size: Count = 256
    learning_starts: Whole = 100
    updates_per_step: Positive = 1.0
    explorer: Any = "stochastic"
    exploration: Scheduled = 0.1

    defaults: ClassVar[dict[str, Any]] = OffPolicy.defaults | {"sampling": {"envs_per_worker": 1, "fragment_length": 8}}


class SAC(SoftSettings):
    """Soft actor-critic, for bounded Box actions."""

    def start(self, setup: Setup) -> Trainer:
        return self.trainer(setup, *soft_learner(self, setup))


def soft_loss(
    sac: SoftSettings, critics: list[MLP], model: BoundModel, windows: Windows, settings: dict[str, Array]
) -> tuple[Array, dict[str, Array]]:
    """The losses of critics, actor and entropy weight, as one sum in which each reaches only its own weights."""
    xp, noise = model.xp, settings["noise"]
    steps, returns, discounts, later = n_step(windows, sac.n_step, sac.gamma)
    log_weight = model.weights["log_entropy_weight"][0]
    weight = xp.exp(stop_gradient(log_weight)) if sac.entropy_weight is None else sac.entropy_weight

    def values(of: BoundModel, features: Array, actions: Array) -> list[Array]:
        inputs = xp.concat([features, actions], axis=-1)
        return [critic(of.weights, inputs)[..., 0] for critic in critics]

    later_actions, later_log_probs = _draw(model.model, model.frozen(later).outputs, noise[:, :, 0])
    later_values = xp.minimum(*values(model.target, model.target(later).critic_features, later_actions))
    targets = stop_gradient(returns + discounts * (later_values - weight * later_log_probs))

    now = model(steps)
    fields = model.model.distribution.fields
    taken = xp.concat(nested.leaves(nested.map_leaves(lambda f, x: f.to_unit(x), fields, steps.actions)), axis=-1)
    estimates = values(model, now.critic_features, taken)
    errors = [steps.masked(each - targets) for each in estimates]
    squares = 0.5 * (errors[0] ** 2 + errors[1] ** 2)
    critic_loss = steps.mean(squares * settings["importance"][:, None] if sac.prioritized else squares)

    # The critics alone train the encoder and the memory.
    outputs = model.model.outputs(model.weights, stop_gradient(now.features), None)
    actions, log_probs = _draw(model.model, outputs, noise[:, :, 1])
    worth = xp.minimum(*values(model.frozen, stop_gradient(now.critic_features), actions))
    actor_loss = steps.mean(weight * log_probs - worth)

    wanted = -taken.shape[-1] if sac.target_entropy is None else sac.target_entropy
    loss, entropy = critic_loss + actor_loss, -steps.mean(stop_gradient(log_probs))
    metrics = {
        "critic_loss": critic_loss,
        "actor_loss": actor_loss,
        "entropy": entropy,
        "q_mean": steps.mean(estimates[0]),
    }
    if sac.entropy_weight is None:
        loss, metrics["entropy_weight"] = loss + log_weight * (entropy - wanted), weight
    if sac.prioritized:
        metrics["errors"] = xp.max(xp.sqrt(stop_gradient(squares)), axis=1)
    return loss, metrics


def _draw(model: Model, outputs: Nested, noise: Array) -> tuple[Array, Array]:
    """Flat actions between -1 and 1, and their log-probabilities."""
    actions, log_probs, start = [], 0, 0
    for field, part in zip(nested.leaves(model.distribution.fields), nested.leaves(outputs), strict=True):
        action, log_prob = field.draw(part, noise[..., start : start + field.count])
        actions.append(action)
        log_probs, start = log_probs + log_prob, start + field.count
    return namespace(noise).concat(actions, axis=-1), log_probs


def soft_learner(sac: SoftSettings, setup: Setup) -> tuple[Learner, Inputs]:
    """The learner, and what draws the noise for its loss."""
    model, rng = setup.model("squashed"), streams.generator(setup.seed, "critics")
    dimensions, network = model.distribution.size // 2, setup.network
    critics = [
        MLP(name, [model.critic_size + dimensions, *network.hidden, 1], network.activation) for name in ("q1", "q2")
    ]
    log_weight = np.array([math.log(sac.initial_entropy_weight)], np.float32)
    learner = setup.learner(
        model,
        partial(soft_loss, sac, critics),
        weights=critics[0].initial_weights(rng) | critics[1].initial_weights(rng) | {"log_entropy_weight": log_weight},
        extra_losses=sac.extra_losses,
        max_grad_norm=sac.max_grad_norm,
        targets=("q1/", "q2/", "encoder/", "critic_encoder/", "network/", "memory/"),
        target_tau=sac.tau,
    )

    def noise(count: int, size: int) -> dict[str, Array]:
        return {
            "noise": learner.rng.standard_normal((count, size, sac.steps_per_window(setup), 2, dimensions), np.float32)
        }

    return learner, noise
