"""`Host`: a worker's keeper in another process, which turns errors and hangs into replies."""

import json
import signal
import sys
import threading
import time
import traceback
from typing import Any

import cloudpickle

from swath.errors import EnvError, InputError, SwathError, WorkerError
from swath.sampling.backends import Failure

START_SECONDS = 120
"""The least time allowed for imports and for making envs."""
THREAD_LIMITS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
ENVIRONMENT = THREAD_LIMITS | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def pickled(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)  # type: ignore[no-any-return]
    except Exception as error:
        raise InputError(f"the env, policy and hooks must be picklable to reach a worker: {error}") from error


class Host:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._worker: Any = None
        self._thread: int | None = None
        self._last: tuple[Any, float] = None, 0.0

    @property
    def busy(self) -> bool:
        return self._thread is not None

    def call(self, method: str, arguments: bytes) -> Any:
        """Call one of the worker's methods. `start` makes the worker."""
        self._thread, self._last = threading.get_ident(), (None, time.monotonic())
        try:
            values = cloudpickle.loads(arguments)
            if method != "start":
                return getattr(self._worker, method)(*values)
            factory, index, policies, generation = values
            self._worker = factory(index, policies.get(), generation)
            return getattr(self._worker, "why_not_compiled", None)  # a learner or a shard has none
        except SwathError as error:
            cause = "" if error.__cause__ is None or isinstance(error, InputError) else _trace(error.__cause__)
            return Failure(type(error), f"{error}{cause}")
        except (Exception, SystemExit) as error:
            return Failure(WorkerError, f"{type(error).__name__}: {error}{_trace(error)}")
        finally:
            self._thread = None

    def hang(self) -> Failure | None:
        """Called now and then from another thread. A failure, if one env call has outlasted the timeout."""
        starting, envs, thread = self._worker is None, getattr(self._worker, "envs", None), self._thread
        calling = None if envs is None else envs.calling
        mark = None if envs is None else (envs.calls, calling)
        if thread is None or mark != self._last[0] or (calling is None and not starting):
            self._last = mark, time.monotonic()
        limit = max(self._timeout, START_SECONDS) if starting else self._timeout
        if thread is None or time.monotonic() - self._last[1] <= limit:
            return None
        stack = "".join(traceback.format_stack(sys._current_frames()[thread])[-6:])
        where = "making the envs" if envs is None else envs.where(calling)
        return Failure(EnvError, f"{where} has hung: no return within the timeout of {limit:g} s\n{stack.rstrip()}")

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()


def interpreter(module: str) -> list[str]:
    """The command of a fresh Python that finds what this one does, and calls the module's `serve`."""
    entry = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); from {module} import serve; serve()"
    return [sys.executable, "-P", "-c", entry, json.dumps([str(each) for each in sys.path])]


def died(code: int | None) -> str:
    cause = f" ({signal.strsignal(-code)})" if code is not None and code < 0 else ""
    return f"its process died with exit code {code}{cause}"


def unsendable(error: Exception) -> Failure:
    """For a reply that cannot be pickled."""
    return Failure(InputError, f"an info cannot be sent between processes ({error}); set keep_infos to false")


def silent(seconds: float) -> Failure:
    """For a worker whose watching thread cannot run either."""
    return Failure(WorkerError, f"hung: no sign of life for {seconds:.0f} s, past the timeout")


def _trace(error: BaseException) -> str:
    return "\n" + "".join(traceback.format_exception(error)).rstrip()
