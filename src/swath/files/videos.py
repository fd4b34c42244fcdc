"""Frames to a GIF or an MP4, through ffmpeg."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from swath.errors import InputError, SwathError, require
from swath.files import atomic

ENCODINGS = {
    # One palette for the whole film would make ffmpeg hold every frame. With a palette for each, its
    # tricks for storing only what changed leave stale pixels, so `gifflags` turns them off.
    ".gif": "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none -gifflags 0 -f gif",
    # Players expect 4:2:0 colour, which needs even sides.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -movflags +faststart -f mp4",
}
MAX_GIF_RATE = 50
"""Browsers play a faster GIF slowly."""
_COLOURS = {(): "gray", (1,): "gray", (3,): "rgb24", (4,): "rgba"}


class VideoFile:
    """What would keep it from being written is refused here, before there are any frames."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = atomic.destination(path)
        self._suffix = self._path.suffix.lower()
        if self._suffix not in ENCODINGS:
            raise InputError(f"a video's name ends in {' or '.join(ENCODINGS)}, and {path} does not")
        self._ffmpeg = require("imageio_ffmpeg", extra="video").get_ffmpeg_exe()

    @contextmanager
    def writing(self, rate: float) -> Iterator[Callable[[Any], None]]:
        """Yields a function that takes each frame and holds none. The file appears when the block ends."""
        encoder: Any = None
        shape: tuple[int, ...] = ()

        def write(frame: Any) -> None:
            nonlocal encoder, shape
            colours = _colours_of(frame)
            if encoder is None:  # ffmpeg must be told the size, which only a frame shows
                command = self._command(frame.shape, colours, rate, temporary)
                encoder, shape = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE)), frame.shape
            if frame.shape != shape:
                raise InputError(f"the frames of a video have one shape; the env renders {shape}, then {frame.shape}")
            encoder.stdin.write(frame.tobytes())

        with atomic.replacing(self._path) as temporary:
            with suppress(BrokenPipeError), ExitStack() as cleanup:
                yield write
            if encoder.returncode != 0:
                raise SwathError(f"ffmpeg could not write {self._path}: it ended with exit code {encoder.returncode}")

    def _command(self, shape: tuple[int, ...], colours: str, rate: float, target: Path) -> list[str]:
        source = f"-f rawvideo -pix_fmt {colours} -s {shape[1]}x{shape[0]} -r {rate} -i -"
        limit = f"-r {MAX_GIF_RATE}" if self._suffix == ".gif" and rate > MAX_GIF_RATE else ""
        options = f"-y -loglevel error {source} {limit} {ENCODINGS[self._suffix]}"
        return [self._ffmpeg, *options.split(), f"file:{target}"]


def _colours_of(frame: Any) -> str:
    """ffmpeg's name for the layout of a frame's pixels."""
    is_array = isinstance(frame, np.ndarray)
    if not is_array or frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in _COLOURS:
        found = f"{frame.shape} {frame.dtype}" if is_array else type(frame).__name__
        raise InputError(f"a frame is a (height, width, 3) array of uint8; the env renders {found}")
    return _COLOURS[frame.shape[2:]]
