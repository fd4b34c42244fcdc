"""Implicit Q-learning (Kostrikov et al., 2022), which never asks for the value of an action that the data lacks."""

from typing import Any, ClassVar

from swath import (
    Array,
    BoundModel,
    Count,
    Critics,
    Fraction,
    NonNegative,
    OffPolicy,
    Positive,
    Schedule,
    Scheduled,
    Setup,
    Trainer,
    Windows,
    clip,
    n_step,
    stop_gradient,
)

MOST_LOG_WEIGHT = 4.6
"""No step counts for more than a hundred usual ones."""


class IQL(OffPolicy):
    """Implicit Q-learning, for offline RL: imitate a dataset's better actions. To fine-tune online, use `init_from`."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    normalize_values: bool = True
    """Learn Q-values in units of a typical return, which is estimated from the rewards in the replay buffer."""
    expectile: Fraction = 0.7
    """The expectile of a state's Q-values that its value is fitted to: 0.5 gives their mean, and near 1 their
    maximum."""
    inverse_temperature: NonNegative = 2.0
    """The β of advantage-weighted regression: an action is imitated with the weight `exp(β × advantage)`, where each
    minibatch's advantages are divided by their root mean square. 0 gives behaviour cloning."""
    tau: Fraction = 0.02
    """The Polyak coefficient: how far the target critics move towards the trained critics after each update."""
    max_grad_norm: Positive | None = None
    """Gradients are clipped to this global norm. `null` turns clipping off."""
    batch_size: Count = 256
    explorer: Any = "stochastic"
    exploration: Scheduled = 0.0

    usual_steps: ClassVar[int] = 400_000
    defaults: ClassVar[dict[str, Any]] = OffPolicy.defaults | {
        "network": {"hidden": [128, 128], "activation": "relu", "layer_norm": True},
    }

    def start(self, setup: Setup) -> Trainer:
        head = "squashed" if setup.has_bounded_actions else "actor_critic"
        critics = {"q": Critics(2, reads_actions=True), "v": Critics()}
        model = setup.model(head, critics=critics, normalize_values=self.normalize_values)
        learner = setup.learner(
            model,
            self.loss,
            extra_losses=self.extra_losses,
            max_grad_norm=self.max_grad_norm,
            targets=model.target_prefixes,
            target_tau=self.tau,
        )
        return self.trainer(setup, learner)

    def loss(self, model: BoundModel, windows: Windows, settings: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        xp, (steps, returns, discounts, later) = model.xp, n_step(windows, self.n_step, self.gamma)
        now, scale = model(steps), model.value_scale

        # The critics: Q(s, a) → r + γ V(s')
        targets = returns + discounts * scale * model.frozen(later).critics("v")[0]
        critic_loss, metrics = self.regression(model, steps, now.critics("q", steps.actions), targets, settings)

        # The state value: an upper expectile of min Q'(s, a) over the data's actions
        advantages = model.target(steps).min_q(steps.actions) / scale - now.critics("v")[0]
        value_loss = steps.mean(xp.where(advantages > 0, self.expectile, 1 - self.expectile) * advantages**2)

        # The actor: maximise exp(β A) log π(a | s)
        advantages = stop_gradient(advantages / xp.sqrt(steps.mean(advantages**2) + 1e-12))
        weights = xp.exp(clip(self.inverse_temperature * advantages, -20.0, MOST_LOG_WEIGHT))
        actor_loss = -steps.mean(weights * now.detached.log_prob(steps.actions)) / steps.mean(weights)
        return critic_loss + value_loss + actor_loss, metrics | {"value_loss": value_loss, "actor_loss": actor_loss}
