"""The hook that gathers metrics and writes them as JSON Lines and TensorBoard events."""

import json
import math
from collections.abc import Sequence
from typing import Protocol

from swath.files.events import EventFile
from swath.training.hooks.periods import Every
from swath.training.run import Run


class Gatherer(Protocol):
    def take(self) -> dict[str, float]:
        """Its metrics since the last call."""


class WriteMetrics:
    """On resuming, lines later than the checkpoint are cut off, so that none repeats."""

    state_name = "metrics"
    concludes_run = True

    def __init__(self, gatherers: Sequence[Gatherer]) -> None:
        self._gatherers, self._size, self._unwritten = gatherers, 0, ""
        self._events: EventFile | None = None

    def on_run_start(self, run: Run) -> None:
        config = run.config
        self._every = Every(
            config.logging.every or min(math.ceil((config.horizon or 1e6) / 100), 10_000), run.env_steps
        )
        self._last = run.env_steps, run.seconds
        with run.files.metrics.open("a+b") as file:
            file.seek(0)
            kept = file.read(self._size)
            self._size = file.truncate(kept.rfind(b"\n") + 1)  # after a power cut the file may end mid-line
        if lines := [*kept[: self._size].splitlines(), *self._unwritten.encode().splitlines()]:
            run.metrics = json.loads(lines[-1])
        self._append(run)

    def after_update(self, run: Run) -> None:
        if run.failed and run.stop_reason and run.config.evaluation.episodes:
            return  # the missing line tells a resumed run that its last evaluation is still to come
        if self._every.due(run.env_steps) or run.stop_reason or "evaluation_return_mean" in run.logged:
            try:
                self._write(run)
            except OSError as error:
                raise OSError(f"cannot write {run.files.metrics} or its events: {error.strerror}") from None
            run.call("on_metrics", dict(run.metrics))

    def get_state(self) -> tuple[int, str]:
        return self._size, self._unwritten

    def set_state(self, state: tuple[int, str]) -> None:
        self._size, self._unwritten = state

    def _append(self, run: Run) -> None:
        """A line that finds no room stays in the checkpoint, until the run is resumed."""
        with run.files.metrics.open("ab") as file:
            written = file.write(self._unwritten.encode())
        self._size, self._unwritten = self._size + written, ""

    def _write(self, run: Run) -> None:
        steps, seconds = run.env_steps - self._last[0], run.seconds - self._last[1]
        lengths = [length for trainee in run.trainees.values() for _, length, _ in trainee.recent]
        line = {
            "env_steps": run.env_steps,
            "seconds": run.seconds,
            "episodes": run.episodes,
            "episode_return_mean": run.return_mean,
            "episode_length_mean": sum(lengths) / len(lengths) if lengths else None,
            **{
                f"{name}/episode_return_mean": trainee.mean()
                for name, trainee in run.trainees.items()
                if len(run.trainees) > 1
            },
            **{name: value for each in self._gatherers for name, value in each.take().items()},
            **{name: total / count for name, (total, count) in run.logged.items()},
            "steps_per_second": steps / seconds,
            **{f"{name}_seconds": spent for name, spent in run.time_spent.items()},
            "other_seconds": seconds - sum(run.time_spent.values()),
            "worker_restarts": run.sampler.restarts,
            "dropped_steps": run.sampler.dropped_steps,
        }
        run.metrics = {name: value if value is None or math.isfinite(value) else None for name, value in line.items()}
        run.logged, run.time_spent = {}, dict.fromkeys(run.time_spent, 0.0)
        self._last = run.env_steps, self._last[1] + seconds
        self._unwritten = json.dumps(run.metrics) + "\n"
        self._append(run)
        if run.config.logging.tensorboard:
            self._events = self._events or EventFile(run.folder / "tensorboard", run.env_steps - steps + 1)
            self._events.write(run.env_steps, {name: x for name, x in run.metrics.items() if x is not None})
