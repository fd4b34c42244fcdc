"""Envs that vectorise themselves."""

from functools import partial
from itertools import count

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from sampling.probes import MODES, Always, sample, sampler_of, vector_of
from toy_envs import CountingEnv

from swath import EpisodeBatch, InputError

NATIVE = {"id": "CartPole-v1", "vector": True}


class Talkative(CountingEnv):
    """Its infos tell resets, steps and endings apart. Its number is its first episode's length."""

    def __init__(self, numbers, ending):
        super().__init__((number := next(numbers), 1, 3), ending)
        self.number = number

    def reset(self, **keywords):
        return super().reset(**keywords)[0], {"t": 0, "fresh": True}

    def step(self, action):
        *result, _ = super().step(action)
        summary = {"summary": {"length": self.t, "name": f"env {self.number}"}} if any(result[2:]) else {}
        return *result, {"t": self.t, "vector": np.full(2, self.t)} | summary


def first_episodes(batch, envs, each):
    whole = batch.joined()
    episodes = [episode for env in range(envs) for episode in whole.select(whole.chunks.env == env).episodes()[:each]]
    assert len(episodes) == envs * each
    return [episode.get_state() | {"id_": None} for episode in episodes]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("ending", "limit"), [("terminated", None), ("truncated", None), ("terminated", 3)])
@pytest.mark.parametrize("amount", [{"steps": 90, "fragment_length": 2}, {"episodes": 15}], ids=["steps", "episodes"])
def test_every_autoreset_mode_gives_the_episodes_of_separate_envs(mode, ending, limit, amount):
    def play(mode):
        env = vector_of(partial(Talkative, count(2), ending), mode)
        return first_episodes(sample(env, Always(1), envs_per_worker=3, max_episode_length=limit, **amount), 3, 5)

    np.testing.assert_equal(play(mode), play(None))


@pytest.mark.parametrize("mode", MODES)
def test_steps_spent_on_resets_count_nowhere(mode):
    with sampler_of(vector_of(partial(CountingEnv, (1,)), mode), envs_per_worker=2, fragment_length=5) as sampler:
        batch = sampler.sample()
        assert batch.num_steps == sampler.steps == len(batch.finished()) == 10
    assert batch.steps().observations[:, 1].tolist() == [0, 1, 2, 3, 4] * 2


@pytest.mark.parametrize("limit", [None, 12])
def test_every_step_of_the_native_cartpole_obeys_its_physics(limit):
    with sampler_of(NATIVE, workers=2, envs_per_worker=4, fragment_length=20, max_episode_length=limit) as sampler:
        batches = [sampler.sample(), sampler.sample(), sampler.sample(episodes=11), sampler.sample()]
    assert all(160 <= batches[index].num_steps < 168 for index in (0, 1, 3))
    assert len(batches[2].chunks) == len(batches[2].finished()) == 11
    batch = EpisodeBatch.concatenate(batches).joined()
    steps, model = batch.steps(), gymnasium.make("CartPole-v1").unwrapped
    for index, (observation, action) in enumerate(zip(steps.observations, steps.actions, strict=True)):
        model.state, model.steps_beyond_terminated = observation, None
        following, reward, terminated, *_ = model.step(action)
        np.testing.assert_allclose(steps.next_observations[index], following, atol=1e-5)
        assert (steps.rewards[index], steps.terminated[index]) == (reward, terminated)
    np.testing.assert_array_equal(steps.truncated, steps.t + 1 == limit)
    starts = steps.observations[steps.t == 0]
    assert np.abs(starts).max() <= 0.05 and len(np.unique(starts, axis=0)) == len(batch.chunks)


@pytest.mark.parametrize("wrappers", [[], ["RecordEpisodeStatistics"]])
def test_a_native_envs_own_shorter_limit_still_holds(wrappers):
    env = NATIVE | {"kwargs": {"max_episode_steps": 4}, "wrappers": wrappers}
    assert sample(env, episodes=4, envs_per_worker=2, max_episode_length=6).chunks.length.tolist() == [4] * 4


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Pendulum-v1", {"vector": True}, "no vector implementation"),
        (CountingEnv, {"vector": True}, "not a gymnasium.vector.VectorEnv"),
        (lambda: SyncVectorEnv([CountingEnv] * 3), {"envs_per_worker": 2}, "envs_per_worker: 3"),
        (vector_of(CountingEnv, "NextStep"), {"keep_frames": True}, "separate envs"),
        (lambda: gymnasium.make_vec("CartPole-v1"), {"max_episode_length": 5}, "cannot reset one env alone"),
    ],
)
def test_what_a_vector_env_cannot_do_is_refused_at_the_start(env, options, message):
    with pytest.raises(InputError, match=message):
        sampler_of(env, **options)
