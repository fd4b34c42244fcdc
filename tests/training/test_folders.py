"""A run keeps to its own folder and its own files."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from training.awkward_envs import Plain, Tidy, Wandering
from training.small_runs import checkpoints, run_python, small, toy, write_config

import swath


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("out", ["run", None])
def test_paths_are_fixed_when_they_are_given(tmp_path, out):
    (tmp_path / "elsewhere").mkdir()
    swath.train(small(Plain), "source")
    run = swath.train(small({"id": Wandering, "kwargs": {"to": tmp_path / "elsewhere"}}, init_from="source"), out)
    assert run.folder.parent == (tmp_path if out else tmp_path / "runs") and list(checkpoints(run.folder)) == [64]
    assert not list((tmp_path / "elsewhere").iterdir())
    (tmp_path / "elsewhere").rmdir()
    assert f"Run({str(run.folder.relative_to(tmp_path))!r}" in repr(run)


def test_only_swaths_own_leftovers_are_removed(tmp_path):
    swath.train(small(), "run")
    theirs = [tmp_path / "run/checkpoints" / name for name in (".gitignore", ".ipynb_checkpoints/a", ".notes.partial")]
    names = ("checkpoints/.step-000000000048.safetensors.partial", ".best_policy.safetensors.partial", ".tmpAb12Cd")
    ours = [tmp_path / "run" / name for name in names]
    for path in theirs + ours:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    swath.resume("run", 80)
    assert [path.exists() for path in theirs + ours] == [True] * 3 + [False] * 3


def test_runs_that_start_together_get_a_folder_each(monkeypatch):
    together = Barrier(3)

    class Waiting(swath.Worker):
        def start(self):
            super().start()
            together.wait(60)

    monkeypatch.setattr("time.strftime", lambda _: "now")
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(swath.train, [small(sampling={"worker_class": Waiting})] * 3))
    assert len({run.folder for run in runs}) == 3


def test_a_change_to_the_config_is_named_on_resuming(tmp_path, caplog):
    config = {"env": {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}, "algorithm": "q_learning"}
    run = swath.train(config | {"stop": {"steps": 64}, "evaluation": {"episodes": 0}}, "run")
    file = run.folder / "config.yaml"
    file.write_text(file.read_text().replace("keep: 3", "keep: 5").replace("backend: local", "backend: process"))
    assert swath.resume(run, 128).inexact_resume is None
    file.write_text(file.read_text().replace("is_slippery: false", "is_slippery: true"))
    swath.evaluate(run, 1)
    assert "trained with env.kwargs.is_slippery false, but config.yaml has true" in caplog.text
    for total in (128, 192):
        caplog.clear()
        assert swath.resume(run, total).inexact_resume == "env.kwargs.is_slippery was false, and is true"
        assert "env.kwargs.is_slippery" in caplog.text


def test_a_file_that_does_not_belong_among_the_checkpoints_is_named():
    run, other = swath.train(small(), "run"), swath.train(small(toy(), 80), "other")
    stray = shutil.copy(run.folder / "policy.safetensors", "run/checkpoints/step-000000000080.safetensors")
    with pytest.raises(swath.InputError, match=r"step-0+80\.safetensors is not a run's checkpoint"):
        swath.resume(run, 96)
    shutil.copy(checkpoints(other.folder)[80], stray)
    with pytest.raises(swath.InputError, match=r"cannot resume run with env\.id"):
        swath.resume(run, 96)
    shutil.copy(checkpoints(run.folder)[64], stray)
    with pytest.raises(swath.InputError, match=r"step-0+80\.safetensors is the checkpoint of step 64"):
        swath.resume(run, 96)


def test_a_run_that_outlasts_its_presets_schedule_goes_on_learning():
    config = {"env": "CartPole-v1", "algorithm": "dqn", "framework": "torch", "evaluation": {"episodes": 0}}
    assert swath.train(config | {"horizon": 128, "stop": {"episodes": 12}}).settings["learning_rate"] == 1e-4
    assert swath.resume(swath.train(config | {"stop": {"steps": 64}}), 256).settings["learning_rate"] == 1e-4
    asked = {"algorithm": {"name": "dqn", "learning_rate": {"end": 0}}, "horizon": 64, "stop": {"steps": 128}}
    assert swath.train(config | asked).settings["learning_rate"] == 0


def test_each_line_is_said_once_though_an_envs_module_sets_up_logging(tmp_path):
    (tmp_path / "noisy.py").write_text("import logging\nlogging.basicConfig()\nfrom training.awkward_envs import Plain")
    _, said = run_python("-m", "swath", "train", write_config(tmp_path / "noisy.yaml", small("noisy:Plain")))
    assert said.count("with no preset") == 1


def test_an_env_may_delete_the_working_directory(tmp_path):
    env = f"{Tidy.__module__}:Tidy"
    run = swath.train(small(env, sampling={"backend": "process"}, evaluation={"episodes": 2}), tmp_path / "run")
    assert len(run.evaluation.returns) == 2
