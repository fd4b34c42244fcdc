"""Asynchronous sampling."""

import time
from functools import partial
from itertools import islice

import numpy as np
import pytest
from gymnasium import spaces
from sampling.probes import Always, Probe, assert_true_transitions, eventually, sampler_of
from toy_envs import CountingEnv

from swath import EpisodeBatch, InputError

ENV = partial(CountingEnv, (7,), action_space=spaces.Discrete(1000))


@pytest.fixture(params=["local", "process"])
def sampler(request):
    with sampler_of(ENV, Always(), request.param, workers=2, fragment_length=4) as sampler:
        yield sampler


def test_a_slow_learner_gets_every_step_with_bounded_lag(sampler):
    batches = []
    for batch in islice(sampler.stream(), 12):
        steps = batch.steps()
        assert {*steps.actions} == {*steps["versions"]} == {sampler.version - sampler.lag}
        assert sampler.lag <= 3
        batches.append(batch)
        time.sleep(0.03)
        sampler.publish(Always(sampler.version + 1).get_weights())
    assert (sampler.steps, sampler.dropped_steps) == (48, 0)
    assert sum(sampler.call("taken")) == 48 + 2 * 4  # no worker ran more than a fragment ahead
    whole = EpisodeBatch.concatenate(batches).joined()
    assert_true_transitions(whole)
    assert not whole.chunks.t_started.any() and {*whole.chunks.env} == {0, 1}


def test_stale_batches_are_dropped_and_counted(sampler):
    for batch in islice(sampler.stream(max_lag=0), 6):
        assert {*batch.steps()["versions"]} == {sampler.version}
        sampler.publish(Always(sampler.version + 1).get_weights())
    assert sampler.steps == 24 and sampler.dropped_steps >= 20
    after = sampler.sample()
    assert after.steps().actions.tolist() == [6] * 8
    assert sum(sampler.call("taken")) == sampler.steps + sampler.dropped_steps


def test_a_stalled_worker_does_not_hold_up_the_others(tmp_path):
    class Stalling(Probe):
        def collect(self, fragments):
            eventually(lambda: self.index or (tmp_path / "go").exists())
            return super().collect(fragments)

    with sampler_of(ENV, backend="process", workers=2, fragment_length=4, worker_class=Stalling) as sampler:
        stream = sampler.stream()
        assert [batch.chunks.env[0] for batch in islice(stream, 10)] == [1] * 10
        (tmp_path / "go").touch()
        assert eventually(lambda: np.all(next(stream).chunks.env == 0))


def test_a_closed_sampler_says_so():
    with sampler_of(ENV, fragment_length=4) as sampler:
        next(stream := sampler.stream())
    for use in (sampler.sample, partial(sampler.call, "pid"), partial(next, sampler.stream()), partial(next, stream)):
        with pytest.raises(InputError, match="closed"):
            use()


def test_a_lag_that_no_batch_can_meet_is_refused():
    def after_step(worker, event):
        assert worker.steps < 100, "the stream drops every batch, for ever"

    with sampler_of(ENV, fragment_length=4, hooks=[after_step]) as sampler, pytest.raises(InputError, match="max_lag"):
        next(sampler.stream(max_lag=-1))
