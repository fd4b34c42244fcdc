"""Tabular control: Q-learning, Sarsa and expected Sarsa (Sutton and Barto, chapters 6, 7, 10 and 12)."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
import pydantic

from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError, LearningError
from swath.learning.algorithm import Algorithm, Setup
from swath.learning.off_policy import ExplorationSettings
from swath.nested import Array
from swath.networks.network import Network
from swath.policies.tabular import Table, TabularPolicy
from swath.policies.tiles import Tiling
from swath.settings import Count, Fraction, Number, Scheduled, Settings
from swath.tabular.td import TD
from swath.tabular.values import Step, Values, steps_of

ONLINE = {"sampling": {"envs_per_worker": 1, "fragment_length": 1}}
"""Every action sees every earlier update, as in the book."""


class TableSettings(Settings):
    learning_rate: Scheduled = 0.1
    """The step size α. With tiles it is shared among the tilings."""
    gamma: Fraction = 0.99
    initial_value: Number = 0.0


class TileSettings(Settings):
    tilings: Count = 8
    """Shifted grids over the real numbers of an observation."""
    tiles: Count = 8
    """In each grid, between the bounds of each number."""
    bounds: tuple[tuple[Number, Number], ...] | None = None
    """A `[low, high]` for each real number, in place of the space's. A number beyond them counts as at them."""

    def tiling(self, setup: Setup) -> Tiling:
        given = {name: getattr(self, name) for name in TileSettings.model_fields}
        tiling = Tiling(setup.spaces.observation, **given)
        for name, value in given.items():
            if not tiling.is_tiled and value != TileSettings.model_fields[name].default:
                raise InputError(f"algorithm.{name} does not apply: {setup.spaces.observation} needs no tiles")
        return tiling


class ReturnSettings(Settings):
    n_step: Count = 1
    """Rewards to sum before bootstrapping."""
    trace_lambda: Fraction = 0.0
    """The λ of eligibility traces."""
    traces: Literal["accumulating", "replacing"] = "accumulating"
    """Whether a visit adds 1 to a trace, or sets it to 1."""

    @pydantic.model_validator(mode="after")
    def _refuse_both(self) -> Self:
        if self.n_step > 1 and self.trace_lambda:
            raise ValueError("n_step and trace_lambda are alternatives; set n_step to 1 or trace_lambda to 0")
        return self

    def td(self, gamma: float, **rule: bool) -> TD:
        return TD(gamma, self.n_step, self.trace_lambda, self.traces == "replacing", **rule)


class ActingSettings(ExplorationSettings):
    exploration: Scheduled = 0.1
    """The explorer's amount: ε or a temperature."""


class ControlSettings(ActingSettings, TileSettings, ReturnSettings, TableSettings):
    pass


class QLearning(Algorithm, ControlSettings):
    """Q-learning in a table. Traces and n-step returns stop at an action that is not greedy (Watkins's cut)."""

    defaults: ClassVar[dict[str, Any]] = ONLINE
    uses_framework: ClassVar[bool] = False

    def start(self, setup: Setup) -> "TableTrainer":
        return _control(self, setup, self.td(self.gamma, stops_at_exploration=True), "greedy")


class Sarsa(Algorithm, ControlSettings):
    """Sarsa in a table. A step's update waits for the next action."""

    defaults: ClassVar[dict[str, Any]] = ONLINE
    uses_framework: ClassVar[bool] = False

    def start(self, setup: Setup) -> "TableTrainer":
        # A time-out leaves no next action, so the mean over those that might have come stands in for it.
        explorer = self.explorer if _is_built_in(self.explorer) else "greedy"
        return _control(self, setup, self.td(self.gamma, samples_next_action=True), explorer)


class ExpectedSarsa(Algorithm, ControlSettings):
    """Sarsa in a table, with the mean over the explorer's next actions in place of the one that it takes."""

    defaults: ClassVar[dict[str, Any]] = ONLINE
    uses_framework: ClassVar[bool] = False

    def start(self, setup: Setup) -> "TableTrainer":
        trainer = _control(self, setup, self.td(self.gamma), self.explorer)
        if not _is_built_in(self.explorer):
            raise InputError(f"expected_sarsa knows the probabilities of only {', '.join(_MEANS)}; try sarsa")
        return trainer


