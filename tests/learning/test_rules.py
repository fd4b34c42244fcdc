"""Update rules and groups of weights, against what Optax and PyTorch do by themselves."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
import torch
from learning.rigs import train
from replay import rigs as replayed

import swath
from swath.config.resolving import resolve_config
from swath.learning.optimizer import Placement
from swath.networks.settings import NetworkSettings

RATE, STEPS = 0.05, 7
FACTORY = swath.WorkerFactory("CartPole-v1", fragment_length=4)
frameworks = pytest.mark.parametrize("framework", ["jax", "torch"])


def bowl(xp, weights, prefix=""):
    """A loss of the weights alone, so that the libraries can be given the very same."""
    own = [x for name, x in sorted(weights.items()) if name.startswith(prefix) and not name.startswith("<")]
    return sum(xp.sum((x - 0.3) ** 2 + xp.sin(x)) for x in own)


def loss(model, steps, settings):
    return bowl(model.xp, model.weights)


def learner_of(framework, loss=loss, critics={}, **options):  # noqa: B006
    setup = swath.Setup(FACTORY.spaces()["default"], NetworkSettings((3,)), (), Placement(framework, "cpu"))
    return setup.learner(setup.model(critics=critics), loss, **options)


def fit(learner, steps=STEPS, **settings):
    with swath.Sampler(FACTORY, learner.policy) as sampler:
        return learner.fit(learner.load(sampler.sample()), {"learning_rate": RATE} | settings, epochs=steps)


def by_optax(rule, weights, steps=STEPS):
    @jax.jit
    def step(weights, state):
        changes, state = rule.update(jax.grad(partial(bowl, jax.numpy))(weights), state, weights)
        return optax.apply_updates(weights, changes), state

    state = rule.init(weights)
    for _ in range(steps):
        weights, state = step(weights, state)
    return weights


def by_torch(make, weights, steps=STEPS):
    weights = {name: torch.tensor(x, requires_grad=True) for name, x in sorted(weights.items())}
    rule = make(list(weights.values()))
    for _ in range(steps):
        rule.zero_grad()
        bowl(torch, weights).backward()
        rule.step()
    return {name: x.detach().numpy() for name, x in weights.items()}


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, x in expected.items():
        np.testing.assert_allclose(found[name], x, atol=2e-5, err_msg=name)


def only(weights, prefix):
    return {name: x for name, x in weights.items() if name.startswith(prefix)}


CHAIN = optax.chain(optax.clip(0.5), optax.sgd(optax.linear_schedule(0.1, 0, 9), momentum=0.5))
OPTAX = {
    "by name": ({"name": "lamb", "weight_decay": 0.1}, optax.lamb(RATE, weight_decay=0.1)),
    "muon": (optax.contrib.muon, optax.contrib.muon(RATE)),
    "with a key": (partial(optax.noisy_sgd, key=1), None),
    "own rate": (partial(optax.adam, 0.01, 0.5), optax.adam(0.01, 0.5)),
    "function": (lambda lr: optax.sgd(lr / 2), optax.sgd(RATE / 2)),
    "finished": (CHAIN, CHAIN),
}
TORCH = {
    "by name": ({"name": "rmsprop", "momentum": 0.5}, partial(torch.optim.RMSprop, lr=RATE, momentum=0.5)),
    "class": (torch.optim.NAdam, partial(torch.optim.NAdam, lr=RATE)),
    "own rate": (partial(torch.optim.Adagrad, lr=0.2),) * 2,
    "function": (lambda params: torch.optim.SGD(params, 0.01, 0.9),) * 2,
}


@pytest.mark.parametrize(("framework", "case"), [*(("jax", x) for x in OPTAX), *(("torch", x) for x in TORCH)])
def test_a_librarys_rule_gives_its_own_numbers_across_a_checkpoint(framework, case, tmp_path):
    if case == "with a key" and tuple(map(int, optax.__version__.split(".")[:3])) < (0, 2, 6):
        pytest.skip("noisy_sgd takes a key from Optax 0.2.6 on")
    given, own = (OPTAX if framework == "jax" else TORCH)[case]
    first, second = (learner_of(framework, optimizer=given) for _ in range(2))
    expected = (by_optax if framework == "jax" else by_torch)(own or given(RATE), first.get_weights())
    fit(first, 3)
    swath.files.states.save_state(tmp_path / "state", first.get_state())
    second.set_state(swath.files.states.load_state(tmp_path / "state"))
    fit(second, STEPS - 3)
    assert_close(second.get_weights(), expected)


@frameworks
def test_the_built_in_adamw_is_pytorchs(framework):
    learner = learner_of(framework, optimizer={"name": "adamw", "weight_decay": 0.5, "betas": [0.5, 0.9], "eps": 0.1})
    expected = by_torch(
        partial(torch.optim.AdamW, lr=RATE, weight_decay=0.5, betas=(0.5, 0.9), eps=0.1), learner.get_weights()
    )
    fit(learner)
    assert_close(learner.get_weights(), expected)


def test_a_librarys_rule_sees_each_of_the_stacked_critics_apart():
    learner = learner_of("jax", critics={"q": swath.Critics(2)}, optimizer="lamb")

    def apart(weights):
        return {f"{name}/{i}": x[i] for name, x in only(weights, "q/").items() for i in range(2)}

    expected = by_optax(optax.lamb(RATE), apart(learner.get_weights()))
    fit(learner)
    assert_close(apart(learner.get_weights()), expected)


@frameworks
def test_each_group_has_its_own_rule_rate_decay_and_period(framework):
    groups = [
        swath.WeightGroup("actor/*/bias", "sgd", learning_rate=0.1),
        swath.WeightGroup("actor/", learning_rate="slow", weight_decay=0.2, every=3),
    ]
    learner = learner_of(framework, groups=groups, targets=("actor/1/",))
    first = learner.get_weights()
    biases = {name: x for name, x in only(first, "actor/").items() if name.endswith("bias")}
    rest = {name: x for name, x in only(first, "actor/").items() if name not in biases}
    fit(learner, slow=0.02)
    expected = by_optax(optax.sgd(0.1), biases) | by_optax(optax.adamw(0.02, weight_decay=0.2), rest, STEPS // 3)
    assert_close(learner.get_weights(), expected | by_optax(optax.adam(RATE), only(first, "critic/")))


@frameworks
def test_a_delayed_loss_runs_only_at_its_turns_and_trains_only_its_group(framework):
    def critics(model, steps, settings):
        return bowl(model.xp, model.weights, "critic/")

    def actors(model, steps, settings):
        model.write("turns", model.weights["turns"] + 1)
        return 1e3 * bowl(model.xp, model.weights, "critic/") + bowl(model.xp, model.weights, "actor/"), {"one": 1.0}

    group = swath.WeightGroup("actor/", every=2, loss=actors)
    learner = learner_of(framework, critics, groups=[group], statistics={"turns": 0}, optimizer="sgd")
    first = learner.get_weights()
    assert "one" not in fit(learner, 1)
    assert fit(learner, STEPS - 1)["one"] == 1
    expected = by_optax(optax.sgd(RATE), only(first, "actor/"), 3) | by_optax(optax.sgd(RATE), only(first, "critic/"))
    assert_close(learner.get_weights(), expected | {"turns": 3})


@frameworks
def test_a_loss_writes_statistics_which_the_next_step_reads_and_a_failed_update_undoes(framework):
    def counting(model, steps, settings):
        a, b = model.weights["a"], model.weights["b"]
        model.write("a", b)
        model.write("b", (a + b) / model.xp.sum(settings["divisor"] + 0 * a[:1]))
        return loss(model, steps, settings), {"a": a[0]}

    learner = learner_of(framework, counting, statistics={"a": [0, 0], "b": [1, 2]})
    assert fit(learner, 6, divisor=1)["a"] == pytest.approx(np.mean([0, 1, 1, 2, 3, 5]))
    with pytest.raises(swath.LearningError):
        fit(learner, 1, divisor=0)
    other = learner_of(framework, counting, statistics={"a": [0, 0], "b": [1, 2]})
    other.set_state(learner.get_state())
    assert [other.get_weights()[name].tolist() for name in "ab"] == [[8, 16], [13, 26]]


@pytest.mark.parametrize(
    ("name", "env", "still"),
    [
        ("ppo", "CartPole-v1", "critic"),
        ("impala", "CartPole-v1", "critic"),
        ("sac", "Pendulum-v1", "q"),
        ("dqn", "CartPole-v1", "actor"),
    ],
)
def test_a_critics_rate_of_zero_holds_it_still_while_the_rest_learns(tmp_path, name, env, still):
    first = {}
    note = swath.hook("on_run_start")(lambda run: first.update(run.trainer.learner.get_weights()))
    config = replayed.tiny(name, env, network={"trunk": [4]})
    config["algorithm"] = ({"name": name} if name == "ppo" else config["algorithm"]) | {"critic_learning_rate": 0}
    last = swath.train(config, tmp_path, hooks=[note]).trainer.learner.get_weights()
    assert {key.partition("/")[0] for key in first if (first[key] == last[key]).all()} == {still}


@pytest.mark.parametrize(
    ("optimizer", "framework"),
    [({"name": "sgd", "momentum": 0.9}, "torch"), (partial(torch.optim.RMSprop, alpha=0.5), None), (optax.lion, None)],
)
def test_a_run_resumes_exactly_from_its_folder_with_a_librarys_rule(tmp_path, optimizer, framework):
    options = {"algorithm": {"optimizer": optimizer, "critic_learning_rate": 0.01}, "framework": framework}
    whole = train(tmp_path / "whole", "CartPole-v1", stop={"steps": 64}, **options)
    train(tmp_path / "parts", "CartPole-v1", horizon=64, **options)
    np.testing.assert_equal(swath.resume(tmp_path / "parts", 64).policy.get_weights(), whole.policy.get_weights())
    assert "_src" not in (tmp_path / "parts/config.yaml").read_text()


def test_a_finished_transformation_has_its_own_rate_and_is_asked_for_again(tmp_path):
    options = {"algorithm": {"optimizer": CHAIN}, "framework": None}
    assert "learning_rate" not in train(tmp_path, "CartPole-v1", **options).metrics
    assert swath.evaluate(tmp_path, 1).return_mean > 0
    with pytest.raises(swath.InputError, match="lives only in Python"):
        swath.resume(tmp_path, 64)


def test_a_run_is_not_resumed_with_another_rules_state(tmp_path):
    train(tmp_path, "CartPole-v1", algorithm={"optimizer": "sgd"})
    (tmp_path / "config.yaml").write_text((tmp_path / "config.yaml").read_text().replace("sgd", "adam"))
    with pytest.raises(swath.InputError, match="has the state of sgd under torch, and this run uses adam"):
        swath.resume(tmp_path, 64)


@pytest.mark.parametrize(
    ("algorithm", "words"),
    [
        ({"optimizer": "adamm"}, "has no optimizer adamm; did you mean adam"),
        ({"optimizer": {"name": "adam", "weight_decay": 0.1}}, "use adamw"),
        ({"optimizer": {"name": "adamw", "weight_decay": -1}}, "weight_decay"),
        ({"optimizer": {"name": "sgd", "lr": 0.1}}, "as algorithm.learning_rate"),
        ({"optimizer": {"name": "sgd", "momentun": 0.1}}, "the optimizer sgd fails: .*momentun"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "pass its class"),
        ({"optimizer": torch.optim.LBFGS}, "the optimizer lbfgs fails"),
        ({"optimizer": optax.sgd}, "framework is torch, but the optimizer needs jax"),
        ({"optimizer": partial(torch.optim.SGD, lr=1), "critic_learning_rate": 1}, "critic_learning_rate cannot apply"),
        ({"optimizer": optax.scale_by_adam}, "must take a learning_rate"),
        ({"optimizer": 3}, "an optimizer is a name"),
    ],
)
def test_an_optimizer_that_cannot_work_is_refused_before_anything_is_written(tmp_path, algorithm, words):
    with pytest.raises(swath.InputError, match=words):
        train(tmp_path / "run", "CartPole-v1", algorithm=algorithm)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("given", "override", "expected"),
    [
        ("rmsprop", {"algorithm.optimizer.eps": 0.1}, {"name": "rmsprop", "eps": 0.1}),
        ({"name": "adamw", "weight_decay": 0.1}, {"algorithm.optimizer.name": "sgd"}, {"name": "sgd"}),
        (
            {"name": "adamw", "eps": 1},
            {"algorithm.optimizer.weight_decay": 0},
            {"name": "adamw", "eps": 1, "weight_decay": 0},
        ),
    ],
)
def test_a_flag_changes_an_argument_of_the_optimizer_or_replaces_it_whole(given, override, expected):
    assert (
        resolve_config({"env": "CartPole-v1", "algorithm": {"optimizer": given}}, override).algorithm.optimizer
        == expected
    )


@pytest.mark.parametrize(
    ("framework", "first", "second"),
    [
        ("jax", optax.sgd(0.1, 0.9), optax.rmsprop(0.1)),
        ("torch", lambda params: torch.optim.SGD(params, 0.1, 0.9), lambda params: torch.optim.Adam(params)),
    ],
)
def test_a_finished_rule_does_not_take_anothers_state(framework, first, second):
    fit(learner := learner_of("jax", optimizer=first), 1)
    assert learner.placement.framework == framework
    with pytest.raises(swath.InputError, match="the state of another optimizer"):
        learner_of("jax", optimizer=second).set_state(learner.get_state())


def test_a_group_can_be_exempt_from_weight_decay():
    groups, options = [swath.WeightGroup("actor/", weight_decay=0)], {"name": "adamw", "weight_decay": 1}
    expected = by_optax(
        optax.adam(RATE), (learner := learner_of("torch", optimizer=options, groups=groups)).get_weights()
    )
    fit(learner)
    assert_close(only(learner.get_weights(), "actor/"), only(expected, "actor/"))


@frameworks
def test_a_groups_loss_that_reaches_none_of_its_weights_is_refused(framework):
    group = swath.WeightGroup("actor/", loss=lambda model, steps, settings: steps.mean(model(steps).values))
    with pytest.raises(swath.InputError, match="a group's loss"):
        fit(learner_of(framework, groups=[group]))


def test_a_table_takes_no_optimizer(tmp_path):
    with pytest.raises(swath.InputError, match="optimizer does not apply"):
        swath.train({"env": "FrozenLake-v1", "algorithm": {"name": "sarsa", "optimizer": "sgd"}}, tmp_path)


def test_weights_come_to_the_host_only_when_they_are_read(monkeypatch):
    learner, reads = learner_of("jax"), []
    with swath.Sampler(FACTORY, learner.policy) as sampler:
        data = learner.load(sampler.sample())
    monkeypatch.setattr(learner.optimizer, "weights", lambda read=learner.optimizer.weights: reads.append(1) or read())
    for _ in range(3):
        learner.fit(data, {"learning_rate": RATE})
    assert not reads
    assert learner.policy.get_weights().keys() == learner.policy.get_weights().keys()
    assert reads == [1]
