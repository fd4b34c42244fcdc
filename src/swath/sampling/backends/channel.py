"""`Channel`: messages between two processes of one machine."""

import mmap
import os
import pickle
import socket
import tempfile
import threading
import weakref
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

LARGE = 1 << 18
"""Arrays of this many bytes go through shared memory."""
_mapped: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


def pickled_apart(value: Any) -> tuple[bytes, list[memoryview]]:
    """A pickle, and the memory of the large arrays that it leaves out."""
    buffers: list[memoryview] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if not (small := buffer.raw().nbytes < LARGE):
            buffers.append(buffer.raw())
        return small

    return cloudpickle.dumps(value, protocol=5, buffer_callback=keep_in_band), buffers


class Channel:
    """A large array is copied once, into an anonymous file that the receiver maps.

    The file has no name, so nothing is left behind however either side ends.
    """

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)  # whatever default timeout the program has set
        self.connection = Connection(os.dup(descriptor))
        self._sending = threading.Lock()

    def send(self, message: Any) -> None:
        body, buffers = pickled_apart(message)
        with self._sending:
            self.connection.send(([len(each) for each in buffers], body))
            if buffers:
                memory = hasattr(os, "memfd_create")
                with os.fdopen(os.memfd_create("swath"), "wb") if memory else tempfile.TemporaryFile() as file:
                    for each in buffers:
                        file.write(each)
                        file.write(bytes(-len(each) % 64))
                    file.flush()
                    socket.send_fds(self._socket, [b"."], [file.fileno()])

    def receive(self) -> Any:
        """Raises EOFError or OSError if the other side has gone."""
        sizes, body = self.connection.recv()
        buffers, start = [], 0
        if sizes:
            if not (descriptors := socket.recv_fds(self._socket, 1, 1)[1]):
                raise EOFError
            with os.fdopen(descriptors[0], "rb+") as file:
                _mapped.add(memory := mmap.mmap(file.fileno(), 0))
            # Each mapping holds a descriptor. Someone who keeps many batches gets copies, not an error.
            view = memoryview(memory if len(_mapped) < 128 else bytearray(memory))
            for size in sizes:
                buffers.append(view[start : start + size])
                start += size + -size % 64
        return pickle.loads(body, buffers=buffers)

    def close(self) -> None:
        self.connection.close()
        self._socket.close()
