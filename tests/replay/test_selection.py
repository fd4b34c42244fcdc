"""Priorities, importance weights and the ratio of updates to steps."""

import numpy as np
import pytest
from replay.rigs import masses

from swath import Episode, EpisodeBatch, ReplayBuffer
from swath.replay.buffer import NoWindowError


def episode(steps):
    arrays = {"observations": np.arange(steps + 1), "actions": np.zeros(steps, int), "rewards": np.zeros(steps)}
    return EpisodeBatch.from_episodes([Episode.from_arrays(id_="only", terminated=True, **arrays)])


def prioritized(priorities, capacity=None, alpha=1):
    replay = ReplayBuffer(capacity or len(priorities), prioritized=True, alpha=alpha)
    replay.add(episode(len(priorities)), priorities)
    return replay


def shares(replay, *window, **options):
    indices = replay.sample(20_000, *window, **options).indices
    return {int(index): count / 20_000 for index, count in zip(*np.unique(indices, return_counts=True), strict=True)}


@pytest.mark.parametrize("size", [3, 1025, 20_000])
def test_draws_follow_the_priorities_after_many_updates_of_every_size(size):
    replay, rng = prioritized(np.ones(size)), np.random.default_rng(0)
    for _ in range(100):
        replay.update_priorities(rng.integers(0, size, 1000), 10 ** rng.uniform(-6, 6, 1000))
    replay.update_priorities(replay.indices, np.zeros(size))
    replay.update_priorities([0, 1, size - 1], [1, 0, 3])
    assert shares(replay) == pytest.approx({0: 0.25, size - 1: 0.75}, abs=0.02)


@pytest.mark.parametrize(("alpha", "first"), [(0, 1 / 2), (0.5, 1 / 4), (1, 1 / 10)])
def test_alpha_flattens_priorities_but_never_revives_one_of_zero(alpha, first):
    assert shares(prioritized([1, 0, 9], 8, alpha)) == pytest.approx({0: first, 2: 1 - first}, abs=0.02)


def test_priorities_can_be_set_aside():
    replay = prioritized([1, 0, 9], 8)
    assert shares(replay, uniform=True) == pytest.approx(dict.fromkeys(range(3), 1 / 3), abs=0.02)
    assert (replay.sample(50, uniform=True).weights == 1).all()


@pytest.mark.parametrize(("beta", "weights"), [(0, [1, 1, 1]), (0.5, [1, 0.5, 1 / 3]), (1, [1, 0.25, 1 / 9])])
def test_importance_weights_undo_the_priorities(beta, weights):
    windows = prioritized([1, 16, 81], alpha=0.5).sample(500, beta=beta)
    np.testing.assert_allclose(windows.weights, np.array(weights)[windows.indices], rtol=1e-6)


def test_rare_windows_are_found_and_keep_their_odds():
    assert shares(prioritized([1, 3, 1e9, 1e9]), 3) == pytest.approx({0: 0.25, 1: 0.75}, abs=0.02)


def test_nothing_is_drawn_when_every_priority_is_zero():
    with pytest.raises(NoWindowError, match="priority above 0"):
        prioritized([0, 0]).sample(1)


def test_new_steps_get_the_highest_priority_so_far_and_stale_updates_are_ignored():
    replay = prioritized([2, 5, 3])
    replay.add(episode(2))
    replay.update_priorities([0, 1, 2], [100, 100, 4])
    replay.update_priorities([1], [100])
    assert masses(replay).tolist() == [5, 5, 4]
    replay.add(episode(1))
    assert masses(replay).tolist() == [5, 5, 5]
