"""Deep Q-learning (Mnih et al., 2015), with double Q-values, dueling heads, n-step returns and priorities."""

from functools import partial

import gymnasium

from swath.episodes.returns import n_step
from swath.episodes.windows import Windows
from swath.errors import InputError
from swath.frameworks import framework_of, stop_gradient
from swath.learning.algorithm import Setup, Trainer
from swath.learning.learner import Learner
from swath.learning.off_policy import OffPolicy
from swath.nested import Array
from swath.networks.predictions import BoundModel
from swath.settings import Count, Fraction, Positive


class QSettings(OffPolicy):
    double: bool = True
    """Let the trained network choose the next action, and the target network value it."""
    dueling: bool = False
    target_every: Count = 250
    """Updates between moves of the target network."""
    tau: Fraction = 1.0
    """How far it then moves towards the trained one."""
    max_grad_norm: Positive | None = 10.0


class DQN(QSettings):
    """Deep Q-learning, for Discrete actions."""

    def start(self, setup: Setup) -> Trainer:
        return self.trainer(setup, q_learner(self, setup))


def q_loss(
    q: QSettings, model: BoundModel, windows: Windows, settings: dict[str, Array]
) -> tuple[Array, dict[str, Array]]:
    xp, ops, start = model.xp, framework_of(windows.rows), int(model.model.action_space.start)  # type: ignore[attr-defined]
    steps, returns, discounts, later = n_step(windows, q.n_step, q.gamma)
    values = ops.pick(model(steps).outputs, steps.masked(steps.actions - start) if start else steps.actions)
    later_values = model.target(later).outputs
    if q.double:
        # With memory the trained network has passed over the later rows already.
        chooser = model if model.model.memory else model.frozen
        later_value = ops.pick(later_values, xp.argmax(chooser(later).outputs, axis=-1))
    else:
        later_value = xp.max(later_values, axis=-1)
    targets = returns + discounts * later_value

    errors = steps.masked(values - stop_gradient(targets))
    huber = ops.huber(errors)
    metrics = {"q_mean": steps.mean(stop_gradient(values))}
    if q.prioritized:
        huber, metrics["errors"] = (
            huber * settings["importance"][:, None],
            xp.max(xp.abs(stop_gradient(errors)), axis=1),
        )
    return steps.mean(huber), metrics


def q_learner(q: QSettings, setup: Setup) -> Learner:
    if not isinstance(setup.spaces.action, gymnasium.spaces.Discrete):
        raise InputError(f"Q-learning needs Discrete actions, not {setup.spaces.action}; try ppo or sac")
    return setup.learner(
        setup.model("dueling" if q.dueling else "q"),
        partial(q_loss, q),
        extra_losses=q.extra_losses,
        max_grad_norm=q.max_grad_norm,
        targets=("",),
        target_tau=q.tau,
        target_every=q.target_every,
    )
