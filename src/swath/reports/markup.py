"""What the pages share: one HTML file that needs no network and no script, with tables and legends."""

import os
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from string import Template

from swath.errors import InputError
from swath.files import atomic
from swath.reports.charts import style_of
from swath.reports.sections import ReportTable
from swath.reports.words import printable

TEMPLATE = Path(__file__).with_name("page.html")


def require_page_name(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"cannot write {path}: the report is a web page; name it {path.with_suffix('.html')}")


def write_page(
    path: str | os.PathLike[str], title: str, subtitle: str, body: Iterable[str], notes: Sequence[str]
) -> None:
    """`body` is markup. All else is text."""
    footer = "\n".join(map(paragraph, notes))
    words = {"title": escape(printable(title)), "subtitle": escape(printable(subtitle))}
    page = Template(TEMPLATE.read_text(encoding="utf-8")).substitute(words, body="\n".join(body), footer=footer)
    try:
        Path(path).expanduser().parent.mkdir(parents=True, exist_ok=True)
        atomic.write_text(atomic.destination(path), page)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def paragraph(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(printable(text))}</p>' if kind else f"<p>{escape(printable(text))}</p>"


def legend(entries: Iterable[tuple[int, str]]) -> str:
    items = "".join(f"<li>{badge(index)} {escape(printable(name))}</li>" for index, name in entries)
    return f'<ul class="legend">{items}</ul>'


def table(
    table: ReportTable | None,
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
            cells.append(f"<{tag}{mark}>{badge(cell) if isinstance(cell, int) else escape(cell)}</{tag}>")
        if pictures:
            style = style_of(row[0]) if isinstance(row[0], int) else ""
            cells.append(f'<{tag} class="strip {style}">{pictures[number]}</{tag}>')
        lines.append(f"<tr>{''.join(cells)}</tr>")
    title = f"<{heading}>{escape(table.title)}</{heading}>"
    return f'{title}<div class="scroll"><table class="{kind}">{"".join(lines)}</table></div>'


def badge(index: int) -> str:
    return f'<span class="badge {style_of(index)}">{index + 1}</span>'
