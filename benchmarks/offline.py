"""What is learnt from a dataset of mixed quality: every episode that PPO played while it learnt Hopper-v5.

    python benchmarks/offline.py --jobs 2
    python benchmarks/offline.py --rows iql --seeds 100 101 --set algorithm.expectile=0.9

The row `iql_then_sac` goes on in the env, and also shows its worst evaluation on the way. Scores are means of 20 greedy
episodes. Runs are appended to runs/offline.jsonl. The status is 1 unless IQL's median is 1.5 times that of cloning.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from cores import Cores, add_run_options
from selection import add_rows_option, chosen_rows

RESULTS = Path(__file__).parents[1] / "runs" / "offline.jsonl"
ENV, DATASET, RECORDED_STEPS = "Hopper-v5", "hopper/training-v0", 200_000
ROWS = {"bc": 1_000_000, "iql": 400_000, "td3": 50_000, "sac": 50_000, "iql_then_sac": 30_000}
"""The steps that each reads, or plays."""


def record():
    import swath

    batches = []

    def after_sampling(run, batch):
        batches.append(batch.with_columns(actions=np.clip(batch.columns["actions"], -1, 1)))

    config = {"env": ENV, "preset": "none", "stop": {"steps": RECORDED_STEPS}, "seed": 0}
    with tempfile.TemporaryDirectory() as folder:
        run = swath.train(config, out=folder, hooks=[after_sampling])
    swath.write_dataset(DATASET, swath.EpisodeBatch.concatenate(batches).joined().episodes())
    returns = [episode.get_return() for episode in swath.Dataset(DATASET)]
    return {
        "mean": np.mean(returns),
        "best": max(returns),
        "episodes": len(returns),
        "score": run.evaluation.return_mean,
    }


def train(name, seed, assignments):
    import swath
    from swath.config.resolving import parse_assignments, resolve_config

    def trained(out, algorithm, steps, **more):
        config = {"env": ENV, "algorithm": algorithm, "preset": "none", "seed": seed, "stop": {"steps": steps}}
        config |= {"evaluation": {"episodes": 20}} | more
        return swath.train(resolve_config(config, parse_assignments(assignments)), out=out)

    with tempfile.TemporaryDirectory() as folder:
        offline, _, online = name.partition("_then_")
        run = trained(f"{folder}/offline", offline, ROWS[offline], dataset=DATASET)
        result = {}
        if online:
            result, often = {"offline": run.evaluation.return_mean}, {"episodes": 20, "every": 5000}
            run = trained(f"{folder}/online", online, ROWS[name], init_from=str(run.folder), evaluation=often)
            result["worst"] = min(line.get("evaluation_return_mean", np.inf) for line in run.history)
    return {"score": run.evaluation.return_mean, **result, "cpu_seconds": round(time.process_time(), 1)}


def report(name, run):
    """Print a run as it ends, and return its score."""
    result = run.result() or {"score": np.nan}
    print(
        f"{name:<13}", *(f"{key} {value:,.0f}" for key, value in result.items() if key not in ("row", "set")), sep="  "
    )
    return result["score"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_rows_option(parser, ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    add_run_options(parser, "the defaults")
    options = parser.parse_args()
    if options.one:
        print(json.dumps(record() if options.one[0] == "dataset" else train(*options.one)))
        return True

    with tempfile.TemporaryDirectory() as datasets, Cores(options.jobs, RESULTS) as cores:
        os.environ["MINARI_DATASETS_PATH"] = datasets
        report("dataset", cores.submit_one(__file__, "dataset", 0, options.set))
        runs = {
            name: [cores.submit_one(__file__, name, seed, options.set) for seed in options.seeds]
            for name in chosen_rows(options)
        }
        medians = {name: median(report(name, run) for run in seeds) for name, seeds in runs.items()}
    if not medians.keys() >= {"iql", "bc"}:
        return True
    print(f"iql / bc: {medians['iql'] / medians['bc']:.2f}")
    return medians["iql"] >= 1.5 * medians["bc"]


if __name__ == "__main__":
    sys.exit(not main())
