"""The report of one run as a page."""

import os
from collections.abc import Iterator
from html import escape

from swath.evaluation.infos import figure
from swath.reports import markup
from swath.reports.charts import line_chart, share_strip
from swath.reports.comparison import Curve
from swath.reports.runs import Report
from swath.reports.sections import ReportTable, Rows
from swath.reports.words import printable, setting_text

_NOTES = (
    "Charts are against env steps, and have the names of the metrics in metrics.jsonl. A training return is the mean "
    "of the last 100 episodes, with exploration, and so lags behind the policy.",
)


def save_run_page(report: Report, path: str | os.PathLike[str]) -> None:
    markup.write_page(path, report.title, report.folder, _body(report), _NOTES)


def _body(report: Report) -> Iterator[str]:
    for message in (each["message"] for each in report.findings):
        yield markup.paragraph(f"{message[0].upper()}{message[1:]}.", "warning")
    yield markup.paragraph(" ".join(["Nothing was found wrong."] * (not report.findings) + report.summary))
    for section, charts in report.charts.items():
        yield f'<h2>{escape(section)}</h2><div class="charts">'
        yield from (f"<div>{_chart(title, curves)}</div>" for title, curves in charts.items())
        yield "</div>"
    if (whole := sum(report.seconds.values())) > 0:
        rows: Rows = [["", "part", "seconds", "share"]]
        rows += [[i, part, figure(x, 3), f"{x / whole:.0%}"] for i, (part, x) in enumerate(report.seconds.items())]
        strips = ["", *(share_strip(each / whole) for each in report.seconds.values())]
        yield markup.table(ReportTable("Where the time went", rows), "scores", strips, heading="h2")
    settings: Rows = [["key", "value"]]
    settings += [[printable(key), setting_text(x)] for key, x in report.settings.items()]
    yield f"<details>{markup.table(ReportTable('Settings', settings), heading='summary')}</details>"


def _chart(title: str, curves: dict[str, Curve]) -> str:
    if list(curves) == [f"{title}/low", f"{title}/high"]:
        low, high = curves.values()
        ends = [(0, "low", Curve(low.x, low.y, low.y, high.y)), (0, "high", high)]
        return line_chart(ends, "steps", f"range of {printable(title.removeprefix('teacher/'))}")
    numbered = [(index, printable(name), curve) for index, (name, curve) in enumerate(curves.items())]
    chart = line_chart(numbered, "steps", printable(title), stepped=title.startswith("lesson/"))
    return chart + (markup.legend(enumerate(curves)) if len(curves) > 1 else "")
