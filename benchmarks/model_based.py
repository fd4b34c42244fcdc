"""Does a learnt model save env steps? Every method takes 10 updates a step, and runs until it reaches the task's score.

    python benchmarks/model_based.py --jobs 2
    python benchmarks/model_based.py --rows 'reacher_*' --seeds 100 --set algorithm.learning_starts=50

A score is the mean of 10 greedy episodes. Runs are appended to runs/model_based.jsonl. The status is 1 unless, on each
task, PETS's median is at most half that of the best method without a model.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from cores import Cores, add_run_options
from selection import add_rows_option, chosen_rows

sys.path.append(str(Path(__file__).parents[1]))  # for the examples
RESULTS = Path(__file__).parents[1] / "runs" / "model_based.jsonl"
TASKS = {
    "pendulum": ("Pendulum-v1", -250, 200, 4000),
    "greenhouse": ("examples.greenhouse:Greenhouse", -320, 200, 6000),  # 0.9 of the way from no heating to a thermostat
    "reacher": ("Reacher-v5", -6, 250, 6000),
}
"""The env, the score, how often it is measured, and the most steps."""
MODEL_FREE = "sac", "td3", "crossq"
ROWS = [f"{task}_{method}" for task in TASKS for method in ("pets", "mbpo", *MODEL_FREE)]


def train(name, seed, assignments):
    import swath
    from swath.config.resolving import parse_assignments, resolve_config

    task, method = name.split("_")
    env, score, every, most_steps = TASKS[task]

    def on_evaluation(run, evaluation):
        scores.append(round(evaluation.return_mean, 1))
        if evaluation.return_mean >= score:
            run.stop("reached the score")

    scores, algorithm = [], {"name": method, "updates_per_step": 10}
    config = {
        "env": env,
        "algorithm": algorithm | ({"learning_starts": 100} if method in MODEL_FREE else {}),
        "sampling": {"fragment_length": 10},
        "seed": seed,
        "evaluation": {"episodes": 10, "every": every},
        "stop": {"steps": most_steps},
    }
    with tempfile.TemporaryDirectory() as folder:
        run = swath.train(resolve_config(config, parse_assignments(assignments)), out=folder, hooks=[on_evaluation])
    steps = run.env_steps if run.evaluation.return_mean >= score else None
    return {"steps": steps, "scores": scores, "cpu_seconds": round(time.process_time(), 1)}


def report(name, runs):
    """Print a row, and return its median. A run that failed or never got there counts as endless."""
    steps = [(run.result() or {}).get("steps") or math.inf for run in runs]
    print(f"{name:<16}", *(f"{each:7,}" for each in steps), f"  median {median(steps):,}", flush=True)
    return median(steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_rows_option(parser, ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    add_run_options(parser, "the defaults")
    options = parser.parse_args()
    if options.one:
        print(json.dumps(train(*options.one)))
        return True

    with Cores(options.jobs, RESULTS) as cores:
        runs = {
            name: [cores.submit_one(__file__, name, seed, options.set) for seed in options.seeds]
            for name in chosen_rows(options)
        }
        steps = {name: report(name, seeds) for name, seeds in runs.items()}
    verdicts = []
    for task, (*_, most_steps) in TASKS.items():
        others = [steps[name] for method in MODEL_FREE if (name := f"{task}_{method}") in steps]
        if others and f"{task}_pets" in steps:
            verdicts.append((share := steps[f"{task}_pets"] / min(*others, most_steps)) <= 0.5)
            print(f"{task}: PETS needs {share:.2f} of the steps: {'reached' if verdicts[-1] else 'MISSED'}")
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
