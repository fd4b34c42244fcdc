"""`compare`: runs grouped by config, and what can be said about the groups."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from swath.errors import InputError
from swath.nested import Array
from swath.reports.grouping import grouped
from swath.reports.records import EVALUATION, TRAINING, Record, read_records
from swath.reports.statistics import Estimate, Strata, estimate_improvement, estimate_iqm, interquartile_mean, iqm_band
from swath.reports.words import return_text

AXES = ("env_steps", "seconds")
ENOUGH_SEEDS = 5
CURVE_POINTS = 100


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


@dataclass(frozen=True)
class Group:
    """Runs whose configs differ only in the seed."""

    name: str
    env: str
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
    """Groups against each other, on one env or over all."""

    env: str | None
    metric: str
    iqm: dict[str, Estimate]
    improvement: dict[str, dict[str, Estimate]]
    """`[a][b]` is the probability that a run of `a` scores higher than a run of `b`."""


@dataclass(frozen=True)
class Comparison:
    """Groups of runs, ranked on each env with intervals."""

    groups: list[Group]
    envs: list[Ranking]
    overall: Ranking | None
    """With several envs: the names that ran on all, with each env's scores scaled from its worst run to its best."""
    differing_settings: list[str]
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        scores = (f"{group.name} on {group.env}: {return_text(group.iqm.value)}" for group in self.groups)
        return f"Comparison({'; '.join(scores)})"

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(group.name for group in self.groups))

    def to_json(self) -> dict[str, Any]:
        # A setting may be infinite, which JSON has no number for.
        return json.loads(json.dumps(asdict(self)), parse_constant=str)  # type: ignore[no-any-return]


def compare(*folders: str | os.PathLike[str]) -> Comparison:
    """Compare the runs in or under these folders.

    A run's score is its final evaluation if all runs on its env have one, and else its last mean training return.
    Where a run has no training returns of its own, as when it learns from a dataset, its evaluations stand in.
    """
    records, warnings = [], []
    for record in read_records(folders):
        if record.returns().size:
            records.append(record)
        else:
            warnings.append(f"{record.folder} is left out, because it has neither ended an episode nor been evaluated")
    if not records:
        raise InputError("there is nothing to compare: no run has ended an episode or been evaluated")
    members, differing = grouped(records)
    metrics = {runs[0].env: EVALUATION for _, runs in members}
    metrics |= {each.env: TRAINING for each in records if EVALUATION not in each.lines[-1]}

    groups = [_group(runs, name, differing, metrics[runs[0].env]) for name, runs in members]
    for name, runs in members:
        warnings += _cautions(f"{name} on {runs[0].env}", runs)
    if few := [group for group in groups if len(group.runs) < ENOUGH_SEEDS]:
        which = f"{few[0].name} on {few[0].env} has" if len(few) == 1 else f"{len(few)} groups have as few as"
        warnings.append(
            f"too few seeds: {which} {min(len(group.runs) for group in few)}. With fewer than {ENOUGH_SEEDS}, "
            "intervals come out too narrow, and a difference may well be luck"
        )
    scores = {env: {g.name: [run["score"] for run in g.runs] for g in groups if g.env == env} for env in metrics}
    envs = [_ranking(env, metrics[env], {name: [x] for name, x in own.items()}) for env, own in scores.items()]
    overall = _overall(scores, warnings) if len(envs) > 1 else None
    return Comparison(groups, envs, overall, differing, warnings)


def _group(runs: Sequence[Record], name: str, differing: Sequence[str], metric: str) -> Group:
    scores = [float((run.series(EVALUATION) if metric == EVALUATION else run.returns())[1, -1]) for run in runs]
    tracks = dict.fromkeys(key for run in runs for line in run.lines for key in line if key.startswith("lesson/"))
    return Group(
        name,
        runs[0].env,
        {key: runs[0].settings[key] for key in differing if key in runs[0].settings},
        [
            {"folder": str(run.folder), "seed": run.seed, "env_steps": run.steps, "score": score}
            for run, score in zip(runs, scores, strict=True)
        ],
        estimate_iqm([scores]),
        {axis: _curve([run.returns(axis) for run in runs]) for axis in AXES},
        {track.removeprefix("lesson/"): _lessons([run.series(track) for run in runs]) for track in tracks},
    )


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
    return Lessons(Curve(*(each.tolist() for each in (points, values.mean(0), values.min(0), values.max(0)))), reached)


def _cautions(name: str, runs: Sequence[Record]) -> Iterator[str]:
    for run in runs:
        if run.unfinished:
            yield f"{run.folder} has only {run.steps:,} of its {run.settings['stop.steps']:,.0f} steps"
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


def _overall(scores: dict[str, dict[str, list[float]]], warnings: list[str]) -> Ranking | None:
    names = dict.fromkeys(name for own in scores.values() for name in own)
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
