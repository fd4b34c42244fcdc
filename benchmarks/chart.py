"""The chart of the speed benchmark's main rows. speed.py draws it; this file draws it again from saved results.

python benchmarks/chart.py [runs/speed.json]
"""

import argparse
import json
from io import BytesIO
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image
from rounding import three_figures

COLUMNS = [
    {
        "ppo": ("PPO", "64 envs × 128 steps"),
        "ppo_small": ("PPO", "8 envs × 32 steps"),
        "ppo_vector": ("PPO", "vector env"),
    },
    {"ppo_lstm": ("PPO", "with an LSTM"), "dqn": ("DQN", "1 update after every 4 steps"), "sac": ("SAC", "Pendulum")},
    {"sample1": ("Sampling", "1 env"), "sample64": ("Sampling", "64 envs")},
]
LABELS = {"SB3's ppo": "SB3, plain envs", "Rejax": "Rejax, JAX env"}

INK, QUIET, GREY = "#212529", "#565e66", "#9aa8b8"
SWATH = {"facecolor": "#e8590c", "linewidth": 0}
PEER = {"facecolor": GREY, "linewidth": 0}
CEILING = {"facecolor": "white", "edgecolor": GREY, "hatch": "////", "linewidth": 0.8}
TOWERING = 1.4
"""A ceiling over this many times the fastest library is drawn broken, so that the other bars stay readable."""

# The layout, in pixels.
WIDTH, DPI = 1400, 100
MARGIN, HEADER, TITLE, BAR, GAP, NAMES, VALUES = 24, 76, 38, 30, 18, 144, 98


def draw(results, file):
    """Write a PNG with a panel for each main row in the results, and return whether there was any."""
    columns = [
        [(column[name], results[name].get("entries", [])) for name in column if name in results] for column in COLUMNS
    ]
    if not (columns := [column for column in columns if column]):
        return False
    depth = max(sum(_height(entries) + GAP for _, entries in column) for column in columns)
    figure = Figure((WIDTH / DPI, (HEADER + depth) / DPI), DPI)
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(HEADER + depth, 0))
    page.set_axis_off()

    _title(page, MARGIN, 46, "Env steps per second on one CPU core", "each panel has its own scale", 19)
    if any(_style(entry) is CEILING for column in columns for _, entries in column for entry in entries):
        key = Patch(**CEILING, label="ceiling: no policy, nothing stored")
        place = {"loc": "center right", "bbox_to_anchor": (WIDTH - MARGIN, 39), "bbox_transform": page.transData}
        page.legend(handles=[key], frameon=False, fontsize=13, labelcolor=QUIET, borderaxespad=0, **place)

    across = (WIDTH - MARGIN) / max(len(columns), 2)
    for index, column in enumerate(columns):
        left, top = MARGIN + index * across, HEADER
        spare = depth - GAP - sum(_height(entries) for _, entries in column)
        for titles, entries in column:
            _title(page, left, top + TITLE - 12, *titles, 16)
            _bars(page, left, top + TITLE, across - MARGIN, entries)
            top += _height(entries) + min(spare / max(len(column) - 1, 1), 4 * GAP)  # so that the columns end level

    figure.savefig(drawn := BytesIO(), format="png")
    Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(file, optimize=True)
    return True


def _height(entries):
    return TITLE + BAR * max(len(entries), 1)


def _title(page, left, baseline, title, detail, size):
    text = page.text(left, baseline, title, size=size, weight="bold", color=INK)
    page.text(text.get_window_extent().x1 + 12, baseline, detail, size=13, color=QUIET)


def _bars(page, left, top, width, entries):
    if not entries:
        page.text(left, top + BAR / 2, "This row failed.", va="center", size=13, color=QUIET, style="italic")
        return
    fastest = max(entry["median"] for entry in entries if _style(entry) is not CEILING)
    full = min(max(entry["median"] for entry in entries), TOWERING * fastest)
    start = left + NAMES
    for index, entry in enumerate(entries):
        middle, ours = top + BAR * (index + 0.5), _style(entry) is SWATH
        length = (width - NAMES - VALUES) * min(entry["median"] / full, 1)
        page.barh(middle, length, 0.74 * BAR, start, **_style(entry))
        if entry["median"] > full:
            cut = start + 0.87 * length
            page.plot([cut - 4, cut + 4], [middle + 0.4 * BAR, middle - 0.4 * BAR], color="white", linewidth=7)
        font = {
            "va": "center_baseline",
            "size": 13,
            "color": INK if ours else QUIET,
            "weight": "bold" if ours else "normal",
        }
        page.text(start - 8, middle, LABELS.get(entry["label"], entry["label"]), ha="right", **font)
        page.text(start + length + 7, middle, three_figures(entry["median"]), **font)


def _style(entry):
    return {"swath": SWATH, "bare": CEILING}.get(entry["library"], PEER)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", nargs="?", type=Path, default=Path(__file__).parents[1] / "runs" / "speed.json")
    source = parser.parse_args().results
    if not source.is_file():
        parser.error(f"there is no {source}; run benchmarks/speed.py first")
    if not draw(json.loads(source.read_text()), source.with_suffix(".png")):
        parser.error(f"{source} holds none of the rows {', '.join(name for column in COLUMNS for name in column)}")
    print(source.with_suffix(".png"))
