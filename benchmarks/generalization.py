"""Does training on varied physics and levels carry over to those that it never saw?

    python benchmarks/generalization.py --jobs 2
    python benchmarks/generalization.py --rows 'cartpole_*'    also draws runs/generalization.png

Each run has a process and a core of its own, and is appended to runs/generalization.jsonl as it ends. Tune with seeds
from 100 up. The status is 1 if an experiment whose rows were all run misses its target.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from cores import Cores, add_run_options
from peers import ROOT
from selection import add_rows_option, chosen_rows

sys.path.append(str(ROOT))  # for the examples
RUNS = ROOT / "runs"


def uniform(**ends):
    return {"environment_parameters": {name: {"uniform": each} for name, each in ends.items()}}


CARTPOLE = {"env": {"id": "CartPole-v1", "vector": True}, "stop": {"steps": 1_000_000}}
WIDE = uniform(length=[0.01, 19.01], force_mag=[0.4, 260.4])
"""Ten times as wide as the ranges of the manual's first example."""
HOPPER = {"env": "Hopper-v5", "stop": {"steps": 1_000_000}}
SAFES = {"env": "examples.safes:Safes", "sampling": {"envs_per_worker": 64, "fragment_length": 32}}
SAFES |= {"stop": {"steps": 500_000}}
PENDULUM = {
    "env": "Pendulum-v1",
    "connectors": ["normalize", {"history": {"observations": 4, "actions": 4}}],
    "environment_parameters": {
        "m": {"uniform": [0.7, 1.3]},
        "observation_noise": {"uniform": [0, 0.05]},
        "action_noise": {"uniform": [0, 0.1]},
        "action_delay": {"integers": [0, 3]},
    },
}
ROWS = {
    "cartpole_fixed": CARTPOLE,
    "cartpole_wide": CARTPOLE | WIDE,
    "cartpole_adr": CARTPOLE | WIDE | {"teacher": {"name": "adr", "low": 200, "high": 400}},
    "hopper_fixed": HOPPER,
    "hopper_varied": HOPPER
    | {"environment_parameters": {name: {"log_uniform": [0.5, 2]} for name in ("mass_scale", "friction_scale")}},
    "pendulum_student": PENDULUM,
    "safes_uniform": SAFES,
    "safes_replay": SAFES | {"teacher": "level_replay"},
}
GRIDS = {
    "cartpole": {"length": [0.05, 0.5, 3, 4], "force_mag": [3, 10, 40]},
    "hopper": {"mass_scale": [0.4, 0.7, 1, 1.5, 2.5], "friction_scale": [0.4, 0.7, 1, 1.5, 2.5]},
}
TARGETS = {
    "ADR's worst seed is above 400": lambda x: min(x["cartpole_adr"]) > 400,
    "ADR's median is above that of the wide ranges": lambda x: median(x["cartpole_adr"]) > median(x["cartpole_wide"]),
    "Varied physics give Hopper 1.5 times the return": lambda x: (
        median(x["hopper_varied"]) >= 1.5 * median(x["hopper_fixed"])
    ),
    "The student has 90% of its teacher's share": lambda x: median(x["pendulum_student"]) >= 0.9,
    "Level replay beats uniform draws": lambda x: median(x["safes_replay"]) > median(x["safes_uniform"]),
}
PICTURED = {"cartpole_fixed": "fixed physics", "cartpole_wide": "uniform over the limits", "cartpole_adr": "ADR"}


def train(config, assignments, folder):
    import swath
    from swath.config.resolving import parse_assignments, resolve_config

    quiet = {"evaluation": {"episodes": 0}, "logging": {"tensorboard": False}}
    return swath.train(resolve_config(config | quiet, parse_assignments(assignments)), folder)


def distilled(config, assignments, folder):
    """The score is the student's gain over random play, as a share of its teacher's."""
    import swath

    privileged = {"algorithm": "sac", "network": {"sees_parameters": True}, "stop": {"steps": 25_000}}
    teacher = train(config | privileged, [], Path(folder, "teacher"))
    taught = {"algorithm": {"name": "distill", "teacher": teacher.folder}, "stop": {"steps": 100_000}}
    student = train(config | taught, assignments, Path(folder, "student"))
    played = swath.evaluate(student, 200, against=[teacher.folder, "random"])
    best, worst = (each.return_mean for each in played.against)
    return {"score": (played.return_mean - worst) / (best - worst), "returns": [played.return_mean, best, worst]}


def run_one(name, seed, assignments):
    import swath

    config, task = ROWS[name] | {"seed": seed}, name.partition("_")[0]
    with tempfile.TemporaryDirectory() as folder:
        if task == "pendulum":
            return distilled(config, assignments, folder)
        run = train(config, assignments, folder)
        chosen = {key: x for key, x in run.metrics.items() if key.startswith("teacher/")}
        if task == "safes":  # evaluation has seeds of its own, which no training has seen
            return {"score": swath.evaluate(run, 2000, seed=0).return_mean} | chosen
        grid = swath.evaluate_grid(run, GRIDS[task], 10 if task == "cartpole" else 4)
    cells, trained = [cell.return_mean for cell in grid.cells], [axis.trained for axis in grid.axes]
    return {
        "score": grid.return_mean,
        "worst_tenth": grid.worst_tenth.value,
        "cells": cells,
        "trained": trained,
    } | chosen


def draw(results, path):
    """Each cell is the mean over the seeds, and counts as trained on if it was in all of them."""
    import itertools

    import swath
    from swath.evaluation.grids import Axis, Cell

    pictures = {}
    for name, title in PICTURED.items():
        axes = []
        for index, (parameter, values) in enumerate(GRIDS["cartpole"].items()):
            ranges = [run["trained"][index] for run in results[name]]
            common = max(each[0][0] for each in ranges), min(each[-1][1] for each in ranges)
            axes.append(Axis(parameter, [(x, x) for x in values], [common]))
        ticks = itertools.product(*(range(len(axis.ticks)) for axis in axes))
        returns = zip(*(run["cells"] for run in results[name]), strict=True)
        cells = [
            Cell(at, {}, list(x), all(map(Axis.was_trained, axes, at))) for at, x in zip(ticks, returns, strict=True)
        ]
        pictures[f"{title}: median {median(run['score'] for run in results[name]):.0f}"] = swath.GridEvaluation(
            axes, cells, None
        )
    swath.save_heat_map(pictures, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_rows_option(parser, ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    add_run_options(parser, "the rows' configs")
    options = parser.parse_args()
    if options.one:
        print(json.dumps(run_one(*options.one) | {"cpu_seconds": round(time.process_time(), 1)}))
        return True

    results, scores = {}, {}
    with Cores(options.jobs, RUNS / "generalization.jsonl") as cores:
        runs = {
            x: [cores.submit_one(__file__, x, seed, options.set) for seed in options.seeds]
            for x in chosen_rows(options)
        }
        for name, futures in runs.items():
            results[name] = [each.result() for each in futures]
            if None in results[name]:
                return False
            scores[name] = [each["score"] for each in results[name]]
            print(
                f"{name:<18}{', '.join(f'{x:.4g}' for x in scores[name])}; median {median(scores[name]):.4g}",
                flush=True,
            )
    if PICTURED.keys() <= results.keys():
        draw(results, RUNS / "generalization.png")
    verdicts = []
    for target, holds in TARGETS.items():
        with suppress(KeyError):
            verdicts.append(holds(scores))
            print(f"{target}: {'reached' if verdicts[-1] else 'MISSED'}")
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
