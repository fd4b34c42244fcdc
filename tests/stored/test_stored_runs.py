import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from stored.small_configs import CASES, CONFIGS, STOPPED_AT, TOTAL, config_of
from stored.storing import actions, by_resume, by_train, outcome, policies, read_expected
from training.small_runs import metrics, run_python

import swath
from swath.config.algorithms import BUILT_IN
from swath.files.states import FORMAT_VERSION

STORED = sorted(Path(__file__).parent.glob("format-*/*"))
ASYNCHRONOUS = ("impala", "apex")
RESUME = f"import sys, swath\nfor each in sys.argv[1:]: print(swath.resume(each, {TOTAL}).inexact_resume)"
each_stored = pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")


def policy_bytes(folder):
    return {name: array.tobytes() for name, array in load_file(folder / "policy.safetensors").items()}


def assert_same(found, expected):
    """Another processor's rounding moves a weight by less than 1e-6, and an update moves it by about 1e-4."""
    assert found.keys() == expected.keys()
    for key, numbers in expected.items():
        np.testing.assert_allclose(found[key], numbers, rtol=1e-5, atol=3e-6, err_msg=key)


def test_every_algorithm_is_stored_and_so_is_the_present_format():
    assert {each.name for each in STORED} == {*CONFIGS, *CASES}
    assert set(BUILT_IN) - set(CONFIGS) == {"bc", "distill"}, "which need other files, and have a learner like PPO's"
    assert {each.name for each in STORED if each.parent.name == f"format-{FORMAT_VERSION}"} >= set(CONFIGS)


@each_stored
def test_a_stored_policy_acts_as_it_did(stored):
    expected = read_expected(stored)
    assert_same(actions(stored, expected["moves"]), expected["actions"])


@each_stored
def test_a_stored_checkpoint_gives_the_stored_policy(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / stored.name)
    assert swath.resume(folder, STOPPED_AT).env_steps == STOPPED_AT  # which writes the policy anew
    for name, policy in policies(stored).items():
        np.testing.assert_equal(policies(folder)[name].get_weights(), policy.get_weights())
    expected = read_expected(stored)
    assert_same(actions(folder, expected["moves"]), expected["actions"])


@each_stored
@pytest.mark.parametrize("way", [by_resume, by_train])
def test_a_stored_run_goes_on_as_it_would_have(stored, way, tmp_path):
    found, expected = outcome(stored, way, tmp_path), read_expected(stored)["outcome"]
    for key, numbers in expected.items():  # the last is the largest, and of two opposite weights rounding decides that
        if "/" in key and len(numbers) == 3 and np.isclose(numbers[0], -numbers[1], rtol=1e-6, atol=0):
            found[key][-1], numbers[-1] = abs(found[key][-1]), abs(numbers[-1])
    assert_same(found, expected)
    assert [line["env_steps"] for line in metrics(tmp_path / stored.name)] == [32, 64, 96, 128]


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    root = tmp_path_factory.mktemp("resumed")
    for name in CONFIGS:
        swath.train(config_of(name, STOPPED_AT), root / name)
    reasons = run_python("-c", RESUME, *(root / name for name in CONFIGS))[0].splitlines()
    return {name: (root / name, reason) for name, reason in zip(CONFIGS, reasons, strict=True)}


@pytest.mark.slow
@pytest.mark.xdist_group("stored")
@pytest.mark.parametrize("name", CONFIGS)
def test_every_algorithm_resumes_in_a_new_process(name, resumed, tmp_path):
    folder, reason = resumed[name]
    assert metrics(folder)[-1]["env_steps"] == TOTAL
    if name in ASYNCHRONOUS:
        assert "asynchronously" in reason
    else:
        assert reason == "None"
        assert policy_bytes(folder) == policy_bytes(swath.train(config_of(name, TOTAL), tmp_path).folder)


@pytest.mark.slow
def test_cloning_resumes_in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    swath.record_dataset(STORED[0].parent / "ppo", "played-v0", episodes=6)
    config = config_of("curriculum", TOTAL) | {"algorithm": "bc", "dataset": "played-v0", "environment_parameters": {}}
    whole = swath.train(config, tmp_path / "whole")
    swath.train(config | {"stop": {"steps": 32}}, tmp_path / "parts")
    early = policy_bytes(tmp_path / "parts")
    assert run_python("-c", RESUME, tmp_path / "parts")[0] == "None\n"
    assert early != policy_bytes(tmp_path / "parts") == policy_bytes(whole.folder)
