import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from stored.small_configs import STOPPED_AT, config_of
from typer.testing import CliRunner

import swath
from swath.cli import app, sweeping
from swath.files.documents import read_document
from swath.files.writing import write_document
from swath.reports.comparison import compare
from swath.runs.folder import RunFolder
from swath.sampling.backends.cluster import on_loopback
from swath.studies.launching import FINISHED
from swath.studies.sweeping import sweep
from swath.studies.trials import _folder_names, plan_trials

CONFIG = {
    "env": "toy_envs:CountingEnv",
    "algorithm": "sweep.sweep_parts:Idle",
    "hooks": ["sweep.sweep_parts:Obey"],
    "sampling": {"envs_per_worker": 1, "fragment_length": 10},
    "stop": {"steps": 50},
    "checkpoint": {"every": 10},
    "evaluation": {"episodes": 0},
    "logging": {"tensorboard": False},
}
RATES = "--vary", "algorithm.learning_rate=1e-3,0.5"


def arguments(folder, *more, seeds=1):
    (folder / "base.yaml").write_text(write_document(CONFIG))
    return [str(folder / "base.yaml"), "--seeds", str(seeds), "--out", str(folder / "out"), *more]


def command(folder, *more, seeds=1):
    return CliRunner().invoke(app, ["sweep", *arguments(folder, *more, seeds=seeds)])


def with_tests_on_path():
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}


def order(run, text):
    run.mkdir(parents=True, exist_ok=True)
    (run / "orders").write_text(text)


