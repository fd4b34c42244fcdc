"""However a run ends, its last whole update is saved, and no wait is without a bound."""

import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import numpy as np
import pytest
from safetensors import safe_open
from training.awkward_envs import Hanging, Plain
from training.small_runs import Stir, Stirrer, checkpoints, metrics, small, small_ppo, toy, untimed_metrics, weights

import swath
from swath.files.states import load_state, save_state
from swath.training import signals


def weights_at(steps, tmp_path, config=small):
    return weights(swath.train(config(steps=steps), tmp_path / f"to {steps}"))


@pytest.fixture
def hangups_are_handled():
    """A run that ignored the signal would otherwise end the tests."""
    names = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGXCPU)
    before = [signal.signal(name, signal.SIG_DFL) for name in names]
    yield
    for name, handler in zip(names, before, strict=True):
        signal.signal(name, handler)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGXCPU, signal.SIGTERM])
@pytest.mark.usefixtures("hangups_are_handled")
def test_a_signal_that_would_end_the_process_saves_first_however_often_it_comes(tmp_path, number):
    def after_sampling(run):
        assert signal.getsignal(number) is not signal.SIG_DFL
        for _ in range(2 * (run.env_steps == 32)):
            signal.raise_signal(number)

    with pytest.raises(KeyboardInterrupt, match="saved at step 32"):
        swath.train(small(), tmp_path / "run", hooks=[after_sampling])
    assert swath.resume(tmp_path / "run").inexact_resume is None
    assert weights(tmp_path / "run") == weights_at(64, tmp_path)


def test_no_thread_outlives_an_interrupted_run(tmp_path, monkeypatch):
    """One that freed the run's tensors while Python exits would abort the process."""

    class SlowToEnd(threading.Thread):
        def run(self):
            super().run()
            time.sleep(0.5)

    def after_sampling(run):
        signal.raise_signal(signal.SIGTERM)

    before = set(threading.enumerate())
    monkeypatch.setattr(threading, "Thread", SlowToEnd)
    with pytest.raises(KeyboardInterrupt, match="saved at step"):
        swath.train(small(), tmp_path, hooks=[after_sampling])
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("stage", "saved"), [("after_sampling", 32), ("after_update", 48), ("on_evaluation", 64)])
@pytest.mark.parametrize("error", [NameError, SystemExit])
def test_an_error_in_a_hook_costs_no_whole_update(tmp_path, stage, saved, error):
    @swath.hook(stage)
    def typo(run):
        if run.env_steps >= 48:
            raise error

    with pytest.raises(error):
        swath.train(small(evaluation={"episodes": 1}), tmp_path / "run", hooks=[typo])
    assert list(checkpoints(tmp_path / "run")) == [saved]
    assert weights(tmp_path / "run") == weights_at(saved, tmp_path)
    assert swath.resume(tmp_path / "run").evaluation is not None
    assert [line["env_steps"] for line in metrics(tmp_path / "run")] == [16, 32, 48, 64]


def test_an_error_in_a_loss_costs_no_whole_update(tmp_path):
    failing = []

    def loss(model, windows):
        return model.xp.mean(model(windows).values) * (np.nan if failing else 0.0)

    def after_update(run):
        failing.extend([True] * (run.env_steps == 32))

    def config(steps):
        return small_ppo(steps=steps, algorithm={"extra_losses": [loss]}, horizon=64)

    with pytest.raises(swath.LearningError):
        swath.train(config(64), tmp_path / "run", hooks=[after_update])
    failing.clear()
    assert list(checkpoints(tmp_path / "run")) == [32]
    assert weights(tmp_path / "run") == weights_at(32, tmp_path, config)


@pytest.mark.parametrize(("has_begun", "saved"), [(False, [32]), (True, [])])
def test_an_own_trainer_that_fails_is_saved_unless_it_had_changed_its_weights(tmp_path, has_begun, saved):
    class Failing(Stirrer):
        def update(self, batch, settings):
            is_due = self.updates == 2
            results = super().update(batch, settings) if has_begun or not is_due else {}
            return 1 / 0 if is_due else results

    class Fail(Stir):
        def start(self, setup):
            return Failing(self, setup)

    with pytest.raises(ZeroDivisionError):
        swath.train(small(algorithm={"name": Fail}), tmp_path)
    assert list(checkpoints(tmp_path)) == saved


def test_the_last_checkpoint_comes_before_an_evaluation_that_hangs(tmp_path):
    marker = tmp_path / "marker"
    sampling = {"backend": "process", "timeout": 0.5, "max_restarts": 0}
    config = small({"id": Hanging, "kwargs": {"marker": marker}}, sampling=sampling, evaluation={"episodes": 2})
    with pytest.raises(swath.EnvError, match="has hung"):
        swath.train(config, tmp_path / "run", hooks=[lambda run: run.env_steps == 64 and marker.touch()])
    assert list(checkpoints(tmp_path / "run")) == [64]
    marker.unlink()
    assert swath.resume(tmp_path / "run").evaluation.returns == [4, 4]
    assert untimed_metrics(tmp_path / "run") == untimed_metrics(swath.train(config, tmp_path / "sound").folder)


@pytest.mark.parametrize("hangs_after", [32, 64], ids=["in training", "in evaluation"])
def test_one_signal_ends_a_run_whose_env_hangs(tmp_path, monkeypatch, hangs_after):
    def interrupt():
        while not marker.with_suffix(".hangs").exists():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.1)
    marker = tmp_path / "marker"
    threading.Thread(target=interrupt, daemon=True).start()
    config = small({"id": Hanging, "kwargs": {"marker": marker}}, evaluation={"episodes": 2})
    with pytest.raises(KeyboardInterrupt, match=f"saved at step {hangs_after}"):
        swath.train(config, tmp_path / "run", hooks=[lambda run: run.env_steps == hangs_after and marker.touch()])
    assert list(checkpoints(tmp_path / "run")) == [hangs_after]


