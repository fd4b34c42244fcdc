import signal
import threading

import pytest
from training.small_runs import checkpoints, contents, counting, metrics, small, toy, untimed_metrics, weights

import swath
from swath.files import states

EACH_UPDATE = small(checkpoint={"every": 16, "keep": 9})


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return swath.train(EACH_UPDATE, tmp_path_factory.mktemp("unbroken")).folder


def test_the_last_few_checkpoints_and_that_of_the_best_mean_return_are_kept(tmp_path):
    falling, sampling = counting(lengths=[4, 4, 8] + [1] * 99, reward=1), {"envs_per_worker": 50}
    swath.train(small(falling, 2000, sampling=sampling, checkpoint={"every": 400, "keep": 2}), tmp_path / "long")
    swath.resume(tmp_path / "long", 2800)
    swath.train(small(falling, 400, sampling=sampling), tmp_path / "short")  # which then played the best episodes
    assert list(checkpoints(tmp_path / "long")) == [800, 2400, 2800]
    assert weights(tmp_path / "long/best_policy.safetensors") == weights(tmp_path / "short")


def test_with_periodic_evaluation_the_best_is_that_of_the_highest_evaluation(tmp_path):
    config = small(toy(), 160, evaluation={"episodes": 3, "every": 16}, checkpoint={"keep": 1})
    swath.train(config | {"algorithm": config["algorithm"] | {"learning_rate": 3}}, tmp_path)
    best = max(metrics(tmp_path), key=lambda line: line["evaluation_return_mean"])
    assert set(checkpoints(tmp_path)) == {best["env_steps"], 160}


def test_checkpoints_also_come_by_the_clock(tmp_path):
    swath.train(small(checkpoint={"every_seconds": 1e-9, "keep": 9}), tmp_path)
    assert list(checkpoints(tmp_path)) == [16, 32, 48, 64]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_a_damaged_checkpoint_is_named_and_passed_over(tmp_path, caplog, unbroken, damage):
    swath.train(EACH_UPDATE | {"stop": {"steps": 48}}, tmp_path)
    (newest := checkpoints(tmp_path)[48]).write_bytes(damage(newest.read_bytes()))
    swath.resume(tmp_path, 64)
    assert newest.name in caplog.text
    assert (weights(tmp_path), untimed_metrics(tmp_path)) == (weights(unbroken), untimed_metrics(unbroken))


def test_a_run_whose_checkpoints_are_all_damaged_is_left_as_it_is(tmp_path):
    swath.train(small(), tmp_path)
    checkpoints(tmp_path)[64].write_text("junk")
    before = contents(tmp_path)
    with pytest.raises(swath.InputError, match="every checkpoint"):
        swath.resume(tmp_path, 80)
    assert contents(tmp_path) == before


def test_a_newer_format_is_refused_and_not_passed_over(tmp_path, monkeypatch):
    swath.train(EACH_UPDATE, tmp_path)
    with monkeypatch.context() as later:
        later.setattr(states, "FORMAT_VERSION", states.FORMAT_VERSION + 1)
        states.save_state(checkpoints(tmp_path)[64], {})
    before = contents(tmp_path)
    with pytest.raises(swath.InputError, match="upgrade"):
        swath.resume(tmp_path, 80)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("every", [32, None])
def test_metrics_written_after_the_last_checkpoint_do_not_repeat(tmp_path, unbroken, every):
    swath.train(small(steps=48, checkpoint={"every": every}), tmp_path)
    checkpoints(tmp_path)[48].unlink()
    (tmp_path / "policy.safetensors").unlink()  # which is written after its checkpoint
    swath.resume(tmp_path, 64)
    assert (weights(tmp_path), untimed_metrics(tmp_path)) == (weights(unbroken), untimed_metrics(unbroken))


def test_after_an_error_in_a_hook_the_resumed_run_is_exact_and_skips_no_metrics(tmp_path, unbroken):
    with pytest.raises(ZeroDivisionError):
        swath.train(EACH_UPDATE, tmp_path, hooks=[lambda run: 1 / (run.env_steps - 32)])
    swath.resume(tmp_path)
    assert (weights(tmp_path), untimed_metrics(tmp_path)) == (weights(unbroken), untimed_metrics(unbroken))


@pytest.mark.parametrize("backend", ["local", "process"])
def test_work_is_saved_when_workers_fail_for_good(tmp_path, backend):
    sampling = {"backend": backend, "max_restarts": 0}
    with pytest.raises(swath.SwathError, match="the axle broke"):
        swath.train(small(toy(fault="raise", at=20), sampling=sampling), tmp_path / "failed")
    assert list(checkpoints(tmp_path / "failed")) == [32]
    assert weights(tmp_path / "failed") == weights(swath.train(small(toy(), 32), tmp_path / "sound").folder)
    assert "failed" in swath.train(small(toy()), tmp_path / "failed", resume=True).inexact_resume
    assert [line["env_steps"] for line in metrics(tmp_path / "failed")] == [16, 32, 48, 64]


def test_a_restarted_worker_is_counted(tmp_path):
    run = swath.train(small(toy(fault="raise", at=20), sampling={"backend": "process"}), tmp_path)
    assert (run.env_steps, run.metrics["worker_restarts"]) == (64, 1)


@pytest.mark.parametrize("stage", ["on_run_start", "after_sampling", "after_update"])
def test_ctrl_c_saves_and_then_raises_and_the_handler_is_put_back(tmp_path, unbroken, stage):
    handler, once = signal.getsignal(signal.SIGINT), [signal.SIGINT]
    with pytest.raises(KeyboardInterrupt, match="swath resume"):
        swath.train(small(), tmp_path, hooks=[swath.hook(stage)(lambda: once and signal.raise_signal(once.pop()))])
    assert signal.getsignal(signal.SIGINT) is handler
    assert max(checkpoints(tmp_path)) == metrics(tmp_path)[-1]["env_steps"] < 64
    swath.resume(tmp_path)
    assert (weights(tmp_path), untimed_metrics(tmp_path)) == (weights(unbroken), untimed_metrics(unbroken))


def test_a_second_ctrl_c_stops_at_once(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        swath.train(small(), tmp_path, hooks=[lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]])
    assert (metrics(tmp_path), list(checkpoints(tmp_path))) == ([], [16])


def test_training_works_outside_the_main_thread(tmp_path, unbroken):
    thread = threading.Thread(target=swath.train, args=(small(), tmp_path))
    thread.start()
    thread.join()
    assert weights(tmp_path) == weights(unbroken)


def test_resuming_without_checkpoints_leaves_the_trained_policy_alone(tmp_path):
    swath.train(small(), tmp_path)
    for path in checkpoints(tmp_path).values():
        path.unlink()
    before = contents(tmp_path)
    with pytest.raises(swath.InputError, match="init_from"):
        swath.resume(tmp_path)
    assert contents(tmp_path) == before
