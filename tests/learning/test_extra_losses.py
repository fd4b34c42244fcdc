import json
from functools import partial

import numpy as np
import pytest
from learning.rigs import Rig, env_of, log_probs, train
from toy_envs import CountingEnv

import swath


def mean_value(model, windows):
    return model.xp.mean(model(windows).values)


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_gradients_reach_the_policy_and_the_losss_own_parameters(framework):
    @swath.extra_loss(window=3, weight=10.0, initial_weights={"level": 0.0})
    def prefer_two(model, windows):
        twos = model.xp.ones_like(windows.actions) * 2
        return (model.weights["level"] - 3) ** 2 - model.xp.mean(model(windows).log_prob(twos))

    rig = Rig(env_of(), framework, extra_losses=[prefer_two], learning_rate=0.05, epochs=40, fragment_length=12)
    losses = [rig.update()["loss/prefer_two"] for _ in range(4)]
    assert losses[-1] < 0.05 < losses[0]
    assert rig.learner.get_weights()["level"] == pytest.approx(3, abs=0.1)
    assert "level" not in rig.policy.get_weights()
    assert np.mean(rig.sample().steps().actions == 2) > 0.9


def with_a_head(field, size):
    @swath.extra_loss(initial_weights={"head": np.ones(size)})
    def predict_reward(model, windows):
        return model.xp.mean((getattr(model(windows), field) @ model.weights["head"] - windows.rewards) ** 2)

    return predict_reward


def small_features(model, windows):
    return model.xp.mean(model(windows).features ** 2)


@pytest.mark.parametrize("framework", ["jax", "torch"])
@pytest.mark.parametrize("loss", [with_a_head("features", 3), small_features])
def test_a_loss_on_features_that_no_weight_computes_is_refused_with_the_cure(framework, loss):
    with pytest.raises(swath.InputError, match=r"cannot train the policy.*model\(windows\)\.hidden"):
        Rig(env_of(), framework, extra_losses=[loss]).update()


@pytest.mark.parametrize(
    ("field", "size", "memory", "changed"),
    [
        ("hidden", 8, "none", {"actor/0/weight", "actor/0/bias"}),
        ("features", 5, "gru", {"memory/input", "memory/recurrent", "memory/bias"}),
        ("inputs", 3, "none", set()),
    ],
)
def test_each_cure_trains_the_layers_below_what_it_reads(field, size, memory, changed):
    def after_a_step(*losses):
        rig = Rig(env_of(), network={"memory": memory}, extra_losses=losses, epochs=1, max_grad_norm=None)
        rig.update()
        return rig.learner._layout.unpack(rig.gradient())

    plain, extra = after_a_step(), after_a_step(with_a_head(field, size))
    assert {name for name in plain if not np.allclose(plain[name], extra[name], atol=1e-5)} == changed
    assert extra["head"].any()


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_loss_without_a_gradient_is_named_once(framework, caplog):
    def constant(model, windows):
        return mean_value(model.frozen, windows)

    rig = Rig(env_of(), framework, extra_losses=[constant, swath.ExtraLoss(constant, weight=0)], epochs=1)
    rig.update(), rig.update()
    assert [each.split(",")[0] for each in caplog.messages] == [
        "the gradient of the extra loss constant reaches no weight"
    ]


def test_a_run_from_before_losses_were_checked_goes_on():
    rig = Rig(env_of(), extra_losses=[small_features])
    rig.trainer.set_state({key: x for key, x in rig.trainer.get_state().items() if key != "accepted"})
    assert rig.update()["loss/small_features"] > 0


def test_the_weight_scales_the_loss_and_its_gradient_but_not_the_logged_value():
    def step(*losses):
        rig = Rig(env_of(), extra_losses=losses, epochs=1, max_grad_norm=None)
        return rig.update(), rig.gradient()

    plain, once, thrice = step(), step(mean_value), step(swath.ExtraLoss(mean_value, weight=3.0))
    assert thrice[0]["loss/mean_value"] == pytest.approx(once[0]["loss/mean_value"])
    assert thrice[0]["loss"] == pytest.approx(plain[0]["loss"] + 3 * once[0]["loss/mean_value"], abs=1e-5)
    np.testing.assert_allclose(thrice[1] - plain[1], 3 * (once[1] - plain[1]), atol=1e-5)
    assert np.abs(once[1] - plain[1]).max() > 0.5


@pytest.mark.parametrize("fragment_length", [1, 3, 12])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_loss_sees_the_same_windows_whatever_the_fragment_length(tmp_path, fragment_length, stride):
    seen = set()

    @swath.extra_loss(window=4, stride=stride)
    def spy(model, windows):
        assert (windows.next_observations[..., 2] == windows.observations[..., 2] + 1).all()
        seen.update(tuple(map(tuple, each)) for each in windows.observations[..., 1:].tolist())
        return mean_value(model, windows)

    env, sampling = partial(CountingEnv, lengths=(7, 5)), {"envs_per_worker": 1, "fragment_length": fragment_length}
    train(tmp_path, env, algorithm={"extra_losses": [spy]}, sampling=sampling, stop={"steps": 12})
    starts = [(episode, t) for episode, length in enumerate((7, 5)) for t in range(0, length - 3, stride)]
    assert seen == {tuple((episode, t + i) for i in range(4)) for episode, t in starts}


