"""`TableTrainer`: a table, and the function that changes it, as a trainer."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError, LearningError
from swath.learning.algorithm import Setup
from swath.learning.exploration import ExplorationSettings
from swath.nested import Array
from swath.networks.settings import NetworkSettings
from swath.policies.explorers import Exploring
from swath.policies.tabular import Table
from swath.tabular.values import TableStep, TableValues, steps_of

Learn = Callable[[TableValues, Iterable[TableStep], dict[str, float]], list[float]]


class Stateful(Protocol):
    def get_state(self) -> Any: ...

    def set_state(self, state: Any) -> None: ...


class TableTrainer:
    """Workers explore as `acting` says; or, without it, follow the policy whose values are predicted."""

    def __init__(
        self,
        setup: Setup,
        policy: Any,
        learn: Learn,
        memory: Stateful | None,
        acting: ExplorationSettings | None = None,
    ) -> None:
        _refuse_what_does_not_apply(setup)
        self.policy: Table = policy
        self.memory, self._learn, self._acting, self._workers = memory, learn, acting, setup.workers
        self.behaviour = Exploring(policy, acting.explorer) if acting else policy.followed
        if setup.start_from is not None:
            policy.set_weights(setup.start_from)

    def agent_update(self, settings: dict[str, float]) -> dict[str, Array]:
        if self._acting is None:
            return self.behaviour.get_weights()
        return self.behaviour.update(self._acting.amounts(settings, self._workers))

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        with np.errstate(over="ignore", invalid="ignore"):
            errors = self._learn(TableValues(self.policy), steps_of(batch, self.policy), settings)
        # Short of overflow, so that what is saved is finite.
        if not (total := sum(map(abs, errors))) < 1e100:
            raise LearningError("the values have diverged; lower learning_rate, or use replacing traces")
        return {"absolute_error": total / len(errors)} if errors else {}

    def get_state(self) -> dict[str, Any]:
        memory = None if self.memory is None else self.memory.get_state()
        return {"weights": self.policy.get_weights(), "memory": memory, **self.policy.tiling.arguments}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, value in self.policy.tiling.arguments.items():
            if (before := state.get(name, value)) != value:
                raise InputError(f"algorithm.{name} gives the table's rows their meaning; put it back to {before}")
        self.policy.set_weights(state["weights"])
        if self.memory is not None:
            self.memory.set_state(state["memory"])


def _refuse_what_does_not_apply(setup: Setup) -> None:
    placement, numpy = setup.placement, "a table is learned in NumPy, on the CPU"
    for key, is_given, reason in (
        ("network", setup.network != NetworkSettings(), "the values are a table"),
        ("connectors", bool(setup.connectors), "raw observations index the table; env.wrappers can change them"),
        ("learners", placement.learners > 1, "each update of a table must see the one before"),
        ("framework", placement.framework != "jax", numpy),
        ("device", placement.device == "gpu", numpy),
        ("sampling.device", placement.acting_device == "gpu", numpy),
    ):
        if is_given:
            raise InputError(f"{key} does not apply to a tabular algorithm: {reason}")
