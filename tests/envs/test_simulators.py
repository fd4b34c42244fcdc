"""Atari's vector class, and MuJoCo's pictures."""

import os

import numpy as np
import pytest
from sampling.probes import Always, sample
from training.small_runs import run_python, small

import swath
from swath.config.resolving import resolve_config

GAME = {"id": "ALE/SpaceInvaders-v5", "kwargs": {"repeat_action_probability": 0.0}}
FIRE = 1


def preprocessed(**arguments):
    return [{"AtariPreprocessing": {"noop_max": 0} | arguments}]


@pytest.mark.parametrize(
    "wrappers",
    [
        preprocessed(),
        pytest.param([], marks=pytest.mark.slow),
        pytest.param(preprocessed(screen_size=(64, 50), grayscale_obs=False, frame_skip=3), marks=pytest.mark.slow),
        pytest.param(preprocessed(grayscale_newaxis=True), marks=pytest.mark.slow),
    ],
)
def test_the_vector_class_plays_the_task_of_separate_envs(wrappers):
    def play(vector):
        env = GAME | {"wrappers": wrappers, "vector": vector}
        steps = sample(env, Always(FIRE), episodes=1, max_episode_length=150).steps()
        return steps.observations, steps.rewards, steps.truncated

    observations, rewards, truncated = play(True)
    assert len(rewards) == 150 and rewards.max() >= 5
    np.testing.assert_equal((observations, rewards, truncated), play(False))


def test_stack_num_keeps_the_classes_own_frames_but_not_its_clipped_rewards():
    env = {"id": GAME["id"], "kwargs": {"stack_num": 4}, "vector": True}
    steps = sample(env, Always(FIRE), episodes=1, max_episode_length=150).steps()
    assert steps.observations.shape == (150, 4, 84, 84) and steps.rewards.max() >= 5


def test_preprocessing_that_the_vector_class_lacks_is_refused():
    with pytest.raises(swath.InputError, match="leave out vector: true"):
        sample(GAME | {"wrappers": preprocessed(terminal_on_life_loss=True), "vector": True})


@pytest.mark.parametrize("algorithm", ["ppo", pytest.param("dqn", marks=pytest.mark.slow)])
@pytest.mark.parametrize("changes", [{"vector": True}, {"wrappers": []}], ids=str)
def test_a_step_is_four_frames_however_the_preset_is_changed(algorithm, changes):
    config = resolve_config({"env": GAME | changes, "algorithm": {"name": algorithm}})
    (episode,) = sample(dict(config.env), episodes=1, max_episode_length=3).episodes()
    assert np.diff([info["episode_frame_number"] for info in episode.get_infos()]).tolist() == [4, 4, 4]


@pytest.mark.slow
def test_the_preset_trains_on_the_vector_class_and_is_filmed_on_the_same_task(tmp_path):
    sampling = {"backend": "local", "workers": 1, "envs_per_worker": 2, "fragment_length": 8, "max_episode_length": 40}
    config = {
        "env": GAME | {"vector": True},
        "sampling": sampling,
        "stop": {"steps": 16},
        "evaluation": {"episodes": 1},
    }
    assert swath.train(config, tmp_path).evaluation.length_mean == 40
    assert swath.record_video(tmp_path, tmp_path / "film.mp4").length_mean == 40


@pytest.mark.slow
def test_filming_mujoco_without_a_display_names_the_variable_to_set(tmp_path, monkeypatch):
    if os.uname().sysname != "Linux":
        pytest.skip("only Linux can be without a display")
    swath.train(small("InvertedPendulum-v5", 16), tmp_path)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    film = "import swath, sys; swath.record_video(*sys.argv[1:])"
    _, errors = run_python("-c", film, tmp_path, tmp_path / "film.gif", status=1)
    assert "InputError: cannot render InvertedPendulum-v5" in errors and "MUJOCO_GL to egl" in errors
