"""The text of a file that a person saved."""

import json
from pathlib import Path

from swath.errors import InputError, suggest

MAX_BYTES = 2**20


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32. A stray byte, harmless in a comment, becomes a surrogate."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {_why_unreadable(path, error)}") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: the file is over 1 MB, too large for a file of settings")
    try:
        return raw.decode(json.detect_encoding(raw), "surrogateescape").rstrip("\0\x1a")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not {error.encoding.upper()} text; save the file in UTF-8") from None


def _why_unreadable(path: Path, error: OSError) -> str:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        is_folder = isinstance(error, IsADirectoryError | PermissionError) and path.is_dir()
        return "this is a folder; expected a file" if is_folder else f"cannot read it: {error.strerror}"
    if not path.parent.is_dir():
        return f"no such folder: {path.parent}"
    hint = suggest(path.name, (each.name for each in path.parent.iterdir()))
    return f"no such file; {hint}" if hint.endswith("?") else "no such file"
