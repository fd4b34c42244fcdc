"""Curricula from ML-Agents' files advance as they would there."""

import json

import pytest
from parameters.dials import config, lessons
from parameters.test_curriculum import play
from parameters.test_in_training import Episodes, train
from typer.testing import CliRunner

import swath
from swath.cli import app
from swath.files.writing import write_document
from swath.parameters.curricula import LessonTeacher
from swath.parameters.draws import lesson_draws
from swath.parameters.reading import read_plan
from swath.sampling.updates import as_plan
from swath.training.hooks.lessons import FollowCurriculum

pytestmark = pytest.mark.filterwarnings("ignore:.*not used")
OLD_TRAINER_FILE = """
default: {trainer: ppo, batch_size: 256, max_steps: 1.0e5, time_horizon: 32, summary_freq: 500}
RoverLearning: {normalize: true}
"""


def short_then_long(behavior="Dial"):
    criteria = {"behavior": behavior, "threshold": 0.8, "signal_smoothing": False}
    steps = [{"value": n, "completion_criteria": criteria | {"min_lesson_length": n}} for n in (1, 100)]
    return {"curriculum": [*steps, {"value": 500}]}


def two_curricula():
    return {
        name: lessons(1, 2, behavior="Dial", threshold=0.8, min_lesson_length=length)
        for name, length in (("size", 4), ("boost", 8))
    }


@pytest.fixture
def trainer_file(tmp_path):
    def write(parameters):
        file = tmp_path / "trainer.yaml"
        file.write_text(write_document({"behaviors": {"Dial": {"max_steps": 9}}, "environment_parameters": parameters}))
        return file

    return write


def test_the_mean_spans_the_largest_length_of_the_same_behavior(trainer_file):
    curriculum = LessonTeacher(read_plan(trainer_file({"a": short_then_long()})))
    assert not play(curriculum, [0] * 99 + [1])
    assert not play(curriculum, [1] * 79)
    assert play(curriculum, [1])[0].value == 0.81

    parameters = {"a": short_then_long("Other"), "b": lessons(1, 2, behavior="Dial", threshold=0.8)}
    assert [each.track for each in play(LessonTeacher(read_plan(trainer_file(parameters))), [0] * 99 + [1])] == ["b"]


def test_an_advance_clears_all_evidence_and_episodes_under_way_do_not_count(trainer_file):
    curriculum = LessonTeacher(read_plan(trainer_file(two_curricula())))
    assert [each.track for each in play(curriculum, [1] * 7)] == ["size"]
    assert not play(curriculum, [1] * 8, began=(0, 0))
    assert not play(curriculum, [1] * 7)
    assert play(curriculum, [1])[0].episodes == 8


def test_a_run_keeps_the_rules_of_its_file_and_a_config_has_its_own(trainer_file, tmp_path):
    train(config(str(file := trainer_file(two_curricula())), 4), tmp_path / "run")
    file.unlink()
    swath.resume(tmp_path / "run", 16, hooks=[episodes := Episodes()])
    assert episodes.of("boost") == [1] * 8 + [2] * 4
    assert train(config(two_curricula(), 12), tmp_path / "own").of("boost") == [1] * 8 + [2] * 4


def test_a_state_of_the_first_format_keeps_the_rules_that_it_had(trainer_file):
    hook, again = (FollowCurriculum(read_plan(trainer_file({"a": short_then_long()})), ["default"]) for _ in range(2))
    standing = {"lesson": 0, "episodes": 0, "checked": 0, "value": None, "recent": []}
    hook.set_state({"curriculum": {"a": standing}, "advances": []})
    again.set_state(hook.get_state())
    assert play(again.curriculum, [0] * 99 + [1])


def test_an_older_curriculum_counts_the_policy_that_its_file_is_named_after(tmp_path):
    table = {"measure": "reward", "thresholds": [0.5], "parameters": {"gap": [1, 2]}}
    (tmp_path / "chaser.json").write_text(json.dumps(table))
    curriculum = LessonTeacher(read_plan(tmp_path))
    for policy, advances in (("runner", 0), ("chaser", 1)):
        curriculum.record(1, (0,), None, policy, ["runner", "chaser"])
        assert len(curriculum.advance(0)) == advances


@pytest.mark.parametrize(
    ("intervals", "drawn", "support"),
    [([[3, 3]], {3}, [(3, 3)]), ([[3, 3], [5, 5]], {3, 5}, [(3, 3), (5, 5)]), ([[3, 3], [5, 6]], {5}, [(5, 6)])],
)
def test_an_interval_without_width_is_drawn_only_if_all_are_so(intervals, drawn, support):
    plan = as_plan({"a": {"sampler_type": "multirangeuniform", "sampler_parameters": {"intervals": intervals}}})
    assert (set(map(int, lesson_draws(plan, 100, 0)["a"])), plan.support("a")) == (drawn, support)


@pytest.mark.parametrize("text", [OLD_TRAINER_FILE, "behaviors: {Rover: {trainer_type: ppo}}"])
@pytest.mark.parametrize("command", ["params", "train --env CartPole-v1", "train --env CartPole-v1 --sampler"])
def test_a_trainer_file_without_parameters_is_named_as_such(tmp_path, text, command):
    (file := tmp_path / "trainer_config.yaml").write_text(text)
    result = CliRunner().invoke(app, [*command.split(), str(file)])
    assert result.exit_code == 2
    assert "trainer file of ML-Agents" in result.stderr and "as a Swath config" in result.stderr
