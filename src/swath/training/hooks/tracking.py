"""The hook that sends a run to an experiment tracker."""

import json
import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from swath.config.plain import to_plain
from swath.files import atomic, references
from swath.policies.saving import POLICY_FILE
from swath.training.run import Run
from swath.training.trackers import TRACKERS

log = logging.getLogger("swath")
PATIENCE = 60
"""The seconds that a run's end waits for a tracker that makes no progress."""


class Track:
    """A thread does the sending, so a tracker that is slow, hangs or fails costs the run nothing but a warning."""

    def __init__(self, reference: Any) -> None:
        self._name, self._tracker = references.split(reference)[0], references.build(reference, "tracker", TRACKERS)
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._is_open = self._has_failed = False
        self._done = 0

    def on_run_start(self, run: Run) -> None:
        self._run = run

    def on_metrics(self, run: Run, line: dict[str, Any]) -> None:
        """Only now does it begin, since a run that is refused at its start must leave nothing."""
        if self._thread.ident is None:
            self._thread.start()
        self._calls.put(partial(self._tracker.log, line["env_steps"], {k: x for k, x in line.items() if x is not None}))

    def on_run_end(self, run: Run) -> None:
        if self._thread.ident is None:
            return
        status = "failed" if run.failed else "interrupted" if run.interrupted else "finished"
        self._finish = partial(self._tracker.finish, [run.files.config, run.folder / POLICY_FILE], status)
        self._calls.put(None)
        done = None
        while self._thread.is_alive() and done != (done := self._done):
            self._thread.join(PATIENCE)
        if self._thread.is_alive():
            log.warning(
                "the tracker %s has not answered for %d s, and may lack the end of the run", self._name, PATIENCE
            )

    def _send(self) -> None:
        """What failed is tried again after the next call that succeeds, and before the end."""
        failed: list[Callable[[], None]] = []

        def catch_up() -> None:
            while failed and self._try(failed[0]):
                failed.pop(0)

        while (call := self._calls.get()) is not None:
            if self._try(call):
                catch_up()
            else:
                failed.append(call)
        catch_up()
        self._try(self._finish)

    def _try(self, call: Callable[[], None]) -> bool:
        try:
            self._open()
            call()
        except Exception as error:
            if not self._has_failed:
                words = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
                log.warning("the tracker %s failed, and training goes on: %s", self._name, words)
            self._has_failed = True
            return False
        self._done += 1
        return True

    def _open(self) -> None:
        """The tracker's id for the run lies in its folder, so that it outlasts a kill."""
        if self._is_open:
            return
        file, config, earlier = self._run.folder / f"{self._name}.json", to_plain(self._run.config), None
        del config["logging"]["trackers"]  # whose arguments may hold a password
        with suppress(FileNotFoundError):
            earlier = json.loads(file.read_bytes())["id"]
        atomic.write_text(file, json.dumps({"id": self._tracker.start(earlier, self._run.folder, config)}))
        self._is_open = True
