"""Bytes, large integers and doubles in replay."""

from functools import partial

import numpy as np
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


def test_an_off_policy_run_learns_from_them_and_keeps_a_byte_a_pixel(tmp_path):
    run = train(tmp_path, "sac", ENV, connectors=[lambda x: (x[0], x[1] / ODD)])
    assert run.trainer.replay.sample(1).observations[0].dtype == np.uint8
    assert run.metrics["gradient_steps"] > 0
    assert np.isfinite(run.metrics["critic_loss"])
