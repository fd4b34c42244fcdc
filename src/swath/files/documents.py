"""YAML and JSON that users write, read as plain data that remembers its lines, and written back."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swath.errors import InputError
from swath.files.parsing import WORDS, Keys, parse
from swath.files.text import plain_text, read_text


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
    text = read_text(Path(path).expanduser())
    if fenced := re.fullmatch(r"(\s*+)```\w*+(.*\n)```\s*+", text, re.DOTALL):  # pasted from Markdown
        text = fenced[1] + fenced[2]
    data, lines = parse(text, str(path))
    return Document({} if data is None else data, str(path), lines)


def parse_value(text: str) -> Any:
    """The value that `text` has on the right of a key in a file: `3e-4`, `[64, 64]`, `{uniform: [1, 2]}`."""
    try:
        return parse(plain_text(text), "")[0]
    except InputError as error:
        raise InputError(f"cannot read the value {text[:80]!r}: {error}") from None


def write_document(data: Any) -> str:
    """YAML that `read_document` reads back as equal data. Tuples become lists."""
    return "".join(f"{line}\n" for line in _block(data))


def _block(data: Any) -> list[str]:
    if _fits_a_line(data):
        return [_flow(data)]
    lines = []
    if isinstance(data, Mapping):
        for key, value in data.items():
            if _fits_a_line(value):
                lines.append(f"{_flow(key)}: {_flow(value)}")
            else:
                lines += [f"{_flow(key)}:", *(f"  {line}" for line in _block(value))]
    else:
        for first, *rest in map(_block, data):
            lines += [f"- {first}", *(f"  {line}" for line in rest)]
    return lines


def _fits_a_line(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return all(map(_fits_a_line, data))
    return not (isinstance(data, Mapping) and data)


def _flow(data: Any) -> str:
    if isinstance(data, list | tuple):
        return f"[{', '.join(map(_flow, data))}]"
    if isinstance(data, float):
        return repr(float(data)).replace("inf", ".inf").replace("nan", ".nan")
    if isinstance(data, str):
        # Readers of YAML 1.1 take yes, no, on and off for booleans.
        is_word = data.lower() in {*WORDS, "yes", "no", "on", "off"}
        if re.fullmatch(r"[A-Za-z_][\w./-]*(?::\w[\w./-]*)*", data) and not is_word:
            return data
        return json.dumps(data, ensure_ascii=not data.isprintable())
    if data is None or isinstance(data, int | Mapping):
        return json.dumps(data)
    raise InputError(f"cannot write {data!r} to a file; expected numbers, text, lists and mappings")
