import warnings

import cloudpickle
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


def test_a_game_given_as_a_module_goes_by_that_name_also_in_a_worker():
    factory = swath.WorkerFactory({"id": "mpe2.simple_spread_v4", "kwargs": {"N": 2}})
    sent = cloudpickle.loads(cloudpickle.dumps(factory))
    assert (sent.env.name, list(sent.agents())) == ("mpe2.simple_spread_v4", ["agent_0", "agent_1"])


@pytest.mark.parametrize(("env", "hint"), [("walks.py:Walk", "without .py"), ("walks.Walk", "did you mean walks:Walk")])
def test_an_env_in_a_local_file_that_is_named_wrongly_gets_the_right_form(env, hint, tmp_path, monkeypatch):
    (tmp_path / "walks.py").write_text("class Walk: ...")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(swath.InputError, match=hint):
        swath.WorkerFactory(env)
