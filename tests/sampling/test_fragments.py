"""What a sampler's batches hold, whatever the layout and wherever it cuts."""

import gc
import tracemalloc
from functools import partial
from itertools import count, cycle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from sampling.probes import MODES, Always, assert_true_transitions, contents, sample, sampler_of, vector_of
from toy_envs import CountingEnv

from swath import EpisodeBatch, InputError

lengths = st.lists(st.integers(1, 7), min_size=1, max_size=3)


def trajectory(lengths, steps, limit=None):
    """The (episode, t) of each of an env's first steps."""
    played = ((e, t) for e, length in enumerate(cycle(lengths)) for t in range(min(length, limit or length)))
    return [next(played) for _ in range(steps)]


def by_env(batches):
    batch = EpisodeBatch.concatenate(batches)
    steps = [batch.select(batch.chunks.env == env).steps() for env in np.unique(batch.chunks.env)]
    return [(each.observations, each.actions, each.rewards, each.next_observations) for each in steps]


class Echo(Always):
    """Stores what it was shown. Its memory counts the episode's steps."""

    lookback, state_size = 2, 1

    def act(self, view):
        recent = view.recent
        seen = {
            "history": recent.observations[..., 2] * recent.mask,
            "past_rewards": recent.rewards * recent.mask[:, :-1],
            "past_actions": recent.actions * recent.mask[:, :-1],
        }
        return view.observations[:, 2].astype(int) + 1, seen | {"state_out": view.state + 1}


