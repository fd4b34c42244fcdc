"""How the chart and the tables write a measured number."""

from math import floor, log10


def three_figures(value):
    """As in 30,400, 76.8 and 0.780."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(2 - floor(log10(abs(rounded))), 0) if rounded else 0}f}"
