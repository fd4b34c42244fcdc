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
    Maximizing,
    NonNegative,
    Number,
    Positive,
    Prediction,
    Schedule,
    Scheduled,
    Setup,
    Trainer,
    WeightGroup,
    Whole,
    Windows,
    n_step,
    stop_gradient,
)


class SAC(Maximizing):
    """Soft actor-critic, for bounded Box actions."""

    learning_rate: Scheduled = Schedule(start=1e-3, end=0, then=1e-4)
    normalize_values: bool = True
    """Learn Q-values in units of a typical return, which is estimated from the rewards in the replay buffer."""
    tau: Fraction = 0.02
    """The Polyak coefficient: how far the target critics move towards the trained critics after each update."""
    policy_delay: Count = 1
    """The number of critic updates for each update of the actor and the entropy weight."""
    entropy_weight: NonNegative | None = None
    """The entropy coefficient α, in units of the reward. With `null` it is tuned automatically, starting from
    `initial_entropy_weight`, to hold the policy's entropy at `target_entropy`."""
    initial_entropy_weight: Positive = 0.05
    """The starting value of a tuned entropy coefficient. With `normalize_values` it is in units of a typical return."""
    target_entropy: Number | None = None
    """The entropy that automatic tuning aims for. The default is minus the number of action dimensions."""
    max_grad_norm: Positive | None = None
    """Gradients are clipped to this global norm. `null` turns clipping off."""
    batch_size: Count = 128
    learning_starts: Whole = 500
    updates_per_step: Positive = 1.0
    explorer: Any = "persistent"
    exploration: Scheduled = 0.1

    q_critics: ClassVar[Critics] = Critics(2, reads_actions=True)
    has_targets: ClassVar[bool] = True
    defaults: ClassVar[dict[str, Any]] = Maximizing.defaults | {
        "network": {"hidden": [128, 128], "activation": "relu", "layer_norm": True},
        "sampling": {"envs_per_worker": 1, "fragment_length": 16},
    }

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """In SAC and CrossQ, `learning_starts` defaults to 100 in a run of under 5,000 steps. With the `persistent`
        explorer, `exploration` by default falls from 1 to 0 over 10,000 steps (1,000 in MBPO), or over half the run if
        that is less. With `init_from` it is 0 throughout."""
        settings: dict[str, Any] = {"learning_starts": 100} if steps < 5000 else {}
        if given.get("algorithm", {}).get("explorer", cls.model_fields["explorer"].default) == "persistent":
            length = math.ceil(min(steps / 2, 10_000 / cls.model_fields["updates_per_step"].default))
            settings["exploration"] = 0.0 if given.get("init_from") else {"start": 1.0, "end": 0.0, "steps": length}
        return {"algorithm": settings | super().defaults_for(steps, given)["algorithm"]}

    def start(self, setup: Setup) -> Trainer:
        learner = self.learner(setup)
        return self.trainer(setup, learner, self.noise(setup, learner))

    def learner(self, setup: Setup) -> Learner:
        model = setup.model("squashed", critics={"q": self.q_critics}, normalize_values=self.normalize_values)
        actor = WeightGroup([*model.actor_prefixes, "log_entropy"], every=self.policy_delay, loss=self.actor_loss)
        return setup.learner(
            model,
            self.loss,
            groups=[actor] if self.policy_delay > 1 else [],
            weights={"log_entropy_weight": [math.log(self.initial_entropy_weight)]},
            extra_losses=self.extra_losses,
            max_grad_norm=self.max_grad_norm,
            targets=model.target_prefixes if self.has_targets else (),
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
        """One sum, in which each loss reaches only its own weights. A delayed actor's is its group's."""
        now = model(windows.first(settings["noise"].shape[1]))
        loss, metrics = self.critic_loss(model, windows, settings, now)
        if self.policy_delay > 1:
            return loss, metrics
        more, own = self.actor_loss(model, windows, settings, now)
        return loss + more, metrics | own

    def critic_loss(
        self, model: BoundModel, windows: Windows, settings: dict[str, Array], now: Prediction
    ) -> tuple[Array, dict[str, Array]]:
        """Q(s, a) → r + γ (min Q'(s', a') - α log π(a' | s'))"""
        steps, returns, discounts, later = n_step(windows, self.n_step, self.gamma)
        later_actions, later_log_probs = model.frozen(later).policy.draw(settings["later_noise"])
        targets = returns + discounts * (model.target(later).min_q(later_actions) - self.alpha(model) * later_log_probs)
        return self.regression(model, steps, now.critics("q", steps.actions), targets, settings)

    def actor_loss(
        self, model: BoundModel, windows: Windows, settings: dict[str, Array], now: Prediction | None = None
    ) -> tuple[Array, dict[str, Array]]:
        """Minimise α log π(a | s) - min Q(s, a), and let α fall while the entropy is above its target."""
        now = now or model(windows.first(settings["noise"].shape[1]))
        steps, alpha, scale = now.windows, self.alpha(model), model.value_scale
        actions, log_probs = now.detached.policy.draw(settings["noise"])
        loss = steps.mean(alpha * log_probs - now.frozen.min_q(actions)) / scale + self.straying(now, actions, settings)

        entropy = -steps.mean(stop_gradient(log_probs))
        metrics = {"actor_loss": loss, "entropy": entropy}
        if self.entropy_weight is not None:
            return loss, metrics
        wanted = -settings["noise"].shape[-1] if self.target_entropy is None else self.target_entropy
        return loss + model.weights["log_entropy_weight"][0] * (entropy - wanted), metrics | {"entropy_weight": alpha}

    def alpha(self, model: BoundModel) -> Array:
        """The entropy weight, in units of the reward."""
        if self.entropy_weight is not None:
            return self.entropy_weight
        return model.value_scale * model.xp.exp(stop_gradient(model.weights["log_entropy_weight"][0]))
