"""The swath command. Each command imports what it needs when it runs, so that `--help` is quick."""

from collections.abc import Callable
from typing import Annotated

import typer

from swath import __version__
from swath.cli import comparing, evaluating, exporting, parameters, recording, sweeping, training
from swath.cli.reporting import reporting_errors

app = typer.Typer(
    help="Reinforcement learning built on episodes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "train": training.train,
    "resume": training.resume,
    "eval": evaluating.evaluate,
    "params": parameters.params,
    "sweep": sweeping.sweep,
    "compare": comparing.compare,
    "record": recording.record,
    "export": exporting.export,
}
for name, command in COMMANDS.items():
    app.command(name)(reporting_errors(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"swath {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="swath")
