"""Tabular algorithms in the same loop, run folders and commands as the others."""

import json
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Discrete, Tuple
from tabular.tables import ALL, PLANNING, Fed, Record, Ring, train
from toy_envs import MaskedEnv, SpacesEnv

import swath

WALK, CAR = "swath/RandomWalk-v0", "MountainCar-v0"
SHORT = {"stop": {"steps": 60}, "envs": 2, "fragment": 10}
CHANGING = {"id": "swath/BlockingMaze-v0", "kwargs": {"changes_after": 40}}


def actions_of(record):
    return swath.EpisodeBatch.concatenate(record.batches).steps().actions.tolist()


def test_no_framework_is_imported_by_training_evaluating_or_playing(tmp_path):
    script = f"""
import sys, swath
from swath.cli import main
for name in {ALL}:
    swath.train({{"env": "{WALK}", "algorithm": name, "stop": {{"steps": 20}}}}, name)
    assert swath.load_policy(name).player().act(3) in (0, 1)
swath.resume("sarsa", 30)
sys.argv = ["swath", "eval", "sarsa", "--episodes", "3", "--json"]
try:
    main()
finally:
    assert not {{"jax", "torch", "optax"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert len(json.loads(result.stdout)["returns"]) == 3


@pytest.mark.parametrize(
    ("env", "algorithm"),
    [
        (CAR, {"name": "sarsa", "trace_lambda": 0.5, "learning_rate": 0.3}),
        (Ring, {"name": "q_learning", "trace_lambda": 0.9}),
        (Ring, {"name": "expected_sarsa", "n_step": 4}),
        (Ring, {"name": "td_prediction", "trace_lambda": 0.9, "online": False}),
        (Ring, {"name": "monte_carlo", "averages": True}),
        *[(Ring, {"name": name, "outcomes": 3, "planning_steps": 2}) for name in PLANNING],
        (CHANGING, {"name": "dyna_q_plus"}),
    ],
)
def test_resuming_is_exact(env, algorithm, tmp_path):
    whole = train(env, algorithm, envs=3, fragment=5, stop={"steps": 300})
    train(env, algorithm, tmp_path, envs=3, fragment=5, stop={"steps": 75})
    resumed = swath.resume(tmp_path, 300)
    assert resumed.inexact_resume is None
    assert whole.policy.table.any()
    np.testing.assert_array_equal(resumed.policy.table, whole.policy.table)


def test_workers_in_processes_give_the_same_table():
    algorithm, options = {"name": "sarsa", "trace_lambda": 0.9}, {"fragment": 5, "stop": {"steps": 200}}
    local = train(Ring, algorithm, envs=4, **options)
    spread = train(Ring, algorithm, envs=2, sampling={"workers": 2, "backend": "process"}, **options)
    np.testing.assert_array_equal(spread.policy.table, local.policy.table)


def test_a_saved_policy_keeps_its_tiles_and_starts_another_run(tmp_path):
    algorithm = {"name": "sarsa", "tilings": 4, "tiles": 3, "bounds": [[-1, 0], [-0.01, 0.01]]}
    run, points = train(CAR, algorithm, tmp_path, **SHORT), np.float32([[-0.5, 0], [-0.45, 0.002]])
    loaded = swath.load_policy(tmp_path)
    values = run.policy.values(points)
    assert values.all()
    np.testing.assert_array_equal(loaded.values(points), values)
    assert loaded.player().act(points[0]) == values[0].argmax()
    again = train(CAR, algorithm | {"learning_rate": 0}, init_from=tmp_path, **SHORT)
    np.testing.assert_array_equal(again.policy.table, loaded.table)
    with pytest.raises(swath.InputError, match="the weight table has shape"):
        train(CAR, {"name": "sarsa", "tiles": 8}, init_from=tmp_path, **SHORT)
    with pytest.raises(swath.InputError, match="the policy was made for"):
        swath.evaluate(tmp_path, env=WALK)


@pytest.mark.parametrize("source", ["observation", "info"])
@pytest.mark.parametrize("explorer", ["epsilon_greedy", "softmax"])
def test_no_illegal_action_is_taken_though_it_has_the_best_value(source, explorer, tmp_path):
    env = partial(MaskedEnv, actions=20, source=source, start=5)
    algorithm = {"name": "expected_sarsa", "explorer": explorer, "exploration": 0.5, "initial_value": 100, "tiles": 1}
    run = train(env, algorithm, tmp_path, evaluation={"episodes": 4}, **SHORT)
    assert run.evaluation.returns == [5] * 4
    observation, info = (played := env()).reset(seed=0)
    assert played.mask[swath.load_policy(tmp_path).player().act(observation, info=info) - 5]


@pytest.mark.parametrize("name", ["q_learning", "dyna_q_plus"])
def test_tuples_and_spaces_that_do_not_start_at_zero_index_the_table(name):
    env = partial(SpacesEnv, Tuple([Discrete(2, start=-7), Discrete(3, start=9)]), Discrete(2, start=5))
    table = train(env, {"name": name, "exploration": 1}, fragment=100, stop={"steps": 300}).policy.table
    assert table.shape == (6, 2)
    assert (table > 0).all()


@pytest.mark.parametrize("explorer", ["greedy", "epsilon_greedy"])
def test_ties_are_broken_at_random_in_training(explorer):
    algorithm = {"name": "q_learning", "learning_rate": 0, "explorer": explorer, "exploration": 0}
    train(Ring, algorithm, hooks=[record := Record()], envs=10, fragment=90, stop={"steps": 900})
    assert Counter(actions_of(record)) == pytest.approx({0: 300, 1: 300, 2: 300}, abs=70)


def test_a_player_picks_among_the_best_actions_as_they_were():
    policy = Fed("q_learning").policy
    policy.table[0] = 1e6, 1e6 - 1e-9, 1e6
    player = policy.player()
    policy.table[0, 1] = 2e6
    assert {int(player.act(0)) for _ in range(40)} == {0, 2}


def test_prediction_follows_another_runs_policy_and_saves_it_too(tmp_path):
    control = {"name": "q_learning", "learning_rate": 1, "exploration": 1}
    train(WALK, control, tmp_path / "right", fragment=1000, stop={"steps": 1000})
    algorithm = {"name": "monte_carlo", "policy": tmp_path / "right", "learning_rate": 1, "gamma": 0.9}
    train(WALK, algorithm, tmp_path / "values", stop={"episodes": 1})
    (tmp_path / "right").rename(tmp_path / "gone")
    assert swath.load_policy(tmp_path / "values").values([3, 4, 5]) == pytest.approx([0.81, 0.9, 1])
    assert swath.evaluate(tmp_path / "values", 5).returns == [1] * 5


def test_the_values_of_a_policy_from_python_load_but_cannot_act(tmp_path):
    class Left(swath.RandomPolicy):
        def act(self, view):
            return np.zeros(len(view), np.int64), {}

    algorithm = {"name": "td_prediction", "policy": Left(), "learning_rate": 1}
    run = train(WALK, algorithm, tmp_path, stop={"episodes": 3}, evaluation={"episodes": 2})
    assert run.evaluation.returns == [0, 0]
    assert swath.load_policy(tmp_path).values([1, 2, 3, 4]).tolist() == [0, 0, 0, 0.5]
    with pytest.raises(swath.InputError, match="lives only in Python"):
        swath.evaluate(tmp_path)


@pytest.mark.parametrize(
    ("env", "algorithm", "more", "message"),
    [
        (WALK, "sarsa", {"network": {"hidden": [8]}}, "network does not apply.*a table"),
        (WALK, "dyna_q", {"connectors": ["normalize"]}, "connectors does not apply.*wrappers"),
        (WALK, "monte_carlo", {"learners": 2}, "learners does not apply"),
        (WALK, "sarsa", {"framework": "torch"}, "framework does not apply.*NumPy"),
        (WALK, "sarsa", {"device": "gpu"}, "device does not apply"),
        (WALK, {"name": "sarsa", "tiles": 4}, {}, "tiles does not apply"),
        (WALK, {"name": "sarsa", "n_step": 2, "trace_lambda": 0.5}, {}, "alternatives"),
        (WALK, {"name": "expected_sarsa", "explorer": lambda choice, amount: choice.greedy}, {}, "probabilities"),
        (WALK, {"name": "td_prediction", "policy": "nowhere"}, {}, "no policy at nowhere"),
        (WALK, {"name": "td_prediction", "policy": 3}, {}, "needs act"),
        ("Pendulum-v1", "q_learning", {}, "needs Discrete actions"),
        ("CartPole-v1", "sarsa", {}, r"observation\[1\].*give algorithm.bounds"),
        ("CartPole-v1", "dyna_q", {}, "whole-numbered observations"),
        (CAR, {"name": "sarsa", "bounds": [[0, 1]]}, {}, "1 pairs.*2 real numbers"),
        (CAR, {"name": "sarsa", "bounds": [[0, 1], [1, 1]]}, {}, "runs from 1 to 1"),
        ("Acrobot-v1", {"name": "sarsa", "tiles": 10**6}, {}, "entries.*fewer tiles"),
    ],
)
def test_what_does_not_apply_is_refused_with_the_reason(env, algorithm, more, message, tmp_path):
    with pytest.raises(swath.InputError, match=message):
        train(env, algorithm, tmp_path / "run", **SHORT, **more)
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("error")
def test_diverging_values_stop_the_run():
    algorithm = {"name": "sarsa", "learning_rate": 1e6, "trace_lambda": 0.9}
    with pytest.raises(swath.LearningError, match="lower learning_rate"):
        train(Ring, algorithm, fragment=1000, stop={"steps": 1000})


def test_a_resumed_table_keeps_the_bounds_that_gave_its_rows_their_meaning(tmp_path):
    def train(high, steps, **options):
        algorithm = {"name": "sarsa", "bounds": [[-1.2, 0.6], [-0.07, high]]}
        config = {"env": "MountainCar-v0", "algorithm": algorithm, "stop": {"steps": steps}}
        return swath.train(config | {"preset": "none", "evaluation": {"episodes": 0}}, tmp_path, **options)

    train(0.07, 8)
    assert train(0.07, 16, resume=True).env_steps == 16
    with pytest.raises(swath.InputError, match=r"algorithm\.bounds .* put it back"):
        train(0.7, 24, resume=True)
