import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

import swath
from swath.frameworks import load_framework
from swath.networks.critics import ActionVectors
from swath.networks.distributions import SquashedGaussian
from swath.networks.heads import Stochastic
from swath.networks.noise import Noise

DRAWS = 20_000
LOGITS = np.array([0.5, -1.0, 2.0, 0.0, 1.0], np.float32)
FIRST, SECOND, ALL = special.softmax(LOGITS[:2]), special.softmax(LOGITS[2:]), special.softmax(LOGITS)
NORMAL = stats.norm(LOGITS[:2], np.exp([-1.0, 0.5]))
COINS = stats.bernoulli(special.expit(LOGITS.astype(float)))
WEIGHTS = {name: np.array([-1.0, 0.5], np.float32) for name in ("log_std/action", "log_std/action.b")}
BOX = spaces.Box(-1, 1, (2,))

CASES = {  # space, action, its log-probability, entropy, mode
    "discrete": (spaces.Discrete(5, start=5), 6, np.log(ALL[1]), stats.entropy(ALL), 7),
    "multi-discrete": (
        spaces.MultiDiscrete([2, 3], start=[1, -1]),
        [2, 0],
        np.log(FIRST[1] * SECOND[1]),
        stats.entropy(FIRST) + stats.entropy(SECOND),
        [1, -1],
    ),
    "binary": (
        spaces.MultiBinary(5),
        [1, 1, 0, 0, 1],
        COINS.logpmf([1, 1, 0, 0, 1]).sum(),
        COINS.entropy().sum(),
        [1, 0, 1, 0, 1],
    ),
    "box": (
        spaces.Box(-1, 1, (2, 1)),
        [[1.7], [0.0]],
        NORMAL.logpdf([1.7, 0]).sum(),
        NORMAL.entropy().sum(),
        [[0.5], [-1]],
    ),
    "nested": (
        spaces.Dict([("c", spaces.Discrete(3)), ("b", BOX)]),
        {"c": 2, "b": [1.7, 0.0]},
        NORMAL.logpdf([1.7, 0]).sum() + np.log(SECOND[2]),
        NORMAL.entropy().sum() + stats.entropy(SECOND),
        {"c": 0, "b": [0.5, -1]},
    ),
}


def distribution_of(space, count=1, mask=None):
    head = Stochastic(space)
    own = {name: WEIGHTS[f"log_std/{name}"] for name in head.initial_weights(None)}
    masks = None if mask is None else np.tile(mask, (count, 1)) > 0
    return head(own, np.tile(LOGITS[: head.size], (count, 1)), masks)


def draws(space, mask=None):
    return distribution_of(space, DRAWS, mask).sample(Noise(0, [()], DRAWS))


def with_gradient(framework, function, x):
    if framework == "jax":
        import jax

        return jax.jit(jax.value_and_grad(function))(x)
    tensor = load_framework("torch").to_device(x, "cpu").requires_grad_()
    (value := function(tensor)).backward()
    return value.item(), tensor.grad.numpy()


@pytest.mark.parametrize("case", CASES)
def test_log_probability_entropy_and_mode_match_scipy(case):
    space, action, log_prob, entropy, mode = CASES[case]
    distribution = distribution_of(space)
    np.testing.assert_allclose(distribution.log_prob(swath.batch([action])), [log_prob], rtol=1e-5)
    np.testing.assert_allclose(distribution.entropy(), [entropy], rtol=1e-5)
    np.testing.assert_equal(distribution.mode(), swath.batch([mode]))


def test_discrete_draws_follow_the_softmax():
    np.testing.assert_allclose(np.bincount(draws(spaces.Discrete(5, start=5)) - 5) / DRAWS, ALL, atol=0.02)


def test_the_choices_of_a_multi_discrete_are_independent():
    first, second = draws(spaces.MultiDiscrete([2, 3], start=[1, -1])).T
    shares = np.bincount((first - 1) * 3 + second + 1) / DRAWS
    np.testing.assert_allclose(shares, np.outer(FIRST, SECOND).ravel(), atol=0.02)


