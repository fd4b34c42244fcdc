import gymnasium
import numpy as np
import pytest
from datasets.recorded import assert_same, config, play
from gymnasium import spaces
from scipy import stats
from toy_envs import ConstantEnv, SpacesEnv

import swath
from swath.episodes import rows
from swath.learning.optimizer import Placement
from swath.world_models.ensemble import Ensemble

BOX = spaces.Box(-1, 1, (1,), np.float32)
TINY = {
    "name": "mbpo",
    "learning_starts": 16,
    "batch_size": 16,
    "updates_per_step": 0.5,
    "imagined_per_step": 4,
    "imagined_buffer_size": 100,
    "buffer_size": 1000,
    "rollout_length": 2,
    "ensemble_size": 2,
    "model_hidden": [8],
    "model_batch_size": 8,
    "model_updates_per_step": 0.7,
}


class Slide(gymnasium.Env):
    """An action moves x by as much, with noise of deviation 0.1, and pays twice itself. Beyond 1 it ends."""

    observation_space, action_space = spaces.Box(-100, 100, (1,), np.float32), BOX

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1, 1), 0
        return self.x.astype(np.float32), {}

    def step(self, action):
        self.x, self.t = self.x + action + self.np_random.normal(0, 0.1), self.t + 1
        return self.x.astype(np.float32), 2 * float(action[0]), bool(self.x[0] > 1), self.t >= 4, {}


def experience(env, steps):
    with swath.Sampler(swath.WorkerFactory(env, fragment_length=steps), swath.RandomPolicy()) as sampler:
        return sampler.sample()


def ensemble(env, framework="torch", **options):
    where = env.observation_space, env.action_space, swath.ReplayBuffer(10_000), Placement(framework)
    return Ensemble(*where, members=3, hidden=[24], **options)


def train(env, folder, steps=48, mbpo=None, resume=False, **more):
    settings = config(env, None, steps, TINY | (mbpo or {}), sampling={"fragment_length": 16}) | more
    return swath.train(settings, out=folder, resume=resume)


def test_imagined_rollouts_have_the_envs_means_noise_and_endings():
    model = ensemble(Slide, "jax", window=2, learning_rate=0.01, updates_per_step=1.5)
    model.learn(real := experience(Slide, 2000))
    model.rollout_length = 3
    batch = model.imagine(3000, swath.RandomPolicy())
    steps, chunks = batch.steps(), batch.chunks
    noise = steps.next_observations - steps.observations - steps.actions
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.1), abs=0.03)
    assert np.abs(steps.rewards - 2 * steps.actions[:, 0]).mean() < 0.05
    reached = (steps.observations + steps.actions)[:, 0]
    assert steps.terminated[reached > 1.3].mean() > 0.95 and steps.terminated[reached < 0.7].mean() < 0.02
    assert set(chunks.length) == {1, 2, 3} and (chunks.length[chunks.truncated] == 3).all() and chunks.done.all()
    assert np.isin(batch.columns["observations"][chunks.first_rows], real.steps().observations).all()
    assert len({episode.id_ for episode in batch.episodes()}) == len(chunks) == 1002
    assert model.learn(experience(Slide, 20))["model_error"] < 0.05


def test_a_time_limit_is_never_imagined_as_an_ending():
    model = ensemble(env := ConstantEnv(continuous=True))
    model.learn(experience(lambda: env, 16))
    steps = model.imagine(3000, swath.RandomPolicy()).steps()
    assert not steps.terminated.any()
    np.testing.assert_allclose(steps.rewards, 1, atol=1e-5)
    np.testing.assert_allclose(steps.next_observations, 1, atol=1e-5)


def test_the_loss_is_the_likelihood_of_unrolled_windows_without_their_padding():
    model, batch = ensemble(Slide, starts=1000), experience(Slide, 40)
    model.learn(batch)
    weights, (at, mask) = model.weights | model.statistics, rows.windows(batch.chunks, 3, pad=True)
    seen, acted, terms = batch.columns["observations"], batch.columns["actions"], []
    middle, scale = weights["outcomes/mean"], weights["outcomes/std"]
    for member in range(3):
        for window, real in zip(at, mask, strict=True):
            state = seen[window[0]]
            for row in window[real]:
                outputs = model.predict(weights, state[None, None], acted[row][None, None])
                mean, log_variance, logit = (each[member, 0] for each in outputs)
                outcome = (np.append(seen[row + 1] - state, batch.columns["rewards"][row]) - middle) / scale
                density = stats.norm.logpdf(outcome, mean, np.exp(log_variance / 2)).sum() + np.log(2 * np.pi)
                terms.append(
                    density + stats.bernoulli.logpmf(batch.table["terminated"][row], stats.logistic.cdf(logit))
                )
                state = state + (middle + scale * mean)[:1]
    assert not mask.all() and batch.chunks.terminated.any()
    loss, _ = model.loss(weights, batch.table, (np.stack([at] * 3), np.stack([mask] * 3)), {})
    assert loss == pytest.approx(-np.mean(terms), rel=1e-4)


