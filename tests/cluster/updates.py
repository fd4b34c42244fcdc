"""A few updates by one learner or several, on the same experience. JAX's devices need a process of their own."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
from gymnasium import spaces
from toy_envs import SpacesEnv

import swath
from swath import nested
from swath.learning.optimizer import Placement
from swath.networks.settings import NetworkSettings


@swath.extra_loss(window=2, count=6)
def smoothness(model, windows):
    values = model(windows).values
    return model.xp.mean((values[:, 1] - values[:, 0] - 1) ** 2)


class Delayed(swath.PPO):
    """With a group that has its own rule, period and loss, and a statistic that the loss writes."""

    def start(self, setup):
        group = swath.WeightGroup("critic/", "sgd", every=2, loss=self.critics)
        learner = setup.learner(setup.model(), self.loss, groups=[group], statistics={"mean": 0})
        return setup.trainer(learner, self.update)

    def critics(self, model, steps, settings):
        mean = steps.mean(model(steps).values)
        model.write("mean", mean)
        return steps.mean((model(steps).values - model.weights["mean"] - 1) ** 2)


# 21 steps in minibatches of 12 leave padding, and all of it in the last learner's share.
CASES = {
    "ppo": (swath.PPO(epochs=2, minibatch_size=12, learning_rate=0.01, extra_losses=(smoothness,)), "none"),
    "stop": (swath.PPO(minibatch_size=12, sequence_length=2, learning_rate=0.03, target_kl=0.005), "gru"),
    "groups": (Delayed(epochs=2, minibatch_size=12, learning_rate=0.01), "none"),
    "dqn": (swath.DQN(batch_size=6, learning_starts=0, prioritized=True, n_step=2, target_every=3), "none"),
}


def trainer_of(case, framework, learners, cluster=None, algorithm=None):
    factory = swath.WorkerFactory(partial(SpacesEnv, spaces.Box(-1, 1, (3,)), spaces.Discrete(3), 5), 1, 3, 7)
    network = NetworkSettings(hidden=(8,), memory=CASES[case][1], memory_size=4)
    placement = Placement(framework, "cpu", learners, cluster=cluster)
    trainer = (algorithm or CASES[case][0]).start(swath.Setup(factory.spaces()["default"], network, (), placement))
    with swath.Sampler(replace(factory, lookback=trainer.lookback), trainer.policy) as sampler:
        return trainer, [sampler.sample() for _ in range(3)]


def update(case, trainer, batch):
    settings = {name: getattr(value, "start", value) for name, value in CASES[case][0].schedulable().items()}
    return trainer.update(batch, settings)


def outcome(case, framework, learners, cluster=None):
    """Metrics and final state. One update is undone with `set_state`, which every learner must follow."""
    trainer, batches = trainer_of(case, framework, learners, cluster)
    with closing(trainer):
        metrics, state = [update(case, trainer, batches[0])], trainer.learner.get_state()
        metrics.append(update(case, trainer, batches[1]))
        trainer.learner.set_state(state)
        metrics.append(update(case, trainer, batches[2]))
        return metrics, trainer.learner.get_state()["optimizer"] | {"rules": None}


def assert_equals_one_learner(case, framework, learners, cluster=None):
    (metrics, state), (expected_metrics, expected) = (outcome(case, framework, n, cluster) for n in (learners, 1))
    for ours, theirs in zip([*metrics, state], [*expected_metrics, expected], strict=True):
        assert ours.keys() == theirs.keys()
        for name in ours:
            for found, wanted in zip(nested.leaves(ours[name]), nested.leaves(theirs[name]), strict=True):
                np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=2e-5, err_msg=f"{case} {name}")
    assert 0 < metrics[0]["gradient_steps"] < 20
