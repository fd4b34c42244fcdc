"""Deep Q-learning (Mnih et al., 2015), with double and dueling values, n steps, priorities, quantiles and noise."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from swath import (
    Array,
    BoundModel,
    Count,
    Fraction,
    InputError,
    Learner,
    Maximizing,
    Positive,
    Schedule,
    Scheduled,
    Setup,
    Trainer,
    Whole,
    Windows,
    constant,
    huber,
    n_step,
    stop_gradient,
)

SOFTNESS, PULL = 0.05, 0.02
"""With `cloning`: the temperature of the softmax over Q-values, and how far they are moved; in usual returns."""
CORNER = 0.1
"""How far from an error of 0 the quantile loss is rounded. A wide corner would pull all quantiles to the mean."""


class DQN(Maximizing):
    """Deep Q-learning, for Discrete actions."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    batch_size: Count = 128
    learning_starts: Whole = 500
    explorer: Any = "persistent"
    exploration: Scheduled = Schedule(start=1.0, end=0.02, fraction=0.3)
    normalize_values: bool = True
    """Learn Q-values in units of a typical return, which is estimated from the rewards in the replay buffer."""
    double: bool = True
    """Use double Q-learning: the online network chooses the next action, and the target network values it."""
    dueling: bool = False
    """Use a dueling head, which estimates a state value and each action's advantage separately."""
    quantiles: Count | None = None
    """Learn this many quantiles of each action's return, as in QR-DQN (Dabney et al., 2018), and act on their mean."""
    noisy: bool = False
    """Explore with noisy networks (Fortunato et al., 2018): learnt noise on the dense layers' weights, drawn anew for
    each fragment. `explorer` then defaults to `greedy`."""
    target_every: Count = 50
    """The number of gradient steps between updates of the target network."""
    tau: Fraction = 1.0
    """The Polyak coefficient: how far the target network moves towards the online one when updated. 1 is a full
    copy."""
    max_grad_norm: Positive | None = 10.0
    """Gradients are clipped to this global norm. `null` turns clipping off."""

    defaults: ClassVar[dict[str, Any]] = Maximizing.defaults | {
        "network": {"hidden": [128, 128], "activation": "relu", "layer_norm": True},
        "sampling": {"envs_per_worker": 4, "fragment_length": 16},
    }

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """With `init_from`, `exploration` defaults to a constant 0.02."""
        settings: dict[str, Any] = {"exploration": 0.02} if given.get("init_from") else {}
        settings |= {"explorer": "greedy"} if given.get("algorithm", {}).get("noisy") else {}
        return {"algorithm": settings | super().defaults_for(steps, given)["algorithm"]}

    def start(self, setup: Setup) -> Trainer:
        return self.trainer(setup, self.learner(setup))

    def learner(self, setup: Setup) -> Learner:
        if not isinstance(setup.spaces.action, gymnasium.spaces.Discrete):
            raise InputError(f"Q-learning needs Discrete actions, not {setup.spaces.action}; try ppo or sac")
        head = "dueling" if self.dueling else "q"
        return setup.learner(
            setup.model(head, normalize_values=self.normalize_values, quantiles=self.quantiles),
            self.loss,
            extra_losses=self.extra_losses,
            max_grad_norm=self.max_grad_norm,
            targets=("",),
            target_tau=self.tau,
            target_every=self.target_every,
            noisy=self.noisy,
        )

    def loss(self, model: BoundModel, windows: Windows, settings: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        xp, (steps, returns, discounts, later) = model.xp, n_step(windows, self.n_step, self.gamma)
        now, later_values = model(steps), model.target(later)
        # With memory, the trained network has passed over the later rows already.
        chooser = (model.frozen if windows.span is None else model)(later) if self.double else later_values
        targets = stop_gradient(returns + discounts * later_values.value_of(chooser.mode))

        values = now.value_of(steps.actions)
        errors = steps.masked(values - targets) / model.value_scale
        metrics = {"q_mean": steps.mean(stop_gradient(values))}
        if self.quantiles:
            outcomes = stop_gradient(
                returns[..., None] + discounts[..., None] * later_values.quantiles_of(chooser.mode)
            )
            losses = quantile_loss(model, now.quantiles_of(steps.actions), outcomes)
        else:
            losses = huber(errors)
        if "cloning" in settings:  # conservative Q-learning (Kumar et al., 2020)
            gaps = (now.outputs - stop_gradient(best := xp.max(now.outputs, axis=-1))[..., None]) / model.value_scale
            softest = SOFTNESS * xp.log(xp.sum(xp.exp(gaps / SOFTNESS), axis=-1))
            surplus = softest + (stop_gradient(best) - values) / model.value_scale
            losses = losses + settings["cloning"] * PULL * surplus
        if not self.prioritized:
            return steps.mean(losses), metrics
        metrics["errors"] = xp.max(xp.abs(stop_gradient(errors)), axis=1)
        return steps.mean(losses * settings["importance"][:, None]), metrics


def quantile_loss(model: BoundModel, quantiles: Array, outcomes: Array) -> Array:
    """Each quantile is pushed up by its own share of the outcomes above it, and down by the rest of those below."""
    xp, count = model.xp, quantiles.shape[-1]
    errors = (outcomes[..., None] - quantiles[..., None, :]) / model.value_scale
    shares = constant((np.arange(count) + 0.5) / count, errors)
    return xp.mean(xp.where(errors > 0, shares, 1 - shares) * CORNER * huber(errors / CORNER), axis=(-2, -1))
