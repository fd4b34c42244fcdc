"""`swath eval`."""

from typing import Annotated

from typer import Option

from swath.cli.reporting import print_json, quiet_stdout
from swath.cli.training import RunFolderArgument


def evaluate(
    folder: RunFolderArgument,
    episodes: Annotated[int | None, Option(metavar="N", help="How many to play; 20 by default.")] = None,
    seed: Annotated[int | None, Option(metavar="S", min=0, help="By default, the run's.")] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON value.")] = False,
) -> None:
    """Play a run's policy greedily, and report its returns."""
    with quiet_stdout():
        from swath.training.evaluation import evaluate

        evaluation = evaluate(folder, episodes, seed=seed)
    if json:
        print_json(evaluation.to_json())
    else:
        print(f"Evaluation: {evaluation}")
