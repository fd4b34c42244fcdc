"""Does training on varied physics carry over to physics that it never saw?

    python benchmarks/generalization.py            the experiment and its picture
    python benchmarks/generalization.py --cost     what drawing parameters costs a sampler

PPO trains on CartPole with the default values, with uniform ranges, and with only those ranges' extremes.
The status is 1 unless uniform ranges score at least twice the default model's median on the held-out grid.
"""

import argparse
import sys
import tempfile
import time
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
        "preset": "none",
        "seed": seed,
        "algorithm": {"learning_rate": 1e-3, "gamma": 0.98, "gae_lambda": 0.8, "epochs": 20, "minibatch_size": 256},
        "connectors": [],
        "sampling": {"envs_per_worker": 8, "fragment_length": 32},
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


def cost(rounds=60, steps=8192):
    """The median CPU time of alternating rounds. The draws are so narrow that episodes stay as long."""
    narrow = {"length": {"uniform": [0.499, 0.501]}, "force_mag": {"uniform": [9.99, 10.01]}}
    plain, varied = (swath.WorkerFactory("CartPole-v1", envs_per_worker=64, parameters=each) for each in ({}, narrow))
    with swath.Sampler(plain, swath.RandomPolicy()) as first, swath.Sampler(varied, swath.RandomPolicy()) as second:
        seconds = {first: [], second: []}
        for _ in range(rounds):
            for sampler, times in seconds.items():
                began = time.process_time()
                sampler.sample(steps)
                times.append(time.process_time() - began)
    without, drawing = (steps / median(times) for times in seconds.values())
    print(f"{without:,.0f} steps/s without parameters, {drawing:,.0f} with two: {1 - drawing / without:.1%} fewer")
    return drawing > 0.9 * without


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--episodes", type=int, default=10, help="in each cell of the grid")
    parser.add_argument("--picture", type=Path, default=PICTURE)
    parser.add_argument("--cost", action="store_true")
    options = vars(parser.parse_args())
    sys.exit(not (cost() if options.pop("cost") else experiment(**options)))
