"""Plain data as YAML that reads back the same."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from swath.errors import InputError
from swath.files.documents import parse_value
from swath.files.tags import TAGS
from swath.files.text import MAX_BYTES

_NESTS = (Mapping, list, tuple, set, frozenset)


def write_document(data: Any) -> str:
    """YAML that `read_document` reads back, exactly if the data `is_writable`. A subclass is written as its parent."""
    return "".join(f"{line}\n" for line in _block(data))


def is_writable(value: Any) -> bool:
    """Whether a file of just this value reads back equal, and of the same types throughout."""
    try:
        sizes = (len(x) if isinstance(x, str | bytes) else x.size if type(x) is np.ndarray else 2 for x in _walk(value))
        if any(size > MAX_BYTES for size in accumulate(sizes)):
            return False
        if len((text := write_document(value)).encode()) > MAX_BYTES:
            return False
        pairs = zip(_walk(value), _walk(parse_value(text)), strict=True)
        return all(type(a) is type(b) and (isinstance(a, _NESTS) or repr(a) == repr(b)) for a, b in pairs)
    except (ValueError, RecursionError):
        return False


def _walk(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, _NESTS):
        parts = sorted(value, key=_flow) if isinstance(value, set | frozenset) else value
        for part in (*value, *value.values()) if isinstance(value, Mapping) else parts:
            yield from _walk(part)


def _block(data: Any) -> list[str]:
    if _fits_a_line(data):
        return [_flow(data)]
    lines = []
    if isinstance(data, Mapping):
        for key, value in data.items():
            if _fits_a_line(value):
                lines += f"{_key(key)}: {_flow(value)}".split("\n")
            else:
                lines += [*f"{_key(key)}:".split("\n"), *(f"  {line}" for line in _block(value))]
    else:
        for first, *rest in map(_block, data):
            lines += [f"- {first}", *(f"  {line}" for line in rest)]
    return lines


def _fits_a_line(data: Any) -> bool:
    return all(map(_fits_a_line, data)) if isinstance(data, list) else not (isinstance(data, Mapping) and data)


def _key(key: Any, gap: str = "\n") -> str:
    """YAML looks no further than 1,024 characters for a key's colon, unless ? announces the key."""
    return text if len(text := _flow(key)) < 1000 else f"? {text}{gap}"


def _flow(data: Any) -> str:
    if isinstance(data, np.ndarray | np.generic) and data.dtype.char in "OVgG":
        raise InputError(f"cannot write NumPy data of the dtype {data.dtype} to a file")
    for tag, (kind, _, _, plain) in TAGS.items():
        if isinstance(data, kind):
            return f"{tag} {_flow(plain(data))}"
    if isinstance(data, list):
        return f"[{', '.join(map(_flow, data))}]"
    if isinstance(data, Mapping):
        return "{" + ", ".join(f"{_key(key, ' ')}: {_flow(value)}" for key, value in data.items()) + "}"
    if isinstance(data, bytes):
        return f'!!binary "{base64.b64encode(data).decode()}"'
    if isinstance(data, float):
        return repr(float(data)).replace("inf", ".inf").replace("nan", ".nan")
    if isinstance(data, str):
        # Readers of YAML 1.1 take yes, no, on and off for booleans.
        is_word = data.lower() in ("null", "true", "false", "yes", "no", "on", "off")
        if re.fullmatch(r"[A-Za-z_][\w./-]*(?::\w[\w./-]*)*", data) and not is_word:
            return str.__str__(data)
        return json.dumps(data, ensure_ascii=not data.isprintable())
    if data is None or isinstance(data, int):
        return json.dumps(data)
    raise InputError(f"cannot write a {type(data).__name__} to a file; expected numbers, text, lists and mappings")
