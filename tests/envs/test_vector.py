"""Envs that vectorise themselves."""

from functools import partial
from itertools import count

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from sampling.probes import MODES, Always, sample, sampler_of, vector_of
from toy_envs import CountingEnv

import swath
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
        (vector_of(CountingEnv, "NextStep"), {"parameters": {"pay": 2}}, r"a method set_parameters\(values, envs\)"),
        (NATIVE, {"parameters": {"lenght": 2}}, "did you mean length"),
        (NATIVE, {"parameters": {"length": -1}}, "length"),
    ],
)
def test_what_a_vector_env_cannot_do_is_refused_at_the_start(env, options, message):
    with pytest.raises(InputError, match=message):
        sampler_of(env, **options)


class Clocks(VectorEnv):
    """Each shows its step and its `pay`, earns the action times that, and ends after `end` steps."""

    single_observation_space, single_action_space = gymnasium.spaces.Box(0, 9, (2,)), gymnasium.spaces.Discrete(3)
    parameter_names = ("pay", "end")

    def __init__(self, num_envs, mode, library="numpy"):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode(mode)}
        self.wrap = {"numpy": np.asarray, "torch": torch.as_tensor, "jax": jnp.array}[library]
        self.values = {"pay": np.ones(num_envs), "end": np.arange(num_envs) + 1}
        self.seen, self.done = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)

    def set_parameters(self, values, envs):
        for name, own in values.items():
            self.values[name][envs] = own

    def get_state(self):
        return {"seen": self.wrap(self.seen), "done": [self.done]}

    def set_state(self, state):
        assert type(state["seen"]) is type(self.wrap(self.seen))
        self.seen, self.done = np.array(state["seen"].tolist(), np.float32), state["done"][0]

    def reset(self, *, seed=None, options=None):
        self._restart(options["reset_mask"] if options else np.ones(self.num_envs, bool))
        return self.wrap(self.seen), {}

    def step(self, actions):
        assert type(actions) is type(self.wrap(self.seen))
        mode, info, over = self.metadata["autoreset_mode"], {}, self.done.copy()
        assert mode is AutoresetMode.NEXT_STEP or not over.any()
        self.seen[:, 0] += 1
        self._restart(over)
        rewards = np.asarray(actions) * self.values["pay"]
        self.done = (done := self.seen[:, 0] >= self.values["end"]).copy()
        if mode is AutoresetMode.SAME_STEP:
            info = {"final_obs": self.wrap(self.seen.copy())}
            self._restart(done)
        return *map(self.wrap, (self.seen, rewards, done, done & False)), info

    def _restart(self, which):
        self.seen[which, 0], self.seen[which, 1], self.done[which] = 0, self.values["pay"][which], False


class Clock(gymnasium.Env):
    observation_space, action_space = Clocks.single_observation_space, Clocks.single_action_space
    pay, end = 1.0, 1

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0, self.pay]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t, self.pay]), action * self.pay, self.t >= self.end, False, {}


DRAWN = {"pay": {"choice": [0.5, 2.0, 2.25, 3.0]}, "end": {"choice": [1, 2, 4]}}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_a_batch_of_tensors_with_parameters_gives_the_episodes_of_separate_envs(mode, library):
    def play(env):
        return first_episodes(sample(env, Always(2), 120, envs_per_worker=3, fragment_length=3, parameters=DRAWN), 3, 6)

    batch = {"id": Clocks, "kwargs": {"mode": mode, "library": library}, "vector": True}
    np.testing.assert_equal(play(batch), play(Clock))


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", MODES)
def test_gymnasiums_vector_classes_give_the_very_episodes_of_separate_envs(kind, mode):
    def play(env):
        return first_episodes(sample(env, steps=200, envs_per_worker=2, fragment_length=10), 2, 2)

    single = partial(gymnasium.make, "CartPole-v1")
    np.testing.assert_equal(play(lambda: kind([single] * 2, autoreset_mode=mode)), play("CartPole-v1"))


def test_the_native_cartpole_obeys_each_episodes_physics():
    parameters = {"masspole": {"uniform": [0.05, 2]}, "length": {"uniform": [0.2, 2]}}
    episodes = sample(NATIVE, steps=400, envs_per_worker=4, parameters=parameters).episodes()
    assert len({each.parameters["length"] for each in episodes}) == len(episodes) > 8
    for episode in episodes:
        model, (mass, length) = gymnasium.make("CartPole-v1").unwrapped, map(episode.parameters.get, parameters)
        vars(model).update(masspole=mass, length=length, total_mass=1 + mass, polemass_length=mass * length)
        model.state = episode.get_observations(0)
        np.testing.assert_allclose(model.step(episode.get_actions(0))[0], episode.get_observations(1), atol=1e-5)


@pytest.mark.parametrize("mode", [*MODES, None])
def test_a_vector_env_with_state_resumes_exactly(mode, tmp_path):
    env = (
        {"id": "envs.test_vector:Clocks", "kwargs": {"mode": mode, "library": "torch"}, "vector": True}
        if mode
        else NATIVE
    )
    config = {"env": env, "environment_parameters": DRAWN if mode else {"length": {"uniform": [0.2, 1]}}}
    config |= {"framework": "torch", "algorithm": {"name": "ppo", "epochs": 1}, "evaluation": {"episodes": 0}}
    config |= {"sampling": {"envs_per_worker": 4, "fragment_length": 13}, "horizon": 200, "preset": "none"}
    swath.train(config | {"stop": {"steps": 100}}, tmp_path / "parts")
    parts, whole = (
        swath.resume(tmp_path / "parts", 200),
        swath.train(config | {"stop": {"steps": 200}}, tmp_path / "whole"),
    )
    assert parts.inexact_resume is None
    np.testing.assert_equal(parts.policy.get_weights(), whole.policy.get_weights())


class Heedless(Clocks):
    def reset(self, *, seed=None, options=None):
        return super().reset()


def changing(place, change):
    class Changed(Clocks):
        def step(self, actions):
            result = list(super().step(actions))
            result[place] = change(result[place])
            return tuple(result)

    return Changed


@pytest.mark.parametrize(
    ("kind", "mode", "message"),
    [
        (Heedless, "Disabled", "has reset envs in the middle of their episodes"),
        (changing(2, lambda ends: np.where(ends, np.nan, 0)), "Disabled", "terminated is nan in row 0"),
        (changing(4, lambda info: {}), "SameStep", "a row for each of the 3 envs"),
        (changing(4, lambda info: {"final_obs": info["final_obs"][:1]}), "SameStep", "a row for each of the 3 envs"),
    ],
)
def test_a_vector_env_that_breaks_its_modes_rules_is_stopped(kind, mode, message):
    with pytest.raises(swath.SwathError, match=message):
        sample({"id": kind, "kwargs": {"mode": mode}, "vector": True}, envs_per_worker=3)


def test_observations_may_be_bfloat16():
    env = {"id": changing(0, torch.Tensor.bfloat16), "kwargs": {"mode": "Disabled", "library": "torch"}, "vector": True}
    assert sample(env, fragment_length=1).steps().next_observations.tolist() == [[1, 1]]
