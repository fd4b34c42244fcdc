"""The swath command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from swath import __version__
from swath.cli import (
    checking,
    comparing,
    evaluating,
    exporting,
    matching,
    parameters,
    recording,
    sweeping,
    training,
    tuning,
)
from swath.cli.reporting import reporting_errors

app = typer.Typer(
    help="Reinforcement learning built on episodes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "check": checking.check,
    "train": training.train,
    "resume": training.resume,
    "eval": evaluating.evaluate,
    "match": matching.match,
    "report": comparing.report,
    "params": parameters.params,
    "sweep": sweeping.sweep,
    "tune": tuning.tune,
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


def _keep_compiled_updates() -> None:
    """Have JAX keep what it compiles for the next command. Its variables are the user's to set otherwise."""
    with suppress(OSError, RuntimeError):  # with no home to write to, each command compiles afresh
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "swath" / "jax"
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
                os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def main() -> None:
    _keep_compiled_updates()
    app(prog_name="swath")
