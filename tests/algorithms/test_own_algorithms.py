"""What someone who writes an algorithm from public parts may get wrong, or leave out."""

import numpy as np
import pytest
from training.small_runs import small

import swath
from swath.config.resolving import resolve_config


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


class Given(swath.OffPolicy):
    function: object = squared_values
    options: dict = {}  # noqa: RUF012
    learning_starts: int = 0

    def start(self, setup):
        return self.trainer(setup, setup.learner(setup.model("q"), self.function, **self.options))


def giving(metrics):
    return lambda model, steps, settings: (squared_values(model, steps), metrics(model(steps).outputs[:, 0]))


@pytest.mark.parametrize("framework", ["jax", "torch"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prioritized": True}, 'must return .*"errors"'),
        ({"prioritized": True, "function": giving(lambda q: {"errors": q.mean()})}, "one number for each window"),
        ({"function": giving(lambda q: {"q": q})}, "the metric q is an array; return a scalar"),
        ({"function": giving(lambda q: {"q": "high"})}, "metric 'q' must be"),
        ({"function": giving(lambda q: [q])}, "a dict of metrics"),
        ({"function": lambda model, steps, settings: None}, "must return one scalar"),
        ({"function": lambda model, steps, settings: model(steps).outputs}, "must return one scalar"),
        ({"function": lambda model, steps, settings: squared_values(model.frozen, steps)}, "reaches no weight"),
        ({"function": lambda model, steps: None}, r"a function of \(model, windows, settings\)"),
        ({"options": {"max_grad_nrom": 1}}, "did you mean max_grad_norm"),
        ({"options": {"targets": ["actor/", "actr/1"]}}, "begins with the target actr/1"),
        ({"options": {"target_tau": 2}}, "target_tau must be a number from 0 to 1"),
        ({"options": {"target_every": 0}}, "target_every must be a whole number"),
    ],
)
def test_a_mistake_in_a_loss_or_its_learner_is_told_its_cure(tmp_path, framework, settings, message):
    with pytest.raises(swath.InputError, match=message):
        swath.train(small(framework=framework) | {"algorithm": Given(**settings)}, tmp_path)


def test_a_branch_that_jax_cannot_compile_is_told_its_cure(tmp_path):
    loss = Given(function=lambda model, steps, settings: max(squared_values(model, steps), 0))
    with pytest.raises(swath.InputError, match=r"xp\.where in place of if"):
        swath.train(small(framework="jax") | {"algorithm": loss}, tmp_path)


def test_a_plain_number_is_a_metric(tmp_path):
    assert train(Given(function=giving(lambda q: {"seven": 7})), tmp_path).metrics["seven"] == 7


@pytest.mark.parametrize(("result", "message"), [(None, "a dict of metrics"), ({"x": np.ones(2)}, "x is an array")])
def test_an_update_must_return_scalar_metrics(tmp_path, result, message):
    class Odd(Shrink):
        def update(self, learner, batch, settings):
            return result

    with pytest.raises(swath.InputError, match=message):
        train(Odd(), tmp_path)


@pytest.mark.parametrize("targets", [("",), ("level",)])
def test_weights_named_like_targets_stay_apart_in_the_target_model(tmp_path, targets):
    weights = {"level": 1.0, "target/level": 2.0, "my_target/level": 3.0}

    def loss(model, steps, settings):
        return squared_values(model, steps), {name: model.target.weights[name] for name in weights}

    metrics = train(Given(function=loss, options={"weights": weights, "targets": targets}), tmp_path).metrics
    assert {name: metrics[name] for name in weights} == weights


def test_a_subclass_takes_the_presets_of_its_parent():
    own, parent = (resolve_config({"env": "CartPole-v1", "algorithm": kind()}) for kind in (Mine, swath.PPO))
    assert (own.preset, type(own.algorithm), dict(own.algorithm)) == ("CartPole-v1", Mine, dict(parent.algorithm))