def test_binary_and_normal_draws_have_their_moments():
    np.testing.assert_allclose(draws(spaces.MultiBinary(5)).mean(0), COINS.mean(), atol=0.02)
    normal = draws(BOX)
    np.testing.assert_allclose([normal.mean(0), normal.std(0)], [NORMAL.mean(), NORMAL.std()], atol=0.06)


def test_two_fields_of_one_kind_get_different_noise():
    first, second = draws(spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)]))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.04


def test_a_mask_shares_the_probability_among_legal_actions():
    mask, legal = [1, 1, 0, 0, 1], special.softmax(LOGITS[[0, 1, 4]])
    distribution = distribution_of(spaces.Discrete(5), mask=mask)
    counts = np.bincount(draws(spaces.Discrete(5), mask))
    assert counts[[2, 3]].tolist() == [0, 0]
    np.testing.assert_allclose(counts[[0, 1, 4]] / DRAWS, legal, atol=0.02)
    np.testing.assert_allclose(distribution.entropy(), [stats.entropy(legal)], rtol=1e-5)
    assert distribution.mode().tolist() == [4]


def test_a_mask_covers_only_the_categorical_fields_of_nested_actions():
    distribution = distribution_of(CASES["nested"][0], mask=[0, 1, 0])
    np.testing.assert_equal(distribution.mode(), {"c": [1], "b": [[0.5, -1]]})


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_extreme_logits_and_all_false_masks_have_finite_gradients(framework):
    head = Stochastic(spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(3)]))
    actions, masks = (np.array([1, 0]), np.ones((2, 3), np.int8)), np.array([[True, True], [False, False]])
    actions, masks = load_framework(framework).to_device((actions, masks), None if framework == "jax" else "cpu")

    def total(flat):
        distribution = head({}, flat, masks)
        return (distribution.log_prob(actions) + distribution.entropy())[0]

    value, gradient = with_gradient(framework, total, np.array([[500, -500, 500, -500, 0]] * 2, np.float32))
    assert value == pytest.approx(-1500)
    np.testing.assert_allclose(gradient, [[-1, 1, 0, 1, 0.5], [0] * 5], atol=1e-6)


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_saturated_squashed_gaussian_has_a_finite_density_and_gradient(framework):
    field = SquashedGaussian(spaces.Box(-1, 1, (1,)))
    value, gradient = with_gradient(framework, lambda x: field.draw(x, 0.0)[1], np.array([10, 0], np.float32))
    assert value == pytest.approx(17.695, abs=1e-3)
    np.testing.assert_allclose(gradient, [2, -1], atol=1e-5)


def test_squashed_outputs_fill_the_bounds():
    field = SquashedGaussian(spaces.Box(10, 30, (1,)))
    actions = field.mode(np.array([[-50, 0], [0, 0], [50, 0]], np.float32))
    assert actions.ravel().tolist() == [10, 20, 30]
    assert ActionVectors(field.space)(actions).ravel().tolist() == [-1, 0, 1]


def test_a_box_of_whole_numbers_has_a_logit_for_each_value_up_to_a_limit():
    assert Stochastic(spaces.Dict({"gear": spaces.Box(-1, 5, (2,), np.int64)})).size == 14
    with pytest.raises(swath.InputError, match="the limit for whole numbers is 10,000; make it a Box of floats"):
        Stochastic(spaces.Box(0, 10**6, (1,), np.int64))


@pytest.mark.parametrize("actions", [[1], 1, [[0], [1], [2]]])
@pytest.mark.parametrize("framework", ["numpy", "jax", "torch"])
def test_actions_broadcast_against_logits_in_every_framework(framework, actions):
    from swath.frameworks import load_framework
    from swath.networks.distributions import Categorical

    ops, shares = load_framework(framework), np.array([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]], np.float32)
    given = ops.to_device((np.log(shares), np.array(actions)), ops.find_device("cpu"))
    found = ops.to_numpy(Categorical(spaces.Discrete(3)).log_prob(*given))
    np.testing.assert_allclose(np.exp(found), shares[[0, 1], actions], rtol=1e-5, strict=True)
