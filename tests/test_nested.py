from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal

from swath import nested
from swath.errors import InputError

structures = st.recursive(
    st.sampled_from([(), (2,), (1, 3)]).map(np.ones),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(tuple) | st.dictionaries(st.sampled_from("abc"), parts, min_size=1)
    ),
    max_leaves=5,
)


def test_batch_adds_a_first_axis_to_every_leaf_and_keeps_dtypes():
    batched = nested.batch([{"x": np.uint8([1, 2]), "y": (3, True)}, {"y": (6, False), "x": np.uint8([4, 5])}])
    assert_equal(batched, {"x": np.array([[1, 2], [4, 5]]), "y": (np.array([3, 6]), np.array([True, False]))})
    assert (batched["x"].dtype, batched["y"][1].dtype) == (np.uint8, bool)


def test_batch_shares_no_memory_with_its_input():
    value = np.zeros(2)
    assert not np.shares_memory(nested.batch([value]), value)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(structures, st.integers(1, 4))
def test_unbatch_undoes_batch(structure, count):
    values = [nested.map_leaves(lambda leaf, i=i: leaf * i, structure) for i in range(count)]
    assert_equal(nested.unbatch(nested.batch(values)), values)


def test_named_tuples_keep_their_type():
    State = namedtuple("State", "h c")
    batched = nested.batch([State(1, 2), State(3, 4)])
    assert batched.c.tolist() == [2, 4]
    assert nested.unbatch(batched)[1].h == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([], "at least one"),
        ([{"x": 1}, {"y": 1}], "value 1 has"),
        ([(1, 2), (1,)], "value 1 has"),
        ([np.zeros(2), np.zeros(3)], "different shapes"),
    ],
)
def test_batch_refuses_values_that_do_not_match(values, message):
    with pytest.raises(InputError, match=message):
        nested.batch(values)


def test_unbatch_refuses_fields_of_different_lengths():
    with pytest.raises(InputError, match="common length"):
        nested.unbatch({"x": np.zeros(2), "y": np.zeros(3)})


def test_leaves_are_named_by_their_path_with_keys_sorted():
    value = {"b": (1, {"c": 2}), "a": 3, "absent": None}
    assert list(nested.named_leaves(value, "top")) == [("top.a", 3), ("top.b.0", 1), ("top.b.1.c", 2)]


def test_take_and_concatenate_work_along_the_first_axis():
    joined = nested.concatenate([{"x": (np.array([1, 2]),)}, {"x": (np.array([3]),)}])
    assert_equal(nested.take(joined, [2, 0]), {"x": (np.array([3, 1]),)})
