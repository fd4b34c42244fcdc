"""Sampling that overlaps learning."""

from functools import partial
from itertools import islice

import pytest
from gymnasium import spaces
from sampling.probes import Always, assert_true_transitions, eventually, sampler_of
from toy_envs import CountingEnv
from training.small_runs import small, toy, weights

import swath

ENV = partial(CountingEnv, (7,), action_space=spaces.Discrete(1000))


@pytest.mark.parametrize("backend", ["local", "process"])
def test_batches_ahead_hold_every_step_and_are_exactly_one_update_old(backend):
    with sampler_of(ENV, Always(), backend, workers=2, fragment_length=4) as sampler:
        batches, lags = [], []
        for batch in islice(sampler.ahead(), 5):
            batches.append(batch)
            lags.append(sampler.lag)
            sampler.publish(Always(sampler.version + 1).get_weights())
        assert (sampler.steps, sampler.dropped_steps, lags) == (40, 0, [0, 1, 1, 1, 1])
    assert [batch.steps().actions.tolist() for batch in batches] == [[version] * 8 for version in (0, 0, 1, 2, 3)]
    assert all(batch.chunks.env.tolist() == sorted(batch.chunks.env) for batch in batches)
    whole = swath.EpisodeBatch.concatenate(batches).joined()
    assert_true_transitions(whole)
    assert not whole.chunks.t_started.any()


def test_a_worker_samples_the_next_batch_while_the_caller_has_this_one(tmp_path):
    def after_step(worker, event):
        (tmp_path / str(worker.steps)).touch()

    with sampler_of(ENV, backend="process", fragment_length=4, hooks=[after_step]) as sampler:
        next(sampler.ahead())
        assert eventually((tmp_path / "8").exists)
    assert not (tmp_path / "9").exists()


def test_an_overlapping_run_is_the_same_on_any_backend_and_says_that_resuming_is_not_exact(tmp_path):
    def train(name, **sampling):
        return swath.train(small(toy(), sampling={"workers": 2} | sampling, steps=128), tmp_path / name)

    local, process, plain = train("a", overlap=True), train("b", overlap=True, backend="process"), train("c")
    assert weights(local) == weights(process) != weights(plain)
    assert [line["policy_lag"] for line in process.history] == [0, 1, 1, 1]
    assert "ahead" in swath.resume(local, 160).inexact_resume


@pytest.mark.parametrize("way", ["ahead", "stream"])
@pytest.mark.parametrize("backend", ["local", "process"])
def test_calling_the_workers_loses_no_batch_that_is_under_way(way, backend):
    with sampler_of(ENV, Always(), backend, workers=2, fragment_length=4) as sampler:
        batches = []
        for batch in islice(getattr(sampler, way)(), 6):
            assert {*batch.steps()["versions"]} == {sampler.version - sampler.lag}
            batches.append(batch)
            sampler.publish(Always(sampler.version + 1).get_weights())
            sampler.call("taken")
            assert sum(sampler.call("taken")) == sampler.steps + 8
        assert sampler.dropped_steps == 0
    assert not swath.EpisodeBatch.concatenate(batches).joined().chunks.t_started.any()
