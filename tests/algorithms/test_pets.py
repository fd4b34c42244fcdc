import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import swath

SMALL = {"name": "pets", "model_hidden": [32], "ensemble_size": 2, "plan_length": 5, "updates_per_step": 4}


class Detour(gymnasium.Env):
    """Pushing costs something now, and pays twice as much two steps later. Actions lie from 200 to 900."""

    observation_space, action_space = spaces.Box(0, 1000, (2,), np.float32), spaces.Box(200, 900, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pushes, self.t = self.np_random.uniform(200, 900, 2).astype(np.float32), 0
        return self.pushes, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(2 * self.pushes[0] - action[0])
        self.pushes, self.t = np.float32([self.pushes[1], action[0]]), self.t + 1
        return self.pushes, reward, False, self.t == 10, {}


class Ledge(gymnasium.Env):
    """Each step pays 1 plus its action, and one above 0.5 ends the episode."""

    observation_space = action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), 1 + float(action[0]), bool(action[0] > 0.5), self.t == 10, {}


def train(env, out, steps=400, **settings):
    config = {"env": env, "algorithm": SMALL | settings, "stop": {"steps": steps}, "evaluation": {"episodes": 3}}
    return swath.train(config, out)


@pytest.mark.parametrize(("plan_length", "best"), [(5, 900), (2, 200)])
def test_a_plan_counts_the_rewards_within_its_length(tmp_path, plan_length, best):
    player = train(Detour, tmp_path, plan_length=plan_length).policy.player()
    actions = [player.act(np.float32([500, 500]))[0] for _ in range(6)]
    assert np.median(actions) == pytest.approx(best, abs=50)


def test_a_plan_counts_no_reward_after_an_ending(tmp_path):
    evaluation = train(Ledge, tmp_path).evaluation
    assert evaluation.length_mean == 10
    assert evaluation.return_mean > 11  # an action of 0 earns 10


def test_a_saved_planner_plays_as_it_was_evaluated_alone_or_beside_other_envs(tmp_path):
    run = train("Pendulum-v1", tmp_path, steps=80)
    evaluation = swath.evaluate(run, 2, seed=3)
    np.testing.assert_array_equal(swath.evaluate(tmp_path, 2, seed=3).returns, evaluation.returns)
    players = [policy.player() for policy in (run.policy, swath.load_policy(tmp_path))]
    for observation in np.random.default_rng(0).uniform(-1, 1, (5, 3)).astype(np.float32):
        np.testing.assert_array_equal(*(player.act(observation) for player in players))


def test_a_planner_cannot_be_exported(tmp_path):
    run = train(Ledge, tmp_path / "run", steps=60)
    with pytest.raises(swath.InputError, match=r"[Pp]lanner"):
        swath.export_onnx(run.policy, tmp_path / "policy.onnx")
