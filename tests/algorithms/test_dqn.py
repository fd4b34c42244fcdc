from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import HISTORY, env_of, shaken
from replay.rigs import Rig, masses, train
from toy_envs import ConstantEnv, MaskedEnv

import swath
from swath.policies.explorers import Exploring

READABLE = {"prioritized": True, "priority_exponent": 1, "batch_size": 2048, "updates_per_step": 0.125}
"""One update that draws every step, and leaves its error as its priority."""


def huber(errors):
    return np.where(np.abs(errors) < 1, errors**2 / 2, np.abs(errors) - 0.5)


def one_step(mask):
    infos = [{"action_mask": np.array(each, np.int8)} for each in ([0, 0, 1], mask)]
    seen = [np.zeros(2, np.float32), np.ones(2, np.float32)]
    episode = swath.Episode(observations=seen, infos=infos, actions=[7], rewards=[0.0], truncated=True)
    return swath.EpisodeBatch.from_episodes([episode])


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(("mask", "target"), [([1, 0, 1], 4.5), ([0, 0, 0], 90)])
def test_the_target_is_that_of_the_best_legal_action(double, mask, target):
    env = partial(MaskedEnv, 3, 2, "info", start=5)
    rig = Rig("DQN", env, network={"hidden": ()}, double=double, **READABLE | {"updates_per_step": 1})
    rig.set_weights(rig.zeros() | {"actor/0/weight": np.array([[5, 100, 2], [0, 0, 0]])})
    assert rig.errors(one_step(mask)) == pytest.approx([target], abs=1e-4)


@pytest.mark.parametrize(("double", "dueling", "n"), [(False, False, 1), (True, False, 3), (True, True, 2)])
def test_errors_match_a_loop_over_episodes(double, dueling, n):
    env, options = env_of(actions=spaces.Discrete(4, start=-2), length=3), {"double": double, "dueling": dueling}
    rig = Rig("DQN", env, network={"hidden": ()}, n_step=n, **options | READABLE)
    trained = rig.learner.get_weights()
    rig.set_weights(trained, slow := shaken(trained, 2.0, seed=1))

    def q(weights, observation):
        x = observation @ weights["actor/0/weight"] + weights["actor/0/bias"]
        return x[0] + x[1:] - x[1:].mean() if dueling else x

    expected = []
    for episode in (batch := rig.sample()).episodes():
        seen, rewards = episode.get_observations(), episode.get_rewards()
        for t, action in enumerate(episode.get_actions()):
            end = min(t + n, len(episode))
            target = sum(0.9**k * reward for k, reward in enumerate(rewards[t:end]))
            if end < len(episode) or not episode.is_terminated:
                target += 0.9 ** (end - t) * q(slow, seen[end])[q(trained if double else slow, seen[end]).argmax()]
            expected.append(abs(target - q(trained, seen[t])[action + 2]))
    np.testing.assert_allclose(rig.errors(batch), expected, atol=1e-5)


def test_importance_weights_make_a_prioritized_loss_the_uniform_one():
    rig = Rig("DQN", env_of(), **READABLE | {"batch_size": 20_000})
    errors = rig.errors(batch := rig.sample())
    rig.trainer.replay.update_priorities(np.arange(8), priorities := np.arange(1, 9))
    loss = rig.trainer.learn(batch, rig.settings(importance_exponent=1.0, learning_rate=0.0))["loss"]
    assert loss == pytest.approx(huber(errors).sum() / priorities.sum(), rel=0.04)
    np.testing.assert_allclose(masses(rig.trainer.replay), errors, atol=1e-6)


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_the_target_network_moves_by_tau_at_its_interval(framework):
    rig = Rig("DQN", ConstantEnv, framework, target_every=2, tau=0.25, updates_per_step=0.125, learning_rate=0.1)
    expected = rig.learner.optimizer.get_state()["weights"]
    for step in range(1, 5):
        rig.update()
        expected = expected + 0.25 * (step % 2 == 0) * (rig.learner.optimizer.get_state()["weights"] - expected)
        np.testing.assert_allclose(rig.learner.get_state()["optimizer"]["targets"], expected, atol=1e-6)


@swath.connector(on_episodes=True, lookback=2)
def two_ago(episode):
    return episode.get_observations(-1) + 2 * episode.get_observations(-3, fill=0.0)


@swath.extra_loss(window=3, count=64)
def disagreement(model, windows):
    """The furthest that the learner's best Q-values, now and one observation later, are from those that acted."""
    xp, acted = model.xp, windows["best_values"]
    now, later = (xp.max(model(each).outputs, axis=-1) for each in (windows, windows.next))
    return xp.maximum(xp.max(xp.abs(now - acted)), xp.max(xp.abs(later[:, :-1] - acted[:, 1:])))


