"""`RunFolder`: the files of one run, which only one process may write."""

import fcntl
import json
import logging
import math
import os
import re
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from swath.errors import DamagedFileError, InputError
from swath.files.documents import Document, read_document
from swath.files.states import load_state, save_state
from swath.policies.saving import POLICY_FILE

log = logging.getLogger("swath")
_LEFTOVER = re.compile(r"\..+\.(safetensors|yaml|jsonl?|png)\.partial|\.tmp[A-Za-z0-9]{6}")
"""The second form is safetensors' own."""


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"expected the path of a folder, not {path!r:.80}")
        self.path = self._shown = Path(path).expanduser().absolute()  # an env may change the working directory
        with suppress(OSError, ValueError):
            self._shown = self.path.relative_to(Path.cwd())
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.warnings = self.path / "warnings.jsonl"
        self._checkpoints = self.path / "checkpoints"
        self._lock: int | None = None

    def __str__(self) -> str:
        return str(self._shown)

    def new_folder(self, name: str) -> "RunFolder":
        """One inside this one. Making it is what claims its name, so runs that start together get one each."""
        stem = re.sub(r"[^\w.-]", "_", name) + time.strftime("-%Y%m%d-%H%M%S")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for number in count(1):
                with suppress(FileExistsError):
                    (path := self.path / (stem if number == 1 else f"{stem}-{number}")).mkdir()
                    break
        except OSError as error:
            raise InputError(f"cannot write a run to {self}: {error.strerror}") from None
        (folder := RunFolder(path))._shown = self._shown / path.name
        return folder

    def require_unused(self) -> None:
        blocker = next((each for each in (self.path, *self.path.parents) if each.exists()), None)
        if blocker is not None and not blocker.is_dir():
            raise InputError(f"cannot write a run to {self}: {blocker} is a file")
        taken = (self.config, self.metrics, self._checkpoints, *self.path.glob("*.safetensors"))
        if found := next((each for each in taken if each.exists()), None):
            raise InputError(
                f"{self} already holds a run ({found.name}); choose another folder, delete it, "
                "or go on with it: swath resume, or resume=True"
            )

    def require_run(self) -> None:
        if not self.config.is_file():
            raise InputError(f"{self} holds no run: it has no config.yaml")

    def claim(self) -> None:
        """Make the folder and lock it. The system frees the lock however this process ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path / ".lock", os.O_CREAT | os.O_RDWR, 0o666)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            raise InputError(f"another process is writing the run in {self}") from None
        except OSError as error:
            self.release()
            raise InputError(f"cannot write a run to {self}: {error.strerror}") from None

    @property
    def is_claimed(self) -> bool:
        """Whether a process is writing it now."""
        try:
            with (self.path / ".lock").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def remove_leftovers(self) -> None:
        """The temporary files of writes that a kill cut short."""
        for path in (*self.path.glob(".*"), *self._checkpoints.glob(".*")):
            if _LEFTOVER.fullmatch(path.name) and path.is_file():
                path.unlink()

    def discard(self) -> None:
        """Undo a start that came to nothing, so that the same command can be tried again."""
        for name in (self.config.name, self.metrics.name, POLICY_FILE, "lessons.jsonl", ".lock"):
            (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def read_config(self) -> Document:
        if not isinstance((document := read_document(self.config)).data, dict):
            raise document.error((), "this is not a run's config")
        return document

    def read_metrics(self) -> list[dict[str, Any]]:
        """The finite numbers of each line. The last may be torn, by a kill or because the run is still writing it."""
        texts, lines = self.metrics.read_bytes().rstrip().splitlines() if self.metrics.exists() else [], []
        for number, text in enumerate(texts, 1):
            try:
                line = {k: x for k, x in json.loads(text).items() if isinstance(x, int | float) and math.isfinite(x)}
            except (ValueError, AttributeError):
                line = {}
            if "env_steps" in line and "seconds" in line:
                lines.append(line)
            elif text.strip() and number < len(texts):
                raise DamagedFileError(
                    f"{self.metrics}:{number}: this is not a line of metrics, with env_steps and seconds"
                )
        return lines

    def checkpoints(self) -> dict[int, Path]:
        """By step, oldest first."""
        found = self._checkpoints.glob("step-*.safetensors")
        return dict(sorted((int(path.stem[5:]), path) for path in found if path.stem[5:].isdigit()))

    def save_checkpoint(self, steps: int, state: dict[str, Any], keep: int, best: int | None) -> None:
        """Older checkpoints go only once the new one is whole."""
        self._checkpoints.mkdir(exist_ok=True)
        save_state(self._checkpoints / f"step-{steps:012d}.safetensors", state)
        earlier = [(step, path) for step, path in self.checkpoints().items() if step <= steps]
        for step, path in earlier[:-keep]:
            if step != best:
                path.unlink()

    def load_checkpoint(self) -> dict[str, Any] | None:
        """The newest whole checkpoint. None if the run was stopped before it had any."""
        checkpoints = self.checkpoints()
        for step, path in reversed(checkpoints.items()):
            try:
                state: dict[str, Any] = load_state(path)
            except DamagedFileError as error:
                log.warning("%s; passing over it", error)
            else:
                if not isinstance(state, dict) or not state.keys() >= {"counters", "roles", "sampler"}:
                    raise InputError(f"{path} is not a run's checkpoint; move it out of that folder")
                if (own := state["counters"][0]) != step:  # it would be taken for the newest for ever
                    raise InputError(f"{path} is the checkpoint of step {own:,}; give it its own name, or move it out")
                return state
        if checkpoints:
            names = ", ".join(path.name for path in checkpoints.values())
            raise DamagedFileError(f"every checkpoint in {self._checkpoints} is damaged: {names}")
        return None
