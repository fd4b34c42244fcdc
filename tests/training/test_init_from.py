"""A warm start plays the function that it names."""

import shutil

import numpy as np
import pytest
from training.awkward_envs import Thermostat
from training.small_runs import small, small_ppo

import swath

ENV = {"id": Thermostat, "kwargs": {"low": 0, "high": 600}}
STOP = [swath.hook("on_run_start")(lambda run: run.stop())]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    connectors = ["rescale_actions", {"history": {"observations": 2, "actions": 1}}, {"scale_rewards": {"factor": 2}}]
    config = small(ENV, connectors=connectors, network={"hidden": [5], "activation": "gelu"})
    return swath.train(config, tmp_path_factory.mktemp("source")).folder


def actions(path):
    player = swath.load_policy(path).player()
    return [player.act([x]).tolist() for x in (0.5, -1, 1)]


@pytest.mark.parametrize("file", ["", "policy.safetensors"])
def test_the_network_and_the_connectors_are_inherited(source, tmp_path, file):
    run = swath.train({"env": ENV, "framework": "torch", "init_from": source / file}, tmp_path, hooks=STOP)
    assert actions(run) == actions(source)
    assert ({"scale_rewards": {"factor": 2}} in run.config.connectors) == (not file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"network": {"activation": "tanh"}}, "network.activation gelu, and this run has tanh"),
        ({"connectors": [{"history": {"observations": 2, "actions": 1}}]}, "connectors .*rescale_actions"),
    ],
)
def test_a_conflict_is_refused(source, tmp_path, change, message):
    with pytest.raises(swath.InputError, match=message):
        swath.train({"env": ENV, "framework": "torch", "init_from": source} | change, tmp_path)


def test_a_connector_of_ones_own_must_be_given_again(tmp_path):
    def doubled(observations):
        return 2 * observations

    swath.train(small(ENV, connectors=[doubled]), tmp_path / "a")
    with pytest.raises(swath.InputError, match="doubled"):
        swath.train(small(ENV, init_from=tmp_path / "a"), tmp_path / "b")
    run = swath.train(small_ppo(ENV, init_from=tmp_path / "a", connectors=[doubled]), tmp_path / "b", hooks=STOP)
    np.testing.assert_equal(run.policy.get_weights(), swath.load_policy(tmp_path / "a", connectors=[doubled]).weights)


def test_critics_and_the_entropy_weight_come_from_a_run_folder(tmp_path):
    sac = small_ppo(ENV) | {"algorithm": {"name": "sac", "learning_starts": 16, "batch_size": 8}}
    first = swath.train(sac, tmp_path / "a").trainer.learner.get_weights()
    second = swath.train(sac | {"init_from": tmp_path / "a", "seed": 1}, tmp_path / "b", hooks=STOP)
    assert {"q/0/weight", "log_entropy_weight"} <= first.keys()
    np.testing.assert_equal(second.trainer.learner.get_weights(), first)


def test_a_tiling_is_inherited(tmp_path):
    config = {"env": "MountainCar-v0", "preset": "none", "stop": {"steps": 64}, "evaluation": {"episodes": 0}}
    swath.train(config | {"algorithm": {"name": "sarsa", "bounds": [[-2, 2], [-1, 1]]}}, tmp_path / "a")
    run = swath.train(config | {"algorithm": "sarsa", "init_from": tmp_path / "a"}, tmp_path / "b")
    assert run.config.algorithm.bounds == ((-2, 2), (-1, 1))


def test_a_run_goes_on_when_its_source_has_gone(tmp_path):
    swath.train(small(), tmp_path / "a")
    swath.train(small(init_from=tmp_path / "a"), tmp_path / "b")
    (tmp_path / "a").rename(tmp_path / "gone")
    assert swath.resume(tmp_path / "b", 80).inexact_resume is None


def test_gamma_is_inherited_and_a_presets_exploration_is_not(tmp_path):
    config = {"env": "swath/CartPoleHiddenVelocity-v1", "framework": "torch", "evaluation": {"episodes": 0}}
    swath.train(config | {"algorithm": {"name": "dqn", "gamma": 0.8}}, tmp_path / "first", hooks=STOP)
    run = swath.train(config | {"algorithm": "dqn", "init_from": tmp_path / "first"}, tmp_path / "next", hooks=STOP)
    assert (run.config.algorithm.gamma, run.config.algorithm.exploration) == (0.8, 0.02)


def test_a_checkpoint_brings_the_scale_of_rewards_that_its_critics_knew(source, tmp_path):
    checkpoint = max(source.glob("checkpoints/*"))
    run = swath.train({"env": ENV, "framework": "torch", "init_from": checkpoint}, tmp_path, hooks=STOP)
    assert {"scale_rewards": {"factor": 2}} in run.config.connectors


def test_the_settings_of_the_algorithm_win_over_inherited_ones_for_every_policy(tmp_path):
    source = swath.train(small("classic/tictactoe-v3", algorithm={"name": "ppo", "gamma": 0.5}), tmp_path / "a")
    config = small("classic/tictactoe-v3", init_from=source.folder, policies={"player_1": {}, "player_2": {}})
    for given, gamma in [({}, 0.5), ({"gamma": 0.9}, 0.9)]:
        run = swath.train(config | {"algorithm": {"name": "ppo"} | given}, tmp_path / str(gamma), hooks=STOP)
        assert [each.algorithm.gamma for each in run.config.policies.values()] == [gamma, gamma]


def test_a_policy_that_is_moved_beside_another_config_plays_its_own_env(source, tmp_path):
    (tmp_path / "config.yaml").write_text("env: CartPole-v1")
    moved = shutil.copy(source / "policy.safetensors", tmp_path)
    assert swath.evaluate(moved, episodes=2).returns == swath.evaluate(source, episodes=2).returns


def test_a_policy_of_a_multi_agent_env_cannot_clone_without_a_dataset(tmp_path):
    config = small("classic/tictactoe-v3", policies={"player_1": {"algorithm": "bc"}, "player_2": {}})
    with pytest.raises(swath.InputError, match="bc learns from recorded episodes"):
        swath.train(config, tmp_path)
