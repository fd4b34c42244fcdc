"""`Noticeboard`: where the processes of a Ray job leave small values for each other."""

import uuid
from contextlib import ExitStack

from swath.sampling.backends.cluster import Connection


class Noticeboard:
    """A Ray actor. It has a module of its own so that its process imports no framework."""

    def __init__(self) -> None:
        self._notices: dict[str, bytes] = {}

    def post(self, key: str, value: bytes) -> None:
        self._notices[key] = value

    def read(self, key: str) -> bytes | None:
        return self._notices.get(key)


def put_up_noticeboard(connection: Connection, undo: ExitStack) -> str:
    """Start one that lasts until `undo` is closed, and return the name that `ray.get_actor` finds it by."""
    name, board_class = f"swath-{uuid.uuid4().hex}", connection.ray.remote(Noticeboard)
    board = board_class.options(name=name, num_cpus=0, runtime_env=connection.runtime_env).remote()
    undo.callback(connection.kill, board)
    return name
