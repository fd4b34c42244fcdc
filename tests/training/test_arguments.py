"""Arguments of envs, wrappers and hooks, on their way through a run's config file."""

import gymnasium
import numpy as np
import pytest
from training.small_runs import small, toy

import swath


class Watcher:
    def __init__(self, function):
        self.function = function

    def after_update(self, run):
        assert callable(self.function)


def halved(reward):
    return reward / 2


@pytest.mark.parametrize(
    "changes",
    [
        {"env": toy(fault=halved)},
        {"env": toy() | {"wrappers": [{"TransformReward": {"func": halved}}]}},
        {"hooks": [{Watcher: {"function": halved}}]},
    ],
    ids=["env", "wrapper", "hook"],
)
def test_a_function_never_comes_back_as_its_name(changes, tmp_path):
    swath.train(small(steps=16, **changes), tmp_path)
    with pytest.raises(swath.InputError, match="argument halved lives only in Python"):
        swath.resume(tmp_path, 32)
    assert swath.train(small(steps=32, **changes), tmp_path, resume=True).env_steps == 32


def test_make_env_gives_the_env_of_a_run_with_its_wrappers(tmp_path):
    env = {"id": "Pendulum-v1", "kwargs": {"g": 2.0}, "wrappers": [{"ClipReward": {"min_reward": 5}}]}
    made = swath.make_env(swath.train(small(env, 16), tmp_path).config.env, render_mode="rgb_array")
    made.reset(seed=0)
    assert (made.step(np.zeros(1))[1], made.unwrapped.g, made.render_mode) == (5, 2.0, "rgb_array")
    assert isinstance(swath.make_env({"id": "CartPole-v1", "vector": True}), gymnasium.Env)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: swath.resume(None), "expected the path of a folder, not None"),
        (lambda run: swath.evaluate(run, seed=-1), "seed must be a whole number"),
        (lambda run: swath.evaluate_grid(run, ["length"]), "a grid is a mapping"),
        (lambda run: run.log("falls"), "log takes name=value"),
        (lambda run: swath.StopAfterSteps("1e6"), "StopAfterSteps needs a number as its steps"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(tmp_path, call, message):
    with pytest.raises(swath.InputError, match=message):
        call(swath.train(small(), tmp_path))
