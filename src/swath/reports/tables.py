"""A grid evaluation and a match as tables for a terminal."""

from statistics import pstdev

from swath.evaluation.grids import GridEvaluation
from swath.evaluation.matches import Match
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


def match_table(match: Match) -> str:
    """The ratings, and beside each entrant its wins, draws and losses against each of the others."""
    rows = [["", "entrant", "rating", "95% interval", *(f"vs #{n}" for n in range(1, len(match.ratings) + 1))]]
    for number, (name, rating) in enumerate(match.ratings.items(), 1):
        results = ("-".join(map(str, match.results[name].get(other, ()))) for other in match.ratings)
        interval = f"{rating.low:,.0f} to {rating.high:,.0f}"
        rows.append([f"#{number}", printable(name), f"{rating.value:,.0f}", interval, *results])
    return "\n".join([*aligned(rows), "Results are wins-draws-losses. A lead of 400 means odds of ten to one."])
