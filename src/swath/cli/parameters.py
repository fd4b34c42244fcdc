"""`swath params`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from swath.cli.reporting import print_json, quiet_stdout
from swath.errors import InputError

MAX_DRAWS = 20_000_000


def params(
    file: Annotated[Path, Argument(metavar="FILE", help="A config, or a sampler, curriculum or trainer file.")],
    draw: Annotated[int, Option(metavar="N", min=1, max=1_000_000, help="How many values to draw.")] = 1000,
    seed: Annotated[int, Option(metavar="S", min=0, help="As a run's seed.")] = 0,
    json: Annotated[bool, Option("--json", help="Print the first lessons' draws as one JSON value.")] = False,
) -> None:
    """Show what a file of environment parameters means: its lessons, and histograms of its draws."""
    from swath.parameters.draws import lesson_draws
    from swath.parameters.reading import read_plan
    from swath.reports.plans import describe_plan

    encoding = sys.stdout.encoding or "utf-8"
    block = "█" if encoding.lower().startswith("utf") else "#"
    with quiet_stdout():  # a user's distribution may print
        plan = read_plan(file)
        if (total := draw * len(list(plan.specs()))) > MAX_DRAWS:
            raise InputError(f"this would draw {total:,} values, and the limit is {MAX_DRAWS:,}; lower --draw")
        result = lesson_draws(plan, draw, seed) if json else describe_plan(plan, draw, seed, block)
    if json:
        print_json(result)
    else:
        print(str(result).encode(encoding, "backslashreplace").decode(encoding))
