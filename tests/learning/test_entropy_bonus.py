"""A gradient that an array library drops makes no error, so the bonus is followed all the way to the policy."""

import gymnasium
import pytest
from training.small_runs import small_ppo

import swath


class Bandit(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {}


@pytest.mark.parametrize(("entropy_weight", "least", "most"), [(0, 0, 0.3), (100, 0.65, 0.7)])
def test_an_entropy_bonus_keeps_a_discrete_policy_undecided(entropy_weight, least, most, tmp_path):
    algorithm = {"entropy_weight": entropy_weight, "learning_rate": 0.01}
    run = swath.train(small_ppo(Bandit, 256, algorithm, logging={"every": 16}), tmp_path)
    assert least <= run.metrics["entropy"] < most  # even odds have log 2 = 0.693
