"""Closing envs, with a bound on the wait."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from swath.errors import EnvError

NAMED_AFTER, GIVEN_UP_AFTER = 2.0, 10.0
"""Seconds. The first is within the time that a backend gives its workers to close."""
log = logging.getLogger("swath")


class _GivenUp(BaseException):
    """Passes through an env's `except Exception`."""


@contextmanager
def closing_env(env: Any, name: str) -> Iterator[Any]:
    try:
        yield env
    finally:
        close_envs({name: env} if hasattr(env, "close") else {})


def close_envs(envs: Mapping[str, Any]) -> None:
    """Close each named env whatever the others do. Once one has hung, the rest get only a moment each."""
    failures, period, patience = [], NAMED_AFTER, GIVEN_UP_AFTER

    def close(name: str) -> None:
        try:
            envs[name].close()
        except Exception as error:
            failures.append((name, error))

    def overdue(name: str, began: float, *_: Any) -> None:
        if (waited := time.monotonic() - began) >= patience:
            raise _GivenUp
        if waited < 2 * period:
            log.warning("%s hangs in close(); it is given up after %g s", name, patience)

    for name in envs:
        try:
            _watched(partial(close, name), partial(overdue, name, time.monotonic()), period)
        except _GivenUp:
            period = patience = NAMED_AFTER / 10
    for name, error in failures:
        raise EnvError(f"{name} raised {type(error).__name__} in close(): {error}") from error


def _watched(call: Callable[[], None], check: Callable[..., None], period: float) -> None:
    """An OpenGL context or a window must be closed by its own thread, so another is used only if no alarm can be."""
    if threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):
        handler, timer = signal.signal(signal.SIGALRM, check), signal.setitimer(signal.ITIMER_REAL, period, period)
        try:
            call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
    else:
        (thread := threading.Thread(target=call, daemon=True)).start()
        thread.join(period)
        while thread.is_alive():
            check()
            thread.join(period)
