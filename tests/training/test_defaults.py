"""Defaults follow the run, and make learning the same in any units."""

import gymnasium
import numpy as np
import pytest
from training.small_runs import small_ppo

import swath
from swath.config.resolving import resolve_config


class Target(gymnasium.Env):
    """Answer a number with itself, for five steps. Every quantity is in units of the caller's choice."""

    def __init__(self, discrete=False, seen=(0, 1), paid=1, acted=(-1, 1), growth=1):
        self.seen, self.paid, self.acted, self.growth, self.total = seen, paid, acted, growth, 0
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(3) if discrete else gymnasium.spaces.Box(*acted, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        answer = 0.6 * (action - 1) if np.ndim(action) == 0 else np.interp(action[0], self.acted, (-1, 1))
        self.t, self.total = self.t + 1, self.total + 1
        reward = -abs(answer - self.x) * self.paid * (self.growth if self.total > 100 else 1)
        return self.observe(), reward, False, self.t == 5, {}

    def observe(self):
        self.x = self.np_random.choice([-0.6, 0, 0.6])
        return np.float32([self.seen[0] + self.seen[1] * self.x])


LEARNERS = {
    "ppo": ({"learning_rate": 3e-3, "gamma": 0.5}, 15_000),
    "impala": ({"learning_rate": 3e-3, "gamma": 0.5}, 40_000),
    "dqn": ({"gamma": 0.9}, 4000),
    "apex": ({"gamma": 0.9, "updates_per_step": 0.125}, 5000),
    "sac": ({"gamma": 0.9}, 1500),
}
UNITS = [
    {"seen": (5000, 300), "paid": 1000, "acted": (200, 900)},
    {"seen": (0, 1e-10), "paid": 1e-9, "acted": (0, 1e-3)},
    {"growth": 1000},
]


@pytest.mark.slow
@pytest.mark.parametrize("units", UNITS, ids=["large", "small", "growing"])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_task_is_learnt_in_any_units(tmp_path, name, units):
    settings, steps = LEARNERS[name]
    env = {"id": Target, "kwargs": units | {"discrete": name in ("dqn", "apex")}}
    config = {"env": env, "algorithm": {"name": name} | settings, "stop": {"steps": steps}}
    run = swath.train(config | ({"sampling": {"fragment_length": 4}} if name == "impala" else {}), tmp_path)
    assert -0.6 < run.evaluation.return_mean / units.get("paid", 1) <= 0  # answering 0 earns -2


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_rewards_of_another_size_give_the_same_network_and_values_in_their_own_units(tmp_path, name):
    def trained(paid):
        env = {"id": Target, "kwargs": {"paid": paid, "discrete": name == "dqn"}}
        algorithm = {"name": name} | ({} if name == "ppo" else {"learning_starts": 64, "batch_size": 16})
        config = {"env": env, "algorithm": algorithm, "framework": "torch", "stop": {"steps": 128}}
        return swath.train(config | {"network": {"hidden": [8]}, "evaluation": {"episodes": 0}}, tmp_path / str(paid))

    one, many = trained(1), trained(1024)  # a power of two changes no rounding
    for key, weights in one.policy.get_weights().items():
        if not key.startswith("value_scale/"):
            np.testing.assert_array_equal(many.policy.get_weights()[key], weights, key)
    for key in ("episode_return_mean", "reward_mean", *(["q_mean"] if name != "ppo" else [])):
        assert many.metrics[key] == pytest.approx(1024 * one.metrics[key]) != 0


@pytest.mark.parametrize(
    ("steps", "fragment", "gamma"), [(1000, 32, 0.99), (300_000, 64, 0.99), (600_000, 128, 0.995), (None, 128, 0.995)]
)
def test_ppos_defaults_follow_the_length_of_the_run(steps, fragment, gamma):
    config = resolve_config({"env": "MountainCar-v0", "stop": {"steps": steps}})
    assert (config.sampling.fragment_length, config.algorithm.gamma) == (fragment, gamma)


def test_a_subclasss_own_defaults_stand():
    class Hasty(swath.PPO):
        gamma: swath.Fraction = 0.5

    assert resolve_config({"env": "MountainCar-v0", "algorithm": Hasty}).algorithm.gamma == 0.5


@pytest.mark.parametrize(
    ("algorithm", "steps", "expected"),
    [
        ("sac", 3000, swath.Schedule(start=1, end=0, steps=1500)),
        ("sac", 10**6, swath.Schedule(start=1, end=0, steps=10_000)),
        ("mbpo", 10**6, swath.Schedule(start=1, end=0, steps=1000)),
        ({"name": "sac", "explorer": "gaussian"}, 3000, 0.1),
    ],
)
def test_sacs_random_actions_end_early_in_the_run(algorithm, steps, expected):
    config = resolve_config({"env": "Pendulum-v1", "algorithm": algorithm, "stop": {"steps": steps}})
    assert config.algorithm.exploration == expected


def test_a_run_without_a_length_has_default_schedules_of_the_usual_length():
    dqn = resolve_config({"env": "FrozenLake-v1", "algorithm": "dqn", "stop": {"seconds": 5}}).algorithm
    assert (dqn.learning_rate.steps, dqn.exploration.steps) == (100_000, 30_000)
    assert dqn.learning_rate.at(10**6, None) == 1e-4


def test_one_key_of_a_default_schedule_can_be_set_alone():
    rate = resolve_config({"env": "FrozenLake-v1"}, {"algorithm.learning_rate.end": 2e-4}).algorithm.learning_rate
    assert rate == swath.Schedule(start=1e-3, end=2e-4)


def test_a_run_whose_preset_is_gone_goes_on(tmp_path):
    swath.train(small_ppo(), tmp_path)
    file = tmp_path / "config.yaml"
    file.write_text(file.read_text().replace("preset: none", "preset: Gone-v0"))
    assert swath.resume(tmp_path, 96).env_steps == 96


@pytest.mark.parametrize("normalizes", [False, True])
def test_init_from_keeps_the_units_of_the_critic(tmp_path, normalizes):
    swath.train(small_ppo(algorithm={"normalize_values": normalizes}), tmp_path / "a")
    run = swath.train(small_ppo(init_from=str(tmp_path / "a")), tmp_path / "b")
    assert run.config.algorithm.normalize_values is normalizes
    assert not run.config.algorithm.seek_novelty  # which would undo a policy that never fails


def test_the_scale_of_q_values_is_a_third_of_what_a_constant_reward_adds_up_to(tmp_path):
    config = {"env": "MountainCar-v0", "algorithm": {"name": "dqn", "learning_starts": 32}, "framework": "torch"}
    run = swath.train(config | {"stop": {"steps": 64}, "evaluation": {"episodes": 0}}, tmp_path)
    assert run.policy.get_weights()["value_scale/scale"] == pytest.approx(1 / (1 - 0.99) / 3)
