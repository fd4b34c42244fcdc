"""The text of a file that a person saved, whichever editor and system they used."""

import codecs
import re
from pathlib import Path

from swath.errors import InputError, suggest

MAX_BYTES = 2**20

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Without a mark, the zero bytes around the first character, which is ASCII, tell the encoding.
_ZEROS = {
    rb"\0\0\0[^\0]": "utf-32-be",
    rb"[^\0]\0\0\0": "utf-32-le",
    rb"\0[^\0]": "utf-16-be",
    rb"[^\0]\0": "utf-16-le",
}
_CONTROL = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_LOOK_ALIKES = str.maketrans(
    dict.fromkeys("\f\xa0\u2002\u2003\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\x85\u2028\u2029\r", "\n")
    | dict.fromkeys("\ufeff\u200b\u200e\u200f\u2060", "")
)


def read_text(path: Path) -> str:
    """A file's text, with plain spaces and newlines in place of the characters that look like them."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {_why_unreadable(path, error)}") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: the file is over 1 MB, too large for a file of settings")
    try:
        text = _decode(raw)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not text; expected YAML or JSON") from None
    text = plain_text(text.rstrip("\0\x1a"))
    if found := _CONTROL.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{path}:{line}: this is not text (it holds {found[0]!r}); expected YAML or JSON")
    return text


def plain_text(text: str) -> str:
    """The same text without the invisible characters that come with pasting from a page."""
    return text.replace("\r\n", "\n").translate(_LOOK_ALIKES)


def _decode(raw: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if raw.startswith(mark):
            return raw.decode(encoding)
    for zeros, encoding in _ZEROS.items():
        if re.match(zeros, raw):
            return raw.decode(encoding)
    try:
        return raw.decode("utf-8")
    except UnicodeDecodeError:
        return raw.removeprefix(codecs.BOM_UTF8).decode("cp1252")


def _why_unreadable(path: Path, error: OSError) -> str:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        is_folder = isinstance(error, IsADirectoryError | PermissionError) and path.is_dir()
        return "this is a folder; expected a file" if is_folder else f"cannot read it: {error.strerror}"
    if not path.parent.is_dir():
        return f"no such folder: {path.parent}"
    hint = suggest(path.name, (each.name for each in path.parent.iterdir()))
    return f"no such file; {hint}" if hint.endswith("?") else "no such file"
