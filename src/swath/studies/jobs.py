"""Calls that each get a fresh interpreter, on this machine or in a Ray task.

A job runs for as long as its standard input stays open. So however its owner ends, it is told to stop.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

from swath.errors import InputError, SwathError, require
from swath.sampling.backends.host import ENVIRONMENT, THREAD_LIMITS, died, interpreter, pickled
from swath.training.signals import ending_signals

GRACE_SECONDS = 120
"""How long a job that was told to stop may take to save its work."""
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Job:
    call: Callable[[], None]
    log: Path
    """What the job prints is added to this file."""
    directory: Path
    """Where it starts, on a machine that has this folder."""
    threads: int = 1
    """For BLAS and XLA, unless the environment sets their own limits."""


class ProcessJob:
    def __init__(self, job: Job) -> None:
        call, threads = pickled(job.call), dict.fromkeys((*THREAD_LIMITS, "PJRT_NPROC"), str(job.threads))
        with job.log.open("ab") as log:
            self._process: Any = subprocess.Popen(
                interpreter(__name__),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=job.directory if job.directory.is_dir() else None,
                env=ENVIRONMENT | threads | dict(os.environ),
                start_new_session=True,  # Ctrl-C is the owner's to handle; and the job's children end with it
            )
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # `result` reports the death
            pickle.dump(call, self._process.stdin)
            self._process.stdin.flush()

    def done(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        with suppress(BrokenPipeError):
            self._process.stdin.close()

    def result(self) -> SwathError | None:
        """End whatever is left of the job, and return why it failed, if it did."""
        self.stop()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        code = self._process.wait()
        with self._process.stdout as pipe:
            os.set_blocking(pipe.fileno(), False)
            message = (pipe.read() or b"").decode(errors="replace")
        if message == "done":
            return None
        return (InputError if code == 2 else SwathError)(message or died(code))


class RayJob:
    def __init__(self, job: Job, options: Mapping[str, Any], shared: Path) -> None:
        self._ray = require("ray", "ray")
        self._task = self._ray.remote(_in_task).options(max_retries=0, **options).remote(job, shared)

    def done(self) -> bool:
        return bool(self._ray.wait([self._task], timeout=0)[0])

    def stop(self) -> None:
        self._ray.cancel(self._task)

    def result(self) -> SwathError | None:
        if not self.done():
            self._ray.cancel(self._task, force=True)
        try:
            return self._ray.get(self._task)  # type: ignore[no-any-return]
        except self._ray.exceptions.RayError as error:
            return SwathError(f"its Ray task failed: {error}")


def _in_task(job: Job, shared: Path) -> SwathError | None:
    if not shared.exists():
        return InputError(f"a Ray node cannot see {shared.parent}; choose a folder that all nodes share")
    with run_jobs([job], 1) as results:
        return next(results)[1]


@contextmanager
def run_jobs(
    jobs: Iterable[Job],
    at_once: int,
    launch: Callable[[Job], Any] = ProcessJob,
    should_stop: Callable[[int], bool] = lambda index: False,
) -> Iterator[Iterator[tuple[int, SwathError | None]]]:
    """Yields the index of each job as it ends, and why it failed if it did.

    On leaving, jobs that still run are told to stop and are waited for. Ctrl-C during that wait kills them.
    """
    running: dict[int, Any] = {}

    def results() -> Iterator[tuple[int, SwathError | None]]:
        waiting, stopped = enumerate(jobs), set[int]()
        for turn in count():
            for index, job in islice(waiting, at_once - len(running)):
                running[index] = launch(job)
            if not running:
                return
            time.sleep(POLL_SECONDS)
            for index in [x for x in running.keys() - stopped if turn % 5 == 0 and should_stop(x)]:
                running[index].stop()
                stopped.add(index)
            for index in [index for index, each in running.items() if each.done()]:
                yield index, running.pop(index).result()

    try:
        yield results()
    finally:
        with ExitStack() as ending:
            for each in running.values():
                ending.callback(each.result)
                each.stop()
            deadline = time.monotonic() + GRACE_SECONDS
            while not all(each.done() for each in running.values()) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)


@contextmanager
def interrupted_by_signals() -> Iterator[None]:
    """A signal to end raises `KeyboardInterrupt`. After that only Ctrl-C does, since the others come in bursts."""
    received = []

    def interrupt(number: int, frame: Any) -> None:
        received.append(number)
        if len(received) == 1 or number == signal.SIGINT:
            raise KeyboardInterrupt

    with ExitStack() as undo:
        for number in ending_signals():
            undo.callback(signal.signal, number, signal.signal(number, interrupt) or signal.SIG_DFL)
        yield


def serve() -> None:
    """The main function of a job's process. Its standard output carries only how it ended."""
    lifeline, outcome = os.fdopen(os.dup(0), "rb"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("swath").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        call = pickle.load(lifeline)
        threading.Thread(target=_watch, args=(os.dup(lifeline.fileno()),), daemon=True).start()
        pickle.loads(call)()
        code, message = 0, "done"
    except KeyboardInterrupt:
        code, message = 130, "it was interrupted"
    except Exception as error:
        traceback.print_exc()
        code = 2 if isinstance(error, InputError) else 1
        message = str(error) if isinstance(error, SwathError) else f"{type(error).__name__}: {error}"
    os.write(outcome, message.encode(errors="replace")[:4000])  # more could fill the pipe, which is read last
    sys.exit(code)


def _watch(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)
