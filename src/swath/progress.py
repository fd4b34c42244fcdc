"""A bar for work that takes a while. Commands show one; without that, reporting progress does nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_bar: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def shown(what: str) -> Iterator[None]:
    """On standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(file=sys.stderr)
    columns = BarColumn(20), TimeElapsedColumn(), MofNCompleteColumn(), TextColumn(what, markup=False)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        bar.add_task(what, total=None)
        token = _bar.set(bar)
        try:
            yield
        finally:
            _bar.reset(token)


def expect(total: int) -> None:
    """The first call decides, since the outermost work knows the most."""
    if (bar := _bar.get()) is not None and bar.tasks[0].total is None:
        bar.update(bar.task_ids[0], total=total)


def advance(count: int = 1) -> None:
    if (bar := _bar.get()) is not None:
        bar.advance(bar.task_ids[0], count)
