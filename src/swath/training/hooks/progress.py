"""The hook that shows a progress bar."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from swath.evaluation.infos import figure
from swath.training.run import Run


class ShowProgress:
    """A bar in a terminal, a line that is rewritten in a notebook, and elsewhere a line now and then."""

    def __init__(self, compiled: str | None) -> None:
        """`compiled` names a `JaxEnv`. A thread then keeps the clock running while no update comes."""
        self._console, self._compiling = Console(stderr=True), compiled and f"compiling {compiled}"
        self._in_notebook = self._console.is_jupyter  # where Rich's bar would need ipywidgets
        self._has_bar = self._console.is_terminal and not self._in_notebook
        self._text = TextColumn("{task.description}", markup=False)
        columns = BarColumn(20), TimeElapsedColumn(), self._text
        self._bar = Progress(*columns, console=self._console, auto_refresh=bool(compiled), refresh_per_second=1)

    @contextmanager
    def while_building(self) -> Iterator[None]:
        with ExitStack() as shown:
            if self._compiling and self._has_bar:
                columns = SpinnerColumn(), TimeElapsedColumn(), self._text
                shown.enter_context(Progress(*columns, console=self._console, transient=True)).add_task(self._compiling)
            elif self._compiling:
                print(self._compiling, file=sys.stderr, flush=True)
            yield

    def on_run_start(self, run: Run) -> None:
        text = f"{self._compiling} with the policy" if self._compiling else "starting"
        self._task = self._bar.add_task(text, total=run.config.stop.steps, completed=run.env_steps)
        self._shown, self._first = time.monotonic(), (run.env_steps, run.seconds)
        if self._has_bar:
            self._bar.start()

    def after_update(self, run: Run) -> None:
        pause = 0.2 if self._has_bar or self._in_notebook else 10
        if run.stop_reason is None and time.monotonic() - self._shown < pause:
            return
        self._shown, mean = time.monotonic(), run.return_mean
        rate = (run.env_steps - self._first[0]) / (run.seconds - self._first[1])
        whose = "return" if run.config.dataset is None else "recorded return"
        text = f"{run.env_steps:,} steps  {whose} {'-' if mean is None else figure(mean)}  {rate:,.0f} steps/s"
        if self._has_bar:
            self._bar.update(self._task, completed=run.env_steps, description=text, refresh=True)
        elif self._in_notebook:
            print(f"\r{run.progress:4.0%}  {text:<60}", end="\n" if run.stop_reason else "", flush=True)
        else:
            self._console.print(text, markup=False, highlight=False)

    def on_run_end(self, run: Run) -> None:
        if self._has_bar:
            self._bar.stop()
