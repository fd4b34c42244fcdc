"""An update that fails leaves the weights and Adam's state of the last one that succeeded."""

import numpy as np
import pytest
from learning.rigs import IMAGE, VECTOR, Rig, env_of

import swath


@pytest.mark.parametrize(("framework", "observations"), [("jax", VECTOR), ("jax", IMAGE), ("torch", VECTOR)])
def test_an_update_that_is_not_finite_changes_nothing(framework, observations):
    rig = Rig(env_of(observations), framework, epochs=4)
    rig.update()
    before, policy = rig.trainer.get_state()["optimizer"], rig.policy.get_weights()
    with pytest.raises(swath.LearningError):
        rig.update(learning_rate=1e38)
    np.testing.assert_equal(rig.trainer.get_state()["optimizer"], before)
    np.testing.assert_equal(rig.policy.get_weights(), policy)
    rig.trainer.set_state(rig.trainer.get_state())
    assert np.isfinite(rig.update()["loss"])


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_loss_that_raises_after_some_steps_changes_nothing(error):
    calls = []

    def fragile(model, windows):
        calls.append(None)
        if len(calls) == 4:
            raise error
        return model.xp.mean(model(windows).values)

    rig = Rig(env_of(), "torch", extra_losses=[fragile], epochs=8)
    before = rig.trainer.get_state()["optimizer"]
    with pytest.raises(error):
        rig.update()
    np.testing.assert_equal(rig.trainer.get_state()["optimizer"], before)
