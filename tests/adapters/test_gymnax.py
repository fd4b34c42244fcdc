import gymnasium
import numpy as np
import pytest

import swath


def sample(env, steps=400, **options):
    with swath.Sampler(swath.WorkerFactory(env, 1, 4, steps // 4, **options), swath.RandomPolicy()) as sampler:
        return sampler.sample()


def test_cartpole_obeys_gymnasiums_physics_with_each_episodes_masses_to_its_last_observation():
    parameters = {
        "masscart": {"uniform": [0.5, 3]},
        "masspole": {"uniform": [0.1, 1]},
        "length": {"uniform": [0.2, 1]},
    }
    episodes = sample("gymnax/CartPole-v1", parameters=parameters).episodes()
    assert sum(episode.is_terminated for episode in episodes) > 4
    for episode in episodes:
        model, (cart, pole, length) = gymnasium.make("CartPole-v1").unwrapped, map(episode.parameters.get, parameters)
        vars(model).update(episode.parameters, total_mass=cart + pole, polemass_length=pole * length)
        for t in range(len(episode)):
            model.state = episode.get_observations(t)
            following, reward, terminated, *_ = model.step(episode.get_actions(t))
            np.testing.assert_allclose(episode.get_observations(t + 1), following, atol=1e-4)
            assert (episode.get_rewards(t), episode.is_terminated and t + 1 == len(episode)) == (reward, terminated)


@pytest.mark.parametrize("name", ["Pendulum-v1", "MountainCar-v0", "CartPole-v1", "Asterix-MinAtar"])
def test_the_time_limit_truncates(name):
    episodes = sample({"id": f"gymnax/{name}", "kwargs": {"max_steps_in_episode": 3}}, 24).episodes()
    assert [(len(each), each.is_terminated, each.is_truncated) for each in episodes] == [(3, False, True)] * 8


@pytest.mark.parametrize(
    ("env", "parameters", "message"),
    [
        ("gymnax/CartPole-v1", {"total_mass": 2}, "follows from the masses"),
        ("gymnax/CartPole-v1", {"masscart": -1}, "masscart"),
        ("gymnax/Acrobot-v1", {"link_length_2": 2}, "nothing in the env reads it"),
        ({"id": "gymnax/CartPole-v1", "kwargs": {"total_mass": 2}}, None, "follows from the masses"),
        ({"id": "gymnax/CartPole-v1", "vector": True}, None, "leave out vector"),
        ("gymnax/Cartpole-v1", None, "did you mean gymnax/CartPole-v1"),
    ],
)
def test_what_would_do_nothing_is_refused(env, parameters, message):
    with pytest.raises(swath.InputError, match=message):
        sample(env, parameters=parameters)


def test_an_argument_and_a_parameter_give_the_same_physics():
    given, varied, usual = (
        sample({"id": "gymnax/Acrobot-v1", "kwargs": kwargs}, 40, parameters=parameters).steps().observations
        for kwargs, parameters in (({"link_length_1": 2.0}, None), ({}, {"link_length_1": 2.0}), ({}, None))
    )
    np.testing.assert_allclose(given, varied, atol=1e-4)
    assert abs(given - usual).max() > 0.1


@pytest.mark.parametrize(
    "name", ["Breakout-MinAtar", "Catch-bsuite", "DeepSea-bsuite", "FourRooms-misc", "Reacher-misc"]
)
def test_other_families_step(name):
    assert sample(f"gymnax/{name}", 40).num_steps == 40


def test_ppo_learns_cartpole_and_its_policy_balances_gymnasiums(tmp_path):
    run = swath.train({"env": "gymnax/CartPole-v1", "stop": {"steps": 60_000}}, tmp_path)
    assert min(run.evaluation.return_mean, swath.evaluate(run.folder, env="CartPole-v1").return_mean) > 200
