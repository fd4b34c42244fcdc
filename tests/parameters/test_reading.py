import json
import pickle
import textwrap
from pathlib import Path

import numpy as np
import pytest

from swath.errors import InputError
from swath.files.documents import Document, parse_value
from swath.files.writing import write_document
from swath.parameters.draws import Draws
from swath.parameters.plan import Criteria, merge_plans
from swath.parameters.reading import parse_plan, read_plan

pytestmark = pytest.mark.filterwarnings("error")

TABLE = {
    "measure": "reward",
    "thresholds": [10, 20],
    "min_lesson_length": 5,
    "signal_smoothing": True,
    "parameters": {"gap": [1, 2, 3], "wind": [0.0, 0.0, 0.5]},
}
EVERYTHING = """
resampling-interval: 5e3
wait_for_reset: yes
episode_length: {constant: 200}
mode: euler
mass: {gaussian: [1, .2], min_value: 0.1, seed: 4}
track:
  curriculum:
    - name: flat
      values: {slope: 0, bumps: {choice: [true, false]}}
      completion-criteria: {behavior: Rover, measure: "statistics:fmean", threshold: 2, info_keys: [cost]}
    - values: {slope: {multirange-uniform: [[1, 2], [3, 4]]}}
"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="p.yaml"):
        Path(name).write_text(content if isinstance(content, str) else json.dumps(content, indent="\t"))
        return read_plan(name)

    return read


def values_in(plan, *lessons):
    draws = Draws(plan, 0, [0])
    draws.set_lessons(lessons)
    return draws.for_env(0)


@pytest.mark.parametrize(
    "value",
    [
        "{sampler-type: uniform, min_value: 0.5, max_value: 2}",
        "{sampler_type: Uniform, max-value: 2e0, min-value: '.5'}",
        "{sampler_type: uniform, sampler_parameters: {min_value: 5e-1, max_value: 2, seed: -1}}",
        "{uniform: {min_value: 0.5, max_value: 2}}",
    ],
)
def test_every_form_of_a_sampler_means_the_same(read, value):
    assert read(f"length: {value}") == read("length: {uniform: [0.5, 2]}")


@pytest.mark.parametrize("key", ["resampling-interval", "resampling_duration", "episode-length"])
def test_every_spelling_of_the_interval_is_read(read, key):
    plan = read(f"{key}: 5_000\nmass: 1")
    assert (plan.interval, plan.wait_for_reset, plan.names) == (5000, False, ("mass",))


def test_ml_agents_defaults_apply_with_a_warning(read):
    with pytest.warns(UserWarning, match=r"p.yaml:3: .*mean is missing; using ML-Agents' default, 1.0"):
        plan = read("a:\n  sampler_type: gaussian\n  sampler_parameters: {st_dev: 0}")
    assert values_in(plan, 0) == {"a": 1.0}


def test_a_legacy_curriculum_moves_its_parameters_together(read):
    plan = read(TABLE, "Rover.v2.json")
    (curriculum,) = plan.curricula
    assert curriculum.name == "Rover"
    assert curriculum.lessons[1].criteria == Criteria("reward", 20, 5, signal_smoothing=True, require_reset=True)
    assert values_in(plan, 2) == {"gap": 3, "wind": 0.5}


def test_later_layouts_of_a_legacy_curriculum_mean_the_same(read):
    expected = read(TABLE, "Rover.json")
    assert read({"Rover": TABLE}) == read({"curriculum": {"Rover": TABLE}}) == expected
    with pytest.warns(UserWarning, match="not used: behaviors"):
        assert read({"behaviors": {"Rover": {"trainer": "ppo", "curriculum": TABLE}}}) == expected


def test_a_folder_gives_a_curriculum_for_each_file(read):
    Path("lessons").mkdir()
    with pytest.raises(InputError, match=r"no \.json"):
        read_plan("lessons")
    read(TABLE, "lessons/Rover.json")
    read(TABLE | {"parameters": {"fog": [0, 1, 2]}}, "lessons/Drone.json")
    for junk in ("._Rover.json", "Rover.json.meta"):
        Path("lessons", junk).write_bytes(b"\0\5\26")
    assert values_in(read_plan("lessons"), 1, 0) == {"fog": 1, "gap": 1, "wind": 0}


@pytest.mark.parametrize("section", ["environment_parameters", "parameter-randomization"])
def test_a_trainer_file_says_which_sections_are_not_used(read, section):
    with pytest.warns(UserWarning, match="not used: behaviors, engine_settings"):
        plan = read({"behaviors": {"Rover": {"max_steps": 10}}, "engine_settings": {}, section: {"mass": 2}})
    assert plan == read("mass: 2")


def test_a_swath_config_is_read_without_a_warning(read):
    config = "env: CartPole-v1\nenvironment_parameters:" + textwrap.indent(EVERYTHING, "  ")
    assert read(config) == read(EVERYTHING)


def test_a_lesson_keeps_the_values_that_it_leaves_out(read):
    plan = read(EVERYTHING)
    assert plan.names == ("episode_length", "mode", "mass", "slope", "bumps")
    assert values_in(plan, 0, 0, 0, 1)["bumps"] in (True, False)
    assert plan.support("slope") == [(0, 0), (1, 2), (3, 4)]


@pytest.mark.parametrize("content", [EVERYTHING, TABLE])
def test_a_plan_survives_its_config_and_pickling(read, content):
    plan = read(content)
    assert read(write_document(plan.to_config())) == plan == pickle.loads(pickle.dumps(plan))


def test_numpy_values_from_python_become_plain_ones():
    plan = parse_plan(Document({"a": np.float32(0.5), "b": {"choice": np.arange(2)}, "c": {"uniform": (0, 1)}}))
    assert parse_plan(Document(parse_value(write_document(plan.to_config())))) == plan


def test_a_plan_without_parameters_is_false():
    assert not any(parse_plan(Document(data)) for data in (None, {}, {"resampling-interval": 5}))


def test_a_later_sampler_and_interval_win(read):
    plan = merge_plans(read("episode-length: 5\na: 1\nb: 1"), read("episode-length: 9\na: 2"), read("c: 3"))
    assert (plan.interval, values_in(plan, 0, 0, 0)) == (9, {"a": 2, "b": 1, "c": 3})


@pytest.mark.parametrize("order", [1, -1])
def test_a_curriculum_wins_over_a_sampler_in_either_order(read, order):
    with pytest.warns(UserWarning, match="gap has both a curriculum and a sampler"):
        plan = merge_plans(*[read(TABLE), read("gap: 9\nfog: 7")][::order])
    assert values_in(plan, 0, 0) == {"gap": 1, "wind": 0, "fog": 7}


def test_a_later_curriculum_takes_only_the_shared_parameter(read):
    with pytest.warns(UserWarning, match="gap is in two curricula"):
        plan = merge_plans(read(TABLE), read(TABLE | {"parameters": {"gap": [7, 8, 9]}}), read("p: 5"))
    assert values_in(plan, 2, 0, 0) == {"wind": 0.5, "gap": 7, "p": 5}
    assert parse_plan(Document(plan.to_config())) == plan


def two_lessons(criteria):
    return f"a:\n curriculum:\n - value: 1\n   completion_criteria: {criteria}\n - value: 2"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("a:\n sampler-type: uniform\n min_value: 3\n max_value: 1", 3, "min_value 3 is above max_value 1"),
        ("a:\n sampler-type: uniform\n min_value: 3", 1, "missing max_value"),
        ("a:\n uniform: [1, 2]\n mean: 3", 3, "a.mean: unknown key"),
        ("a:\n uniform: [1, 2]\n min-value: 0", 3, "given twice"),
        ("a:\n uniform: [1, 2, 3]", 2, "too many"),
        ("a:\n sampler_type: uniform\n sampler_parameters: {}\n seeed: 1", 4, "unknown key"),
        ("a:\n sampler-type: unifrom", 2, "did you mean uniform"),
        ("a:\n gausian: [1, 2]", 2, "did you mean gaussian"),
        ("a:\n min_value: 1\n max_value: 2", 1, "missing sampler_type"),
        ("a:\n sampler-type: absent_module:Dice", 2, "no module absent_module"),
        ("a:\n sampler-type: math:pi", 2, "not a distribution"),
        ("a:\n gaussian:\n  mean: 1\n  st_dev: -1", 4, "st_dev: expected a number, 0 or more, but found -1"),
        ("a: {gaussian: [0, 0, 1, 2]}", 1, "too far outside"),
        ("a:\n multirange_uniform:\n - [1, 2]\n - [4, 3]", 4, "reversed"),
        ("a: {multirange_uniform: []}", 1, "expected a list of pairs"),
        ("a: {multirange_uniform: [1, 2]}", 1, r"multirange_uniform\[0\]: expected a list of pairs"),
        ("a:\n multirange_uniform:\n - [1, 2]\n - [4]", 4, r"uniform\[1\]: expected a list of pairs"),
        ("a:\n choice:\n - 1\n - [2]", 4, r"a.choice\[1\]: expected a list of one or more numbers"),
        ("a:\n choice: [1, 2]\n weights: [1, -1]", 3, r"a.weights\[1\]: .*0 or more, but found -1"),
        ("a: {choice: !set [1, 2]}", 1, "expected a list"),
        ("a: {uniform: [-9e307, 9e307]}", 1, "finite width"),
        ("a: {log_uniform: [0, 1]}", 1, "above 0"),
        ("a: {choice: []}", 1, "one or more"),
        ("a: {choice: [1, 2], weights: [1]}", 1, "list of 2 numbers"),
        ("a: {choice: [1, 2], weights: [0, 0]}", 1, "not all be 0"),
        ("a: {uniform: [true, 2]}", 1, "finite number"),
        *[(f"a: 1\nb: {bad}", 2, "finite number") for bad in (".nan", "-.inf", "NaN", "1e999")],
        ("a: 0,5", 1, "decimal point"),
        ("a: [1, 2]", 1, "such as {uniform"),
        ("a:", 1, "found nothing"),
        ("- a", 1, "expected a mapping"),
        ("", 1, "sets no environment parameters"),
        *[(f"a: 1\nepisode-length: {bad}", 2, "positive whole") for bad in (0, -5, 2.5, "true", "often")],
        ("episode-length: 5\nresampling-interval: 5", 2, "given twice"),
        ("resampling-intervall: 5", 1, "did you mean resampling_interval"),
        ("env: CartPole-v1\nenviroment_parameters: {a: 1}", 2, "did you mean environment_parameters"),
        ("wait_for_reset: maybe", 1, "true or false"),
        ("measure: reward\nthresholds: [1]\nparameters:\n a: [1, 2, 3]", 4, "1 thresholds need 2 values"),
        ("measure: progress\nthresholds:\n- 30\nparameters: {a: [1, 2]}", 3, "from 0 to 1"),
        ("measure: reward\nthreshold: [1]\nparameters: {a: [1, 2]}", 2, "did you mean thresholds"),
        ("a:\n curriculum: []", 2, "at least one lesson"),
        ("a:\n curriculum:\n - name: x", 3, "needs either value"),
        (two_lessons(""), 3, "missing completion_criteria"),
        (two_lessons("{treshold: 1}"), 4, "did you mean threshold"),
        (two_lessons("{measure: rewards}"), 4, "did you mean reward"),
        (two_lessons("{min_lesson_length: -1}"), 4, "0 or more"),
        (two_lessons("{}").replace("value: 2", "values: {b: 2}"), 5, "first lesson does not set b"),
    ],
)
def test_bad_input_is_refused_with_its_line(read, text, line, message):
    with pytest.raises(InputError, match=f"^p.yaml:{line}: .*{message}"):
        read(text)


def test_criteria_on_the_last_lesson_get_a_warning(read):
    with pytest.warns(UserWarning, match="p.yaml:6: .*never ends"):
        plan = read(two_lessons("{}") + "\n   completion_criteria: {}")
    assert plan.curricula[0].lessons[-1].criteria is None
