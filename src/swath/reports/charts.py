"""Curves and intervals as inline SVG. Colours and fonts come from the page's style sheet."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from swath.evaluation.estimates import Estimate
from swath.reports.comparison import Curve
from swath.reports.words import short_number

COLOURS = 8
_WIDTH, _HEIGHT, _STRIP_WIDTH = 520, 290, 400


@dataclass(frozen=True)
class Scale:
    """From values to pixels."""

    low: float
    high: float
    start: float
    end: float

    @staticmethod
    def around(values: Iterable[float], start: float, end: float, margin: float = 0.05) -> "Scale":
        low, high = min(values := list(values)), max(values)
        flat = high - low <= 1e-9 * max(abs(low), abs(high))
        room = max(abs(high) / 10, 1) if flat else margin * (high - low)
        return Scale(low - room, high + room, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, least_step: float = 0) -> list[float]:
        """At most seven round values."""
        rough = max((self.high - self.low) / 6, least_step)
        step = next(x for n in (1, 2, 5, 10) if (x := n * 10.0 ** math.floor(math.log10(rough))) >= rough)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def style_of(index: int) -> str:
    """A group's classes. Once the colours are used up, they come round again with dashes."""
    return f"c{index % COLOURS} d{index // COLOURS % 3}"


def line_chart(curves: Sequence[tuple[int, str, Curve]], across: str, up: str, stepped: bool = False) -> str:
    """Curves with their groups' indices and names. `stepped` is for whole numbers that hold until they change."""
    x = Scale.around([0, *(curve.x[-1] for *_, curve in curves)], 68, _WIDTH - 18, margin=0)
    y = Scale.around([v for *_, c in curves for v in (*c.y, *(c.low or ()), *(c.high or ()))], _HEIGHT - 42, 8)
    parts = [_grid_line(x.start, y(t), x.end, y(t)) + _text(x.start - 7, y(t) + 4, t, "end") for t in y.ticks(stepped)]
    parts += [_grid_line(x(t), y.start, x(t), y.end) + _text(x(t), y.start + 16, t) for t in x.ticks()]
    parts.append(_text((x.start + x.end) / 2, _HEIGHT - 6, across))
    parts.append(f'<g transform="rotate(-90)">{_text(-(y.start + y.end) / 2, 12, up)}</g>')

    def points(curve: Curve, values: Sequence[float]) -> list[str]:
        pairs = list(zip(map(x, curve.x), map(y, values), strict=True))
        held = [(a, b) for index, pair in enumerate(pairs) for a, b in ((pair[0], pairs[max(index - 1, 0)][1]), pair)]
        return [f"{a},{b}" for a, b in (held if stepped or len(pairs) == 1 else pairs)]

    for index, name, curve in curves:
        edges = [*points(curve, curve.low), *points(curve, curve.high)[::-1]] if curve.low and curve.high else []
        dots = f'<circle cx="{x(curve.x[0])}" cy="{y(curve.y[0])}" r="4"/>' if len(curve.x) == 1 else ""
        parts.append(
            f'<g class="curve {style_of(index)}"><title>{escape(name)}</title>'
            f'<polygon points="{" ".join(edges)}"/><polyline points="{" ".join(points(curve, curve.y))}"/>{dots}</g>'
        )
    return _svg(parts, _WIDTH, _HEIGHT, f"{up} against {across}")


def interval_strips(rows: Sequence[tuple[Estimate, Sequence[float]]]) -> list[str]:
    """An axis, then a strip for each estimate and the scores behind it, all on one scale."""
    values = [v for each, scores in rows for v in (each.value, each.low, each.high, *scores) if v is not None]
    x = Scale.around(values, 16, _STRIP_WIDTH - 16)
    strips = [_svg([_text(x(tick), 12, tick) for tick in x.ticks()], _STRIP_WIDTH, 16, "score")]
    for estimate, scores in rows:
        parts = [_grid_line(x(tick), 0, x(tick), 28) for tick in x.ticks()]
        if estimate.low is not None and estimate.high is not None:
            parts.append(f'<path class="interval" d="M{x(estimate.low)},14H{x(estimate.high)}"/>')
        parts += [f'<circle cx="{x(score)}" cy="14" r="2.5"/>' for score in scores]
        parts.append(f'<path class="middle" d="M{x(estimate.value)},4v20"/>')
        strips.append(_svg(parts, _STRIP_WIDTH, 28, "interval"))
    return strips


def share_strip(share: float) -> str:
    return _svg([f'<path class="interval" d="M0,14H{share * _STRIP_WIDTH:.1f}"/>'], _STRIP_WIDTH, 28, "share")


def _svg(parts: Sequence[str], width: int, height: int, label: str) -> str:
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(label)}">{"".join(parts)}</svg>'


def _grid_line(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path class="grid" d="M{x1},{y1}L{x2},{y2}"/>'


def _text(x: float, y: float, text: str | float, anchor: str = "middle") -> str:
    shown = escape(text) if isinstance(text, str) else short_number(text)
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{shown}</text>'
