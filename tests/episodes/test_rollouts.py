import numpy as np

import swath
from swath.episodes.rollouts import pack_rollouts


def test_a_rollout_ends_at_its_first_termination_and_is_otherwise_truncated():
    observations = 10 * np.arange(3) + np.arange(4)[:, None]  # of rollout b at time t: 10 b + t
    terminations = np.array([[False, True, False], [False, False, False], [False, True, True]])
    acted = {"actions": -observations[:-1]}
    columns, chunks = pack_rollouts(
        np.arange(3), {"observations": observations}, acted, observations[1:] / 2, terminations
    )
    episodes = swath.EpisodeBatch(columns, chunks).episodes()
    assert [list(each.observations) for each in episodes] == [[0, 1, 2, 3], [10, 11], [20, 21, 22, 23]]
    assert [list(each.actions) for each in episodes] == [[0, -1, -2], [-10], [-20, -21, -22]]
    assert [list(each.rewards) for each in episodes] == [[0.5, 1, 1.5], [5.5], [10.5, 11, 11.5]]
    assert [(each.is_terminated, each.is_truncated) for each in episodes] == [
        (False, True),
        (True, False),
        (True, False),
    ]
