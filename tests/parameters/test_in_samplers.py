import numpy as np
import pytest
from parameters.dials import Dial, Tagged, lessons, wrapped
from sampling.probes import vector_of
from toy_envs import CountingEnv

import swath

SIZES = {"size": {"uniform": [2, 3]}}
SUMMED = SIZES | {"sum_over_envs": True}
on_both_backends = pytest.mark.parametrize("backend", ["local", "process"])


def sampler_of(parameters=None, backend="local", env=wrapped, workers=2, envs=1, fragment=6):
    factory = swath.WorkerFactory(env, workers, envs, fragment, parameters=parameters)
    return swath.Sampler(factory, swath.RandomPolicy(), backend)


def sizes(batch):
    """Each chunk's recorded size, which must be what its simulator showed at every step."""
    for episode in batch.episodes():
        assert {each[0] for each in episode.get_observations()} == {episode.parameters["size"]}
    return [episode.parameters["size"] for episode in batch.episodes()]


def shown(batch, column):
    """What the simulators showed, by env."""
    seen = {}
    for env, episode in zip(batch.chunks.env.tolist(), batch.episodes(), strict=True):
        seen.setdefault(env, set()).update(each[column] for each in episode.get_observations())
    return seen


def in_time(batch):
    """For each env, the size at each of its steps."""
    steps = {}
    for env, size, length in zip(batch.chunks.env.tolist(), sizes(batch), batch.chunks.length, strict=True):
        steps.setdefault(env, []).extend([size] * length)
    return list(steps.values())


@on_both_backends
def test_six_wrapped_simulators_have_the_value_from_their_first_reset(backend):
    with sampler_of({"size": 7}, backend, envs=3) as sampler:
        assert shown(sampler.sample(), 0) == {env: {7} for env in range(6)}


def test_each_episode_records_a_draw_of_its_own_in_any_layout_and_backend():
    drawn = []
    for backend, workers, envs in [("local", 1, 4), ("local", 4, 1), ("process", 2, 2)]:
        with sampler_of(SIZES, backend, workers=workers, envs=envs) as sampler:
            batch = sampler.sample(steps=48)
        assert all(episode.return_ == episode.parameters["size"] for episode in batch.finished())
        drawn.append(sorted(in_time(batch)))
    assert drawn[0] == drawn[1] == drawn[2]
    assert len(np.unique(drawn[0])) == 4 * 3  # an episode that is cut between fragments keeps its draw


@on_both_backends
def test_an_interval_smaller_than_a_batch_truncates_all_envs_at_once(backend):
    with sampler_of(
        SUMMED | {"resampling-interval": 20}, backend, lambda: wrapped(100), envs=2, fragment=12
    ) as sampler:
        batch = swath.EpisodeBatch.concatenate([sampler.sample(), sampler.sample()])
    first, *others = in_time(batch)
    assert others == [first] * 3
    assert first == np.repeat(list(dict.fromkeys(first)), 5)[:24].tolist()  # 20 steps are 5 for each of 4 envs
    assert [(each.length, each.truncated, each.terminated) for each in batch.finished()] == [(5, True, False)] * 16


def test_with_many_envs_an_interval_still_lets_episodes_reach_their_end():
    with sampler_of(SIZES | {"resampling-interval": 5000}, env=lambda: wrapped(500), workers=1, envs=16) as sampler:
        ended = sampler.sample(steps=16 * 500).finished()
    assert [(each.length, each.terminated) for each in ended] == [(500, True)] * 16


@pytest.mark.parametrize(("workers", "envs"), [(1, 1), (1, 4), (2, 2)])
def test_an_interval_counts_the_steps_of_each_env_in_any_layout(workers, envs):
    def sampler():
        return sampler_of(SIZES | {"resampling-interval": 5}, "local", lambda: wrapped(100), workers, envs)

    with sampler() as first, sampler() as restored:
        batches = [first.sample()]
        assert restored.set_state(first.get_state()) is None
        steps, *others = in_time(swath.EpisodeBatch.concatenate([*batches, restored.sample()]))
    assert others == [steps] * (workers * envs - 1)
    assert np.flatnonzero(np.diff(steps)).tolist() == [4, 9]


