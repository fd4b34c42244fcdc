"""Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018)."""

from typing import Any, ClassVar

import numpy as np

from swath import (
    Array,
    BoundModel,
    Count,
    Critics,
    Fraction,
    InputError,
    Maximizing,
    NonNegative,
    Positive,
    Schedule,
    Scheduled,
    Setup,
    Trainer,
    WeightGroup,
    Windows,
    clip,
    n_step,
)


class TD3(Maximizing):
    """Twin delayed DDPG: a deterministic policy with two critics, for bounded Box actions."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    normalize_values: bool = True
    """Learn Q-values in units of a typical return, which is estimated from the rewards in the replay buffer."""
    policy_delay: Count = 2
    """The number of critic updates for each update of the actor and the target networks."""
    tau: Fraction = 0.02
    """The Polyak coefficient: how far the target networks move towards the trained ones when they are updated."""
    target_noise: NonNegative = 0.2
    """The standard deviation of the target policy smoothing noise, in units of half the action's range."""
    target_noise_clip: NonNegative = 0.5
    """The limit on the absolute value of the smoothing noise, in the same units."""
    max_grad_norm: Positive | None = None
    """Gradients are clipped to this global norm. `null` turns clipping off."""
    batch_size: Count = 128
    updates_per_step: Positive = 1.0
    explorer: Any = "gaussian"
    exploration: Scheduled = 0.1

    defaults: ClassVar[dict[str, Any]] = Maximizing.defaults | {
        "network": {"hidden": [128, 128], "activation": "relu", "layer_norm": True},
        "sampling": {"envs_per_worker": 1, "fragment_length": 16},
    }

    def start(self, setup: Setup) -> Trainer:
        if self.explorer == "stochastic":
            raise InputError("td3's policy is deterministic, so the explorer stochastic never explores; use gaussian")
        critics = {"q": Critics(2, reads_actions=True)}
        model = setup.model("deterministic", critics=critics, normalize_values=self.normalize_values)
        learner = setup.learner(
            model,
            self.loss,
            groups=[WeightGroup(model.actor_prefixes, every=self.policy_delay, loss=self.actor_loss)],
            extra_losses=self.extra_losses,
            max_grad_norm=self.max_grad_norm,
            targets=("",),
            target_tau=self.tau,
            target_every=self.policy_delay,
        )

        def noise(updates: int, windows: int) -> dict[str, Array]:
            shape = updates, windows, self.steps_per_window(setup), model.action_size
            return {"noise": learner.rng.standard_normal(shape, np.float32)}

        return self.trainer(setup, learner, noise)

    def loss(self, model: BoundModel, windows: Windows, settings: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        """Q(s, a) → r + γ min Q'(s', π'(s') + ε)"""
        steps, returns, discounts, later = n_step(windows, self.n_step, self.gamma)
        noise = clip(self.target_noise * settings["noise"], -self.target_noise_clip, self.target_noise_clip)
        target = model.target(later)
        targets = returns + discounts * target.min_q(target.mode, noise)
        return self.regression(model, steps, model(steps).critics("q", steps.actions), targets, settings)

    def actor_loss(
        self, model: BoundModel, windows: Windows, settings: dict[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        """Maximise Q₁(s, π(s))"""
        steps = windows.first(windows.rows.shape[1] - self.n_step + 1)
        now = model(steps)
        worth = now.frozen.critics("q", now.mode)[0] / model.value_scale
        loss = -steps.mean(worth) + self.straying(now, now.mode, settings)
        return loss, {"actor_loss": loss}
