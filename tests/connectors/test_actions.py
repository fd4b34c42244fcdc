import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import VECTOR, Rig, env_of, train
from toy_envs import SpacesEnv

import swath


class Echo(gymnasium.Env):
    """Pays the action that it was given."""

    def __init__(self, low, high):
        self.observation_space, self.action_space = spaces.Box(0, 1, (1,)), spaces.Box(low, high, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


def always(policy, mean):
    weights = {name: np.zeros_like(value) for name, value in policy.get_weights().items()}
    return weights | {"actor/1/bias": np.array([mean]), "log_std/action": np.array([-20.0])}


def test_the_env_gets_a_clipped_action_and_the_loss_sees_the_drawn_one():
    rig = Rig(lambda: Echo(-1, 1))
    batch = rig.sampler.sample(agent_update=always(rig.policy, 1.7))
    assert set(batch.steps().rewards) == {1.0}
    np.testing.assert_allclose(rig.predict(lambda model, steps: steps.actions, batch), 1.7)


@pytest.mark.parametrize(("output", "expected"), [(-1, 10), (0, 20), (1, 30), (0.5, 25), (1.7, 30)])
def test_rescaled_actions_fill_the_bounds_in_sampling_and_playing(output, expected):
    rig = Rig(lambda: Echo(10, 30), connectors=["rescale_actions"])
    rig.policy.set_weights(always(rig.policy, output))
    steps = rig.sample().steps()
    np.testing.assert_allclose(steps.rewards, expected, rtol=1e-6)
    np.testing.assert_allclose(steps.actions, output, atol=1e-6)
    assert rig.policy.player().act(np.zeros(1)).tolist() == [expected]


def test_evaluation_and_the_loaded_policy_rescale_too(tmp_path):
    options = {"connectors": ["rescale_actions"], "algorithm": {"learning_rate": 0}, "evaluation": {"episodes": 2}}
    run = train(tmp_path, lambda: Echo(10, 30), **options)
    policy = swath.load_policy(tmp_path)
    policy.set_weights(always(policy, -1))
    assert run.evaluation.returns == [20, 20]
    assert policy.player().act(np.zeros(1)).tolist() == [10]


def test_unbounded_actions_cannot_be_rescaled():
    with pytest.raises(swath.InputError, match=r"action\.force.*unbounded"):
        Rig(env_of(actions=spaces.Dict({"force": spaces.Box(0, np.inf, (1,))})), connectors=["rescale_actions"])


def test_float64_bounds_that_float32_cannot_hold_are_respected():
    space = spaces.Box(-0.1, 0.1, (2,), np.float64)
    rig = Rig(lambda: SpacesEnv(VECTOR, space))
    assert np.abs(rig.policy.to_env(rig.sample().steps().actions)).max() == 0.1


def test_an_own_connector_changes_what_the_env_gets_and_not_what_is_stored():
    @swath.connector(place="model_to_env")
    def halve(actions):
        actions /= 2
        return actions

    steps = Rig(lambda: Echo(-99, 99), connectors=[halve]).sample().steps()
    np.testing.assert_allclose(steps.rewards, steps.actions[:, 0] / 2)
