"""Rules and other runs, played in a run's place."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import swath


class Threshold(gymnasium.Env):
    """Pays 1 for saying whether the observation is above 50."""

    observation_space, action_space = Box(0, 100, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([self.np_random.choice([10, 90])])
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == (self.seen[0] > 50)), True, False, {}


class Clock(gymnasium.Env):
    """Pays 1 for each of 0, 1, 0, 1, 0, and shows nothing but a mask that allows the right one and 2."""

    observation_space, action_space = Discrete(1), Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {"action_mask": np.int8([1, 0, 1])}

    def step(self, action):
        reward, self.t = float(action == self.t % 2), self.t + 1
        return 0, reward, self.t == 5, False, {"action_mask": np.int8([1 - self.t % 2, self.t % 2, 1])}


def above(observation):
    return int(observation[0] > 50)


def test_each_sees_the_env_through_its_own_wrappers_and_a_rule_through_none(tmp_path):
    rescaled = {"id": Threshold, "wrappers": [{"RescaleObservation": {"min_obs": 0.0, "max_obs": 1.0}}]}
    plain, wrapped = (
        swath.train({"env": env, "framework": "torch", "stop": {"steps": 2000}}, tmp_path / name).folder
        for name, env in (("plain", Threshold), ("wrapped", rescaled))
    )
    for one, others in ((plain, [wrapped]), (wrapped, [plain, above]), (above, [wrapped])):
        evaluation = swath.evaluate(one, 30, against=others)
        assert {evaluation.return_mean, *(each.return_mean for each in evaluation.against)} == {1}
    with pytest.raises(swath.InputError, match="a run's own file"):
        swath.save_policy(swath.load_policy(plain), plain / "policy.safetensors")


class Alternating:
    def __init__(self):
        self.count, self.rng = 0, np.random.default_rng(0)

    def __call__(self, observation):
        self.count += 1
        return (self.count - 1) % 2

    def guess(self, observation):
        return self.rng.integers(2)


def test_an_object_starts_each_episode_afresh_but_for_its_random_numbers():
    env = {"id": Clock, "action_masks": False}
    assert set(swath.evaluate(Alternating(), 40, env=env).returns) == {5}
    assert len(set(swath.evaluate(Alternating().guess, 40, env=env).returns)) > 2


@pytest.mark.parametrize(
    ("rule", "earns"),
    [(lambda x, mask=None: mask.argmax(), 5), (lambda x, m: m.argmax(), 5), (lambda x, best=2, **more: best, 0)],
)
def test_a_rule_gets_the_mask_if_it_asks_for_one(rule, earns):
    assert swath.evaluate(rule, 2, env=Clock).return_mean == earns


@pytest.mark.parametrize(
    ("rule", "message"),
    [(lambda x: 7, "chose 7, and the actions are Discrete"), (lambda x: 1 / 0, "raised ZeroDivisionError.*was given")],
)
def test_a_faulty_rule_is_named(rule, message):
    with pytest.raises(swath.SwathError, match=f"the script .*{message}"):
        swath.evaluate(rule, 1, env=Threshold)


def test_a_number_will_do_for_a_box_of_one():
    assert swath.evaluate(lambda x: 0.5, 1, env="Pendulum-v1").length_mean == 200


def test_rivals_that_only_played_themselves_are_sent_to_a_match(caplog):
    swath.evaluate("random", 4, env="classic/tictactoe-v3", against="random")
    assert "swath match" in caplog.text
