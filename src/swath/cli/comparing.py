"""`swath compare`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from swath.cli.reporting import print_json
from swath.errors import InputError


def compare(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Run folders, or folders with runs under them.")],
    out: Annotated[Path | None, Option(metavar="REPORT.html", help="Also write a page with charts.")] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON value.")] = False,
) -> None:
    """Group runs by config, and show their scores and learning curves with intervals."""
    from swath.reports.comparison import compare
    from swath.reports.page import save_page
    from swath.reports.sections import terminal_text
    from swath.reports.words import printable

    if out is not None and out.suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"cannot write {out}: the report is a web page; name it {out.with_suffix('.html')}")
    comparison, log = compare(*folders), logging.getLogger("swath")
    if out is not None:
        save_page(comparison, out)
    if json:
        print_json(comparison.to_json())
    else:
        print(terminal_text(comparison, sys.stdout.encoding.lower().startswith("utf")))
    for warning in comparison.warnings:
        log.warning("%s", printable(warning))
    if out is not None:
        log.info("Report: %s", out)
