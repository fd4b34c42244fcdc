import enum
import json
import sys
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from swath.errors import InputError
from swath.files.documents import Document, parse_value, read_document
from swath.files.imports import import_object
from swath.files.writing import is_writable, write_document

CLEAN = "# café\nenv: CartPole-v1\nalgorithm:\n  rate: 1e-3\n  sizes:\n    - 64\n    - 32\n"
DATA = {"env": "CartPole-v1", "algorithm": {"rate": 0.001, "sizes": [64, 32]}}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="a.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document(name)

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding",
    ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"],
)
def test_encodings_and_newlines_change_neither_data_nor_lines(read, encoding, newline):
    document = read(CLEAN.replace("\n", newline).encode(encoding))
    assert document.data == DATA
    assert document.where("algorithm", "sizes", 1) == "a.yaml:7"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(": ", ":\t").replace("\n", "\t\n\t\n"),
        CLEAN.replace("- ", "-\t").replace("\n", "\t# note\n\t# note\n"),
        f"%YAML 1.1\n---\n{CLEAN}...\n",
        f"---\n{CLEAN}---\n",
        f"```yaml\n{CLEAN}```\n",
        f"{CLEAN}\x1a",
        '{\n\t"env":"CartPole-v1",\n\t"algorithm":\t{"rate":1E-3,"sizes":[64,32,]}\n}',
        '\t{"env"\t:\t"CartPole-v1", # a\n"algorithm": {"rate": 1e-3\t, "sizes": [64,32]}}\t\n\t',
    ],
)
def test_files_as_people_type_them_read_like_clean_ones(read, text):
    assert read(text).data == DATA


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            ("1e-3", 0.001),
            ("30e6", 3e7),
            ("5_000", 5000),
            (".3", 0.3),
            ("-2.", -2.0),
            ("010", 10),
            (".5e3", 500.0),
            ("0x1F", 31),
        ],
        *[("True", True), ("null", None), ("no", "no"), ("'1'", "1"), ("!!str 1", "1"), ("1.2.3", "1.2.3")],
        *[("2024-01-02", "2024-01-02"), ("pkg.envs:Maze-v0", "pkg.envs:Maze-v0"), ('"a\tb"', "a\tb")],
        ("{uniform: [.1, 2e0], url: 'a://b'}", {"uniform": [0.1, 2.0], "url": "a://b"}),
    ],
)
def test_a_value_means_the_same_in_a_file_and_on_the_command_line(read, text, value):
    assert repr(parse_value(text)) == repr(read(f"key: {text}").data["key"]) == repr(value)


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("{a: ./*.csv, b: ./x*/y, c: 3}", {"a": "./*.csv", "b": "./x*/y", "c": 3}),
        ("[//host/share, /*/x, a // b]", ["//host/share", "/*/x", "a // b"]),
        ('a: "1\xa0kg\u200b\u3000"', {"a": "1\xa0kg\u200b\u3000"}),
        ("a: 1\xa0kg # it's\xa0“so”", {"a": "1\xa0kg"}),
        ("it's: 'x\ty'\nb: \"x\n  y\tz\"\nc: x \ty", {"it's": "x\ty", "b": "x y\tz", "c": "x \ty"}),
        ("a: |\n  x\ty\xa0\n  \tz\n  ```\n", {"a": "x\ty\xa0\n\tz\n```\n"}),
        ("a: [=, <<, 1_, -_, 0b1, 1:30, it’s]", {"a": ["=", "<<", "1_", "-_", "0b1", "1:30", "it’s"]}),
        ('{"a": /*.csv, "b": /x*/y, "c": //host/share}', {"a": "/*.csv", "b": "/x*/y", "c": "//host/share"}),
        ('a: "x\x85 \u2028 y\ufffd" # \u2029b: 2\nc: “so” I said', {"a": "x\x85 \u2028 y\ufffd", "c": "“so” I said"}),
        ('a: |\t# c\n x\nb: !!str\t1\nc: x\n\t\n y\nd: "\\\t"', {"a": "x\n", "b": "1", "c": "x\ny", "d": "\t"}),
        ("a: !!timestamp 2024-01-02", {"a": date(2024, 1, 2)}),
        ("a: &x 1\nb: &x 2\nc: *x", {"a": 1, "b": 2, "c": 2}),
        (json.dumps({"a": "😀 /* b */ \udc80"}), {"a": "😀 /* b */ \udc80"}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_valid_yaml_means_what_the_specification_says(read, text, data):
    assert read(text).data == parse_value(text) == data


def test_a_stray_byte_in_a_comment_changes_no_value(read):
    assert read("a: données\n".encode() + b"# \xe9\nb: 2 # \x81").data == {"a": "données", "b": 2}


def test_a_json_file_may_have_comments(read):
    text = '// it\'s mine\n{"a": "x//y", /* a\nb */"b": [1/**/, true // c\n],\n//"d": 3,\n"e": 1e-3//\n}// c'
    document = read(text, "a.JSON")
    assert document.data == {"a": "x//y", "b": [1, True], "e": 0.001}
    assert document.where("e") == "a.JSON:6"


def test_long_runs_of_quotes_and_digits_are_read(read):
    """Any pattern that backtracks over these would take hours."""
    assert read("# " + '\\"' * 100_000 + f"\na: {'1' * 200_000}x").data == {"a": "1" * 200_000 + "x"}


def test_a_broken_value_is_quoted_in_its_error():
    with pytest.raises(InputError, match=r"cannot read the value '\[1, 2'"):
        parse_value("[1, 2")


@pytest.mark.parametrize("text", ["", "\n", "# nothing\n", "---\n"])
def test_an_empty_file_is_an_empty_mapping(read, text):
    assert read(text).data == {}


def test_anchors_and_merge_keys_give_separate_copies(read):
    document = read("a: &a {x: [1], y: 2}\nb: &b {y: 3, z: 4}\nc:\n  z: 5\n  <<: [*a, *b]\nd: *a\n")
    assert document.data["c"] == {"x": [1], "y": 2, "z": 5}
    assert document.data["d"]["x"] is not document.data["a"]["x"]
    assert (document.where("c", "y"), document.where("c", "z")) == ("a.yaml:1", "a.yaml:4")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "3: duplicate key a; it is also on line 1"),
        ('{"a": 1,\n"a": 2}', "2: duplicate key a"),
        ("a: 1\n---\nb: 2\n", "3: a second document"),
        ("a: 1\nb: !!python/name:math.pi\n", "2: the tag !!python/name:math.pi"),
        ("a: !!int x\n", "1: the tag !!int"),
        ("a: 1\nb: [1, 2\n", "2: not valid YAML"),
        ("a:\n\tb: 1\n", "2: a tab indents"),
        ("a: *b\n", "1: .*undefined alias 'b'"),
        ("a: &a\n  - *a\n", "1: .*an alias contains itself"),
        ("a: {{b}}\n", "1: a key must be a name"),
        ("a:\n  <<: 1\n", "2: .*expected a mapping or list of mappings"),
        ("<<: {b: 1}\na: 1\na: 2\n", "3: duplicate key a"),
        ("a: 1\n\tb: 2\n", "2: a tab indents"),
        ("a:\n  \t- 1\n", "2: a tab indents"),
        ('a: 1\nb: "\\UFFFFFFFF"', "2: not valid YAML"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "2: this is not text"),
        ("a: 1\nb: données".encode("cp1252"), "2: the byte 0xe9 is not UTF-8 text; save the file in UTF-8"),
        ("a: 1\n'é': 2".encode("cp1252"), "2: the byte 0xe9"),
        ("a: 1\nb: 2".encode("utf-16") + b"x", " this is not UTF-16"),
        ("a: ```b\n", "1: not valid YAML"),
        ("a:\n\xa0\xa0b: 1\n", "2: .* has a no-break space.*retype"),
        *[(f"a: 1\n{line}\n", "2: .* no-break space") for line in ("b:\xa01", "b: 1\xa0", "b: 1\xa0# c", "\xa0")],
        ("a:\n  -\xa01\n", "2: .* no-break space"),
        ("a:\n  - 1\n  -\xa02\n", "3: .* no-break space"),
        ("a: 1\u200b0", "1: .* zero width space"),
        ("a: “b”", "1: .* left double quotation mark.*straight quotes"),
        *[(f"a: {number}", "1: .* minus sign") for number in ("−1", "1e−3")],
        ('// mine\n{"a":1}', "1: YAML reads this comment as text; .* name the file .json"),
        *[
            (f'{{"a": 1,\n{line}\n}}', "2: YAML reads this comment")
            for line in ('//"b": 2', '"b": [/* c */ 2]', '"b": 2//')
        ],
        ("a: !tuple 4", "1: .*expected a sequence"),
        ("a: !set [[1]]", "1: the tag !set cannot take"),
        ("a: !date 2024-13-01", "1: the tag !date cannot take"),
        ("a: 1\n!tuple [[1]]: 2", "2: a key must be"),
        ("a: !!python/object/apply:math.sqrt [4]", "1: the tag .* is not supported"),
        *[
            (f"a: !array {{{fields}}}", "1: the tag !array cannot take")
            for fields in (
                "data: [1]",
                "dtype: int8, data: [1.5]",
                "dtype: int8, data: [300]",
                "dtype: bool, data: [no]",
                "dtype: float32, data: [1e50]",
                "dtype: float32, data: [null]",
                "dtype: object, data: [1]",
                "dtype: U100000000, data: [a]",
                "dtype: '(100000000,)f8', data: [1]",
                "dtype: int8, data: [!range [1000000000000]]",
                "dtype: int8, data: [1], shape: [1000000000000]",
                "dtype: int8, data: [1], shape: !range [1000000000000]",
                "dtype: int8, data: !array {dtype: int8, data: [], shape: [1000000000000, 0]}",
            )
        ],
    ],
)
def test_bad_files_are_refused_with_their_line(read, content, message):
    with pytest.raises(InputError, match=f"^a.yaml:{message}"):
        read(content)


