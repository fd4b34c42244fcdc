"""Run folders read as plain data: no code that a config names is imported."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from swath.config.plain import flat_settings
from swath.config.schema import short_forms
from swath.errors import InputError
from swath.files.documents import read_document
from swath.files.writing import write_document
from swath.nested import Array
from swath.runs.folder import RunFolder

TRAINING, EVALUATION = "episode_return_mean", "evaluation_return_mean"
GRID, WORST = "grid_return_mean", "grid_worst_tenth"


@dataclass(frozen=True)
class Record:
    folder: Path
    env: str
    seed: Any
    settings: dict[str, Any]
    """The rest of the config, by dotted key."""
    parameters: dict[str, Any]
    """The environment parameters, which are among the settings too."""
    lines: list[dict[str, float]]
    """The metrics, less those that are not finite numbers."""

    def series(self, metric: str, against: str = "env_steps") -> Array:
        """`(2, points)`: where the metric was logged, and its values."""
        return np.array([(line[against], line[metric]) for line in self.lines if metric in line]).reshape(-1, 2).T

    @property
    def has_training_returns(self) -> bool:
        """A run that learns from a dataset logs the dataset's, which say nothing of its policy."""
        return self.settings.get("dataset") is None and any(TRAINING in line for line in self.lines)

    def returns(self, against: str = "env_steps") -> Array:
        """The `series` of how well the policy played: in training, or else in evaluations."""
        return self.series(TRAINING if self.has_training_returns else EVALUATION, against)

    @property
    def steps(self) -> int:
        return int(self.lines[-1]["env_steps"]) if self.lines else 0

    @property
    def last_lessons(self) -> dict[str, int]:
        logged = (item for line in self.lines for item in line.items())
        return {key.removeprefix("lesson/"): int(value) for key, value in logged if key.startswith("lesson/")}

    @property
    def unfinished(self) -> bool:
        """Known only for a run that nothing but its number of steps could stop."""
        stops = {key: value for key, value in self.settings.items() if key.startswith("stop.") and value is not None}
        return list(stops) == ["stop.steps"] and self.steps < stops["stop.steps"]


def read_records(folders: Sequence[str | os.PathLike[str]], warnings: list[str]) -> list[Record]:
    """The runs in or under these folders, each once."""
    found: dict[Path, RunFolder] = {}
    for given in folders:
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"expected a folder, not a {type(given).__name__}; for a list, write compare(*folders)")
        if not (folder := Path(given).expanduser()).is_dir():
            raise InputError(f"{folder} is not a folder")
        if not (runs := list(_runs_under(folder, warnings))):
            raise InputError(f"there is no run in or under {folder}: a run has config.yaml and metrics.jsonl")
        found |= {run.path.resolve(): run for run in runs}
    return [read_record(run) for run in found.values()]


def _runs_under(folder: Path, warnings: list[str]) -> Iterator[RunFolder]:
    def unreadable(error: OSError) -> None:
        warnings.append(f"{error.filename} is left out, because it cannot be read: {error.strerror}")

    seen = set()
    for path, folders, files in os.walk(folder, onerror=unreadable, followlinks=True):
        folders.sort()
        if (real := os.path.realpath(path)) in seen:
            folders.clear()
            continue
        seen.add(real)
        lost = (Path(path, name) for name in files if not os.access(Path(path, name), os.F_OK))
        warnings += [f"{link} is left out, because it is a broken link" for link in lost if link.is_symlink()]
        if (run := RunFolder(path)).metrics.is_file() and run.config.is_file():
            yield run


def read_record(run: RunFolder) -> Record:
    config = _as_json(read_document(run.config).data)
    if not isinstance(config, dict) or "env" not in config:
        raise InputError(f"{run.config} is not a run's config: it has no env")
    settings = flat_settings({key: short_forms(key, value) for key, value in config.items()})
    env, seed = str(settings.pop("env.id", "")), settings.pop("seed", None)
    parameters = given if isinstance(given := config.get("environment_parameters"), dict) else {}
    return Record(run.path, env, seed, settings, parameters, run.read_metrics())


def _as_json(value: Any) -> Any:
    """A value that JSON lacks, such as a tuple or an array, becomes its text in YAML."""
    if isinstance(value, dict):
        return {str(_as_json(key)): _as_json(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_as_json(part) for part in value]
    return value if value is None or type(value) in (str, int, float, bool) else write_document(value).strip()
