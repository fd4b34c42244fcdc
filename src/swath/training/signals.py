"""Ending a run in good order when the process is told to end."""

import faulthandler
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from swath.training.run import Run

GRACE_SECONDS = 5
_OTHER_ENDINGS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGALRM, signal.SIGXCPU, signal.SIGUSR1, signal.SIGUSR2)
"""Terminals and schedulers send these, maybe several times."""


def ending_signals() -> list[signal.Signals]:
    """Those to handle: none that nohup ignores or that the program has a use for, and none off the main thread."""
    others = (each for each in _OTHER_ENDINGS if signal.getsignal(each) is signal.SIG_DFL)
    return [signal.SIGINT, signal.SIGTERM, *others] if threading.current_thread() is threading.main_thread() else []


def _give_signals_a_stack() -> None:
    """oneDNN's matrix product, which JAX calls, points the stack at the heap while it runs, and a signal that came
    then would overwrite other data. Python's handlers use a stack of their own if there is one, and this makes it.
    """
    if not faulthandler.is_enabled():
        faulthandler.enable(2)
        faulthandler.disable()


@contextmanager
def stopping_on_signals(run: Run) -> Iterator[None]:
    """The first signal lets the present update finish and be saved. A second Ctrl-C stops at once.

    So does a later SIGTERM, but not one that is merely passed on by a parent which got it too. Envs that keep the run
    waiting for longer than usual are given up, since a kill may follow.
    """
    main, over, overdue = threading.main_thread(), threading.Event(), threading.Event()
    began = 0.0

    def handle(number: int, frame: Any) -> None:
        nonlocal began
        if overdue.is_set():
            overdue.clear()
            if run.wait is not None:
                raise KeyboardInterrupt
        elif not run.interrupted:
            run.interrupted, began = True, time.monotonic()
            watcher.start()
        elif number == signal.SIGINT or (number == signal.SIGTERM and time.monotonic() - began > 1):
            raise KeyboardInterrupt

    def watch() -> None:
        while not over.wait(0.2):
            if (usual := run.wait) is not None and time.monotonic() - began > GRACE_SECONDS + 2 * usual:
                overdue.set()
                signal.pthread_kill(main.ident or 0, signal.SIGINT)

    if threading.current_thread() is main:
        _give_signals_a_stack()
    watcher = threading.Thread(target=watch, daemon=True)
    before = {number: signal.signal(number, handle) for number in ending_signals()}
    try:
        yield
    finally:
        over.set()
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if watcher.is_alive():
            watcher.join()  # it holds the run, and a thread that frees tensors while Python exits aborts the process
