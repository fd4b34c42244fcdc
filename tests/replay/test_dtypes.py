"""Bytes, large integers and doubles in replay."""

from functools import partial

import numpy as np
import pytest
from episodes.plain_lists import Piece, as_batch
from gymnasium import spaces
from replay.rigs import train
from sampling.probes import sample
from toy_envs import SpacesEnv

import swath

ODD = 2**24 + 1
"""The first whole number that float32 cannot hold."""
SEEN = spaces.Tuple([spaces.Box(0, 255, (6, 6, 1), np.uint8), spaces.Box(ODD, ODD, (1,), np.int64)])
ENV = partial(SpacesEnv, SEEN, spaces.Box(-1, 1, (1,), np.float64))


def test_a_buffer_keeps_each_field_exactly_in_its_own_dtype():
    replay, batch = swath.ReplayBuffer(16), sample(ENV, fragment_length=16)
    replay.add(batch)
    windows = replay.sample(32)
    images, counts = windows.observations
    assert (images.dtype, counts.dtype, windows.actions.dtype) == (np.uint8, np.int64, np.float64)
    assert set(counts.ravel().tolist()) == {ODD}
    np.testing.assert_array_equal(windows.actions[:, 0], batch.steps().actions[windows.indices])


def episode_of(value, dtype):
    episode = swath.Episode(observations=[np.array([value], dtype)] * 2, actions=[0], rewards=[0.0])
    return swath.EpisodeBatch.from_episodes([episode])


@pytest.mark.parametrize("device", [None, "torch", "jax"])
@pytest.mark.parametrize(("first", "later", "value"), [("int8", "int64", 1000), ("float16", "float32", 70_000.5)])
def test_a_later_batch_widens_the_columns(device, first, later, value):
    replay = swath.ReplayBuffer(8, device=device)
    for each, dtype in (1, first), (value, later), (2, first):
        replay.add(episode_of(each, dtype), own=np.array(each, dtype))
    for name in "observations", "own":
        assert replay.get(name, replay.indices).ravel().tolist() == [1, value, 2]
    assert set(np.asarray(replay.sample(64).next_observations).ravel().tolist()) == {1, value, 2}


def test_doubles_after_floats_keep_their_digits():
    replay = swath.ReplayBuffer(8)
    replay.add(episode_of(1, "float32"))
    replay.add(episode_of(1.7e9 + 1, "float64"))
    assert replay.get("observations", [1]).item() == 1.7e9 + 1


@pytest.mark.parametrize(("dtype", "value"), [("int8", 1000), ("uint8", -1), ("bool", 2), ("float16", 1e6)])
def test_setting_a_value_that_the_column_cannot_hold_is_refused(dtype, value):
    replay = swath.ReplayBuffer(8)
    replay.add(as_batch([Piece(1, 0, 2)]), own=np.ones(2, dtype))
    with pytest.raises(swath.InputError, match=f"own holds {dtype}"):
        replay.set("own", [0], value)
    assert replay.get("own", [0]) == 1


def test_an_integer_too_large_for_jax_is_refused():
    replay = swath.ReplayBuffer(8, device="jax")
    with pytest.raises(swath.InputError, match="observations holds int32"):
        replay.add(episode_of(2**40, "int64"))
    assert len(replay) == 0


def test_an_off_policy_run_learns_from_them_and_keeps_a_byte_a_pixel(tmp_path):
    run = train(tmp_path, "sac", ENV, connectors=[lambda x: (x[0], x[1] / ODD)])
    assert run.trainer.replay.sample(1).observations[0].dtype == np.uint8
    assert run.metrics["gradient_steps"] > 0
    assert np.isfinite(run.metrics["critic_loss"])
