import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from swath.errors import InputError
from swath.files.documents import Document
from swath.parameters.draws import Draws, lesson_draws
from swath.parameters.reading import parse_plan

UNIT = {"uniform": [0, 1]}
LESSONS = {"curriculum": [{"value": UNIT, "completion_criteria": {}}, {"value": {"uniform": [5, 6]}}]}


def plan_of(**parameters):
    return parse_plan(Document(parameters))


def series(draws, index=0, name="a", count=300):
    return [draws.for_env(index)[name] for _ in range(count)]


def test_an_env_draws_the_same_in_every_layout_of_workers():
    plan = plan_of(a=UNIT)
    together = Draws(plan, 1, range(4))
    expected = [series(together, index) for index in range(4)]
    assert [series(Draws(plan, 1, [index])) for index in range(4)] == expected
    assert len(np.unique(expected)) == 1200


def test_other_parameters_and_their_lessons_change_no_draws():
    crowded = Draws(plan_of(b=LESSONS, a=UNIT), 0, [0])
    before = series(crowded, count=10)
    crowded.set_lessons((1, 0))
    assert before + series(crowded, count=290) == series(Draws(plan_of(a=UNIT), 0, [0]))


@pytest.mark.parametrize("value", [UNIT, UNIT | {"seed": 3}])
def test_parameters_are_not_correlated(value):
    draws = lesson_draws(plan_of(a=value, b=value), 2000, 0)
    assert abs(np.corrcoef(draws["a"], draws["b"])[0, 1]) < 0.07


def test_seeds_envs_and_generations_share_no_values():
    plan = plan_of(a=UNIT)
    keys = [(0, [0], 0), (1, [0], 0), (0, [1], 0), (0, [0], 1)]
    assert len(np.unique([series(Draws(plan, *key)) for key in keys])) == 1200


def test_a_samplers_own_seed_replaces_the_runs():
    plan = plan_of(a=UNIT | {"seed": 7}, b=UNIT | {"seed": -1})
    first, second = (lesson_draws(plan, 3, seed) for seed in (0, 1))
    assert first["a"] == second["a"]
    assert first["b"] != second["b"]


def test_a_new_lesson_applies_from_the_next_draw():
    draws = Draws(plan_of(a=LESSONS), 0, [0])
    assert max(draws.for_env(0)["a"], draws.for_period(0)["a"]) < 1
    draws.set_lessons((1,))
    assert min(draws.for_env(0)["a"], draws.for_period(0)["a"]) >= 5
    with pytest.raises(InputError, match="do not fit"):
        draws.set_lessons((2,))


def test_every_worker_computes_the_same_draw_for_a_period():
    plan = plan_of(a=UNIT, resampling_interval=10)
    steady, restarted = Draws(plan, 0, [0]), Draws(plan, 0, [5, 6], generation=2)
    expected = [steady.for_period(period)["a"] for period in range(300)]
    assert [restarted.for_period(period)["a"] for period in (299, 3, 3)] == [expected[k] for k in (299, 3, 3)]
    assert len(set(expected)) == 300
    assert lesson_draws(plan, 300, 0) == {"a": expected}


def test_draws_continue_from_a_saved_state():
    plan = plan_of(a=LESSONS)
    draws, resumed = Draws(plan, 0, [2, 3], generation=1), Draws(plan, 0, [2, 3])
    draws.set_lessons((1,))
    series(draws, 1, count=130)
    resumed.set_state(json.loads(json.dumps(draws.get_state())))
    assert [series(resumed, 0), series(resumed, 1)] == [series(draws, 0), series(draws, 1)]


def test_an_empty_plan_draws_nothing():
    assert Draws(plan_of(), 0, [0]).for_env(0) == {}


def test_a_fresh_worker_draws_the_same_and_imports_no_heavy_library():
    script = """
import pickle, sys
from swath.parameters import draws
print(draws.lesson_draws(pickle.load(sys.stdin.buffer), 2, 0))
assert not {"pydantic", "ruamel.yaml", "mujoco"} & set(sys.modules)
"""
    plan = plan_of(a=LESSONS)
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(plan))
    assert output.decode().strip() == str(lesson_draws(plan, 2, 0))
