import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import swath
from swath import nested
from swath.envs.group import Spaces
from swath.policies.tabular import StateValues, TabularPolicy
from swath.policies.tiles import Tiling

WHOLE = [
    (Discrete(4, start=5), 4),
    (Tuple([Discrete(3), Discrete(2, start=-1)]), 6),
    (Dict(a=MultiDiscrete([2, 3], start=[1, 4]), b=MultiBinary(2)), 24),
    (Box(-1, 1, (2,), np.int8), 9),
]


@pytest.mark.parametrize(("space", "size"), WHOLE)
def test_each_whole_numbered_observation_has_a_row_of_its_own(space, size):
    tiling, rows = Tiling(space), np.arange(size)
    observations = tiling.observations(rows, None)
    assert tiling.size == size
    assert all(space.contains(each) for each in nested.unbatch(observations))
    np.testing.assert_array_equal(tiling(observations), rows[:, None])


def test_tuples_count_like_digits_and_a_mask_is_no_part_of_the_state():
    tiling = Tiling(Dict(observation=Tuple([Discrete(3), Discrete(4, start=5)]), action_mask=MultiBinary(2)))
    assert tiling.size == 12
    assert tiling(swath.batch([{"observation": (2, 6), "action_mask": np.array([0, 1])}])).tolist() == [[9]]


def test_nearer_points_share_more_tiles():
    rows = Tiling(Box(0, 8, (1,)), tilings=4, tiles=8)(np.array([[3.1], [3.2], [3.35], [3.6], [3.85], [4.1]]))
    assert (rows == rows[0]).sum(axis=1).tolist() == [4, 4, 3, 2, 1, 0]


def test_tilings_and_discrete_fields_never_share_rows():
    tiling = Tiling(Tuple([Discrete(2), Box(-1, 1, (2,))]), tilings=4, tiles=3)
    points = np.array(list(itertools.product(np.linspace(-1, 1, 25), repeat=2)))
    groups = [set(rows) for flag in (0, 1) for rows in tiling((np.full(len(points), flag), points)).T.tolist()]
    assert len(set.union(*groups)) == sum(map(len, groups))
    assert set.union(*groups) <= set(range(tiling.size))


def test_numbers_beyond_the_bounds_count_as_at_them():
    rows = Tiling(Box(-np.inf, np.inf, (1,)), bounds=[(-1, 1)])(np.array([[-1], [-1e30], [1], [1e30]]))
    assert rows[0].tolist() == rows[1].tolist() != rows[2].tolist() == rows[3].tolist()


@pytest.mark.parametrize(
    ("space", "observation", "cause"),
    [
        (Discrete(4, start=5), 4, "observation is 4, outside Discrete"),
        (Discrete(4, start=5), 9, "observation is 9, outside Discrete"),
        (Discrete(4), 1.5, "observation is 1.5, outside Discrete"),
        (Discrete(4), "1", "does not fit"),
        (Tuple([Discrete(3), Discrete(3)]), [1, 2], "observation.0 is missing"),
        (Tuple([Discrete(3), Discrete(2)]), (0, 2), "observation.1 is 2, outside Discrete"),
        (Box(-1, 1, (2,)), [0.0, np.nan], "nan"),
        (Box(-1, 1, (2,)), [0.0], "does not fit"),
    ],
)
def test_values_are_refused_for_what_is_no_observation(space, observation, cause):
    env = Spaces(space, Discrete(2))
    for table in TabularPolicy(env, Tiling(space)), StateValues(env, Tiling(space), None):
        with pytest.raises(swath.InputError, match=cause):
            table.values([observation, observation])


@pytest.mark.parametrize(
    ("space", "observations", "rows"),
    [
        (Dict(observation=Discrete(4), action_mask=MultiBinary(2)), [{"observation": 3}], [3]),
        (Discrete(4, start=1), np.array([2], np.uint64), [1]),
        (Box(0, 1, (1,)), [0.25, 0.75, np.inf], [2, 7, 10]),
    ],
)
def test_values_need_no_mask_and_no_exact_type(space, observations, rows):
    values = StateValues(Spaces(space, Discrete(2)), Tiling(space, tilings=1, tiles=10), None)
    values.table[:, 0] = np.arange(len(values.table))
    assert values.values(observations).tolist() == rows
