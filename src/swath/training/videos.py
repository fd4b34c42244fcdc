"""Greedy episodes as a GIF or an MP4."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from swath.episodes.batch import EpisodeSummary
from swath.errors import InputError, SwathError, require, whole_number
from swath.files import atomic
from swath.nested import Array
from swath.sampling.factory import WorkerFactory
from swath.sampling.sampler import Sampler
from swath.sampling.updates import EnvUpdate
from swath.training.evaluation import Evaluation, SavedRun, evaluation_factory, greedy_sampler

FRAGMENT_LENGTH = 16
"""Frames go to the encoder this many at a time, so an episode of any length fits in memory."""
ENCODINGS = {
    # One palette for the whole film would make ffmpeg hold every frame. With a palette for each, its
    # tricks for storing only what changed leave stale pixels, so `gifflags` turns them off.
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none -gifflags 0 -f gif",
    # Players expect 4:2:0 colour, which needs even sides.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -movflags +faststart -f mp4",
}
MAX_GIF_RATE = 50
"""Browsers play a faster GIF slowly."""


def record_video(
    run: str | os.PathLike[str],
    path: str | os.PathLike[str],
    episodes: int = 1,
    *,
    seed: int | None = None,
    **parts: Any,
) -> Evaluation:
    """Film a run's saved policy at the env's own frame rate. The path's suffix is `.gif` or `.mp4`.

    Returns the episodes that were filmed. `parts` stand in for those that live only in Python, as in `evaluate`.
    """
    path, episodes = Path(path).expanduser(), whole_number(episodes, "episodes", 1)
    if path.suffix.lower() not in ENCODINGS:
        raise InputError(f"a video's name ends in {' or '.join(ENCODINGS)}, and {path} does not")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
    ffmpeg = require("imageio_ffmpeg", extra="video").get_ffmpeg_exe()
    saved = SavedRun.open(run, **parts)
    factory = _filming(evaluation_factory(saved.config, 1, seed))
    with closing(factory.env.make(render=True)) as env:
        if type(env.unwrapped).render is gymnasium.Env.render:
            raise InputError(f"{factory.env.name} cannot be filmed, because it has no render method")
        rate = env.metadata.get("render_fps") or 30
    finished: list[EpisodeSummary] = []
    with greedy_sampler(saved.policies, saved.config, factory) as sampler:
        sampler.publish(env_update=EnvUpdate(lessons=saved.lessons))
        _encode(_frames(sampler, episodes, finished), path, rate, ffmpeg)
    return Evaluation(finished, saved.config.logging.info_keys)


def _filming(factory: WorkerFactory) -> WorkerFactory:
    """A run on an env's vector class is filmed on the single env of the same id."""
    recipe = factory.env
    kwargs = {key: value for key, value in recipe.kwargs.items() if key != "render_mode"}
    if recipe.vector and (recipe.wrappers or not isinstance(recipe.source, EnvSpec)):
        raise InputError(f"{recipe.name} cannot be filmed as a vector env; pass a single one as env=")
    recipe = replace(recipe, kwargs=kwargs, vector=False)
    return replace(factory, env=recipe, envs_per_worker=1, fragment_length=FRAGMENT_LENGTH, keep_frames=True)


def _frames(sampler: Sampler, episodes: int, finished: list[EpisodeSummary]) -> Iterator[Array]:
    """From each reset to each last observation. Episodes are added to `finished` as they end."""
    while True:
        batch = next(iter(sampler.sample().values()))
        chunks, ended = batch.chunks, iter(batch.finished())
        if chunks.agent_id is not None:
            raise InputError("only an env with one agent can be filmed")
        for end, length, done in zip(chunks.end_rows, chunks.length, chunks.done, strict=True):
            yield from batch.columns["frames"][end - length : end + done]  # a cut's last frame opens the next chunk
            if done:
                finished.append(next(ended))
            if len(finished) == episodes:
                return


def _encode(frames: Iterator[Array], path: Path, rate: float, ffmpeg: str) -> None:
    first, suffix = next(frames), path.suffix.lower()
    colours = {(): "gray", (1,): "gray", (3,): "rgb24", (4,): "rgba"}.get(first.shape[2:])
    if first.dtype != np.uint8 or first.ndim < 2 or colours is None:
        raise InputError(f"a frame is a (height, width, 3) array of uint8; the env renders {first.shape} {first.dtype}")
    source = f"-f rawvideo -pix_fmt {colours} -s {first.shape[1]}x{first.shape[0]} -r {rate} -i -"
    limit = f"-r {MAX_GIF_RATE}" if suffix == ".gif" and rate > MAX_GIF_RATE else ""
    with atomic.replacing(path) as temporary:
        command = [ffmpeg, *f"-y -loglevel error {source} {limit} {ENCODINGS[suffix]}".split(), f"file:{temporary}"]
        with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
            assert encoder.stdin is not None
            for frame in chain([first], frames):
                encoder.stdin.write(frame.tobytes())
        if encoder.returncode != 0:
            raise SwathError(f"ffmpeg could not write {path}: it ended with exit code {encoder.returncode}")
