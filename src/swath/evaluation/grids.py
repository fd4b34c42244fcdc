"""Evaluating a run across values of its environment parameters, such as those that training never saw."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from swath import progress
from swath.config.plain import as_dict, changed
from swath.envs.closing import closing_env
from swath.envs.recipes import EnvRecipe
from swath.envs.setters.binding import defaults_of
from swath.envs.setters.routes import Value
from swath.episodes.batch import EpisodeSummary
from swath.errors import InputError
from swath.evaluation.estimates import Estimate, worst_tenth
from swath.evaluation.scores import Evaluation, episode_count, evaluation_factory, evaluator
from swath.parameters.distributions import Range, check_value, is_number
from swath.parameters.plan import Curriculum, DistributionSpec, Plan, merge_plans
from swath.runs.saved_runs import SavedRun
from swath.sampling.updates import EnvUpdate

log = logging.getLogger("swath")
MAX_CELLS = 10_000
BINS = 4
DRAWN_EPISODES = 200


@dataclass(frozen=True)
class Axis:
    """A parameter's `ticks` in an evaluation, and the ranges that it had in training: none if they are unknown."""

    name: str
    ticks: Sequence[Range]
    trained: Sequence[Range]

    def was_trained(self, tick: int) -> bool:
        low, high = self.ticks[tick]
        for _ in self.trained:  # ranges that touch, as those of successive lessons do, count as one
            ends = [each[1] for each in self.trained if _holds(each, low)]
            if not ends or high == low or high <= max(ends):
                return bool(ends)
            low = max(ends)
        return False


@dataclass(frozen=True)
class Cell:
    """The returns at one tick of each axis."""

    ticks: tuple[int, ...]
    parameters: dict[str, Any]
    """Values, or `[low, high]` for a range of drawn ones."""
    returns: list[float]
    trained: bool
    """Whether all of its parameters lie in the trained range."""

    @property
    def return_mean(self) -> float:
        return fmean(self.returns)


@dataclass(frozen=True)
class GridEvaluation:
    """The result of `evaluate_grid`: a policy's returns for each combination of parameter values."""

    axes: list[Axis]
    cells: list[Cell]
    """The cells of the grid. Each has its `parameters`, `returns` and `return_mean`."""
    overall: Evaluation
    """The evaluation over the episodes of all cells."""
    is_binned: bool = False
    """Whether the values were drawn at random and sorted into bins. Bins that got no episode are then left out."""
    others_trained: bool = True
    """Whether the parameters that were drawn beside the grid's stay in the trained range."""

    def __repr__(self) -> str:
        return f"GridEvaluation({len(self.cells)} cells, {self.overall})"

    @property
    def return_mean(self) -> float:
        return self.overall.return_mean

    @cached_property
    def worst_tenth(self) -> Estimate:
        """The mean return of the worst tenth of all episodes."""
        return worst_tenth([self.overall.returns] if self.is_binned else [cell.returns for cell in self.cells])

    def to_json(self) -> dict[str, Any]:
        names = ("parameters", "return_mean", "returns", "trained")
        return self.overall.to_json() | {
            "worst_tenth": asdict(self.worst_tenth),
            "parameters": [episode.parameters for episode in self.overall.episodes],
            "bins" if self.is_binned else "grid": [{key: getattr(cell, key) for key in names} for cell in self.cells],
            "trained_ranges": {axis.name: [list(each) for each in axis.trained] for axis in self.axes},
        }


def evaluate_grid(
    run: Any,
    grid: Mapping[str, Iterable[Value]] | None = None,
    episodes: int | None = None,
    *,
    parameters: Any = None,
    seed: int | None = None,
    sampled: bool = False,
    **parts: Any,
) -> GridEvaluation:
    """Evaluate a run's policy for `episodes` episodes at each combination of the grid's values, on the same seeds.

    `parameters` (values, distributions or a file) replace the training parameters of the same name, and the grid
    overrides both. Without a grid, `episodes` is the total, and episodes are binned by the values that they drew.
    """
    return score_on_grid(SavedRun.open(run, **parts), grid, episodes, parameters, seed, sampled)


