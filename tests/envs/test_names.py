import warnings

import gymnasium
import pytest

import swath


@pytest.mark.parametrize(
    ("wrapper", "connector"),
    [
        ("NormalizeObservation", "normalize"),
        ({gymnasium.wrappers.NormalizeReward: {"gamma": 0.9}}, "normalize_rewards"),
    ],
)
def test_a_wrapper_whose_statistics_would_be_lost_is_warned_of(wrapper, connector):
    with pytest.warns(UserWarning, match=f"not saved.* the connector {connector} in its place"):
        swath.WorkerFactory({"id": "Pendulum-v1", "wrappers": [wrapper]})


def test_other_wrappers_are_not_warned_of():
    with warnings.catch_warnings(action="error"):
        swath.WorkerFactory({"id": "Pendulum-v1", "wrappers": ["ClipAction", lambda env: env]})
