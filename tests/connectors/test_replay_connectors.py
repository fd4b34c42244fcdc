"""Connectors that change windows as they are drawn, and columns that come from infos."""

import gymnasium
import numpy as np
import pytest
from learning.rigs import train
from replay import rigs as replayed
from toy_envs import CountingEnv

import swath

COST = {"info_column": {"key": "cost"}}


class Costly(gymnasium.Wrapper):
    """Pays 1 a step. The step from time `t` costs `t + 10`; if `sparse`, it says so only at even times."""

    def __init__(self, sparse=False):
        super().__init__(CountingEnv((5,), reward=1))
        self.sparse = sparse

    def step(self, action):
        seen, reward, terminated, truncated, _ = self.env.step(action)
        t = int(seen[2]) - 1
        return seen, reward, terminated, truncated, {} if self.sparse and t % 2 else {"cost": t + 10}


class Penalty:
    place, factor = "replay", 0.0

    def __call__(self, windows):
        return windows.with_columns(rewards=windows.rewards - self.factor * windows["cost"])

    def after_update(self, run):
        self.factor += 1


@swath.extra_loss(window=2, weight=0)
def factor(model, windows):
    """Logs the factors that the rewards were made with."""
    xp, factors = model.xp, (1 - windows.rewards) / (windows.t + 10)
    return xp.mean(0 * model(windows).outputs), {"least": xp.min(factors), "most": xp.max(factors)}


@pytest.mark.parametrize(
    ("name", "framework", "options"),
    [
        ("dqn", "torch", {"n_step": 3}),
        ("dqn", "jax", {"replay_on_device": True}),
        ("dqn", "torch", {"replay_on_device": True}),
        ("apex", "torch", {}),
        ("impala", "torch", {"normalize_rewards": False}),
    ],
)
def test_every_step_is_seen_with_the_present_multiplier(tmp_path, name, framework, options):
    penalty, seen = Penalty(), []
    note = swath.hook("after_update")(lambda run, metrics: seen.append(metrics))
    options = options | {"extra_losses": [factor]}
    config = {"algorithm": options, "connectors": [COST, penalty], "framework": framework, "stop": {"steps": 64}}
    replayed.train(tmp_path, name, Costly, [note, penalty], **config)
    for bound in ("least", "most"):
        assert [each[f"factor/{bound}"] for each in seen[1:]] == pytest.approx([1, 2, 3])


def test_a_model_that_looks_back_sees_the_rewards_that_the_actor_saw(tmp_path):
    @swath.extra_loss(weight=0)
    def last_rewards(model, windows):
        return model.xp.mean(0 * model(windows).outputs), {"least": model.xp.min(model(windows).inputs[..., -1])}

    penalty = Penalty()
    penalty.factor, connectors = 5, [{"history": {"observations": 1, "rewards": 1}}, "flatten", COST, penalty]
    run = replayed.train(tmp_path, "dqn", Costly, algorithm={"extra_losses": [last_rewards]}, connectors=connectors)
    assert run.metrics["last_rewards/least"] >= 0


def test_a_connector_can_reach_the_rest_of_the_episode(tmp_path):
    found = set()

    @swath.connector(place="replay")
    def to_go(windows, replay):
        rest = replay.following(windows.indices, 5)
        ended = rest.terminated.any(axis=1)
        found.update(zip(windows.t[ended, 0].tolist(), rest["cost"].sum(axis=1)[ended].tolist(), strict=True))
        return windows

    replayed.train(tmp_path / "dqn", "dqn", Costly, connectors=[COST, to_go], algorithm={"batch_size": 64})
    assert found == {(0, 60), (1, 50), (2, 39), (3, 27), (4, 14)}
    with pytest.raises(swath.InputError, match="reads the replay buffer, and this algorithm has none"):
        train(tmp_path / "ppo", Costly, connectors=[COST, to_go])


def test_an_info_that_only_some_steps_have_needs_a_default(tmp_path):
    env = {"id": Costly, "kwargs": {"sparse": True}}
    with pytest.raises(swath.InputError, match="has no cost; give info_column a default"):
        replayed.train(tmp_path / "bare", "dqn", env, connectors=[COST])
    run = replayed.train(tmp_path / "run", "dqn", env, connectors=[{"info_column": {"key": "cost", "default": 0}}])
    windows = run.trainer.replay.sample(64)
    np.testing.assert_equal(windows["cost"], np.where(windows.t % 2, 0, windows.t + 10))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"connectors": [{"info_column": {"key": "costs"}}]}, "has no costs; did you mean cost"),
        ({"connectors": [{"info_column": {"key": "rewards"}}]}, "names no other column"),
        (
            {"connectors": [{"info_column": {"key": "cost", "default": 0}}], "sampling": {"keep_infos": False}},
            "keep_infos",
        ),
        ({"connectors": [swath.connector(place="replay")(lambda windows: windows.rewards)]}, "must return its windows"),
    ],
)
def test_a_column_or_a_connector_that_cannot_work_is_named(tmp_path, config, words):
    with pytest.raises(swath.InputError, match=words):
        replayed.train(tmp_path, "dqn", Costly, **config)


def test_rewards_that_are_changed_in_place_reach_the_loss(tmp_path):
    @swath.connector(place="replay")
    def doubled(windows):
        windows.rewards[:] -= 2 * windows["cost"]
        return windows

    run = replayed.train(tmp_path, "dqn", Costly, connectors=[COST, doubled], algorithm={"extra_losses": [factor]})
    assert run.metrics["factor/least"] == run.metrics["factor/most"] == pytest.approx(2)


def test_a_recorded_dataset_keeps_a_cost_that_the_reset_lacks(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    swath.record_dataset(replayed.train(tmp_path / "first", "dqn", Costly), "costs-v0", episodes=4)
    run = replayed.train(tmp_path / "second", "dqn", Costly, dataset="costs-v0", connectors=[COST])
    windows = run.trainer.replay.sample(32)
    np.testing.assert_equal(windows["cost"], windows.t + 10)
