"""`swath tune`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from swath.cli.reporting import JsonOption, print_json, print_lines, working


def tune(
    config: Annotated[Path, Argument(metavar="CONFIG.yaml", help="A config file.")],
    trials: Annotated[int, Option(metavar="N", min=1, help="How many settings to try.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder of all the runs, and of best.yaml.")],
    space: Annotated[
        list[str] | None, Option(metavar="KEY=DISTRIBUTION", help="Such as algorithm.gamma='{choice: [0.9, 0.99]}'.")
    ] = None,
    seeds: Annotated[
        int, Option(metavar="N", min=1, help="New seeds for each leader, and for the winner's score.")
    ] = 3,
    set_: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a key in every run.")] = None,
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Runs at a time; by default as many as fit.")] = None,
    backend: Annotated[str, Option(metavar="NAME", help="Where runs go: process or ray.")] = "process",
    json: JsonOption = False,
) -> None:
    """Search for better settings, and confirm them on new seeds. Run again, it goes on where it was."""
    from swath.config.resolving import parse_assignments
    from swath.evaluation.infos import figure
    from swath.reports.words import assignment, counted
    from swath.studies.tuning import tune

    given, overrides = parse_assignments(space or []), parse_assignments(set_ or [])
    with working("runs"):
        result = tune(config, out, trials, given, seeds=seeds, overrides=overrides, jobs=jobs, backend=backend)
    if json:
        print_json(result.to_json())
        return
    statuses, first = [each.status for each in result.trials], result.trials[0].score
    print_lines(
        ", ".join(f"{statuses.count(each)} {each}" for each in ("finished", "pruned", "failed")),
        f"The config as it was: {'failed' if first is None else f'{figure(first)}, on one seed'}",
        f"Best: {' '.join(assignment(*each) for each in result.best.items()) or 'the config as it was'}",
        f"Its mean return on {counted(seeds, 'new seed')}: {result.score}",
        f"Train it with: swath train {shlex.quote(str(out / result.config.name))}",
    )
