import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learning.rigs import Rig, env_of
from toy_envs import CountingEnv

import swath
from swath.learning.learner import Learner, Options
from swath.learning.minibatches import cycle, deal
from swath.learning.optimizer import Placement


@given(st.integers(1, 300), st.integers(1, 70), st.integers(1, 3), st.integers(1, 3))
def test_every_item_is_dealt_once_an_epoch_in_even_minibatches(items, size, epochs, shares):
    indices, real = deal(items, size, epochs, np.random.default_rng(0), shares)
    for chosen, counts in zip(np.split(indices, epochs), np.split(real, epochs), strict=True):
        assert sorted(chosen[counts]) == list(range(items))
    assert np.ptp(real.sum(axis=1)) <= 1
    assert indices.shape[1] % shares == 0


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 9))
def test_cycling_uses_items_equally_often(items, count, width):
    chosen = cycle(items, count, width, np.random.default_rng(0))
    assert chosen.shape == (count, width)
    assert np.ptp(np.bincount(chosen.ravel(), minlength=items)) <= 1


@pytest.mark.parametrize("memory", ["none", "lstm"])
def test_two_chunks_of_one_episode_carry_loss_on_each_step_once(memory):
    rig = Rig(lambda: CountingEnv(lengths=(20,)), connectors=["history"], network={"memory": memory}, envs=1)
    seen = []

    def loss(model, steps, settings):
        seen.extend(steps.t[steps.mask].tolist())
        return steps.mean(model(steps).values), {}

    learner = Learner(rig.learner.model, loss, Options(), Placement("torch"))
    learner.fit(learner.load(rig.sample(steps=8)), {"learning_rate": 0.0}, minibatch_size=3, sequence_length=3)
    assert sorted(seen) == list(range(8))


def test_padding_and_junk_in_it_change_neither_loss_nor_gradient():
    def step(at, lengths):
        rig = Rig(env_of(), network={"memory": "gru"}, max_grad_norm=None)
        data = rig.learner.load(rig.sample())
        mask = np.arange(len(at[0])) < np.array(lengths)[:, None]
        junk = np.where(np.isin(np.arange(data.capacity), np.array(at)[mask]), 1.0, -1e30)
        columns = rig.learner.optimizer.put({"advantages": junk, "value_targets": junk, "log_probs": -np.abs(junk)})
        minibatch = swath.Windows(data.on_device | columns, np.array([at]), mask[None])
        return rig.learner.learn(minibatch, rig.settings | {"entropy_weight": 0.1})["loss"], rig.gradient()

    loss, gradient = step([[0, 0, 0], [5, 6, 7]], [1, 3])
    more_loss, more_gradient = step([[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [3, 4, 15, 15, 2]], [1, 3, 0])
    assert more_loss == pytest.approx(loss, rel=1e-6)
    np.testing.assert_allclose(more_gradient, gradient, atol=1e-6)
    assert np.abs(gradient).max() > 0.01
