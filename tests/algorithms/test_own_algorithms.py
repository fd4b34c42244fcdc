"""What someone who writes an algorithm from public parts may get wrong, or leave out."""

import pytest
from training.small_runs import small

import swath
from swath.training.resolving import resolve_config


def squared_values(model, steps, settings=None):
    return steps.mean(model(steps).outputs[..., 0] ** 2)


class Shrink(swath.Algorithm):
    learning_rate: swath.Scheduled = 0.001

    def start(self, setup):
        return setup.trainer(setup.learner(setup.model("q"), squared_values), self.update)

    def update(self, learner, batch, settings):
        return learner.fit(learner.load(batch), settings, epochs=20)


class Unscheduled(Shrink):
    learning_rate: float = 0.001


class Forgetful(swath.OffPolicy):
    def start(self, setup):
        return self.trainer(setup, setup.learner(setup.model("q"), squared_values))


class Mine(swath.PPO):
    pass


def train(algorithm, out):
    return swath.train(small(framework="torch") | {"algorithm": algorithm}, out)


def test_a_loss_needs_no_metrics(tmp_path):
    first, *_, last = (line["loss"] for line in train(Shrink(), tmp_path).history)
    assert last < first / 2


def test_a_learning_rate_that_is_not_schedulable_is_told_how_to_be(tmp_path):
    with pytest.raises(swath.InputError, match=r"learning_rate: swath\.Scheduled"):
        train(Unscheduled(), tmp_path)


def test_extra_losses_are_never_ignored(tmp_path):
    with pytest.raises(swath.InputError, match="ignores extra_losses"):
        train(Forgetful(extra_losses=[squared_values]), tmp_path)


def test_a_subclass_takes_the_presets_of_its_parent():
    own, parent = (resolve_config({"env": "CartPole-v1", "algorithm": kind()}) for kind in (Mine, swath.PPO))
    assert (own.preset, type(own.algorithm), dict(own.algorithm)) == ("CartPole-v1", Mine, dict(parent.algorithm))
