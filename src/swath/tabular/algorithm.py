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
    """The step size α. With tile coding it is divided among the tilings."""
    gamma: Fraction = 0.99
    """The discount factor."""
    initial_value: Number = 0.0
    """The value that every estimate starts at."""

    defaults: ClassVar[dict[str, Any]] = {"sampling": {"envs_per_worker": 1, "fragment_length": 1}}
    """Every action sees every earlier update, as in the book."""
    uses_framework: ClassVar[bool] = False

    def tiling(self, setup: Setup) -> Tiling:
        if real_fields(space := setup.spaces.observation):
            raise InputError(f"this algorithm needs whole-numbered observations, not {space}; sarsa can tile them")
        return Tiling(space)

    def trainer(self, setup: Setup, table: Table, learn: Learn, memory: Stateful | None = None) -> Trainer:
        """Make a trainer around `learn(values, steps, settings)`, which updates the table and returns its errors.

        `memory` is any other state that `learn` keeps, as an object with `get_state` and `set_state`.
        """
        return TableTrainer(setup, table, learn, memory, self if isinstance(self, ExplorationSettings) else None)


class TabularControl(ExplorationSettings, Tabular):
    """The base class of algorithms that learn action values in a table, while an explorer acts on them."""

    exploration: Scheduled = 0.1
    """The amount of exploration: ε, or the temperature of `softmax`."""

    def table(self, setup: Setup) -> TabularPolicy:
        """Make the policy that holds the table of action values."""
        return TabularPolicy(setup.spaces, self.tiling(setup), self.initial_value)


class TileSettings(Settings):
    """A mixin that adds tile coding of continuous observations to a tabular algorithm. List it as the first base
    class."""

    tilings: Count = 8
    """The number of tilings in tile coding: offset grids over the continuous dimensions of an observation."""
    tiles: Count = 8
    """The number of tiles in each tiling, along each dimension, between its bounds."""
    bounds: tuple[tuple[Number, Number], ...] | None = None
    """A `[low, high]` for each continuous dimension, in place of the space's bounds. Values beyond them are clipped."""

    def tiling(self, setup: Setup) -> Tiling:
        """Make the tile coder, which maps observations to rows of the table."""
        given = {name: getattr(self, name) for name in TileSettings.model_fields}
        tiling = Tiling(setup.spaces.observation, **given)
        for name, value in given.items():
            if not tiling.is_tiled and value != TileSettings.model_fields[name].default:
                raise InputError(f"algorithm.{name} does not apply: {setup.spaces.observation} needs no tiles")
        return tiling


class TraceSettings(Settings):
    """A mixin that adds the settings of n-step returns and eligibility traces to a tabular algorithm."""

    n_step: Count = 1
    """The n of n-step returns: how many rewards are summed before bootstrapping."""
    trace_lambda: Fraction = 0.0
    """The λ of eligibility traces."""
    traces: Literal["accumulating", "replacing"] = "accumulating"
    """The kind of eligibility trace: a visit adds 1 to an `accumulating` trace, and sets a `replacing` one to 1."""

    @pydantic.model_validator(mode="after")
    def _refuse_both(self) -> Self:
        if self.n_step > 1 and self.trace_lambda:
            raise ValueError("n_step and trace_lambda are alternatives; set n_step to 1 or trace_lambda to 0")
        return self

    def td(self, gamma: float, **rule: bool) -> TD:
        """Make a temporal-difference learner with these settings. Its `learn` method updates a table."""
        return TD(gamma, self.n_step, self.trace_lambda, self.traces == "replacing", **rule)


class TabularPrediction(TileSettings, Tabular):
    """The base class of algorithms that learn the state values of a fixed policy in a table."""

    policy: Annotated[Any, BeforeValidator(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x)] = "random"
    """The policy to evaluate: `random`, a run folder, a policy file, or a `swath.Policy` or its `module:name`."""

    def table(self, setup: Setup) -> StateValues:
        """Make the table of state values, which acts by following `policy`."""
        given = self.policy
        is_path = isinstance(given, str) and given != "random" and not given.startswith(references.PYTHON_ONLY)
        if is_path and (":" not in given or os.sep in given):
            followed = load_policy(given, allow_imports=True)
        else:
            followed = references.build(given, "policy", {"random": RandomPolicy})
        if not isinstance(followed, Policy):
            raise InputError(f"algorithm.policy needs act, get_weights and set_weights, which {given!r} lacks")
        return StateValues(setup.spaces, self.tiling(setup), followed, self.initial_value)
