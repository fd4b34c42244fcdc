"""Windows, padded episodes and minibatches, against plain lists."""

import numpy as np
import pytest
from episodes import plain_lists as model
from episodes.plain_lists import Piece, as_batch, cut_episodes, scattered_pieces
from hypothesis import given, settings
from hypothesis import strategies as st

from swath import InputError
from swath.episodes import rows

sizes, strides = st.integers(1, 6), st.integers(1, 4)


def codes(windows):
    return windows.observations["code"].tolist()


def assert_fields_follow_codes(windows, pieces):
    code = windows.observations["code"]
    real = code != 0
    last = {100 * piece.episode + piece.stop - 1: piece.ending for piece in pieces}
    np.testing.assert_array_equal(windows.mask, real)
    np.testing.assert_array_equal(windows.actions, -code)
    np.testing.assert_array_equal(windows.t, code % 100)
    np.testing.assert_array_equal(windows.rewards, model.reward(code) * real)
    np.testing.assert_array_equal(windows.next_observations["code"], (code + 1) * real)
    np.testing.assert_array_equal(windows.observations["parts"][0], np.stack([code / 2] * 2, axis=-1))
    np.testing.assert_array_equal(windows["extra"]["twice"], np.stack([code] * 2, axis=-1))
    assert windows.observations["parts"][1].dtype == np.uint8
    for name in ("terminated", "truncated"):
        ends = [each for each, ending in last.items() if ending in (name, "both")]
        np.testing.assert_array_equal(getattr(windows, name), np.isin(code, ends))


@given(scattered_pieces(), sizes, strides, st.booleans())
def test_windows_match_plain_lists(pieces, size, stride, pad):
    windows = as_batch(pieces).windows(size, stride, pad)
    assert codes(windows) == model.windows(pieces, size, stride, pad)
    assert windows.mask.shape == (len(windows), size)
    assert_fields_follow_codes(windows, pieces)


@settings(max_examples=60)
@given(st.data(), sizes, strides, st.booleans())
def test_with_enough_lookback_windows_do_not_depend_on_cuts(data, size, stride, pad):
    pieces = data.draw(cut_episodes(lookback=size - 1))
    piecemeal = [window for piece in pieces for window in codes(as_batch([piece]).windows(size, stride, pad))]
    assert piecemeal == model.windows(pieces, size, stride, pad)


def test_windows_of_a_worked_example():
    batch = as_batch([Piece(1, 2, 5, lookback=1, ending="terminated"), Piece(2, 0, 3)])
    assert codes(batch.windows(3)) == [[101, 102, 103], [102, 103, 104], [200, 201, 202]]
    assert codes(batch.windows(3, stride=2, pad=True)) == [[102, 103, 104], [104, 0, 0], [200, 201, 202]]


@settings(max_examples=50)
@given(scattered_pieces(), st.none() | st.integers(12, 14))
def test_padded_has_each_episode_once_without_its_lookback(pieces, length):
    runs = [run.codes for run in model.join(pieces)]
    width = length or max(map(len, runs))
    padded = as_batch(pieces).padded(length)
    assert codes(padded) == [run + [0] * (width - len(run)) for run in runs]
    assert_fields_follow_codes(padded, pieces)


@settings(max_examples=50)
@given(scattered_pieces(), sizes)
def test_steps_and_lanes_have_every_step_once_in_order(pieces, size):
    batch, expected = as_batch(pieces), [code for piece in pieces for code in piece.codes]
    assert codes(batch.steps()) == expected
    assert_fields_follow_codes(batch.steps(), pieces)
    lanes, mask = rows.lanes(batch.chunks, size)
    assert batch.columns["observations"]["code"][lanes][mask].tolist() == expected
    assert mask[:-1].all()


@settings(max_examples=50)
@given(scattered_pieces())
def test_recent_rows_are_the_history_of_the_same_episode(pieces):
    batch, lookback = as_batch(pieces), max(piece.lookback for piece in pieces)
    recent = rows.recent(batch.table, batch.chunks.step_rows, lookback)
    steps = [code for piece in pieces for code in piece.codes]
    expected = np.array([[code - k if k <= code % 100 else 0 for k in range(lookback, -1, -1)] for code in steps])
    np.testing.assert_array_equal(recent.observations["code"] * recent.mask, expected)
    np.testing.assert_array_equal(recent.actions * recent.mask[:, :-1], -expected[:, :-1])


@settings(max_examples=60)
@given(scattered_pieces(), sizes, st.sampled_from(["steps", "windows", "episodes"]), sizes, strides, st.booleans())
def test_one_pass_of_minibatches_has_everything_once(pieces, size, by, window, stride, pad):
    options, runs = {}, [run.codes for run in model.join(pieces)]
    if by == "windows":
        options, expected = {"window": window, "stride": stride, "pad": pad}, model.windows(pieces, window, stride, pad)
    elif by == "episodes":
        expected = [run + [0] * (max(map(len, runs)) - len(run)) for run in runs]
    else:
        expected = [code for run in runs for code in run]
    minibatches = list(as_batch(pieces).minibatches(size, by, seed=0, **options))
    assert sorted(each for minibatch in minibatches for each in codes(minibatch)) == sorted(expected)
    assert [len(each) for each in minibatches] == [min(size, left) for left in range(len(expected), 0, -size)]
    for minibatch in minibatches:
        assert_fields_follow_codes(minibatch, pieces)


def test_the_seed_decides_the_order_of_minibatches():
    batch = as_batch([Piece(1, 0, 65)])
    first, again, other = ([codes(each) for each in batch.minibatches(64, seed=seed)] for seed in (0, 0, 1))
    assert first == again != other
    assert first[0] != sorted(first[0])


def test_two_chunks_of_one_episode_carry_exactly_their_steps():
    batch = as_batch([Piece(1, 0, 4), Piece(1, 4, 8, lookback=3)])
    assert (batch.num_steps, len(batch.steps()), batch.padded().mask.sum(), len(batch.windows(4))) == (8, 8, 8, 5)


@pytest.mark.parametrize("length", [4, 9])
def test_the_mean_leaves_out_padding_and_junk_in_it(length):
    padded = as_batch([Piece(1, 0, 1), Piece(2, 0, 3)]).padded(length)
    assert padded.mean(np.where(padded.mask, 2.0, np.nan)) == 2.0


def test_overwriting_windows_leaves_the_batch_unchanged():
    batch = as_batch(pieces := [Piece(1, 0, 4, ending="truncated")])
    for view in (batch.steps(), batch.windows(4), batch.padded(), *batch.minibatches(4)):
        for field in (view.observations["code"], view.next_observations["code"], view.actions, view.rewards):
            field[...] = 0
    model.assert_holds(batch, pieces)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda batch: batch.windows(0), "size.*1"),
        (lambda batch: batch.windows(2, stride=0), "stride.*1"),
        (lambda batch: batch.padded(3), "3 steps.*has 4"),
        (lambda batch: batch.minibatches(0), "size.*1"),
        (lambda batch: batch.minibatches(2, "episode"), "did you mean episodes"),
        (lambda batch: batch.minibatches(2, "windows"), "window="),
        (lambda batch: batch.minibatches(2, window=3), "window="),
        (lambda batch: batch.windows(2)["reward"], "did you mean rewards"),
        (lambda batch: batch.chunks.require_lookback(2), "looks 2 steps back.*episode 1.*step 3.*lookback of 1"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(as_batch([Piece(1, 3, 7, lookback=1)]))
