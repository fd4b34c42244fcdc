"""Ape-X on one local buffer."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import env_of
from replay.rigs import Rig, masses, recorder, train
from toy_envs import CountingEnv

import swath
from swath.files.states import load_state, save_state


def shows_amount(choice, amount):
    return np.full(len(choice.view), round(64 * amount))


@pytest.mark.parametrize(
    ("workers", "options", "expected"),
    [(1, {}, [32]), (3, {}, [32, 8, 2]), (2, {"worker_exploration": [1, 0.25]}, [64, 16])],
)
def test_each_worker_has_its_rung_of_the_ladder(tmp_path, workers, options, expected):
    batches, algorithm = [], {"explorer": shows_amount, "exploration": 0.5, "ladder": 4, "learning_starts": 0}
    config = {"algorithm": algorithm | options, "sampling": {"workers": workers}, "stop": {"steps": 96}}
    train(tmp_path, "apex", env_of(actions=spaces.Discrete(65)), [recorder(batches)], **config)
    found = {
        pair for b in batches for pair in zip(b.chunks.per_step(b.chunks.env // 2), b.steps().actions, strict=True)
    }
    assert found == set(enumerate(expected))


@pytest.mark.parametrize(("ending", "last"), [("terminated", 0), ("truncated", 0.9 * 5)])
def test_first_priorities_are_the_errors_of_the_values_that_acted(ending, last):
    env = partial(CountingEnv, (3,), ending, action_space=spaces.Discrete(2, start=5))
    options = {
        "priority_exponent": 1,
        "dueling": False,
        "learning_starts": 99,
        "connectors": [{"scale_rewards": {"factor": 10}}],
    }
    rig = Rig("ApeX", env, network={"hidden": ()}, sampling={"fragment_length": 3, "envs_per_worker": 4}, **options)
    rig.set_weights({"actor/0/weight": np.array([[0, 0], [0, 0], [1, 2]]), "actor/0/bias": np.array([0, 1])})
    rig.update(batch := rig.sample())
    t, chose_best = batch.steps().t, batch.steps().actions == 6
    errors = 10 * (t + 1) + np.array([0.9 * 3, 0.9 * 5, last])[t] - np.where(chose_best, 2 * t + 1, t)
    np.testing.assert_allclose(masses(rig.trainer.replay), errors, rtol=1e-5)
    assert rig.trainer.replay.sample(1).columns.keys().isdisjoint({"best_values", "action_values"})


@pytest.mark.parametrize("count", [1, 2])
def test_a_checkpoint_of_shards_gives_the_steps_of_one_and_says_if_it_had_more(tmp_path, count):
    size = len(train(tmp_path, "apex", "CartPole-v1").trainer.replay)
    state = load_state(path := max(tmp_path.glob("checkpoints/step-*")))
    trainer = state["roles"]["default"]["trainer"]
    trainer["replay"] = {"shards": [trainer["replay"]] * count}
    save_state(path, state)
    run = swath.resume(tmp_path)
    assert len(run.trainer.replay) == size > 0
    assert ("replay shards was 2, and is 1" in run.inexact_resume) == (count == 2)