@pytest.mark.parametrize("fragment_length", [1, 7])
@pytest.mark.parametrize(
    ("memory", "connectors", "burn_in"),
    [
        ("none", [HISTORY, {"scale_rewards": {"factor": 9}}], 0),
        ("none", [two_ago, "history"], 0),
        ("lstm", [], 0),
        ("gru", [HISTORY], 3),
        ("lstm", [two_ago], 10),
    ],
    ids=["history", "on episodes", "lstm", "gru and history", "long burn-in"],
)
def test_with_frozen_weights_replay_reproduces_the_values_that_acted(memory, connectors, burn_in, fragment_length):
    options = {"burn_in": burn_in, "extra_losses": [disagreement], "buffer_size": 50, "updates_per_step": 1 / 14}
    sampling, network = {"fragment_length": fragment_length}, {"memory": memory}
    rig = Rig("DQN", env_of(length=21), "torch", connectors, network, sampling, sequence_length=2, **options)
    rig.sampler = swath.Sampler(rig.factory, Exploring(rig.policy, "epsilon_greedy", records_values=True))
    history = [rig.update(learning_rate=0.0) for _ in range(49 // fragment_length)]
    found = [each["loss/disagreement"] for each in history if each["gradient_steps"]]
    assert found == pytest.approx([0] * 7, abs=1e-5)


def test_burn_in_gives_the_gradient_that_a_fresh_stored_state_would():
    gradients = []
    for burn_in, interval in (0, 1), (5, 8):
        options = {"burn_in": burn_in, "sequence_length": 2, "updates_per_step": 1 / 40}
        rig = Rig("DQN", env_of(length=99), network={"memory": "gru"}, sampling={"fragment_length": 20}, **options)
        rig.trainer.replay.state_interval = interval
        rig.update()
        gradients.append(rig.gradient())
    for name, fresh in gradients[0].items():
        np.testing.assert_allclose(gradients[1][name], fresh, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("source", ["observation", "info"])
def test_an_illegal_action_is_never_taken_in_training_evaluation_or_after_loading(tmp_path, source):
    env = partial(MaskedEnv, 2000, 3, source, start=5)
    run = train(tmp_path, "dqn", env, algorithm={"dueling": True, "n_step": 2}, evaluation={"episodes": 2})
    assert run.evaluation.return_mean == 5
    assert abs(run.metrics["q_mean"]) < 10
    policy = swath.load_policy(tmp_path)
    policy.set_weights(policy.get_weights() | {"actor/1/bias": np.linspace(0, 1e5, 2001)})
    observation, info = (single := env()).reset(seed=0)
    assert policy.player().act(observation, info=info) == np.flatnonzero(single.mask)[-1] + 5


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        (partial(ConstantEnv, continuous=True), {}, "needs Discrete actions"),
        (ConstantEnv, {"connectors": ["normalize_rewards"]}, "use scale_rewards"),
        (
            env_of(spaces.Box(0, 255, (999, 999), np.uint8)),
            {"algorithm": {"buffer_size": 10**7}, "connectors": [lambda x: x[:, :4, 0]]},
            r"needs 9,295\.0 GiB",
        ),
        (partial(ConstantEnv, 99), {"algorithm": {"buffer_size": 2}, "connectors": ["history"]}, "buffer_size"),
        (ConstantEnv, {"algorithm": {"extra_losses": [swath.ExtraLoss(disagreement, 9)]}}, "longer than any episode"),
    ],
    ids=["actions", "rewards", "memory", "no past", "window"],
)
def test_what_cannot_work_is_refused(tmp_path, env, config, message):
    with pytest.raises(swath.InputError, match=message):
        train(tmp_path, "dqn", env, **config)


@pytest.mark.parametrize(("updates", "per_steps", "starts"), [(1, 3, 0), (2, 7, 5), (3, 1, 20), (1, 10, 3)])
def test_updates_keep_their_ratio_whatever_the_size_of_batches(updates, per_steps, starts):
    options = {"updates_per_step": updates / per_steps, "learning_starts": starts}
    rig = Rig("DQN", "CartPole-v1", sampling={"envs_per_worker": 1, "fragment_length": 1}, **options)
    steps = taken = 0
    for size in (1, 7, 2, 13, 1, 1, 5):
        steps, taken = steps + size, taken + rig.update(rig.sampler.sample(steps=size))["gradient_steps"]
        assert taken == max(steps - starts, 0) * updates // per_steps
