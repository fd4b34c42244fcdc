import gymnasium
import numpy as np
import pytest

import swath


def sample(env, seed=0, **options):
    with swath.Sampler(swath.WorkerFactory(env, 1, 4, 60, seed=seed, **options), swath.RandomPolicy()) as sampler:
        return sampler.sample()


@pytest.mark.parametrize("limit", [None, 12])
def test_every_step_of_cartpole_is_a_true_transition(limit):
    batch, model = sample("envpool/CartPole-v1", max_episode_length=limit), gymnasium.make("CartPole-v1").unwrapped
    steps = batch.steps()
    assert batch.num_steps == 240 and steps.terminated.any()
    for index, action in enumerate(steps.actions):
        model.state, model.steps_beyond_terminated = steps.observations[index], None
        following, reward, terminated, *_ = model.step(action)
        np.testing.assert_allclose(steps.next_observations[index], following, atol=1e-5)
        assert (steps.rewards[index], steps.terminated[index]) == (reward, terminated)
    np.testing.assert_array_equal(steps.truncated, (steps.t + 1 == limit) & ~steps.terminated)
    starts = steps.observations[steps.t == 0]
    assert np.abs(starts).max() <= 0.05 and len(np.unique(starts, axis=0)) == len(starts)


def test_the_seed_decides_the_episodes():
    first, again, other = (sample("envpool/HalfCheetah-v5", seed).steps().observations for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert (first[0] != other[0]).all()


def test_a_run_learns_and_its_policy_balances_gymnasiums_cartpole(tmp_path):
    run = swath.train({"env": "envpool/CartPole-v1", "stop": {"steps": 60_000}}, tmp_path)
    assert min(run.evaluation.return_mean, swath.evaluate(run.folder, env="CartPole-v1").return_mean) > 200


def test_one_copy_is_a_gymnasium_env():
    env = swath.make_env("envpool/Pendulum-v1")
    assert env.observation_space.contains(env.reset(seed=0)[0])
    assert [env.step(np.float32([0]))[3] for _ in range(200)] == [False] * 199 + [True]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ({"id": "envpool/CartPole-v1", "kwargs": {"seed": 1}}, {}, "Swath sets EnvPool's seed"),
        ("envpool/CartPole-v1", {"parameters": {"length": 1}}, "takes no environment parameters"),
    ],
)
def test_what_a_pool_cannot_do_is_refused(env, options, message):
    with pytest.raises(swath.InputError, match=message):
        sample(env, **options)
