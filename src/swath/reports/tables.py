"""A grid evaluation as a table for a terminal."""

from statistics import pstdev

from swath.evaluation.grids import GridEvaluation
from swath.reports.words import aligned, printable, range_text, ranges_text, return_text


def grid_table(grid: GridEvaluation) -> str:
    """One row for each cell, and under them what each parameter was in training."""
    rows = [[*(printable(axis.name) for axis in grid.axes), "return", "deviation", "episodes", "trained"]]
    for cell in grid.cells:
        ticks = [range_text(*axis.ticks[tick]) for axis, tick in zip(grid.axes, cell.ticks, strict=True)]
        returns = [return_text(cell.return_mean), return_text(pstdev(cell.returns)), str(len(cell.returns))]
        rows.append([*ticks, *returns, "yes" if cell.trained else ""])
    trained = "; ".join(f"{printable(axis.name)} {ranges_text(axis.trained)}" for axis in grid.axes)
    return "\n".join([*aligned(rows, str.rjust), f"Trained on: {trained}", f"Worst tenth: {grid.worst_tenth}"])
