"""What the defaults learn when only the env, the algorithm and the steps are given.

    python benchmarks/untuned.py --jobs 2                      every task
    python benchmarks/untuned.py --rows 'raw_*' --library sb3  some tasks, with Stable-Baselines3's defaults
    python benchmarks/untuned.py --rows ppo_hopper --seeds 100 101 --set algorithm.gamma=0.98

A run's share is its greedy score on a scale from random play (0) to the Zoo's score (1); or for an example, from
doing nothing to its rule. Tune with seeds from 100 up, and not on the greenhouse, so that those stay unseen.
Runs are appended to runs/untuned.jsonl. The status is 1 if the chosen rows miss a target.
"""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
from cores import Cores, add_run_options
from selection import add_rows_option, chosen_rows
from untuned_tasks import EPISODES, RAW, SEED, SUITE, TASKS

RESULTS = Path(__file__).parents[1] / "runs" / "untuned.jsonl"
GOOD = 0.9


def train_swath(task, seed, assignments):
    import swath
    from swath.config.resolving import parse_assignments, resolve_config

    env = task.make if task.example or task.rewards else task.env
    config = {"env": env, "algorithm": task.algorithm, "stop": {"steps": task.steps}, "seed": seed, "preset": "none"}
    with tempfile.TemporaryDirectory() as folder:
        swath.train(resolve_config(config, parse_assignments(assignments)), out=folder)
        seconds = time.process_time()
        return swath.evaluate(folder, EPISODES, env=env, seed=SEED).return_mean, seconds


def train_sb3(task, seed, assignments):
    import stable_baselines3 as sb3
    from stable_baselines3.common.evaluation import evaluate_policy

    env = task.make()
    policy = "MlpPolicy" if env.observation_space.shape else "MultiInputPolicy"
    model = getattr(sb3, task.algorithm.upper())(policy, env, seed=seed, device="cpu").learn(task.steps)
    seconds = time.process_time()
    env.reset(seed=SEED)
    return float(evaluate_policy(model, env, EPISODES, warn=False)[0]), seconds


@cache
def scale_of(task):
    """The scores whose shares are 0 and 1."""
    import swath

    def score(policy, env):
        return swath.evaluate(policy, EPISODES, env=env, seed=SEED).return_mean

    if not task.example:
        return score(swath.RandomPolicy(), task.env), task.zoo
    make = replace(task, algorithm="ppo").make
    return score(lambda observation: np.float32([0]), make), score(task.example.rule, make)


def share_of(name, score):
    low, high = scale_of(TASKS[name])
    return (score - low) / (high - low)


def report(name, runs):
    """Print a row's seeds as they end, and return their shares. A run that failed has none to show."""
    shares = []
    for seed, run in runs.items():
        shares.append(share_of(name, result["score"]) if (result := run.result()) else -np.inf)
        outcome = (
            f"{result['score']:10.5g}  share {shares[-1]:5.2f}  {result['seconds']:5.0f} s" if result else "failed"
        )
        print(f"{name:<27} seed {seed:<4}{outcome}", flush=True)
    print(f"{name:<27} median share {median(shares):.2f}, worst {min(shares):.2f}\n", flush=True)
    return shares


def verdicts(shares):
    """Each target that these rows bear on, and whether it is met. Of 14 tasks, two may fall short."""
    for title, group in (("the suite", SUITE), ("raw units", RAW)):
        if medians := [median(shares[name]) for name in group if name in shares]:
            good = sum(each >= GOOD for each in medians)
            yield f"In {title}, {good} of {len(medians)} medians reach {GOOD}", len(medians) - good <= 2
    for name, each in shares.items():
        if (target := TASKS[name].target) is not None:
            yield f"In {name}, a median score of {target:,}", median(each) >= share_of(name, target)
        if TASKS[name].seeds == 20:
            poor = sum(share < GOOD for share in each)
            yield f"In {name}, {poor} of {len(each)} seeds are under {GOOD}", poor <= 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_rows_option(parser, TASKS)
    parser.add_argument("--library", choices=["swath", "sb3"], default="swath")
    parser.add_argument("--seeds", nargs="+", type=int, help="by default 0 to 4, or 0 to 19 for the quickest tasks")
    add_run_options(parser, "Swath's defaults")
    options = parser.parse_args()
    if options.one:
        library, name, seed, assignments = options.one
        score, seconds = {"swath": train_swath, "sb3": train_sb3}[library](TASKS[name], seed, assignments)
        print(json.dumps({"score": score / (TASKS[name].rewards or 1), "cpu_seconds": round(seconds, 1)}))
        return True
    if options.set and options.library != "swath":
        parser.error("--set changes only Swath's settings")

    from peers import python_for

    python = python_for(options.library)
    with Cores(options.jobs, RESULTS) as cores:

        def submit(name, seed):
            command = [python, __file__, "--one", json.dumps([options.library, name, seed, options.set])]
            return cores.submit(command, library=options.library, row=name, seed=seed, set=options.set)

        runs = {
            name: {seed: submit(name, seed) for seed in options.seeds or range(TASKS[name].seeds)}
            for name in chosen_rows(options)
        }
        results = list(verdicts({name: report(name, seeds) for name, seeds in runs.items()}))
    print(*(f"{text}: {'reached' if is_met else 'MISSED'}" for text, is_met in results), sep="\n")
    return all(is_met for _, is_met in results)


if __name__ == "__main__":
    sys.exit(not main())
