"""The built-in layers, in NumPy, against PyTorch's own."""

import numpy as np
import pytest
import torch

import swath
from swath.networks.layers import orthogonal
from swath.networks.memories import MEMORIES, Recurrence


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_orthogonal_weights_have_every_singular_value_at_the_gain(rng, shape):
    np.testing.assert_allclose(np.linalg.svd(orthogonal(rng, *shape, 2.0))[1], 2.0, rtol=1e-5)


@pytest.mark.parametrize(("activation", "expected"), [("relu", 7), ("tanh", 3 * np.tanh(2) + 5 * np.tanh(-1) + 1)])
def test_an_mlp_has_its_activation_between_layers_only(activation, expected):
    values = {"0/weight": [[1, -1]], "0/bias": [0, 1], "1/weight": [[3], [5]], "1/bias": [1]}
    weights = {f"head/{name}": np.array(value, np.float32) for name, value in values.items()}
    assert swath.MLP("head", [1, 2, 1], activation)(weights, np.array([[2.0]])).item() == pytest.approx(expected)


def test_an_mlp_refuses_an_unknown_activation():
    with pytest.raises(swath.InputError, match="relu"):
        swath.MLP("head", [1, 2, 1], "rellu")


@pytest.mark.parametrize(("kind", "order"), [("lstm", [1, 0, 3, 2]), ("gru", [1, 0, 2])])
def test_memory_matches_pytorchs_cells_and_restarts_where_told(rng, kind, order):
    memory, reference = (
        Recurrence(MEMORIES[kind](3, 4)),
        (torch.nn.LSTM if kind == "lstm" else torch.nn.GRU)(3, 4, batch_first=True),
    )
    weights, _ = memory.start(rng)

    def gates(name):
        return torch.tensor(np.concatenate([np.split(weights[f"memory/{name}"], len(order), -1)[i].T for i in order]))

    own = {"weight_ih_l0": gates("input"), "weight_hh_l0": gates("recurrent"), "bias_ih_l0": gates("bias")}
    reference.load_state_dict(own | {"bias_hh_l0": torch.zeros(4 * len(order))})
    x, carry = rng.normal(size=(2, 7, 3)).astype(np.float32), np.tile(np.arange(7) != 4, (2, 1))
    expected = torch.cat([reference(torch.tensor(part))[0] for part in (x[:, :4], x[:, 4:])], 1).detach()
    states = memory.unroll(weights, x, np.zeros((2, 7, memory.state_size), np.float32), carry)
    np.testing.assert_allclose(states[..., :4], expected, atol=1e-6)


def test_the_tanh_of_a_large_tensor_has_pytorchs_own_values_and_gradient():
    import torch

    from swath.frameworks import torch_ops

    x = torch.linspace(-4, 4, 1 << 15, requires_grad=True)
    ours, theirs = torch_ops.tanh(x), torch.tanh(x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad((each * x).sum(), x)[0] for each in (ours, theirs)))


def test_a_large_dense_layer_has_pytorchs_own_values_and_first_and_second_gradients():
    from swath.frameworks import torch_ops

    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).requires_grad_() for shape in ((300, 128), (128, 200), (400,))]

    def results(dense):
        y = torch.sin(dense(*inputs[:2], inputs[2][::2]) / 20)
        first = torch.autograd.grad(y.sum(), inputs, create_graph=True)
        return y, *first, *torch.autograd.grad(sum(each.square().mean() for each in first), inputs)

    torch.testing.assert_close(results(torch_ops.dense), results(lambda x, w, b: x @ w + b), atol=1e-4, rtol=1e-4)


def test_large_stacked_layers_have_the_values_and_gradients_of_the_plain_way(rng):
    mlp = swath.MLP("q", [1, 256, 256, 1], "relu", layer_norm=True, count=2)
    weights = {name: torch.tensor(x, requires_grad=True) for name, x in mlp.initial_weights(rng).items()}
    x = torch.tensor(rng.normal(size=(128, 1)), dtype=torch.float32)
    ours, plain = (
        (y, *torch.autograd.grad(y.mean(), [*weights.values()])) for y in (mlp(weights, x), mlp.layers(weights, x))
    )
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("rows", [1, 5])
def test_a_narrow_layer_after_layer_norm_has_the_gradients_of_the_plain_formulas(rows):
    import jax

    mlp, rng = swath.MLP("m", [3, 16, 2], "tanh", layer_norm=True), np.random.default_rng(0)
    weights, x = mlp.initial_weights(rng), rng.standard_normal((rows, 3), np.float32)

    def plain(weights, x):
        y = x @ weights["m/0/weight"] + weights["m/0/bias"]
        y = (y - y.mean(1, keepdims=True)) / (y.var(1, keepdims=True) + 1e-5) ** 0.5
        hidden = jax.numpy.tanh(y * weights["m/0/scale"] + weights["m/0/shift"])
        return hidden @ weights["m/1/weight"] + weights["m/1/bias"]

    np.testing.assert_allclose(mlp(weights, x), plain(weights, x), atol=1e-6)
    found, wanted = (jax.grad(lambda *both, f=f: (f(*both) ** 3).sum(), (0, 1))(weights, x) for f in (mlp, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, wanted)
    np.testing.assert_allclose(*(jax.jvp(f, (weights, x), (weights, x))[1] for f in (mlp, plain)), atol=1e-5)


def test_a_member_of_a_stack_takes_one_row():
    stack, x = swath.MLP("m", [3, 4, 2], count=2), np.ones((1, 3), np.float32)
    weights = stack.initial_weights(np.random.default_rng(0))
    second = swath.MLP("m", [3, 4, 2])({name: each[1] for name, each in weights.items()}, x)
    np.testing.assert_allclose(second, stack(weights, x)[1], atol=1e-6)
