"""Grid evaluations as heat maps that mark the trained range."""

import itertools
import math
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from swath.errors import InputError, suggest
from swath.evaluation.grids import Axis, Cell, GridEvaluation
from swath.files import atomic
from swath.nested import Array
from swath.reports.words import printable, range_text, ranges_text, return_text

MAX_PANELS = 12
MAX_LABELLED = 14
"""On a longer axis, cells have no room for numbers, and only some ticks are labelled."""
OUTLINE = "#e8590c"


@dataclass(frozen=True)
class _Panel:
    """Mean returns by row and column, NaN where no episode was played. A single row has no axis."""

    title: str
    columns: Axis
    rows: Axis | None
    means: Array
    trained: Array

    @property
    def inches(self) -> tuple[float, float]:
        """The width and height that its cells, labels and title need."""
        rows, columns = np.clip(self.means.shape, (1, 3), MAX_LABELLED)
        lines = self.title.split("\n")
        return 1.3 + max(0.62 * columns, 0.07 * max(map(len, lines))), 1.2 + 0.5 * rows + 0.17 * len(lines)


def save_heat_map(grids: GridEvaluation | Mapping[str, GridEvaluation], path: str | os.PathLike[str]) -> None:
    """Save a heat map of a grid evaluation, or of several by title on one colour scale. The suffix picks the format.

    The first parameter runs along the x axis, and the second along the y axis. Further parameters get a panel for each
    combination of their values. If those are too many, or the values were drawn at random, each panel averages over the
    other parameters.
    """
    path = atomic.destination(path)
    if (kind := path.suffix[1:].lower() or "png") not in (kinds := FigureCanvasBase.get_supported_filetypes()):
        raise InputError(f"cannot write {path}: there is no format {kind}; {suggest(kind, kinds)}")
    titled = grids if isinstance(grids, Mapping) else {"": grids}
    panels = [panel for title, grid in titled.items() for panel in _panels(printable(title), grid)]
    across = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    down = math.ceil(len(panels) / across)
    width, height = np.max([panel.inches for panel in panels], axis=0)
    means = np.concatenate([panel.means.ravel() for panel in panels])
    scale = Normalize(np.nanmin(means), np.nanmax(means))
    # A $ in a user's name would otherwise start a formula.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}):
        figure = Figure(figsize=(across * width + 1, down * height + 0.4), layout="constrained")
        plots = [figure.add_subplot(down, across, index + 1) for index in range(len(panels))]
        for plot, panel in zip(plots, panels, strict=True):
            _draw(plot, panel, scale)
        figure.colorbar(plots[0].images[0], ax=plots, label="mean return")
        marked = any(panel.trained.any() for panel in panels)
        label = "in the trained range" if marked else "in the trained range (no cell is)"
        key = Patch(fill=False, edgecolor=OUTLINE, linewidth=2, label=label)
        figure.legend(handles=[key], loc="outside lower center", frameon=False)
        with atomic.replacing(path) as temporary:
            figure.savefig(temporary, format=kind, dpi=130, bbox_inches="tight")


def _panels(title: str, grid: GridEvaluation) -> Iterator[_Panel]:
    everything = range(len(grid.axes))
    varied = [index for index in everything if len(grid.axes[index].ticks) > 1] or [0]
    shown = varied[:2]
    others = [index for index in everything if index not in shown]
    slices = math.prod(len(grid.axes[index].ticks) for index in others)
    if slices > (1 if grid.is_binned else MAX_PANELS):
        for some in itertools.combinations(varied, 2 if math.comb(len(varied), 2) <= MAX_PANELS else 1):
            yield _panel(f"{title}\nmean over the other parameters", grid, some, grid.cells)
        return
    for ticks in itertools.product(*(range(len(grid.axes[index].ticks)) for index in others)):
        fixed = [(grid.axes[index], tick) for index, tick in zip(others, ticks, strict=True)]
        names = (f"{_short(axis.name)} = {_tick(axis, tick)} {_note(axis)}" for axis, tick in fixed)
        cells = [cell for cell in grid.cells if tuple(cell.ticks[index] for index in others) == ticks]
        inside = all(axis.was_trained(tick) for axis, tick in fixed)
        yield _panel("\n".join([title, *names]), grid, shown, cells, inside)


def _panel(
    title: str, grid: GridEvaluation, shown: Sequence[int], cells: Sequence[Cell], inside: bool = True
) -> _Panel:
    axes = [grid.axes[index] for index in shown]
    returns: dict[tuple[int, ...], list[float]] = {}
    for cell in cells:
        returns.setdefault(tuple(cell.ticks[index] for index in shown), []).extend(cell.returns)
    shape = [len(axis.ticks) for axis in axes]
    means, trained = np.full(shape, np.nan), np.zeros(shape, bool)
    for ticks in np.ndindex(*shape):
        means[ticks] = fmean(returns.get(ticks, [math.nan]))
        trained[ticks] = inside and grid.others_trained and all(map(Axis.was_trained, axes, ticks))
    rows = axes[1] if len(axes) > 1 else None
    return _Panel(title.strip(), axes[0], rows, np.atleast_2d(means.T), np.atleast_2d(trained.T))


def _draw(plot: Axes, panel: _Panel, scale: Normalize) -> None:
    colours = matplotlib.colormaps["Blues"].with_extremes(bad="0.85")
    plot.imshow(panel.means, colours, scale, aspect="auto", origin="lower", interpolation="nearest")
    plot.set_title(panel.title, fontsize=9)
    roomy = max(panel.means.shape) <= MAX_LABELLED
    for (row, column), mean in np.ndenumerate(panel.means):
        if roomy:
            text = "none" if math.isnan(mean) else return_text(mean)
            plot.text(column, row, text, ha="center", va="center", color="white" if scale(mean) > 0.6 else "black")
        if panel.trained[row, column]:
            corner, thickness = (column - 0.46, row - 0.45), 2 if roomy else 0.8
            plot.add_patch(Rectangle(corner, 0.92, 0.9, fill=False, edgecolor=OUTLINE, linewidth=thickness))
    plot.set_yticks([])
    for side, axis in ((plot.xaxis, panel.columns), (plot.yaxis, panel.rows)):
        if axis is not None:
            ticks = range(0, len(axis.ticks), math.ceil(len(axis.ticks) / MAX_LABELLED))
            labels = [_tick(axis, tick) for tick in ticks]
            if side is plot.xaxis and max(map(len, labels)) > 7:
                side.set_ticks(ticks, labels, rotation=30, ha="right")
            else:
                side.set_ticks(ticks, labels)
            side.set_label_text(f"{_short(axis.name)}\n{_note(axis)}")
            for tick, label in zip(ticks, side.get_ticklabels(), strict=True):
                label.set(**{"color": OUTLINE, "weight": "bold"} if axis.was_trained(tick) else {})


def _tick(axis: Axis, tick: int) -> str:
    return _short(range_text(*axis.ticks[tick]))


def _note(axis: Axis) -> str:
    return f"(trained: {textwrap.shorten(ranges_text(axis.trained), 40, placeholder=' …')})"


def _short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= 32 else f"{text[:31]}…"
