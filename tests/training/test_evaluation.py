import itertools

import numpy as np
import pytest
from toy_envs import CountingEnv
from training.small_runs import contents, counting, metrics, small, small_ppo, toy, weights

import swath


def test_short_episodes_are_not_favoured(tmp_path):
    lengths = itertools.cycle([1, 100])
    config = small(lambda: CountingEnv([next(lengths)], reward=1), evaluation={"episodes": 32})
    assert swath.train(config, tmp_path).evaluation.length_mean == 50.5


@pytest.mark.parametrize("episodes", [1, 17])
@pytest.mark.parametrize("vector", [False, True])
def test_exactly_the_episodes_asked_for_are_played(tmp_path, episodes, vector):
    run = swath.train(small({"id": "CartPole-v1", "vector": vector}, evaluation={"episodes": episodes}), tmp_path)
    assert len(run.evaluation.returns) == episodes
    assert all(episode.terminated or episode.length == 500 for episode in run.evaluation.episodes)


def test_evaluating_leaves_training_unchanged(tmp_path):
    swath.train(small_ppo(), tmp_path / "without")
    swath.train(small_ppo(evaluation={"episodes": 2, "every": 32}), tmp_path / "with")
    assert weights(tmp_path / "with") == weights(tmp_path / "without")
    assert [line["env_steps"] for line in metrics(tmp_path / "with") if "evaluation_return_mean" in line] == [32, 64]


def test_evaluating_a_folder_repeats_the_runs_last_evaluation_and_writes_nothing(tmp_path):
    run = swath.train(small_ppo("Pendulum-v1", evaluation={"episodes": 2}), tmp_path)
    before = contents(tmp_path)
    assert swath.evaluate(tmp_path).returns == run.evaluation.returns != swath.evaluate(tmp_path, seed=1).returns
    assert contents(tmp_path) == before


def test_evaluation_is_greedy(tmp_path):
    # With all weights zero both actions are equally likely, so only a greedy policy always takes the same one.
    zero = swath.hook("after_update")(
        lambda run: run.policy.set_weights({k: np.zeros_like(x) for k, x in run.policy.get_weights().items()})
    )
    run = swath.train(small(toy(length=50), evaluation={"episodes": 4}), tmp_path, hooks=[zero])
    assert set(run.evaluation.returns) in ({0}, {50})


def test_an_endless_env_is_cut_off_with_a_warning(tmp_path, caplog):
    config = small(counting(lengths=[10**9]), evaluation={"episodes": 1, "max_episode_length": 30})
    assert swath.train(config, tmp_path).evaluation.length_mean == 30
    assert "evaluation.max_episode_length" in caplog.text


def test_an_env_that_lives_only_in_python_must_be_passed_again(tmp_path):
    swath.train(small(lambda: CountingEnv([3])), tmp_path)
    for without_it in (swath.evaluate, swath.resume):
        with pytest.raises(swath.InputError, match="only in Python"):
            without_it(tmp_path)
    assert swath.evaluate(tmp_path, 2, env=lambda: CountingEnv([3])).returns == [6, 6]


def test_a_failing_last_evaluation_does_not_lose_the_training(tmp_path):
    with pytest.raises(swath.EnvError, match="the axle broke"):
        swath.train(small(toy(length=100, fault="raise", at=50), evaluation={"episodes": 1}), tmp_path)
    swath.train(small(toy(length=100)), tmp_path / "unevaluated")
    assert weights(tmp_path) == weights(tmp_path / "unevaluated")