@settings(max_examples=60)
@given(
    lengths,
    st.sampled_from(["terminated", "truncated", "both"]),
    st.sampled_from([None, *MODES]),
    st.integers(1, 6),
    st.integers(0, 4),
    st.none() | st.integers(1, 5),
)
def test_fragments_hold_every_step_once_with_its_lookback(lengths, ending, mode, fragment, lookback, limit):
    env = vector_of(partial(CountingEnv, lengths, ending), mode)
    options = {"fragment_length": fragment, "lookback": lookback, "max_episode_length": limit}
    with sampler_of(env, envs_per_worker=2, **options) as sampler:
        batches = [sampler.sample() for _ in range(4)]
    assert [each.num_steps for each in batches] == [2 * fragment] * 4
    for observations, *_ in by_env(batches):
        assert list(map(tuple, observations[:, 1:].tolist())) == trajectory(lengths, 4 * fragment, limit)
    assert_true_transitions(batch := EpisodeBatch.concatenate(batches))
    for episode, earned in zip(batch.episodes(), batch.returns(), strict=True):
        own_end = episode.t == lengths[int(episode.get_observations(0)[1]) % len(lengths)]
        assert episode.is_terminated == (own_end and ending != "truncated")
        assert episode.is_truncated == (ending != "terminated" if own_end else episode.t == limit)
        assert (episode.lookback, earned) == (min(lookback, episode.t_started), sum(range(episode.t + 1)))
    names = {(each.id_, *each.get_observations(0)[:2]) for each in batch.episodes()}
    assert len(names) == len({name[0] for name in names}) == len({name[1:] for name in names})


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("stride", [1, 3])
def test_sampled_windows_do_not_depend_on_the_fragment_length(stride, pad):
    def windows(fragment):
        with sampler_of(partial(CountingEnv, (9, 2, 6)), fragment_length=fragment, lookback=3) as sampler:
            views = [sampler.sample().windows(4, stride, pad) for _ in range(30 // fragment)]
        return [np.concatenate([each[name] for each in views]).tolist() for name in ("observations", "actions")]

    assert len((uncut := windows(30))[0]) >= 5
    assert all(windows(fragment) == uncut for fragment in (1, 2, 5))


@pytest.mark.parametrize("mode", [None, *MODES])
@pytest.mark.parametrize("fragment", [1, 4])
def test_a_policy_sees_its_history_and_memory_across_cuts_and_never_across_episodes(mode, fragment):
    numbers = count(3)
    env = vector_of(lambda: CountingEnv((next(numbers), 1), action_space=spaces.Discrete(9)), mode)
    batch = sample(env, Echo(), steps=60, envs_per_worker=3, fragment_length=fragment)
    steps = batch.steps()
    past = np.maximum(steps.t[:, None] + [-2, -1, 0], 0)
    np.testing.assert_array_equal(steps["history"], past)
    np.testing.assert_array_equal(steps["past_rewards"], past[:, 1:])
    np.testing.assert_array_equal(steps["past_actions"], past[:, 1:])
    np.testing.assert_array_equal(steps["state_out"][:, 0], steps.t + 1)
    np.testing.assert_array_equal(batch.chunks.lookback, np.minimum(batch.chunks.t_started, 2))


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_each_env_has_its_own_trajectory_which_no_layout_changes(env):
    def play(workers, seed=0):
        with sampler_of(env, workers=workers, envs_per_worker=4 // workers, seed=seed, max_episode_length=25) as each:
            return by_env([each.sample(), each.sample(episodes=6), each.sample()])

    np.testing.assert_equal(play(2), together := play(1))
    np.testing.assert_equal(play(4), together)
    envs = together + play(1, seed=1)
    assert len({each[0][0].tobytes() for each in envs}) == len({each[1][:100].tobytes() for each in envs}) == 8


@pytest.mark.parametrize(("steps", "expected"), [(None, 24), (1, 24), (24, 24), (25, 48), (1e2, 120)])
def test_steps_are_rounded_up_to_whole_fragments(steps, expected):
    with sampler_of(CountingEnv, workers=2, envs_per_worker=3, fragment_length=4) as sampler:
        batch = sampler.sample(steps)
        assert batch.num_steps == sampler.steps == expected
    assert np.bincount(batch.chunks.env, batch.chunks.length).tolist() == [expected / 6] * 6


def test_a_long_fragment_of_many_envs_keeps_them_apart():
    batch = sample(partial(CountingEnv, (2, 3)), envs_per_worker=300, fragment_length=4, lookback=1, steps=2400)
    steps = batch.steps()
    np.testing.assert_array_equal(steps.next_observations - steps.observations, [[0, 0, 1]] * 2400)
    assert len({*zip(batch.chunks.per_step(batch.chunks.env), steps.observations[:, 0], strict=True)}) == 300


def test_an_episode_cut_twice_finishes_once_with_its_whole_return():
    with sampler_of(partial(CountingEnv, (10,), reward=1), fragment_length=4) as sampler:
        finished = [[(each.return_, each.length) for each in sampler.sample().finished()] for _ in range(3)]
    assert finished == [[], [], [(10, 10)]]


@pytest.mark.parametrize("mode", [None, *MODES])
def test_complete_episodes_do_not_favour_short_ones(mode):
    lengths = iter([1, 100])
    with sampler_of(vector_of(lambda: CountingEnv((next(lengths),)), mode), envs_per_worker=2) as sampler:
        batch = sampler.sample(episodes=10)
        assert sampler.steps == 505
    assert [each.length for each in batch.finished()] == batch.chunks.length.tolist() == [1] * 5 + [100] * 5


@pytest.mark.parametrize("mode", [None, *MODES])
@pytest.mark.parametrize("episodes", [1, 4, 7])
def test_complete_episodes_and_fragments_can_alternate(mode, episodes):
    env = vector_of(partial(CountingEnv, (3, 5)), mode)
    with sampler_of(env, workers=2, envs_per_worker=2, fragment_length=3, lookback=2) as sampler:
        batches = [sampler.sample(), sampler.sample(episodes=episodes), sampler.sample(24), sampler.sample(episodes=1)]
    whole = batches[1].chunks
    assert len(whole) == episodes and whole.done.all() and not whole.t_started.any()
    assert np.ptp(np.bincount(whole.env, minlength=4)) <= 1
    assert_true_transitions(EpisodeBatch.concatenate(batches).joined())


def test_batches_of_two_samplers_with_one_seed_are_not_mistaken_for_each_other():
    batches = [sample(partial(CountingEnv, (9,)), Always(action), steps=8, fragment_length=4) for action in (0, 1)]
    actions = EpisodeBatch.concatenate(batches).windows(3).actions
    assert (actions == actions[:, :1]).all()


def test_overwriting_a_batch_does_not_change_the_next():
    def second(spoil):
        with sampler_of(partial(CountingEnv, (20,)), fragment_length=4, envs_per_worker=2, lookback=2) as sampler:
            first = sampler.sample()
            for column in (*first.columns.values(), first.chunks.episode_id, first.chunks.env) if spoil else ():
                column[...] = 7
            return contents(sampler.sample())

    np.testing.assert_equal(second(True), second(False))


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi-v4"])
def test_a_sampler_goes_on_exactly_from_its_state(env):
    options = {"workers": 2, "envs_per_worker": 2, "fragment_length": 15, "lookback": 2}
    with sampler_of(env, **options) as first, sampler_of(env, **options) as second:
        first.sample(120)
        assert second.set_state(first.get_state()) is None
        np.testing.assert_equal(contents(second.sample(240)), contents(first.sample(240)))
        assert second.steps == first.steps == 360


def test_a_state_that_cannot_be_restored_gives_new_episodes_and_the_reason():
    with sampler_of(CountingEnv, fragment_length=7) as first, sampler_of(CountingEnv, fragment_length=7) as second:
        first.sample()
        assert "somewhere else" in second.set_state(first.get_state())  # the env counts its episodes
        assert_true_transitions(batch := second.sample())
    assert not batch.chunks.t_started.any()


@pytest.mark.parametrize("episodes", [4_096, pytest.param(50_000, marks=pytest.mark.slow)])
def test_memory_is_flat_over_many_episodes_of_one_step(episodes):
    def held_after(calls):
        for _ in range(calls):
            sampler.sample()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with sampler_of(partial(CountingEnv, (1,)), envs_per_worker=8, fragment_length=256, lookback=2) as sampler:
        tracemalloc.start()
        try:
            early, late = held_after(1), held_after(episodes // 2048)
        finally:
            tracemalloc.stop()
    assert late - early < 20_000


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"episodes": "3"}, "episodes must be a whole number"),
        ({"steps": 8, "episodes": 1}, "not both"),
    ],
)
def test_a_bad_request_is_explained_and_does_no_harm(request_, message):
    with sampler_of(CountingEnv, fragment_length=4) as sampler:
        with pytest.raises(InputError, match=message):
            sampler.sample(**request_)
        assert sampler.sample().num_steps == 4
