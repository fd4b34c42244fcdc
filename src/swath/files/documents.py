"""YAML and JSON that users write, read as plain data that remembers its lines."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swath.errors import InputError
from swath.files.parsing import Keys, parse
from swath.files.text import read_text


@dataclass(frozen=True)
class Document:
    """Plain data and where it came from. `lines` maps a path of keys and list indices to its line."""

    data: Any
    source: str = ""
    lines: Mapping[Keys, int] = field(default_factory=dict, repr=False)

    def where(self, *keys: Any) -> str:
        """The place of a key path, as `file.yaml:7`, or of its nearest ancestor that has one."""
        for length in range(len(keys), -1, -1):
            if self.source and keys[:length] in self.lines:
                return f"{self.source}:{self.lines[keys[:length]]}"
        return self.source

    def error(self, keys: Keys, message: str) -> InputError:
        """An error to raise about the value at a key path."""
        place = self.where(*keys)
        return InputError(f"{place}: {message}" if place else message)

    def section(self, *keys: Any) -> "Document":
        """The part at a key path, with its lines."""
        data, depth = self.data, len(keys)
        for key in keys:
            data = data[key]
        lines = {path[depth:]: line for path, line in self.lines.items() if path[:depth] == keys}
        above = [self.lines[keys[:length]] for length in range(depth) if keys[:length] in self.lines]
        return Document(data, self.source, {(): above[-1]} | lines if above else lines)


def read_document(path: str | os.PathLike[str]) -> Document:
    """Read a YAML or JSON file. An empty file is an empty mapping."""
    data, lines = parse(read_text(Path(path).expanduser()), str(path))
    return Document({} if data is None else data, str(path), lines)


def parse_value(text: str) -> Any:
    """The value that `text` has on the right of a key in a file: `3e-4`, `[64, 64]`, `{uniform: [1, 2]}`."""
    try:
        return parse(text, "")[0]
    except InputError as error:
        raise InputError(f"cannot read the value {text[:80]!r}: {error}") from None
