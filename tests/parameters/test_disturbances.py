"""Noise, delays, seeds and shown parameters, which Swath applies to any env."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from functional.jax_envs import Count, Drift
from gymnasium import spaces
from sampling.probes import MODES, sample, sampler_of, vector_of

import swath

DELAYS = {"action_delay": {"integers": [0, 3]}, "observation_delay": {"choice": [0, 2]}}


class Echo(gymnasium.Env):
    """Shows the time in two units, and a constant. Its info has the action that it got."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, actions=None):
        self.action_space = actions or spaces.Box(100, 300, (2,))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0, 0, 5]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        return np.float32([self.t, 1000 * self.t, 5]), float(self.t), self.t == 10, False, {"got": action}


class Middle(swath.RandomPolicy):
    def act(self, view):
        return np.full((len(view), *view.action_space.shape), 200 if view.action_space.shape else 0), {}


def got(episode):
    return np.array([info["got"] for info in episode.get_infos()[1:]])


@pytest.mark.parametrize("mode", [None, *MODES])
def test_delays_hold_the_first_value_and_episodes_keep_what_the_policy_saw_and_chose(mode):
    batch = sample(vector_of(Echo, mode), steps=330, envs_per_worker=3, fragment_length=4, parameters=DELAYS).joined()
    episodes = [each for each in batch.episodes() if each.is_done]
    assert len({tuple(each.parameters.values()) for each in episodes}) == 8
    for episode in episodes:
        acting, seeing = map(episode.parameters.get, DELAYS)
        np.testing.assert_array_equal(got(episode), episode.get_actions()[np.maximum(np.arange(10) - acting, 0)])
        assert episode.get_observations()[:, 0].tolist() == [max(t - seeing, 0) for t in range(11)]
        assert episode.get_rewards().tolist() == list(range(1, 11))
        assert len(np.unique(episode.get_actions())) == 20


def test_observation_noise_is_in_deviations_under_random_play_from_the_first_observation_on():
    episodes = sample(Echo, episodes=400, envs_per_worker=200, parameters={"observation_noise": 0.1}).episodes()
    errors = np.array([each.get_observations() for each in episodes]) - np.c_[:11, :11000:1000, [5] * 11]
    np.testing.assert_allclose(errors.std(axis=0)[:, :2] / [1, 1000], 0.1 * np.arange(10).std(), rtol=0.15)
    assert errors[..., 2].std() == pytest.approx(0.1 * 5, rel=0.1)
    assert abs(np.corrcoef(errors[..., 0].T) - np.eye(11)).max() < 0.2


def test_action_noise_is_in_half_ranges_or_else_a_chance_of_a_random_action():
    def played(actions):
        episodes = sample(partial(Echo, actions), Middle(), episodes=400, parameters={"action_noise": 0.2}).episodes()
        assert len(np.unique([each.get_actions() for each in episodes])) == 1
        return np.array(list(map(got, episodes)))

    assert (played(None).mean(), played(None).std()) == pytest.approx((200, 20), abs=0.7)
    assert np.bincount(played(spaces.Discrete(4)).ravel()) / 4000 == pytest.approx([0.85, 0.05, 0.05, 0.05], abs=0.015)


def test_noise_on_an_image_is_in_bytes():
    steps = sample("examples.orchard:Orchard", steps=50, parameters={"observation_noise": 0.1}).steps()
    sky = steps.observations[:, 0, 0, 0]  # no disc reaches the corner
    assert (sky.dtype, sky.mean(), sky.std()) == (np.uint8, pytest.approx(150, abs=2), pytest.approx(4.5, abs=1.2))


def test_workers_and_backends_change_nothing():
    def seen(**layout):
        parameters = DELAYS | {"observation_noise": {"uniform": [0, 1]}, "action_noise": 0.3}
        batch = sample("CartPole-v1", steps=256, fragment_length=32, parameters=parameters, **layout).joined()
        return batch.select(np.lexsort((batch.chunks.episode_id, batch.chunks.env))).steps().observations

    np.testing.assert_array_equal(seen(envs_per_worker=4), seen(workers=2, envs_per_worker=2, backend="process"))


def test_each_agent_of_a_game_is_delayed_by_its_own_steps():
    def seen(delay):
        parameters = {"observation_delay": delay, "reset_seed": 3}
        return [
            x.get_observations() for x in sample("mpe/simple_spread-v4", Middle(), 1, parameters=parameters).episodes()
        ]

    for late, prompt in zip(seen(2), seen(0), strict=True):
        np.testing.assert_array_equal(late, prompt[np.maximum(np.arange(len(prompt)) - 2, 0)])


