"""Model-based policy optimization (Janner et al., 2019): SAC on short rollouts of learnt dynamics."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from swath import nested
from swath.algorithms.sac import SoftSettings, soft_learner
from swath.envs import streams
from swath.episodes.batch import EpisodeBatch
from swath.episodes.windows import Windows
from swath.errors import InputError
from swath.learning.algorithm import Setup
from swath.learning.off_policy import ReplayTrainer
from swath.learning.replaying import for_replay
from swath.nested import Nested
from swath.replay.buffer import ReplayBuffer
from swath.settings import Count, Fraction, Positive, Scheduled, Whole
from swath.world_models.ensemble import Ensemble


class MBPO(SoftSettings):
    """SAC on short rollouts of an ensemble of learnt dynamics."""

    updates_per_step: Positive = 10.0
    learning_starts: Whole = 1000
    real_share: Fraction = 0.1
    """Of the windows in each update. The rest are imagined."""
    rollout_length: Scheduled = 1
    """Imagined steps from each real observation, rounded, and at least 1."""
    imagined_per_step: Positive = 200
    """Steps to imagine for each real one."""
    imagined_buffer_size: Count = 100_000
    """In steps. A smaller one holds only what recent models and policies imagined."""
    ensemble_size: Count = 5
    model_hidden: tuple[Count, ...] = (200, 200, 200)
    model_window: Count = 1
    """The steps that a model unrolls in training, each from its own last prediction."""
    model_batch_size: Count = 128
    """Windows for each member in an update of the ensemble."""
    model_learning_rate: Scheduled = 1e-3
    model_updates_per_step: Positive = 2.0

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


@dataclass
class Mixture:
    """Two replay buffers, drawn from as one. `real` belongs to the model, which fills and saves it."""

    real: ReplayBuffer
    imagined: ReplayBuffer
    real_share: float

    def __len__(self) -> int:
        return len(self.real)

    def require_room(self, example: dict[str, Nested]) -> None:
        for buffer in (self.real, self.imagined):
            buffer.require_room(example)

    def sample(self, count: int, window: int, **options: Any) -> Windows:
        """Real windows lie evenly among the others, so that every minibatch cut from these has its share."""
        is_real = np.diff(np.floor(np.arange(count + 1) * self.real_share + 1e-9)) > 0
        if options.get("uniform") or is_real.all():  # an extra loss's windows may be longer than any rollout
            return self.real.sample(count, window, **options)
        imagined = self.imagined.sample(count - is_real.sum(), window, **options)
        if not is_real.any():
            return imagined
        real = self.real.sample(is_real.sum(), window, **options)
        columns = nested.concatenate([imagined.columns, real.columns])
        rows, mask = np.empty((count, window), real.rows.dtype), np.empty((count, window), bool)
        rows[~is_real], mask[~is_real] = imagined.rows, imagined.mask
        rows[is_real], mask[is_real] = real.rows + len(imagined.columns["rewards"]), real.mask
        return Windows(columns, rows, mask)

    def get_state(self) -> dict[str, Any]:
        return self.imagined.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.imagined.set_state(state)


class MBPOTrainer(ReplayTrainer):
    def __init__(self, mbpo: MBPO, setup: Setup) -> None:
        real = ReplayBuffer(mbpo.buffer_size, seed=streams.integer(setup.seed, "replay"))
        self.imagined = ReplayBuffer(mbpo.imagined_buffer_size, seed=streams.integer(setup.seed, "imagined replay"))
        learner, noise = soft_learner(mbpo, setup)
        super().__init__(mbpo, setup, learner, noise, Mixture(real, self.imagined, mbpo.real_share))
        self.mbpo, self.replay = mbpo, real
        try:
            if self.policy.lookback:
                raise InputError("mbpo cannot use a connector that looks back: an imagined rollout has no past")
            self.dynamics = Ensemble(
                setup.spaces.observation,
                learner.model.action_space,
                self.replay,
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
        learner, dynamics = self.learner, self.dynamics
        real = for_replay(learner.model, learner.connectors(batch))
        learner.observe(real.table, real.chunks)
        dynamics.learning_rate = settings["model_learning_rate"]
        dynamics.rollout_length = max(round(settings["rollout_length"]), 1)
        metrics = dynamics.learn(real)
        if dynamics.is_trained:
            steps = min(math.ceil(batch.num_steps * self.mbpo.imagined_per_step), self.imagined.capacity)
            self.imagined.add(for_replay(learner.model, dynamics.imagine(steps, self.policy)))
        return metrics | self.replaying.learn(batch, settings) | {"imagined_size": len(self.imagined)}

    def get_state(self) -> dict[str, Any]:
        return {"soft": self.replaying.get_state(), "dynamics": self.dynamics.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.replaying.set_state(state["soft"])
        self.dynamics.set_state(state["dynamics"])
