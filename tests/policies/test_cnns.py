"""The CNNs under each framework, against PyTorch's plain layers."""

import jax
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional

import swath
from swath.envs.group import Spaces
from swath.frameworks import jax_convolutions
from swath.networks.cnns import CNNS
from swath.networks.network import Network
from swath.networks.settings import NetworkSettings
from swath.policies.network_policy import NetworkPolicy


def plainly(kind, strides, weights, images):
    def normalized(x, name):
        if f"{name}/scale" not in weights:
            return x
        scale, shift = weights[f"{name}/scale"], weights[f"{name}/shift"]
        return functional.layer_norm(x.movedim(1, -1), scale.shape, scale, shift).movedim(-1, 1)

    def layer(i, x, **options):
        kernel = weights[f"{i}/kernel"].permute(3, 2, 0, 1)
        return normalized(functional.conv2d(x, kernel, weights[f"{i}/bias"], **options), i)

    x = images.permute(0, 3, 1, 2) / (255 if images.dtype == torch.uint8 else 1)
    for i, stride in enumerate(strides):
        if kind != "impala":
            x = layer(i, x, stride=stride).relu()
            continue
        x = functional.max_pool2d(layer(5 * i, x, padding=1), 3, 2, 1)
        for block in (5 * i + 1, 5 * i + 3):
            x = x + layer(block + 1, layer(block, x.relu(), padding=1).relu(), padding=1)
    x = x.relu().movedim(1, -1).flatten(1) @ weights["dense/0/weight"] + weights["dense/0/bias"]
    return normalized(x, "dense/0").relu()


@pytest.mark.parametrize(
    ("kind", "strides", "shape", "dtype", "layer_norm"),
    [
        ("nature", [4, 2, 1], (47, 43, 3), "uint8", False),  # whose strides leave pixels over
        ("small", [4, 2], (36, 40, 1), "float32", True),
        ("small", [1, 1], (7, 6, 2), "uint8", True),
        ("impala", [1, 1, 1], (10, 5, 2), "float32", True),
    ],
)
def test_features_and_gradients_are_those_of_plain_layers(kind, strides, shape, dtype, layer_norm, monkeypatch):
    monkeypatch.setattr(jax_convolutions, "_SLICE_BYTES", 1)  # so that 16 images make two slices
    rng, cnn = np.random.default_rng(0), CNNS[kind](shape, layer_norm, [3 + i for i in range(len(strides))], 6)
    weights = {name: x + rng.normal(0, 0.1, x.shape).astype("f") for name, x in cnn.initial_weights(rng).items()}
    images = rng.uniform(0, 255 if dtype == "uint8" else 1, (16, *shape)).astype(dtype)

    def by_torch(function):
        own = {name: torch.tensor(x, requires_grad=True) for name, x in weights.items()}
        (features := function(own, torch.tensor(images))).square().mean().backward()
        return {"features": features.detach().numpy()} | {name: x.grad.numpy() for name, x in own.items()}

    gradients = jax.jit(
        jax.grad(lambda own: (((y := cnn(own, jax.numpy.asarray(images))) ** 2).mean(), y), has_aux=True)
    )
    (by_jax, features), expected = gradients(weights), by_torch(lambda *each: plainly(kind, strides, *each))
    assert all(x.any() for x in expected.values())
    for found in (by_jax | {"features": features}, by_torch(cnn), {"features": cnn(weights, images)}):
        for name, x in found.items():
            np.testing.assert_allclose(x, expected[name], rtol=1e-3, atol=2e-5, err_msg=name)


def test_a_gpu_gets_xlas_own_strided_convolution():
    def gradient(images, kernel):
        return jax.grad(lambda kernel: (jax_convolutions.convolve(images, kernel, 4, 0) ** 2).sum())(kernel)

    traced = jax.jit(gradient).trace(np.zeros((64, 84, 84, 4), np.uint8), np.zeros((8, 8, 4, 2), "f"))
    on_gpu, on_cpu = (traced.lower(lowering_platforms=(each,)).as_text() for each in ("cuda", "cpu"))
    assert ("stride = [4, 4]" in on_gpu, "stablehlo.while" in on_gpu) == (True, False)
    assert ("stride = [4, 4]" in on_cpu, "stablehlo.while" in on_cpu) == (False, True)


