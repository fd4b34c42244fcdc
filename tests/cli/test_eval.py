import json
import shlex
import shutil
from xml.etree import ElementTree

import matplotlib
import matplotlib.image
import numpy as np
import pytest
from parameters.dials import Tagged, config, lessons
from typer.testing import CliRunner

import swath
from swath.cli import app
from swath.reports.heat_maps import OUTLINE


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It ends in the second of three lessons. An episode pays size + 10 * boost, and noise below 0.001."""
    sizes = lessons({"uniform": [1, 2]}, {"uniform": [2, 3]}, 9, min_lesson_length=8)
    settings = config({"size": sizes}, 12, kwargs={"steps": 1, "noise": 0.001})
    return swath.train(settings, out=tmp_path_factory.mktemp("run")).folder


def evaluate(folder, options="", status=0):
    result = CliRunner().invoke(app, ["eval", str(folder), *shlex.split(options)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in options and not status else result


def drawn_texts(grid, path):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        swath.save_heat_map(grid, path / "map.svg")
    return [each.text for each in ElementTree.parse(path / "map.svg").iter("{http://www.w3.org/2000/svg}text")]


def outlined_cells(path):
    return (path / "map.svg").read_text().count(f"fill: none; stroke: {OUTLINE}") - 1  # the key has one too


def test_eval_plays_the_lesson_that_the_run_reached_and_repeats_with_its_seed(run):
    result = evaluate(run, "--episodes 5 --json")
    assert len(result["returns"]) == 5
    assert all(2 <= each <= 3.001 for each in result["returns"])
    assert result["return_mean"] == pytest.approx(np.mean(result["returns"]))
    assert result == evaluate(run, "--episodes 5 --json") != evaluate(run, "--episodes 5 --seed 1 --json")
    assert "over 20 episodes" in evaluate(run).stdout


def test_an_argument_of_the_env_that_no_file_can_hold_is_asked_for_and_not_passed_as_text(tmp_path):
    class Label:
        pass

    env = {
        "id": "parameters.dials:Dial",
        "kwargs": {"steps": 1},
        "wrappers": [{"parameters.dials:Tagged": {"tag": Label()}}],
    }
    swath.train(config({}, 4, env=env), out=tmp_path / "wrapper")
    assert "Label lives only in Python" in evaluate(tmp_path / "wrapper", status=2).stderr

    env = {"id": Tagged, "kwargs": {"tag": [Label()]}}
    swath.train(config({}, 4, env=env), out=tmp_path / "env")
    assert "Label lives only in Python" in evaluate(tmp_path / "env", status=2).stderr
    assert swath.evaluate(tmp_path / "env", 1, env=env).returns == [1]


def test_a_grid_plays_every_combination_on_the_same_seeds(run):
    result = evaluate(run, "--grid size=5e-1,2.5,9 --grid boost=0,1 --episodes 3 --json")
    cells = result["grid"]
    assert [tuple(cell["parameters"].values()) for cell in cells] == [(s, b) for s in (0.5, 2.5, 9) for b in (0, 1)]
    assert [cell["return_mean"] for cell in cells] == pytest.approx([0.5, 10.5, 2.5, 12.5, 9, 19], abs=0.001)
    noise = np.array([cell["returns"] for cell in cells]) % 0.5
    np.testing.assert_allclose(noise, [noise[0]] * 6, atol=1e-6)
    assert np.diff(np.sort(noise[0])).min() > 1e-5
    assert result["returns"] == [each for cell in cells for each in cell["returns"]]
    # The last lesson was never reached, and boost was trained at the env's default.
    assert result["trained_ranges"] == {"size": [[1, 2], [2, 3]], "boost": [[0, 0]]}
    assert [cell["trained"] for cell in cells] == [False, False, True, False, False, False]
    assert result["heat_map"] == str(run / "heat_map.png")
    assert matplotlib.image.imread(result["heat_map"]).shape[0] > 200


def test_the_table_has_a_row_for_each_cell_and_the_trained_range(run):
    rows = [" ".join(line.split()) for line in evaluate(run, "--grid size=2,7 --episodes 1").stdout.splitlines()]
    assert rows[:4] == ["size return deviation episodes trained", "2 2 0 1 yes", "7 7 0 1", "Trained on: size 1 to 3"]


def test_text_stays_text_in_json_tables_and_pictures(run, tmp_path):
    labels = ["$\\frac$", "[/bold]", "a: b", "null", "4 #5", "01"]
    option = shlex.quote(f"label={','.join(labels[:-1])},'01'")
    cells = evaluate(run, f"--grid {option} --episodes 1 --json")["grid"]
    assert [cell["parameters"]["label"] for cell in cells] == labels
    table = evaluate(run, f"--grid {option} --episodes 1").stdout
    assert all(label in table for label in labels)
    assert set(labels) < set(drawn_texts(swath.evaluate_grid(run, {"label": labels}, 1), tmp_path))


def test_a_samplers_episodes_are_sorted_into_ranges_that_skip_its_gaps(run, tmp_path):
    (tmp_path / "held_out.yaml").write_text("resampling-interval: 1\nsize: {multirange_uniform: [[2, 4], [10, 12]]}")
    result = evaluate(run, f"--sampler {tmp_path}/held_out.yaml --json")
    assert [each["size"] for each in result["parameters"]] == pytest.approx(result["returns"], abs=0.0011)
    assert len(set(result["returns"])) == sum(len(cell["returns"]) for cell in result["bins"]) == 200
    ranges = [cell["parameters"]["size"] for cell in result["bins"]]
    assert ranges == [[2, 3], [3, 4], [10, 11], [11, 12]]
    for (low, high), cell in zip(ranges, result["bins"], strict=True):
        assert all(low <= each <= high + 0.001 for each in cell["returns"])
    assert [cell["trained"] for cell in result["bins"]] == [True, False, False, False]


def test_a_grid_wins_over_drawn_parameters_which_are_the_same_in_each_cell(run):
    drawn = {"size": 50, "boost": {"uniform": [1, 2]}}
    small, large = swath.evaluate_grid(run, {"size": np.array([1, 2])}, 4, parameters=drawn).cells
    assert all(11 <= each <= 21.001 for each in small.returns)
    assert np.subtract(large.returns, small.returns) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("grid", "texts", "outlined"),
    [
        ({"size": [2]}, {"2", "(trained: 1 to 3)"}, 1),
        ({"size": [7, 8]}, {"in the trained range (no cell is)"}, 0),
        ({"size": [1, 3, 4], "boost": [0, 5]}, {"51", "53", "54", "boost", "(trained: 0)"}, 2),
        ({"size": [1, 4], "boost": [0, 5], "label": ["plain", "x"]}, {"54", "label = x (trained: plain)"}, 1),
        ({"size": [1, 4], "boost": [0, 5], "steps": range(1, 14)}, {"mean over the other parameters", "52.5"}, 3),
    ],
)
def test_the_heat_map_shows_returns_and_outlines_the_trained_cells(run, tmp_path, grid, texts, outlined):
    assert texts <= set(drawn_texts(swath.evaluate_grid(run, grid, 1), tmp_path))
    assert outlined_cells(tmp_path) == outlined


def test_a_run_on_a_vector_env_is_evaluated_on_single_ones(tmp_path):
    swath.train(config({}, 8, env={"id": "CartPole-v1", "vector": True}, preset="none"), out=tmp_path)
    default, frail = swath.evaluate_grid(tmp_path, {"x_threshold": [2.4, 1e-9]}, 2).cells
    assert (default.trained, frail.trained, frail.returns) == (True, False, [1, 1])
    assert "length must be above 0, but is -1" in evaluate(tmp_path, "--grid length=1,-1", 2).stderr


@pytest.mark.parametrize(
    ("name", "message"), [("absent/map.png", "its folder does not exist"), ("map.pngg", "did you mean png")]
)
def test_a_heat_map_with_a_hopeless_path_is_bad_input(run, tmp_path, name, message):
    with pytest.raises(swath.InputError, match=message):
        swath.save_heat_map(swath.evaluate_grid(run, {"size": [2]}, 1), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_picture_that_cannot_be_written_does_not_cost_the_results(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("*.png"))
    (folder / "heat_map.png").mkdir()
    result = evaluate(folder, "--grid size=2 --episodes 1")
    assert "warning: cannot write" in result.stderr
    assert "Evaluation: return 2" in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--grid size", "expected --grid name=value,value"),
        ("--grid size=1,,2", "expected --grid name=value,value"),
        ("--grid =1", "expected --grid name=value,value"),
        ("--grid size=1 --grid size=2", "size is given twice"),
        ("--grid size=1,1.0", "size=1.0 twice"),
        ("--grid size=1,.inf", "must be a finite number"),
        ("--grid size=1,nan", "must be a finite number"),
        ("--grid size=1,abc", "size must be a number, but is 'abc'"),
        ("--grid sise=1", "did you mean size?"),
        ("--grid size=1 --episodes 0", "episodes must be a whole number"),
        ("--sampler absent.yaml", "absent.yaml"),
        (" ".join(f"--grid {name}=0,1,2,3,4,5,6,7,8,9" for name in "abcde"), "100,000 cells"),
    ],
)
def test_bad_input_exits_with_2_and_prints_no_result(run, options, message):
    result = evaluate(run, f"{options} --json", 2)
    assert result.stdout == ""
    assert message in result.stderr
