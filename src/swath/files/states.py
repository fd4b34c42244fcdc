"""Nested state in one safetensors file: arrays as tensors, the rest as JSON in its header. Never pickle."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from swath.errors import DamagedFileError, InputError
from swath.files.atomic import replacing

FORMAT_VERSION = 2
MAX_TENSORS = 10_000
MAX_HEADER_TEXT = 10_000_000
"""safetensors refuses a header over 100 MB. So further arrays share one tensor, and a longer text gets one."""
_PACKED, _TEXT = "#packed", "#state"


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        value = np.require(value, value.dtype.newbyteorder("="), "C")
        if len(arrays) >= MAX_TENSORS and value.nbytes < 1 << 20:
            packed = arrays.setdefault(_PACKED, bytearray())
            packed += value.tobytes()
            return {"packed": [value.shape, value.dtype.str, len(packed) - value.nbytes]}
        is_free = name not in arrays and name not in ("__metadata__", _PACKED, _TEXT) and len(name) < 500
        arrays[key := name if is_free else f"{name[:500]}#{len(arrays)}"] = value
        return {"array": key}
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind != "f":
        return {"objects": _encode(value.tolist(), name, arrays)}
    if isinstance(value, dict):
        names = {key: f"{name}/{key}".lstrip("/") for key in value}
        return {"dict": [[_encode(k, name, arrays), _encode(v, names[k], arrays)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        parts = [_encode(part, f"{name}/{index}", arrays) for index, part in enumerate(value)]
        return parts if isinstance(value, list) else {"tuple": parts}
    if isinstance(value, np.number | np.bool_):
        return {"scalar": _encode(np.asarray(value), name, arrays)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(
        f"cannot save {name}, a {type(value).__name__}: state holds only dicts, lists, tuples, "
        "NumPy arrays, numbers, strings and None"
    )


def require_savable(state: Any, name: str = "") -> None:
    _encode(state, name, {})


def can_save(state: Any) -> bool:
    try:
        require_savable(state)
    except InputError:
        return False
    return True


def save_state(path: Path, state: Any) -> None:
    """Write dicts, lists, tuples, arrays, numbers, strings and None."""
    arrays: dict[str, Any] = {}
    text = json.dumps(_encode(state, "", arrays))
    if _PACKED in arrays:
        arrays[_PACKED] = np.frombuffer(arrays[_PACKED], np.uint8)
    if len(text) > MAX_HEADER_TEXT:
        arrays[_TEXT], text = np.frombuffer(text.encode(), np.uint8), ""
    header = {"format_version": str(FORMAT_VERSION), "state": text, "crc32": _checksum(text, arrays)}
    with replacing(path) as temporary:
        try:
            safetensors.numpy.save_file(arrays, temporary, metadata=header)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None


def load_state(path: Path) -> Any:
    """The inverse of `save_state`. Raises `DamagedFileError` unless every byte is as it was written."""

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(part) for part in value]
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return arrays[value["array"]]
        if "packed" in value:
            shape, dtype, offset = value["packed"]
            return np.ndarray(shape, dtype, arrays[_PACKED], offset).copy()
        if "scalar" in value:
            return decode(value["scalar"])[()]
        if "objects" in value:
            return np.fromiter(decode(value["objects"]), object)
        if "tuple" in value:
            return tuple(decode(value["tuple"]))
        return {decode(key): decode(part) for key, part in value["dict"]}

    try:
        with safetensors.safe_open(path, "np") as file:
            header = file.metadata() or {}
            if (version := int(header["format_version"])) <= FORMAT_VERSION:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                if _checksum(header["state"], arrays) != header["crc32"]:
                    raise ValueError("its checksum is wrong")
                return decode(json.loads(header["state"] or arrays[_TEXT].tobytes()))
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise DamagedFileError(f"{path} is damaged or is not a Swath file: {error}") from None
    raise InputError(f"{path} has format version {version}; this Swath reads up to {FORMAT_VERSION}, so upgrade it")


def _checksum(text: str, arrays: dict[str, Any]) -> str:
    total = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8), total)
    return str(total)
