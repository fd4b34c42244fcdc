"""How commands speak: results on standard output, all else on standard error, and an exit status."""

import functools
import json
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Annotated, Any

import typer

from swath import progress
from swath.errors import InputError, SwathError

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar replaces the stream to keep lines above itself.
        _say(f"{'warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}")


def _say(text: str) -> None:
    from swath.reports.words import printable

    with suppress(OSError):  # the terminal may have gone, and the run has yet to be saved
        print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr)


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Exit with 2 for bad input, 1 for a failure while running and 130 when interrupted."""

    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        log, handler = logging.getLogger("swath"), _Messages()
        level, log.propagate = log.level, False  # an env's module may give the root logger a handler
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: log.warning("%s", message)
                command(*arguments, **options)
        except (SwathError, OSError) as error:
            if error.__cause__ is not None and not isinstance(error, InputError):
                traceback.print_exception(error.__cause__)
            _say(f"error: {error}")
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
        except KeyboardInterrupt as interrupt:
            _say(f"interrupted{': ' if interrupt.args else ''}{interrupt}")
            raise typer.Exit(130) from None
        finally:
            log.removeHandler(handler)
            log.setLevel(level)
            log.propagate = True

    return run


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """Send what envs print, from Python or from C, to standard error, so that results stand alone."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def print_lines(*texts: str) -> None:
    from swath.reports.words import printable

    print(*map(printable, "\n".join(texts).split("\n")), sep="\n")


@contextmanager
def working(things: str) -> Iterator[None]:
    """With a progress bar that counts these, and nothing on standard output."""
    with quiet_stdout(), progress.shown(things):
        yield
