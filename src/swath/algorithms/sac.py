"""Soft actor-critic (Haarnoja et al., 2018), with the entropy weight tuned as it goes."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from swath import (
    Array,
    BoundModel,
    Count,
    Critics,
    Fraction,
    Learner,
    NonNegative,
    Number,
    OffPolicy,
    Positive,
    Schedule,
    Scheduled,
    Setup,
    Trainer,
    Whole,
    Windows,
    n_step,
    stop_gradient,
)


class SAC(OffPolicy):
    """Soft actor-critic, for bounded Box actions."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    normalize_values: bool = True
    """As in DQN."""
    tau: Fraction = 0.02
    """How far the target critics move towards the trained ones after each update."""
    entropy_weight: NonNegative | None = None
    """In units of the reward. Null tunes it, from `initial_entropy_weight`, to hold the policy's entropy at
    `target_entropy`."""
    initial_entropy_weight: Positive = 0.05
    """With `normalize_values`, in units of a usual return."""
    target_entropy: Number | None = None
    """By default minus the number of action dimensions."""
    max_grad_norm: Positive | None = None
    batch_size: Count = 128
    learning_starts: Whole = 500
    n_step: Count = 3
    updates_per_step: Positive = 1.0
    explorer: Any = "persistent"
    exploration: Scheduled = 0.1

    defaults: ClassVar[dict[str, Any]] = OffPolicy.defaults | {
        "network": {"hidden": [128, 128], "activation": "relu", "layer_norm": True},
        "sampling": {"envs_per_worker": 1, "fragment_length": 16},
    }

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """In a run of under 5,000 steps, SAC's `learning_starts` is 100. With the explorer `persistent`, `exploration`
        falls from 1 to 0 over 10,000 steps in SAC and 1,000 in MBPO, or over half the run if that is less."""
        settings: dict[str, Any] = {"learning_starts": 100} if steps < 5000 else {}
        if given.get("algorithm", {}).get("explorer", cls.model_fields["explorer"].default) == "persistent":
            steps = math.ceil(min(steps / 2, 10_000 / cls.model_fields["updates_per_step"].default))
            settings["exploration"] = {"start": 1.0, "end": 0.0, "steps": steps}
        return {"algorithm": settings}

    def start(self, setup: Setup) -> Trainer:
        learner = self.learner(setup)
        return self.trainer(setup, learner, self.noise(setup, learner))

    def learner(self, setup: Setup) -> Learner:
        critics = {"q": Critics(2, reads_actions=True)}
        model = setup.model("squashed", critics=critics, normalize_values=self.normalize_values)
        return setup.learner(
            model,
            self.loss,
            weights={"log_entropy_weight": [math.log(self.initial_entropy_weight)]},
            extra_losses=self.extra_losses,
            max_grad_norm=self.max_grad_norm,
            targets=model.target_prefixes,
            target_tau=self.tau,
        )

    def noise(self, setup: Setup, learner: Learner) -> Callable[[int, int], dict[str, Array]]:
        """What draws the noise behind the loss's two actions at each step."""

        def draw(updates: int, windows: int) -> dict[str, Array]:
            shape = updates, windows, self.steps_per_window(setup), 2, learner.model.action_size
            normal = learner.rng.standard_normal(shape, np.float32)
            return {"later_noise": normal[..., 0, :], "noise": normal[..., 1, :]}

        return draw

    def loss(self, model: BoundModel, windows: Windows, settings: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        """The paper's three losses, as one sum in which each reaches only its own weights."""
        xp, (steps, returns, discounts, later) = model.xp, n_step(windows, self.n_step, self.gamma)
        now, log_alpha, scale = model(steps), model.weights["log_entropy_weight"][0], model.value_scale
        alpha = scale * xp.exp(stop_gradient(log_alpha)) if self.entropy_weight is None else self.entropy_weight

        # The critics: Q(s, a) → r + γ (min Q'(s', a') - α log π(a' | s'))
        later_actions, later_log_probs = model.frozen(later).policy.draw(settings["later_noise"])
        targets = returns + discounts * (model.target(later).min_q(later_actions) - alpha * later_log_probs)
        estimates = now.critics("q", steps.actions)
        squares = steps.masked(0.5 * xp.sum(((estimates - stop_gradient(targets)) / scale) ** 2, axis=0))
        critic_loss = steps.mean(squares * settings["importance"][:, None] if self.prioritized else squares)

        # The actor: minimise α log π(a | s) - min Q(s, a)
        actions, log_probs = now.detached.policy.draw(settings["noise"])
        actor_loss = steps.mean(alpha * log_probs - now.frozen.min_q(actions)) / scale

        # The entropy weight: α falls while the entropy is above its target
        entropy = -steps.mean(stop_gradient(log_probs))
        wanted = -settings["noise"].shape[-1] if self.target_entropy is None else self.target_entropy
        loss, metrics = critic_loss + actor_loss, {"critic_loss": critic_loss, "actor_loss": actor_loss}
        metrics |= {"entropy": entropy, "q_mean": steps.mean(stop_gradient(estimates)[0])}
        if self.entropy_weight is None:
            loss, metrics["entropy_weight"] = loss + log_alpha * (entropy - wanted), alpha
        if self.prioritized:
            metrics["errors"] = xp.max(xp.sqrt(stop_gradient(squares)), axis=1)
        return loss, metrics
