"""The settings of exploration, which algorithms that learn Q-values share."""

from typing import Any

from swath.errors import InputError
from swath.settings import NonNegative, Schedule, Scheduled, Settings


class ExplorationSettings(Settings):
    """The settings of an algorithm that acts through an explorer."""

    explorer: Any = "epsilon_greedy"
    """`greedy`, `epsilon_greedy`, `persistent`, `softmax`, `gaussian`, `stochastic`, or a function of
    `(choice, amount)`."""
    exploration: Scheduled = Schedule(start=1.0, end=0.05, fraction=0.1)
    """The explorer's amount: ε, a temperature or a deviation."""
    worker_exploration: tuple[NonNegative | None, ...] = ()
    """An amount of its own for each worker. Null follows `exploration`."""

    @property
    def shares(self) -> tuple[str, ...]:
        """The names of the settings that may be at most 1."""
        return ("exploration", "worker_exploration") if self.explorer in ("epsilon_greedy", "persistent") else ()

    def amounts(self, settings: dict[str, float], workers: int) -> list[float]:
        """The explorer's present amount: one for all workers, or one for each."""
        if len(self.worker_exploration) not in (0, workers):
            raise InputError(f"worker_exploration lists {len(self.worker_exploration)} amounts for {workers} workers")
        return [settings["exploration"] if own is None else own for own in self.worker_exploration or (None,)]
