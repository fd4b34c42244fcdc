"""The same mathematics under JAX, PyTorch and NumPy."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import HISTORY, IMAGE, NESTED, NESTED_ACTIONS, VECTOR, Rig, WithParts, env_of, shaken

import swath
from swath.episodes import rows
from swath.networks.predictions import BoundModel

CASES = {
    "mlp": (env_of(), [], {}),
    "cnn": (env_of(spaces.Dict({"image": IMAGE, "x": VECTOR})), ["normalize"], {"activation": "relu"}),
    "continuous gru": (env_of(actions=VECTOR), ["normalize"], {"memory": "gru"}),
    "nested": (env_of(NESTED, NESTED_ACTIONS), [], {"critic_only": ["z"]}),
    "masked lstm": (partial(WithParts, "info"), [HISTORY], {"memory": "lstm"}),
}


def both(case, **ppo):
    """A rig for each framework, and a batch from other weights, so that some ratios are clipped."""
    env, connectors, network = CASES[case]
    rigs = [Rig(env, name, connectors, network, 11, entropy_weight=0.1, **ppo) for name in ("jax", "torch")]
    rigs[1].sampler.sample(agent_update=shaken(rigs[1].policy.get_weights(), seed=1))
    return *rigs, rigs[1].sampler.sample()


def slow_loss(rig, batch):
    """PPO's loss in NumPy, with advantages from a loop. The rig must normalise neither them nor rewards."""
    model, weights = rig.learner.model, rig.learner.get_weights()
    columns, (at, mask) = model.prepare(batch), rows.lanes(batch.chunks, 16)
    every = np.arange(batch.num_rows)
    values = BoundModel(model, weights)(swath.Windows(columns, every, every >= 0)).values
    advantages = np.zeros(batch.num_rows)
    for row in batch.chunks.step_rows[::-1]:
        following = 0.0 if columns["terminated"][row] else values[row + 1]
        advantages[row] = columns["rewards"][row] + 0.99 * following - values[row] + 0.99 * 0.95 * advantages[row + 1]
    steps = swath.Windows(columns, at, mask)
    prediction = BoundModel(model, weights)(steps)
    ratio = np.exp(prediction.log_prob(steps.actions) - steps["log_probs"])
    gain = np.minimum(ratio * advantages[at], np.clip(ratio, 0.8, 1.2) * advantages[at])
    targets = (advantages + values)[at]
    offset, scale = targets[mask].mean(), np.hypot(targets[mask].std(), targets[mask].mean() / 1000)
    outputs = (prediction.values - weights["value_scale/offset"]) / weights["value_scale/scale"]
    errors = outputs - (targets - offset) / scale
    return np.mean((-gain + 0.5 * errors**2 - 0.1 * prediction.entropy())[mask])


@pytest.mark.parametrize("case", CASES)
def test_loss_metrics_and_gradients_agree(case):
    jax, torch, batch = both(case, epochs=1, max_grad_norm=None, normalize_advantages=False, normalize_rewards=False)
    expected, metrics = slow_loss(torch, batch), torch.update(batch)
    assert metrics["loss"] == pytest.approx(expected, rel=1e-4)
    assert jax.update(batch) == pytest.approx(metrics, rel=1e-4, abs=1e-5)
    assert 0 < metrics["clip_fraction"] < 1
    np.testing.assert_allclose(jax.gradient(), torch.gradient(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("case", ["continuous gru", "cnn"])
def test_weights_agree_after_several_epochs_of_minibatches(case):
    jax, torch, batch = both(case, epochs=3, minibatch_size=8, sequence_length=4, learning_rate=1e-3)
    before = torch.policy.get_weights()
    assert jax.update(batch)["gradient_steps"] == torch.update(batch)["gradient_steps"] == 9
    for name, value in torch.policy.get_weights().items():
        assert (value != before[name]).any(), name
        np.testing.assert_allclose(jax.policy.weights[name], value, atol=5e-5, err_msg=name)


@pytest.mark.parametrize("shape", [(6, 6, 2), (2, 7, 9), (32, 33), (40, 36, 1)])
def test_numpy_acts_on_images_as_pytorch_does(shape):
    rig = Rig(env_of(spaces.Box(0, 255, shape, np.uint8)))
    batch, model = rig.sample(), rig.learner.model
    steps = swath.Windows(model.prepare(batch), batch.chunks.step_rows, np.ones(batch.num_steps, bool))
    assert rig.policy.framework == "torch"
    computed = BoundModel(model, rig.policy.weights)(steps).log_prob(steps.actions)
    np.testing.assert_allclose(computed, steps["log_probs"], atol=1e-5)


def test_a_checkpoint_of_one_framework_goes_on_under_the_other():
    jax, torch, batch = both("mlp", epochs=2, minibatch_size=8)
    torch.update(batch)
    jax.trainer.set_state(torch.trainer.get_state())
    assert jax.update(batch) == pytest.approx(torch.update(batch), rel=1e-4, abs=1e-5)
    np.testing.assert_allclose(
        jax.learner.optimizer.get_state()["weights"], torch.learner.optimizer.get_state()["weights"], atol=1e-6
    )
