"""A user's sampler class may keep state from one draw to the next."""

import itertools
import warnings

import numpy as np
import pytest
from parameters.dials import Dial, config, lessons
from parameters.test_in_training import Episodes, train

import swath
from swath.parameters.draws import Draws, lesson_draws
from swath.sampling.updates import as_plan


class Counter:
    built = 0

    def __init__(self, seed=None):
        Counter.built += 1
        self.count = 0

    def sample_parameter(self):
        self.count += 1
        return self.count


class CounterOfBlocks:
    def __init__(self):
        self.counts = itertools.count(1)

    def draw(self, rng, count):
        return list(itertools.islice(self.counts, count))


class Deck:
    def __init__(self, cards):
        self.cards = cards

    def sample_parameter(self):
        self.cards.append(self.cards.pop(0))
        return self.cards[-1]


class Seeded:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def sample_parameter(self):
        return self.rng.random()


class Unseeded(Seeded):
    def __init__(self):
        super().__init__(None)


counters = pytest.mark.parametrize("cls", [Counter, CounterOfBlocks])


@counters
def test_each_env_gets_the_whole_sequence(cls):
    factory = swath.WorkerFactory(lambda: Dial(steps=1), 1, 2, 300, parameters={"size": {"sampler_type": cls}})
    with swath.Sampler(factory, swath.RandomPolicy()) as sampler:
        episodes = sampler.sample().finished()
    for env in (0, 1):
        assert [each.return_ for each in episodes if each.env == env] == list(range(1, 301))


def test_an_instance_outlasts_many_draws_and_the_lessons_of_other_parameters():
    draws = Draws(as_plan({"a": {"sampler_type": Counter}, "b": lessons(1, 2)}), 0, [0])
    before = Counter.built
    values = [draws.for_env(0)["a"] for _ in range(200)]
    draws.set_lessons((0, 1))
    assert values + [draws.for_env(0)["a"] for _ in range(200)] == list(range(1, 401))
    assert Counter.built == before + 1


def test_a_class_may_change_the_list_that_it_was_given():
    plan = as_plan({"a": {"sampler_type": Deck, "cards": [1, 2, 3]}, "resampling-interval": 5})
    assert lesson_draws(plan, 150, 0) == {"a": [1, 2, 3] * 50}
    assert plan.to_config()["a"]["sampler_parameters"] == {"cards": [1, 2, 3]}


@counters
def test_the_sequence_goes_on_after_a_resume(tmp_path, cls):
    train(config({"size": {"sampler_type": cls}}, 280, fragment=140), tmp_path)
    assert swath.resume(tmp_path, 420, hooks=[episodes := Episodes()]).inexact_resume is None
    assert episodes.of("size") == list(range(281, 421))


def test_a_class_that_ignores_seeds_is_said_to_spoil_an_exact_resume(tmp_path):
    with pytest.warns(UserWarning, match="Unseeded gives other values from the same seed"):
        train(config({"size": {"sampler_type": Unseeded}}, 4), tmp_path)
    with warnings.catch_warnings(action="ignore"):
        assert "a parameter" in swath.resume(tmp_path, 8).inexact_resume


def test_a_state_of_the_first_format_goes_on_with_the_values_that_it_would_have_had():
    draws = Draws(as_plan({"a": {"sampler_type": Seeded}}), 0, [0])
    draws.set_state({"generation": 0, "lessons": [0], "counts": [255]})
    draws.set_state(draws.get_state())
    assert [draws.for_env(0)["a"] for _ in range(2)] == [0.04860520788484257, 0.49334029379100486]
