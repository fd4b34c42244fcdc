"""Filming a run's episodes."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium

from swath.config.plain import changed
from swath.envs.calls import frame_of
from swath.envs.closing import closing_env
from swath.envs.recipes import EnvRecipe
from swath.errors import InputError, whole_number
from swath.evaluation.scores import Evaluation, evaluation_factory, evaluator
from swath.files.videos import VideoFile
from swath.runs.saved_runs import SavedRun
from swath.sampling.updates import EnvUpdate
from swath.sampling.worker import Worker

DEFAULT_RATE = 30
_UNWRITTEN = ("Env.render", "AECEnv.render", "ParallelEnv.render")
"""The methods that an env without a picture inherits."""


def record_video(
    run: str | os.PathLike[str],
    path: str | os.PathLike[str],
    episodes: int = 1,
    *,
    seed: int | None = None,
    sampled: bool = False,
    **parts: Any,
) -> Evaluation:
    """Record a video of a run's saved policy, at the env's own frame rate. `path` ends in `.gif` or `.mp4`.

    Returns the evaluation of the recorded episodes. `parts` supply the parts of the run that exist only as Python
    objects, as in `evaluate`.
    """
    episodes, video = whole_number(episodes, "episodes", 1), VideoFile(path)
    saved = SavedRun.open(run, **parts)
    factory = evaluation_factory(saved.config, 1, seed)
    kwargs = {key: value for key, value in factory.env.kwargs.items() if key != "render_mode"}
    recipe = replace(factory.env, kwargs=kwargs, vector=not factory.env.has_single_env).rendering()
    with video.writing(_frame_rate(recipe)) as write:
        factory = replace(factory, env=recipe, hooks=[*factory.hooks, _Camera(write)])
        with evaluator(saved.policies, changed(saved.config, "sampling", backend="local"), factory, sampled) as play:
            return replace(play(episodes, EnvUpdate(lessons=saved.lessons)), env_steps=saved.steps)


def _frame_rate(recipe: EnvRecipe) -> float:
    """Refuses an env that cannot be filmed."""
    with closing_env(recipe.make(), recipe.name) as env:
        if isinstance(env, gymnasium.vector.VectorEnv):
            cure = 'pass a single one, from Python as env={"id": ..., "vector": False}'
            raise InputError(f"{recipe.name} cannot be filmed as a vector env; {cure}")
        if getattr(env.unwrapped.render, "__qualname__", None) in _UNWRITTEN:
            raise InputError(f"{recipe.name} cannot be filmed, because it has no render method")
        return getattr(env, "metadata", {}).get("render_fps") or DEFAULT_RATE


class _Camera:
    """A hook that renders a worker's only env after each reset and each step.

    In a game a moment may bring several calls of either stage, or none of `after_step`.
    """

    def __init__(self, write: Callable[[Any], None]) -> None:
        self._write = write
        self._moment: tuple[int, int] | None = None

    def before_acting(self, worker: Worker, view: object) -> None:
        self._shoot(worker)

    def after_step(self, worker: Worker, event: object) -> None:
        self._shoot(worker)

    def _shoot(self, worker: Worker) -> None:
        if (moment := (int(worker.episode_ids[0]), worker.steps)) == self._moment:
            return
        self._moment = moment
        self._write(frame_of(worker.envs.envs[0], worker.envs.name))
