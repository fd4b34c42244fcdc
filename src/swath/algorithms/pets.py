"""Planning with an ensemble of learnt dynamics, after PETS (Chua et al., 2018)."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from swath import (
    Algorithm,
    Count,
    Ensemble,
    EpisodeBatch,
    Fraction,
    InputError,
    Planner,
    Positive,
    ReplayBuffer,
    Scheduled,
    Setup,
    Whole,
)


class PETS(Algorithm):
    """Model-predictive control, for bounded Box actions: learn an ensemble of dynamics models, and choose each action
    by planning in it with the cross-entropy method."""

    learning_rate: Scheduled = 3e-3
    """The learning rate of the dynamics models."""
    batch_size: Count = 64
    """The minibatch size of each dynamics model, in steps."""
    buffer_size: Count = 1_000_000
    """The capacity of the replay buffer, in steps."""
    learning_starts: Whole = 50
    """The number of steps with random actions before the first update."""
    updates_per_step: Positive = 10.0
    """The number of gradient steps that the dynamics models take for each env step."""
    ensemble_size: Count = 4
    """The number of dynamics models in the ensemble."""
    model_hidden: tuple[Count, ...] = (64, 64)
    """The sizes of the hidden layers of each dynamics model."""
    plan_length: Count = 25
    """The planning horizon, in steps. A reward that comes later than this does not count."""
    candidates: Annotated[Count, Field(ge=2)] = 64
    """The number of action sequences that are tried in each round of planning."""
    rounds: Count = 2
    """The number of rounds of the cross-entropy method. Each draws its candidates around the best eighth of the
    last."""
    gamma: Fraction = 0.99
    """The discount factor used in planning."""

    usual_steps: ClassVar[int] = 5000
    defaults: ClassVar[dict[str, Any]] = {"sampling": {"envs_per_worker": 1, "fragment_length": 10}}

    def start(self, setup: Setup) -> "PETSTrainer":
        if not setup.has_bounded_actions:
            raise InputError(f"pets needs continuous, bounded actions, and the env has {setup.spaces.action}")
        unused = {
            "network": replace(setup.network, hidden=tuple(setup.network.hidden)) != Setup.network,
            "connectors": bool(setup.connectors),
            "init_from": setup.start_from is not None,
            "learners": setup.placement.learners > 1,
            "algorithm.optimizer": self.optimizer != "adam",
            "algorithm.critic_learning_rate": setup.has_critic_rate,
        }
        for setting in filter(unused.get, unused):
            raise InputError(f"{setting} does not apply to pets, whose only network is its model; see model_hidden")
        return PETSTrainer(self, setup)


class PETSTrainer:
    def __init__(self, pets: PETS, setup: Setup) -> None:
        size: dict[str, Any] = {"members": pets.ensemble_size, "hidden": pets.model_hidden}
        search: dict[str, Any] = {"horizon": pets.plan_length, "candidates": pets.candidates, "rounds": pets.rounds}
        self.policy = Planner(setup.spaces, gamma=pets.gamma, **size, **search)
        self.dynamics = Ensemble(
            setup.spaces.observation,
            setup.spaces.action,
            ReplayBuffer(pets.buffer_size, seed=setup.seed_for("replay")),
            setup.placement,
            seed=setup.seed,
            batch_size=pets.batch_size,
            updates_per_step=pets.updates_per_step,
            starts=pets.learning_starts,
            **size,
        )
        self._plan_length = pets.plan_length

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        self.dynamics.learning_rate = settings["learning_rate"]
        columns = {name: batch.columns[name] for name in ("observations", "actions", "rewards")}
        metrics = self.dynamics.learn(replace(batch, columns=columns))
        self.policy.follow(self.dynamics)
        return metrics

    def get_state(self) -> dict[str, Any]:
        return self.dynamics.get_state() | {"plan_length": self._plan_length}

    def set_state(self, state: dict[str, Any]) -> None:
        if (length := state["plan_length"]) != self._plan_length:
            raise InputError(f"the run's episodes go on with plans of {length} steps; put back its plan_length")
        self.dynamics.set_state(state)
        self.policy.follow(self.dynamics)
