"""Model-based policy optimization (Janner et al., 2019): SAC on short rollouts of learnt dynamics."""

import math
from typing import Any

from swath import (
    SAC,
    Count,
    Ensemble,
    EpisodeBatch,
    Fraction,
    InputError,
    MixedReplay,
    Positive,
    ReplayBuffer,
    ReplayTrainer,
    Scheduled,
    Setup,
    Whole,
)


class MBPO(SAC):
    """Model-based policy optimization: SAC trained on short rollouts imagined by an ensemble of dynamics models."""

    updates_per_step: Positive = 10.0
    learning_starts: Whole = 1000
    real_share: Fraction = 0.1
    """The share of each minibatch that is real experience. The rest is imagined by the dynamics models."""
    rollout_length: Scheduled = 1
    """The number of steps imagined from each real observation. It is rounded, and is at least 1."""
    imagined_per_step: Positive = 200
    """The number of steps imagined for each real step."""
    imagined_buffer_size: Count = 100_000
    """The capacity of the replay buffer of imagined steps. A smaller one holds only what recent models and policies
    imagined."""
    ensemble_size: Count = 5
    """The number of dynamics models in the ensemble."""
    model_hidden: tuple[Count, ...] = (200, 200, 200)
    """The sizes of the hidden layers of each dynamics model."""
    model_window: Count = 1
    """The number of steps that a dynamics model is unrolled for in training, each from its own last prediction."""
    model_batch_size: Count = 128
    """The minibatch size of each dynamics model, in windows of `model_window` steps."""
    model_learning_rate: Scheduled = 1e-3
    """The learning rate of the dynamics models."""
    model_updates_per_step: Positive = 2.0
    """The number of gradient steps that the dynamics models take for each env step."""

    def start(self, setup: Setup) -> "MBPOTrainer":
        unsupported = {
            "network.memory": (setup.network.memory != "none", "an imagined rollout has no past"),
            "algorithm.prioritized": (self.prioritized, "imagined steps are replaced too soon to be ranked"),
            "algorithm.replay_on_device": (self.replay_on_device, "rollouts are imagined on the host"),
        }
        for setting, (is_given, reason) in unsupported.items():
            if is_given:
                raise InputError(f"mbpo cannot use {setting}: {reason}")
        return MBPOTrainer(self, setup)


class MBPOTrainer(ReplayTrainer):
    def __init__(self, mbpo: MBPO, setup: Setup) -> None:
        real = ReplayBuffer(mbpo.buffer_size, seed=setup.seed_for("replay"))
        self.imagined = ReplayBuffer(mbpo.imagined_buffer_size, seed=setup.seed_for("imagined replay"))
        self.mbpo, self.learner = mbpo, (learner := mbpo.learner(setup))
        try:
            replay = MixedReplay(real, self.imagined, mbpo.real_share)
            super().__init__(mbpo, setup, learner, mbpo.noise(setup, learner), replay)
            self.replay = real
            if self.policy.lookback:
                raise InputError("mbpo cannot use a connector that looks back: an imagined rollout has no past")
            self.dynamics = Ensemble(
                setup.spaces.observation,
                learner.model.action_space,
                real,
                learner.placement,
                seed=setup.seed,
                members=mbpo.ensemble_size,
                hidden=mbpo.model_hidden,
                window=mbpo.model_window,
                batch_size=mbpo.model_batch_size,
                updates_per_step=mbpo.model_updates_per_step,
                starts=mbpo.learning_starts,
            )
        except BaseException:
            self.close()
            raise

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        dynamics, real = self.dynamics, self.observed(batch)
        dynamics.learning_rate = settings["model_learning_rate"]
        dynamics.rollout_length = max(round(settings["rollout_length"]), 1)
        metrics = dynamics.learn(real)
        if dynamics.is_trained:
            steps = min(math.ceil(batch.num_steps * self.mbpo.imagined_per_step), self.imagined.capacity)
            self.imagined.add(self.stored(dynamics.imagine(steps, self.policy)))
        return metrics | self.learn(batch, settings) | {"imagined_size": len(self.imagined)}

    def get_state(self) -> dict[str, Any]:
        return {"soft": super().get_state(), "dynamics": self.dynamics.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state["soft"])
        self.dynamics.set_state(state["dynamics"])
