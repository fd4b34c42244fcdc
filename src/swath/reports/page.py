"""A comparison as a page."""

import os
from collections.abc import Iterator, Sequence
from html import escape

from swath.reports import markup, sections
from swath.reports.charts import interval_strips, line_chart
from swath.reports.comparison import AXES, Comparison, Group, Ranking
from swath.reports.words import counted, printable, return_text

_NOTES = (
    "A group is the runs whose configs differ only in the seed. IQM is the mean of the middle half of its scores, and "
    "each dot is one run. Brackets, bars and bands are 95% bootstrap intervals, with runs resampled within each env. "
    "A probability is shaded where its interval excludes 0.5.",
    "Curves are the IQM over a group's runs, and a run that has ended keeps its last value. A lesson's curve is the "
    "mean, with a band from the slowest run to the fastest.",
)


def save_page(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    runs = sum(len(group.runs) for group in comparison.groups)
    counts = (runs, "run"), (len(comparison.names), "group"), (len(comparison.envs), "task")
    body = [
        *(markup.paragraph(f"Warning: {each}", "warning") for each in comparison.warnings),
        *(part for each in sections.rankings(comparison) for part in _section(comparison, each)),
        markup.table(sections.settings(comparison), heading="h2"),
        f"<details>{markup.table(_runs(comparison), heading='summary')}</details>",
    ]
    markup.write_page(path, "Comparison", ", ".join(counted(*each) for each in counts), body, _NOTES)


def _section(comparison: Comparison, ranking: Ranking) -> Iterator[str]:
    groups = sections.groups_of(comparison, ranking)
    scores = {group.name: [run["score"] for run in group.runs] for group in groups if ranking.env is not None}
    strips = interval_strips([(iqm, scores.get(name, [])) for name, iqm in ranking.iqm.items()])
    yield f"<h2>{escape(sections.heading(ranking))}</h2>"
    yield markup.table(sections.scores(comparison, ranking), "scores", strips)
    yield markup.table(sections.improvement(comparison, ranking), "matrix", marks=_verdicts(ranking))
    if ranking.env is not None:
        yield from _charts(comparison, groups)


def _charts(comparison: Comparison, groups: Sequence[Group]) -> Iterator[str]:
    numbered = [(comparison.names.index(group.name), group) for group in groups]
    yield '<h3>Learning curves</h3><div class="charts">'
    for axis in AXES:
        curves = [(index, group.name, group.curves[axis]) for index, group in numbered]
        yield line_chart(curves, sections.AXIS_NAMES[axis], "training return")
    for curriculum in dict.fromkeys(curriculum for group in groups for curriculum in group.lessons):
        curves = [
            (i, group.name, group.lessons[curriculum].curve) for i, group in numbered if curriculum in group.lessons
        ]
        yield line_chart(curves, "steps", f"lesson of {printable(curriculum)}", stepped=True)
    yield f"</div>{markup.legend((index, group.name) for index, group in numbered)}"
    yield markup.table(sections.lessons(comparison, groups))


def _verdicts(ranking: Ranking) -> dict[tuple[int, int], str]:
    """By row and column, the cells whose interval lies to one side of a half."""
    place = {name: index for index, name in enumerate(ranking.iqm, 1)}
    return {
        (place[one], place[other]): "ahead" if chance.low > 0.5 else "behind"
        for one, against in ranking.improvement.items()
        for other, chance in against.items()
        if chance.low is not None and chance.high is not None and not chance.low <= 0.5 <= chance.high
    }


def _runs(comparison: Comparison) -> sections.ReportTable:
    rows: sections.Rows = [["", "env", "seed", "steps", "score", "folder"]]
    for group in comparison.groups:
        for run in group.runs:
            cells = group.env, run["seed"], f"{run['env_steps']:,}", return_text(run["score"]), run["folder"]
            rows.append([comparison.names.index(group.name), *map(printable, cells)])
    return sections.ReportTable("Every run", rows)
