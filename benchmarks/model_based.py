"""How many env steps do MBPO and SAC need on Pendulum-v1?

    python benchmarks/model_based.py               both presets, seeds 0 to 2
    python benchmarks/model_based.py --control     also SAC with as many updates per step as MBPO takes

Each run plays 20 greedy episodes every 200 steps, and stops at the first mean of -250 or more.
The status is 1 unless MBPO gets there before SAC's preset with every seed.
"""

import argparse
import math
import sys
import tempfile
import time

import swath

GOAL, EVERY, MOST_STEPS = -250, 200, 20_000
ALGORITHMS = {
    "mbpo": {"name": "mbpo"},
    "sac": {"name": "sac"},
    "sac, 10 updates a step": {"name": "sac", "updates_per_step": 10},
}


class StopAtGoal:
    def on_evaluation(self, run, evaluation):
        if evaluation.return_mean >= GOAL:
            run.stop("reached the goal")


def steps_to_goal(name, seed, framework):
    config = {
        "env": "Pendulum-v1",
        "algorithm": ALGORITHMS[name],
        "seed": seed,
        "framework": framework,
        "evaluation": {"episodes": 20, "every": EVERY},
        "logging": {"tensorboard": False},
        "stop": {"steps": MOST_STEPS},
    }
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        run = swath.train(config, out=folder, hooks=[StopAtGoal()])
    mean, seconds = run.evaluation.return_mean, time.process_time() - began
    print(f"{name:>22}  seed {seed}  {mean:7.1f} at step {run.env_steps:6,}  {seconds:4.0f} CPU seconds", flush=True)
    return run.env_steps if mean >= GOAL else math.inf


def compare(seeds, framework, control):
    names = list(ALGORITHMS)[: 3 if control else 2]
    steps = {name: [steps_to_goal(name, seed, framework) for seed in seeds] for name in names}
    return all(ours < theirs for ours, theirs in zip(steps["mbpo"], steps["sac"], strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--framework", choices=["jax", "torch"], default="jax")
    parser.add_argument("--control", action="store_true")
    sys.exit(not compare(**vars(parser.parse_args())))
