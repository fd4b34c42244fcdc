import flax.linen
import jax
import numpy as np
import pytest
import torch
from learning.rigs import NESTED, VECTOR, Rig, env_of, log_probs, train
from policies.own_parts import Normed, Whole
from toy_envs import CountingEnv

import swath

OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def pair():
    def init(key, x):
        return [{"w": jax.random.normal(key, (x.shape[1], 4))}]

    return init, lambda variables, x: jax.nn.tanh(x @ variables[0]["w"])


def flax_module():
    return flax.linen.Sequential([flax.linen.Dense(4), flax.linen.BatchNorm(use_running_average=True), jax.nn.tanh])


NETWORKS = {
    "torch features": (lambda: Normed([3]), "torch"),
    "torch whole": (Whole, "torch"),
    "flax": (flax_module, "jax"),
    "init and apply": (pair, "jax"),
}


def short_run(out, module, hooks=(), **config):
    return train(out, env_of(actions=VECTOR), hooks, network={"module": module}, **{"framework": None} | config)


def play(policy):
    player = policy.player()
    return [player.act(observation) for observation in OBSERVATIONS]


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_network_implies_its_framework_trains_saves_and_loads(tmp_path, kind):
    make, framework = NETWORKS[kind]
    first = {}
    run = short_run(tmp_path, make(), [swath.hook("on_run_start")(lambda run: first.update(run.policy.get_weights()))])
    fixed = [name for name, value in run.policy.get_weights().items() if (value == first[name]).all()]
    assert run.config.framework == framework
    assert all("frozen" in name or "batch_stats" in name for name in fixed), fixed
    assert any(name.startswith("network/") for name in first.keys() - fixed)
    np.testing.assert_allclose(play(swath.load_policy(tmp_path, network=make())), play(run.policy), atol=1e-6)
    with pytest.raises(swath.InputError, match="pass it to load_policy as network="):
        swath.load_policy(tmp_path, allow_imports=True)


@pytest.mark.parametrize(
    "kind", [kind if kind == "torch features" else pytest.param(kind, marks=pytest.mark.slow) for kind in NETWORKS]
)
def test_process_workers_train_the_same_weights(tmp_path, kind):
    module = NETWORKS[kind][0]()
    local, process = (short_run(tmp_path / name, module, sampling={"backend": name}) for name in ("local", "process"))
    for name, value in local.policy.get_weights().items():
        np.testing.assert_allclose(process.policy.weights[name], value, atol=1e-6, err_msg=name)


def test_a_named_class_is_seeded_resumed_and_imported_only_when_allowed(tmp_path):
    named = {"policies.own_parts:Normed": {"size": 4}}
    whole = train(tmp_path / "whole", "Pendulum-v1", network={"module": named}, stop={"steps": 48})
    train(tmp_path / "parts", "Pendulum-v1", network={"module": named}, horizon=48)
    np.testing.assert_equal(swath.resume(tmp_path / "parts", 48).policy.get_weights(), whole.policy.get_weights())
    with pytest.raises(swath.InputError, match="allow_imports=True"):
        swath.load_policy(tmp_path / "parts")
    np.testing.assert_allclose(play(swath.load_policy(tmp_path / "parts", allow_imports=True)), play(whole.policy))


def test_a_function_that_makes_a_torch_module_is_recorded_as_torch(tmp_path):
    assert short_run(tmp_path, lambda: torch.nn.Linear(3, 4)).config.framework == "torch"


def test_the_users_module_and_generator_are_left_alone(tmp_path):
    module = Normed([3])
    before, generator = {name: x.clone() for name, x in module.state_dict().items()}, torch.get_rng_state()
    short_run(tmp_path, module)
    torch.testing.assert_close(module.state_dict(), before)
    assert module.training
    assert torch.equal(torch.get_rng_state(), generator)


def test_batch_norm_follows_the_data_and_the_learner_still_sees_what_the_actor_saw():
    rig = Rig(lambda: CountingEnv(lengths=(3,)), network={"module": Normed, "memory": "gru"}, fragment_length=3)
    for _ in range(3):
        before, batch = rig.policy.weights["network/0.running_mean"][2], rig.sample()
        np.testing.assert_allclose(rig.predict(log_probs, batch), batch.steps()["log_probs"], atol=1e-5)
        rig.update(batch)
        assert rig.policy.weights["network/0.running_mean"][2] == pytest.approx(0.9 * before + 0.1 * 1.5)


def test_a_whole_network_gives_the_logits_and_values_itself():
    rig, module = Rig(env_of(), network={"module": Whole}, normalize_values=False), Whole()
    module.load_state_dict({name.removeprefix("network/"): torch.tensor(x) for name, x in rig.policy.weights.items()})
    batch = rig.sample()
    logits, values = (x.detach() for x in module(torch.tensor(batch.steps().observations)))
    np.testing.assert_allclose(rig.predict(lambda model, steps: model(steps).outputs, batch), logits, atol=1e-6)
    np.testing.assert_allclose(rig.predict(lambda model, steps: model(steps).values, batch), values[:, 0], atol=1e-6)


def test_a_network_gets_nested_inputs_as_floats_and_their_shapes():
    class Picky(torch.nn.Module):
        def __init__(self, input_shape):
            super().__init__()
            assert input_shape == {"z": [3], "a": ([4], [2]), "m": [5], "s": []}
            self.layer = torch.nn.Linear(7, 4)

        def forward(self, inputs):
            return self.layer(torch.cat([inputs["z"], inputs["a"][0]], 1))

    rig = Rig(env_of(NESTED), network={"module": Picky}, epochs=1)
    assert rig.update()["kl"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"module": torch.nn.Linear(5, 2)}, r"fails on inputs of shape \['batch', 3\]"),
        ({"module": torch.nn.Flatten(0)}, "must return features"),
        ({"module": Whole(outputs=2)}, "gives 2 policy outputs; the actions need 3"),
        ({"module": Whole(), "memory": "lstm"}, "return features alone"),
        ({"module": 3}, "a network is a torch.nn.Module"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(network, message):
    with pytest.raises(swath.InputError, match=message):
        Rig(env_of(), network=network)


def test_a_torch_module_under_jax_is_refused(tmp_path):
    with pytest.raises(swath.InputError, match="the network needs torch"):
        short_run(tmp_path, Whole(), framework="jax")
