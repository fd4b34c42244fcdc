import json
import math

import pytest

from swath.errors import InputError
from swath.files.documents import Document
from swath.parameters.curricula import LessonTeacher
from swath.parameters.draws import Draws
from swath.parameters.reading import parse_plan


def lessons(count=5, **criteria):
    criteria = {"threshold": 0.8, "min_lesson_length": 10} | criteria
    earlier = [{"value": index, "completion_criteria": criteria} for index in range(count - 1)]
    return {"curriculum": [*earlier, {"value": count - 1}]}


def curriculum_of(**parameters):
    return LessonTeacher(parse_plan(Document(parameters)))


def play(curriculum, returns, progress=0.0, began=None, measures=None):
    for episode_return in returns:
        curriculum.record(episode_return, began or curriculum.lessons, measures)
    return curriculum.advance(progress)


def test_one_lucky_episode_does_not_advance():
    assert not play(curriculum_of(a=lessons()), [0] * 9 + [1])


def test_ten_good_episodes_advance_one_lesson_and_give_their_evidence():
    curriculum = curriculum_of(a=lessons(require_reset=True))
    assert not play(curriculum, [1] * 9)
    (advance,) = play(curriculum, [1])
    assert str(advance) == "a: lesson 0 -> 1 (Lesson1), as reward 1 is above 0.8 after 10 episodes"
    assert advance.require_reset
    assert not curriculum.advance(0.0)
    assert curriculum.lessons == (1,)


def test_only_the_latest_episodes_are_measured():
    assert play(curriculum_of(a=lessons()), [0] * 100 + [1] * 10)


def test_a_measure_equal_to_the_threshold_does_not_advance():
    assert not play(curriculum_of(a=lessons(threshold=1)), [1] * 10)


def test_episodes_begun_in_an_old_lesson_count_only_for_curricula_that_stayed():
    curriculum = curriculum_of(a=lessons(), fixed=1, b=lessons(min_lesson_length=20))
    play(curriculum, [1] * 10)
    assert curriculum.lessons == (1, 0, 0)
    play(curriculum, [1] * 10, began=(0, 0, 0))
    assert curriculum.lessons == (1, 0, 1)


def test_smoothing_starts_at_the_first_value():
    assert not play(curriculum_of(a=lessons(threshold=-160)), [-200] * 10)


def test_smoothing_moves_with_new_episodes_and_not_with_checks():
    curriculum = curriculum_of(a=lessons())
    play(curriculum, [0] * 10)
    assert not play(curriculum, [1] * 10)
    assert not any(curriculum.advance(0.0) for _ in range(5))
    assert play(curriculum, [1])[0].value == 0.25 * 0.75 + 0.75


def test_progress_waits_for_the_minimum_length():
    curriculum = curriculum_of(a=lessons(measure="progress", threshold=0.5))
    assert not play(curriculum, [0] * 9, progress=0.9)
    assert not play(curriculum, [0], progress=0.5)
    assert play(curriculum, [], progress=0.51)


def test_reward_needs_an_episode_even_without_a_minimum_length():
    curriculum = curriculum_of(a=lessons(min_lesson_length=0, threshold=-1))
    assert not play(curriculum, [math.nan])
    assert play(curriculum, [0])


def test_the_last_lesson_never_ends():
    curriculum = curriculum_of(a=lessons(count=2))
    assert [len(play(curriculum, [1] * 10)) for _ in range(3)] == [1, 0, 0]


def test_a_value_from_the_info_can_be_the_measure():
    curriculum = curriculum_of(a=lessons(measure="info:is_success", signal_smoothing=False))
    assert curriculum.plan.info_keys == ("is_success",)
    with pytest.warns(UserWarning, match="no number 'is_success'"):
        assert not play(curriculum, [9] * 10)
    assert not play(curriculum, [9] * 10, measures={"is_success": False})
    assert play(curriculum, [0] * 9, measures={"is_success": True})[0].value == 0.9


def test_a_function_can_be_the_measure():
    def worst(episodes):
        return min(each.episode_return - each.measures["cost"] for each in episodes)

    curriculum = curriculum_of(a=lessons(measure=worst, info_keys=["cost"], signal_smoothing=False))
    assert curriculum.plan.info_keys == ("cost",)
    assert not play(curriculum, [1] + [9] * 9, measures={"cost": 1})
    assert play(curriculum, [3], measures={"cost": 1})[0].value == 2


def test_a_resumed_curriculum_has_its_lesson_and_its_count():
    curriculum, resumed = curriculum_of(a=lessons(), b=1), curriculum_of(b=1, a=lessons())
    for count in (10, 10, 10, 7):
        play(curriculum, [1] * count)
    resumed.set_state(json.loads(json.dumps(curriculum.get_state())))
    draws = Draws(resumed.plan, 0, [0])
    draws.set_lessons(resumed.lessons)
    assert draws.for_env(0)["a"] == 3
    assert not play(resumed, [1] * 2)
    assert play(resumed, [1])[0].episodes == 10


def test_a_state_that_does_not_fit_the_plan_is_refused():
    curriculum = curriculum_of(a=lessons())
    play(curriculum, [1] * 10)
    with pytest.raises(InputError, match="saved in lesson 1, but ends at 0"):
        curriculum_of(a=lessons(count=1)).set_state(curriculum.get_state())
    with pytest.raises(InputError, match="saved curricula"):
        curriculum_of(b=lessons()).set_state(curriculum.get_state())
