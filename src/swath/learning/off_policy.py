"""What off-policy algorithms have in common: the settings of replay and exploration, and a trainer on them."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import pydantic

from swath.envs import streams
from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError
from swath.learning.algorithm import Algorithm, Setup, Trainer
from swath.learning.learner import Learner
from swath.learning.replaying import Ratio, Replaying
from swath.nested import Array
from swath.policies.explorers import Exploring, epsilon_greedy
from swath.replay.buffer import ReplayBuffer
from swath.settings import Count, Fraction, NonNegative, Positive, Schedule, Scheduled, Settings, Whole

Inputs = Callable[[int, int], dict[str, Array]]


def require_shares(settings: Settings, *names: str) -> None:
    """Refuse what is above 1. This waits for training to start, so that any stored run can still be opened."""
    for name in names:
        value = getattr(settings, name)
        values = (value.start, value.end) if isinstance(value, Schedule) else value if type(value) is tuple else [value]
        if (most := max(filter(None, values), default=0)) > 1:
            raise InputError(f"algorithm.{name} must be from 0 to 1, not {most:g}")


class ExplorationSettings(Settings):
    explorer: Any = "epsilon_greedy"
    """`greedy`, `epsilon_greedy`, `softmax`, `gaussian`, `stochastic`, or a function of `(choice, amount)`."""
    exploration: Scheduled = Schedule(start=1.0, end=0.05, fraction=0.1)
    """The explorer's amount: ε, a temperature or a deviation."""
    worker_exploration: tuple[NonNegative | None, ...] = ()
    """An amount of its own for each worker. Null follows `exploration`."""

    def exploring(self, policy: Any) -> Exploring:
        if (behaviour := Exploring(policy, self.explorer)).explorer is epsilon_greedy:
            require_shares(self, "exploration", "worker_exploration")
        return behaviour

    def amounts(self, settings: dict[str, float], workers: int) -> list[float]:
        if len(self.worker_exploration) not in (0, workers):
            raise InputError(f"worker_exploration lists {len(self.worker_exploration)} amounts for {workers} workers")
        return [settings["exploration"] if own is None else own for own in self.worker_exploration or (None,)]


class OffPolicy(Algorithm, ExplorationSettings):
    """An algorithm that learns from replay while an explorer acts. Its `start` makes a learner for `trainer`."""

    learning_rate: Scheduled = 3e-4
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
    priority_exponent: NonNegative = 0.6
    """With `prioritized`: α, from 0, which draws uniformly, to 1, which draws in proportion to the errors."""
    importance_exponent: Scheduled = 0.4
    """With `prioritized`: β, from 0, which leaves the bias of priorities, to 1, which undoes it."""
    sequence_length: Count = 16
    """With memory: the steps in a window that carry loss."""
    burn_in: Whole = 4
    """With memory: the least number of steps that refresh a stored state before each window."""
    replay_on_device: bool = False
    """Keep the buffer on the learner's device."""
    extra_losses: tuple[Any, ...] = ()
    """Functions of `(model, windows)` to add to the loss."""

    learns_from: ClassVar[tuple[str, ...]] = ("env", "dataset")
    defaults: ClassVar[dict[str, Any]] = {
        "network": {"hidden": [256, 256], "activation": "relu"},
        "sampling": {"envs_per_worker": 1, "fragment_length": 32},
    }

    @pydantic.model_validator(mode="after")
    def _refuse_idle_exponents(self) -> Self:
        for name in () if self.prioritized else ("priority_exponent", "importance_exponent"):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} does nothing unless prioritized is true; remove it")
        return self

    def trainer(self, setup: Setup, learner: Learner, inputs: Inputs | None = None) -> Trainer:
        """Stores each batch, and has `learner` take the updates that it earned, on padded windows for `n_step`.

        With `prioritized`, the loss finds `importance` among its settings and returns the metric `errors`, one
        for each window. `inputs(updates, windows)` gives more such settings, as arrays with those first axes.
        """
        return ReplayTrainer(self, setup, learner, inputs)

    def steps_per_window(self, setup: Setup) -> int:
        """How many of a window's steps carry loss."""
        return 1 if setup.network.memory == "none" else self.sequence_length


class ReplayTrainer:
    """`replay` takes the place of the buffer that the settings describe."""

    def __init__(
        self, algorithm: OffPolicy, setup: Setup, learner: Learner, inputs: Inputs | None = None, replay: Any = None
    ) -> None:
        if algorithm.extra_losses and not learner.extra_losses:
            raise InputError("this algorithm ignores extra_losses; its start must pass them to setup.learner")
        require_shares(algorithm, "priority_exponent", "importance_exponent")
        if replay is None:
            place, seed = learner.placement, streams.integer(setup.seed, "replay")
            device = f"{place.framework}:{place.device}" if algorithm.replay_on_device else None
            size, alpha = algorithm.buffer_size, algorithm.priority_exponent
            replay = ReplayBuffer(size, algorithm.prioritized, seed, alpha=alpha, device=device)
        self.algorithm, self.workers, self.learner, self.replay = algorithm, setup.workers, learner, replay
        self.replaying = Replaying(
            learner,
            replay,
            Ratio(algorithm.updates_per_step, algorithm.learning_starts),
            batch_size=algorithm.batch_size,
            window=algorithm.steps_per_window(setup) + algorithm.n_step - 1,
            burn_in=algorithm.burn_in,
            prioritized=algorithm.prioritized,
            inputs=inputs,
        )
        self.policy, self.behaviour = learner.policy, algorithm.exploring(learner.policy)
        self.lookback = learner.connectors.lookback

    def agent_update(self, settings: dict[str, float]) -> dict[str, Array]:
        return self.behaviour.update(self.algorithm.amounts(settings, self.workers), self.replaying.warming_up)

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        self.replaying.add(batch)
        return self.replaying.learn(batch, settings)

    def get_state(self) -> dict[str, Any]:
        return self.replaying.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.replaying.set_state(state)

    def close(self) -> None:
        self.learner.close()