@pytest.mark.parametrize("env", ["CartPole-v1", partial(Drift, limit=3)])
def test_a_seed_is_a_level_that_begins_the_same_way_each_time(env):
    episodes = sample(env, steps=400, envs_per_worker=2, parameters={"reset_seed": {"integers": [5, 7]}}).episodes()
    starts = {(x.parameters["reset_seed"], str(x.get_observations(0))) for x in episodes if not x.t_started}
    assert sorted(seed for seed, _ in starts) == [5, 6, 7]
    assert len({start for _, start in starts}) == 3


def test_an_envs_own_parameter_of_the_same_name_is_left_to_it():
    class Own(Echo):
        action_delay = 0

    [episode] = sample(Own, episodes=1, parameters={"action_delay": 2}).episodes()
    np.testing.assert_array_equal(got(episode), episode.get_actions())


class Trusting(Echo):
    def set_parameters(self, values):
        pass


@pytest.mark.parametrize(
    ("env", "parameters", "message"),
    [
        ("CartPole-v1", {"action_delay": -1}, "action_delay must be a whole number of steps from 0"),
        ("CartPole-v1", {"observation_delay": {"uniform": [0, 3]}}, r"\{integers: \[0, 3\]\}"),
        ("CartPole-v1", {"action_noise": {"gaussian": [0.1, 0.1]}}, "0 or more.*min_value"),
        ("CartPole-v1", {"action_dealy": 1}, "did you mean action_delay"),
        ("FrozenLake-v1", {"observation_noise": 0.1}, "disturbs floats and images"),
        ("Taxi-v4", {"action_delay": 1}, "mask forbids it"),
        ({"id": "CartPole-v1", "vector": True}, {"reset_seed": 1}, "use separate envs"),
        (Trusting, {"action_noise": 0.1}, "parameter_names"),
    ],
)
def test_what_makes_no_sense_is_refused_before_training(env, parameters, message, tmp_path):
    with pytest.raises(swath.InputError, match=message):
        swath.train({"env": env, "environment_parameters": parameters}, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("env", [Count, lambda: gymnasium.Wrapper(swath.make_env(Count))], ids=["compiled", "stepped"])
def test_shown_parameters_are_the_episodes_own_or_else_the_envs(env):
    options = {"parameters": {"pay": {"uniform": [2, 3]}}, "shown_parameters": {"default": ["pay", "end"]}}
    with sampler_of(env, envs_per_worker=2, fragment_length=9, **options) as sampler:
        seen = sampler.sample().steps().observations
    np.testing.assert_array_equal(seen["parameters"]["pay"][:, 0], seen["observation"][:, 1])
    assert (len(np.unique(seen["parameters"]["pay"])), set(seen["parameters"]["end"].ravel())) == (6, {3})


def test_a_disturbed_run_with_a_privileged_critic_resumes_exactly_plays_plainly_and_is_varied_by_a_grid(tmp_path):
    parameters = DELAYS | {"observation_noise": 0.1, "action_noise": 0.1, "g": {"uniform": [5, 15]}}
    config = {"env": "Pendulum-v1", "environment_parameters": parameters, "framework": "torch", "horizon": 1024}
    config |= {"network": {"hidden": [4], "critic_only": ["parameters"]}, "evaluation": {"episodes": 0}}
    config |= {"algorithm": {"name": "ppo", "epochs": 1}, "sampling": {"envs_per_worker": 2, "fragment_length": 128}}
    whole = swath.train(config | {"stop": {"steps": 1024}}, tmp_path / "whole")
    swath.train(config | {"stop": {"steps": 256}}, tmp_path / "parts")
    np.testing.assert_equal(swath.resume(tmp_path / "parts", 1024).policy.get_weights(), whole.policy.get_weights())
    assert [whole.policy.get_weights()[f"{part}/0/weight"].shape[0] for part in ("actor", "critic")] == [3, 8]
    assert swath.load_policy(whole).player().act([1, 0, 0]).shape == (1,)
    grid = swath.evaluate_grid(whole, {"action_delay": [1, 6]}, 2)
    assert [cell.trained for cell in grid.cells] == [True, False]
    assert grid.cells[0].returns != grid.cells[1].returns


class Still(gymnasium.Env):
    observation_space = spaces.Box(np.float32([0, -np.inf, -np.inf]), np.float32([12**0.5 * 5, np.inf, np.inf]))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.float32([3, -200, 0]), {}

    def step(self, action):
        return np.float32([3, -200, 0]), 0.0, False, False, {}


def test_a_number_that_random_play_never_moves_gets_noise_too():
    with sampler_of(Still, fragment_length=1000, parameters={"observation_noise": 1}) as sampler:
        np.testing.assert_allclose(sampler.sample().steps().observations.std(axis=0), [5, 200, 1], rtol=0.1)


def test_a_chance_above_one_is_refused(tmp_path):
    with pytest.raises(swath.InputError, match="chance of a random action"):
        swath.train({"env": Still, "environment_parameters": {"action_noise": 5}, "framework": "torch"}, tmp_path)