def logged(run, name):
    return [json.loads(line)[name] for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Two seeds of two variants. At the first go one run raises and one dies; at the second they may go on."""
    folder = tmp_path_factory.mktemp("sweep")
    runs = [folder / "out" / f"algorithm.learning_rate={rate}" / f"seed-{s}" for rate in (0.001, 0.5) for s in (0, 1)]
    order(runs[0], "raise")
    order(runs[2], "die")
    first = command(folder, *RATES, seeds=2)
    order(runs[0], "")
    order(runs[2], "")
    return folder, runs, first, command(folder, *RATES, seeds=2)


def test_failed_runs_do_not_stop_the_others_and_give_status_1(swept):
    _, runs, first, _ = swept
    assert (first.exit_code, first.stdout.splitlines()[0]) == (1, "2 finished, 0 skipped, 2 failed")
    assert re.search(f"{runs[0] / 'train.log'}: .*as ordered", first.stderr)
    assert f"{runs[2] / 'train.log'}: its process died with exit code 3" in first.stderr
    assert 'raise RuntimeError("as ordered")' in (runs[0] / "train.log").read_text()


def test_a_second_go_skips_what_is_finished_and_resumes_the_rest(swept):
    _, runs, _, second = swept
    assert (second.exit_code, second.stdout.splitlines()[0]) == (0, "2 finished, 2 skipped, 0 failed")
    assert [logged(run, "env_steps") for run in runs] == [[10, 20, 30, 40, 50]] * 4
    assert [len(set(logged(run, "pid"))) for run in runs] == [2, 1, 2, 1]


def test_each_run_has_its_variant_and_seed_and_compare_finds_them(swept):
    groups = compare(swept[0] / "out").groups
    found = [(group.settings, [run["seed"] for run in group.runs]) for group in groups]
    assert found == [({"algorithm.learning_rate": rate}, [0, 1]) for rate in (0.001, 0.5)]


def test_a_changed_config_is_refused_even_for_new_seeds(swept):
    result = command(swept[0], *RATES, "--set", "stop.steps=60", "--set", "seed=7")
    assert result.exit_code == 2
    assert "has another config: stop.steps was 50 and is now 60" in result.stderr
    assert not list(swept[0].rglob("seed-7"))


def test_runs_of_other_variants_in_the_folder_are_pointed_out(swept):
    result = command(swept[0], "--vary", "algorithm.learning_rate=0.5")
    assert result.stdout.startswith("0 finished, 1 skipped")
    assert "also holds runs that are no part of this sweep" in result.stderr


def make_network():
    import torch

    return torch.nn.Linear(4, 4)


def test_a_run_whose_network_chose_the_framework_is_known_again(tmp_path):
    config = {
        "env": "CartPole-v1",
        "algorithm": {"epochs": 1},
        "network": make_network,
        "sampling": {"envs_per_worker": 1, "fragment_length": 4},
        "stop": {"steps": 4},
        "evaluation": {"episodes": 0},
    }
    run = swath.train(config, tmp_path / "seed-0")
    (run.folder / FINISHED).touch()
    assert (run.config.framework, [trial.status for trial in sweep(config, tmp_path, 1)]) == ("torch", ["skipped"])


def test_two_sweeps_cannot_share_a_folder(swept):
    other = RunFolder(swept[0] / "out")
    other.claim()
    result = command(swept[0], *RATES, seeds=3)
    other.release()
    assert (result.exit_code, "another process is writing" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vary algorithm.learnig_rate=1,2", "did you mean learning_rate?"),
        ("--vary network.hidden=[8],wide", "network.hidden should be a list"),
        ("--vary algorithm.learning_rate=0.1,2", "with algorithm.learning_rate=2: that is too fast"),
        ("--vary algorithm.learning_rate=1e-3,0.001", "give the same config"),
        ("--vary env=CartPole-v1,CartPole-v9", "unknown env CartPole-v9"),
        ("--vary seed=1,2", "seed cannot be varied"),
        ("--vary horizon", "expected --vary dotted.key=value,value"),
        ("--vary horizon=1 --vary horizon=2", "given twice"),
        ("--backend rai", "did you mean ray?"),
        ("--jobs 1000000000", "the limit is 10,000"),
        ("--seeds 1000000000", "is 1,000,000,000 runs, and the limit for one sweep is 100,000"),
        (" ".join(f"--vary env.kwargs.k{n}=0,1,2,3" for n in range(15)), "is 1,073,741,824 runs"),
    ],
)
def test_one_bad_variant_stops_the_sweep_before_any_run_starts(options, message, tmp_path):
    result = command(tmp_path, *options.split())
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{"vary": ["horizon"]}, {"vary": {1: [2]}}, {"overrides": "horizon=1"}])
def test_what_is_no_mapping_of_dotted_keys_is_refused(options, tmp_path):
    with pytest.raises(swath.InputError, match="must be a mapping whose keys are dotted"):
        sweep(CONFIG, tmp_path, 1, **options)


def test_paths_mean_what_they_did_when_given_though_the_users_code_changes_directory(tmp_path):
    (tmp_path / "assets").mkdir()
    moving = "import os\nfrom sweep.sweep_parts import Idle\nfrom toy_envs import CountingEnv\nos.chdir('assets')\n"
    (tmp_path / "moving.py").write_text(moving)
    (tmp_path / "base.yaml").write_text(
        write_document(CONFIG | {"env": "moving:CountingEnv", "algorithm": "moving:Idle"})
    )
    line = [sys.executable, "-m", "swath", "sweep", "base.yaml", "--seeds", "1", "--out", "out", *RATES]
    done = subprocess.run(line, cwd=tmp_path, env=with_tests_on_path(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob(f"out/*/seed-0/{FINISHED}"))) == 2 and not list((tmp_path / "assets").iterdir())


def test_varied_values_may_be_lists_mappings_and_references():
    varied = sweeping.parse_vary(["a.b=[8],[8, 8]", "c={uniform: [1,2]},3e-4", "env=my:Maze-v0, 'x,y'"])
    assert varied == {"a.b": [[8], [8, 8]], "c": [{"uniform": [1, 2]}, 3e-4], "env": ["my:Maze-v0", "x,y"]}


def test_folder_names_are_safe_and_distinct_whatever_the_values():
    values = [
        "../../up",
        "a/b",
        "a_b",
        "a b",
        "A_B",
        "1",
        1,
        "é",
        "è",
        "\0",
        "x" * 999,
        "x" * 998,
        [1, 2],
        "end.",
        "$(y)",
    ]
    names = _folder_names([{"k": value} for value in values] + [{"../k": 1}])
    assert all(re.fullmatch(r"\w[\w=,.+-]{0,119}\w", name, re.ASCII) for name in names), names
    assert len({name.lower() for name in names}) == len(names)


def test_from_python_a_sweep_takes_an_env_registered_at_run_time_and_counts_up_from_the_seed(tmp_path, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Late-v0", lambda: gymnasium.make("CartPole-v1").unwrapped)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    (trial,) = sweep(CONFIG | {"env": spec.id, "seed": 5}, tmp_path, 1)
    assert (trial.status, trial.folder) == ("finished", tmp_path / "seed-5")
    assert read_document(trial.folder / "config.yaml").data["env"]["id"] == spec.id
    assert swath.load_policy(trial.folder).player().act([0, 0, 0, 0]) in (0, 1)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "number"),
    [
        *(("process", number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)),
        *(
            pytest.param("ray", each, marks=pytest.mark.xdist_group("ray"))
            for each in (signal.SIGINT, signal.SIGHUP, signal.SIGKILL)
        ),
    ],
)
def test_a_sweep_that_is_stopped_leaves_checkpoints_and_no_process_and_goes_on(backend, number, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    runs = [tmp_path / "out" / f"seed-{seed}" for seed in range(3)]
    for run in runs[:2]:
        order(run, "wait")
    options = arguments(tmp_path, "--jobs", "2", "--backend", backend, "--set", "checkpoint.every=null", seeds=3)
    line = [sys.executable, "-m", "swath", "sweep", *options]
    environment = with_tests_on_path()
    with subprocess.Popen(line, env=environment, start_new_session=True) as driver:
        try:
            wait_until(lambda: driver.poll() is not None or all((run / "pid").exists() for run in runs[:2]))
            homes = [
                each.environ()["HOME"] for each in psutil.Process(driver.pid).children() if each.name() == "raylet"
            ]
        finally:
            os.killpg(driver.pid, number)  # as a terminal does
    assert driver.returncode == (-number if number == signal.SIGKILL else 130)
    pids = [int((run / "pid").read_text()) for run in runs[:2]]
    if number == signal.SIGKILL:
        wait_until(lambda: not any(map(is_running, pids)))
        for home in homes:  # a private cluster that is killed leaves its folder
            assert Path(home).name.startswith("swath")
            shutil.rmtree(home, ignore_errors=True)
    assert not any(map(is_running, pids))
    assert [len(RunFolder(run).checkpoints()) for run in runs] == [1, 1, 0]
    subprocess.run(line, env=environment, check=True)
    assert [logged(run, "env_steps") for run in runs] == [[10, 20, 30, 40, 50]] * 3
    assert [len(set(logged(run, "pid"))) for run in runs] == [2, 2, 1]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_that_comes_twice_does_not_kill_a_run_that_is_saving(number, tmp_path):
    order(run := tmp_path / "out" / "seed-0", "linger")
    line = [sys.executable, "-m", "swath", "sweep", *arguments(tmp_path, "--set", "checkpoint.every=null")]
    with subprocess.Popen(line, env=with_tests_on_path()) as driver:
        for sign in ("pid", "lingering"):
            wait_until(lambda sign=sign: driver.poll() is not None or (run / sign).exists())
            driver.send_signal(number)
    assert driver.returncode == 130 and len(RunFolder(run).checkpoints()) == 1


@pytest.mark.slow
def test_a_sweep_under_nohup_outlives_its_terminal(tmp_path):
    order(run := tmp_path / "out" / "seed-0", "pause")
    line = ["nohup", sys.executable, "-m", "swath", "sweep", *arguments(tmp_path)]
    with subprocess.Popen(line, env=with_tests_on_path(), cwd=tmp_path) as driver:
        wait_until(lambda: driver.poll() is not None or (run / "pid").exists())
        driver.send_signal(signal.SIGHUP)
        order(run, "")
    assert driver.returncode == 0 and (run / FINISHED).exists()


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
def test_on_a_joined_cluster_each_run_takes_the_resources_that_the_config_names(tmp_path, monkeypatch):
    import ray

    monkeypatch.setenv("PYTHONPATH", with_tests_on_path()["PYTHONPATH"])
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        with on_loopback(Path(home)):
            ray.init("local", num_cpus=2, resources={"simulator": 1}, include_dashboard=False, _temp_dir=home)
        try:
            order(tmp_path / "seed-0", "die")
            needs = {"sampling.ray.resources": {"simulator": 1}}
            trials = sweep(CONFIG, tmp_path, 2, overrides=needs, backend="ray")
        finally:
            ray.shutdown()
    assert [(each.status, each.error) for each in trials] == [
        ("failed", "its process died with exit code 3"),
        ("finished", None),
    ]
    # There is one simulator, so one run had ended before the other began.
    spans = sorted(
        [(each.folder / name).stat().st_mtime for name in ("config.yaml", "metrics.jsonl")] for each in trials
    )
    assert spans[0][1] < spans[1][0]


def with_argument(value):
    return CONFIG | {"env": {"id": "sweep.sweep_parts:takes_anything", "kwargs": {"a": value}}}


def mark_finished(config, folder):
    (swath.train(config, folder).folder / FINISHED).touch()


@pytest.mark.parametrize(
    ("value", "other"),
    [
        (np.zeros(2000), np.eye(1, 2000, 1000)[0]),
        (float("nan"), 0.0),
        ((4, 0), [4, 0]),
        ({1}, {2}),
        ({(1, 2): 0}, {(1, 3): 0}),
        (1, True),
        ({}, None),
    ],
)
def test_arguments_are_the_same_only_if_they_are_equal_and_of_one_type(value, other, tmp_path):
    trials = plan_trials(with_argument(0), tmp_path, 1, {"env.kwargs.a": [value, other]}, {})
    assert len({trial.folder for trial in trials}) == 2
    mark_finished(with_argument(value), tmp_path / "seed-0")
    assert [trial.status for trial in sweep(with_argument(value), tmp_path, 1)] == ["skipped"]
    with pytest.raises(swath.InputError, match=r"has another config: env\.kwargs\.a"):
        sweep(with_argument(other), tmp_path, 1)


@pytest.mark.parametrize("name", ["tuple_argument", "rate_falls_to_zero"])
def test_a_run_of_the_first_format_is_known_again(name, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-1" / name, tmp_path / "seed-0")
    (folder / FINISHED).touch()
    assert [trial.status for trial in sweep(config_of(name, STOPPED_AT), tmp_path, 1)] == ["skipped"]
