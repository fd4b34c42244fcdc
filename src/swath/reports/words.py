"""Values, ranges and tables as short texts that are safe to print."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def printable(text: object) -> str:
    """A user's text, with any control character written out so that it cannot steer a terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def value_text(value: Any, digits: int = 10) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{float(f'{value:.{digits}g}'):.12g}" if isinstance(value, float) else printable(value)


def digits_for(low: float, high: float) -> int:
    """How many it takes to tell the ends of a range well apart, and at least three."""
    return next((n for n in range(3, 12) if high - low > 5 * 10 ** (1 - n) * max(abs(low), abs(high))), 12)


def range_text(low: Any, high: Any, digits: int = 3) -> str:
    if low == high:
        return value_text(low)
    digits = max(digits, digits_for(low, high))
    return f"{value_text(low, digits)} to {value_text(high, digits)}"


def ranges_text(ranges: Iterable[tuple[Any, Any]]) -> str:
    """Ranges in rising order. Those that overlap are joined."""
    joined: list[tuple[Any, Any]] = []
    for low, high in ranges:
        if joined and not isinstance(low, str) and not isinstance(joined[-1][1], str) and low <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return ", ".join(range_text(*each, 6) for each in joined) or "unknown"


def return_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def setting_text(value: Any) -> str:
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def assignment(key: str, value: Any) -> str:
    """Text that reads as another value, such as "1", keeps its quotes."""
    plain = isinstance(value, str) and value[:1].isalpha() and value not in ("true", "false", "null")
    return printable(f"{key}={value if plain else json.dumps(value, ensure_ascii=False)}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def aligned(rows: Sequence[Sequence[str]], pad: Callable[[str, int], str] = str.ljust) -> list[str]:
    """The lines of a table."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(pad, row, widths)).rstrip() for row in rows]


def short_number(value: float, digits: int = 6) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.{digits}g}{suffix}"
    return f"{value:.{digits}g}"
