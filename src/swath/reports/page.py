"""A comparison as one HTML file, which needs no network and no script."""

import os
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from string import Template

from swath.errors import InputError
from swath.files import atomic
from swath.reports import sections
from swath.reports.charts import interval_strips, line_chart, style_of
from swath.reports.comparison import AXES, Comparison, Group, Ranking
from swath.reports.words import counted, printable, return_text

TEMPLATE = Path(__file__).with_name("page.html")


def save_page(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    runs = sum(len(group.runs) for group in comparison.groups)
    counts = (runs, "run"), (len(comparison.names), "group"), (len(comparison.envs), "task")
    page = Template(TEMPLATE.read_text(encoding="utf-8")).substitute(
        counts=", ".join(counted(*each) for each in counts),
        warnings="".join(f'<p class="warning">Warning: {escape(printable(each))}</p>' for each in comparison.warnings),
        rankings="\n".join(part for each in sections.rankings(comparison) for part in _section(comparison, each)),
        settings=_table(sections.settings(comparison), heading="h2"),
        runs=_table(_runs(comparison), heading="summary"),
    )
    try:
        Path(path).expanduser().parent.mkdir(parents=True, exist_ok=True)
        atomic.write_text(atomic.destination(path), page)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _section(comparison: Comparison, ranking: Ranking) -> Iterator[str]:
    groups = sections.groups_of(comparison, ranking)
    scores = {group.name: [run["score"] for run in group.runs] for group in groups if ranking.env is not None}
    strips = interval_strips([(iqm, scores.get(name, [])) for name, iqm in ranking.iqm.items()])
    yield f"<h2>{escape(sections.heading(ranking))}</h2>"
    yield _table(sections.scores(comparison, ranking), "scores", strips)
    yield _table(sections.improvement(comparison, ranking), "matrix", marks=_verdicts(ranking))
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
    legend = "".join(f"<li>{_badge(index)} {escape(group.name)}</li>" for index, group in numbered)
    yield f'</div><ul class="legend">{legend}</ul>'
    yield _table(sections.lessons(comparison, groups))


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


def _table(
    table: sections.ReportTable | None,
    kind: str = "",
    pictures: Sequence[str] = (),
    marks: dict[tuple[int, int], str] | None = None,
    heading: str = "h3",
) -> str:
    """`pictures` are markup for one more column. All else is text."""
    if table is None:
        return ""
    lines = []
    for number, row in enumerate(table.rows):
        tag, cells = "td" if number else "th", []
        for column, cell in enumerate(row):
            mark = f' class="{marks[number, column]}"' if marks and (number, column) in marks else ""
            cells.append(f"<{tag}{mark}>{_badge(cell) if isinstance(cell, int) else escape(cell)}</{tag}>")
        if pictures:
            style = style_of(row[0]) if isinstance(row[0], int) else ""
            cells.append(f'<{tag} class="strip {style}">{pictures[number]}</{tag}>')
        lines.append(f"<tr>{''.join(cells)}</tr>")
    title = f"<{heading}>{escape(table.title)}</{heading}>"
    return f'{title}<div class="scroll"><table class="{kind}">{"".join(lines)}</table></div>'


def _badge(index: int) -> str:
    return f'<span class="badge {style_of(index)}">{index + 1}</span>'
