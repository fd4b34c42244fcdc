"""What signals, kills, a full disk and a second process do to a run."""

import os
import random
import signal
import time
from contextlib import contextmanager

import pytest
from training.small_runs import (
    checkpoints,
    metrics,
    run_python,
    small,
    small_ppo,
    start_python,
    untimed_metrics,
    weights,
    write_config,
)

import swath

pytestmark = pytest.mark.slow
ENDLESS = {"steps": 10**9, "logging": {"every": 1}}
WITH_SMALL_FILES = """
import resource, swath.cli
resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))
swath.cli.main()
"""


@contextmanager
def running(*arguments, until):
    """The command, in a process group of its own, once `until()` holds."""
    with start_python("-m", "swath", *arguments, start_new_session=True) as process:
        try:
            deadline = time.monotonic() + 120
            while not until():
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.001)
            yield process
        finally:
            process.kill()


def has_logged(folder):
    return lambda: (folder / "metrics.jsonl").is_file() and (folder / "metrics.jsonl").stat().st_size


def assert_resumes_as_if_never_stopped(folder, config):
    total = max(checkpoints(folder), default=0) + 64
    assert swath.resume(folder, total).inexact_resume is None
    same = {"stop": {"steps": total}, "horizon": config["stop"]["steps"], "checkpoint": {}}
    unbroken = swath.train(config | same, folder.parent / "unbroken").folder
    assert weights(folder) == weights(unbroken)
    assert untimed_metrics(folder) == untimed_metrics(unbroken)


@pytest.mark.parametrize(
    ("number", "backend"), [(signal.SIGINT, "process"), (signal.SIGTERM, "local"), (signal.SIGTERM, "process")]
)
def test_a_signal_to_the_whole_group_saves_and_exits_with_130(tmp_path, number, backend):
    config, run = small_ppo(**ENDLESS, sampling={"backend": backend}), tmp_path / "run"
    with running("train", write_config(tmp_path / "a.yaml", config), "--out", run, until=has_logged(run)) as process:
        os.killpg(process.pid, number)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 130, errors
    assert "Traceback" not in errors
    assert f"swath resume {run}" in errors
    assert max(checkpoints(run)) == metrics(run)[-1]["env_steps"]
    assert_resumes_as_if_never_stopped(run, config)


def test_kills_at_random_moments_of_saving_lose_nothing(tmp_path):
    config = small(**ENDLESS, algorithm={"ballast": 20_000}, checkpoint={"every": 1, "keep": 1})
    run, rng = tmp_path / "run", random.Random(0)
    swath.train(config | {"stop": {"steps": 16}}, run)
    for _ in range(10):
        before = max(checkpoints(run))

        def is_saving_again(before=before):
            return max(checkpoints(run), default=0) > before and any(run.glob("checkpoints/.*"))

        with running("resume", run, "--steps", 10**9, until=is_saving_again) as process:
            time.sleep(rng.choice([0, rng.uniform(0, 0.01)]))
            process.kill()
            assert "warning" not in process.stderr.read()
        assert weights(run)
    assert_resumes_as_if_never_stopped(run, config)
    assert not any(run.glob("checkpoints/.*"))


@pytest.mark.parametrize(("ballast", "full"), [(20_000, "step-"), (0, "metrics.jsonl")])
def test_a_full_disk_is_one_message_and_leaves_the_last_checkpoint_whole(tmp_path, ballast, full):
    config = small(**ENDLESS, algorithm={"ballast": ballast}, checkpoint={"every": 32, "keep": 1})
    file, run = write_config(tmp_path / "a.yaml", config), tmp_path / "run"
    errors = run_python("-B", "-c", WITH_SMALL_FILES.format(80_000), "train", file, "--out", run, status=1)[1]
    assert "Traceback" not in errors
    assert checkpoints(run)
    assert not any(run.glob("checkpoints/.*"))
    assert_resumes_as_if_never_stopped(run, config)
    assert full in errors.splitlines()[-1]


def test_a_folder_takes_one_writer_and_a_kill_frees_it(tmp_path):
    config, run = small(**ENDLESS, sampling={"backend": "process"}), tmp_path / "run"
    with running("train", write_config(tmp_path / "a.yaml", config), "--out", run, until=has_logged(run)):
        with pytest.raises(swath.InputError, match="another process"):
            swath.resume(run)
        with pytest.raises(swath.InputError, match="already holds a run"):
            swath.train(config, run)
    assert_resumes_as_if_never_stopped(run, config)