def score_on_grid(
    saved: SavedRun,
    grid: Mapping[str, Iterable[Value]] | None,
    episodes: int | None,
    parameters: Any = None,
    seed: int | None = None,
    sampled: bool = False,
) -> GridEvaluation:
    if not isinstance(grid, Mapping | None):
        raise InputError(f"a grid is a mapping from names to lists of values, not {grid!r:.80}")
    columns = {name: _specs(name, values) for name, values in (grid or {}).items()}
    if (size := math.prod(map(len, columns.values()))) > MAX_CELLS:
        raise InputError(f"this grid has {size:,} cells, and the limit is {MAX_CELLS:,}; draw values from a sampler")
    drawn: Plan = EnvUpdate.of(EnvUpdate(parameters)).parameters or Plan()
    if not columns and not drawn:
        raise InputError("there is nothing to vary; give a grid, or distributions of parameters")
    if EnvRecipe.of(as_dict(saved.config.env)).has_single_env:  # which may take parameters that its vector class cannot
        saved = replace(saved, config=changed(saved.config, "env", vector=False))
    every = Plan((*drawn.curricula, *(Curriculum.fixed(name, each) for name in columns for each in columns[name])))
    trained = _trained_ranges(saved, every)
    episodes = episode_count(DRAWN_EPISODES if episodes is None and not columns else episodes, saved.config)
    axes = [Axis(name, [(each.arguments["value"],) * 2 for each in columns[name]], trained[name]) for name in columns]
    results = {}
    progress.expect(size * episodes)
    with evaluator(saved.policies, saved.config, evaluation_factory(saved.config, episodes, seed), sampled) as play:
        for ticks in itertools.product(*(range(len(axis.ticks)) for axis in axes)):
            curricula = (Curriculum.fixed(name, columns[name][tick]) for name, tick in zip(columns, ticks, strict=True))
            results[ticks] = play(
                episodes, EnvUpdate(merge_plans(drawn, Plan(tuple(curricula))), lessons=saved.lessons)
            )
    if not columns:
        return _binned(replace(results[()], env_steps=saved.steps), drawn, trained)
    played = [episode for each in results.values() for episode in each.episodes]
    others = [Axis(name, drawn.support(name), trained[name]) for name in drawn.names if name not in columns]
    inside = all(axis.ticks and all(map(axis.was_trained, range(len(axis.ticks)))) for axis in others)
    for name in _beyond_training(saved, every, played):
        log.warning("%s is drawn from beyond the range that training reached; give it values in the grid", name)
        inside = False
    cells = [_cell(axes, ticks, each.returns, inside) for ticks, each in results.items()]
    overall = Evaluation(played, saved.config.logging.info_keys, env_steps=saved.steps)
    return GridEvaluation(axes, cells, overall, others_trained=inside)


def _beyond_training(saved: SavedRun, given: Plan, played: Sequence[EpisodeSummary]) -> Iterator[str]:
    """Parameters that are left to the config, though a teacher kept to a part of their ranges."""
    for name, noted in saved.published.items():
        values = [each.parameters[name] for each in played if name in each.parameters]
        is_left = values and name not in given.names and not noted["beside_config"]
        if is_left and fmean(any(_holds(each, x) for each in noted["ranges"]) for x in values) < 0.9:
            yield name


def _specs(name: str, given: Iterable[Value]) -> list[DistributionSpec]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else []
    values = [each.item() if isinstance(each, np.generic) else each for each in listed]
    if not values:
        raise InputError(f"the grid needs a list of values for {name}, not {given!r}")
    for index, value in enumerate(values):
        check_value(f"a value of {name}", value)
        if value in values[:index]:
            raise InputError(f"the grid has {name}={value} twice")
    return [DistributionSpec.constant(value) for value in values]


def _trained_ranges(saved: SavedRun, plan: Plan) -> dict[str, list[Range]]:
    """Those of the lessons that the run reached, or else the env's default; and those that hooks published.

    Refuses what the env cannot take.
    """
    factory = evaluation_factory(saved.config, 1)
    with closing_env(factory.make_envs(0) if factory.vector else factory.env.make(), factory.env.name) as made:
        env = made.simulator if factory.vector else made
        plan.check_values(env)
        defaults = defaults_of(env, plan.names)
    fixed = {name: [] if value is None else [(value, value)] for name, value in defaults.items()}
    ranges = {name: factory.parameters.support(name, saved.lessons) or fixed[name] for name in plan.names}
    for name in ranges.keys() & saved.published.keys():
        noted = saved.published[name]
        ranges[name] = list(dict.fromkeys(ranges[name] if noted["beside_config"] else ()) | noted["ranges"])
    return ranges


def _binned(evaluation: Evaluation, plan: Plan, trained: Mapping[str, list[Range]]) -> GridEvaluation:
    values = {name: [episode.parameters[name] for episode in evaluation.episodes] for name in plan.names}
    axes = [Axis(name, _bins(plan.support(name), values[name]), trained[name]) for name in plan.names]
    returns: dict[tuple[int, ...], list[float]] = {}
    for episode in evaluation.episodes:
        holding = ([_holds(tick, episode.parameters[axis.name]) for tick in axis.ticks] for axis in axes)
        returns.setdefault(tuple(each.index(True) for each in holding), []).append(episode.return_)
    return GridEvaluation(axes, [_cell(axes, ticks, returns[ticks]) for ticks in sorted(returns)], evaluation, True)


def _bins(ranges: list[Range], values: list[Any]) -> list[Range]:
    """Ranges that hold all of `values`. They follow the distribution's own, so that none spans a gap."""
    if not all(any(_holds(each, value) for each in ranges) for value in values):  # a tail, or a user's distribution
        ranges = (
            [(min(values), max(values))] if all(map(is_number, values)) else [(v, v) for v in dict.fromkeys(values)]
        )
    bins: list[Range] = []
    for low, high in ranges:
        edges = [low, high] if low == high else np.linspace(low, high, math.ceil(BINS / len(ranges)) + 1).tolist()
        bins += itertools.pairwise(edges)
    return bins


def _cell(axes: list[Axis], ticks: tuple[int, ...], returns: list[float], others_trained: bool = True) -> Cell:
    ranges = {axis.name: axis.ticks[tick] for axis, tick in zip(axes, ticks, strict=True)}
    parameters = {name: low if low == high else [low, high] for name, (low, high) in ranges.items()}
    return Cell(ticks, parameters, returns, others_trained and all(map(Axis.was_trained, axes, ticks)))


def _holds(span: Range, value: Any) -> bool:
    low, high = span
    return bool(value == low if isinstance(value, str) or isinstance(low, str) else low <= value <= high)