def test_missing_files_and_folders_are_named(read):
    read("")
    for path, message in [
        ("a.yml", "did you mean a.yaml"),
        ("b/a.yaml", "no such folder: b"),
        (".", "folder"),
    ]:
        with pytest.raises(InputError, match=message):
            read_document(path)


def chain(width, length):
    links = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]\n" for n in range(length))
    return "a0: &a0 x\n" + "".join(links)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\n" * 300_000, "over 1 MB"),
        ("[" * 100_000, "nested over 50"),
        (chain(9, 20), "aliases expand"),
        (chain(1, 60), "nested over 50"),
        ("- " * 10_000, "nested over 50"),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
            "aliases expand",
        ),
    ],
    ids=["large", "deep", "wide aliases", "deep aliases", "deep blocks", "merges"],
)
def test_oversized_files_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_section_keeps_its_lines_and_a_missing_key_takes_its_parents(read):
    section = read(CLEAN).section("algorithm")
    assert section.where("rate") == "a.yaml:4"
    assert str(section.error(("absent", 2), "wrong")) == "a.yaml:3: wrong"
    assert str(Document(DATA).section("algorithm").error(("rate",), "wrong")) == "wrong"


tricky = st.sampled_from(["1e3", "null", "a: b", "a:b", "- x", "<<", " ", "\xa0", "“a”", "a // b", "\t😀", "\udc80"])
scalars = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), tricky, st.binary()),
    *(st.complex_numbers(allow_nan=False), st.dates(), st.datetimes().map(lambda at: at.replace(fold=0))),
    *(st.timedeltas(), st.builds(range, st.integers(), st.integers()), st.builds(Path, st.text() | tricky)),
)
keys = st.recursive(scalars, lambda inner: st.lists(inner).map(tuple) | st.frozensets(inner), max_leaves=3)
trees = st.recursive(
    keys | st.sets(keys, max_size=3),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


def typed(value):
    if isinstance(value, dict):
        return [(typed(key), typed(part)) for key, part in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), frozenset(map(typed, value))
    return type(value), tuple(map(typed, value)) if isinstance(value, list | tuple) else repr(value)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(trees)
def test_written_values_read_back_equal_and_of_the_same_types(data):
    assert typed(parse_value(write_document(data))) == typed(data)
    assert is_writable(data)


dtypes = ["bool", "uint8", "uint64", ">i4", "float16", "float32", "float64", "complex64", "S3", "M8[ns]", "m8[s]"]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(arrays.arrays(st.sampled_from(dtypes), arrays.array_shapes(min_dims=0, min_side=0, max_side=3)))
def test_arrays_keep_their_dtype_and_shape(array):
    np.testing.assert_array_equal(parse_value(write_document(array.T)), array.T, strict=True)
    assert is_writable(array)


@pytest.mark.parametrize(
    "value",
    [
        *(np.float32(0.1), np.float64(2), np.int8(-3), np.True_, np.complex128(1j), np.str_("a"), np.str_("")),
        *(np.datetime64("2024-01-02"), float("nan"), -0.0, 5e-324, "k" * 2000, (1, ("k" * 2000,))),
        *(datetime(2024, 1, 2, tzinfo=UTC), datetime(2024, 1, 2, tzinfo=timezone(timedelta(hours=2)))),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_value_survives_a_file_as_a_key_and_at_depth(read, value):
    data = {"a": [{value: {value: value}}, ({value: [value]},)]}
    assert typed(read(write_document(data)).data) == typed(data)
    assert is_writable(data)


def nest(depth, width=1):
    return [nest(depth - 1, width)] * width if depth else 0


def test_only_what_comes_back_exactly_is_writable():
    loop = []
    loop.append(loop)
    subclasses = [type("Own", (kind,), {})() for kind in (str, int, float, list, dict, tuple, set, bytes)]
    for value in [
        *(namedtuple("Cell", "x y")(1, 2), OrderedDict(a=1), enum.IntEnum("Side", "left").left, *subclasses),
        *(enum.StrEnum("Side", "left").left, object(), len, PurePosixPath("a"), bytearray(b"a"), "\ud83d\ude00"),
        *(np.array([None]), np.zeros(1, "i4,i4"), np.ma.array([1]), np.ones(1, np.longdouble)),
        *(datetime(2024, 1, 2, fold=1), 10**5000, loop, nest(50), nest(30, 9), "é" * 600_000),
        np.broadcast_to(0.0, (10**6, 10**6)),
    ]:
        assert not is_writable({"a": value})
    assert is_writable([nest(49), np.array(["ab", ""]), range(10**30)])


def test_tags_can_be_typed_by_hand():
    text = "[!!python/tuple [4, 0], !!set {a}, !range [3], !path 12, !date 2024-01-02, !array {dtype: f4, data: [[1]]}]"
    expected = [(4, 0), {"a"}, range(3), Path("12"), date(2024, 1, 2), np.ones((1, 1), np.float32)]
    assert typed(parse_value(text)) == typed(expected)


def test_written_documents_look_like_typed_ones():
    data = {"a": {"b": [1, 2.5], "c": "m:C"}, "d": [{"e": None, "f": {}}, (4, 0)]}
    assert write_document(data) == "a:\n  b: [1, 2.5]\n  c: m:C\nd:\n  - e: null\n    f: {}\n  - !tuple [4, 0]\n"


def test_objects_are_imported_from_the_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    (tmp_path / "garden_maze.py").write_text("class Maze:\n    size = 3\n")
    (tmp_path / "needy_maze.py").write_text("import absent_hedge\n")
    assert import_object("garden_maze:Maze.size") == 3
    for name, message in {
        "garden_maze:Mase": "did you mean Maze",
        "garden_mase:Maze": "did you mean garden_maze",
        "json.decodr:x": "did you mean decoder",
        "needy_maze:Maze": "needs absent_hedge",
        "garden_maze.py:Maze": "named without .py",
        "garden_maze": "expected module:name",
    }.items():
        with pytest.raises(InputError, match=message):
            import_object(name)
