import math

import numpy as np
import pytest

from swath.errors import InputError
from swath.files.documents import Document
from swath.parameters import distributions
from swath.parameters.distributions import register_distribution
from swath.parameters.draws import Draws, lesson_draws
from swath.parameters.reading import parse_plan


def plan_of(value):
    return parse_plan(Document({"x": value}))


def draw(value, count=20_000):
    return np.array(lesson_draws(plan_of(value), count, seed=0)["x"])


@pytest.fixture(autouse=True)
def registry_is_restored():
    yield
    distributions.DISTRIBUTIONS.clear()
    distributions.DISTRIBUTIONS.update(distributions.BUILT_IN)


def test_uniform_is_even_between_its_bounds():
    quartiles = np.quantile(draw({"uniform": [2, 6]}), [0, 0.25, 0.5, 0.75, 1])
    assert quartiles == pytest.approx([2, 3, 4, 5, 6], abs=0.05)


def test_log_uniform_gives_each_decade_the_same_share():
    counts, _ = np.histogram(draw({"log_uniform": [1e-3, 1]}), [1e-3, 1e-2, 1e-1, 1])
    assert counts / 20_000 == pytest.approx([1 / 3] * 3, abs=0.015)


def test_gaussian_has_its_mean_and_deviation():
    values = draw({"gaussian": [5, 2]})
    assert (values.mean(), values.std()) == pytest.approx((5, 2), abs=0.05)


@pytest.mark.parametrize(
    ("bounds", "mean"),
    [
        ({"min_value": 0}, math.sqrt(2 / math.pi)),
        ({"max_value": 0}, -math.sqrt(2 / math.pi)),
        ({"min_value": 1, "max_value": 2}, 1.383),
        ({"min_value": 10}, 10.098),
    ],
)
def test_a_bounded_gaussian_is_truncated_and_not_piled_at_the_bound(bounds, mean):
    values = draw({"gaussian": [0, 1], **bounds})
    assert bounds.get("min_value", -math.inf) < values.min()
    assert values.max() < bounds.get("max_value", math.inf)
    assert values.mean() == pytest.approx(mean, abs=0.015)


def test_multirange_weights_intervals_by_width():
    values = draw({"multirange_uniform": [[0, 1], [7, 10]]})
    assert not ((values > 1) & (values < 7)).any()
    assert (values < 1).mean() == pytest.approx(0.25, abs=0.015)


def test_choice_follows_its_weights_and_keeps_types():
    plan = plan_of({"choice": [1, "02", True, 2.5], "weights": [1, 3, 4, 0]})
    values = list(map(repr, lesson_draws(plan, 8000, 0)["x"]))
    counts = [values.count(each) for each in ("1", "'02'", "True", "2.5")]
    assert counts == pytest.approx([1000, 3000, 4000, 0], rel=0.1)


@pytest.mark.parametrize(
    ("value", "support"),
    [
        (3, [(3, 3)]),
        ("euler", [("euler", "euler")]),
        ({"log_uniform": [1, 2]}, [(1, 2)]),
        ({"gaussian": [5, 1], "min_value": 4}, [(4, 8)]),
        ({"multirangeuniform": [[1, 2], [4, 5]]}, [(1, 2), (4, 5)]),
        ({"choice": [1, 2], "weights": [0, 1]}, [(2, 2)]),
    ],
)
def test_support_is_the_trained_range(value, support):
    assert plan_of(value).support("x") == support


class Dice:
    def __init__(self, sides, bonus=0):
        self.sides, self.bonus = sides, bonus

    def draw(self, rng, count):
        return list(rng.integers(1, self.sides + 1, count) + self.bonus)


def test_a_registered_distribution_gets_its_arguments_by_name():
    register_distribution("fair_dice", Dice)
    values = lesson_draws(plan_of({"sampler-type": "fair-dice", "bonus": 10, "sides": 2}), 50, 0)["x"]
    assert set(map(repr, values)) == {"11", "12"}
    with pytest.raises(InputError, match="did you mean bonus"):
        plan_of({"fair_dice": {"sides": 2, "bonsu": 1}})
    with pytest.raises(InputError, match="missing sides"):
        plan_of({"fair_dice": {"bonus": 1}})
    with pytest.raises(InputError, match="built-in"):
        register_distribution("Uniform", Dice)


def test_a_distribution_can_be_named_by_module_and_class():
    name = "swath.parameters.distributions:UniformParameter"
    assert plan_of({"sampler_type": name, "min_value": 1, "max_value": 2}) == plan_of({name: [1, 2]})


@pytest.mark.parametrize(
    ("result", "message"), [([1.0], "`count` values"), (1.0, "`count` values"), ([1, math.nan], "finite")]
)
def test_a_distribution_that_draws_wrongly_is_refused_when_it_is_read(result, message):
    class Broken:
        def draw(self, rng, count):
            return result

    with pytest.raises(InputError, match=message):
        plan_of({"sampler_type": Broken})


class OwnGenerator:
    def __init__(self, top, seed=None, **kwargs):
        self.top, self.rng = top, np.random.default_rng(seed)

    def sample_parameter(self):
        return self.rng.uniform(0, self.top)


class GlobalGenerator:
    def __init__(self, top):
        self.top = top

    def sample_parameter(self):
        return np.random.uniform(0, self.top)  # noqa: NPY002


@pytest.mark.parametrize("cls", [OwnGenerator, GlobalGenerator])
def test_ml_agents_sampler_classes_repeat_and_differ_between_envs(cls):
    register_distribution("old", cls)
    plan = plan_of({"sampler-type": "old", "top": 3})
    first, again = Draws(plan, 0, [0, 1]), Draws(plan, 0, [0, 1])
    assert first.for_env(0) == again.for_env(0) != first.for_env(1)


def test_a_support_is_a_list_or_an_array_of_pairs():
    def plan(support):
        return plan_of({"sampler_type": type("Bounded", (Dice,), {"support": support}), "sides": 6})

    assert plan(np.array([[1, 6]])).support("x") == [(1, 6)]
    with pytest.raises(InputError, match=r"support is a list such as \[\(0, 1\)\], not \(1, 6\)"):
        plan((1, 6)).support("x")
