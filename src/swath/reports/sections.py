"""A comparison as titled tables of plain text, which the terminal and the page both show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from swath.evaluation.estimates import Estimate
from swath.nested import Array
from swath.reports.comparison import AXES, Comparison, Curve, Group, Ranking
from swath.reports.records import EVALUATION, GRID, TRAINING, WORST
from swath.reports.words import aligned, printable, return_text, setting_text, short_number

SCORES = {
    EVALUATION: "final greedy evaluation",
    TRAINING: "last mean training return",
    GRID: "mean return on the grid",
    WORST: "mean of the worst tenth on the grid",
}
SCALED = "scaled on each env from its worst run (0) to its best (1)"
AXIS_NAMES = {"env_steps": "steps", "seconds": "seconds"}
Rows = list[list[str | int]]
_BLOCKS, _SPARK_WIDTH = "▁▂▃▄▅▆▇█", 16


@dataclass(frozen=True)
class ReportTable:
    """The first row is the header. A cell is text, or a group as its index in `Comparison.names`."""

    title: str
    rows: Rows

    def __str__(self) -> str:
        rows = [[cell if isinstance(cell, str) else f"#{cell + 1}" for cell in row] for row in self.rows]
        return "\n".join([self.title, *(f"  {line}" for line in aligned(rows))])


def terminal_text(comparison: Comparison, blocks: bool = True) -> str:
    """`blocks` says whether the terminal can draw the characters of a sparkline."""
    parts: list[ReportTable | str | None] = []
    for ranking in rankings(comparison):
        groups = groups_of(comparison, ranking)
        parts += [f"== {heading(ranking)} ==", scores(comparison, ranking), improvement(comparison, ranking)]
        if ranking.env is not None:
            parts += [*(_curves(comparison, groups, axis, blocks) for axis in AXES), lessons(comparison, groups)]
    return "\n\n".join(str(part) for part in (*parts, settings(comparison)) if part)


def rankings(comparison: Comparison) -> list[Ranking]:
    return [*([comparison.overall] if comparison.overall else []), *comparison.envs]


def groups_of(comparison: Comparison, ranking: Ranking) -> list[Group]:
    return [group for group in comparison.groups if ranking.env in (None, group.env) and group.name in ranking.iqm]


def heading(ranking: Ranking) -> str:
    return "All envs" if ranking.env is None else printable(ranking.env)


def scores(comparison: Comparison, ranking: Ranking) -> ReportTable:
    rows: Rows = [["", "group", "runs", "IQM [95% interval]"]]
    for name, iqm in ranking.iqm.items():
        count = sum(len(group.runs) for group in groups_of(comparison, ranking) if group.name == name)
        rows.append([comparison.names.index(name), name, str(count), _interval(iqm, return_text)])
    return ReportTable(f"Score: {SCORES.get(ranking.metric, SCALED)}", rows)


def improvement(comparison: Comparison, ranking: Ranking) -> ReportTable | None:
    rows: Rows = [["", *(comparison.names.index(name) for name in ranking.iqm)]]
    for name, against in ranking.improvement.items():
        cells = (_interval(against[other], "{:.2f}".format) if other in against else "" for other in ranking.iqm)
        rows.append([comparison.names.index(name), *cells])
    return ReportTable("Probability that a run of the row beats a run of the column", rows) if len(rows) > 2 else None


def lessons(comparison: Comparison, groups: Sequence[Group]) -> ReportTable | None:
    curricula = [(group, curriculum, own) for group in groups for curriculum, own in group.lessons.items()]
    count = max([1, *(len(own.reached) for *_, own in curricula)])
    rows: Rows = [["", "curriculum", *(f"lesson {n + 1}" for n in range(count))]]
    for group, curriculum, own in curricula:
        cells = [f"{each['env_steps']:,.0f} ({each['runs']} of {own.runs})" for each in own.reached]
        rows.append([comparison.names.index(group.name), printable(curriculum), *cells, *"-" * (count - len(cells))])
    return (
        ReportTable("Median step at which each lesson began, and how many runs got there", rows) if curricula else None
    )


def settings(comparison: Comparison) -> ReportTable | None:
    groups = comparison.groups
    rows: Rows = [["", *(comparison.names.index(group.name) for group in groups)]]
    if len(comparison.envs) > 1:
        rows.append(["env", *(printable(group.env) for group in groups)])
    for key in comparison.differing_settings:
        rows.append([printable(key), *(setting_text(group.settings.get(key, "-")) for group in groups)])
    return ReportTable("Settings that differ", rows) if comparison.differing_settings else None


def _interval(estimate: Estimate, text: Callable[[float], str]) -> str:
    bounds = ", ".join(text(each) for each in (estimate.low, estimate.high) if each is not None)
    return text(estimate.value) + (f" [{bounds}]" if bounds else "")


def _curves(comparison: Comparison, groups: Sequence[Group], axis: str, blocks: bool) -> ReportTable:
    """Sparklines on one scale, and the band at a few points."""
    curves = {group.name: group.curves[axis] for group in groups}
    end, heights = max(each.x[-1] for each in curves.values()), np.concatenate([each.y for each in curves.values()])
    marks, columns = [end / 4, end / 2, end], np.linspace(0, end, _SPARK_WIDTH + 1)[1:]
    rows: Rows = [["", "", *(f"at {short_number(mark, 3)}" for mark in marks)]]
    for name, curve in curves.items():
        levels = (_at(curve, columns, curve.y) - heights.min()) / (np.ptp(heights) or 1)
        spark = "".join(" " if np.isnan(x) else (_BLOCKS if blocks else "_.-~=+*#")[round(7 * x)] for x in levels)
        rows.append([comparison.names.index(name), spark, *_bands(curve, marks)])
    return ReportTable(f"Training return against {AXIS_NAMES[axis]}", rows)


def _at(curve: Curve, points: Array, values: Sequence[float]) -> Array:
    return np.interp(points, curve.x, values, left=np.nan, right=np.nan)


def _bands(curve: Curve, marks: Sequence[float]) -> Iterator[str]:
    for values in zip(*(_at(curve, marks, each) for each in (curve.y, curve.low, curve.high) if each), strict=True):
        yield "-" if np.isnan(values[0]) else _interval(Estimate(*values), return_text)
