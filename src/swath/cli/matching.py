"""`swath match`."""

from typing import Annotated

from typer import Argument, Option

from swath.cli.reporting import JsonOption, print_json, working


def match(
    entrants: Annotated[
        list[str], Argument(metavar="A B [C...]", help="Runs, policy files, checkpoints, module:function or random.")
    ],
    env: Annotated[str | None, Option(metavar="ID", help="The game; by default that of the first run.")] = None,
    games: Annotated[int, Option(metavar="N", min=1, help="For each pair.")] = 100,
    team: Annotated[list[str] | None, Option(metavar="PATTERN", help="Agents that play together; repeatable.")] = None,
    seed: Annotated[int | None, Option(metavar="S", min=0, help="Of the games.")] = None,
    greedy: Annotated[bool, Option("--greedy", help="Take the likeliest actions, and do not draw them.")] = False,
    json: JsonOption = False,
) -> None:
    """Have runs, checkpoints and scripts play each other, with seats rotated, and rate them."""
    from swath.evaluation.matches import match
    from swath.reports.tables import match_table

    with working("games"):
        result = match(entrants, games, env=env, teams=team or (), seed=seed, sampled=not greedy)
    if json:
        print_json(result.to_json())
    else:
        print(match_table(result))
