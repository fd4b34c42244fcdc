"""The tasks of Sutton and Barto, and the results that the book reports on them."""

import runpy
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from tabular.tables import Record, greedy_episode, train

from swath.envs.textbook import COLUMNS, GOAL

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


def distances(env, steps):
    """From the start to each cell that can be reached, once the env has taken `steps` steps."""
    env = gymnasium.make(env).unwrapped
    found = {divmod(env.reset()[0], COLUMNS): 0}
    for cell in (queue := list(found)):
        for action in range(4):
            env.set_state((cell, steps))
            if (reached := divmod(env.step(action)[0], COLUMNS)) not in found:
                found[reached] = found[cell] + 1
                queue.append(reached)
    return found


def lengths(env, algorithm, **more):
    train(env, algorithm, hooks=[record := Record()], **more)
    return np.array([episode.length for episode in record.episodes])


@pytest.mark.parametrize("name", ["RandomWalk", "DynaMaze", "BlockingMaze", "ShortcutMaze"])
def test_gymnasium_accepts_the_env(name):
    check_env(gymnasium.make(f"swath/{name}-v0").unwrapped)


@pytest.mark.parametrize(
    ("maze", "steps", "states", "shortest"),
    [
        ("Dyna", 0, 47, 14),
        ("Blocking", 999, 46, 10),
        ("Blocking", 1000, 46, 16),
        ("Shortcut", 2999, 46, 16),
        ("Shortcut", 3000, 47, 10),
    ],
)
def test_the_mazes_have_the_books_layouts(maze, steps, states, shortest):
    found = distances(f"swath/{maze}Maze-v0", steps)
    assert (len(found), found[GOAL]) == (states, shortest)


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "true", "first_error"),
    [
        ({"name": "td_prediction"}, {}, np.arange(1, 6) / 6, 0.2357),
        ({"name": "monte_carlo", "averages": True, "learning_rate": 0}, {}, np.arange(1, 6) / 6, 0.2357),
        (
            {"name": "td_prediction", "trace_lambda": 0.8, "initial_value": 0},
            {"states": 19, "left_reward": -1},
            (np.arange(1, 20) - 10) / 10,
            0.5477,
        ),
    ],
)
def test_prediction_finds_the_values_of_the_random_walk(algorithm, kwargs, true, first_error):
    errors = []

    class Measure:
        def on_run_start(self, run):
            errors.append(np.sqrt(np.mean((run.policy.values(np.arange(len(true)) + 1) - true) ** 2)))

        on_run_end = on_run_start

    env, rate = {"id": "swath/RandomWalk-v0", "kwargs": kwargs}, {"learning_rate": {"start": 0.03, "end": 0}}
    train(env, rate | algorithm, hooks=[Measure()], envs=16, fragment=64, stop={"steps": 3000 * len(true)})
    assert errors[0] == pytest.approx(first_error, abs=1e-4)
    assert errors[1] < first_error / 5


@pytest.mark.parametrize("seed", SEEDS)
def test_q_learning_finds_the_cliffs_edge_but_sarsa_earns_more_while_training(seed):
    earned = {}
    for name in ("sarsa", "q_learning"):
        run = train("CliffWalking-v1", name, hooks=[record := Record()], envs=16, seed=seed, stop={"episodes": 800})
        earned[name] = np.mean([episode.return_ for episode in record.episodes[300:]])
    assert greedy_episode(run.policy, "CliffWalking-v1") == (13, -13)
    assert earned["sarsa"] > earned["q_learning"] + 5


@pytest.mark.parametrize("name", ["dyna_q", "prioritized_sweeping"])
def test_planning_finds_the_14_steps_of_the_dyna_maze(name):
    algorithm = {"name": name, "exploration": 1, "learning_rate": 1, "planning_steps": 5}
    policy = train("swath/DynaMaze-v0", algorithm, envs=8, fragment=500, stop={"steps": 16_000}).policy
    assert greedy_episode(policy, "swath/DynaMaze-v0") == (14, 1)
    assert policy.values([2 * COLUMNS]).max() == pytest.approx(0.51334, abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_more_planning_learns_sooner(seed):
    def after_the_first_episode(steps):
        algorithm, options = {"name": "dyna_q", "planning_steps": steps}, {"stop": {"episodes": 6}, "fragment": 4}
        return sum(lengths("swath/DynaMaze-v0", algorithm, seed=3 * seed + k, **options)[1:].sum() for k in range(3))

    assert after_the_first_episode(0) > after_the_first_episode(5) > after_the_first_episode(50)


@pytest.mark.parametrize("seed", SEEDS)
def test_dyna_q_plus_finds_the_shortcut_that_dyna_q_misses(seed):
    plain, plus = (lengths("swath/ShortcutMaze-v0", name, seed=seed, fragment=4) for name in ("dyna_q", "dyna_q_plus"))
    assert plain.min() == 16
    assert np.median(plus[-30:]) < 16


@pytest.mark.slow
def test_the_example_draws_its_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["textbook.py", "1", str(tmp_path / "textbook.png")])
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples/textbook.py"), run_name="__main__")
    assert [len(plot.lines) for plot in names["plots"].flat] == [3, 2, 3, 4, 3, 3]
    assert (tmp_path / "textbook.png").stat().st_size > 10_000
