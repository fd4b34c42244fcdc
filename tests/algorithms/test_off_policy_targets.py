"""What DQN, Ape-X and SAC learn towards, against worked numbers. γ is 0.9."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from replay.rigs import Rig
from toy_envs import ConstantEnv, CountingEnv

import swath

NAMES = ["DQN", "ApeX", "SAC"]
BOX = spaces.Box(-1, 1, (1,), np.float32)


def targets(name, steps, ending, final_value, reward=None, fragment_length=None, n_step=1):
    """For each step of one episode, with values that rise evenly from 0 to `final_value`."""
    env = partial(CountingEnv, (steps if ending else 99,), ending, reward, BOX if name == "SAC" else None)
    options = {"entropy_weight": 0} if name == "SAC" else {"dueling": False}
    options |= {
        "prioritized": True,
        "priority_exponent": 1,
        "batch_size": 2048,
        "updates_per_step": 1,
        "n_step": n_step,
    }
    sampling = {"envs_per_worker": 1, "fragment_length": fragment_length or steps}
    rig = Rig(name, env, network={"hidden": ()}, sampling=sampling, **options)
    weights = rig.zeros()
    weights["q/0/weight" if name == "SAC" else "actor/0/weight"][..., 2, :] = final_value / steps
    rig.set_weights(weights)
    while len(rig.trainer.replay) < steps:
        errors = rig.errors()
    return errors + np.arange(steps) * final_value / steps


@pytest.mark.parametrize(("ending", "target"), [("truncated", 19), (None, 19), ("terminated", 1), ("both", 1)])
@pytest.mark.parametrize("name", NAMES)
def test_only_termination_stops_the_bootstrap(name, ending, target):
    assert targets(name, 1, ending, 20, reward=1) == pytest.approx([target], abs=1e-4)


@pytest.mark.parametrize("fragment_length", [1, 3])
@pytest.mark.parametrize(("ending", "expected"), [("truncated", [12.52, 12.8]), ("terminated", [5.23, 4.7])])
@pytest.mark.parametrize("name", NAMES)
def test_n_step_returns_reach_across_cuts_and_stop_at_the_end(name, ending, expected, fragment_length):
    assert targets(name, 3, ending, 10, None, fragment_length, n_step=3)[:2] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "memory"), [("DQN", "none"), ("DQN", "gru"), ("ApeX", "none"), ("SAC", "none"), ("IMPALA", "none")]
)
def test_the_value_under_a_time_limit_approaches_that_of_an_endless_episode(name, memory):
    q = {"target_every": 1, "updates_per_step": 0.125, "n_step": 3, "sequence_length": 2, "burn_in": 0}
    options = {
        "SAC": {"entropy_weight": 0, "tau": 1, "updates_per_step": 0.125, "n_step": 3},
        "IMPALA": {"normalize_rewards": False, "max_grad_norm": None},
    }.get(name, q)
    rig = Rig(name, partial(ConstantEnv, continuous=name == "SAC"), network={"memory": memory}, gamma=0.7, **options)
    for step in range(120):
        metrics = rig.update(batch := rig.sample(), learning_rate=0.05 * (1 - step / 120))
    if name == "IMPALA":
        metrics["q_mean"] = rig.learner.predict(lambda model, x: model(x).values, rig.learner.load(batch)).mean()
    assert metrics["q_mean"] == pytest.approx(1 / (1 - 0.7), abs=0.15)


@pytest.mark.parametrize("name", NAMES)
def test_updates_follow_the_steps_after_learning_starts(name):
    env = partial(ConstantEnv, continuous=name == "SAC")
    rig = Rig(name, env, learning_starts=10, updates_per_step=0.4)
    assert [rig.update()["gradient_steps"] for _ in range(5)] == [0, 2, 3, 3, 4]
    assert rig.learner.get_state()["optimizer"]["steps"] == 12


@pytest.mark.parametrize("name", NAMES)
def test_learning_leaves_the_batch_and_the_stored_steps_unchanged(name):
    def doubled(x):
        x *= 2
        return x

    env = partial(CountingEnv, action_space=BOX if name == "SAC" else None)
    rig = Rig(name, env, connectors=[doubled, "normalize", "history", "clip_rewards"], updates_per_step=0.25)
    before = swath.nested.map_leaves(np.array, (batch := rig.sample()).columns)
    rig.update(batch)
    np.testing.assert_equal(batch.columns, before)
    np.testing.assert_equal(rig.trainer.replay.get("observations", np.arange(8)), batch.steps().observations)
    assert rig.trainer.replay.get("rewards", np.arange(8)).tolist() == [1] * 8
