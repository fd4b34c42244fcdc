from functools import partial

import numpy as np
import pytest
from episodes.plain_lists import Piece, as_batch, reward, scattered_pieces
from hypothesis import given, settings
from hypothesis import strategies as st
from learning.rigs import HISTORY, VECTOR, WithParts, env_of
from replay.rigs import Rig
from toy_envs import CountingEnv

from swath import vtrace


@pytest.mark.parametrize("other", [0.0, -1e30])
def test_an_episode_owes_nothing_to_the_one_packed_after_it(other):
    chunks = as_batch([Piece(1, 0, 2, ending="truncated"), Piece(2, 0, 2)]).chunks
    rewards, values = np.array([1, 1, 0, other, other, 0]), np.array([2, 2, 20, other, other, other])
    targets, advantages = vtrace(chunks, rewards, values, np.array([0, 0, np.nan, 1e4, -1e4, np.nan]), 0.9)
    assert advantages[:2] == pytest.approx([0.8 + 0.9 * 17, 17])
    assert targets[1] == pytest.approx(19)


@settings(max_examples=50)
@given(scattered_pieces(), st.sampled_from([0.0, 0.5, 1.0]), st.sampled_from([0.5, 1.0, 2.0]))
def test_vtrace_matches_the_sum_in_the_paper(pieces, lambda_, clip):
    expected = []
    for piece in pieces:
        codes = piece.codes
        values = [*np.sin(codes), 0.0 if piece.ending in ("terminated", "both") else np.sin(codes[-1] + 1)]
        rho, c = np.minimum(np.exp(np.cos(codes)), clip), lambda_ * np.minimum(np.exp(np.cos(codes)), 1)
        deltas = [rho[t] * (reward(code) + 0.9 * values[t + 1] - values[t]) for t, code in enumerate(codes)]
        v = [
            value + sum(0.9 ** (t - s) * c[s:t].prod() * deltas[t] for t in range(s, len(codes)))
            for s, value in enumerate(values)
        ]
        expected += [(v[s], rho[s] * (reward(code) + 0.9 * v[s + 1] - values[s])) for s, code in enumerate(codes)]
    batch = as_batch(pieces)
    codes = batch.columns["observations"]["code"]
    found = vtrace(batch.chunks, batch.columns["rewards"], np.sin(codes), np.cos(codes), 0.9, lambda_, clip)
    np.testing.assert_allclose(np.transpose(found)[batch.chunks.step_rows], expected, atol=1e-9)


@pytest.mark.parametrize(("ratio", "weight"), [(0.5, 0.5), (1, 1), (4, 1)])
@pytest.mark.parametrize(("ending", "target"), [("truncated", 19), ("terminated", 1), ("both", 1)])
def test_only_a_time_limit_bootstraps_and_stale_steps_weigh_less(ending, target, ratio, weight):
    rig = Rig("IMPALA", partial(CountingEnv, (1,), ending), network={"hidden": ()}, normalize_rewards=False)
    rig.set_weights(rig.zeros() | {"critic/0/weight": np.array([0, 0, 20])})
    batch = rig.sample()
    metrics = rig.update(batch.with_columns(log_probs=batch.columns["log_probs"] - np.log(ratio)))
    error = weight * target
    expected = {"value_loss": error**2, "policy_loss": error * np.log(2), "entropy": np.log(2), "kl": -np.log(ratio)}
    expected["loss"] = expected["policy_loss"] + 0.5 * error**2 - 0.01 * np.log(2)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("env", [WithParts, env_of(actions=VECTOR)], ids=["masks", "continuous"])
def test_the_learner_sees_what_acted_with_memory_and_history(env):
    rig = Rig("IMPALA", env, connectors=["normalize", HISTORY], network={"memory": "lstm"})
    history = [rig.update() for _ in range(3)]
    assert [each["kl"] for each in history] == pytest.approx([0] * 3, abs=1e-5)


@pytest.mark.parametrize(("memory", "length"), [("none", 16), ("gru", 4), ("gru", 3)])
def test_a_batch_is_one_gradient_step_by_default(memory, length):
    assert Rig("IMPALA", env_of(), network={"memory": memory}, sequence_length=length).update()["gradient_steps"] == 1
