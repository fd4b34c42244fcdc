"""Local workers and policies keep no array that its owner can still change."""

import numpy as np
from training.small_runs import small

import swath


class Constant:
    def __init__(self):
        self.weights = {"action": np.zeros(1, int)}

    def act(self, view):
        return self.weights["action"].repeat(len(view)), {}

    def get_weights(self):
        return self.weights

    def set_weights(self, weights):
        self.weights = weights


def test_a_published_view_does_not_follow_its_source():
    source = np.zeros(1, int)
    with swath.Sampler(swath.WorkerFactory("CartPole-v1"), Constant()) as sampler:
        sampler.publish({"action": np.broadcast_to(source, 1)})
        source += 1
        assert not sampler.sample().steps().actions.any()


def test_a_policy_does_not_follow_the_source_of_its_weights(tmp_path):
    policy = swath.load_policy(swath.train(small("CartPole-v1"), tmp_path))
    sources, before = policy.get_weights(), policy.get_weights()
    policy.set_weights({name: np.broadcast_to(x, x.shape) for name, x in sources.items()})
    for x in sources.values():
        x += 1
    np.testing.assert_equal(policy.get_weights(), before)
