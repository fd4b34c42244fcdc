"""Does training on varied physics carry over to physics that it never saw?

    python benchmarks/generalization.py            the experiment and its picture

PPO trains on CartPole with the default values, with uniform ranges, and with only those ranges' extremes.
The status is 1 unless uniform ranges score at least twice the default model's median on the held-out grid.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import swath

RANGES = {"length": [0.1, 2], "force_mag": [4, 30]}
TRAININGS = {
    "default": {},
    "uniform": {name: {"uniform": ends} for name, ends in RANGES.items()},
    "extremes": {name: {"choice": ends} for name, ends in RANGES.items()},
}
GRID = {"length": [0.05, 0.5, 3, 4], "force_mag": [3, 10, 40]}
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "generalization.png"


def train_and_evaluate(parameters, seed, steps, episodes):
    config = {
        "env": "CartPole-v1",
        "seed": seed,
        "environment_parameters": parameters,
        "evaluation": {"episodes": 0},
        "stop": {"steps": steps},
    }
    with tempfile.TemporaryDirectory() as folder:
        swath.train(config, out=folder)
        return swath.evaluate_grid(folder, GRID, episodes)


def pooled(grids):
    """One grid with the episodes of all seeds."""
    columns = zip(*(grid.cells for grid in grids), strict=True)
    cells = [replace(same[0], returns=[each for cell in same for each in cell.returns]) for same in columns]
    return replace(grids[0], cells=cells)


def experiment(seeds, steps, episodes, picture):
    medians, pictures = {}, {}
    for name, parameters in TRAININGS.items():
        grids = []
        for seed in range(seeds):
            grids.append(train_and_evaluate(parameters, seed, steps, episodes))
            print(f"{name:>8}  seed {seed}  {grids[-1].return_mean:5.1f}", flush=True)
        medians[name] = median(grid.return_mean for grid in grids)
        pictures[f"{name}: median {medians[name]:.0f}"] = pooled(grids)
        print(f"{name:>8}  median  {medians[name]:5.1f}", flush=True)
    swath.save_heat_map(pictures, picture)
    ratio = medians["uniform"] / medians["default"]
    print(f"uniform / default: {ratio:.2f}\nPicture: {picture}")
    return ratio >= 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--episodes", type=int, default=10, help="in each cell of the grid")
    parser.add_argument("--picture", type=Path, default=PICTURE)
    options = vars(parser.parse_args())
    sys.exit(not experiment(**options))