@pytest.mark.parametrize("stop", [{"seconds": 0.1, "steps": None}, {"steps": 100}])
def test_a_stop_condition_holds_while_whole_episodes_are_awaited(tmp_path, caplog, stop):
    config = small({"id": Plain, "kwargs": {"length": None}}, sampling={"episodes": 2}, stop=stop)
    assert swath.train(config, tmp_path).stop_reason.startswith("reached")
    assert "learns nothing from them" in caplog.text


@pytest.mark.slow
def test_an_endless_episode_cannot_be_held_whole(tmp_path):
    config = small({"id": Plain, "kwargs": {"length": None}}, 10**9, sampling={"episodes": 1})
    with pytest.raises(swath.InputError, match=r"not ended in 100,000 steps.*sampling\.max_episode_length"):
        swath.train(config, tmp_path)


@dataclass
class Keeping:
    state: object

    def after_update(self, run):
        self.state = self.state if run.env_steps < 32 else object()

    def get_state(self):
        return self.state

    def set_state(self, state):
        self.state = state


def test_a_state_that_cannot_be_saved_is_found_at_the_start_and_leaves_no_run(tmp_path):
    with pytest.raises(swath.InputError, match="cannot save hooks/Keeping, a set"):
        swath.train(small(), tmp_path / "run", hooks=[Keeping({1})])
    assert not (tmp_path / "run").exists()


def test_a_hooks_state_that_later_cannot_be_saved_does_not_cost_the_training(tmp_path):
    swath.train(small(), tmp_path, hooks=[Keeping(0)])
    assert "Keeping could not be saved" in swath.resume(tmp_path, 80, hooks=[Keeping(0)]).inexact_resume


def test_an_error_in_a_hooks_get_state_does_not_cost_the_training(tmp_path, caplog):
    class Misspelt(Keeping):
        def get_state(self):
            return self.state and self.stat

    assert list(checkpoints(swath.train(small(), tmp_path, hooks=[Misspelt(0)]).folder)) == [64]
    assert "get_state of the hook Misspelt raised AttributeError" in caplog.text


def test_a_hook_without_state_that_is_not_passed_again_is_named(tmp_path, caplog):
    def shaping(run):
        pass

    swath.train(small(toy()), tmp_path, hooks=[shaping])
    swath.resume(tmp_path, 80)
    assert "had the hook shaping" in caplog.text


@pytest.mark.parametrize(
    "state",
    [
        lambda: [np.arange(i % 3, dtype=np.int16) for i in range(30_000)],
        lambda: "x" * 110_000_000,
        lambda: np.arange(3, dtype=">f4"),
    ],
    ids=["many arrays", "long text", "other byte order"],
)
def test_whatever_is_saved_loads_again(tmp_path, state):
    save_state(tmp_path / "state", state := state())
    np.testing.assert_equal(load_state(tmp_path / "state"), state)
    with safe_open(tmp_path / "state", "np") as file:
        assert len(file.keys()) <= 10_002  # the header has an entry for each


class Coin:
    """A policy of the user's own, which always takes the action that its one weight says."""

    side = 0

    def act(self, view):
        return np.full(len(view), self.side % 2), {}

    def get_weights(self):
        return {"side": np.array(self.side)}

    def set_weights(self, weights):
        self.side = int(weights["side"])


class Flip(swath.Algorithm):
    def start(self, setup):
        return Flipper()


class Flipper:
    def __init__(self):
        self.policy = Coin()

    def update(self, batch, settings):
        self.policy.side += 1
        return {}

    def get_state(self):
        return self.policy.get_weights()

    def set_state(self, state):
        self.policy.set_weights(state)


def test_a_policy_of_ones_own_is_saved_evaluated_and_resumed(tmp_path):
    run = swath.train(small(toy(), 48, algorithm={"name": Flip}, evaluation={"episodes": 2}), tmp_path)
    assert run.evaluation.returns == swath.evaluate(tmp_path, algorithm=Flip).returns == [11, 11]
    run = swath.train(small(toy(), 64, algorithm={"name": Flip}), tmp_path, resume=True)
    assert (run.policy.side, run.inexact_resume) == (4, None)
    with pytest.raises(swath.InputError, match="a Coin, which only its algorithm can make"):
        swath.load_policy(tmp_path)


_SIGNALLED_THROUGHOUT = """
import signal, sys, swath

signal.signal(signal.SIGPROF, lambda *_: None)

def after_update(run):
    signal.setitimer(signal.ITIMER_PROF, 0.0002, 0.0002)

algorithm = {"name": "ppo", "epochs": 50}
config = {"env": "CartPole-v1", "algorithm": algorithm, "stop": {"steps": 10_000}, "evaluation": {"episodes": 0}}
swath.train(config, sys.argv[1], hooks=[after_update])
signal.setitimer(signal.ITIMER_PROF, 0)
"""


@pytest.mark.slow
def test_signals_in_the_middle_of_matrix_products_change_no_weight(tmp_path):
    """In a process of its own, since pytest gives signals a stack. Only a CPU with AVX-512 is at risk."""
    scripts = {"signalled": _SIGNALLED_THROUGHOUT, "calm": _SIGNALLED_THROUGHOUT.replace("0.0002", "0")}
    for name, script in scripts.items():
        subprocess.run([sys.executable, "-c", script, tmp_path / name], check=True)
    np.testing.assert_equal(*(swath.load_policy(tmp_path / name).get_weights() for name in ("signalled", "calm")))
