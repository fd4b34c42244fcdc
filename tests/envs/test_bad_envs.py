"""Wrong values from envs, and wrong ways of asking for one."""

from functools import partial
from itertools import count

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from sampling.probes import MODES, Always, sample, sampler_of, vector_of
from toy_envs import CountingEnv, MaskedEnv, SpacesEnv

import swath
from swath import EnvError, InputError

NESTED = spaces.Dict(arm=spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Discrete(3)]))
OBSERVATION, REWARD, INFO = 0, 1, -1


class Spoilt(gymnasium.Wrapper):
    """The third env to be made gives `value` at one `place` of its result at step `at`; 0 is the reset."""

    def __init__(self, env, numbers, place, value, at=3):
        super().__init__(env())
        self.place, self.value, self.at = place, value, at if next(numbers) == 2 else None

    def reset(self, **keywords):
        return self.spoil(super().reset(**keywords))

    def step(self, action):
        return self.spoil(super().step(action))

    def spoil(self, result):
        result = list(result)
        if self.unwrapped.t == self.at:
            result[self.place] = self.value
        return tuple(result)


def spoilt(env, place, value, at=3):
    return partial(Spoilt, env, count(), place, value, at)


def with_observations(space):
    return partial(SpacesEnv, space, spaces.Discrete(2))


