"""Deep Q-learning (Mnih et al., 2015), with double Q-values, dueling heads, n-step returns and priorities."""

from typing import Any, ClassVar

import gymnasium

from swath import (
    Array,
    BoundModel,
    Count,
    Fraction,
    InputError,
    Learner,
    OffPolicy,
    Positive,
    Schedule,
    Scheduled,
    Setup,
    Trainer,
    Whole,
    Windows,
    huber,
    n_step,
    stop_gradient,
)


class DQN(OffPolicy):
    """Deep Q-learning, for Discrete actions."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    batch_size: Count = 128
    learning_starts: Whole = 500
    n_step: Count = 3
    explorer: Any = "persistent"
    exploration: Scheduled = Schedule(start=1.0, end=0.02, fraction=0.3)
    normalize_values: bool = True
    """Have the network learn Q-values in units of a usual return, which it takes from the rewards in replay."""
    double: bool = True
    """Let the trained network choose the next action, and the target network value it."""
    dueling: bool = False
    target_every: Count = 50
    """Updates between moves of the target network."""
    tau: Fraction = 1.0
    """How far it then moves towards the trained one."""
    max_grad_norm: Positive | None = 10.0

    defaults: ClassVar[dict[str, Any]] = OffPolicy.defaults | {
        "network": {"hidden": [128, 128], "activation": "relu", "layer_norm": True},
        "sampling": {"envs_per_worker": 4, "fragment_length": 16},
    }

    def start(self, setup: Setup) -> Trainer:
        return self.trainer(setup, self.learner(setup))

    def learner(self, setup: Setup) -> Learner:
        if not isinstance(setup.spaces.action, gymnasium.spaces.Discrete):
            raise InputError(f"Q-learning needs Discrete actions, not {setup.spaces.action}; try ppo or sac")
        return setup.learner(
            setup.model("dueling" if self.dueling else "q", normalize_values=self.normalize_values),
            self.loss,
            extra_losses=self.extra_losses,
            max_grad_norm=self.max_grad_norm,
            targets=("",),
            target_tau=self.tau,
            target_every=self.target_every,
        )

    def loss(self, model: BoundModel, windows: Windows, settings: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        xp, (steps, returns, discounts, later) = model.xp, n_step(windows, self.n_step, self.gamma)
        values, later_values = model(steps).value_of(steps.actions), model.target(later)
        # With memory, the trained network has passed over the later rows already.
        chooser = (model.frozen if windows.span is None else model)(later) if self.double else later_values
        targets = stop_gradient(returns + discounts * later_values.value_of(chooser.mode))

        errors = steps.masked(values - targets) / model.value_scale
        metrics = {"q_mean": steps.mean(stop_gradient(values))}
        if not self.prioritized:
            return steps.mean(huber(errors)), metrics
        metrics["errors"] = xp.max(xp.abs(stop_gradient(errors)), axis=1)
        return steps.mean(huber(errors) * settings["importance"][:, None]), metrics
