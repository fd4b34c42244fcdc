import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import safetensors
from episodes.plain_lists import Piece, as_batch
from gymnasium import spaces
from replay.rigs import masses
from toy_envs import CountingEnv, SpacesEnv

import swath
from swath import Episode, EpisodeBatch, InputError, ReplayBuffer, nested
from swath.files.states import load_state
from swath.frameworks import load_framework

FRAME = 84 * 84


def sampler(env=CountingEnv, **options):
    return swath.Sampler(swath.WorkerFactory(env, **options), swath.RandomPolicy())


def holding(steps=4, capacity=8, **options):
    replay = ReplayBuffer(capacity, **options)
    replay.add(as_batch([Piece(1, 0, steps)]))
    return replay


def frames(steps):
    observations = np.random.default_rng(0).integers(0, 256, (steps + 1, 84, 84), np.uint8)
    return EpisodeBatch.from_episodes(
        [Episode(observations=list(observations), actions=[0] * steps, rewards=[0.0] * steps)]
    )


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("fragment_length", [1, 128])
def test_a_frame_is_stored_once_whatever_the_fragment_length(fragment_length):
    env = partial(SpacesEnv, spaces.Box(0, 255, (84, 84), np.uint8), spaces.Discrete(6), 500)
    source, replay = sampler(env, envs_per_worker=2, fragment_length=fragment_length, lookback=3), ReplayBuffer(1000)
    for _ in range(640 // fragment_length):
        replay.add(source.sample())
    assert len(replay) == 1000
    assert FRAME < replay.nbytes / 1000 < 7400


@pytest.mark.parametrize("capacity", [5, 40, 100])
def test_many_envs_may_evict_episodes_that_still_run(capacity):
    source = sampler(partial(CountingEnv, (7, 3), "truncated"), envs_per_worker=32, fragment_length=1)
    replay, sizes = ReplayBuffer(capacity, prioritized=True, alpha=1), []
    for added in range(32, 32 * 41, 32):
        batch = source.sample()
        replay.add(batch, batch.steps().observations[:, 0])
        assert replay.indices.tolist() == list(range(max(added - capacity, 0), added))
        assert (masses(replay)[replay.indices % capacity] == replay.get("observations", replay.indices)[:, 0]).all()
        windows = replay.sample(32, 3, pad=True)
        assert ((windows.next_observations - windows.observations)[windows.mask] == [0, 0, 1]).all()
        sizes.append(replay.nbytes)
    assert sizes[-1] == sizes[19]


@pytest.mark.parametrize("start", [0, 2])
def test_a_piece_left_unfinished_is_never_joined_to_another_episode_of_the_same_id(start):
    replay = ReplayBuffer(8)
    for observations, t in ([1, 2, 3], 0), ([11, 12, 13], start):
        episode = Episode("same", observations=observations, actions=[0, 0], rewards=[1.0, 1.0], t_started=t)
        replay.add(EpisodeBatch.from_episodes([episode]))
    steps, _, discounts, later = swath.n_step(replay.sample(200, 3, pad=True), 3, 0.9)
    found = np.hstack([steps.observations, later.observations, discounts.round(2)])
    np.testing.assert_allclose(
        np.unique(found, axis=0), [[1, 3, 0.81], [2, 3, 0.9], [11, 13, 0.81], [12, 13, 0.9]], 1e-6
    )


def test_overwriting_a_sample_or_the_added_batch_leaves_the_buffer_unchanged():
    batch, replay = as_batch([Piece(1, 0, 4, ending="terminated")]), ReplayBuffer(4)
    replay.add(batch)
    before = nested.map_leaves(np.array, replay.get_state()["stores"])
    for leaf in nested.leaves((replay.sample(8, 4).columns, batch.columns, replay.get("actions", replay.indices))):
        leaf[...] = 0
    np.testing.assert_equal(replay.get_state()["stores"], before)


def test_columns_of_ones_own_can_be_drawn_read_and_changed():
    replay = ReplayBuffer(4)
    replay.add(as_batch([Piece(1, 0, 3)]), source=7, rank=[[0.1, 1], [0.2, 2], [0.3, 3]])
    replay.add(as_batch([Piece(1, 3, 5, lookback=2)]), source=[8, 9], rank=np.zeros((2, 2)))
    assert replay.sample(1, 4)["source"].tolist() == [[7, 7, 8, 9]]
    replay.set("source", [0, 1, 2], [-1, -2, -3])
    replay.set("rank", [3], 5)
    assert replay.get("source", replay.indices).tolist() == [-2, -3, 8, 9]
    assert replay.get("rank", [2, 3]).tolist() == [[0.3, 3], [5, 5]]


def test_the_order_in_which_columns_are_named_does_not_matter():
    replay = ReplayBuffer(4)
    replay.add(as_batch([Piece(1, 0, 1)]), age=1, source=2)
    replay.add(as_batch([Piece(2, 0, 1)]), source=4, age=3)
    assert replay.get("age", [0, 1]).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: ReplayBuffer(0), "capacity"),
        (lambda: ReplayBuffer(8, alpha=-1), "alpha"),
        (lambda: ReplayBuffer(8, device="cuda"), "device is jax or torch"),
        (lambda: ReplayBuffer(8).sample(1), "empty"),
        (lambda: holding().sample(0), "count"),
        (lambda: holding().sample(1, 5), "no window of 5 steps"),
        (lambda: holding().sample(1, lookback=-1), "lookback"),
        (lambda: holding().sample(1, burn_in=2), "needs recurrent state"),
        (lambda: holding().get("reward", [0]), "did you mean rewards"),
        (lambda: holding(capacity=2).get("rewards", [0]), "overwritten"),
        (lambda: holding().set("actions", [0], 0.5), "would round"),
        (lambda: holding().set("observations", [0], 1), "observations"),
        (lambda: holding().set("rewards", [0, 1], [1, 2, 3]), "for each"),
        (lambda: holding().add(as_batch([Piece(2, 0, 2)]), age=1), "columns age"),
        (lambda: holding().add(as_batch([Piece(2, 0, 2)]), age=[1, 2, 3]), "each of the batch's 2 steps"),
        (lambda: ReplayBuffer(8).add(as_batch([Piece(2, 0, 2)]), t=9), r"\bt\b"),
        (lambda: holding(prioritized=True).update_priorities([0], [np.nan]), "finite"),
        (lambda: holding(prioritized=True).update_priorities([0], [-1]), "not negative"),
        (lambda: holding(prioritized=True).update_priorities([0, 1], [1, 2, 3]), "one value for each"),
        (lambda: holding().set_state(swath.ReplayBuffer(state_interval=2).get_state()), "a state_interval of 2"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_misuse_gets_a_message(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()


def test_a_capacity_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(InputError, match=r"1,000,000,000,000 steps needs 22,351\.7 GiB"):
        ReplayBuffer(10**12)
    episode = Episode(observations=[np.zeros(2**20, np.uint8)] * 2, actions=[0], rewards=[0.0])
    with pytest.raises(InputError, match=r"needs 9,766\.0 GiB"):
        ReplayBuffer(10**7).add(EpisodeBatch.from_episodes([episode]))


@pytest.mark.parametrize("added", [0, 1, 9])
def test_a_saved_buffer_goes_on_as_the_original_does(tmp_path, added):
    source, replay = sampler(envs_per_worker=3, fragment_length=2), ReplayBuffer(20, prioritized=True, alpha=0.5)
    for number in range(added):
        replay.add(source.sample(), number + 1, age=number)
    replay.save(tmp_path / "replay")
    with safetensors.safe_open(tmp_path / "replay", "np") as file:
        assert file.metadata()["format_version"]
    batch, drawn = source.sample(), []
    for each in replay, ReplayBuffer.load(tmp_path / "replay"):
        each.add(batch, age=-1)
        windows = each.sample(64, 3, pad=True, lookback=1)
        drawn.append((windows.indices, windows.weights, windows.mask, windows.next_observations, windows["age"]))
    np.testing.assert_equal(*drawn)


def test_a_buffer_can_go_back_to_an_earlier_state():
    replay = holding(7, prioritized=True)
    replay.set_state(holding(2, prioritized=True).get_state())
    assert set(replay.sample(100).indices) == {0, 1}


def test_saving_makes_no_second_copy(tmp_path):
    (replay := ReplayBuffer(1000)).add(frames(1000))
    assert peak_bytes(lambda: replay.save(tmp_path / "replay"))[1] < 0.2 * replay.nbytes


def test_a_full_buffer_takes_over_the_arrays_of_a_file_but_never_those_of_another_buffer(tmp_path):
    (replay := ReplayBuffer(50)).add(frames(50))
    replay.save(tmp_path / "replay")
    for state, shared in (load_state(tmp_path / "replay")["replay"], True), (replay.get_state(), False):
        (restored := ReplayBuffer(50)).set_state(state)
        own, given = (each["stores"]["seen"]["observations"] for each in (restored.get_state(), state))
        assert (own == replay.get("observations", replay.indices)).all()
        assert np.shares_memory(own, given) == shared


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_columns_on_a_device_equal_those_in_numpy(tmp_path, framework):
    source, ops = sampler(partial(CountingEnv, (3, 1)), envs_per_worker=4, fragment_length=2), load_framework(framework)
    host, device = (ReplayBuffer(24, True, state_interval=2, device=each) for each in (None, f"{framework}:cpu"))
    for _ in range(5):
        batch = source.sample()
        for replay in host, device:
            replay.add(batch.with_columns(state_out=batch.columns["observations"]), age=0)
            replay.set("age", replay.indices[-4:], [1, 2, 3, 4])
    device.save(tmp_path / "replay")
    buffers = host, device, ReplayBuffer.load(tmp_path / "replay", f"{framework}:cpu")
    expected, *others = (each.sample(16, 2, pad=True, lookback=1, burn_in=1) for each in buffers)
    for windows in others:
        assert swath.namespace(windows.observations) is ops.xp
        found = ops.to_numpy((windows.columns, windows.rows, windows.mask, windows.span))
        np.testing.assert_equal(found, (expected.columns, expected.rows, expected.mask, expected.span))
    np.testing.assert_equal(device.get("age", host.indices), host.get("age", host.indices))


def test_priorities_for_a_uniform_buffer_get_a_warning():
    with pytest.warns(UserWarning, match="prioritized=True"):
        holding().update_priorities([0], [1])


def test_steps_without_versions_can_follow_sampled_ones():
    replay, batch = ReplayBuffer(20), sampler(fragment_length=2).sample()
    replay.add(batch)
    replay.add(replace(batch, columns={name: x for name, x in batch.columns.items() if name != "versions"}))
    assert replay.get("versions", replay.indices).tolist() == [0] * batch.num_steps + [-1] * batch.num_steps


def test_a_buffer_on_a_device_compiles_the_same_few_things_however_episodes_fall(caplog):
    import jax

    replay = ReplayBuffer(4001, device="jax:cpu")
    with sampler("CartPole-v1", fragment_length=24) as source, jax.log_compiles():
        for _ in range(60):
            replay.add(source.sample())
            replay.sample(37, 3, pad=True)
    assert 0 < caplog.text.count("Finished XLA compilation") <= 7  # to make and to write three stores, and to draw


@pytest.mark.parametrize("device", ["jax:cpu", "torch:cpu"])
def test_a_buffer_goes_to_a_device_and_back_in_small_blocks(device):
    saved, restored = ReplayBuffer(9000), ReplayBuffer(9000, device=device)
    saved.add(frames(8500))
    state = saved.get_state()
    assert peak_bytes(lambda: restored.set_state(state))[1] < 0.4 * 8500 * FRAME
    np.testing.assert_array_equal(*(each["stores"]["seen"]["observations"] for each in (restored.get_state(), state)))
