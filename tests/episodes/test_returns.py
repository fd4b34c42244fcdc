"""Return estimators, against worked numbers and a loop over time."""

import numpy as np
import pytest
from episodes.plain_lists import Piece, as_batch, reward, scattered_pieces
from hypothesis import given, settings
from hypothesis import strategies as st

from swath import discounted_returns, gae
from swath.episodes.returns import explained_variance
from swath.episodes.rows import scan_forward

factors = st.sampled_from([0.0, 0.5, 0.9, 1.0])


def chunks(*pieces):
    return as_batch(pieces).chunks


@pytest.mark.parametrize(("ending", "target"), [("truncated", 19), (None, 19), ("terminated", 1), ("both", 1)])
def test_only_termination_stops_the_bootstrap(ending, target):
    table, rewards, values = chunks(Piece(1, 0, 1, ending=ending)), np.array([1.0, 0]), np.array([2.0, 20])
    assert gae(table, rewards, values, 0.9, 0.95)[0] + 2 == pytest.approx(target)
    assert discounted_returns(table, rewards, 0.9, values)[0] == pytest.approx(target)


@pytest.mark.parametrize("other", [0.0, -1e30])
def test_an_episode_owes_nothing_to_the_one_packed_after_it(other):
    table = chunks(Piece(1, 0, 2, ending="truncated"), Piece(2, 0, 2))
    rewards, values = np.array([1, 1, 0, other, other, 0]), np.array([2, 2, 20, other, other, other])
    assert gae(table, rewards, values, 0.9, 1.0)[:3] == pytest.approx([0.8 + 0.9 * 17, 17, 0])


def test_a_cut_is_no_ending():
    table = chunks(Piece(1, 0, 4), Piece(1, 4, 8, lookback=2))
    assert gae(table, np.ones(12), np.full(12, 2.0), 0.9, 0.0)[table.step_rows] == pytest.approx([0.8] * 8)


@pytest.mark.parametrize(("ending", "expected"), [("truncated", 12.8), ("terminated", 4.7)])
def test_the_return_from_the_second_of_three_steps(ending, expected):
    table = chunks(Piece(1, 0, 3, ending=ending))
    assert discounted_returns(table, np.array([1.0, 2, 3, 0]), 0.9, np.full(4, 10.0))[1] == pytest.approx(expected)


@settings(max_examples=60)
@given(scattered_pieces(), factors, factors)
def test_estimators_match_a_loop_over_time(pieces, gamma, lambda_):
    batch = as_batch(pieces)
    table, rewards = batch.chunks, batch.columns["rewards"]
    values = np.sin(batch.columns["observations"]["code"])
    expected, forward = [], []
    for number, piece in enumerate(pieces):
        following = 0.0 if piece.ending in ("terminated", "both") else np.sin(piece.codes[-1] + 1)
        advantage, plain, bootstrapped, backwards, running = 0.0, 0.0, following, [], number
        for code in reversed(piece.codes):
            advantage = reward(code) + gamma * following - np.sin(code) + gamma * lambda_ * advantage
            plain, bootstrapped = reward(code) + gamma * plain, reward(code) + gamma * bootstrapped
            following = np.sin(code)
            backwards.append((advantage, plain, bootstrapped))
        expected += [(0, 0, 0)] * piece.lookback + backwards[::-1] + [(0, 0, 0)]
        forward += [running := reward(code) + gamma * running for code in piece.codes]
    found = [
        gae(table, rewards, values, gamma, lambda_),
        discounted_returns(table, rewards, gamma),
        discounted_returns(table, rewards, gamma, values),
    ]
    np.testing.assert_allclose(np.transpose(found), expected, atol=1e-9)
    np.testing.assert_allclose(
        scan_forward(table, rewards[table.step_rows], gamma, np.arange(len(pieces))), forward, atol=1e-9
    )


def test_estimators_leave_their_inputs_unchanged():
    table, rewards, values = chunks(Piece(1, 0, 2, ending="terminated")), np.ones(3), np.ones(3)
    gae(table, rewards, values, 0.9, 0.9)
    discounted_returns(table, rewards, 0.9, values)
    assert rewards.tolist() == values.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("predictions", "targets", "expected"),
    [([1, 3], [1, 3], 1), ([5, 5], [1, 3], 0), ([3, 1], [1, 3], -3), ([1, 3], [2, 2], None)],
)
def test_explained_variance(predictions, targets, expected):
    assert explained_variance(np.array(predictions), np.array(targets)) == expected
