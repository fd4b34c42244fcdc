import json
import logging
import warnings

import numpy as np
import pytest
from parameters.dials import config, lessons
from typer.testing import CliRunner

import swath
from swath.cli import app
from swath.files.writing import write_document


class Episodes(list):
    def on_episode_end(self, run, episode):
        self.append(episode)

    def of(self, name):
        return [episode.parameters[name] for episode in self]


def train(settings, out, *hooks, **options):
    episodes = Episodes()
    swath.train(settings, out=out, hooks=[episodes, *hooks], **options)
    return episodes


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_ten_good_episodes_advance_one_lesson_and_the_evidence_is_logged(tmp_path, caplog):
    caplog.set_level(logging.INFO, "swath")
    plan = {"size": lessons(1, 2, 3, threshold=0.8, min_lesson_length=10)}
    assert train(config(plan, 25, fragment=5), tmp_path).of("size") == [1] * 10 + [2] * 10 + [3] * 5
    evidence = [
        (each["env_steps"], each["new"], each["value"], each["episodes"]) for each in lines(tmp_path / "lessons.jsonl")
    ]
    assert evidence == [(10, 1, 1, 10), (20, 2, 2, 10)]
    assert [line["lesson/size"] for line in lines(tmp_path / "metrics.jsonl")] == [0, 1, 1, 2, 2]
    assert "step 10: size: lesson 0 -> 1 (Lesson1), as reward 1 is above 0.8 after 10 episodes" in caplog.text


def test_nine_failures_and_a_success_do_not_advance(tmp_path):
    def pay_once(run):
        run.sampler.publish(env_update={"size": float(run.env_steps == 9)})

    plan = {"size": 0, "label": lessons("easy", "hard", threshold=0.8, min_lesson_length=10)}
    episodes = train(config(plan, 12, fragment=1), tmp_path, pay_once)
    assert [episode.return_ for episode in episodes] == [0] * 9 + [1, 0, 0]
    assert set(episodes.of("label")) == {"easy"}


def test_smoothing_does_not_flatter_a_negative_return(tmp_path):
    plan = {"size": lessons(-200, 0, threshold=-160, signal_smoothing=True)}
    assert train(config(plan, 12), tmp_path).of("size") == [-200] * 12


@pytest.mark.parametrize(
    ("require_reset", "sizes", "advances"),
    [(False, [1, 1, 2, 2, 3], [4, 12]), (True, [1, 2, 3, 3], [4, 8])],
)
def test_an_episode_under_way_finishes_uncounted_unless_a_reset_is_required(tmp_path, require_reset, sizes, advances):
    plan = {"size": lessons(1, 2, 3, min_lesson_length=1, require_reset=require_reset)}
    assert train(config(plan, 16, kwargs={"steps": 3}), tmp_path).of("size") == sizes
    assert [each["env_steps"] for each in lines(tmp_path / "lessons.jsonl")] == advances


def test_each_parameter_follows_its_own_measure(tmp_path):
    plan = {
        "size": lessons(1, 2, measure="progress", threshold=0.3),
        "label": lessons("a", "b", measure="info:twice", threshold=3),
        "boost": lessons(0, 1, measure=len, threshold=15, min_lesson_length=16),
    }
    seen = [tuple(episode.parameters.values()) for episode in train(config(plan, 20), tmp_path)[::4]]
    assert seen == [(1, "a", 0), (1, "a", 0), (2, "a", 0), (2, "b", 0), (2, "b", 1)]


def test_a_run_saved_in_lesson_three_with_seven_episodes_needs_three_more(tmp_path):
    plan = {"size": lessons(1, 2, 3, 4, 5, min_lesson_length=10)}
    train(config(plan, 37, fragment=1), tmp_path)
    swath.resume(tmp_path, 42, hooks=[episodes := Episodes()])
    assert episodes.of("size") == [4, 4, 4, 5, 5]
    assert [each["env_steps"] for each in lines(tmp_path / "lessons.jsonl")] == [10, 20, 30, 40]


@pytest.mark.parametrize(
    ("backend", "timing", "require_reset"),
    [("local", {}, True), ("local", {"resampling-interval": 5}, False), ("process", {}, False)],
)
def test_lessons_and_draws_survive_a_resume_bit_for_bit(tmp_path, backend, timing, require_reset):
    values = [{"uniform": [low, low + 1]} for low in range(1, 5)]
    sizes = lessons(*values, min_lesson_length=6, signal_smoothing=True, require_reset=require_reset)
    plan = {"size": sizes, "boost": {"gaussian": [1, 0.1]}} | timing

    def settings(steps, backend):
        return config(plan, steps, 2, kwargs={"steps": 3}, sampling={"workers": 2, "backend": backend}, horizon=128)

    whole = train(settings(128, "local"), tmp_path / "whole")
    parts = train(settings(32, backend), tmp_path / "parts")  # which ends on an advance
    for total in (48, 128):
        assert swath.resume(tmp_path / "parts", total, hooks=[parts]).inexact_resume is None
    assert parts == whole
    assert whole[-1].lessons == (3, 0)
    assert lines(tmp_path / "parts" / "lessons.jsonl") == lines(tmp_path / "whole" / "lessons.jsonl")
    weights = [swath.load_policy(tmp_path / name).get_weights() for name in ("whole", "parts")]
    np.testing.assert_equal(*weights)


