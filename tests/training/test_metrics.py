import gymnasium
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training.small_runs import checkpoints, counting, metrics, small, small_ppo, toy

import swath


def test_the_mean_return_is_null_until_an_episode_ends(tmp_path):
    swath.train(small(counting(lengths=[10, 4]), steps=32), tmp_path)
    fields = ("env_steps", "episodes", "episode_return_mean", "episode_length_mean")
    assert [[line[key] for key in fields] for line in metrics(tmp_path)] == [[16, 0, None, None], [32, 4, 32.5, 7]]


def test_the_mean_return_covers_the_last_hundred_episodes(tmp_path):
    env = counting(lengths=[2] * 50 + [1] * 60, reward=1)
    run = swath.train(small(env, steps=160, sampling={"envs_per_worker": 1}), tmp_path)
    assert (run.episodes, run.return_mean) == (110, 1.4)


def test_ppo_logs_its_diagnostics_and_where_the_time_went(tmp_path):
    run = swath.train(small_ppo(), tmp_path)
    *_, before, line = metrics(tmp_path)
    assert line == run.metrics
    for key in ("kl", "clip_fraction", "explained_variance", "policy_loss", "value_loss", "entropy", "learning_rate"):
        assert isinstance(line[key], float), key
    spent = line["seconds"] - before["seconds"]
    assert sum(line[f"{part}_seconds"] for part in ("sampling", "learning", "other")) == pytest.approx(spent, abs=1e-3)
    assert line["steps_per_second"] * spent == pytest.approx(16, rel=0.1)


def test_values_logged_between_lines_are_averaged_and_those_not_finite_are_null(tmp_path):
    def note(run):
        run.log({"my/steps": run.env_steps}, odd=float("nan"), absent=None)

    swath.train(small(steps=112, logging={"every": 48}), tmp_path, hooks=[note])
    lines = metrics(tmp_path)
    assert [(line["env_steps"], line["my/steps"]) for line in lines] == [(48, 32), (96, 80), (112, 112)]
    assert lines[0]["odd"] is None
    assert "absent" not in lines[0]


def test_chosen_values_of_the_last_info_are_logged_in_training_and_evaluation(tmp_path):
    run = swath.train(small(toy(length=5), logging={"info_keys": ["t"]}, evaluation={"episodes": 2}), tmp_path)
    assert run.metrics["info/t"] == run.metrics["evaluation_info/t"] == 5


def test_an_info_key_that_never_came_is_warned_of(tmp_path, caplog):
    swath.train(small(toy(), logging={"info_keys": ["tt"]}), tmp_path)
    assert "did you mean t?" in caplog.text


def test_an_info_value_that_is_no_number_is_named(tmp_path):
    with pytest.raises(swath.InputError, match="word is 'hello'"):
        swath.train(small(toy(), logging={"info_keys": ["word"]}), tmp_path)


def test_tensorboard_reads_the_metrics_and_drops_those_that_a_resume_replaced(tmp_path):
    swath.train(small(logging={"tensorboard": True}, checkpoint={"every": 32}), tmp_path)
    checkpoints(tmp_path)[64].unlink()
    swath.resume(tmp_path, 80)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for key in ("update", "seconds", "learning_rate"):
        expected = [(line["env_steps"], pytest.approx(line[key])) for line in metrics(tmp_path)]
        assert [(event.step, event.value) for event in events.Scalars(key)] == expected


def test_a_metrics_file_that_was_cut_mid_line_does_not_block_resuming(tmp_path):
    swath.train(small(steps=32), tmp_path)
    (file := tmp_path / "metrics.jsonl").write_bytes(file.read_bytes()[:-20])
    swath.resume(tmp_path, 64)
    assert [line["env_steps"] for line in metrics(tmp_path)] == [16, 48, 64]


def test_a_hook_cannot_overwrite_the_axes_of_the_metrics(tmp_path):
    with pytest.raises(swath.InputError, match="its own seconds"):
        swath.train(small(), tmp_path, hooks=[lambda run: run.log(seconds=1)])


def test_a_run_stands_for_its_folder_and_gives_its_history(tmp_path):
    run = swath.train(small(), tmp_path)
    assert [line["env_steps"] for line in run.history] == [16, 32, 48, 64]
    assert swath.load_policy(run).get_weights().keys() == run.policy.get_weights().keys()


def test_a_class_with_arguments_is_written_to_the_config_by_name(tmp_path):
    env = {"id": "Pendulum-v1", "wrappers": [{gymnasium.wrappers.TimeLimit: {"max_episode_steps": 9}}]}
    assert swath.evaluate(swath.train(small(env), tmp_path), 2).length_mean == 9
