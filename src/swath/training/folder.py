"""`RunFolder`: the files of one run, which only one process may write."""

import fcntl
import logging
import os
import time
from itertools import count
from pathlib import Path
from typing import Any

from swath.errors import DamagedFileError, InputError
from swath.files import atomic
from swath.files.documents import write_document
from swath.files.states import load_state, save_state

log = logging.getLogger("swath")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self._checkpoints = self.path / "checkpoints"
        self._lock: int | None = None

    @staticmethod
    def fresh(name: str) -> "RunFolder":
        """A folder under `runs/` that does not exist yet."""
        stem = f"{''.join(c if c.isalnum() or c in '-_.' else '_' for c in name)}-{time.strftime('%Y%m%d-%H%M%S')}"
        paths = (Path("runs", stem if number == 1 else f"{stem}-{number}") for number in count(1))
        return RunFolder(next(path for path in paths if not path.exists()))

    def require_unused(self) -> None:
        blocker = next((each for each in (self.path, *self.path.parents) if each.exists()), None)
        if blocker is not None and not blocker.is_dir():
            raise InputError(f"cannot write a run to {self.path}: {blocker} is a file")
        taken = (self.config, self.metrics, self._checkpoints, *self.path.glob("*.safetensors"))
        if found := next((each for each in taken if each.exists()), None):
            raise InputError(
                f"{self.path} already holds a run ({found.name}); choose another folder, delete it, "
                "or go on with it: swath resume, or resume=True"
            )

    def require_run(self) -> None:
        if not self.config.is_file():
            raise InputError(f"{self.path} holds no run: it has no config.yaml")

    def claim(self) -> None:
        """Make the folder and lock it. The system frees the lock however this process ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path / ".lock", os.O_CREAT | os.O_RDWR, 0o666)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            raise InputError(f"another process is writing the run in {self.path}") from None
        except OSError as error:
            self.release()
            raise InputError(f"cannot write a run to {self.path}: {error.strerror}") from None

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def write_config(self, config: dict[str, Any]) -> None:
        atomic.write_text(self.config, write_document(config))

    def checkpoints(self) -> dict[int, Path]:
        """By step, oldest first."""
        found = self._checkpoints.glob("step-*.safetensors")
        return dict(sorted((int(path.stem[5:]), path) for path in found if path.stem[5:].isdigit()))

    def save_checkpoint(self, steps: int, state: dict[str, Any], keep: int, best: int | None) -> None:
        """Older checkpoints go only once the new one is whole."""
        self._checkpoints.mkdir(exist_ok=True)
        save_state(self._checkpoints / f"step-{steps:012d}.safetensors", state)
        earlier = [(step, path) for step, path in self.checkpoints().items() if step <= steps]
        for path in (*(path for step, path in earlier[:-keep] if step != best), *self._checkpoints.glob(".*")):
            path.unlink()

    def load_checkpoint(self) -> dict[str, Any] | None:
        """The newest whole checkpoint. None if the run was stopped before it had any."""
        checkpoints = self.checkpoints()
        for path in reversed(checkpoints.values()):
            try:
                state: dict[str, Any] = load_state(path)
            except DamagedFileError as error:
                log.warning("%s; passing over it", error)
            else:
                return state
        if checkpoints:
            names = ", ".join(path.name for path in checkpoints.values())
            raise DamagedFileError(f"every checkpoint in {self._checkpoints} is damaged: {names}")
        return None
