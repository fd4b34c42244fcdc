"""Encoders, memories and heads of the user's, and the options of the built-in layers."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from learning.rigs import VECTOR, Rig, env_of, log_probs, train
from policies.array_parts import PARTS, Average, Laplace, LaplaceHead, QuantileHead, Waves
from replay import rigs as replayed
from toy_envs import ConstantEnv

import swath

PENDULUM = "Pendulum-v1"
SPLIT = spaces.Dict(camera=VECTOR, joints=VECTOR, secret=VECTOR)


def changed(before, after):
    return {name.partition("/")[0] for name in before if (before[name] != after[name]).any()}


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_the_learner_computes_what_own_parts_acted_with_and_trains_them_all(framework):
    rig = Rig(env_of(actions=VECTOR), framework, network=PARTS)
    batch, before = rig.sample(), rig.policy.get_weights()
    np.testing.assert_allclose(rig.predict(log_probs, batch), batch.steps()["log_probs"], atol=1e-5)
    np.testing.assert_allclose(rig.unrolled_log_probs(batch, 3), batch.steps()["log_probs"], atol=1e-5)
    rig.update(batch)
    assert changed(before, rig.policy.get_weights()) == {"encoder", "memory", "actor", "head", "critic", "value_scale"}


def test_own_parts_act_in_processes_resume_exactly_and_are_loaded_with_their_arguments(tmp_path):
    whole = train(tmp_path / "whole", PENDULUM, network=PARTS, stop={"steps": 64})
    train(tmp_path / "parts", PENDULUM, network=PARTS, sampling={"backend": "process"}, horizon=64)
    assert swath.resume(tmp_path / "parts", 64).inexact_resume is None
    classes = {"encoder": Waves, "memory": Average, "head": LaplaceHead}
    for options in ({"allow_imports": True}, {"network": classes}):
        loaded = swath.load_policy(tmp_path / "parts", **options)
        np.testing.assert_equal(loaded.get_weights(), whole.policy.get_weights())
        assert loaded.player().act([1, 2, 3]) == whole.policy.player().act([1, 2, 3])
    with pytest.raises(swath.InputError, match=r'uses policies.array_parts:Waves; pass it as network={"encoder": ...}'):
        swath.load_policy(tmp_path / "parts")


def test_a_warm_start_with_another_part_is_refused(tmp_path):
    train(tmp_path / "first", PENDULUM, network={"encoder": {Waves: {"pitch": 0.5}}})
    for network in ({"encoder": Waves}, {}):
        with pytest.raises(swath.InputError, match=r"has network\.encoder .*0\.5"):
            train(tmp_path / "next", PENDULUM, network=network, init_from=tmp_path / "first")


def local_module(input_shape, size):
    return torch.nn.Linear(input_shape[0], size)


@pytest.mark.parametrize("network", [PARTS, {"module": {local_module: {"size": 2}}}], ids=["parts", "module"])
def test_a_run_goes_on_from_a_config_whose_parts_have_arguments(tmp_path, network):
    swath.train(config := replayed.tiny("impala", PENDULUM, network=network), tmp_path)
    assert swath.train(config | {"stop": {"steps": 64}}, tmp_path, resume=True).env_steps == 64


class Coin(ConstantEnv):
    """Pays 0 or 1 by chance for the action 0, and 0.75 for the action 1."""

    def step(self, action):
        return np.ones(1, np.float32), 0.75 if action else float(self.np_random.integers(2)), True, False, {}


class QuantileRegression(swath.OffPolicy):
    def start(self, setup):
        return self.trainer(setup, setup.learner(setup.model({QuantileHead: {"count": 2}}), self.loss))

    def loss(self, model, steps, settings):
        xp, quantiles = model.xp, model(steps).policy.quantiles
        taken = xp.where(steps.actions[..., None] == 0, quantiles[..., 0, :], quantiles[..., 1, :])
        errors, levels = steps.rewards[..., None] - taken, swath.constant([0.25, 0.75], taken)
        return steps.mean(xp.sum(xp.maximum(levels * errors, (levels - 1) * errors), axis=-1))


def test_a_distributional_head_learns_the_quantiles_of_a_return_and_is_saved(tmp_path):
    algorithm = QuantileRegression(learning_starts=200, updates_per_step=1, learning_rate=3e-3, exploration=1)
    config = {"env": Coin, "algorithm": algorithm, "network": {"hidden": []}, "stop": {"steps": 800}}
    config["connectors"] = []
    assert swath.train(config | {"framework": "torch"}, tmp_path).evaluation.return_mean == 0.75
    weights = swath.load_policy(tmp_path, network={"head": QuantileHead}).get_weights()
    np.testing.assert_allclose(weights["actor/0/weight"][0] + weights["actor/0/bias"], [0, 1, 0.75, 0.75], atol=0.05)


class Misshapen(Waves):
    def __call__(self, weights, inputs):
        return inputs


class InNumPy(Waves):
    def __call__(self, weights, inputs):
        return np.sin(np.asarray(inputs) @ np.asarray(weights["frequencies"]))


class Faulty(LaplaceHead):
    def __init__(self, action_space, **methods):
        self.size, self.kind = 1, type("Changed", (Laplace,), methods)

    def __call__(self, weights, outputs, masks):
        return self.kind(outputs, weights["log_scale"])


@pytest.mark.parametrize(
    ("network", "algorithm", "words"),
    [
        ({"encoder": Misshapen}, "ppo", r"the encoder Misshapen returns the shape \(2, 3\), and should \(2, 6\)"),
        ({"encoder": InNumPy}, "ppo", "the encoder InNumPy fails: .* swath.namespace"),
        ({"encoder": {Waves: {"pich": 2}}}, "ppo", "no argument pich; did you mean pitch"),
        ({"encoder": Waves, "module": torch.nn.Identity}, "ppo", "leave out one"),
        ({"encoder": torch.nn.Identity}, "ppo", "goes under network.module"),
        ({"memory": {Waves: {"input_shape": [3]}}}, "ppo", r"the memory Waves is a function of \(weights, x, state\)"),
        ({"encoder": Waves([3])}, "ppo", "give the encoder as its class"),
        (
            {"head": {Faulty: {"log_prob": lambda self, actions: actions}}},
            "ppo",
            r"log_prob of .* shape \(2, 1\), and should \(2,\)",
        ),
        ({"head": {Faulty: {"entropy": lambda self: None}}}, "ppo", "needs entropy of"),
        (
            {"head": {Faulty: {"mode": lambda self: self.middle[:, :1]}}, "memory": "gru"},
            "ppo",
            r"mode of .* should \(2, 3, 1\)",
        ),
        ({"head": {Faulty: {"entropy": lambda self: np.sum(np.exp(self.middle), -1)}}}, "ppo", "uses NumPy"),
        ({"memory": "lsmt"}, "ppo", "did you mean lstm"),
        ({"head": LaplaceHead}, "sac", "needs draw of the distribution of the head LaplaceHead"),
        ({"residual": True}, "ppo", "two layers of one width"),
    ],
)
def test_a_part_that_does_not_fit_is_named(tmp_path, network, algorithm, words):
    with pytest.raises(swath.InputError, match=words):
        swath.train(
            replayed.tiny(algorithm, PENDULUM, network=network) | ({"algorithm": "ppo"} if algorithm == "ppo" else {}),
            tmp_path,
        )


@pytest.mark.parametrize("activation", ["elu", "gelu", "silu"])
@pytest.mark.parametrize("framework", ["numpy", "jax", "torch"])
def test_stacked_residual_layers_with_layer_norm_are_pytorchs(framework, activation):
    mlp, rng = (
        swath.MLP("m", [3, 5, 5, 2], activation, layer_norm=True, residual=True, count=2),
        np.random.default_rng(0),
    )
    weights = {name: x + rng.normal(size=x.shape).astype("f") for name, x in mlp.initial_weights(rng).items()}
    x, functions = rng.normal(size=(4, 6, 3)).astype("f"), torch.nn.functional
    squash = partial(functions.gelu, approximate="tanh") if activation == "gelu" else getattr(functions, activation)

    def member(index):
        own = {name[2:]: torch.tensor(value[index]).squeeze(0) for name, value in weights.items()}

        def layer(i, x):
            return squash(
                functions.layer_norm(
                    x @ own[f"{i}/weight"] + own[f"{i}/bias"], [5], own[f"{i}/scale"], own[f"{i}/shift"]
                )
            )

        first = layer(0, torch.tensor(x))
        return (first + layer(1, first)) @ own["2/weight"] + own["2/bias"]

    ops = swath.frameworks.load_framework(framework)
    found = ops.to_numpy(mlp(*ops.to_device((weights, x), ops.find_device("cpu"))))
    np.testing.assert_allclose(found, torch.stack([member(0), member(1)]), atol=2e-5)


def test_critics_have_their_own_sizes_and_share_the_trunk():
    network = {"trunk": (7,), "hidden": (5,), "critic_hidden": (9, 4)}
    weights = replayed.Rig("SAC", PENDULUM, network=network).learner.get_weights()
    assert {name: x.shape for name, x in weights.items() if name.endswith("/weight")} == {
        "trunk/0/weight": (3, 7),
        "actor/0/weight": (7, 5),
        "actor/1/weight": (5, 2),
        "q/0/weight": (2, 8, 9),
        "q/1/weight": (2, 9, 4),
        "q/2/weight": (2, 4, 1),
    }


def test_the_value_loss_trains_a_shared_trunk():
    rig = Rig(env_of(), network={"trunk": (6,)}, epochs=1, minibatch_size=8, entropy_weight=0)
    data, before = rig.learner.load(rig.sample()), rig.policy.get_weights()
    zeros = np.zeros(data.batch.num_rows)
    rig.learner.fit(data, rig.settings, columns={"advantages": zeros, "value_targets": zeros + 5})
    assert changed(before, rig.policy.get_weights()) == {"trunk", "critic"}


def test_actor_and_critic_each_see_the_common_keys_and_their_own():
    rig = Rig(env_of(SPLIT), network={"actor_only": ("camera",), "critic_only": ("secret",)})
    batch = rig.sample()

    def moves(function, key):
        seen = batch.columns["observations"]
        other = batch.with_columns(observations=seen | {key: seen[key] + 1})
        return not np.allclose(rig.predict(function, batch), rig.predict(function, other))

    assert [key for key in SPLIT if moves(log_probs, key)] == ["camera", "joints"]
    assert [key for key in SPLIT if moves(lambda model, steps: model(steps).values, key)] == ["joints", "secret"]


def test_sacs_actor_trains_the_layers_that_its_critics_do_not_read():
    rig = replayed.Rig("SAC", env_of(SPLIT, VECTOR), network={"actor_only": ("camera",), "trunk": (4,)})
    before = rig.learner.get_weights()
    rig.update()
    assert changed(before, rig.learner.get_weights()) == {"trunk", "actor", "q", "log_entropy_weight"}


class CostCritic(swath.OffPolicy):
    def start(self, setup):
        critics = {"cost": swath.Critics(3, reads_actions=True, outputs=2)}
        return self.trainer(setup, setup.learner(setup.model("q", critics=critics), self.loss))

    def loss(self, model, steps, settings):
        estimates = model(steps).critics("cost", steps.actions)
        wanted = model.xp.stack([steps.rewards, -steps.rewards], axis=-1)
        return model.xp.mean((estimates - wanted) ** 2), {"members": len(estimates)}


class Paid(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(ConstantEnv())

    def step(self, action):
        return np.ones(1, np.float32), 2.0 * action, True, False, {}


def test_critics_of_ones_own_read_discrete_actions(tmp_path):
    algorithm = CostCritic(learning_starts=32, updates_per_step=2, learning_rate=0.02, exploration=1)
    config = {"env": Paid, "algorithm": algorithm, "network": {"hidden": []}, "stop": {"steps": 256}}
    run = swath.train(config | {"framework": "torch", "evaluation": {"episodes": 0}}, tmp_path)
    assert run.metrics["members"] == 3
    assert run.metrics["loss"] < 1e-4
    assert not any(name.startswith("cost/") for name in swath.load_policy(tmp_path).get_weights())
