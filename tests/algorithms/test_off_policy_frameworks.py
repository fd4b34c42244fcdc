"""The same losses and updates under JAX and PyTorch."""

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import HISTORY, IMAGE, NESTED, VECTOR, WithParts, env_of
from replay.rigs import Rig, masses

TWO_BOXES = spaces.Dict({"turn": spaces.Box(0, 0.5, (2, 2), np.float64), "push": spaces.Box(-1, 1, ())})
"""Large past actions would saturate memory, and Adam would magnify the rounding in gradients near zero."""
RICH = {"prioritized": True, "n_step": 2, "sequence_length": 3, "burn_in": 2}
CASES = {
    "dqn": ("DQN", env_of(), [], {}, {"dueling": True, "prioritized": True, "n_step": 3, "target_every": 2}),
    "sac": ("SAC", env_of(actions=VECTOR), ["normalize"], {}, {"tau": 0.3}),
    "impala": ("IMPALA", env_of(), ["normalize"], {}, {}),
}
SLOW_CASES = {
    "td3 memory": ("TD3", env_of(NESTED, TWO_BOXES), [], {"memory": "gru"}, RICH | {"cloning": 0.4}),
    "crossq memory": ("CrossQ", env_of(actions=TWO_BOXES), [], {"memory": "gru"}, RICH),
    "iql": ("IQL", env_of(actions=VECTOR), ["normalize"], {}, {"prioritized": True}),
    "dqn cloning": ("DQN", WithParts, [], {}, {"cloning": 0.4}),
    "dqn memory": ("DQN", WithParts, [HISTORY], {"memory": "lstm"}, RICH),
    "dqn images on device": ("DQN", env_of(IMAGE), ["history"], {}, {"replay_on_device": True, "prioritized": True}),
    "sac memory": ("SAC", env_of(NESTED, TWO_BOXES), [HISTORY], {"memory": "gru", "critic_only": ["z"]}, RICH),
    "sac memory on device": ("SAC", env_of(actions=VECTOR), [], {"memory": "gru"}, RICH | {"replay_on_device": True}),
    "impala memory": ("IMPALA", WithParts, [HISTORY], {"memory": "lstm"}, {"sequence_length": 4}),
}


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW_CASES)])
def test_metrics_gradients_and_weights_agree(case):
    name, env, connectors, network, options = (CASES | SLOW_CASES)[case]
    options = (
        options
        | {"learning_rate": 1e-3}
        | ({} if name == "IMPALA" else {"updates_per_step": 1 / 16, "normalize_values": True})
    )
    jax, torch = (
        Rig(name, env, each, connectors, network, {"fragment_length": 8}, **options) for each in ("jax", "torch")
    )
    before, batches = torch.learner.get_weights(), [torch.sample() for _ in range(3)]
    for batch in batches:
        assert jax.update(batch) == pytest.approx(torch.update(batch), rel=1e-3, abs=1e-5)
        if batch is batches[0]:
            for weight, gradient in torch.gradient().items():
                np.testing.assert_allclose(jax.gradient()[weight], gradient, rtol=1e-3, atol=1e-5, err_msg=weight)
    assert all((value != before[weight]).any() for weight, value in torch.learner.get_weights().items())
    for part in "weights", "targets":
        np.testing.assert_allclose(*(rig.learner.get_state()["optimizer"][part] for rig in (jax, torch)), atol=1e-4)
    if options.get("prioritized"):
        np.testing.assert_allclose(masses(jax.trainer.replay), masses(torch.trainer.replay), rtol=1e-2, atol=1e-4)