@pytest.mark.parametrize(
    ("env", "place", "value", "message"),
    [
        (CountingEnv, REWARD, np.nan, "reward is nan"),
        (CountingEnv, REWARD, np.float32("-inf"), "reward is -inf"),
        (CountingEnv, REWARD, np.ones(2), "reward is .*not one number"),
        (CountingEnv, REWARD, None, "reward is"),
        (CountingEnv, OBSERVATION, np.float32([0, np.inf, 0]), r"observation\[1\] is inf"),
        (CountingEnv, OBSERVATION, np.zeros(1), r"observation has shape \(1,\), but its space has \(3,\)"),
        (CountingEnv, OBSERVATION, 0.0, r"observation has shape \(\)"),
        (CountingEnv, OBSERVATION, {"x": np.zeros(3)}, "observation is a dict, but its space holds one array"),
        (with_observations(NESTED), OBSERVATION, np.zeros(3), ".* is of type ndarray, but its space is a Dict"),
        (CountingEnv, INFO, 7, "the info is 7, not a dict"),
        (CountingEnv, OBSERVATION, None, "observation .*None"),
        (with_observations(spaces.Discrete(4, start=5)), OBSERVATION, 4, "observation is 4, outside"),
        (with_observations(spaces.Box(0, 9, (1,), int)), OBSERVATION, np.array([np.nan]), "observation"),
        (with_observations(NESTED), OBSERVATION, {"arm": ([0, np.nan], 1)}, r"observation\.arm\.0\[1\] is nan"),
        (with_observations(NESTED), OBSERVATION, {"arm": ([0, 0],)}, r"observation\.arm\.1 is missing"),
        (partial(MaskedEnv, source="info"), INFO, {"action_mask": np.zeros(8)}, "action_mask allows no action"),
        (partial(MaskedEnv, source="info"), INFO, {"action_mask": np.ones(7)}, "action_mask has 7 entries.*needs 8"),
        (partial(MaskedEnv, source="info"), INFO, {}, "the info has no action_mask"),
        (CountingEnv, INFO, {"action_mask": np.ones(2)}, "the info has an action_mask"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("workers", [1, 2])
def test_a_bad_value_is_reported_with_env_step_and_field(env, place, value, message, workers):
    with pytest.raises(EnvError, match=rf"\(env 2\) at step 3 of its episode: {message}"):
        sample(spoilt(env, place, value), workers=workers, envs_per_worker=4 // workers)


@pytest.mark.parametrize("mode", [None, *MODES])
@pytest.mark.parametrize(
    ("place", "value", "at", "message"),
    [
        (REWARD, np.nan, 5, "step 5 .*reward is nan"),
        (OBSERVATION, np.float32([0, 0, np.nan]), 5, r"step 5 .*observation\[2\] is nan"),
        (OBSERVATION, np.float32([0, 0, np.nan]), 0, r"reset: observation\[2\] is nan"),
    ],
)
def test_first_and_final_values_are_checked_in_every_mode(mode, place, value, at, message):
    with pytest.raises(EnvError, match=rf"\(env 2\) at {message}"):
        sample(vector_of(spoilt(CountingEnv, place, value, at), mode), envs_per_worker=4)


def test_fractions_do_not_pass_as_an_image_of_bytes():
    env = spoilt(with_observations(spaces.Box(0, 255, (2,), np.uint8)), OBSERVATION, np.full(2, 0.5), at=0)
    with pytest.raises(EnvError, match=r"observation is float64.*uint8"):
        sample(env, envs_per_worker=3)


@pytest.mark.filterwarnings("error")
def test_huge_finite_values_are_not_mistaken_for_infinite_ones():
    batch = sample(spoilt(CountingEnv, OBSERVATION, np.full(3, 3e38, np.float32)), envs_per_worker=3, fragment_length=4)
    assert batch.columns["observations"].max() == np.float32(3e38)


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("reset", np.zeros(3), r"reset must return \(observation, info\)"),
        ("step", (np.zeros(3), 0.0, False, {}), "step 1.*terminated, truncated"),
    ],
)
def test_an_env_written_for_the_old_gym_is_told_what_to_return(method, result, message):
    with pytest.raises(EnvError, match=message):
        sample(type("Old", (CountingEnv,), {method: lambda *_, **__: result}))


@pytest.mark.parametrize("registered", [False, True])
def test_an_env_of_the_old_gym_is_pointed_to_shimmy(registered):
    old = type("Old", (type("Env", (), {"__module__": "gym.core"}),), {})
    with pytest.raises(InputError, match="shimmy"):
        sample(gymnasium.envs.registration.EnvSpec("Old-v0", old) if registered else old)


def test_a_vector_env_that_raises_is_named_with_its_step():
    with pytest.raises(EnvError, match="at batched step 1 raised AssertionError"):
        sample(vector_of(CountingEnv, "NextStep"), Always(5))


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPol-v1", {}, "unknown env CartPol-v1; did you mean CartPole-v1"),
        ("CartPole", {}, "did you mean CartPole-v1"),
        ("no_such_module:Thing-v0", {}, "no_such_module"),
        ("toy_envs:CountingEnvv", {}, "CountingEnvv"),
        (CountingEnv(), {}, "lambda: MyEnv"),
        (lambda env=CountingEnv(): env, {"envs_per_worker": 2}, "same env each time"),  # noqa: B008
        (lambda: None, {}, "NoneType, which is not a Gymnasium"),
        ({"id": "CartPole-v1", "kwarg": {}}, {}, "env.kwarg; did you mean kwargs"),
        ({"id": "CartPole-v1", "kwargs": {"gravityy": 1}}, {}, "cannot make CartPole-v1.*gravityy"),
        ({"id": "CartPole-v1", "wrappers": ["TimeLimt"]}, {}, "did you mean TimeLimit"),
        ("CartPole-v1", {"workers": 0}, "workers must be a whole number, 1 or more"),
        ("CartPole-v1", {"fragment_length": 1.5}, "fragment_length must be a whole number"),
        ("CartPole-v1", {"seed": -1}, "seed must be a whole number"),
        ("CartPole-v1", {"max_episode_length": 0}, "max_episode_length must be a whole number"),
        ("CartPole-v1", {"worker_class": object}, "subclass of swath.Worker"),
        ("CartPole-v1", {"backend": "proces"}, "did you mean process"),
        ("CartPole-v1", {"timeout": 0}, "timeout must be a positive number"),
        ("CartPole-v1", {"policy": swath.RandomPolicy}, "a policy is an object"),
    ],
)
def test_a_bad_recipe_is_refused_at_the_start(env, options, message):
    with pytest.raises(InputError, match=message):
        sampler_of(env, **options)


def test_a_recipe_takes_a_name_with_arguments_and_wrappers_in_order():
    wrappers = [{"ClipReward": {"max_reward": 2}}, partial(gymnasium.wrappers.TransformReward, func=lambda r: -r)]
    env = {"id": "toy_envs:CountingEnv", "kwargs": {"lengths": [3]}, "wrappers": wrappers}
    assert sample(env, episodes=1).steps().rewards.tolist() == [-1, -2, -2]


def test_envs_whose_spaces_differ_are_refused():
    sizes = count(2)
    with pytest.raises(InputError, match="space"):
        sampler_of(lambda: CountingEnv(action_space=spaces.Discrete(next(sizes))), envs_per_worker=2)
