"""Learning from recorded episodes, and going on from there."""

import gymnasium
import numpy as np
import pytest
from datasets.recorded import play
from gymnasium import spaces

import swath


class Dial(gymnasium.Env):
    """Pays its setting, from -1 to 1, for five steps; but one above 0.55 costs 5. Discrete actions are 9 settings."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(9) if discrete else spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        setting, self.t = float(action[0]) if np.ndim(action) else action / 4 - 1, self.t + 1
        return self.observe(), setting if setting <= 0.55 else -5.0, False, self.t == 5, {}

    def observe(self):
        return self.np_random.uniform(-1, 1, 1).astype(np.float32)


def recorded(discrete):
    """The settings are -0.5 half of the time, and otherwise up to 0.25. None shows what lies beyond."""
    rng = np.random.default_rng(0)

    def choose(episode):
        notch = rng.choice([2, 2, 2, 3, 4, 5])
        return notch if discrete else np.float32([notch / 4 - 1 + rng.normal(0, 0.02)])

    swath.write_dataset("dial-v0", play(Dial(discrete), 200, choose))
    return {"env": {"id": Dial, "kwargs": {"discrete": discrete}}, "dataset": "dial-v0"}


def trained(out, config, name, steps=4000, **settings):
    settings = {} if name == "bc" else {"gamma": 0.5, "n_step": 1, "batch_size": 64} | settings
    config = config | {"algorithm": {"name": name} | settings, "stop": {"steps": steps}}
    return swath.train(config | {"network": {"hidden": [32]}}, out)


@pytest.mark.slow
@pytest.mark.parametrize("discrete", [False, True])
def test_iql_takes_the_better_of_the_recorded_actions_and_cloning_the_usual(tmp_path, discrete):
    config = recorded(discrete)
    assert trained(tmp_path / "bc", config, "bc", 20_000).evaluation.return_mean < -0.8
    assert 0.5 < trained(tmp_path / "iql", config, "iql").evaluation.return_mean < 1.5  # the best of them earns 1.25


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_a_policy_stays_near_its_dataset_unless_cloning_is_off(tmp_path, name):
    config = recorded(discrete=False)
    assert trained(tmp_path / "held", config, name).evaluation.return_mean > -1.25  # which the data's mean earns
    assert trained(tmp_path / "free", config, name, cloning=None).evaluation.return_mean < -10


def test_dqn_values_the_actions_that_its_dataset_lacks_below_those_that_it_has(tmp_path):
    config = recorded(discrete=True)
    policy = trained(tmp_path, config, "dqn").policy
    assert {int(policy.player().act(np.float32([x]))) for x in np.linspace(-1, 1, 9)} == {5}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iql", "sac"])
def test_a_policy_learnt_offline_goes_on_online_from_its_first_step(tmp_path, name):
    config = recorded(discrete=False)
    offline = trained(tmp_path / "offline", config, "iql")
    online = trained(tmp_path / "online", {"env": config["env"], "init_from": str(offline.folder)}, name, 2000)
    assert online.history[0]["episode_return_mean"] > -3  # random play earns -6.5
    assert online.evaluation.return_mean > offline.evaluation.return_mean - 0.2


def test_a_dataset_is_stored_once_however_many_passes_there_are(tmp_path):
    run = trained(tmp_path, recorded(discrete=True), "iql", 3000, updates_per_step=0.01)
    assert (run.env_steps >= 3000, len(run.trainer.replay)) == (True, 1000)