def test_evaluation_plays_whole_episodes_of_the_present_lesson(tmp_path):
    plan = {"size": lessons(1, 2, min_lesson_length=1), "resampling-interval": 12}
    run = swath.train(config(plan, 8, kwargs={"steps": 3}, evaluation={"episodes": 16}), out=tmp_path)
    assert run.evaluation.returns == swath.evaluate(tmp_path).returns == [2] * 16


def test_ml_agents_files_train_together_and_the_curriculum_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.yaml").write_text(write_document(config({}, 8)))
    (tmp_path / "sampler.yaml").write_text(
        "resampling-interval: 100\n"
        "size: {sampler-type: uniform, min_value: 50, max_value: 60}\n"
        "boost: {sampler-type: uniform, min_value: 1, max_value: 2}\n"
    )
    (tmp_path / "lessons").mkdir()
    table = {"measure": "reward", "thresholds": [5], "min_lesson_length": 4, "parameters": {"size": [1, 2]}}
    (tmp_path / "lessons" / "DialBrain.json").write_text(json.dumps(table))
    result = CliRunner().invoke(app, "train run.yaml --sampler sampler.yaml --curriculum lessons --out run")
    assert result.exit_code == 0, result.output
    assert "warning: size has both a curriculum and a sampler; the curriculum wins" in result.stderr
    swath.resume("run", 12, hooks=[episodes := Episodes()])
    assert episodes.of("size") == [2] * 4
    (boost,) = set(episodes.of("boost"))
    assert 1 < boost < 2


def test_a_whole_trainer_file_trains_and_says_what_is_not_used(tmp_path):
    plan = {"size": lessons(1, 2, behavior="Dial", measure="progress", threshold=0.4)}
    file = tmp_path / "trainer.yaml"
    file.write_text(write_document({"behaviors": {"Dial": {"max_steps": 9}}, "environment_parameters": plan}))
    flags = ["--env", "parameters.dials:Dial", "--steps", "32", "--out", str(tmp_path / "run")]
    for setting in ("framework=torch", "sampling.fragment_length=1", "logging.tensorboard=false"):
        flags += ["--set", setting]
    result = CliRunner().invoke(app, ["train", str(file), *flags])
    assert "not used: behaviors" in result.stderr
    assert "return 2 over" in result.stdout


@pytest.mark.parametrize(
    ("env", "parameters", "message"),
    [
        ("CartPole-v1", {"lenght": 1}, r"run.yaml:\d+: lenght: .* did you mean length\? It has: .*force_mag"),
        ("FrozenLake-v1", {"slip": 1}, "takes no environment parameters"),
        ({"id": "ALE/Pong-v5", "vector": True}, {"length": 1}, "takes no environment parameters"),
        (
            "CartPole-v1",
            {"length": {"uniform": [-0.001, 2]}},
            r"run.yaml:\d+: .*above 0, but uniform.* can draw -0.001",
        ),
        ("CartPole-v1", {"length": {"gaussian": [0.5, 0.1]}}, "can draw -0.1; bound it with min_value"),
        ("CartPole-v1", {"length": lessons(1, 2, 0)}, r"curriculum\[2\].value: length must be above 0, but is 0"),
        ("CartPole-v1", {"kinematics_integrator": {"choice": ["euler", "rk4"]}}, "can draw 'rk4'"),
        ("CartPole-v1", {"length": lessons(1, 2, measure="progress")}, "measures progress.* set stop.steps or horizon"),
    ],
)
def test_what_could_not_work_is_refused_before_anything_is_written(tmp_path, env, parameters, message):
    (tmp_path / "run.yaml").write_text(
        write_document(config(parameters, 8, env=env, preset="none", stop={"episodes": 1}))
    )
    with pytest.raises(swath.InputError, match=message):
        swath.train(tmp_path / "run.yaml", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "length", [{"uniform": [0, 2]}, {"gaussian": [0.5, 0.05]}, {"gaussian": [0.5, 9], "min_value": 0}]
)
def test_a_range_that_only_touches_the_impossible_is_taken(length):
    factory = swath.WorkerFactory("CartPole-v1", parameters={"length": length})
    with swath.Sampler(factory, swath.RandomPolicy()) as sampler:
        assert min(episode.parameters["length"] for episode in sampler.sample(episodes=3).finished()) > 0


@pytest.mark.parametrize(("waits", "warned"), [(False, True), (True, False)])
def test_an_interval_that_lets_no_episode_run_its_course_is_warned_of(tmp_path, waits, warned):
    plan = {"length": 1, "resampling-interval": 25, "wait_for_reset": waits}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        train(config(plan, 8, envs=4, env="CartPole-v1", preset="none"), tmp_path)
    assert any("ends every episode within 25 steps" in str(each.message) for each in caught) == warned


def test_an_interval_that_leaves_a_run_few_draws_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="leaves this run only 2 of the parameters' draws"):
        train(config({"size": 1, "resampling-interval": 12}, 8, envs=4, horizon=96), tmp_path)


def test_a_measure_that_returns_no_number_is_named(tmp_path):
    with pytest.raises(swath.InputError, match=r"the measure .*lambda.* must return one number, not None"):
        swath.train(config({"size": lessons(1, 2, measure=lambda episodes: None)}, steps=8), out=tmp_path)
