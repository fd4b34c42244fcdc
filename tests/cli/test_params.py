import json
import os
import subprocess
import sys

import pytest
from parameters.dials import Dial, lessons
from typer.testing import CliRunner

import swath
from swath.cli import app
from swath.files.writing import write_document
from swath.reports.plans import histogram

PLAN = {"size": lessons({"uniform": [2, 3]}, 9, threshold=0.5, min_lesson_length=20), "label": {"choice": ["a", "b"]}}


@pytest.fixture
def params(tmp_path):
    def invoke(plan, *options):
        (tmp_path / "plan.yaml").write_text(plan if isinstance(plan, str) else write_document(plan))
        return CliRunner().invoke(app, ["params", str(tmp_path / "plan.yaml"), *options], catch_exceptions=False)

    return invoke


def test_json_has_the_first_lessons_draws_that_an_env_with_that_seed_gets(params):
    draws = json.loads(params(PLAN, "--draw", "5", "--seed", "3", "--json").stdout)
    with swath.Sampler(swath.WorkerFactory(Dial, seed=3, parameters=PLAN), swath.RandomPolicy()) as sampler:
        episodes = sampler.sample(episodes=5).finished()
    assert draws == {name: [episode.parameters[name] for episode in episodes] for name in PLAN}


def test_lessons_are_listed_with_their_criteria_and_a_histogram_of_every_draw(params):
    lines = params(PLAN | {"resampling-interval": 5000}, "--draw", "300").stdout.splitlines()
    assert lines[0].startswith("One draw serves all envs for 5,000 steps.")
    assert lines[2:5] == [
        "size: a curriculum of 2 lessons",
        "  0. Lesson0: until reward is above 0.5, after at least 20 episodes",
        "    size: uniform(min_value=2, max_value=3)",
    ]
    assert sum(int(line.split()[-1]) for line in lines[5:15]) == 300
    assert lines[15:17] == ["  1. Lesson1: to the end", "    size: 9"]


@pytest.mark.parametrize(
    ("values", "first", "last"),
    [
        ([*range(101), *[0] * 10], f"0 to 10 {'#' * 40} 20", f"90 to 100 {'#' * 22} 11"),
        (["b", "a", "b", 2], f"2 {'#' * 20} 1", f"b {'#' * 40} 2"),
        ([f"level{n:02}" for n in range(60)], "level00 # 1", f"(others) {'#' * 40} 40"),
        ([1000 + n / 1000 for n in range(31)], f"1000 to 1000.003 {'#' * 30} 3", f"1000.027 to 1000.03 {'#' * 40} 4"),
    ],
)
def test_a_histograms_bars_are_in_proportion(values, first, last):
    lines = [" ".join(line.split()) for line in histogram(values, "#")]
    assert (lines[0], lines[-1]) == (first, last)


def test_text_is_shown_as_text(params):
    output = params('"[bold]x": {choice: ["[/red]", "a\\e[2Jb"]}').stdout
    assert all(part in output for part in ("[bold]x: choice", "[/red]  █", "a\\x1b[2Jb  █"))
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a: 1\nb: {uniform: [3, 1]}", [], "plan.yaml:2: b.uniform[0]: min_value 3 is above max_value 1"),
        ("", [], "plan.yaml"),
        ("a: 1", ["--draw", "0"], "--draw"),
        ("a: 1", ["--seed", "-1"], "--seed"),
    ],
)
def test_bad_input_exits_with_2_and_prints_no_result(params, text, options, message):
    result = params(text, *options, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_it_needs_no_env_no_framework_and_no_unicode_terminal(tmp_path):
    (tmp_path / "run.yaml").write_text("env: Absent-v0\nenvironment_parameters: {größe: {uniform: [1, 2]}}")
    command = [sys.executable, "-X", "importtime", "-m", "swath", "params", str(tmp_path / "run.yaml")]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "#" * 40 in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"numpy", "jax", "torch", "matplotlib", "gymnasium"} == {"numpy"}


def test_a_file_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "plan.yaml").write_text("mass: 3")
    assert json.loads(CliRunner().invoke(app, ["params", "~/plan.yaml", "--draw", "1", "--json"]).stdout) == {
        "mass": [3]
    }
