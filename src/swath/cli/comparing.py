"""`swath compare` and `swath report`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from swath import progress
from swath.cli.evaluating import parse_grid
from swath.cli.reporting import JsonOption, print_json, print_lines, working
from swath.cli.training import RunFolderArgument

PageOption = Annotated[Path | None, Option(metavar="PAGE.html", help="Also write a page with charts.")]


def compare(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Run folders, or folders with runs under them.")],
    out: PageOption = None,
    against: Annotated[
        list[str] | None, Option(metavar="X", help="A baseline: module:function, random, or a policy; repeatable.")
    ] = None,
    grid: Annotated[list[str] | None, Option(metavar="NAME=V1,V2", help="Score on this grid; repeatable.")] = None,
    worst: Annotated[bool, Option("--worst", help="On a grid, score by the worst tenth of the episodes.")] = False,
    episodes: Annotated[
        int | None, Option(metavar="N", min=1, help="For each cell of the grid; 10 by default.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Group runs by config, and show their scores and learning curves with intervals."""
    from swath.reports.comparison import compare
    from swath.reports.markup import require_page_name
    from swath.reports.page import save_page
    from swath.reports.sections import terminal_text
    from swath.reports.words import printable

    require_page_name(out)
    with working("episodes"):
        cells, log = parse_grid(grid or []) or None, logging.getLogger("swath")
        comparison = compare(*folders, against=against or [], grid=cells, worst=worst, episodes=episodes)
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


def report(folder: RunFolderArgument, out: PageOption = None, json: JsonOption = False) -> None:
    """Say how one run is doing and what is wrong with it. It may still be training."""
    from swath.reports.markup import require_page_name
    from swath.reports.run_page import save_run_page
    from swath.reports.runs import report

    require_page_name(out)
    with working("parts of the report"):
        progress.expect(1 + (out is not None))
        result = report(folder)
        progress.advance()
        if out is not None:
            save_run_page(result, out)
    if json:
        print_json(result.to_json())
    else:
        print_lines(str(result))
    if out is not None:
        logging.getLogger("swath").info("Report: %s", out)
