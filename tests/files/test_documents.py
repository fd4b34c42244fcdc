import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swath.errors import InputError
from swath.files.documents import Document, parse_value, read_document, write_document
from swath.files.imports import import_object

CLEAN = "# café\nenv: CartPole-v1\nalgorithm:\n  rate: 1e-3\n  sizes:\n    - 64\n    - 32\n"
DATA = {"env": "CartPole-v1", "algorithm": {"rate": 0.001, "sizes": [64, 32]}}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "a.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document("a.yaml")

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
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace(": ", ":\t").replace("\n", "\t\n\t\n"),
        CLEAN.replace("CartPole-v1", "“CartPole-v1”"),
        f"---\n{CLEAN}---\n",
        f"```yaml\n{CLEAN}```\n",
        '{\n\t"env":"CartPole-v1",\n\t"algorithm":\t{"rate":1E-3,"sizes":[64,32,]}\n}',
        '// it\'s mine\n{"env": "CartPole-v1", /* a\nb */"algorithm": {"rate": 1e-3, "sizes": [64,32]}}// c',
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
            ("−1", -1),
        ],
        *[("True", True), ("null", None), ("no", "no"), ("'1'", "1"), ("!!str 1", "1"), ("1.2.3", "1.2.3")],
        *[("2024-01-02", "2024-01-02"), ("pkg.envs:Maze-v0", "pkg.envs:Maze-v0"), ('"a\tb"', "a\tb")],
        ("{uniform: [.1, 2e0], url: 'a://b'}", {"uniform": [0.1, 2.0], "url": "a://b"}),
    ],
)
def test_a_value_means_the_same_in_a_file_and_on_the_command_line(read, text, value):
    assert repr(parse_value(text)) == repr(read(f"key: {text}").data["key"]) == repr(value)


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
        ("a: 1\n---\nb: 2\n", "2: a second document"),
        ("a: 1\nb: !!python/name:math.pi\n", "2: the tag !!python/name:math.pi"),
        ("a: !!int x\n", "1: the tag !!int"),
        ("a: 1\nb: [1, 2\n", "2: not valid YAML"),
        ("a:\n\tb: 1\n", "2: a tab indents"),
        ("a: *b\n", r"1: the alias \*b has no anchor"),
        ("a: &a\n  - *a\n", r"2: the alias \*a contains itself"),
        ("a: {{b}}\n", "1: a key must be a name"),
        ("a:\n  <<: 1\n", "2: << takes a mapping"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "2: this is not text"),
        (b"a: 1\n\x81\x8d", "2: this is not text"),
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
    ],
    ids=["large", "deep", "wide aliases", "deep aliases"],
)
def test_oversized_files_are_refused_quickly(read, text, message):
    start = time.process_time()
    with pytest.raises(InputError, match=message):
        read(text)
    assert time.process_time() - start < 2


def test_a_section_keeps_its_lines_and_a_missing_key_takes_its_parents(read):
    section = read(CLEAN).section("algorithm")
    assert section.where("rate") == "a.yaml:4"
    assert str(section.error(("absent", 2), "wrong")) == "a.yaml:3: wrong"
    assert str(Document(DATA).section("algorithm").error(("rate",), "wrong")) == "wrong"


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
tricky = st.sampled_from(["1e3", "null", "a: b", "a:b", "- x", "<<", " ", "\xa0", "“a”", "a // b", "\t😀", "it's"])
keys = st.text(max_size=8) | tricky | st.integers()
trees = st.recursive(scalars | tricky, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.dictionaries(keys, trees, max_size=3))
def test_written_documents_read_back_equal(data):
    assert parse_value(write_document(data)) == data


def test_written_documents_look_like_typed_ones():
    data = {"a": {"b": (1, 2.5), "c": "m:C"}, "d": [{"e": None, "f": {}}, "g"]}
    assert write_document(data) == "a:\n  b: [1, 2.5]\n  c: m:C\nd:\n  - e: null\n    f: {}\n  - g\n"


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