@pytest.mark.parametrize("share", [0, 0.25, 1])
def test_every_minibatch_has_its_share_of_real_windows(share):
    real, imagined, batch = swath.ReplayBuffer(100), swath.ReplayBuffer(100), experience(Slide, 40)
    real.add(batch)
    imagined.add(batch.with_columns(observations=batch.columns["observations"] + 50))
    windows = swath.MixedReplay(real, imagined, share).sample(32, 2, pad=True)
    assert (windows.observations[:, 0, 0] < 25).reshape(4, 8).sum(axis=1).tolist() == [8 * share] * 4
    assert np.abs(windows.next_observations - windows.observations - windows.actions).max() < 0.5
    assert not windows.mask.all()


def test_imagined_steps_alone_teach_the_best_action(tmp_path):
    mbpo = {"real_share": 0, "gamma": 0, "learning_rate": 0.02, "entropy_weight": 0.01, "updates_per_step": 1}
    mbpo |= {"model_learning_rate": 0.02, "model_updates_per_step": 2, "learning_starts": 32}
    run = train(Slide, tmp_path, 96, mbpo, connectors=["normalize", {"scale_rewards": {"factor": -1}}])
    assert run.policy.player().act(np.zeros(1, np.float32)) < -0.8


def test_the_frameworks_agree_and_a_resumed_run_is_exact(tmp_path):
    def weights(name, steps, **options):
        mbpo = {"model_window": 2, "model_updates_per_step": 1.3}
        run = train(Slide, tmp_path / name, steps, mbpo, connectors=["normalize"], horizon=80, **options)
        assert run.inexact_resume is None
        return run.trainer.learner.get_weights() | run.trainer.dynamics.weights

    whole, early = weights("whole", 80), weights("parts", 48)
    assert not any(np.allclose(early[name], whole[name], atol=1e-4) for name in ("0/weight", "actor/0/weight"))
    assert_same(weights("parts", 80, resume=True), whole)
    for name, value in weights("jax", 80, framework="jax").items():
        np.testing.assert_allclose(value, whole[name], rtol=1e-6, atol=2e-4, err_msg=name)


def test_nested_boxes_are_imagined_within_their_bounds_and_extra_losses_get_real_windows(tmp_path):
    wide = spaces.Box(10, 30, (2, 2), np.float64)

    def env():
        return SpacesEnv(spaces.Dict({"z": wide, "a": spaces.Tuple([BOX, BOX])}), spaces.Tuple([wide, BOX]))

    @swath.extra_loss(window=6)
    def last_time(model, windows):
        return model.xp.mean(windows.t[:, -1] * 1.0)

    mbpo = {"extra_losses": [last_time], "n_step": 2, "rollout_length": {"start": 0, "end": 4}}
    run = train(env, tmp_path, mbpo=mbpo, connectors=["rescale_actions"])
    assert (run.metrics["loss/last_time"], run.trainer.dynamics.rollout_length) == (5, 4)
    imagined = run.trainer.imagined.sample(50)
    assert 10 <= imagined.next_observations["z"].min() < imagined.next_observations["z"].max() <= 30
    assert imagined.actions[0].shape == (50, 1, 2, 2) and np.abs(imagined.actions[0]).max() <= 1


def test_it_learns_from_a_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    recorded = next(swath.write_dataset("slide-v0", play(Slide(), 20)).batches()).steps()
    run = train(Slide, tmp_path / "run", dataset="slide-v0")
    assert np.isin(run.trainer.replay.sample(50).observations, recorded.observations).all()
    assert run.metrics["gradient_steps"] > 0


@pytest.mark.parametrize(
    ("pair", "more", "why"),
    [
        ((BOX, spaces.Discrete(2)), {}, "needs continuous, bounded actions"),
        ((spaces.Dict({"cell": spaces.Discrete(3)}), BOX), {}, "needs Boxes of floats, and observation.cell is"),
        ((spaces.Box(0, 255, (8, 8, 3), np.uint8), BOX), {}, "needs Boxes of floats"),
        ((BOX, BOX), {"network": {"memory": "gru"}}, "cannot use network.memory"),
        ((BOX, BOX), {"connectors": [{"history": {"observations": 2}}]}, "cannot use a connector that looks back"),
        ((BOX, BOX), {"mbpo": {"prioritized": True}}, "cannot use algorithm.prioritized"),
        ((BOX, BOX), {"mbpo": {"replay_on_device": True}}, "cannot use algorithm.replay_on_device"),
    ],
)
def test_what_cannot_be_modelled_is_refused_at_the_start(tmp_path, pair, more, why):
    with pytest.raises(swath.InputError, match=why):
        train(lambda: SpacesEnv(*pair), tmp_path / "run", **more)
    assert not (tmp_path / "run").exists()


def test_a_column_that_only_real_steps_have_is_named(tmp_path):
    cost = {"info_column": {"key": "cost", "default": 0}}
    with pytest.raises(swath.InputError, match="the column cost, which a model cannot imagine"):
        train(Slide, tmp_path, mbpo={"real_share": 0.5}, connectors=[cost])
