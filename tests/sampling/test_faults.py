"""Envs that raise, exit or hang, and drivers that end without warning."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from sampling.probes import Always, FaultyEnv, assert_true_transitions, eventually, is_running, sample, sampler_of
from toy_envs import CountingEnv

from swath import EnvError, EpisodeBatch, SwathError

slow = pytest.mark.slow
FAULTS = [
    ("raise", ["(env 0) at step 6", "RuntimeError: the simulator broke", "probes.py"]),
    pytest.param("exit", ["(env 0) at step 6", "SystemExit: 7"], marks=slow),
    pytest.param("die", ["exit code 7"], marks=slow),
    pytest.param("hang", ["(env 0) at step 6", "timeout of 1 s", "probes.py"], marks=slow),
]
DRIVER = """
import signal, subprocess, sys, time
from sampling.probes import Probe, sampler_of
from toy_envs import CountingEnv

class Busy(CountingEnv):
    def step(self, action):
        simulator = subprocess.Popen(["sleep", "120"])
        print(simulator.pid, file=sys.stderr, flush=True)
        time.sleep(120 if sys.argv[1] == "busy" else 0)
        return super().step(action)

signal.signal(signal.SIGINT, signal.default_int_handler)
sampler = sampler_of(Busy, backend="process", fragment_length=1)
print(*sampler.call("pid"), file=sys.stderr, flush=True)
sampler.sample()
time.sleep(120) if sys.argv[1] == "idle" else 1 / 0
"""


@pytest.mark.parametrize(("fault", "words"), FAULTS)
def test_a_failed_worker_is_replaced_and_has_the_current_weights(fault, words, tmp_path, caplog):
    (token := tmp_path / "token").touch()
    with sampler_of(partial(FaultyEnv, fault, token), Always(0), "process", timeout=1, fragment_length=4) as sampler:
        before, (pid,) = sampler.sample(agent_update=Always(1).get_weights()), sampler.call("pid")
        after = sampler.sample()
        assert sampler.restarts == 1 and not is_running(pid)
    assert after.steps().actions.tolist() == after.steps()["versions"].tolist() == [1] * 4
    assert all(word in caplog.text for word in ["restarting worker 0", *words]), caplog.text
    both = EpisodeBatch.concatenate([before, after]).joined()
    assert both.chunks.length.tolist() == [4, 4] and not both.chunks.done.any()
    assert before.steps().observations[0, 0] != after.steps().observations[0, 0]  # a new seed
    assert_true_transitions(both)


@pytest.mark.parametrize(("fault", "words"), FAULTS)
def test_past_the_bound_on_restarts_the_sampler_stops_with_the_cause(fault, words):
    sampler = sampler_of(partial(FaultyEnv, fault), backend="process", timeout=1, max_restarts=1)
    with sampler, pytest.raises(SwathError) as caught:
        sampler.sample()
    assert all(word in str(caught.value) for word in ["worker 0", "after 1 restarts", *words]), caught.value


@pytest.mark.parametrize("fault", ["raise", "exit"])
def test_a_local_failure_is_raised_with_its_cause(fault):
    with pytest.raises(EnvError, match=r"\(env 0\) at step 6") as caught:
        sample(partial(FaultyEnv, fault))
    assert isinstance(caught.value.__cause__, RuntimeError if fault == "raise" else SystemExit)


def test_a_bad_value_stops_every_worker_without_a_restart():
    with sampler_of(partial(CountingEnv, reward=np.nan), backend="process", workers=2) as sampler:
        pids = sampler.call("pid")
        with pytest.raises(EnvError, match=r"worker (\d): .*\(env \1\) at step 1.*reward is nan"):
            sampler.sample()
        assert sampler.restarts == 0 and not any(map(is_running, pids))


def test_an_env_that_cannot_be_made_stops_the_start():
    with pytest.raises(EnvError, match=r"(?s)worker 0 could not start.*ZeroDivisionError.*in <lambda>"):
        sampler_of(lambda: 1 / 0, backend="process")


@slow
def test_the_timeout_is_for_one_call_and_not_for_a_fragment_or_a_pause():
    class Slow(CountingEnv):
        def step(self, action):
            time.sleep(0.2)
            return super().step(action)

    with sampler_of(Slow, backend="process", timeout=1, max_restarts=0, fragment_length=8) as sampler:
        time.sleep(1.5)
        assert sampler.sample().num_steps == 8


@slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_worker_gets_its_own_policy_and_env_back_and_the_other_goes_on(number):
    options = {"workers": 2, "fragment_length": 4, "timeout": 1}
    with sampler_of(partial(CountingEnv, (100,)), Always(0), "process", **options) as sampler:
        sampler.sample(agent_update=[None, Always(1)], env_update=[None, partial(CountingEnv, (2,))])
        os.kill(sampler.call("pid")[1], number)
        batch = sampler.sample()
        assert sampler.restarts == 1
    assert batch.chunks.t_started.tolist() == [4, 0, 0]
    assert batch.steps().actions.tolist() == [0] * 4 + [1] * 4


@slow
def test_a_stream_outlives_a_killed_worker():
    with sampler_of(partial(CountingEnv, (9,)), Always(0), "process", workers=2, fragment_length=4) as sampler:
        pids, stream = sampler.call("pid"), sampler.stream()
        batches = list(islice(stream, 4))
        sampler.publish(Always(1).get_weights())
        os.kill(pids[0], signal.SIGKILL)
        assert eventually(lambda: batches.append(next(stream)) or (sampler.restarts and batches[-1].chunks.env[0] == 0))
        assert eventually(lambda: (batch := next(stream)).chunks.env[0] == 0 and batch.steps().actions.all())
    assert_true_transitions(EpisodeBatch.concatenate(batches).joined())


@slow
@pytest.mark.parametrize(
    ("state", "number"),
    [("raising", None), *((state, each) for state in ("busy", "idle") for each in (signal.SIGINT, signal.SIGKILL))],
)
def test_no_process_outlives_the_driver(state, number):
    environment, pids = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}, []
    with subprocess.Popen([sys.executable, "-c", DRIVER, state], env=environment, stderr=subprocess.PIPE) as driver:
        try:
            pids = [int(driver.stderr.readline()) for _ in ("worker", "simulator")]
            if number is not None:
                time.sleep(0.3)
                driver.send_signal(number)
            assert driver.wait(30) != 0
            assert eventually(lambda: not any(map(is_running, pids)), 10)
        finally:
            driver.kill()
            for pid in filter(is_running, pids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
