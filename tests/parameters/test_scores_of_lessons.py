"""A return in one lesson says nothing of another. Each episode here is one step, and pays its lesson's `size`."""

from parameters.dials import config, lessons

import swath
from swath.files.states import load_state


def plan(*sizes, episodes=40):
    return {"size": lessons(*sizes, threshold=-100, min_lesson_length=episodes)}


def test_the_best_policy_is_of_the_last_lesson_though_the_first_paid_more(tmp_path):
    swath.train(config(plan(9, 1, episodes=200), 400, fragment=100, checkpoint={"every": 100}), tmp_path)
    best = load_state(tmp_path / "best_policy.safetensors")
    assert (best["steps"], best["lessons"]) == (200, (1,))


def test_a_return_to_stop_at_counts_only_in_the_last_lesson(tmp_path):
    def steps_taken(name, *sizes):
        stop = swath.StopAtReturn(5, episodes=20)
        return swath.train(config(plan(*sizes), 100, fragment=20), tmp_path / name, hooks=[stop]).env_steps

    assert (steps_taken("easy first", 9, 1), steps_taken("good at last", 9, 6)) == (100, 60)


def test_patience_begins_afresh_in_each_lesson(tmp_path):
    run = swath.train(config(plan(9, 1, episodes=200), 0, fragment=50, stop={"steps": 900, "patience": 150}), tmp_path)
    assert (run.env_steps, run.stop_reason) == (450, "no improvement for 150 steps")
