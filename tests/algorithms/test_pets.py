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


def test_actions_stay_within_bounds_that_float32_rounds_outwards(tmp_path):
    class Narrow(Ledge):
        action_space = spaces.Box(-0.1, 0.1, (1,), np.float64)

    assert 0.0999 < float(train(Narrow, tmp_path, 150).policy.player().act([0])[0]) <= 0.1


def test_an_observation_whose_changes_float32_would_round_away_is_refused(tmp_path):
    def far():
        space = spaces.Box(0, np.inf, (2,), np.float64)
        return gymnasium.wrappers.TransformObservation(Detour(), lambda x: 1.7e9 + x.astype(float) / 100, space)

    with pytest.raises(swath.InputError, match="too far from zero"):
        train(far, tmp_path, 60)


def test_a_run_keeps_its_plan_length_and_is_no_source_for_a_network(tmp_path):
    train(Ledge, tmp_path / "run", 20)
    with pytest.raises(swath.InputError, match="put back its plan_length"):
        swath.train({"env": Ledge, "algorithm": SMALL | {"plan_length": 7}}, tmp_path / "run", resume=True)
    with pytest.raises(swath.InputError, match="plans with a model"):
        swath.train({"env": Ledge, "algorithm": "sac", "init_from": tmp_path / "run"}, tmp_path / "next")
