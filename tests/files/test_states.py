import dataclasses
import json
import os
import pickle
import stat
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from swath.errors import DamagedFileError, InputError
from swath.files import atomic, references
from swath.files.states import can_save, load_state, save_state

DTYPES = st.sampled_from([bool, np.uint8, np.int32, np.int64, np.uint64, np.float16, np.float32, np.float64])
KEYS = st.sampled_from(["", "a", "a/b", "b", "array", "dict", "0", "__metadata__", 0, (1, "a"), None]) | st.text()
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    DTYPES.map(np.dtype).flatmap(arrays.from_dtype),
    arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)).map(np.transpose),
)
STATES = st.recursive(LEAVES, lambda x: st.lists(x) | st.lists(x).map(tuple) | st.dictionaries(KEYS, x), max_leaves=8)


def exactly(value):
    if isinstance(value, dict):
        return [(key, exactly(part)) for key, part in value.items()], dict
    if isinstance(value, list | tuple):
        return [exactly(part) for part in value], type(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes(), value.dtype, value.shape, type(value)
    return repr(value)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("states") / "state.safetensors"


@given(STATES)
def test_state_comes_back_with_the_same_types_and_bits(file, state):
    save_state(file, state)
    assert exactly(load_state(file)) == exactly(state)


def test_arrays_are_named_by_their_place_for_other_readers(file):
    save_state(file, {"weights": {"bias": np.arange(2)}, "steps": 3})
    assert {name: x.tolist() for name, x in safetensors.numpy.load_file(file).items()} == {"weights/bias": [0, 1]}


def test_an_array_of_objects_and_a_generators_state_survive(file):
    rng = np.random.default_rng(0)
    save_state(file, (np.array([{"a": 1}, None], object), rng.bit_generator.state))
    objects, state = load_state(file)
    assert (objects.dtype, objects.tolist(), state) == (object, [{"a": 1}, None], rng.bit_generator.state)


@pytest.mark.parametrize("value", [{1}, b"bytes", object(), len])
def test_other_objects_are_refused_by_place_and_the_old_file_stays(file, value):
    save_state(file, "old")
    with pytest.raises(InputError, match="cannot save hooks/0"):
        save_state(file, {"hooks": [value]})
    assert (can_save([value]), load_state(file)) == (False, "old")


def test_no_cut_or_changed_byte_is_read_as_another_state(file):
    save_state(file, state := {"a": np.arange(3.0), "b": np.ones((1, 2), np.int8), "steps": 1234})
    data = file.read_bytes()
    for at in range(len(data)):
        file.write_bytes(data[:at])
        with pytest.raises(DamagedFileError, match=file.name):
            load_state(file)
        file.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        try:
            assert exactly(load_state(file)) == exactly(state)
        except InputError as error:
            assert isinstance(error, DamagedFileError) or data[:at].endswith(b'"format_version":"')


@pytest.mark.parametrize(
    "data", [pickle.dumps({"a": 1}), safetensors.numpy.save({"a": np.ones(1)})], ids=["pickle", "foreign"]
)
def test_a_file_of_another_kind_is_refused(file, data):
    file.write_bytes(data)
    with pytest.raises(DamagedFileError, match="not a Swath file"):
        load_state(file)


def test_a_newer_format_is_refused_and_is_not_called_damaged(file):
    safetensors.numpy.save_file({}, file, metadata={"format_version": "99"})
    with pytest.raises(InputError, match=r"format version 99.*upgrade") as caught:
        load_state(file)
    assert not isinstance(caught.value, DamagedFileError)


def test_a_saved_file_is_as_readable_as_any_other(tmp_path):
    before = os.umask(0o022)
    try:
        save_state(tmp_path / "state", 1)
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == 0o644


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    atomic.write_text(path := tmp_path / "a.txt", "old")
    with pytest.raises(KeyboardInterrupt), atomic.replacing(path) as temporary:
        temporary.write_text("ne")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@dataclasses.dataclass
class Part:
    size: int = 1


@pytest.mark.parametrize("part", [Part(3), json.dumps])
def test_a_described_part_is_built_again(part):
    assert references.build(json.loads(json.dumps(references.describe(part))), "part", {}) == part


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("prat", "did you mean part"),
        ({"part": {"sise": 2}}, "did you mean size"),
        ({"part": 2}, "expected a name"),
        ({"json:dumps": {"indent": 2}}, "takes no arguments"),
        (references.describe(lambda: None), "lives only in Python"),
        (references.describe(Part(object())), "lives only in Python"),
    ],
)
def test_a_bad_reference_says_what_is_wrong(reference, message):
    with pytest.raises(InputError, match=message):
        references.build(reference, "part", {"part": Part})


def test_a_path_is_described_as_text_and_a_numpy_function_as_a_part():
    described = references.describe({"file": Path("models/arm.xml"), "sizes": np.arange(2), "squash": np.tanh})
    assert (described["file"], described["sizes"]) == ("models/arm.xml", [0, 1])
    assert described["squash"] in ("numpy:tanh", "<python> ufunc")  # an older NumPy's has no name
