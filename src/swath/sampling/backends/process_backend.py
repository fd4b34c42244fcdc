"""Workers in processes of their own.

Each is a fresh interpreter on this module. `spawn` and `forkserver` would rerun the user's script and
all that it imports, and `fork` can deadlock once JAX has started its threads.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any

import cloudpickle

from swath.errors import InputError, WorkerError
from swath.sampling.backends import Failure
from swath.sampling.backends.channel import Channel
from swath.sampling.backends.host import (
    ENVIRONMENT,
    START_SECONDS,
    Host,
    died,
    interpreter,
    pickled,
    silent,
    unsendable,
)

PULSE_SECONDS = 0.2
GRACE_SECONDS = 3.0


@dataclass
class _Child:
    process: subprocess.Popen[bytes]
    channel: Channel
    started: bool = False
    heard: float = 0.0
    """When it was last given a call, or gave a sign of life."""


class Backend:
    def __init__(self, timeout: float) -> None:
        if os.name != "posix":
            raise InputError("the process backend needs Linux or macOS; use local or ray")
        self._timeout = timeout
        self.children: dict[int, _Child] = {}

    def start(self, index: int, factory: Any, policies: Any, generation: int) -> None:
        recipe = pickled((factory, index, policies, generation))
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [*interpreter(__name__), str(theirs.fileno()), str(self._timeout)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,  # what an env prints must not spoil the driver's own output
                env=os.environ | ENVIRONMENT,
                start_new_session=True,  # Ctrl-C is the driver's to handle; and an env's children end with it
            )
        self.children[index] = _Child(process, Channel(ours.detach()))
        self._send(index, "start", recipe)

    def send(self, index: int, method: str, *arguments: Any) -> None:
        self._send(index, method, pickled(arguments))

    def share(self, value: Any) -> Any:
        return _Pickled(pickled(value))

    def wait(self, indices: Collection[int]) -> tuple[int, Any]:
        while True:
            ready = wait([self.children[index].channel.connection for index in indices], PULSE_SECONDS * 5)
            for index in indices:
                child = self.children[index]
                quiet = time.monotonic() - child.heard
                if child.channel.connection in ready:
                    try:
                        is_reply, reply = child.channel.receive()
                    except (EOFError, OSError):
                        return index, self._death(child)
                    if is_reply:
                        child.started = True
                        return index, reply
                    child.heard = time.monotonic()
                elif child.process.poll() is not None:  # a child of the env may be holding the socket open
                    return index, self._death(child)
                elif quiet > GRACE_SECONDS + (self._timeout if child.started else max(self._timeout, START_SECONDS)):
                    return index, silent(quiet)

    def stop(self, index: int) -> None:
        child = self.children.pop(index)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.process.pid, signal.SIGKILL)
        child.process.wait()
        child.channel.close()

    def close(self) -> None:
        """Idle workers get a moment to close their envs."""
        deadline = time.monotonic() + GRACE_SECONDS
        try:
            for child in self.children.values():
                child.channel.close()
            for child in self.children.values():
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(max(deadline - time.monotonic(), 0))
        finally:
            for index in list(self.children):
                self.stop(index)

    def _send(self, index: int, method: str, arguments: bytes) -> None:
        with suppress(OSError):  # `wait` reports a dead worker
            self.children[index].channel.send((method, arguments))
        self.children[index].heard = time.monotonic()

    @staticmethod
    def _death(child: _Child) -> Failure:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(GRACE_SECONDS)
        return Failure(WorkerError, died(child.process.returncode))


@dataclass
class _Pickled:
    data: bytes

    def get(self) -> Any:
        return cloudpickle.loads(self.data)


def serve() -> None:
    """The main function of a worker's process."""
    channel, host = Channel(int(sys.argv[2])), Host(float(sys.argv[3]))
    os.set_inheritable(int(sys.argv[2]), False)
    threading.Thread(target=_watch, args=(channel, host, os.getppid()), daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            reply = host.call(*channel.receive())
            try:
                channel.send((True, reply))
            except (TypeError, AttributeError, cloudpickle.pickle.PicklingError) as error:
                channel.send((True, unsendable(error)))
    try:
        host.close()
        sys.stdout.flush()
    finally:
        os.killpg(0, signal.SIGKILL)  # with whatever the envs have started and left running


def _watch(channel: Channel, host: Host, parent: int) -> None:
    """Tell the driver that this worker lives or that its env hangs, and end it if the driver has gone."""
    with suppress(OSError):
        while os.getppid() == parent:
            time.sleep(PULSE_SECONDS)
            if (failure := host.hang()) or host.busy:
                channel.send((failure is not None, failure))
    os.killpg(0, signal.SIGKILL)