@pytest.mark.parametrize("memory", ["none", "lstm"])
def test_the_model_sees_its_history_and_memory_in_windows_that_reach_into_lookback(memory):
    @swath.extra_loss(window=4)
    def mismatch(model, windows):
        return model.xp.max(model.xp.abs(log_probs(model, windows) - windows["log_probs"]))

    options = {"extra_losses": [mismatch], "learning_rate": 0, "epochs": 1}
    rig = Rig(env_of(length=12), "torch", ["history"], {"memory": memory}, **options)
    assert max(rig.update()["loss/mismatch"] for _ in range(4)) < 1e-5


def test_metrics_keep_their_names_when_only_some_batches_have_windows():
    @swath.extra_loss(window=4)
    def seven(model, windows):
        return 7 + 0 * mean_value(model, windows)

    rig = Rig(env_of(length=4), "jax", extra_losses=[seven], fragment_length=2, epochs=1, envs=1)
    history = [rig.update() for _ in range(5)]
    assert [each.get("loss/seven") for each in history] == [None, 7, None, 7, None]
    assert all(0 < each["entropy"] <= np.log(3) and each["value_loss"] > 0 for each in history)


def test_losses_named_in_a_config_are_logged_and_resumed(tmp_path):
    name = f"{__name__}:mean_value"
    losses = [name, {name: {"window": 2, "initial_weights": {"unused": [1.0, 2.0]}}}]
    train(tmp_path, "CartPole-v1", algorithm={"extra_losses": losses})
    assert swath.resume(tmp_path, steps=48).trainer.learner.get_weights()["unused"].tolist() == [1, 2]
    lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [{"loss/mean_value", "loss/mean_value_2"} <= line.keys() for line in lines] == [True] * 3


@pytest.mark.parametrize("env", ["CartPole-v1", CountingEnv], ids=["by its time limit", "by its episodes"])
def test_a_window_longer_than_any_episode_is_an_error(tmp_path, env):
    with pytest.raises(swath.InputError, match="mean_value has a window of 501, longer than any episode"):
        train(tmp_path, env, algorithm={"extra_losses": [swath.ExtraLoss(mean_value, window=501)]})


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda model, windows: model(windows).values, "must return one scalar"),
        (lambda model, windows: np.float32(1), "computed with model.xp"),
        (lambda model, windows: windows["reward"], "did you mean rewards"),
        ({mean_value: {"windw": 2}}, "did you mean window"),
        ({mean_value: {"window": 0}}, "whole window"),
        ({mean_value: {"initial_weights": {"actor/0/bias": 0.0}}}, "two weights are named actor/0/bias"),
        (7, "an extra loss is a function"),
        (lambda model: 0, r"a function of \(model, windows\)"),
        ({mean_value: {"weight": "heavy"}}, "a finite number or a schedule"),
        ({mean_value: {"initial_weights": [1.0]}}, "a flat dict"),
    ],
)
def test_a_bad_loss_is_refused(loss, message):
    with pytest.raises(swath.InputError, match=message):
        Rig(env_of(), extra_losses=[loss]).update()


def size_of_values(model, windows):
    return model.xp.mean(model(windows).values ** 2), {"windows": len(windows)}


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_weight_follows_its_schedule_or_a_hook_and_metrics_are_logged(tmp_path, framework):
    lines = []

    def after_update(run, metrics):
        lines.append(metrics)
        if len(lines) == 2:
            run.set("weight/size_of_values", 7)

    extra = {size_of_values: {"weight": {"start": 4, "end": 0, "steps": 64}, "count": 3}}
    algorithm = {"extra_losses": [extra], "value_weight": 0, "entropy_weight": 0, "minibatch_size": 16}
    train(tmp_path, "CartPole-v1", [after_update], algorithm=algorithm, framework=framework, stop={"steps": 48})
    weights = [(each["loss"] - each["policy_loss"]) / each["loss/size_of_values"] for each in lines]
    assert weights == pytest.approx([3, 2, 7], rel=1e-3)
    assert [each["size_of_values/windows"] for each in lines] == [3, 3, 3]


@pytest.mark.parametrize(
    "options", [{"count": 10**9}, {"stride": 10**30}, {"window": 10**7}, {"window": 2000, "count": 2000}]
)
def test_sizes_past_the_limit_are_refused(options):
    with pytest.raises(swath.InputError, match="the limit is 1,000,000"):
        swath.ExtraLoss(size_of_values, **options)
