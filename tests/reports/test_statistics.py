import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swath.reports.statistics import Estimate, estimate_improvement, estimate_iqm, interquartile_mean, iqm_band

# Runs by tasks. The expected values are those of rliable's own metrics.
X = np.array([(0.1, 0.5), (0.4, 1.2), (0.7, 0.9), (0.2, 2.0), (1.1, 0.3)])
Y = np.array([(0.1, 0.4), (0.3, 0.9), (0.5, 0.6)])


def test_estimates_match_rliable():
    assert estimate_iqm(list(X.T)).value == pytest.approx(0.65)
    assert estimate_improvement(list(X.T), list(Y.T)).value == pytest.approx(0.63333, abs=1e-5)


@pytest.mark.parametrize(
    ("scores", "iqm"), [([7], 7), ([0, 0, 9], 3), ([99, 1, 3, -99], 2), ([0, 1, 2, 3, 4, 10, 99], 4)]
)
def test_the_interquartile_mean_drops_a_whole_number_of_scores_from_each_end(scores, iqm):
    assert interquartile_mean(np.array(scores)) == iqm


def every_resampling(strata):
    return itertools.product(*(itertools.product(each, repeat=len(each)) for each in strata))


def assert_is_the_middle_95_percent(estimate, exact):
    assert np.percentile(exact, 1.5) - 1e-9 <= estimate.low <= np.percentile(exact, 3.5) + 1e-9
    assert np.percentile(exact, 96.5) - 1e-9 <= estimate.high <= np.percentile(exact, 98.5) + 1e-9


def test_the_interval_of_the_iqm_is_that_of_all_stratified_resamplings():
    strata = [[0.1, 0.4, 0.7, 0.25], [0.5, 1.2, 0.9]]
    exact = [np.mean(sorted(a * 3 + b * 4)[6:-6]) for a, b in every_resampling(strata)]
    assert_is_the_middle_95_percent(estimate_iqm(strata), exact)


def test_the_interval_of_improvement_resamples_both_sides_independently():
    own, other = [1, 3, 5, 7], [2, 3, 6]
    pairs = every_resampling([own, other])
    exact = [np.mean([(x > y) + (x == y) / 2 for x in a for y in b]) for a, b in pairs]
    assert_is_the_middle_95_percent(estimate_improvement([own], [other]), exact)


def test_runs_are_never_resampled_across_strata():
    assert estimate_iqm([[0, 0, 0, 0], [10, 10, 10, 10]]) == Estimate(5, 5, 5)
    assert estimate_improvement([[1, 1], [100, 100]], [[0, 0], [200, 200]]) == Estimate(0.5, 0.5, 0.5)


def test_one_run_gives_no_interval():
    assert estimate_iqm([[3.0]]) == Estimate(3)
    assert estimate_improvement([[1, 3]], [[2]]) == Estimate(0.5)


def test_a_band_is_the_interval_at_each_point():
    assert iqm_band(np.array([[0.0, 5, 1], [2, 5, -1]])).tolist() == [[0, 5, -1], [2, 5, 1]]


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=8), st.randoms())
def test_the_order_of_runs_changes_nothing(scores, random):
    shuffled = random.sample(scores, len(scores))
    assert estimate_iqm([scores], 50) == estimate_iqm([shuffled], 50)
    assert estimate_improvement([scores], [[0, 9]], 50) == estimate_improvement([shuffled], [[9, 0]], 50)
