"""The settings of exploration, which off-policy and tabular algorithms share."""

from typing import Any

from swath.errors import InputError
from swath.policies.explorers import Exploring, epsilon_greedy
from swath.settings import NonNegative, Schedule, Scheduled, Settings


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
        """The explorer's present amount: one for all workers, or one for each."""
        if len(self.worker_exploration) not in (0, workers):
            raise InputError(f"worker_exploration lists {len(self.worker_exploration)} amounts for {workers} workers")
        return [settings["exploration"] if own is None else own for own in self.worker_exploration or (None,)]
