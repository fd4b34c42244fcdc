"""Writing files so that a kill or a full disk leaves the old version whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from swath.errors import InputError


def destination(given: str | os.PathLike[str]) -> Path:
    """Where a user wants a file written. Ask before the work of making it, to refuse a hopeless place early."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"expected the path of a file to write, not {given!r:.80}")
    path = Path(given).expanduser().absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {given}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write; it becomes `path` once the block ends and the data is on disk."""
    temporary = path.with_name(f".{path.name}.partial")
    try:
        temporary.touch()
        mode = temporary.stat().st_mode  # as the umask has it; some writers would leave a file private
        yield temporary
        temporary.chmod(mode)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno is not None:  # a full disk's error names no file, and any other the temporary one
            error.filename = str(path) if error.filename in (None, str(temporary)) else error.filename
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
