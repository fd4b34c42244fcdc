"""The settings of exploration, which algorithms that learn Q-values share."""

from typing import Any

from swath.errors import InputError
from swath.settings import NonNegative, Schedule, Scheduled, Settings


class ExplorationSettings(Settings):
    """The settings of an algorithm that acts through an explorer: an exploration strategy such as ε-greedy."""

    explorer: Any = "epsilon_greedy"
    """The exploration strategy: `greedy`, `epsilon_greedy`, `persistent` (ε-greedy that repeats its random actions),
    `softmax`, `gaussian`, `stochastic`, or a function of `(choice, amount)`."""
    exploration: Scheduled = Schedule(start=1.0, end=0.05, fraction=0.1)
    """The amount of exploration: ε, the temperature of `softmax`, or the standard deviation of `gaussian`."""
    worker_exploration: tuple[NonNegative | None, ...] = ()
    """A separate amount of exploration for each worker. A `null` entry follows `exploration`."""

    @property
    def shares(self) -> tuple[str, ...]:
        """The names of the settings that must be at most 1, such as probabilities."""
        return ("exploration", "worker_exploration") if self.explorer in ("epsilon_greedy", "persistent") else ()

    def amounts(self, settings: dict[str, float], workers: int) -> list[float]:
        """The current amount of exploration, as a list with one value for all workers or one for each."""
        if len(self.worker_exploration) not in (0, workers):
            raise InputError(f"worker_exploration lists {len(self.worker_exploration)} amounts for {workers} workers")
        return [settings["exploration"] if own is None else own for own in self.worker_exploration or (None,)]
