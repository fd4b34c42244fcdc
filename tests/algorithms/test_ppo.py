from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import VECTOR, Rig, env_of, train
from toy_envs import ConstantEnv, CountingEnv

import swath
from swath.algorithms.ppo import state_values

RAW = {"gamma": 0.9, "normalize_rewards": False, "normalize_advantages": False, "seek_novelty": False}


class Cue(gymnasium.Env):
    """Shows a side once, and three steps later pays for choosing it."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.t = self.np_random.integers(2), 0
        return np.array([2 * self.side - 1], np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), float(self.t == 4 and action == self.side), self.t == 4, False, {}


def columns_of(rig, value):
    """What the loss is given for each step, when every observation has the same value."""
    seen = {}
    rig.learner.predict = lambda function, data: np.full(data.batch.num_rows, value)
    rig.learner.fit = lambda data, settings, columns, **options: seen.update(columns) or {}
    batch = rig.sample()
    rig.update(batch)
    return {name: column[batch.chunks.step_rows] for name, column in seen.items()}


@pytest.mark.parametrize(("ending", "target"), [("truncated", 19), ("terminated", 1), ("both", 1)])
def test_only_a_time_limit_bootstraps(ending, target):
    rig = Rig(partial(CountingEnv, (4,), ending, 1.0), envs=1, **RAW)
    assert columns_of(rig, 20.0)["value_targets"][-1] == pytest.approx(target)


@pytest.mark.parametrize(
    ("ending", "reward", "counted"), [("truncated", -1, 0), ("terminated", -1, 8), ("truncated", None, 8)]
)
def test_values_get_a_scale_only_once_rewards_vary_or_an_episode_terminates(ending, reward, counted):
    rig = Rig(partial(CountingEnv, (3,), ending, reward))
    before = rig.learner.get_weights()["value_scale/sums"][0]
    rig.update()
    assert (before, rig.learner.get_weights()["value_scale/sums"][0]) == (0, counted)


def test_novelty_is_the_distance_from_the_mean_in_deviations():
    features = np.float32([[0, 5000, 7], [0, 1000, 7], [0, 1000, 7], [4, 5000, 7]])
    np.testing.assert_allclose(swath.novelty(features), np.sqrt([4 / 9, 4 / 9, 4 / 9, 4 / 3]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_goal_that_random_play_never_finds_is_reached_by_seeking_novelty(tmp_path, seed):
    config = {"env": "MountainCar-v0", "stop": {"steps": 30_000}, "seed": seed}
    assert swath.train(config, tmp_path).evaluation.return_mean > -180


def test_a_cut_bootstraps():
    rig = Rig(partial(ConstantEnv, 99), gae_lambda=0, **RAW)
    np.testing.assert_allclose(columns_of(rig, 2.0)["advantages"], [0.8] * 8)


def test_advantages_are_standardised_and_value_targets_are_not():
    raw, scaled = (columns_of(Rig(CountingEnv, **RAW | {"normalize_advantages": on}), 2.0) for on in (False, True))
    np.testing.assert_allclose(
        scaled["advantages"], (raw["advantages"] - raw["advantages"].mean()) / raw["advantages"].std()
    )
    np.testing.assert_equal(scaled["value_targets"], raw["value_targets"])


@pytest.mark.parametrize(("memory", "episodes"), [("none", None), ("none", 4), ("gru", None)])
def test_the_value_under_a_time_limit_approaches_that_of_an_endless_episode(memory, episodes):
    options = {"epochs": 4, "gamma": 0.8, "gae_lambda": 1, "sequence_length": 4}
    rig = Rig(ConstantEnv, network={"memory": memory}, fragment_length=7, **RAW | options)
    for step in range(40):
        rig.update(batch := rig.sample(episodes=episodes), learning_rate=0.05 * (1 - step / 40))
    np.testing.assert_allclose(rig.predict(state_values, batch), 1 / (1 - 0.8), atol=0.25)


@pytest.mark.parametrize(
    ("advantage", "ratio", "loss", "moves"), [(2, 1.5, -2.4, 0), (2, 0.5, -1, 1), (-2, 1.5, 3, 1), (-2, 0.5, 1.6, 0)]
)
def test_a_ratio_is_clipped_only_where_it_would_gain(advantage, ratio, loss, moves):
    rig = Rig(env_of(), max_grad_norm=None)
    batch = rig.sample()
    data = rig.learner.load(batch.with_columns(log_probs=batch.columns["log_probs"] - np.log(ratio)))
    columns = {name: np.full(batch.num_rows, float(advantage)) for name in ("advantages", "value_targets")}
    metrics = rig.learner.fit(data, rig.settings | {"value_weight": 0.0, "entropy_weight": 0.0}, columns=columns)
    expected = {"policy_loss": loss, "clip_fraction": 1, "kl": ratio - 1 - np.log(ratio)}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert rig.gradient().any() == moves


def test_an_entropy_bonus_makes_the_policy_less_certain():
    rig = Rig(env_of(actions=VECTOR), learning_rate=0.01, entropy_weight=100)
    before = rig.policy.weights["log_std/action"]
    rig.update()
    np.testing.assert_allclose(rig.policy.weights["log_std/action"] - before, 0.1, atol=0.01)


def test_gradients_are_clipped_to_their_greatest_norm():
    rig = Rig(env_of(), epochs=1, max_grad_norm=0.01)
    assert rig.update()["grad_norm"] > 0.1
    assert np.linalg.norm(rig.gradient()) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_an_update_ends_before_the_step_that_finds_too_much_kl(framework):
    stopped = Rig(env_of(), framework, epochs=10, target_kl=1e-4, learning_rate=0.1)
    single = Rig(env_of(), epochs=1, learning_rate=0.1)
    metrics = stopped.update()
    single.update()
    np.testing.assert_allclose(
        stopped.learner.optimizer.get_state()["weights"], single.learner.optimizer.get_state()["weights"], atol=1e-4
    )
    assert stopped.update(learning_rate=1e-7)["gradient_steps"] == 10
    assert metrics["gradient_steps"] == 1


def test_compiled_updates_follow_each_schedulable_setting():
    rig = Rig(env_of(), "jax", epochs=1, normalize_rewards=False)
    batch, before = rig.sample(), rig.learner.optimizer.get_state()["weights"]
    batch = batch.with_columns(log_probs=batch.columns["log_probs"] + 0.1)
    for clip_range, entropy_weight, value_weight in (0.2, 0.0, 0.5), (0.01, 0.3, 2.0):
        settings = {"clip_range": clip_range, "entropy_weight": entropy_weight, "value_weight": value_weight}
        got = rig.update(batch, learning_rate=0.0, **settings)
        expected = got["policy_loss"] + value_weight * got["value_loss"] - entropy_weight * got["entropy"]
        assert (got["loss"], got["clip_fraction"]) == pytest.approx((expected, float(clip_range < 0.1)), abs=1e-5)
    assert (rig.learner.optimizer.get_state()["weights"] == before).all()
    rig.update(batch, learning_rate=0.01)
    assert np.abs(rig.learner.optimizer.get_state()["weights"] - before).max() > 0.005


def test_a_schedule_reaches_the_optimiser(tmp_path):
    weights = []

    def note(run):
        weights.append(run.policy.weights["actor/0/weight"])

    rate = {"start": 0.01, "end": 0, "steps": 48}
    train(tmp_path, env_of(), [note], algorithm={"learning_rate": rate}, stop={"steps": 64})
    assert np.diff(weights, axis=0).any(axis=(1, 2)).tolist() == [True, False, False]


@pytest.mark.parametrize(("steps", "memory"), [(65, "none"), (65, "lstm"), (1, "none"), (1, "gru")])
def test_odd_batches_with_equal_advantages_stay_finite(steps, memory):
    env = partial(CountingEnv, (1,), reward=1.0)
    rig = Rig(
        env, connectors=[lambda x: 0 * x], network={"memory": memory}, fragment_length=steps, envs=1, minibatch_size=64
    )
    assert rig.update()["policy_loss"] == pytest.approx(0, abs=1e-4)
    assert np.isfinite(rig.learner.optimizer.get_state()["weights"]).all()


def test_an_update_that_overflows_is_an_error_and_the_policy_keeps_its_weights():
    rig = Rig(partial(CountingEnv, reward=1e30), normalize_values=False, **RAW)
    before = rig.policy.get_weights()
    with pytest.raises(swath.LearningError, match="not finite"):
        rig.update()
    np.testing.assert_equal(rig.policy.get_weights(), before)


def test_complete_episodes_can_take_the_place_of_fragments(tmp_path):
    batches = []
    hook = swath.hook("after_sampling")(lambda run, batch: batches.append(batch))
    options = {"sampling": {"episodes": 4}, "network": {"memory": "lstm"}, "stop": {"steps": 30}}
    run = train(tmp_path, partial(CountingEnv, (2, 7)), [hook], connectors=["normalize", "history"], **options)
    assert [batch.chunks.length.tolist() for batch in batches] == [[2, 7, 2, 7]] * 2
    assert all(batch.chunks.done.all() for batch in batches)
    assert (run.env_steps, run.episodes) == (36, 8)


@pytest.mark.parametrize(
    "options", [{"network": {"memory": "lstm"}}, {"network": {"memory": "gru"}}, {"connectors": ["history"]}], ids=str
)
def test_a_cue_is_remembered_across_cuts(tmp_path, options):
    sampling, ppo = (
        {"envs_per_worker": 32, "fragment_length": 5},
        {"epochs": 4, "minibatch_size": 160, "learning_rate": 0.01},
    )
    run = train(
        tmp_path, Cue, algorithm=ppo, sampling=sampling, stop={"steps": 4000}, evaluation={"episodes": 16}, **options
    )
    assert run.evaluation.return_mean == 1