def test_wait_for_reset_lets_episodes_finish_and_then_takes_the_draw_of_the_time():
    with sampler_of(SUMMED | {"resampling-interval": 6}, fragment=16) as sampler:
        by_period = in_time(sampler.sample())[0][::3]
    with sampler_of(SUMMED | {"resampling-interval": 6, "wait_for_reset": True}, fragment=16) as sampler:
        batch = sampler.sample()
    assert [(each.length, each.terminated) for each in batch.finished()] == [(4, True)] * 8
    assert sizes(batch) == [by_period[step // 3] for step in (0, 4, 8, 12)] * 2


def test_an_interval_that_passes_while_a_worker_waits_still_ends_its_episodes():
    with sampler_of(SIZES | {"resampling-interval": 100}, env=lambda: wrapped(100), workers=1) as sampler:
        (old,) = sizes(sampler.sample())
        sampler.steps = 100  # as when faster workers have streamed many batches meanwhile
        (steps,) = in_time(sampler.sample())
    assert steps.count(old) == 1


@on_both_backends
def test_an_update_of_parameters_goes_to_all_workers_or_one_to_each_and_stays(backend):
    with sampler_of(SIZES | {"boost": 1}, backend) as sampler:
        sampler.sample()
        batch = sampler.sample(env_update={"size": 5})
        assert set(sizes(batch)) == {5}
        assert [episode.return_ for episode in batch.finished()] == [15, 15]
        assert shown(sampler.sample(env_update=[{"size": 6}, {"size": {"choice": [8]}}]), 0) == {0: {6}, 1: {8}}
        assert shown(sampler.sample(env_update=[None, {"boost": 2}]), 0) == {0: {6}, 1: {8}}


def test_an_update_can_wait_for_the_next_reset():
    with sampler_of({"size": 2}, workers=1) as sampler:
        sampler.sample()
        assert in_time(sampler.sample(env_update=swath.EnvUpdate({"size": 5}, reset=False))) == [[2, 2, 5, 5, 5, 5]]


@on_both_backends
def test_a_task_reaches_every_env_of_its_worker(backend):
    with sampler_of(None, backend, envs=2) as sampler:
        assert shown(sampler.sample(env_update=swath.EnvUpdate(task=3)), 1) == {env: {3} for env in range(4)}
        batch = sampler.sample(env_update=[swath.EnvUpdate(task=0), swath.EnvUpdate(task=9)])
        assert shown(batch, 1) == {0: {0}, 1: {0}, 2: {9}, 3: {9}}


@on_both_backends
def test_a_worker_given_another_env_leaves_the_parameters_and_lessons_behind(backend):
    with sampler_of({"size": lessons(2, 3)}, backend) as sampler:
        sampler.sample(env_update=[None, lambda: Dial(steps=2)])
        batch = sampler.sample(env_update=swath.EnvUpdate(lessons=(1,)))
    played = [(each.env, each.length, each.return_, each.parameters) for each in batch.finished()]
    assert played == [(0, 4, 3, {"size": 3})] + [(1, 2, 1, {})] * 3


def test_a_saved_sampler_goes_on_with_the_same_draws_and_updates():
    factory = swath.WorkerFactory(Dial, 2, 2, 6, parameters={"boost": {"uniform": [0, 1]}})
    with swath.Sampler(factory, swath.RandomPolicy()) as sampler:
        sampler.sample(env_update=SIZES)
        state = sampler.get_state()
        expected = [sizes(sampler.sample()), sizes(sampler.sample(env_update={"size": {"uniform": [4, 5]}}))]
    with swath.Sampler(factory, swath.RandomPolicy(), generation=1) as sampler:
        assert sampler.set_state(state) is None
        assert [sizes(sampler.sample()), sizes(sampler.sample(env_update={"size": {"uniform": [4, 5]}}))] == expected


def test_cart_poles_mass_changes_its_motion_through_the_sampler():
    def first_push(mass):
        with sampler_of({"masscart": mass, "masspole": 0}, env="CartPole-v1", workers=1) as sampler:
            before, after = sampler.sample().episodes()[0].get_observations(slice(0, 2))
        return abs(after[1] - before[1])

    assert [first_push(1), first_push(4)] == pytest.approx([10 * 0.02, 10 / 4 * 0.02], rel=1e-4)


@pytest.mark.parametrize(
    ("env", "update", "message"),
    [
        (Dial, {"sise": 2}, "did you mean size"),
        (Dial, [{"size": 2}], "1 updates for 2 workers"),
        (Dial, {"size": lessons(1, 2)}, "only training can follow a curriculum"),
        (CountingEnv, swath.EnvUpdate(task=1), "no method set_task"),
        ("CartPole-v1", {"length": {"uniform": [-1, 1]}}, "length must be above 0"),
        (vector_of(CountingEnv, "NextStep"), {"pay": 1}, "separate envs"),
    ],
)
def test_an_update_that_cannot_be_applied_is_refused(env, update, message):
    with sampler_of(env=env) as sampler, pytest.raises(swath.InputError, match=message):
        sampler.sample(env_update=update)


@pytest.mark.parametrize(("default", "text"), [(False, "no"), (np.True_, "Off"), (np.float32(1), "1/2")])
def test_text_is_refused_for_an_attribute_that_would_misread_it(default, text):
    with pytest.raises(swath.InputError, match=f"tag must be .*, but is '{text}'"):
        swath.WorkerFactory(lambda: Tagged(tag=default), parameters={"tag": text}).spaces()
