"""What tabular algorithms have in common: their settings, and how they get a table and a trainer."""

import os
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import BeforeValidator

from swath.errors import InputError
from swath.files import references
from swath.learning.algorithm import Algorithm, Setup, Trainer
from swath.learning.exploration import ExplorationSettings
from swath.policies.protocol import Policy, RandomPolicy
from swath.policies.saving import load_policy
from swath.policies.tabular import StateValues, Table, TabularPolicy
from swath.policies.tiles import Tiling, real_fields
from swath.settings import Count, Fraction, Number, Scheduled, Settings
from swath.tabular.td import TD
from swath.tabular.trainer import Learn, Stateful, TableTrainer


class Tabular(Algorithm):
    learning_rate: Scheduled = 0.1
    """The step size α. With tiles it is shared among the tilings."""
    gamma: Fraction = 0.99
    initial_value: Number = 0.0

    defaults: ClassVar[dict[str, Any]] = {"sampling": {"envs_per_worker": 1, "fragment_length": 1}}
    """Every action sees every earlier update, as in the book."""
    uses_framework: ClassVar[bool] = False

    def tiling(self, setup: Setup) -> Tiling:
        if real_fields(space := setup.spaces.observation):
            raise InputError(f"this algorithm needs whole-numbered observations, not {space}; sarsa can tile them")
        return Tiling(space)

    def trainer(self, setup: Setup, table: Table, learn: Learn, memory: Stateful | None = None) -> Trainer:
        """`learn(values, steps, settings)` changes the table and returns its errors.

        `memory` is whatever else it keeps, with `get_state` and `set_state`.
        """
        return TableTrainer(setup, table, learn, memory, self if isinstance(self, ExplorationSettings) else None)


class TabularControl(ExplorationSettings, Tabular):
    """An algorithm that learns action values in a table, while an explorer acts on them."""

    exploration: Scheduled = 0.1
    """The explorer's amount: ε or a temperature."""

    def table(self, setup: Setup) -> TabularPolicy:
        return TabularPolicy(setup.spaces, self.tiling(setup), self.initial_value)


class TileSettings(Settings):
    """As a first base class of a tabular algorithm, it adds tile coding for real numbers."""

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


class TraceSettings(Settings):
    """As a base class of a tabular algorithm, it adds the settings of n-step returns and eligibility traces."""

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
        """Temporal-difference learning with these settings, whose `learn` changes a table."""
        return TD(gamma, self.n_step, self.trace_lambda, self.traces == "replacing", **rule)


class TabularPrediction(TileSettings, Tabular):
    """An algorithm that learns the state values of a fixed policy in a table."""

    policy: Annotated[Any, BeforeValidator(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x)] = "random"
    """Whose values to learn: `random`, a run folder, a policy file, or a `swath.Policy` or its `module:name`."""

    def table(self, setup: Setup) -> StateValues:
        given = self.policy
        is_path = isinstance(given, str) and given != "random" and not given.startswith(references.PYTHON_ONLY)
        if is_path and (":" not in given or os.sep in given):
            followed = load_policy(given, allow_imports=True)
        else:
            followed = references.build(given, "policy", {"random": RandomPolicy})
        if not isinstance(followed, Policy):
            raise InputError(f"algorithm.policy needs act, get_weights and set_weights, which {given!r} lacks")
        return StateValues(setup.spaces, self.tiling(setup), followed, self.initial_value)
