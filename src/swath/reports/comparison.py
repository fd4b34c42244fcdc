"""`compare`: runs grouped by config, and what can be said about the groups."""

import itertools
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from swath.errors import InputError
from swath.evaluation.estimates import Estimate
from swath.nested import Array
from swath.reports.grouping import grouped
from swath.reports.records import EVALUATION, TRAINING, Record, read_records
from swath.reports.rescoring import Yardstick
from swath.reports.statistics import Strata, estimate_improvement, estimate_iqm, interquartile_mean, iqm_band
from swath.reports.tasks import lives_in_python, task_names
from swath.reports.words import return_text
from swath.runs.entrants import entrants_of

AXES = ("env_steps", "seconds")
ENOUGH_SEEDS = 5
CURVE_POINTS = 100
GRID_EPISODES = 10


@dataclass(frozen=True)
class Curve:
    """A run keeps its first value until it has one, and its last once it has ended. A single run has no band."""

    x: list[float]
    y: list[float]
    low: list[float] | None = None
    high: list[float] | None = None


@dataclass(frozen=True)
class Lessons:
    curve: Curve
    """The mean lesson against steps, with a band from the slowest run to the fastest."""
    reached: list[dict[str, Any]]
    """For each `lesson` after the first: how many `runs` reached it, and their median `env_steps`."""
    runs: int
    """All those of the config, whichever lesson they ended in."""


@dataclass(frozen=True)
class Group:
    """Runs whose configs differ only in the seed, and that were scored on the same task."""

    name: str
    env: str
    """The id. If runs on it had several tasks, what tells this one from the others follows."""
    settings: dict[str, Any]
    """Its values of those that differ between groups."""
    runs: list[dict[str, Any]]
    """The `folder`, `seed`, `env_steps` and `score` of each."""
    iqm: Estimate
    curves: dict[str, Curve]
    """The interquartile mean of training returns against `env_steps` and against `seconds`."""
    lessons: dict[str, Lessons]


