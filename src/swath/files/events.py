"""TensorBoard event files with scalars.

The libraries that write them import PyTorch or TensorFlow whenever one is installed, which takes seconds.
Scalars need only a few protocol-buffer fields inside checksummed records.
"""

import struct
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path


class EventFile:
    """TensorBoard drops what earlier files hold from `first_step` on, as a resumed run needs."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.swath"
        self._append(0, _field(3, b"brain.Event:2"))  # file_version
        self._append(first_step, _field(7, b"\x08\x01"))  # session_log with the status START

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        values = (_field(1, name.encode()) + b"\x15" + _float32(value) for name, value in scalars.items())
        self._append(step, _field(5, b"".join(_field(1, value) for value in values)))  # summary

    def _append(self, step: int, content: bytes) -> None:
        event = b"\x09" + struct.pack("<d", time.time()) + b"\x10" + _varint(step) + content
        length = struct.pack("<Q", len(event))
        with self._path.open("ab") as file:
            file.write(length + _checksum(length) + event + _checksum(event))


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _float32(value: float) -> bytes:
    return struct.pack("<f", max(min(value, 3e38), -3e38))


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as the record format has it."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ (0x82F63B78 if entry & 1 else 0) for entry in table]
    return table
