"""Figures from Sutton and Barto, each from ordinary runs: python examples/textbook.py [RUNS] [FILE]"""

import sys
import tempfile

import matplotlib.pyplot as plt
import numpy as np

import swath

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 3
FILE = sys.argv[2] if len(sys.argv) > 2 else "textbook.png"
STATES = np.arange(1, 6)


def curves(env, algorithm, measure, **more):
    """For each seed, `measure(run, episode)` at the end of each episode. The presets have the book's settings."""

    class Record(list):
        def on_episode_end(self, run, episode):
            self.append(measure(run, episode))

    config = {"env": env, "algorithm": algorithm, "evaluation": {"episodes": 0}, "logging": {"tensorboard": False}}
    records = [Record() for _ in range(RUNS)]
    for seed, record in enumerate(records):
        with tempfile.TemporaryDirectory() as folder:
            swath.train(config | more | {"seed": seed}, folder, hooks=[record])
    return records


def random_walk(values_plot, errors_plot):
    for name, label in (("td_prediction", "TD(0), α = 0.1"), ("monte_carlo", "Monte Carlo, α = 0.02")):
        values = np.array(curves("swath/RandomWalk-v0", name, lambda run, episode: run.policy.values(STATES)))
        values_plot.plot(STATES, values[:, -1].mean(axis=0), "o-", label=label)
        errors_plot.plot(np.sqrt(((values - STATES / 6) ** 2).mean(axis=2)).mean(axis=0), label=label)
    values_plot.plot(STATES, STATES / 6, "k--", label="true")
    values_plot.set(title="Random walk, after 100 episodes", xlabel="state", ylabel="value", xticks=STATES)
    errors_plot.set(title="Random walk", xlabel="episodes", ylabel="RMS error", ylim=(0, None))


def cliff(plot):
    for name, label in (("sarsa", "Sarsa"), ("q_learning", "Q-learning")):
        returns = np.mean(curves("CliffWalking-v1", name, lambda run, episode: episode.return_), axis=0)
        plot.plot(np.arange(50, 501), np.convolve(returns, np.ones(50) / 50, "valid"), label=label)
    plot.axhline(-13, color="k", linestyle="--", label="optimal")
    plot.set(title="Cliff walking", xlabel="episodes", ylabel="return, mean of 50 episodes", ylim=(-100, 0))


def dyna_maze(plot):
    for steps in (0, 5, 50):
        algorithm = {"name": "dyna_q", "planning_steps": steps}
        lengths = np.mean(curves("swath/DynaMaze-v0", algorithm, lambda run, episode: episode.length), axis=0)
        plot.semilogy(np.arange(1, 51), lengths, label=f"{steps} planning steps")
    plot.axhline(14, color="k", linestyle="--", label="optimal")
    plot.set(title="Dyna maze", xlabel="episodes", ylabel="steps per episode")


def changing_maze(plot, kind, change, total):
    steps = np.arange(total)
    for name, label in (("dyna_q", "Dyna-Q"), ("dyna_q_plus", "Dyna-Q+")):
        arrivals = curves(f"swath/{kind}Maze-v0", name, lambda run, episode: run.env_steps)
        plot.plot(np.mean([np.searchsorted(each, steps) for each in arrivals], axis=0), label=label)
    plot.axvline(change, color="k", linestyle=":", label="the walls move")
    plot.set(title=f"{kind} maze", xlabel="steps", ylabel="cumulative reward")


figure, plots = plt.subplots(2, 3, figsize=(12, 6.5), layout="constrained")
random_walk(*plots[0, :2])
cliff(plots[0, 2])
dyna_maze(plots[1, 0])
changing_maze(plots[1, 1], "Blocking", 1000, 3000)
changing_maze(plots[1, 2], "Shortcut", 3000, 6000)
for each in plots.flat:
    each.legend(frameon=False)
    each.spines[["top", "right"]].set_visible(False)
figure.suptitle(f"Means of {RUNS} runs")
figure.savefig(FILE, dpi=100)
print(f"saved {FILE}")
