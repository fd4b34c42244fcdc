"""The settings of replay and exploration that off-policy algorithms have in common."""

from typing import Any

from swath.algorithms.protocol import Setup
from swath.algorithms.settings import Count, Fraction, NonNegative, Positive, Schedule, Scheduled, Settings, Whole
from swath.envs import streams
from swath.errors import InputError
from swath.learning.learner import Learner
from swath.learning.replaying import Ratio, Replaying
from swath.replay.buffer import ReplayBuffer


class ExplorationSettings(Settings):
    explorer: Any = "epsilon_greedy"
    """`greedy`, `epsilon_greedy`, `softmax`, `gaussian`, `stochastic`, or a function of `(choice, amount)`."""
    exploration: Scheduled = Schedule(start=1.0, end=0.05, fraction=0.1)
    """The explorer's amount: ε, a temperature or a deviation."""
    worker_exploration: tuple[NonNegative | None, ...] = ()
    """An amount of its own for each worker. Null follows `exploration`."""

    def amounts(self, settings: dict[str, float], workers: int) -> list[float]:
        if len(self.worker_exploration) not in (0, workers):
            raise InputError(f"worker_exploration lists {len(self.worker_exploration)} amounts for {workers} workers")
        return [settings["exploration"] if own is None else own for own in self.worker_exploration or (None,)]


class ReplaySettings(Settings):
    batch_size: Count = 64
    """Windows per update."""
    buffer_size: Count = 1_000_000
    """In steps."""
    learning_starts: Whole = 1000
    """Steps of random actions before the first update."""
    updates_per_step: Positive = 0.25
    gamma: Fraction = 0.99
    n_step: Count = 1
    """Rewards to sum before bootstrapping."""
    prioritized: bool = False
    alpha: NonNegative = 0.6
    """The exponent of priorities."""
    beta: Scheduled = 0.4
    """The exponent of importance weights."""
    sequence_length: Count = 16
    """With memory: the steps in a window that carry loss."""
    burn_in: Whole = 4
    """With memory: the least number of steps that refresh a stored state before each window."""
    replay_on_device: bool = False
    """Keep the buffer on the learner's device."""
    extra_losses: tuple[Any, ...] = ()
    """Functions of `(model, windows)` to add to the loss."""

    def steps_per_window(self, setup: Setup) -> int:
        return 1 if setup.network.memory == "none" else self.sequence_length

    def replaying(self, setup: Setup, learner: Learner, replay: Any = None, inputs: Any = None) -> Replaying:
        if replay is None:
            device = f"{learner.placement.framework}:{learner.placement.device}" if self.replay_on_device else None
            seed = streams.integer(setup.seed, "replay")
            replay = ReplayBuffer(self.buffer_size, self.prioritized, seed, alpha=self.alpha, device=device)
        return Replaying(
            learner,
            replay,
            Ratio(self.updates_per_step, self.learning_starts),
            batch_size=self.batch_size,
            window=self.steps_per_window(setup) + self.n_step - 1,
            burn_in=self.burn_in,
            prioritized=self.prioritized,
            inputs=inputs,
        )
