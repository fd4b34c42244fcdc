"""The buffer beside a plain list of the newest steps' codes, `100 * episode + t`."""

from itertools import pairwise

import numpy as np
import pytest
from episodes.plain_lists import Piece, as_batch, reward
from hypothesis import example, given, settings
from hypothesis import strategies as st
from replay.rigs import masses

import swath
from swath.episodes import rows
from swath.replay.buffer import NoWindowError

DRAWS = 400
"""Enough that none of 14 equally likely windows is missed, but for one time in 10¹¹."""


@st.composite
def arrivals(draw):
    """Batches of pieces. Episodes interleave, each arrives in order, and a piece may be lost on the way."""
    lookback, queues = draw(st.integers(0, 2)), []
    for episode in range(1, draw(st.integers(1, 5)) + 1):
        length, ending = draw(st.integers(1, 10)), draw(st.sampled_from([None, "terminated", "truncated", "both"]))
        cuts = sorted(draw(st.sets(st.integers(0, length), max_size=4)) | {0, length})
        queues.append(
            [Piece(episode, a, b, min(a, lookback), ending if b == length else None) for a, b in pairwise(cuts)]
        )
    turns = draw(st.permutations([number for number, queue in enumerate(queues) for _ in queue]))
    pieces = [queues[number].pop(0) for number in turns]
    lost = draw(st.sets(st.integers(1, len(pieces)), max_size=1))
    pieces = [piece for place, piece in enumerate(pieces) if place not in lost]
    borders = sorted(draw(st.sets(st.integers(0, len(pieces)), max_size=5)) | {0, len(pieces)})
    return [pieces[a:b] for a, b in pairwise(borders)]


class Lists:
    def __init__(self, capacity):
        self.capacity, self.added, self.endings = capacity, [], {}

    def add(self, pieces):
        for piece in pieces:
            self.added += piece.codes
            self.endings[piece.codes[-1]] = piece.ending or ""

    @property
    def stored(self):
        return self.added[-self.capacity :]

    def run_from(self, code, size):
        return [code, *self.run_from(code + 1, size - 1)] if size and code in self.stored else []

    def has_past(self, code, steps):
        return all(code - back in self.stored for back in range(1, min(steps, code % 100) + 1))

    def ended(self, code, how):
        return self.endings.get(code) in (how, "both")


def fill(batches, capacity, **options):
    """The buffer and its model after each batch. A step's recurrent state is its code."""
    replay, lists = swath.ReplayBuffer(capacity, **options), Lists(capacity)
    for pieces in batches:
        batch = as_batch(pieces)
        replay.add(batch.with_columns(state_out=batch.columns["observations"]["code"][:, None].astype(np.float32)))
        lists.add(pieces)
        yield replay, lists


def distinct(windows):
    """The place of each window's first appearance, and its first code."""
    codes, places = np.unique(windows.observations["code"][:, 0], return_index=True)
    return zip(places, codes.tolist(), strict=True)


LAPS = [[Piece(episode, 0, (2, 7, 6)[episode % 3], ending="terminated")] for episode in range(1, 13)]


@settings(max_examples=120)
@given(arrivals(), st.integers(1, 14), st.integers(1, 4), st.booleans(), st.integers(0, 3), st.booleans())
@example(LAPS, 10, 4, False, 0, False)
@example(LAPS, 10, 4, True, 3, True)
def test_exactly_the_stored_windows_are_drawn(batches, capacity, size, pad, lookback, prioritized):
    for replay, lists in fill(batches, capacity, prioritized=prioritized):
        assert len(replay) == len(lists.stored)
        assert replay.get("observations", replay.indices)["code"].tolist() == lists.stored
        runs = {code: lists.run_from(code, size) for code in lists.stored if lists.has_past(code, lookback)}
        runs = {code: run for code, run in runs.items() if pad or len(run) == size}
        if not runs:
            with pytest.raises(NoWindowError):
                replay.sample(1, size, pad=pad, lookback=lookback)
            continue
        windows = replay.sample(DRAWS, size, pad=pad, lookback=lookback)
        past = rows.recent(windows.columns, windows.rows[:, 0], lookback)
        assert len(windows) == DRAWS
        assert [code for _, code in distinct(windows)] == sorted(runs)
        for place, code in distinct(windows):
            fields = {
                "observation": (windows.observations["parts"][0][..., 0], lambda c: c / 2),
                "next": (windows.next_observations["code"], lambda c: c + 1),
                "action": (windows.actions, lambda c: -c),
                "reward": (windows.rewards, reward),
                "extra": (windows["extra"]["twice"][..., 1], lambda c: c),
                "t": (windows.t, lambda c: c % 100),
                "mask": (windows.mask, lambda c: True),
                "terminated": (windows.terminated, lambda c, lists=lists: lists.ended(c, "terminated")),
                "truncated": (windows.truncated, lambda c, lists=lists: lists.ended(c, "truncated")),
            }
            for name, (found, of) in fields.items():
                assert found[place].tolist() == [*map(of, runs[code]), *[0] * (size - len(runs[code]))], name
            assert lists.added[windows.indices[place]] == code
            earlier = list(range(code - min(lookback, code % 100), code + 1))
            assert past.observations["code"][place][past.mask[place]].tolist() == earlier
            assert past.actions[place][past.mask[place, :-1]].tolist() == [-each for each in earlier[:-1]]