def test_a_cnn_reads_channels_first_and_last_alike():
    last, first = (CNNS["small"](shape, layer_norm=False) for shape in ((7, 7, 2), (2, 7, 7)))
    weights, images = last.initial_weights(rng := np.random.default_rng(0)), rng.random((3, 7, 7, 2), np.float32)
    np.testing.assert_allclose(first(weights, images.transpose(0, 3, 1, 2)), last(weights, images), atol=1e-6)


def model_of(shape, cnn):
    env = Spaces(spaces.Box(0, 255, shape, np.uint8), spaces.Box(-9, 9, (3,)), False)
    return Network(env, NetworkSettings(hidden=(), cnn=cnn), head="deterministic")


@pytest.mark.parametrize(
    ("shape", "cnn", "count"),
    [
        ((4, 84, 84), None, 8224 + 32_832 + 36_928 + 1_606_144),
        ((4, 84, 84), "small", 4112 + 8224 + 663_808),
        ((10, 10, 4), None, 592 + 4640 + 147_584),
        ((64, 64, 3), "impala", 622_144),  # as published for Procgen
    ],
)
def test_each_cnn_has_its_published_size(shape, cnn, count):
    weights = model_of(shape, cnn).initial_weights(np.random.default_rng(0))[0]
    assert sum(x.size for name, x in weights.items() if name.startswith("encoder/")) == count


@pytest.mark.parametrize("cnn", ["nature", {"impala": {"filters": [4, 4]}}])
def test_a_cnn_exports(cnn, tmp_path):
    model, rng = model_of((38, 37, 3), cnn), np.random.default_rng(0)
    policy, images = (
        NetworkPolicy(model, model.initial_weights(rng)[0]),
        rng.integers(256, size=(2, 38, 37, 3), dtype="u1"),
    )
    swath.export_onnx(policy, tmp_path / "policy.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": images})[0]
    np.testing.assert_allclose(found, [policy.player().act(each) for each in images], atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "cnn", "message"),
    [
        ((10, 10, 4), "nature", "too small"),
        ((4,), "small", "no image reaches"),
        ((10, 10, 4), {"small": {"filters": 16}}, "a list"),
        ((10, 10, 4), {"small": {"filter": [16]}}, "filter"),
    ],
)
def test_a_cnn_that_does_not_fit_is_refused(shape, cnn, message):
    with pytest.raises(swath.InputError, match=message):
        model_of(shape, cnn)


def test_an_unknown_cnn_is_refused_in_the_config():
    with pytest.raises(swath.InputError, match="did you mean impala"):
        swath.train({"env": "CartPole-v1", "network": {"cnn": "impalla"}})


@pytest.mark.parametrize("connectors", [["normalize"], ["normalize", {"history": {"observations": 1, "actions": 1}}]])
def test_with_normalize_a_cnn_sees_the_first_frames_mean_colour_as_zero(connectors, tmp_path):
    config = {"env": "examples.orchard:Orchard", "connectors": connectors, "stop": {"steps": 1}, "framework": "torch"}
    swath.train(config | {"algorithm": "dqn", "evaluation": {"episodes": 0}}, tmp_path)
    policy = swath.load_policy(tmp_path)
    [cnn] = policy.model.inputs.encoder.part._cnns.values()
    own, images = cnn.start(rng := np.random.default_rng(0))[0], rng.integers(256, size=(2, 48, 48, 3), dtype="u1")
    np.testing.assert_allclose(cnn.part.background, [150, 192, 229], atol=1.5)
    np.testing.assert_allclose(cnn(own, images), cnn(own, (images - cnn.part.background) / 64), atol=1e-4)
    swath.export_onnx(policy, tmp_path / "policy.onnx")
