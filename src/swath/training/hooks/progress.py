"""The hook that shows a progress bar."""

import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from swath.training.run import Run


class ShowProgress:
    """A bar in a terminal or notebook. Elsewhere, such as in a log file, a line now and then."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live = self._console.is_terminal or self._console.is_jupyter
        text = TextColumn("{task.description}", markup=False)
        self._bar = Progress(BarColumn(20), TimeElapsedColumn(), text, console=self._console, auto_refresh=False)

    def on_run_start(self, run: Run) -> None:
        self._task = self._bar.add_task("starting", total=run.config.stop.steps, completed=run.env_steps)
        self._shown, self._first = time.monotonic(), (run.env_steps, run.seconds)
        if self._live:
            self._bar.start()

    def after_update(self, run: Run) -> None:
        if run.stop_reason is None and time.monotonic() - self._shown < (0.2 if self._live else 10):
            return
        self._shown, mean = time.monotonic(), run.return_mean
        rate = (run.env_steps - self._first[0]) / (run.seconds - self._first[1])
        text = f"{run.env_steps:,} steps  return {'-' if mean is None else f'{mean:,.4g}'}  {rate:,.0f} steps/s"
        if self._live:
            self._bar.update(self._task, completed=run.env_steps, description=text, refresh=True)
        else:
            self._console.print(text, markup=False, highlight=False)

    def on_run_end(self, run: Run) -> None:
        if self._live:
            self._bar.stop()
