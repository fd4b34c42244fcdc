"""What each run was scored on. Only scores on the same task can be pooled or ranked."""

import math
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from swath.files.references import PYTHON_ONLY
from swath.parameters.plan import FLAGS
from swath.reports.grouping import canonical
from swath.reports.records import Record
from swath.reports.words import assignment
from swath.runs.entrants import is_agents_own

_SETTINGS = ("env.kwargs.*", "sampling.max_episode_length", "policies.*.frozen", "policies.*.script")
_CAP = "evaluation.max_episode_length"


def task_names(runs: Sequence[Record], on_grid: Collection[str] = ()) -> list[str]:
    """For each of the runs on one env: its id, and whatever tells the run's task from the others'.

    Parameters that are `on_grid` have the same values for all, whatever they had in training.
    """
    tasks = [{key: x for key, x in _task(run).items() if key not in on_grid} for run in runs]
    caps = [run.settings.get(_CAP) or math.inf for run in runs]
    if any(run.lines[-1].get("evaluation_length_mean", 0) >= min(caps) for run in runs):
        tasks = [task | {_CAP: cap} for task, cap in zip(tasks, caps, strict=True)]
    texts = [{assignment(key, canonical(value)) for key, value in task.items()} for task in tasks]
    shared = set.intersection(*texts)
    return [" ".join([runs[0].env, *sorted(each - shared)]) for each in texts]


def lives_in_python(run: Record) -> bool:
    """Whether a part of its task, such as a lambda, is in its config only by name."""
    return PYTHON_ONLY in f"{run.env}{_task(run)}"


def _task(run: Record) -> dict[str, Any]:
    task = {
        key.removeprefix("env."): value
        for key, value in run.settings.items()
        if any(fnmatchcase(key, each) for each in _SETTINGS) and (value is not None or key.startswith("env."))
    }
    task.pop("kwargs.render_mode", None)
    listed = run.settings.get("env.wrappers") or ()
    if wrappers := [x for x in listed if not is_agents_own(x)]:
        task["wrappers"] = wrappers
    if any(key.startswith("self_play.") for key in run.settings):  # its evaluation is against random play
        task["self_play"] = True
    return task | {name: _spec(value) for name, value in _parameters(run)}


def _parameters(run: Record) -> Iterator[tuple[str, Any]]:
    """Each parameter as it was in the run's last lesson."""
    lessons = run.last_lessons
    for name, entry in run.parameters.items():
        if isinstance(entry, dict) and (listed := entry.get("curriculum")):
            lesson = listed[min(lessons.pop(name, 0), len(listed) - 1)]
            yield from lesson.get("values", {name: lesson.get("value")}).items()
        elif name not in ("resampling_interval", *FLAGS):
            yield name, entry
    yield from ((f"lesson/{name}", lesson) for name, lesson in lessons.items())


def _spec(value: Any) -> Any:
    """A distribution without its seed, which picks other draws of the same task."""
    if not isinstance(value, dict) or "sampler_type" not in value:
        return value
    arguments = {key: each for key, each in value.get("sampler_parameters", {}).items() if key != "seed"}
    return arguments.get("value") if value["sampler_type"] == "constant" else {value["sampler_type"]: arguments}
