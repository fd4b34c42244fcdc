import gymnasium
import numpy as np
import pytest
from datasets.recorded import assert_same, config, play
from gymnasium import spaces
from toy_envs import ConstantEnv, MaskedEnv, SpacesEnv

import swath

BOX = spaces.Box(-1, 1, (2,), np.float32)


@pytest.fixture(autouse=True)
def datasets_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


class Recall(gymnasium.Env):
    """A sign is shown once. Naming it at the third step earns 1."""

    observation_space, action_space = spaces.Box(-1, 1, (1,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.t = self.np_random.integers(2), 0
        return np.array([2 * self.sign - 1], np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), float(self.t == 3 and action == self.sign), self.t == 3, False, {}


@pytest.fixture
def recalled():
    swath.write_dataset("recall-v0", play(Recall(), 12, lambda so_far: int(so_far.get_observations(0)[0] > 0)))
    return "recall-v0"


def test_a_clone_of_a_cartpole_expert_reaches_475(tmp_path):
    def balance(episode):
        return int(episode.get_observations(-1) @ [0.1, 0.5, 10, 2] > 0)

    swath.write_dataset("expert-v0", play("CartPole-v1", 6, balance))
    settings = {"env": "CartPole-v1", "dataset": "expert-v0", "algorithm": "bc", "stop": {"steps": 30_000}}
    run = swath.train(settings | {"evaluation": {"episodes": 10}}, out=tmp_path / "run")
    assert run.return_mean == 500
    assert run.evaluation.return_mean >= 475


def test_the_clone_takes_each_action_as_often_as_the_dataset_does(tmp_path):
    swath.write_dataset("mostly-v0", play(ConstantEnv(), 4, lambda so_far: int(len(so_far) > 0)))
    run = swath.train(config(ConstantEnv, "mostly-v0", 640, {"learning_rate": 0.02, "epochs": 8}), out=tmp_path / "run")
    best = 0.25 * np.log(0.25) + 0.75 * np.log(0.75)
    assert (run.metrics["log_prob"], run.metrics["entropy"]) == pytest.approx((best, -best), abs=0.01)


@pytest.mark.parametrize(
    ("more", "can_recall"),
    [
        ({}, False),
        ({"connectors": [{"history": {"observations": 3}}]}, True),
        ({"network": {"hidden": [], "memory": "gru", "memory_size": 8}}, True),
    ],
    ids=["nothing", "history", "memory"],
)
def test_what_was_seen_earlier_is_cloned_with_history_or_memory(recalled, tmp_path, more, can_recall):
    bc = {"learning_rate": 0.03, "epochs": 5, "sequence_length": 4}
    run = swath.train(config(Recall, recalled, 330, bc, evaluation={"episodes": 32}, **more), out=tmp_path / "run")
    assert (run.evaluation.return_mean == 1) == can_recall


@pytest.mark.parametrize("connectors", [[], ["rescale_actions"]])
def test_nested_actions_are_cloned_in_the_envs_units(tmp_path, connectors):
    def env():
        parts = {"push": spaces.Box(1, 5, (1,), np.float32), "gear": spaces.Discrete(3, start=4)}
        return SpacesEnv(spaces.Dict({"x": BOX}), spaces.Dict(parts))

    rng = np.random.default_rng(0)
    swath.write_dataset("a-v0", play(env(), 6, lambda _: {"push": rng.uniform(1.5, 2.5, 1).astype("f"), "gear": 6}))
    bc = {"learning_rate": {"start": 0.03, "end": 0}, "epochs": 10}
    run = swath.train(config(env, "a-v0", 360, bc, connectors=connectors), out=tmp_path / "run")
    action = swath.load_policy(run.folder).player().act({"x": np.zeros(2, np.float32)})
    assert (action["gear"], action["push"][0]) == (6, pytest.approx(2, abs=0.3))


@pytest.mark.parametrize("source", ["observation", "info"])
def test_only_legal_actions_have_probability(tmp_path, source):
    def env():
        return MaskedEnv(source=source, start=2)

    swath.write_dataset("masked-v0", play(env(), 4))
    run = swath.train(config(env, "masked-v0", 32, evaluation={"episodes": 2}), out=tmp_path / "run")
    assert run.metrics["log_prob"] == pytest.approx(-np.log(3), abs=0.02)
    assert run.evaluation.return_mean == 5


def test_hooks_see_the_recorded_episodes_and_an_extra_loss_is_trained(recalled, tmp_path):
    @swath.extra_loss(window=3, initial_weights={"guess": np.zeros(1)})
    def total(model, windows):
        return model.xp.mean((model.weights["guess"] - model.xp.sum(windows.rewards, axis=1)) ** 2)

    class Listen(list):
        def on_episode_end(self, run, episode):
            self.append(episode.id_)

    bc = {"extra_losses": [total], "learning_rate": 0.05, "epochs": 20}
    settings = config(Recall, recalled, 144, bc, sampling={"episodes": 12})
    run = swath.train(settings, out=tmp_path / "run", hooks=[seen := Listen()])
    assert sorted(seen) == sorted([f"recall-v0/{index}" for index in range(12)] * 4)
    assert run.trainer.learner.get_weights()["guess"] == pytest.approx(1, abs=0.05)


def test_the_frameworks_agree_and_a_resumed_run_is_exact(recalled, tmp_path):
    def weights(name, steps, framework="torch", **options):
        network = {"hidden": [4], "memory": "lstm", "memory_size": 4}
        settings = config(Recall, recalled, steps, network=network, framework=framework)
        run = swath.train(settings, out=tmp_path / name, **options)
        assert run.inexact_resume is None
        return run.policy.get_weights()

    whole, early = weights("whole", 160), weights("parts", 60)
    assert not np.allclose(early["memory/input"], whole["memory/input"], atol=1e-3)
    assert_same(weights("parts", 160, resume=True), whole)
    for name, value in weights("jax", 160, "jax").items():
        np.testing.assert_allclose(value, whole[name], atol=1e-4, err_msg=name)


def test_ppo_starts_from_a_clone(recalled, tmp_path):
    clone = swath.train(config(Recall, recalled, 64), out=tmp_path / "clone")
    settings = config(Recall, None, 32, {"name": "ppo", "learning_rate": 0}, init_from=clone.folder)
    weights = swath.train(settings, out=tmp_path / "ppo").policy.get_weights()
    assert_same(weights["actor/0/weight"], clone.policy.get_weights()["actor/0/weight"])
