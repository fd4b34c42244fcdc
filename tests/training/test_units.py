"""An env's numbers are read as they are meant, with no settings."""

import gymnasium
import numpy as np
import pytest
from training.awkward_envs import Plain, Sign, Thermostat
from training.small_runs import small, small_ppo

import swath

QUICK = {"framework": "torch", "evaluation": {"episodes": 32}, "logging": {"tensorboard": False}}
QUICK |= {"sampling": {"fragment_length": 16}, "algorithm": {"learning_rate": 3e-3}}


def played(config, tmp_path):
    actions = []

    class Noting(gymnasium.Wrapper):
        def step(self, action):
            actions.append(action[0])
            return self.env.step(action)

    swath.train(config | {"env": config["env"] | {"wrappers": [Noting]}}, tmp_path)
    return np.array(actions, float)


@pytest.mark.parametrize(("low", "high", "scale"), [(16, 30, 1), (0, 600, 5000), (-1e-3, 1e-3, 1), (1e9, 2e9, 1)])
def test_ppo_learns_an_action_anywhere_in_its_bounds(tmp_path, low, high, scale):
    env = {"id": Thermostat, "kwargs": {"low": low, "high": high, "scale": scale}}
    run = swath.train(QUICK | {"env": env, "stop": {"steps": 3000}}, tmp_path)
    assert run.evaluation.return_mean > -0.08 * scale  # the middle earns -0.25, and the lower bound -0.75
    assert swath.evaluate(run, env=env).returns == run.evaluation.returns
    assert swath.load_policy(run).player().act([0])[0] == pytest.approx(
        low + 0.75 * (high - low), abs=0.08 * (high - low)
    )


@pytest.mark.parametrize("algorithm", ["ppo", "impala", "sac"])
def test_every_algorithm_first_acts_across_the_box(tmp_path, algorithm):
    config = small({"id": Thermostat}, 96, framework="torch") | {"algorithm": algorithm}
    actions = played(config, tmp_path)
    assert np.mean((actions > 16) & (actions < 23)) > 0.2 and np.mean((actions > 23) & (actions < 30)) > 0.2


@pytest.mark.parametrize("high", [1e10, float(np.finfo(np.float32).max)])
def test_a_bound_that_stands_in_for_infinity_is_infinite(tmp_path, high):
    env = {"id": Thermostat, "kwargs": {"low": -high, "high": high}}
    assert 0.5 < played(small(env), tmp_path / "ppo").std() < 2
    with pytest.raises(swath.InputError, match="as good as unbounded"):
        swath.train(small(env) | {"algorithm": "sac"}, tmp_path / "sac")


def test_a_box_of_whole_numbers_is_learnt(tmp_path):
    env = {"id": Thermostat, "kwargs": {"low": -2, "high": 6, "dtype": "int8"}}
    run = swath.train(QUICK | {"env": env, "stop": {"steps": 2000}}, tmp_path)
    action = swath.load_policy(run).player().act([0])
    assert (action.tolist(), action.dtype) == ([4], np.int8)


def test_a_connector_that_rescales_actions_itself_still_gets_them_near_zero(tmp_path):
    rescale = swath.connector(place="model_to_env")(lambda actions: 23 + 7 * actions)
    actions = played(small({"id": Thermostat}, connectors=[rescale]), tmp_path)
    assert np.mean((actions > 16) & (actions < 30)) > 0.3  # stretched twice, all would be 30


@pytest.mark.parametrize("mean", [0.0, 23.0])
def test_a_whole_network_of_ones_own_may_give_means_in_either_unit(tmp_path, mean):
    def init(key, inputs):
        return {"mean": np.float32([mean])}

    def apply(variables, inputs):
        return inputs + variables["mean"], inputs

    run = swath.train(
        small({"id": Thermostat}, network={"module": (init, apply)}, algorithm={"learning_rate": 0}), tmp_path
    )
    assert swath.load_policy(run, network=(init, apply)).player().act([0]) == [23]


@pytest.mark.parametrize("kind", ["clock", "codes", "frames"])
def test_an_observation_is_read_as_it_is_meant(tmp_path, kind):
    env = {"id": Sign, "kwargs": {"kind": kind}}
    config = QUICK | {"env": env, "algorithm": {}, "stop": {"steps": 2500}}
    run = swath.train(config, tmp_path)
    assert run.evaluation.return_mean == swath.evaluate(run, env=env).return_mean == 1
    has_convolutions = any(weight.ndim == 4 for weight in run.policy.get_weights().values())
    assert has_convolutions == (kind == "frames")


def test_replay_too_keeps_what_float32_would_round_away(tmp_path):
    algorithm = {"name": "dqn", "learning_starts": 64, "learning_rate": 3e-3}
    config = {"env": {"id": Sign, "kwargs": {"kind": "clock"}}, "algorithm": algorithm, "network": {"hidden": [16]}}
    run = swath.train(QUICK | config | {"stop": {"steps": 800}}, tmp_path)
    assert run.evaluation.return_mean == 1


def test_mbpo_imagines_observations_that_lie_far_from_zero(tmp_path):
    class Far(Thermostat):
        observation_space = gymnasium.spaces.Box(0, 1000, (1,), np.float64)

        def observe(self):
            return 500 + self.np_random.normal(size=1)

    mbpo = {"name": "mbpo", "learning_starts": 16, "updates_per_step": 0.25, "batch_size": 8, "ensemble_size": 2}
    mbpo |= {"model_hidden": [4], "model_updates_per_step": 0.25, "imagined_per_step": 1}
    run = swath.train(small(Far, framework="torch", connectors=["normalize"]) | {"algorithm": mbpo}, tmp_path)
    assert run.metrics["imagined_size"] and np.isfinite(run.metrics["loss"])


def test_a_frozen_encoder_stays_the_same_function(tmp_path):
    import torch

    encoder = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8)).requires_grad_(False).eval()
    weights = swath.train(small_ppo(network={"module": encoder}), tmp_path).policy.get_weights()
    for name, tensor in encoder.state_dict().items():
        np.testing.assert_array_equal(weights[f"network/{name}"], tensor.numpy())


def test_a_misspelt_head_is_refused(tmp_path):
    class Squashing(swath.Algorithm):
        def start(self, setup):
            return setup.model("sqashed")

    with pytest.raises(swath.InputError, match="did you mean squashed"):
        swath.train({"env": Plain, "algorithm": Squashing}, tmp_path)
