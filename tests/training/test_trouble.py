"""What a run logs of its steps, what it says when it is in trouble, and which policy it hands over."""

import math

import gymnasium
import numpy as np
import pytest
from training.small_runs import Walk, metrics, small, untimed_metrics

import swath


class Paid(gymnasium.Env):
    """It shows a coin, and `pay` makes the reward of the coin, the action and the env's generator."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, pay, length=20, actions=None):
        self.pay, self.length, self.action_space = pay, length, actions or gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.coin = 0, 0
        return np.float32([0]), {"time": 1000}

    def step(self, action):
        reward = self.pay(self.coin, action, self.np_random)
        self.t, self.coin = self.t + 1, self.np_random.integers(2)
        info = {"time": self.t} | ({"last": True} if self.t == self.length else {})
        return np.float32([self.coin]), reward, False, self.t == self.length, info


def matching(coin, action, rng):
    return float(action == coin)


def noise(coin, action, rng):
    return rng.normal()


def said(caplog, tmp_path, env, steps=6000, **changes):
    config = {"env": env, "stop": {"steps": steps}, "framework": "torch", "network": {"hidden": [16]}}
    swath.train(config | {"logging": {"tensorboard": False}, "evaluation": {"episodes": 0}} | changes, tmp_path)
    return caplog.messages


@pytest.mark.parametrize("length", [20, None])
def test_a_healthy_run_says_nothing(caplog, tmp_path, length):
    assert said(caplog, tmp_path, lambda: Paid(matching, length)) == []


@pytest.mark.parametrize(
    ("pay", "length", "words"),
    [
        (lambda *_: 0, 20, "no reward in 1,536 steps"),
        (lambda *_: -1, 20, "every reward in 4,096 steps was -1"),
        (noise, 20, "no better than random play"),
        (noise, None, "no better than random play"),
    ],
)
def test_a_run_that_learns_nothing_says_why_once(caplog, tmp_path, pay, length, words):
    (message,) = said(caplog, tmp_path, lambda: Paid(pay, length))
    assert words in message


def test_a_small_gain_among_noisy_returns_is_a_gain(caplog, tmp_path):
    def sells(coin, action, rng):
        return float(rng.random() < 0.1 + 0.4 * action)

    assert said(caplog, tmp_path, lambda: Paid(sells, 1), 10_000) == []


def test_few_long_episodes_are_enough_to_judge_by(caplog, tmp_path):
    sampling = {"envs_per_worker": 4, "fragment_length": 100}
    (message,) = said(caplog, tmp_path, lambda: Paid(noise, 300), 8000, sampling=sampling)
    assert "no better than random play" in message


def test_it_is_not_said_again_after_resuming(caplog, tmp_path):
    env = {"id": Paid, "kwargs": {"pay": lambda *_: 0}}
    swath.train(small(env, 1024), tmp_path)
    swath.train(small(env, 2048), tmp_path, resume=True)
    assert sum("no reward" in each for each in caplog.messages) == 1


def test_actions_that_stay_at_a_bound_are_named(caplog, tmp_path):
    def env():
        return Paid(lambda coin, action, rng: action[0], actions=gymnasium.spaces.Box(0, 50, (1,)))

    (message,) = said(caplog, tmp_path, env, 8000, algorithm={"learning_rate": 0.02, "clip_range": 1, "gamma": 0})
    assert "stuck at a bound" in message


def test_lost_entropy_is_named(caplog, tmp_path):
    def env():
        return Paid(noise, actions=gymnasium.spaces.Box(0, 50, (1,)))

    assert "entropy is gone" in said(caplog, tmp_path, env, 4000, network={"log_std": -6})[0]


def test_diverging_values_are_named(caplog, tmp_path):
    class Doubling(swath.DQN):
        def loss(self, model, windows, settings):
            values = model(windows).value_of(windows.actions)
            targets = 1 + 2 * model.target(windows).value_of(windows.actions)
            return windows.mean((values - targets) ** 2), {"q_mean": windows.mean(swath.stop_gradient(values))}

    algorithm = Doubling(learning_rate=0.03, learning_starts=64, target_every=10, gamma=0.5, batch_size=8)
    (message,) = said(caplog, tmp_path, lambda: Paid(matching), 1000, algorithm=algorithm)
    assert "values are diverging" in message and "times the most that the rewards allow" in message


class Steps(list):
    def after_sampling(self, run, batch):
        self.append(batch.steps())

    def column(self, name):
        return np.concatenate([getattr(each, name) for each in self])


def test_the_metrics_of_continuous_actions_are_those_of_what_the_env_got(tmp_path):
    env = {"id": Paid, "kwargs": {"pay": noise, "length": None, "actions": gymnasium.spaces.Box(10, 30, (2,))}}
    line = swath.train(small(env, 3008, logging={"every": 10_000}), tmp_path, hooks=[seen := Steps()]).metrics
    actions = np.clip(seen.column("actions"), 10, 30).astype(float)
    assert line["episode_return_mean"] is None
    assert line["reward_mean"] == pytest.approx(seen.column("rewards").mean())
    assert line["action_spread"] == pytest.approx(actions.std(axis=0).mean() / 10)
    assert 0 < line["action_at_bound"] == pytest.approx(np.mean((actions <= 10.2) | (actions >= 29.8)))


def test_the_spread_of_choices_is_their_entropy_as_a_share_of_the_most(tmp_path):
    env = {"id": Paid, "kwargs": {"pay": noise, "actions": gymnasium.spaces.Discrete(3, start=-1)}}
    line = swath.train(small(env, 160, logging={"every": 1000}), tmp_path, hooks=[seen := Steps()]).metrics
    shares = np.unique(seen.column("actions"), return_counts=True)[1] / 160
    assert line["action_spread"] == pytest.approx(-sum(x * math.log(x, 3) for x in shares))
    assert "action_at_bound" not in line


def test_info_sums_cover_whole_episodes_across_cuts_and_a_resume(tmp_path, caplog):
    env = {"id": Paid, "kwargs": {"pay": noise}}
    logging = {"info_sums": ["time", "last", "tiem"], "every": 48}
    swath.train(small(env, 96, logging=logging, connectors=["history"]), tmp_path / "whole")
    swath.train(small(env, 48, logging=logging, connectors=["history"], horizon=96), tmp_path / "parts")
    swath.train(small(env, 96, logging=logging, connectors=["history"]), tmp_path / "parts", resume=True)
    sums = [(line["info_sum/time"], line["info_sum/last"]) for line in metrics(tmp_path / "whole")]
    assert sums == [(210, 1), (210, 1)]  # 1 + ... + 20, without the reset's 1000
    assert untimed_metrics(tmp_path / "parts") == untimed_metrics(tmp_path / "whole")
    assert "no step had tiem in its info; did you mean time?" in caplog.text


def test_an_info_that_is_no_number_cannot_be_summed(tmp_path):
    with pytest.raises(swath.InputError, match="word is 'hello'"):
        swath.train(small({"id": Walk}, logging={"info_sums": ["word"]}), tmp_path)


class Forgetting(swath.PPO):
    """From `at` steps on, it learns to lose."""

    at: int = 3000

    def update(self, learner, batch, settings):
        learner.steps = getattr(learner, "steps", 0) + batch.num_steps
        sign = 1 if learner.steps < self.at else -1
        return super().update(learner, batch.with_columns(rewards=sign * batch.columns["rewards"]), settings)


def forgetting(at, steps=8192):
    algorithm = Forgetting(at=at, learning_rate=0.02, gamma=0, clip_range=0.5, entropy_weight=0.1, epochs=4)
    env = {"id": Paid, "kwargs": {"pay": matching}}
    return small(env, steps, evaluation={"episodes": 8}, framework="torch") | {"algorithm": algorithm, "sampling": {}}


def test_a_run_that_collapsed_hands_over_its_best_policy(tmp_path, caplog):
    config = forgetting(3000)
    run = swath.train(config, tmp_path)
    assert run.evaluation.return_mean == run.metrics["evaluation_return_mean"] == 20
    assert run.evaluation.env_steps < 8192 and run.metrics["evaluation_last_return_mean"] < 12
    assert "hands over the earlier one" in caplog.text
    assert swath.evaluate(tmp_path, env=config["env"]).return_mean == 20
    np.testing.assert_equal(run.policy.get_weights(), swath.load_policy(tmp_path).get_weights())

    checkpoint = max(tmp_path.glob("checkpoints/*"))
    assert swath.evaluate(checkpoint, env=config["env"]).return_mean == run.metrics["evaluation_last_return_mean"]
    again = swath.train(config, tmp_path, resume=True)
    np.testing.assert_equal(again.policy.get_weights(), run.policy.get_weights())
    assert swath.evaluate(tmp_path, env=config["env"]).return_mean == 20


def test_a_run_with_rewards_of_its_own_may_mean_to_earn_less(tmp_path):
    unchanged = swath.connector(place="learner")(lambda batch: batch)
    run = swath.train(forgetting(3000) | {"connectors": ["normalize", unchanged]}, tmp_path)
    assert run.evaluation.env_steps == 8192 and run.evaluation.return_mean < 12


def test_a_run_that_did_not_collapse_hands_over_its_last_policy(tmp_path):
    run = swath.train(forgetting(10**6, 4096), tmp_path)
    assert run.evaluation.env_steps == swath.evaluate(run, env=run.config.env.model_dump()).env_steps == 4096
