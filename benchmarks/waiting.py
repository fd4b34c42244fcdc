"""The wait for a score: CPU seconds from the start of the process until five greedy episodes average it.

    python benchmarks/waiting.py --jobs 2                     every row, and its peer
    python benchmarks/waiting.py --rows hopper --libraries swath --seeds 100 101 --set algorithm.epochs=5

Swath takes what it ships for the env, and a peer RL Baselines3 Zoo's settings. Both are scored equally often, on the
same seeds, and the scoring is left out of the time. Tune with seeds from 100 up, so that the reported ones stay unseen.
Runs are appended to runs/waiting.jsonl, and drawn in runs/waiting.png. The status is 1 if a row misses its target.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import gymnasium
from cores import Cores, add_run_options
from selection import add_rows_option, chosen_rows

RESULTS = Path(__file__).parents[1] / "runs" / "waiting.jsonl"
TITLES = {"sb3": "SB3's PPO", "sbx": "SBX's SAC"}
SCORED_SEEDS = range(1000, 1005)


@dataclass(frozen=True)
class Row:
    env: str
    score: float
    algorithm: str
    peer: str
    times: float
    """How much sooner than the peer Swath must be."""
    every: int = 10_000
    most_steps: int = 1_000_000


ROWS = {
    "lunarlander": Row("LunarLander-v3", 200, "ppo", "sb3_lunarlander", 20),
    "hopper": Row("Hopper-v5", 2000, "ppo", "sb3_hopper", 10),
    "halfcheetah": Row("HalfCheetah-v5", 4000, "ppo", "sbx_halfcheetah", 15),
    "halfcheetah_off_policy": Row("HalfCheetah-v5", 4000, "sac", "sbx_halfcheetah", 3, 2000, 150_000),
}
PEERS = {row.peer: row for row in ROWS.values()}
"""Each with the row that scores it most often."""


class Clock:
    """Scores a policy whenever that is due, and does not count the time that this takes."""

    def __init__(self, row):
        self._row, self._env, self._due, self._scoring = row, gymnasium.make(row.env), row.every, 0.0
        self.result = {"reached": False, "best": -math.inf, "steps": 0, "cpu_seconds": 0.0}

    def is_over(self, steps, new_player):
        if steps < self._due:
            return False
        began, self._due = time.process_time(), (steps // self._row.every + 1) * self._row.every
        act = new_player()
        best = max(self.result["best"], mean(self._played(act, seed) for seed in SCORED_SEEDS))
        reached = best >= self._row.score and steps <= self._row.most_steps
        self.result = {"reached": reached, "best": best, "steps": steps, "cpu_seconds": round(began - self._scoring, 1)}
        self._scoring += time.process_time() - began
        return reached or steps >= self._row.most_steps

    def _played(self, act, seed):
        (observation, _), total, ends = self._env.reset(seed=seed), 0.0, ()
        while not any(ends):
            observation, reward, *ends, _ = self._env.step(act(observation))
            total += float(reward)
        return total


def wait_for_swath(row, seed, assignments):
    import swath
    from swath.config.resolving import parse_assignments, resolve_config

    def after_update(run):
        if clock.is_over(run.env_steps, lambda: run.policy.player().act):
            run.stop("scored")

    clock, config = Clock(row), {"env": row.env, "algorithm": row.algorithm, "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        swath.train(resolve_config(config, parse_assignments(assignments)), out=folder, hooks=[after_update])
    return clock.result


def wait_for_peer(name, seed):
    import zoo_settings
    from stable_baselines3.common.callbacks import BaseCallback

    row, model = PEERS[name], getattr(zoo_settings, name)(seed)
    clock, statistics = Clock(row), model.get_vec_normalize_env()

    def act(observation):
        return model.predict(statistics.normalize_obs(observation) if statistics else observation, deterministic=True)[
            0
        ]

    class Scoring(BaseCallback):
        def _on_step(self):
            return not clock.is_over(self.num_timesteps, lambda: act)

    model.learn(row.most_steps, callback=Scoring())
    return clock.result


def wait_of(runs):
    """The median, in which a run that failed or never got there waits for ever."""
    return median(run["cpu_seconds"] if run and run["reached"] else math.inf for run in runs)


def times_sooner(ours, theirs):
    """A peer that never got there counts with the time that it had taken, so this is then a lower bound."""
    return median(run["cpu_seconds"] for run in theirs) / wait_of(ours) if all(theirs) else math.nan


def report(name, runs):
    """Print the seeds as they end, and return their results."""
    for seed, run in runs.items():
        outcome = "failed"
        if result := run.result():
            outcome = "{cpu_seconds:7.1f} s  {steps:9,} steps  ".format(**result)
            outcome += "reached" if result["reached"] else f"at best {result['best']:.0f}"
        print(f"{name:<23} seed {seed:<4}{outcome}", flush=True)
    return [run.result() for run in runs.values()]


def draw(waits, path):
    """`waits` has, for each task, Swath's seconds, the peer's name and seconds, and whether the peer got there."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 0.7 + 0.65 * len(waits)), layout="constrained")
    axes = figure.subplots()
    for place, (ours, peer, theirs, reached) in enumerate(waits.values()):
        words = f"{peer}: {theirs:,.0f} s" if reached else f"{peer}: not there after {theirs:,.0f} s"
        axes.bar_label(axes.barh(place - 0.19, ours, 0.36, color="#2171c2"), [f"Swath: {ours:.3g} s"], padding=4)
        axes.bar_label(axes.barh(place + 0.19, theirs, 0.36, color="#b4bac2"), [words], padding=4)
    axes.set_yticks(range(len(waits)), list(waits))
    axes.set(xlabel="CPU seconds until the score is reached", ylim=(len(waits) - 0.5, -0.5))
    axes.margins(x=0.65)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_rows_option(parser, ROWS)
    parser.add_argument("--libraries", nargs="+", choices=["swath", "peers"], default=["swath", "peers"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--peer-seeds", nargs="+", type=int, default=[0])
    add_run_options(parser, "Swath's presets")
    options = parser.parse_args()
    if options.one:
        name, seed, assignments = options.one
        print(json.dumps(wait_for_peer(name, seed) if name in PEERS else wait_for_swath(ROWS[name], seed, assignments)))
        return True

    from peers import python_for

    rows, wanted = chosen_rows(options), {}
    if "swath" in options.libraries:
        wanted |= dict.fromkeys(rows, (sys.executable, options.seeds, options.set))
    if "peers" in options.libraries:
        wanted |= {ROWS[name].peer: (python_for("sb3"), options.peer_seeds, []) for name in rows}
    with Cores(options.jobs, RESULTS) as cores:
        runs = {
            name: {seed: cores.submit_one(__file__, name, seed, assignments, python) for seed in seeds}
            for name, (python, seeds, assignments) in wanted.items()
        }
        results = {name: report(name, seeds) for name, seeds in runs.items()}
    verdicts, waits = [], {}
    for name in rows if len(set(options.libraries)) == 2 else ():
        times, row = times_sooner(results[name], results[ROWS[name].peer]), ROWS[name]
        verdicts.append(times >= row.times)
        print(f"{name}: {times:.1f} times sooner, against {row.times}: {'reached' if verdicts[-1] else 'MISSED'}")
        if row.algorithm == "ppo" and times > 0:
            ours, reached = wait_of(results[name]), wait_of(results[row.peer]) < math.inf
            waits[f"{row.env} to {row.score:,}"] = ours, TITLES[row.peer[:3]], ours * times, reached
    if waits:
        draw(waits, RESULTS.with_suffix(".png"))
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
