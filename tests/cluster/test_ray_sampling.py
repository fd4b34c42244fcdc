"""The sampler on a Ray cluster of three nodes."""

import os
import signal
import threading
from functools import partial
from itertools import islice

import numpy as np
import pytest
from gymnasium import spaces
from sampling.probes import Always, FaultyEnv, Probe, contents, eventually, is_running
from toy_envs import CountingEnv, SpacesEnv

import swath

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("cluster")]


def sampler_of(env, policy=None, backend="ray", workers=1, timeout=60, **options):
    factory = swath.WorkerFactory(env, workers, envs_per_worker=2, fragment_length=4, worker_class=Probe)
    return swath.Sampler(factory, policy or swath.RandomPolicy(), backend, timeout, **options)


def test_the_backend_changes_nothing_in_the_batches():
    results = {}
    for backend in ("local", "process", "ray"):
        with sampler_of("CartPole-v1", backend=backend, workers=3) as sampler:
            batches = sampler.sample(100), sampler.sample(episodes=7, env_update={"gravity": 20}), sampler.sample()
        results[backend] = [contents(batch) for batch in batches]
    np.testing.assert_equal(results["process"], results["local"])
    np.testing.assert_equal(results["ray"], results["local"])


def test_a_worker_has_one_thread_and_its_variables_and_ends_with_its_sampler(tmp_path):
    class Env(CountingEnv):
        def close(self):
            (tmp_path / os.environ["LEVEL"]).touch()

    with sampler_of(Env, runtime_env={"env_vars": {"LEVEL": "seven"}}) as sampler:
        (pid,) = sampler.call("pid")
        assert sampler.call("blas_threads") == [{1}]
        assert not sampler.call("modules")[0] & {"jax", "torch"}
    assert (tmp_path / "seven").exists() and eventually(lambda: not is_running(pid))


def test_large_arrays_are_read_where_they_lie_and_others_can_be_changed():
    env = partial(SpacesEnv, spaces.Box(0, 255, (200, 200), np.uint8), spaces.Discrete(2))
    with sampler_of(env) as sampler, sampler_of(env, backend="local") as local:
        batch, expected = sampler.sample(), local.sample()
        for _ in range(3):
            sampler.sample()
    assert [name for name, column in batch.columns.items() if not column.flags.writeable] == ["observations"]
    np.testing.assert_equal(contents(batch), contents(expected))


def test_old_weights_leave_the_object_store():
    class Heavy(Always):
        def set_weights(self, weights):
            self.action = int(weights["action"][0])

    import ray

    with sampler_of(CountingEnv, Heavy(), workers=2) as sampler:
        for version in range(1, 21):
            batch = sampler.sample(agent_update={"action": np.full(100_000, version % 2)})
            assert batch.steps().actions.tolist() == [version % 2] * 16
        core = ray._private.worker.global_worker.core_worker
        assert eventually(lambda: len(core.get_all_reference_counts()) < 8, 5)


def test_a_slow_learner_hears_from_every_worker_in_turn_with_bounded_lag():
    import ray

    with sampler_of(CountingEnv, Always(), workers=3) as sampler:
        workers, lags = [], []
        for batch in islice(sampler.stream(), 30):
            workers.append(batch.chunks.env[0] // 2)
            lags.append(sampler.version - batch.steps()["versions"].min())
            sampler.publish(Always(1).get_weights())
            ray.get([actor.calls[0] for actor in sampler._backend.actors.values()])  # slower than any worker
        # Each has begun at most one fragment more than has been taken.
        assert sum(sampler.call("taken")) == sampler.steps + 3 * 8 == (30 + 3) * 8
    assert workers[3:] == workers[3:6] * 9 and set(workers[3:6]) == {0, 1, 2} and lags[6:] == [3] * 24


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raise", ["(env 0) at step 6", "RuntimeError: the simulator broke", "probes.py"]),
        ("die", ["ActorDiedError"]),
        ("hang", ["(env 0) at step 6", "timeout of 2 s", "probes.py"]),
        ("freeze", ["no sign of life"]),
    ],
)
def test_a_failed_worker_is_replaced_and_has_the_current_weights(fault, words, tmp_path, caplog):
    if fault != "freeze":
        (tmp_path / "token").touch()
    with sampler_of(partial(FaultyEnv, fault, tmp_path / "token"), Always(0), timeout=2) as sampler:
        sampler.sample(agent_update=Always(1).get_weights())
        (pid,) = sampler.call("pid")
        if fault == "freeze":
            os.kill(pid, signal.SIGSTOP)
        steps = sampler.sample().steps()
        assert sampler.restarts == 1 and eventually(lambda: not is_running(pid))
    assert steps.actions.tolist() == steps["versions"].tolist() == [1] * 8
    assert all(word in caplog.text for word in ["restarting worker 0", *words]), caplog.text


@pytest.mark.parametrize(
    ("workers", "resources", "message"),
    [
        (1, {"GPU": 1}, "needs 1 CPU, 1 GPU on one node.* 0 of 0 GPU free"),
        (1, {"CPU": 3}, "needs 3 CPU on one node.* of 4 CPU free"),
        (3, {"simulator": 1}, "worker 2 could not start.* 0 of 2 simulator free"),
        (1, {"CPU": -1}, "resources must map names to amounts"),
    ],
)
def test_a_request_that_cannot_be_placed_is_explained_and_holds_nothing(workers, resources, message):
    import ray

    assert eventually(lambda: ray.available_resources().get("CPU") == 4)
    with pytest.raises(swath.InputError, match=message):
        sampler_of(CountingEnv, workers=workers, timeout=1, resources=resources)
    assert eventually(lambda: ray.available_resources().get("CPU") == 4)


def test_an_info_that_cannot_be_pickled_is_explained():
    class Locked(CountingEnv):
        def step(self, action):
            return *super().step(action)[:4], {"lock": threading.Lock()}

    with sampler_of(Locked) as sampler, pytest.raises(swath.InputError, match="keep_infos"):
        sampler.sample()
