from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import VECTOR, env_of, shaken

import swath
from swath.files.states import load_state
from swath.learning.optimizer import Placement
from swath.learning.warm_starts import trained_weights
from swath.networks.settings import NetworkSettings

STORED = Path(__file__).parents[1] / "stored" / "format-1"
PROBE = swath.ExtraLoss(lambda model, windows: model.weights["probe"].sum(), initial_weights={"probe": np.ones((2, 3))})


def started(algorithm, start_from=None):
    actions = spaces.Discrete(3) if isinstance(algorithm, swath.DQN) else VECTOR
    setup = swath.Setup(
        swath.WorkerFactory(env_of(actions=actions)).spaces()["default"], NetworkSettings((8,)), ["normalize"]
    )
    return algorithm.start(replace(setup, placement=Placement("torch", "cpu"), start_from=start_from))


@pytest.mark.parametrize("name", ["PPO", "DQN", "SAC", "MBPO"])
def test_every_trained_weight_passes_from_a_state_to_a_new_learner_and_its_targets(name):
    algorithm = getattr(swath, name)(extra_losses=[PROBE])
    weights = shaken(started(algorithm).learner.get_weights())
    state = started(algorithm, weights | {"unknown": np.ones(2)}).get_state()
    np.testing.assert_equal(trained_weights(state), weights)
    vectors = started(algorithm, trained_weights(state)).learner.get_state()["optimizer"]
    np.testing.assert_array_equal(vectors["targets"], vectors["weights"][: len(vectors["targets"])])


def test_only_the_policys_weights_must_be_there_and_fit():
    sac = swath.SAC()
    weights = started(sac).learner.get_weights()
    np.testing.assert_equal(started(sac, weights | {"q/0/weight": np.ones(1)}).learner.get_weights(), weights)
    for wrong in (weights | {"actor/0/bias": np.ones(1)}, {k: v for k, v in weights.items() if k != "actor/0/bias"}):
        with pytest.raises(swath.InputError, match=r"init_from.*actor/0/bias"):
            started(sac, wrong)


def test_a_state_without_shapes_is_cut_by_the_learner_that_starts_from_it():
    weights = shaken(started(swath.SAC()).learner.get_weights())
    state = started(swath.SAC(), weights).get_state()
    del state["learner"]["shapes"]
    later = started(swath.SAC(extra_losses=[PROBE]), trained_weights(state))
    np.testing.assert_equal(later.learner.get_weights(), weights | {"probe": np.ones((2, 3))})


@pytest.mark.parametrize("name", ["sac", "mbpo"])
def test_the_critics_of_a_stored_run_are_found(name):
    state = load_state(max((STORED / name / "checkpoints").iterdir()))
    assert any("q1/0/weight" in key for key in trained_weights(state["roles"]["default"]["trainer"]))


@pytest.mark.parametrize("state", [None, 3, [], {}, {"learner": 1}, {"weights": {}, "memory": {}}])
def test_any_other_state_has_no_trained_weights(state):
    assert trained_weights(state) == {}


def test_critics_with_other_layers_start_untrained(caplog):
    weights, fresh = shaken(started(swath.SAC()).learner.get_weights()), started(swath.CrossQ()).learner.get_weights()
    expected = {name: (fresh if name.startswith("q/") else weights)[name] for name in fresh}
    np.testing.assert_equal(started(swath.CrossQ(), weights).learner.get_weights(), expected)
    assert "q had other layers" in caplog.text