@settings(max_examples=50)
@given(arrivals(), st.integers(1, 14), st.integers(1, 3), st.integers(1, 4))
def test_n_step_targets_match_a_loop(batches, capacity, size, n):
    *_, (replay, lists) = fill(batches, capacity)
    windows = replay.sample(DRAWS, size + n - 1, pad=True)
    steps, returns, discounts, later = swath.n_step(windows, n, 0.9)
    for place, first in distinct(windows):
        codes = lists.run_from(first, size)
        assert steps.mask[place].sum() == len(codes)
        for offset, code in enumerate(codes):
            run, at = lists.run_from(code, n), (place, offset)
            discount = 0 if lists.ended(run[-1], "terminated") else 0.9 ** len(run)
            expected = sum(0.9**k * reward(each) for k, each in enumerate(run)), discount, run[-1] + 1
            assert (returns[at], discounts[at], later.observations["code"][at]) == pytest.approx(expected, abs=1e-5)


@settings(max_examples=60)
@given(arrivals(), st.integers(4, 14), st.integers(1, 4), st.integers(0, 3), st.integers(0, 2))
def test_memory_starts_from_the_nearest_stored_state_beyond_the_burn_in(batches, capacity, interval, burn_in, lookback):
    *_, (replay, lists) = fill(batches, capacity, state_interval=interval)
    starts = {}
    for code in lists.stored:
        t = max(range(0, code % 100 - burn_in + 1, interval), default=0)
        if lists.has_past(code, code % 100 - t + max(lookback, 1)):
            starts[code] = code // 100 * 100 + t
    if not starts:
        with pytest.raises(NoWindowError):
            replay.sample(1, 2, pad=True, lookback=lookback, burn_in=burn_in)
        return
    windows = replay.sample(DRAWS, 2, pad=True, lookback=lookback, burn_in=burn_in)
    states = rows.previous(windows.columns, "state_out", windows.span[:, 0])
    assert [code for _, code in distinct(windows)] == sorted(starts)
    for place, code in distinct(windows):
        unrolled = windows.columns["observations"]["code"][windows.span[place, : windows.burn_in + 2]]
        assert sorted(set(unrolled.tolist())) == list(range(starts[code], code + 2))
        assert states[place, 0] == (starts[code] - 1 if starts[code] % 100 else 0)


@settings(max_examples=40)
@given(arrivals(), st.integers(1, 14))
def test_a_priority_stays_with_its_step(batches, capacity):
    replay, lists = swath.ReplayBuffer(capacity, prioritized=True, alpha=1), Lists(capacity)
    for pieces in batches:
        replay.add(as_batch(pieces), [code for piece in pieces for code in piece.codes])
        lists.add(pieces)
        assert masses(replay)[replay.indices % capacity].tolist() == lists.stored


@settings(max_examples=30)
@given(arrivals(), st.integers(1, 14), st.booleans())
def test_a_buffer_restored_after_every_batch_is_the_one_that_never_was(batches, capacity, prioritized):
    straight, restored = (swath.ReplayBuffer(capacity, prioritized) for _ in range(2))
    for batch in map(as_batch, batches):
        state, restored = restored.get_state(), swath.ReplayBuffer(capacity, prioritized, seed=1)
        restored.set_state(state)
        drawn = []
        for replay in straight, restored:
            replay.add(batch)
            windows = replay.sample(20, 3, pad=True)
            drawn.append((windows.indices, windows.mask, windows.next_observations))
        np.testing.assert_equal(*drawn)


@settings(max_examples=80)
@given(arrivals(), st.integers(1, 14), st.integers(1, 14), st.integers(0, 5))
@example(LAPS, 10, 14, 5)
@example(LAPS, 14, 5, 5)
def test_a_buffer_of_another_capacity_takes_the_newest_steps_and_goes_on(batches, before, after, cut):
    def add(replay, pieces):
        batch = as_batch(pieces)
        states = batch.columns["observations"]["code"][:, None].astype(np.float32)
        replay.add(batch.with_columns(state_out=states), [code for piece in pieces for code in piece.codes])
        lists.add(pieces)

    old, new = (swath.ReplayBuffer(size, True, alpha=1, state_interval=1) for size in (before, after))
    lists = Lists(after)
    for pieces in batches[:cut]:
        add(old, pieces)
    lists.added = lists.added[-before:]
    new.set_state(old.get_state())
    for pieces in batches[cut:]:
        add(new, pieces)

    assert new.get("observations", new.indices)["code"].tolist() == lists.stored
    assert masses(new)[new.indices % after].tolist() == lists.stored
    windows = new.sample(DRAWS, 3, pad=True, uniform=True)
    assert [code for _, code in distinct(windows)] == sorted(lists.stored)
    for place, code in distinct(windows):
        run, real = lists.run_from(code, 3), windows.mask[place]
        assert (windows.next_observations["code"][place][real] - 1).tolist() == run
        assert windows["state_out"][place][real, 0].tolist() == run
    if with_past := sorted(code for code in lists.stored if lists.has_past(code, 2)):
        assert [code for _, code in distinct(new.sample(DRAWS, lookback=2, uniform=True))] == with_past