@dataclass(frozen=True)
class Ranking:
    """Groups against each other, on one task or over all."""

    env: str | None
    metric: str
    iqm: dict[str, Estimate]
    improvement: dict[str, dict[str, Estimate]]
    """`[a][b]` is the probability that a run of `a` scores higher than a run of `b`."""


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`: groups of runs, ranked on each task with confidence intervals."""

    groups: list[Group]
    """The groups of runs. The runs in a group differ only in their seed, and were scored on the same task."""
    envs: list[Ranking]
    """The ranking of the groups on each task."""
    overall: Ranking | None
    """With several envs, the ranking of the groups that ran on all of them. Each env's scores are scaled from 0 for its
    worst run to 1 for its best."""
    differing_settings: list[str]
    """The config keys whose values differ between groups."""
    warnings: list[str] = field(default_factory=list)
    """Reasons for caution, such as too few seeds or runs that were left out."""

    def __repr__(self) -> str:
        scores = (f"{group.name} on {group.env}: {return_text(group.iqm.value)}" for group in self.groups)
        return f"Comparison({'; '.join(scores)})"

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(group.name for group in self.groups))

    def to_json(self) -> dict[str, Any]:
        # A setting may be infinite, which JSON has no number for.
        return json.loads(json.dumps(asdict(self)), parse_constant=str)  # type: ignore[no-any-return]


def compare(
    *folders: str | os.PathLike[str],
    against: Any = (),
    grid: Mapping[str, Sequence[Any]] | None = None,
    worst: bool = False,
    episodes: int | None = None,
) -> Comparison:
    """Compare the runs in or under these folders.

    A run's score is its final evaluation if all runs on its task have one, and otherwise its last mean training return.
    For a run without training returns, as in offline learning, its evaluations are used. With a `grid`, each run
    instead plays `episodes` episodes in every cell, and its score is their mean return, or with `worst` that of the
    worst tenth. Each baseline in `against`, given as in `evaluate`, forms a group too: it plays in place of each run's
    policy.

    With a `grid`, each run instead plays `episodes` in every cell, and scores their mean or that of the `worst` tenth.
    Whatever they are compared `against`, as in `evaluate`, is a group too: it plays in the place of each run's policy.
    """
    if grid is None and (worst or episodes):
        raise InputError("worst and episodes apply to a grid; give one, or leave them out")
    baselines, yardstick = entrants_of(against), Yardstick(grid, (episodes or GRID_EPISODES) if grid else None, worst)
    records: list[Record] = []
    warnings: list[str] = []
    for record in read_records(folders, warnings):
        if record.returns().size:
            records.append(record)
        else:
            warnings.append(f"{record.folder} is left out, because it has neither ended an episode nor been evaluated")
    if not records:
        raise InputError("there is nothing to compare: no run has ended an episode or been evaluated")
    members, differing = grouped(records)
    tasks = _tasks(records, grid or (), warnings)
    metrics = dict.fromkeys(tasks.values(), EVALUATION)
    metrics |= {tasks[each.folder]: TRAINING for each in records if EVALUATION not in each.lines[-1]}
    metrics |= dict.fromkeys(metrics, yardstick.metric) if grid or baselines else {}

    def score(run: Record) -> float:
        if (metric := metrics[tasks[run.folder]]) == TRAINING:
            return float(run.returns()[1, -1])
        return run.lines[-1][metric] if metric in run.lines[-1] else yardstick.of(run)

    groups, divided = [], set()
    for name, siblings in members:
        own = dict.fromkeys(tasks[run.folder] for run in siblings)
        if len(own) > 1:
            divided.add(name)
            warnings.append(f"the runs of {name} ended in different lessons, so each score is of only some of them")
        for task in own:
            runs = [run for run in siblings if tasks[run.folder] == task]
            groups.append(_group(runs, siblings, name, task, differing, list(map(score, runs))))
            warnings += _cautions(f"{name} on {task}", runs, metrics[task])
    for task, (name, baseline) in itertools.product(metrics, baselines.items()):
        by_seed = {str(run.seed): run for run in records if tasks[run.folder] == task}
        groups.append(
            _baseline(name, task, {run.seed: yardstick.of(run, baseline) for run in by_seed.values()}, groups)
        )
    if few := [group for group in groups if len(group.runs) < ENOUGH_SEEDS]:
        which = f"{few[0].name} on {few[0].env} has" if len(few) == 1 else f"{len(few)} groups have as few as"
        warnings.append(
            f"too few seeds: {which} {min(len(group.runs) for group in few)}. With fewer than {ENOUGH_SEEDS}, "
            "intervals come out too narrow, and a difference may well be luck"
        )
    scores = {env: {g.name: [run["score"] for run in g.runs] for g in groups if g.env == env} for env in metrics}
    envs = [_ranking(env, metrics[env], {name: [x] for name, x in own.items()}) for env, own in scores.items()]
    overall = _overall(scores, divided, warnings) if len({each.env for each in records}) > 1 else None
    return Comparison(groups, envs, overall, differing, warnings)


def _tasks(records: Sequence[Record], on_grid: Collection[str], warnings: list[str]) -> dict[Path, str]:
    """The name of each run's task: by env, and with later lessons first."""
    tasks: dict[Path, str] = {}
    ordered = sorted(records, key=lambda run: (run.env, -sum(run.last_lessons.values())))
    for env, on_env in itertools.groupby(ordered, key=lambda run: run.env):
        names = task_names(runs := list(on_env), on_grid)
        tasks |= {run.folder: name for run, name in zip(runs, names, strict=True)}
        if len(set(names)) > 1:
            warnings.append(f"the runs on {env} were scored on {len(set(names))} tasks, which are ranked separately")
        if sum(map(lives_in_python, runs)) > 1:
            part = f"the env {env}, or a wrapper or argument of it,"
            warnings.append(f"{part} lives only in Python, so nothing shows that its runs had the same task")
    return tasks


def _group(
    runs: Sequence[Record],
    siblings: Sequence[Record],
    name: str,
    task: str,
    differing: Sequence[str],
    scores: list[float],
) -> Group:
    curricula = dict.fromkeys(curriculum for run in siblings for curriculum in run.last_lessons)
    return Group(
        name,
        task,
        {key: runs[0].settings[key] for key in differing if key in runs[0].settings},
        [
            {"folder": str(run.folder), "seed": run.seed, "env_steps": run.steps, "score": score}
            for run, score in zip(runs, scores, strict=True)
        ],
        estimate_iqm([scores]),
        {axis: _curve([run.returns(axis) for run in runs]) for axis in AXES},
        {curriculum: _lessons([run.series(f"lesson/{curriculum}") for run in siblings]) for curriculum in curricula},
    )


def _baseline(name: str, task: str, scores: dict[Any, float], others: Sequence[Group]) -> Group:
    """Its curves are level."""
    iqm = estimate_iqm([list(scores.values())])
    ends = {axis: max(each.curves[axis].x[-1] for each in others if each.env == task) for axis in AXES}
    runs = [{"folder": name, "seed": seed, "env_steps": 0, "score": score} for seed, score in scores.items()]
    return Group(name, task, {}, runs, iqm, {axis: Curve([0, end], [iqm.value] * 2) for axis, end in ends.items()}, {})


def _shared_points(series: Sequence[Array]) -> Array:
    points = np.unique(np.concatenate([x for x, _ in series]))
    return points if len(points) <= CURVE_POINTS else np.linspace(points[0], points[-1], CURVE_POINTS)


def _curve(series: Sequence[Array]) -> Curve:
    points = _shared_points(series)
    values = np.array([np.interp(points, x, y) for x, y in series])
    band = iqm_band(values).tolist() if len(series) > 1 else []
    return Curve(points.tolist(), interquartile_mean(values).tolist(), *band)


def _lessons(series: Sequence[Array]) -> Lessons:
    series = [each for each in series if each.size]
    points = _shared_points(series)
    values = np.array([y[np.searchsorted(x[1:], points, "right")] for x, y in series])
    reached = []
    for lesson in range(1, int(max(y.max() for _, y in series)) + 1):
        steps = [x[y >= lesson][0] for x, y in series if y.max() >= lesson]
        reached.append({"lesson": lesson, "runs": len(steps), "env_steps": float(np.median(steps))})
    curve = Curve(*(each.tolist() for each in (points, values.mean(0), values.min(0), values.max(0))))
    return Lessons(curve, reached, len(series))


def _cautions(name: str, runs: Sequence[Record], metric: str) -> Iterator[str]:
    for run in runs:
        if run.unfinished:
            yield f"{run.folder} has only {run.steps:,} of its {run.settings['stop.steps']:,.0f} steps"
        if metric == TRAINING and any(
            np.ptp(run.series(f"lesson/{curriculum}")[1, -2:]) for curriculum in run.last_lessons
        ):
            yield f"{run.folder} has only just begun a lesson, so its score holds returns of the one before"
    if not all(run.has_training_returns for run in runs):
        yield f"{name} ended no episode of its own in training, so its evaluations stand in for training returns"
    if len({str(run.seed) for run in runs}) < len(runs):
        yield f"{name} repeats a seed, so its runs are not independent"


def _ranking(env: str | None, metric: str, scores: dict[str, Strata]) -> Ranking:
    improvement: dict[str, dict[str, Estimate]] = {name: {} for name in scores}
    for one, other in itertools.combinations(scores, 2):
        improvement[one][other] = ahead = estimate_improvement(scores[one], scores[other])
        improvement[other][one] = Estimate(1 - ahead.value, *(1 - x for x in (ahead.high, ahead.low) if x is not None))
    return Ranking(env, metric, {name: estimate_iqm(strata) for name, strata in scores.items()}, improvement)


def _overall(scores: dict[str, dict[str, list[float]]], divided: set[str], warnings: list[str]) -> Ranking | None:
    names = dict.fromkeys(name for own in scores.values() for name in own if name not in divided)
    everywhere: dict[str, Any] = {name: [] for name in names if all(name in own for own in scores.values())}
    if missing := [name for name in names if name not in everywhere]:
        warnings.append(f"left out of the scores over all envs, for not having run on each: {'; '.join(missing)}")
    if len(everywhere) < 2:
        return None
    for own in scores.values():
        pooled = np.concatenate([own[name] for name in everywhere])
        for name, strata in everywhere.items():
            strata.append((np.array(own[name]) - pooled.min()) / (np.ptp(pooled) or 1))
    return _ranking(None, "normalised_score", everywhere)