def _softmax_mean(temperature: float, values: list[float]) -> float:
    best = max(values)
    weights = [math.exp((value - best) / temperature) if temperature else value == best for value in values]
    return sum(weight * value for weight, value in zip(weights, values, strict=True)) / sum(weights)


def _epsilon_mean(epsilon: float, values: list[float]) -> float:
    return (best := max(values)) + epsilon * (sum(values) / len(values) - best)


_MEANS: dict[str, Callable[[float], Callable[[list[float]], float]]] = {
    "greedy": lambda amount: max,
    "epsilon_greedy": lambda amount: partial(_epsilon_mean, amount),
    "softmax": lambda amount: partial(_softmax_mean, amount),
    "stochastic": lambda amount: partial(_softmax_mean, 1.0),
}
"""For an explorer and its amount: the mean value of its choice, from the values of the legal actions."""


def _is_built_in(explorer: Any) -> bool:
    return isinstance(explorer, str) and explorer in _MEANS


def _control(control: ControlSettings, setup: Setup, td: TD, target: str) -> "TableTrainer":
    """`target` is the explorer whose values are learned."""

    def learn(values: Values, steps: Iterable[Step], settings: dict[str, float]) -> list[float]:
        means = [_MEANS[target](amount) for amount in control.amounts(settings, setup.workers)]
        worth = [mean for mean in means for _ in range(setup.envs // len(means))]
        return td.learn(values, steps, settings["learning_rate"], worth)

    return TableTrainer(
        setup, TabularPolicy(setup.spaces, control.tiling(setup), control.initial_value), learn, td, control
    )


class Stateful(Protocol):
    def get_state(self) -> Any: ...

    def set_state(self, state: Any) -> None: ...


class TableTrainer:
    """`learn(values, steps, settings)` changes the table and returns its errors. `memory` is whatever else it keeps.

    Workers explore as `acting` says; or, without it, follow the policy whose values are predicted.
    """

    def __init__(
        self,
        setup: Setup,
        policy: Any,
        learn: Callable[[Values, Iterable[Step], dict[str, float]], list[float]],
        memory: Stateful,
        acting: ActingSettings | None = None,
    ) -> None:
        _refuse_what_does_not_apply(setup)
        self.policy: Table = policy
        self.memory, self._learn, self._acting, self._workers = memory, learn, acting, setup.workers
        self.behaviour = acting.exploring(policy) if acting else policy.followed
        if setup.start_from is not None:
            policy.set_weights(setup.start_from)

    def agent_update(self, settings: dict[str, float]) -> dict[str, Array]:
        if self._acting is None:
            return self.behaviour.get_weights()
        return self.behaviour.update(self._acting.amounts(settings, self._workers))

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        with np.errstate(over="ignore", invalid="ignore"):
            errors = self._learn(Values(self.policy), steps_of(batch, self.policy), settings)
        # Short of overflow, so that what is saved is finite.
        if not (total := sum(map(abs, errors))) < 1e100:
            raise LearningError("the values have diverged; lower learning_rate, or use replacing traces")
        return {"absolute_error": total / len(errors)} if errors else {}

    def get_state(self) -> dict[str, Any]:
        return {"weights": self.policy.get_weights(), "memory": self.memory.get_state(), **self.policy.tiling.arguments}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, value in self.policy.tiling.arguments.items():
            if (before := state.get(name, value)) != value:
                raise InputError(f"algorithm.{name} gives the table's rows their meaning; put it back to {before}")
        self.policy.set_weights(state["weights"])
        self.memory.set_state(state["memory"])


def _refuse_what_does_not_apply(setup: Setup) -> None:
    placement, numpy = setup.placement, "a table is learned in NumPy, on the CPU"
    for key, is_given, reason in (
        ("network", setup.network != Network(), "the values are a table"),
        ("connectors", bool(setup.connectors), "raw observations index the table; env.wrappers can change them"),
        ("learners", placement.learners > 1, "each update of a table must see the one before"),
        ("framework", placement.framework != "jax", numpy),
        ("device", placement.device == "gpu", numpy),
        ("sampling.device", placement.acting_device == "gpu", numpy),
    ):
        if is_given:
            raise InputError(f"{key} does not apply to a tabular algorithm: {reason}")
